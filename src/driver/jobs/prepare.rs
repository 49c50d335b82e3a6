//! `--prepare`, once in each new slot.

use tokio_util::sync::CancellationToken;

use super::{Abort, Attempted};
use crate::config::Timed;
use crate::driver::context::Context;
use crate::driver::launch::Work;
use crate::engine::{Head, Lane, Place, Sha, SlotId};
use crate::problem::{AboutFile, Problem};
use crate::process::Log;
use crate::store::set_aside_earlier;

pub(super) async fn prepare(context: &Context, lane: Lane, place: &Place, stop: &CancellationToken) -> Attempted<()> {
    let Some(line) = &context.settings.prepare else { return Ok(context.slots.mark_prepared(place.slot)?) };
    let may_move = place.slot != SlotId::FIRST && !place.keep;
    let attempt = async |commit: &Sha| {
        // After a failure, the commit that mends it may be newer than the slot.
        if may_move {
            context.slots.enter(lane, &Place { commit: commit.clone(), head: Head::Detached, ..place.clone() }).await?;
        }
        run_prepare(context, line, lane, place.slot, stop).await
    };
    let mut failure = attempt(&place.commit).await?;
    // A ticket's commit may be what breaks it. That is for the gate to find, and for a fixer to mend.
    if let Some(problem) = failure.as_ref().filter(|_| may_move && !stop.is_cancelled())
        && let Some(landed) = context.git.resolve(&context.names.pr_ref()).await?.filter(|tip| *tip != place.commit)
    {
        context.note(lane, format!("{}; it runs again on the PR branch", problem.message));
        failure = attempt(&landed).await?;
    }
    if let Some(problem) = failure {
        return Err(Abort::refused(problem));
    }
    context.note(None, format!("Slot {} is prepared", place.slot));
    Ok(context.slots.mark_prepared(place.slot)?)
}

/// Returns why it failed, if it did.
async fn run_prepare(
    context: &Context,
    line: &str,
    lane: Lane,
    slot: SlotId,
    stop: &CancellationToken,
) -> Attempted<Option<Problem>> {
    let path = context.paths.run.join(format!("prepare-slot-{slot}.log"));
    set_aside_earlier(&[&path])?;
    let mut log = Log::create(&path, context.masker.clone()).about(&path)?;
    let command = context.shell(line, slot, Some(lane), context.settings.limit(Timed::Prepare));
    let launch = context.launcher.launch(Work::Prepare, Some(slot));
    let (exit, services) =
        context.guard.trusting(launch.run(command, stop, |pipe, bytes| log.write(pipe, bytes))).await??;
    log.finish().about(&path)?;
    if exit.success() {
        context.services.borrow_mut().insert(slot, services);
        return Ok(None);
    }
    let (said, path) = (Log::tail(&path, 500).unwrap_or_default(), context.paths.shown(&path));
    let problem = Problem::new(format!("--prepare failed in slot {slot} ({exit}): {line}: {said}"));
    Ok(Some(problem.hint(format!("its output is in {path}; the next start tries again"))))
}
