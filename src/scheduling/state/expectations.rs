//! When work is expected to end, by what it has declared or else by what has been learned, and what that closes to it.

use std::cell::OnceCell;

use chrono::TimeDelta;

use super::{ClusterState, Gang, MemberState};
use crate::api::limits;
use crate::scheduling::ledger::{Closed, End};
use crate::scheduling::lookahead::{Guess, Timeline};
use crate::scheduling::model::{Booking, GangKey, Map, PastRun, PodInfo, Text, Time, Uid};
use crate::scheduling::outbox::{Outbox, Timer};
use crate::scheduling::run_times::{Expected, Kinds, RunTimes};

#[derive(Default)]
pub struct Expectations {
    /// Absent if learning is off.
    run_times: Option<RunTimes>,
    /// The gangs that have members on nodes, and what their runs are like once that has been asked.
    running: Map<GangKey, OnceCell<Option<Kinds>>>,
}

impl Expectations {
    pub fn new(learns: bool) -> Self {
        Self { run_times: learns.then(RunTimes::default), running: Map::default() }
    }

    fn learned(&self) -> Option<&RunTimes> {
        self.run_times.as_ref().filter(|run_times| !run_times.is_empty())
    }

    pub(super) fn shrink(&mut self) {
        self.running.shrink_to(2 * self.running.len());
    }
}

impl ClusterState {
    pub fn learn(&mut self, run: &PastRun) {
        self.expectations.run_times.iter_mut().for_each(|run_times| run_times.learn(run));
    }

    /// Notes whether a gang has members on nodes, after anything about it has changed.
    pub fn track_running(&mut self, key: &GangKey) {
        let gang = self.gang(key);
        let is_exiting = || {
            gang.count(MemberState::Ended) > 0 && gang.members().keys().any(|it| self.ledger.allocation(it).is_some())
        };
        if gang.bound() > 0 || gang.attempt().is_some() {
            if !self.expectations.running.contains_key(key) {
                self.expectations.running.insert(key.clone(), OnceCell::new());
            }
        } else if is_exiting() {
            self.expectations.running.insert(key.clone(), OnceCell::new());
        } else {
            self.expectations.running.remove(key);
        }
    }

    pub fn running_gangs(&self) -> impl Iterator<Item = (&GangKey, &Gang)> {
        self.ledger.meter().scan(self.expectations.running.len());
        self.expectations.running.keys().filter_map(|key| Some((key, self.find_gang(key)?)))
    }

    /// What has been learned of a gang that has yet to start. A time that its owner has declared is taken as it is.
    pub fn learned_length(&self, key: &GangKey) -> Option<Expected> {
        let gang = self.gang(key);
        let run_times = self.expectations.learned().filter(|_| is_open_to_guesses(gang))?;
        if gang.pending().iter().any(|uid| self.pod(uid).info.is_long_running()) {
            return None;
        }
        let expected = run_times.expect(&Kinds::of(&self.likeness(key)?), TimeDelta::zero())?;
        Some(expected.at_most(gang.effective.max_runtime))
    }

    /// The same for a gang that has members on nodes: its likely end and its cautious one, both still to come.
    pub fn learned_end(&self, key: &GangKey) -> Option<(Time, Time)> {
        let gang = self.gang(key);
        let run_times = self.expectations.learned().filter(|_| is_open_to_guesses(gang))?;
        let started = started(gang)?;
        let kinds = self.expectations.running.get(key)?.get_or_init(|| self.likeness(key).as_ref().map(Kinds::of));
        let elapsed = (self.now - started).max(TimeDelta::zero());
        let cap = gang.effective.max_runtime.filter(|cap| *cap > elapsed);
        let expected = run_times.expect(kinds.as_ref()?, elapsed)?.at_most(cap);
        Some((limits::after(started, expected.likely), limits::after(started, expected.cautious)))
    }

    /// The members of a gang that are on nodes or about to be, and that are neither leaving nor there for good.
    pub fn finite_members<'a>(&'a self, gang: &'a Gang) -> impl Iterator<Item = &'a Uid> {
        gang.live_and_later_members()
            .filter(|uid| self.ledger.allocation(uid).is_some_and(|it| it.charge.end != End::Never))
    }

    /// What the ledger's declared ends leave out.
    pub fn timeline(&self) -> Timeline {
        let running = self.expectations.learned().into_iter().flat_map(|_| self.running_gangs());
        let guesses = running.filter_map(|(key, gang)| {
            let (likely, cautious) = self.learned_end(key)?;
            let mut pods: Vec<Uid> = self.finite_members(gang).cloned().collect();
            self.ledger.meter().scan(10 + pods.len());
            pods.sort_unstable();
            (!pods.is_empty()).then_some(Guess { likely, cautious, pods })
        });
        Timeline::new(self.now, guesses.collect())
    }

    /// When a pod would leave its node at the latest, if its gang started at `start` or has started already.
    pub fn expected_end(&self, pod: &PodInfo, start: Time) -> Option<Time> {
        let key = self.find_planned_pod(&pod.id.uid)?.gang().filter(|_| !pod.is_long_running())?;
        let gang = self.gang(key);
        let declared = |start| gang.effective.max_runtime.map(|length| limits::after(start, length));
        match started(gang).filter(|_| gang.bound() > 0) {
            Some(started) => self.learned_end(key).map(|it| it.1).or(declared(started).filter(|end| *end > self.now)),
            None => self.learned_length(key).map(|it| limits::after(start, it.cautious)).or(declared(start)),
        }
    }

    /// The bookings that keep a pod off their nodes, if it or its gang starts at `start`.
    pub fn closed_to(&self, pod: &PodInfo, start: Time) -> Closed {
        let known = self.find_planned_pod(&pod.id.uid);
        let gang = known.and_then(|pod| pod.gang()).map(|key| self.gang(key));
        // What must run on every node, or keeps the cluster alive, is not kept off any.
        let is_exempt = !gang.map_or(pod.is_evictable(), |gang| gang.effective.lets_evict(pod));
        if !self.ledger.has_bookings() || is_exempt {
            return Closed::default();
        }
        self.ledger.closed_to(
            gang.map(|gang| &gang.effective.queue).or_else(|| known?.queue.as_ref()),
            self.expected_end(pod, start),
        )
    }

    pub fn set_booking(&mut self, out: &mut Outbox, name: Text, booking: Option<Booking>) {
        for node in self.ledger.set_booking(name, booking.filter(|booking| booking.end > self.now)) {
            self.replan_holders_of(out, node);
        }
        out.set_timer(Timer::Booking, self.ledger.bookings().map(|it| it.booking.end).min());
    }

    pub fn end_bookings(&mut self, out: &mut Outbox) {
        let ended = self.ledger.bookings().filter(|it| it.booking.end <= self.now);
        for name in ended.map(|it| it.name.clone()).collect::<Vec<_>>() {
            self.set_booking(out, name, None);
        }
    }
}

/// A Queue's `maxRuntime` only caps a guess.
fn is_open_to_guesses(gang: &Gang) -> bool {
    let Some(limit) = gang.effective.max_runtime else { return true };
    gang.spec().is_some_and(|spec| spec.max_runtime.is_none_or(|own| own > limit))
}

fn started(gang: &Gang) -> Option<Time> {
    let committed = Some(gang.run.history.committed).filter(|attempt| *attempt > 1 && gang.bound() > 0);
    let unmarked = committed.or(gang.attempt().map(|attempt| attempt.id())).and_then(Time::from_timestamp_millis);
    gang.admitted().map(|admitted| admitted.started).or(unmarked)
}
