//! How a run ended, what it took, and the command that gets past each stop.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::{duration, tokens};
use crate::engine::{AgentRecord, BlockCause, Lane, Missing, Stage, State, Stop};
use crate::store::REVIEW_PAGE;
use crate::text::{count, dollars, list, one_line, shorten};

/// The most tickets that one cell of the table lists.
const LISTED: usize = 40;

pub(super) fn cost<'a>(agents: impl IntoIterator<Item = &'a AgentRecord>, extra: f64) -> String {
    let (mut known, mut used, mut unpriced, mut priced) = (extra, 0u64, 0, 0);
    for agent in agents {
        known += agent.cost.unwrap_or(0.0);
        used = used.saturating_add(agent.tokens.total());
        *(if agent.cost.is_some() { &mut priced } else { &mut unpriced }) += 1;
    }
    let amount = match unpriced {
        _ if known == 0.0 && (priced == 0 || unpriced > 0) => "unknown".to_owned(),
        0 => dollars(known),
        _ => format!("{}, and unknown for {}", dollars(known), count(unpriced, "agent")),
    };
    if used == 0 { amount } else { format!("{amount} ({} tokens)", tokens(used)) }
}

fn some_of(mut items: Vec<String>) -> String {
    if items.len() > LISTED {
        let more = items.split_off(LISTED).len();
        items.push(format!("and {more} more"));
    }
    if items.is_empty() { "none".to_owned() } else { list(items) }
}

fn result(state: &State, missing: &[Missing]) -> String {
    let (run, end) = (&state.run, &state.end);
    let mut text = format!(
        "{} of {} landed on {}.\n",
        state.landed.len(),
        count(state.landed.len() + missing.len(), "ticket"),
        run.pr_branch
    );
    let built_before = state.tickets.iter().filter(|(_, it)| it.is_merged() && it.work.tip.is_none());
    if let built @ [_, ..] = &built_before.map(|(id, _)| id.to_string()).collect::<Vec<_>>()[..] {
        writeln!(text, "Built before this run: {}.", some_of(built.to_vec())).ok();
    }
    if let skipped @ [_, ..] =
        &missing.iter().filter(|it| it.skipped).map(|it| format!("{} ({})", it.ticket, it.why)).collect::<Vec<_>>()[..]
    {
        writeln!(text, "Left out: {}.", some_of(skipped.to_vec())).ok();
    }
    if end.stage == Stage::Done && end.skipped.is_empty() {
        writeln!(text, "The gate is green on {0}, and the final review covers the branch up to {0}.", run.tip.short())
            .ok();
    }
    let draft = if end.missing.iter().any(|missing| !missing.skipped) { "draft " } else { "" };
    match (&end.pushed, &end.pr, &end.body) {
        (Some(tip), Some(pr), _) => writeln!(text, "Pushed {}. The {draft}pull request: {}", tip.short(), one_line(pr)),
        (Some(tip), None, Some(body)) => {
            writeln!(text, "Pushed {}. The description for a pull request is in {body}", tip.short())
        }
        _ if end.stage == Stage::Done => writeln!(text, "Nothing is pushed. For that, start it again with --push."),
        _ => writeln!(text, "Nothing is pushed."),
    }
    .ok();
    text
}

fn table(state: &State) -> String {
    let run = &state.run;
    let mut rows = vec![("gates run".to_owned(), run.gates.to_string())];
    if !run.flakes.is_empty() {
        let flakes = run.flakes.iter().map(|(lane, commit)| format!("{lane} at {}", commit.short()));
        rows.push(("flaky gates".to_owned(), list(flakes)));
    }
    let (mut by_role, mut by_lane) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    for agent in &run.agents {
        by_role.entry((agent.role, &agent.entry)).or_default().push(agent);
        by_lane.entry(agent.ticket).or_default().push(agent);
    }
    let priced = run.agents.iter().any(|agent| agent.cost.is_some() || agent.tokens.total() > 0);
    for ((role, entry), agents) in by_role {
        let time = duration(agents.iter().map(|agent| agent.seconds).sum());
        let spent = if priced { format!(", {}", cost(agents.iter().copied(), 0.0)) } else { String::new() };
        rows.push((
            format!("{role} on {}", one_line(entry)),
            format!("{}, {time}{spent}", count(agents.len(), "agent")),
        ));
    }
    rows.push(("wall time".to_owned(), duration(run.seconds)));
    let rounds =
        state.tickets.iter().filter(|(_, it)| it.work.round > 0).map(|(id, it)| format!("{id}: {}", it.work.round));
    let batch = state.end.batch.as_ref().map(|_| "final: 1".to_owned());
    rows.push(("fix rounds".to_owned(), some_of(rounds.chain(batch).collect())));
    rows.push(("human stops".to_owned(), run.stops.to_string()));
    if priced {
        let each = by_lane.iter().map(|(lane, agents)| format!("{lane}: {}", cost(agents.iter().copied(), 0.0)));
        rows.push(("cost by ticket".to_owned(), some_of(each.collect())));
    }
    let unlanded = |agent: &&AgentRecord| {
        agent.ticket.ticket().and_then(|id| state.tickets.get(&id)).is_some_and(|it| !it.is_merged())
    };
    if let agents @ [_, ..] = &run.agents.iter().filter(unlanded).collect::<Vec<_>>()[..] {
        let (time, spent) =
            (duration(agents.iter().map(|agent| agent.seconds).sum()), cost(agents.iter().copied(), 0.0));
        rows.push((
            "work that did not land".to_owned(),
            format!("{}, {time}, cost {spent}", count(agents.len(), "agent")),
        ));
    }
    rows.push(("cost".to_owned(), cost(&run.agents, run.probe_cost)));

    let width = rows.iter().map(|(measure, _)| measure.chars().count()).max().unwrap_or(0);

    let room =
        rows.iter().map(|(_, value)| value.chars().count()).filter(|length| *length <= 40).max().unwrap_or(0).max(5);
    let heading = [("Measure".to_owned(), "Value".to_owned()), ("-".repeat(width), "-".repeat(room))];
    heading.into_iter().chain(rows).map(|(measure, value)| format!("| {measure:width$} | {value:room$} |\n")).collect()
}

pub fn summary(state: &State, missing: &[Missing], stop: Option<&Stop>) -> String {
    format!("{}\n{}{}", result(state, missing), table(state), next_steps(state, missing, stop))
}

/// Every stop, each ending with the command that gets past it.
pub fn next_steps(state: &State, missing: &[Missing], stop: Option<&Stop>) -> String {
    let mut text = String::new();
    let mut say = |lines: String| text += &format!("\n{lines}\n");
    let line = |text: &str| shorten(&one_line(text), 1000);
    if state.open_questions().next().is_some() {
        say(format!("To see the evidence and answer in a browser, open {REVIEW_PAGE}"));
    }
    let tickets = missing
        .iter()
        .filter(|it| !it.skipped)
        .filter_map(|it| Some((Lane::Ticket(it.ticket), state.tickets.get(&it.ticket)?.block()?)));
    let mut blocked: Vec<_> = tickets.map(|(lane, block)| (lane, block.cause, &block.why)).collect();
    if let Stage::Blocked(block) = &state.end.stage {
        blocked.push((Lane::Final, block.cause, &block.why));
    }
    for (lane, cause, why) in blocked {
        let subject = lane.ticket().map_or("The end of run".to_owned(), |id| format!("Ticket {id}"));
        let mut lines = format!("{subject} is blocked: {}", line(why));
        for question in state.open_questions().filter(|question| question.ticket == lane) {
            write!(lines, "\n  Question {}: {}", question.id, line(&question.title)).ok();
            for choice in &question.options {
                let mark = if choice.id == question.recommended { " (recommended)" } else { "" };
                let flag = super::questions::answer_flag(question, choice);
                write!(lines, "\n    {}{mark}\n      implement-spec {flag}", line(&choice.description)).ok();
            }
        }
        if let Lane::Ticket(id) = lane {
            write!(lines, "\n  To leave it and its dependents out: implement-spec skip {id} && implement-spec").ok();
        }
        lines += &match cause {
            BlockCause::Surroundings => "\n  Once that is mended: implement-spec".to_owned(),
            BlockCause::Rewritten => "\n  Move the branch back, or to gate and review it as it is: implement-spec retry final && implement-spec".to_owned(),
            _ => format!("\n  To try again: implement-spec retry {lane} --note 'a hint for the agent' && implement-spec"),
        };
        say(lines);
    }
    stop.map(stopped).into_iter().for_each(say);
    text
}

fn stopped(stop: &Stop) -> String {
    let (word, problem) = match stop {
        Stop::Refused(problem) => ("error", problem),
        Stop::Halted(problem) => ("Stopped", problem),
    };
    let hint = problem.hint.as_ref().map(|hint| format!("\n  hint: {}", one_line(hint))).unwrap_or_default();
    format!("{word}: {}{hint}\n  To go on: implement-spec", one_line(&problem.message))
}
