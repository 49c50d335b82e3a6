//! Every finding of the run, and what became of it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::engine::{Finding, Lane, Question, Severity};
use crate::store::read_findings;
use crate::text::shorten;
use crate::ui::chronicle::Chronicle;
use crate::ui::run_view::RunView;

/// In the order in which they are listed.
const FATES: [&str; 4] = ["open", "accepted", "cleared", "noted"];
const MOST_EVIDENCE: usize = 1500;

pub fn content(view: &RunView, chronicle: &Chronicle) -> Value {
    let state = view.state;
    let stored = if chronicle.findings.is_empty() { from_files(view) } else { Vec::new() };
    let (mut found, mut last_round) = (BTreeMap::new(), BTreeMap::new());
    for (lane, round, findings) in chronicle.findings.iter().chain(&stored) {
        last_round.insert(*lane, *round);
        for finding in findings {
            found.entry((*lane, &finding.file, &finding.title)).or_insert((finding, *round, *round)).2 = *round;
        }
    }
    let fate = |lane: Lane, finding: &Finding, last_seen: u32| {
        let accepts = |question: &Question| {
            question.ticket == lane && question.title.contains(&finding.title) && !question.is_dispute() && {
                question.answer.as_deref() == Some("accept")
            }
        };
        let is_listed = state.work(lane).is_some_and(|work| work.open.iter().any(|it| it.title == finding.title));
        // The Python driver keeps a ticket's open findings only in its last file.
        let is_unlanded = lane.ticket().is_some_and(|id| view.missing.contains_key(&id));
        let is_latest = !stored.is_empty() && is_unlanded && last_round.get(&lane) == Some(&last_seen);
        match () {
            () if finding.severity == Severity::Minor => "noted",
            () if state.run.questions.iter().any(accepts) => "accepted",
            () if is_listed || is_latest => "open",
            () => "cleared",
        }
    };
    let mut all: Vec<_> = found
        .into_iter()
        .map(|((lane, ..), (it, first, last))| (fate(lane, it, last), lane, it, first, last))
        .collect();
    all.sort_by_key(|(fate, lane, it, first, _)| {
        (FATES.iter().position(|known| known == fate), it.severity, *lane, *first)
    });
    let tally = FATES.map(|fate| (fate, all.iter().filter(|found| found.0 == fate).count()));
    let row = |(fate, lane, finding, first, last): (&str, Lane, &Finding, u32, u32)| {
        json!({
            "lane": lane, "fate": fate, "severity": finding.severity, "source": finding.source,
            "title": finding.title, "place": finding.place(),
            "rounds": if first == last { first.to_string() } else { format!("{first}–{last}") },
            "evidence": shorten(&view.masker.mask(&finding.evidence), MOST_EVIDENCE),
        })
    };
    json!({"tally": tally, "rows": all.into_iter().map(row).collect::<Vec<_>>()})
}

/// For a run with no event log.
fn from_files(view: &RunView) -> Vec<(Lane, u32, Vec<Finding>)> {
    let rounds = view.state.lanes().flat_map(|(lane, work)| (0..=work.round.min(99)).map(move |it| (lane, it)));
    rounds.filter_map(|(lane, round)| Some((lane, round, read_findings(&view.paths.findings(lane, round))?))).collect()
}
