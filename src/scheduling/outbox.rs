//! What the parts leave for later: effects for the caller, timers, and gangs to review.

use std::collections::BTreeSet;

use chrono::TimeDelta;

use super::messages::Effect;
use super::model::{GangKey, Set, Time, Uid};
use super::timers::Timers;

/// How long a write to an object has to show in the watch before it is sent again.
pub const REWRITE: TimeDelta = TimeDelta::seconds(5);

/// How often memory is given back while objects come and go.
pub const SWEEP: TimeDelta = TimeDelta::seconds(30);

/// Each has one purpose, so setting one never moves another.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Timer {
    /// Review the gang.
    Gang(GangKey),
    Pod(Uid, PodTimer),
    /// Bring the reasons and positions of waiting gangs up to date.
    Refresh,
    /// Bring their estimated starts up to date.
    Forecast,
    /// A reservation's time has come, or work that it counts on is long overdue.
    Reservation,
    /// A gang is due to have the quota that has collected for it.
    QuotaReservation,
    /// A NodeBooking ends.
    Booking,
    /// A node has been avoided for long enough.
    Avoidance,
    /// Go on with admission, which was put off.
    Admission,
    /// Try a gang again whose search used up its budget.
    SearchRetry,
    /// A gang whose tries are costly may have its next.
    Throttle,
    /// Match more claims' selectors against the devices, which was put off.
    Selectors,
    /// Ask again for the claims that are to be freed.
    Deallocation,
    /// Decide anew which gangs nodes are bought for.
    Autoscaling,
    /// Give back the memory of what is gone.
    Sweep,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PodTimer {
    /// Forget a pod that the watch has never shown.
    Unwatched,
    /// Its Binding's back-off has ended.
    BindRetry,
    /// Send the write for its removal again.
    Removal,
    /// Set its `PodScheduled` condition right again.
    Repair,
    /// Lift its gate again.
    Ungate,
    /// Wake it for another sample of nodes.
    Resample,
    /// Wake it again for the room that it was granted.
    Rewake,
    /// It is terminating, and no longer counts against its queue.
    GraceEnds,
    /// Read its workload, which the watch has not delivered.
    OwnerLookUp,
    /// Follow an edit of its labels that came while its Binding was on its way.
    Membership,
    /// See whether to evict a gang for it.
    Preemption,
    /// Its `nominatedNodeName` may have lapsed.
    NominationLapse,
    /// A `nominatedNodeName` that was cleared should have gone.
    NominationCleared,
}

#[derive(Default)]
pub struct Outbox {
    effects: Vec<Effect>,
    timers: Timers<Timer>,
    /// Gangs to review before the next decision.
    dirty: BTreeSet<GangKey>,
    /// Gangs whose view may have changed since it was last taken.
    changed: Set<GangKey>,
    serial: u64,
}

impl Outbox {
    pub fn emit(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    /// Emits the effect unless an equal one has yet to be taken.
    pub fn emit_once(&mut self, effect: Effect) {
        if !self.effects.contains(&effect) {
            self.emit(effect);
        }
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    /// Sets or moves a timer, or with `None` clears it.
    pub fn set_timer(&mut self, timer: Timer, at: impl Into<Option<Time>>) {
        self.timers.set(timer, at.into());
    }

    /// Sets a timer unless it is running.
    pub fn ensure_timer(&mut self, timer: Timer, at: Time) {
        self.timers.ensure(timer, at);
    }

    pub fn clear_pod_timers(&mut self, uid: &Uid) {
        while let Some(timer) = self.timers.first_key_from(&Timer::Pod(uid.clone(), PodTimer::Unwatched))
            && matches!(timer, Timer::Pod(other, _) if other == uid)
        {
            self.timers.set(timer.clone(), None);
        }
    }

    pub fn has_timer(&self, timer: &Timer) -> bool {
        self.timers.is_set(timer)
    }

    pub fn timer(&self, timer: &Timer) -> Option<Time> {
        self.timers.get(timer)
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.timers.next()
    }

    pub fn pop_timer(&mut self, now: Time) -> Option<Timer> {
        self.timers.pop(now)
    }

    pub fn sweep_soon(&mut self, now: Time) {
        self.ensure_timer(Timer::Sweep, now + SWEEP);
    }

    /// Has the gang reviewed before the next decision.
    pub fn mark_dirty(&mut self, key: &GangKey) {
        if !self.dirty.contains(key) {
            self.dirty.insert(key.clone());
        }
    }

    pub fn pop_dirty(&mut self) -> Option<GangKey> {
        self.dirty.pop_first()
    }

    /// Tells the status writer that the gang's view may have changed.
    pub fn mark_changed(&mut self, key: &GangKey) {
        self.changed.insert(key.clone());
    }

    pub fn take_changed(&mut self) -> Vec<GangKey> {
        std::mem::take(&mut self.changed).into_iter().collect()
    }

    /// A number that rises with each call, for tickets and for ordering.
    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}
