//! GitHub, through `gh pr`.

use serde::Deserialize;

use super::{Cli, Failure, Origin, Request};
use crate::process::{Command, Input};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Pull {
    number: u64,
    url: String,
    base_ref_name: String,
    is_draft: bool,
    is_cross_repository: bool,
}

const PULL_FIELDS: &str = "--json=number,url,baseRefName,isDraft,isCrossRepository";

pub fn aim(mut command: Command, arguments: &[&str], origin: Option<&Origin>) -> Command {
    // Not GH_REPO, which older versions of `pr create` ignore. For an origin on this machine it is a name that gh
    // refuses, so that it cannot turn to another remote.
    if arguments.starts_with(&["pr"]) {
        command.argv.push(format!("--repo={}", origin.map_or("origin".into(), Origin::to_string)).into());
    }
    // They also want a remote on a host that they know. For other calls this would turn off gh's check for a token.
    if let (["pr", "create", ..] | ["api", ..], Some(origin)) = (arguments, origin) {
        command = command.env("GH_HOST", &origin.host);
    }
    command.env("GH_PROMPT_DISABLED", "1").env("GH_NO_UPDATE_NOTIFIER", "1")
}

/// Not `gh auth status`, which fails for a stale account on another host and knows nothing of the repository.
pub async fn check_sign_in(cli: &Cli<'_>) -> Result<(), Failure> {
    cli.run(&["pr", "list", "--limit=1", "--json=number"], Input::Nothing).await.map(drop)
}

pub async fn open(cli: &Cli<'_>, request: &Request<'_>, body: &str) -> Result<String, Failure> {
    let head = format!("--head={}", request.head);
    // Forks' branches of the same name are listed too.
    let pulls: Vec<Pull> =
        cli.json(&["pr", "list", "--state=open", &head, "--limit=1000", PULL_FIELDS], Input::Nothing).await?;
    let ours = pulls.into_iter().filter(|pull| !pull.is_cross_repository);
    if let Some(pull) = ours.min_by_key(|pull| pull.base_ref_name != request.base) {
        adopt(cli, &pull, request.draft, body).await?;
        return Ok(pull.url);
    }
    let (base, title) = (format!("--base={}", request.base), format!("--title={}", request.title));
    let mut arguments = vec!["pr", "create", &head, &base, &title, "--body-file=-"];
    arguments.extend(request.draft.then_some("--draft"));
    let said = cli.run(&arguments, Input::Bytes(body.into())).await?;
    let url = said.lines().map(str::trim).rfind(|line| line.starts_with("http"));
    url.map(String::from).ok_or_else(|| cli.unexpected("it names no URL"))
}

/// The body comes first, so that reviewers are called to the new one.
async fn adopt(cli: &Cli<'_>, pull: &Pull, draft: bool, body: &str) -> Result<(), Failure> {
    let number = pull.number.to_string();
    let edited = cli.run(&["pr", "edit", &number, "--body-file=-"], Input::Bytes(body.into())).await;
    match (edited, cli.origin) {
        // `pr edit` asks for more than it needs: for projects and teams that a token may not read, and in older
        // versions for classic projects, which GitHub has removed.
        (Err(Failure::Lasting(_)), Some(origin)) => {
            let path = format!("repos/{}/pulls/{number}", origin.path);
            let change = Input::Bytes(serde_json::json!({ "body": body }).to_string().into());
            cli.run(&["api", "--method=PATCH", &path, "--input=-"], change).await?
        }
        (edited, _) => edited?,
    };
    if pull.is_draft != draft {
        let mut arguments = vec!["pr", "ready", &number];
        arguments.extend(draft.then_some("--undo"));
        cli.run(&arguments, Input::Nothing).await?;
    }
    Ok(())
}
