//! Deciding what a gang does next, after anything about it has changed.

use std::cmp::Reverse;

use super::pods::REWRITE;
use super::{Core, Effect, Outcome, Timer};
use crate::scheduling::Reason;
use crate::scheduling::backlog::{Awaits, Rank, Urgency};
use crate::scheduling::gang::{Gang, REPLACEMENT_GRACE, Standing};
use crate::scheduling::ledger::{Occupant, Tenure};
use crate::scheduling::model::{GangKey, PodInfo, Text, Time, Uid};

impl Core {
    pub(super) fn review(&mut self, key: &GangKey) {
        if !self.gangs.contains_key(key) {
            return;
        }
        self.changed.insert(key.clone());
        self.maintain_implicit(key);
        self.restore(key);
        match self.terms_of(key, &self.gangs[key]) {
            Ok(_) => {
                self.close_run(key);
                self.advance(key);
                self.review_quorum(key);
            }
            Err(reason) => {
                self.end_attempt(key, Outcome::Abandoned, &reason.to_string());
                self.forget_loss(key);
                self.wait_outside_the_queue(key, Some(reason));
                self.lift_gates(key);
            }
        }
        let gang = &self.gangs[key];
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
        let (Some(terms), backing_off) = (gang.terms(), gang.run.backoff.is_some_and(|until| now < until)) else {
            return;
        };
        let reason = match self.need(gang, terms) {
            Ok(None) => None,
            _ if backing_off => gang.reason.clone(),
            Ok(Some(_)) => return self.enqueue(key),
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

    fn enqueue(&mut self, key: &GangKey) {
        let gang = &self.gangs[key];
        let class = gang.terms().and_then(|terms| self.priority_classes.get(terms.priority_class.as_ref()?).copied());
        let live = gang.members().iter().filter(|(_, standing)| **standing != Standing::Spent);
        let priority = class.or_else(|| live.map(|(uid, _)| self.pods[uid].info.priority).max());
        let urgency = match self.release_deadline(gang) {
            Some(_) => Urgency::HalfBound,
            None if gang.run.loss.is_some() => Urgency::LostMembers,
            None => Urgency::Normal,
        };
        let rank = Rank {
            urgency,
            priority: Reverse(priority.unwrap_or(0)),
            created: gang.group.as_ref().map_or(self.now, |group| group.created),
            arrival: gang.run.arrival,
            key: key.clone(),
        };
        let now = self.now;
        let gang = self.gang_mut(key);
        gang.run.ready_since.get_or_insert(now);
        if let Some(old) = gang.rank.replace(rank.clone()) {
            self.backlog.remove(&old);
        }
        self.backlog.insert(&self.ledger, rank, Awaits::Turn);
    }

    pub(super) fn dequeue(&mut self, key: &GangKey) {
        let gang = self.gang_mut(key);
        gang.run.position = None;
        if let Some(rank) = gang.rank.take() {
            self.backlog.remove(&rank);
            self.refresh_soon();
        }
    }

    fn provisional<'a>(&'a self, gang: &'a Gang) -> impl Iterator<Item = &'a PodInfo> {
        let any = gang.run.newest_stamp > gang.run.history.committed;
        let bound = any.then(|| gang.bound_members()).into_iter().flatten();
        bound.map(|uid| &*self.pods[uid].info).filter(|pod| gang.is_provisional(pod))
    }

    /// When the members of a commit that was cut short are released, if the gang has any.
    pub(super) fn release_deadline(&self, gang: &Gang) -> Option<Time> {
        let began = self.provisional(gang).filter_map(|pod| gang.stamp_of(pod)).min()?;
        Some(Time::from_timestamp_millis(began)? + gang.terms()?.max_schedule_time)
    }

    /// For a gang that has just been found unable to go on.
    pub(super) fn release_if_overdue(&mut self, key: &GangKey) {
        let gang = &self.gangs[key];
        if self.stale {
            return;
        }
        if self.release_deadline(gang).is_some_and(|deadline| deadline <= self.now) {
            let why = gang.reason.as_ref().map(Reason::to_string).unwrap_or_default();
            self.back_off(key);
            self.release_provisional(key, &why);
        } else if gang.terms().is_some_and(|terms| terms.release_when_broken)
            && gang.run.loss.as_ref().is_some_and(|loss| loss.since + REPLACEMENT_GRACE <= self.now)
        {
            let why: Text = format!("gang {key} lost members that could not be replaced").into();
            let survivors: Vec<Uid> = gang.bound_members().cloned().collect();
            survivors.iter().for_each(|uid| self.release(uid, why.clone()));
        }
    }

    pub(super) fn release_provisional(&mut self, key: &GangKey, why: &str) {
        let gang = &self.gangs[key];
        if !self.has_quorum(gang) {
            let why: Text = format!("gang {key} could not start whole: {why}").into();
            let members: Vec<Uid> = self.provisional(gang).map(|pod| pod.id.uid.clone()).collect();
            members.iter().for_each(|uid| self.release(uid, why.clone()));
        }
    }

    pub(super) fn release(&mut self, uid: &Uid, why: Text) {
        let pod = self.pod_mut(uid);
        pod.releasing = Some(why.clone());
        let pod = pod.info.id.clone();
        self.effects.push(Effect::Release { pod, why });
        self.timers.set(Timer::Pod(uid.clone()), Some(self.now + REWRITE));
        self.sync(uid, None);
    }

    /// Keeps the places of lost members for their replacements, from when each has left its node.
    fn tend_loss(&mut self, key: &GangKey) {
        let gang = &self.gangs[key];
        let Some(loss) = &gang.run.loss else { return };
        if gang.bound() == 0 {
            return self.forget_loss(key);
        }
        self.keep_places(key, self.now < loss.since + REPLACEMENT_GRACE && gang.run.attempt.is_none());
    }

    pub(super) fn keep_places(&mut self, key: &GangKey, keep: bool) {
        for pod in self.gangs[key].run.loss.iter().flat_map(|loss| &loss.places) {
            let node = pod.node.as_ref().and_then(|node| self.ledger.find(node));
            let node = node.filter(|_| keep && self.ledger.occupant(&pod.id.uid).is_none());
            let place = node.map(|node| Occupant { pod: pod.clone(), node, tenure: Tenure::Held(key.clone()) });
            self.ledger.set_occupant(&format!("{}/kept", pod.id.uid.0).into(), place);
        }
    }

    pub(super) fn forget_loss(&mut self, key: &GangKey) {
        self.keep_places(key, false);
        self.gang_mut(key).run.loss = None;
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
            let others = [gang.redeclare_at, run.loss.as_ref().map(|loss| loss.since + REPLACEMENT_GRACE)];
            by_stage.into_iter().chain(others).flatten().chain(evidence).filter(|at| *at > self.now).min()
        });
        self.timers.set(Timer::Gang(key.clone()), next);
    }
}
