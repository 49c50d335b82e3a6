//! Which slot a job runs in.

use std::collections::BTreeSet;

use super::{Engine, Finished, Head, JobKind, Lane, Outcome, Place, Sha, SlotId};

#[derive(Debug, Default)]
pub(super) struct Pool {
    /// Numbers at whose path something else lies.
    taken: BTreeSet<SlotId>,
}

impl Engine {
    /// A free slot for the lane, if there is one. `away` rules out slot 1.
    pub(super) fn find_place(&self, lane: Lane, commit: Sha, head: Head, away: bool) -> Option<Place> {
        let (work, spared) = (self.work(lane), self.policy.spare_first_slot);
        let away = away || spared;
        let head = if away && head == Head::PrBranch { Head::Detached } else { head };
        let on_branch = matches!(head, Head::Branch | Head::BranchOrAhead);
        if let Some(slot) = work.slot.filter(|_| work.pinned && on_branch) {
            return self.is_vacant(slot).then_some(Place { slot, commit, head, keep: true });
        }
        let lanes = || self.queue.in_flight.iter().map(|id| Lane::Ticket(*id)).chain([Lane::Final]);
        let pinned: BTreeSet<_> =
            lanes().map(|lane| self.work(lane)).filter(|it| it.pinned).flat_map(|it| it.slot).collect();
        let warm: BTreeSet<_> = lanes().filter_map(|lane| self.work(lane).slot).collect();

        let numbers = (1..).map(SlotId).filter(|slot| !self.pool.taken.contains(slot));
        let free: Vec<_> = numbers
            .take((self.policy.max_slots() + usize::from(spared)).max(if away { 2 } else { 1 }))
            .filter(|slot| self.is_vacant(*slot) && !pinned.contains(slot) && !(away && *slot == SlotId::FIRST))
            .collect();
        let own = if lane == Lane::Final { Some(SlotId::FIRST) } else { work.slot };
        // Its own slot has its build cache; taking another ticket's costs that ticket its cache.
        let cost = |slot: &SlotId| {
            let exists = *slot == SlotId::FIRST || self.state.run.slots.contains(slot);
            (own != Some(*slot), warm.contains(slot), !exists)
        };
        free.into_iter().min_by_key(cost).map(|slot| Place { slot, commit, head, keep: false })
    }

    pub(super) fn is_vacant(&self, slot: SlotId) -> bool {
        !self.running.values().filter_map(|job| job.kind.place()).any(|place| place.slot == slot)
    }

    pub(super) fn take_slot(&mut self, lane: Lane, place: &Place) {
        self.state.run.slots.insert(place.slot);
        self.state.run.unsettled.insert(place.slot);
        if place.head != Head::Detached && !self.work(lane).pinned {
            self.work_mut(lane).slot = Some(place.slot);
        }
    }

    pub(super) fn leave_slot(&mut self, lane: Lane, place: &Place, outcome: &Outcome, wanted: bool) {
        if outcome.result == Finished::SlotTaken {
            self.pool.taken.insert(place.slot);
            return self.state.forget_slot(place.slot);
        }
        if !outcome.dirty {
            self.state.run.unsettled.remove(&place.slot);
        }
        let judged = matches!(outcome.result, Finished::Agent(_) | Finished::Gate(_));
        if wanted && judged && matches!(place.head, Head::Branch | Head::BranchOrAhead) {
            self.work_mut(lane).pinned = outcome.dirty;
        }
    }

    /// Whether the lane may have one more agent: it has a seat already, or one is free.
    pub(super) fn has_seat(&self, lane: Lane) -> bool {
        let agents = self.running.values().filter(|job| matches!(job.kind, JobKind::Agent(..)));
        let seated: BTreeSet<_> = agents.map(|job| job.lane).collect();
        seated.contains(&lane) || seated.len() < self.policy.parallel
    }
}
