//! Pushing the reviewed tip, and opening its pull request.

use super::{Abort, Attempted, inspect, merge};
use crate::driver::context::Context;
use crate::driver::patience::{MayPass, Patience};
use crate::engine::{Finished, Lane, PublishJob, Sha, State};
use crate::forge::{self, Failure, Request};
use crate::git::RemoteFailure;
use crate::problem::Problem;
use crate::store::write_durably;
use crate::text::list;
use crate::ui::pr_facts;
use crate::workspace::credentials::new_credentials;

/// Tries again after each passing failure, within `--max-wait`. Unless `patient`, it tries once.
pub async fn persist<T, E: MayPass, F>(context: &Context, patient: bool, mut attempt: impl FnMut() -> F) -> Result<T, E>
where
    F: Future<Output = Result<T, E>>,
{
    let patience = Patience { settings: &context.settings, journal: &context.journal, stop: &context.stop };
    if patient { patience.persist(attempt).await } else { attempt().await }
}

pub async fn run(context: &Context, job: &PublishJob, state: &State) -> Attempted<Finished> {
    let (git, branch, pr_ref) = (&context.git, &context.names.pr_branch, context.names.pr_ref());
    if let Some(tip) = git.resolve(&pr_ref).await?.filter(|tip| *tip != job.tip) {
        return merge::missed(context, &job.tip, tip).await;
    }
    let listing =
        persist(context, true, || git.list_origin(Vec::new())).await.map_err(|failure| explain(failure, branch))?;
    let base = context.settings.base.as_ref().or(state.end.base.as_ref()).or(listing.default_branch.as_ref());
    let base = base.ok_or_else(|| Problem::new("origin has no default branch").hint("name one with --base BRANCH"))?;
    if base == branch || listing.default_branch.as_ref() == Some(branch) {
        return Err(Abort::refused(crate::driver::start::pushes_to_default(branch)));
    }
    refuse_credentials(context, state, &job.tip).await?;

    let since = state.end.work.since.as_ref().unwrap_or(&state.run.start);
    let facts =
        pr_facts(state, &git.log(&[&format!("{since}..{}", job.tip)]).await?, &context.masker.mask(&context.gate));
    let text = state.end.text.as_ref().map_or("", |(_, text)| text);
    let kind = context.forge.as_ref().map(|(kind, _)| *kind);
    let body_file = context.paths.pr_body();
    write_durably(&body_file, forge::body(kind, &context.masker.mask(text), &context.masker.mask(&facts)).as_bytes())?;

    persist(context, true, || git.push(&job.tip, &pr_ref)).await.map_err(|failure| explain(failure, branch))?;
    let mut pr = None;
    if let Some((_, forge)) = &context.forge {
        let title = context.masker.mask(&context.spec.title);
        let request = Request { head: branch, base, title: &title, body_file: &body_file, draft: job.draft };
        let opened = persist(context, true, || forge.open(&request, &context.stop)).await;
        pr = Some(opened.map_err(|(Failure::Passing(problem) | Failure::Lasting(problem))| problem)?);
    }
    Ok(Finished::Published { body: context.paths.shown(&body_file), pr })
}

/// Tickets and fixes were inspected before they landed; commits by another hand were not.
async fn refuse_credentials(context: &Context, state: &State, tip: &Sha) -> Attempted<()> {
    if state.run.foreign.is_empty() {
        return Ok(());
    }
    for commit in context.git.log(&[tip, &format!("^{}", state.run.start), "--not", "--remotes=origin"]).await? {
        let Some(parent) = commit.parents.first().filter(|_| commit.ticket().is_none()) else { continue };
        let mut paths = new_credentials(&context.git, parent, &commit.sha).await?;
        paths.retain(|path| !inspect::is_named(context, Lane::Final, path));
        if !paths.is_empty() {
            let why = format!(
                "{} holds the credential file {}; take it out of the branch's history",
                commit.sha.short(),
                list(paths)
            );
            return Err(Abort(Finished::Obstructed(why)));
        }
    }
    Ok(())
}

pub fn explain(failure: RemoteFailure, branch: &str) -> Problem {
    let (what, hint) = match &failure {
        RemoteFailure::Behind(_) => (
            format!("the push is rejected, because origin's {branch} has commits that this one lacks"),
            format!(
                "the driver never forces; take them in with `git pull --no-rebase origin {branch}`, then start again"
            ),
        ),
        RemoteFailure::Protected(_) => (
            format!("{branch} is protected on origin"),
            "lift the rule for this branch, or push the result under another name".to_owned(),
        ),
        RemoteFailure::SignIn(_) => (
            "origin refused git's sign-in: the token or key is missing, wrong or may not push".to_owned(),
            "give git a credential that may write, for instance with `gh auth setup-git`".to_owned(),
        ),
        RemoteFailure::Passing(_) => {
            ("origin could not be reached within --max-wait".to_owned(), "start again once it is back".to_owned())
        }
        RemoteFailure::Other(_) => return failure.problem(),
    };
    Problem::new(format!("{what} ({})", failure.problem())).hint(hint)
}
