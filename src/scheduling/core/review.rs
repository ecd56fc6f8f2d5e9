//! Deciding what a gang does next, after anything about it has changed.

use std::cmp::Reverse;
use std::sync::Arc;

use super::candidates::covers;
use super::leases::lease_in;
use super::quorum::Need;
use super::{Core, Outcome, Timer};
use crate::scheduling::Reason;
use crate::scheduling::backlog::{Length, Rank, Urgency};
use crate::scheduling::gang::{REPLACEMENT_GRACE, Standing};
use crate::scheduling::ledger::{Allocation, NodeId, Tenure};
use crate::scheduling::model::{GangKey, PodInfo, Uid};

impl Core {
    pub(super) fn review(&mut self, key: &GangKey) {
        if !self.gangs.contains_key(key) {
            return;
        }
        self.changed.insert(key.clone());
        self.maintain_implicit(key);
        self.restore(key);
        self.update_charter(key);
        let evicted = self.advance_eviction(key).map(Reason::Evicted);
        match evicted.map_or_else(|| self.spec_of(key, &self.gangs[key]), Err) {
            Ok(_) => {
                self.close_run(key);
                self.advance(key);
                self.review_quorum(key);
            }
            Err(reason) => {
                self.end_attempt(key, Outcome::Abandoned, &reason.to_string());
                self.forget_loss(key);
                self.wait_outside_the_queue(key, Some(reason));
                // A gang whose PodGroup is being made will soon be in the queue.
                if self.gangs[key].wanted.is_none() {
                    self.lift_gates(key);
                }
            }
        }
        let gang = &self.gangs[key];
        if gang.run.history.backfilled && gang.bound() > 0 {
            self.backfilled.insert(key.clone());
        } else {
            self.backfilled.remove(key);
        }
        if gang.group.is_none() && gang.members().is_empty() {
            self.gangs.remove(key);
        }
        self.set_alarm(key);
    }

    fn review_quorum(&mut self, key: &GangKey) {
        let quorum = self.has_quorum(&self.gangs[key]);
        if quorum {
            let run = &mut self.gang_mut(key).run;
            run.history.committed = run.history.committed.max(run.newest_stamp).max(1);
            run.member_failed = false;
            self.forget_loss(key);
            self.sideline_extras(key);
        } else {
            self.tend_loss(key);
        }
        let (now, gang) = (self.now, &self.gangs[key]);
        if gang.run.attempt.is_some() {
            return;
        }
        if gang.count(Standing::Flying) > 0 {
            // What to place depends on how those Bindings turn out.
            return self.dequeue(key);
        }
        let (Some(spec), backing_off) = (gang.spec(), gang.run.backoff.is_some_and(|until| now < until)) else {
            return;
        };
        let reason = match self.need(gang, spec) {
            Ok(None) => None,
            _ if backing_off => gang.reason.clone(),
            Ok(Some(need)) => return self.enqueue(key, &need),
            Err(reason) => Some(reason),
        };
        self.wait_outside_the_queue(key, reason);
        self.release_if_overdue(key);
    }

    fn wait_outside_the_queue(&mut self, key: &GangKey, reason: Option<Reason>) {
        self.dequeue(key);
        let gang = self.gang_mut(key);
        gang.reason = reason;
        if gang.pending().is_empty() {
            gang.run.ready_since = None;
        }
    }

    fn enqueue(&mut self, key: &GangKey, need: &Need) {
        let gang = &self.gangs[key];
        let urgency = match self.release_deadline(gang) {
            Some(_) => Urgency::HalfBound,
            None if gang.run.loss.is_some() => Urgency::LostMembers,
            None => Urgency::Normal,
        };
        let can_go =
            |pod: &Arc<PodInfo>| pod.is_evictable() && !self.budgets.iter().any(|(name, it)| covers(name, it, pod));
        let length = match gang.charter.max_runtime {
            // Members that already run have made no promise to leave.
            _ if gang.bound() > 0 => Length::Unknown,
            Some(length) => Length::Declared(length),
            None if gang.spec().is_some_and(|spec| spec.runs_in_gaps) && need.pods.iter().all(can_go) => Length::Gaps,
            None => Length::Unknown,
        };
        let rank = Rank {
            urgency,
            priority: Reverse(self.priority_of(gang)),
            created: gang.group.as_ref().map_or(self.now, |group| group.created),
            arrival: gang.run.arrival,
            key: key.clone(),
            queue: gang.charter.queue.clone(),
            length,
        };
        // A wait that began under an earlier process goes on.
        let inherited = need.pods.iter().all(|pod| self.pods[&pod.id.uid].first_seen <= self.synced_at);
        let since =
            need.pods.iter().map(|pod| pod.created).max().filter(|_| inherited).unwrap_or(self.now).min(self.now);
        let gang = self.gang_mut(key);
        gang.run.ready_since.get_or_insert(since);
        gang.run.evicted = None;
        if let Some(old) = gang.rank.replace(rank.clone()) {
            self.backlog.remove(&old);
        }
        if self.reservation.as_ref().is_some_and(|reservation| reservation.rank.key == *key) {
            self.outdate_reservation();
        }
        self.backlog.insert(rank, need.ask());
    }

    pub(super) fn dequeue(&mut self, key: &GangKey) {
        self.drop_claim(key);
        let gang = self.gang_mut(key);
        (gang.run.position, gang.run.estimate) = (None, None);
        if let Some(rank) = gang.rank.take() {
            self.backlog.remove(&rank);
            self.drop_reservation_of(key);
            self.refresh_soon();
        }
    }

    /// Keeps the places of lost members for their replacements, from when each has left its node.
    fn tend_loss(&mut self, key: &GangKey) {
        let gang = &self.gangs[key];
        match gang.run.loss {
            Some(_) if gang.bound() == 0 => self.forget_loss(key),
            Some(_) => self.keep_places(key, true),
            None => {}
        }
    }

    /// The room kept for later, under the UID that it has in the ledger. It has no node while it is not in force.
    pub(super) fn kept_places(&self, key: &GangKey) -> impl Iterator<Item = (Uid, &Arc<PodInfo>, Option<NodeId>)> {
        let run = &self.gangs[key].run;
        let lost = run.loss.iter().flat_map(move |loss| {
            let in_force = self.now < loss.since + REPLACEMENT_GRACE && run.attempt.is_none() && run.claim.is_none();
            loss.places.iter().map(move |pod| {
                let node = pod.node.as_ref().and_then(|node| self.ledger.find(node));
                (pod, node.filter(|_| in_force && self.ledger.allocation(&pod.id.uid).is_none()))
            })
        });
        let claimed = run.claim.iter().flat_map(|claim| &claim.places);
        let claimed = claimed.map(|(pod, node)| (pod, self.ledger.node(*node).info.as_ref().map(|_| *node)));
        lost.chain(claimed).map(|(pod, node)| (format!("{}/kept", pod.id.uid.0).into(), pod, node))
    }

    pub(super) fn keep_places(&mut self, key: &GangKey, keep: bool) {
        let gang = &self.gangs[key];
        let places = self.kept_places(key).map(|(uid, pod, node)| {
            let (tenure, charge) = (Tenure::Held(key.clone()), lease_in(Some(gang), pod));
            (uid, node.filter(|_| keep).map(|node| Allocation { pod: pod.clone(), node, tenure, charge }))
        });
        for (uid, place) in places.collect::<Vec<_>>() {
            self.ledger.set_allocation(&uid, place);
        }
    }

    pub(super) fn forget_loss(&mut self, key: &GangKey) {
        if self.gangs[key].run.loss.is_some() {
            self.keep_places(key, false);
            self.gang_mut(key).run.loss = None;
            self.keep_places(key, true);
        }
    }

    /// Arranges the next review that time alone calls for.
    pub(super) fn set_alarm(&mut self, key: &GangKey) {
        let next = self.gangs.get(key).and_then(|gang| {
            let run = &gang.run;
            let by_stage = match &run.attempt {
                Some(attempt) => [Some(attempt.deadline), Some(attempt.nudge.0)],
                None => [run.backoff, self.release_deadline(gang)],
            };
            let evidence = gang
                .rank
                .iter()
                .flat_map(|_| gang.pending())
                .filter_map(|uid| self.pods[uid].evidence.as_ref()?.refused.as_ref().map(|(_, until)| *until));
            let others = [
                gang.redeclare_at,
                run.loss.as_ref().map(|loss| loss.since + REPLACEMENT_GRACE),
                Self::claim_deadline(gang),
            ];
            by_stage.into_iter().chain(others).flatten().chain(evidence).filter(|at| *at > self.now).min()
        });
        self.timers.set(Timer::Gang(key.clone()), next);
    }
}
