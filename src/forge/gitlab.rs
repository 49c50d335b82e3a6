//! GitLab, through `glab api`. `glab mr create` takes the body only as an argument, where a long one does not fit.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Cli, Failure, Kind, Origin, Request, failure};
use crate::process::{Command, Input};

/// glab fills in the path, less the folder that a server may be installed under.
const PROJECT: &str = "projects/:fullpath";
const MERGE_REQUESTS: &str = "projects/:fullpath/merge_requests";

#[derive(Deserialize)]
struct Project {
    can_create_merge_request_in: Option<bool>,
}

#[derive(Deserialize)]
struct MergeRequest {
    iid: u64,
    web_url: String,
    title: String,
    target_branch: String,
    /// `None` if it was a fork that has been deleted.
    source_project_id: Option<u64>,
    target_project_id: u64,
}

/// The scheme only marks it as a URL: glab takes the protocol from its own settings for the host.
pub fn aim(command: Command, origin: &Origin) -> Command {
    command.env("GITLAB_REPO", format!("https://{origin}")).env("GLAB_NO_PROMPT", "1").env("GLAB_CHECK_UPDATE", "false")
}

pub async fn check_sign_in(cli: &Cli<'_>) -> Result<(), Failure> {
    // A public project answers anybody.
    cli.run(&["api", "user"], Input::Nothing).await?;
    let project: Project = cli.json(&["api", PROJECT], Input::Nothing).await?;
    match (project.can_create_merge_request_in, cli.origin) {
        (Some(false), Some(origin)) => {
            Err(failure::no_permission(Kind::GitLab, origin, "its user may not create them"))
        }
        _ => Ok(()),
    }
}

pub async fn open(cli: &Cli<'_>, request: &Request<'_>, body: &str) -> Result<String, Failure> {
    let branch = format!("--raw-field=source_branch={}", request.head);
    let query =
        ["api", "--method=GET", MERGE_REQUESTS, &branch, "--raw-field=state=opened", "--raw-field=per_page=100"];
    let open: Vec<MergeRequest> = cli.json(&query, Input::Nothing).await?;
    let ours = open.into_iter().filter(|found| found.source_project_id == Some(found.target_project_id));
    match ours.min_by_key(|found| found.target_branch != request.base) {
        Some(found) => {
            let change = json!({ "title": title(&found.title, request.draft), "description": body });
            send(cli, "--method=PUT", &format!("{MERGE_REQUESTS}/{}", found.iid), change).await
        }
        None => {
            let new = json!({
                "source_branch": request.head,
                "target_branch": request.base,
                "title": title(request.title, request.draft),
                "description": body,
            });
            send(cli, "--method=POST", MERGE_REQUESTS, new).await
        }
    }
}

async fn send(cli: &Cli<'_>, method: &str, path: &str, fields: Value) -> Result<String, Failure> {
    let arguments = ["api", method, path, "--header=Content-Type: application/json", "--input=-"];
    Ok(cli.json::<MergeRequest>(&arguments, Input::Bytes(fields.to_string().into())).await?.web_url)
}

/// On GitLab a draft is a title that begins in one of three ways.
fn title(mut title: &str, draft: bool) -> String {
    let begins =
        |title: &str, mark: &str| title.get(..mark.len()).is_some_and(|start| start.eq_ignore_ascii_case(mark));
    while let Some(mark) = ["draft:", "[draft]", "(draft)"].iter().find(|mark| begins(title, mark)) {
        title = title[mark.len()..].trim_start();
    }
    crate::text::shorten(&format!("{}{title}", if draft { "Draft: " } else { "" }), 255)
}
