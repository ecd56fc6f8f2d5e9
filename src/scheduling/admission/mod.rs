//! Whose turn it is, and whether that gang has room and quota.
//!
//! Admission owns the backlog and decides on the reservation. It takes no holds for a gang and evicts nobody: it
//! returns a [`Decision`], and the core hands that to the binder or to preemption.

mod estimates;
mod placer;
mod refresh;
mod reserver;

use std::collections::BTreeSet;

pub use reserver::Access;

use super::backlog::{Backlog, Rank};
use super::fit::FilterFailure;
use super::ledger::NodeChanges;
use super::lookahead::Estimate;
use super::model::{GangKey, Text};
use super::outbox::Outbox;
use super::reason::Reason;
use super::settings::Settings;
use super::state::{ClusterState, Need, Placement};
use estimates::Estimator;
use placer::{Placer, Refusal};
use refresh::Refresh;
use reserver::{Reserver, Turns};

pub struct Admission {
    backlog: Backlog,
    placer: Placer,
    reserver: Reserver,
    refresh: Refresh,
    estimator: Estimator,
}

pub enum Decision {
    /// The gang has left the backlog. Its attempt must take these holds in the same step.
    Admit { placement: Placement, unreserved_only: bool },
    /// Pass it to [`Admission::mark_unschedulable`], after seeing whether preemption helps.
    Blocked(Box<Blocked>),
}

pub struct Blocked {
    pub rank: Rank,
    pub access: Access,
    refusal: Refusal,
    unreserved_only: bool,
}

impl Admission {
    pub fn new(settings: &Settings) -> Self {
        Self {
            backlog: Backlog::default(),
            placer: Placer::default(),
            reserver: Reserver::new(settings.policy),
            refresh: Refresh::new(settings.refresh),
            estimator: Estimator::default(),
        }
    }

    pub fn backlog(&self) -> &Backlog {
        &self.backlog
    }

    /// Nodes scanned so far. It only rises.
    pub fn work(&self) -> usize {
        self.placer.work() + self.reserver.work()
    }

    /// Puts a gang that has enough members in the backlog, or gives it a new rank there.
    pub fn enqueue(&mut self, state: &mut ClusterState, key: &GangKey, need: &Need) {
        state.join_queue(key, need);
        let rank = Rank::of(state, key, need);
        if self.reserver.reserves_for(key) {
            self.outdate_reservation();
        }
        self.backlog.insert(rank, need.least_requests());
    }

    /// Takes a gang out of the backlog, with its nomination and its reservation.
    pub fn dequeue(&mut self, state: &mut ClusterState, out: &mut Outbox, key: &GangKey) {
        state.drop_nomination(key);
        let wait = state.wait_mut(key);
        wait.position = None;
        wait.estimate = None;
        if self.backlog.remove(key) {
            self.drop_reservation_of(state, out, key);
            self.refresh_soon(state, out);
        }
    }

    /// Has a namespace's waiting gangs ranked again. A gang under a disruption budget may not run in gaps.
    pub fn rerank_namespace(&self, out: &mut Outbox, namespace: &Text) {
        for rank in self.backlog.after(None).filter(|rank| rank.key.namespace == *namespace) {
            out.mark_dirty(&rank.key);
        }
    }

    /// Takes account of the nodes that have changed since the last call.
    pub fn follow_ledger(&mut self, state: &mut ClusterState, out: &mut Outbox) {
        let changes: NodeChanges = state.take_node_changes();
        if !changes.is_empty() {
            self.backlog.update_nodes(state.ledger(), &changes);
            self.reserver.age(state.ledger(), &mut self.backlog, &changes);
            self.refresh_soon(state, out);
        }
    }

    /// Has the next decision look for a gang to try, though no node has changed.
    pub fn resume(&mut self) {
        self.backlog.set_dirty(true);
    }

    /// The gang that is most entitled to a try now, if any could start.
    pub fn next_to_try(&mut self, state: &mut ClusterState, out: &mut Outbox) -> Option<GangKey> {
        if state.is_stale() || !self.backlog.is_dirty() {
            return None;
        }
        let next = self.turns(state, out).next();
        self.backlog.set_dirty(next.is_some());
        next.map(|rank| rank.key)
    }

    /// Plans a gang. Absent unless it is in the backlog.
    pub fn try_admit(&mut self, state: &mut ClusterState, out: &mut Outbox, key: &GangKey) -> Option<Decision> {
        let rank = self.backlog.rank_of(key)?.clone();
        let access = self.turns(state, out).access_for(&rank);
        let promised = self.reserver.promised_to(state, key);
        let mut unreserved_only = matches!(access, Access::Unreserved | Access::Gaps | Access::None);
        let placed = state.try_without_kept_room(key, |state, is_ledger_unchanged| {
            let mut place = |unreserved_only| {
                self.placer.place(state, key, &promised, placer::Scope { unreserved_only, is_ledger_unchanged })
            };
            match (place(unreserved_only), access) {
                (Err(_), Access::Gaps) => {
                    unreserved_only = false;
                    place(false)
                }
                (Ok(_), Access::None) => Err(Reason::RoomHeld.into()),
                (placed, _) => placed,
            }
        });
        Some(match placed {
            Ok(placement) => {
                self.dequeue(state, out, key);
                let may_use_reserved = access != Access::Free && !unreserved_only;
                state.set_backfilled(key, may_use_reserved && self.reserver.could_use(state, &placement));
                Decision::Admit { placement, unreserved_only }
            }
            Err(refusal) => Decision::Blocked(Box::new(Blocked { rank, access, refusal: *refusal, unreserved_only })),
        })
    }

    /// A new plan for a gang whose attempt is under way, on a state without that attempt's holds.
    pub fn replan(&mut self, state: &ClusterState, key: &GangKey) -> Result<Placement, Reason> {
        let gang = state.gang(key);
        let unreserved_only = gang.bound() == 0 && gang.attempt().is_some_and(|it| it.is_unreserved_only());
        let scope = placer::Scope { unreserved_only, is_ledger_unchanged: false };
        self.placer.place(state, key, &self.reserver.promised_to(state, key), scope).map_err(|refusal| refusal.reason)
    }

    /// Sets a blocked gang aside with its reason. `victims` are those that are leaving for it, in words.
    pub fn mark_unschedulable(
        &mut self,
        state: &mut ClusterState,
        out: &mut Outbox,
        blocked: Blocked,
        victims: Option<Text>,
    ) {
        let Blocked { rank, refusal, unreserved_only, .. } = blocked;
        let Refusal { reason, awaits, eventually_schedulable } =
            victims.map_or(refusal, |victims| Refusal::until_any_change(Reason::Evicting(victims)));
        self.backlog.mark_unschedulable(state.ledger(), &rank, awaits, unreserved_only, eventually_schedulable);
        let reason = self.name_gang_ahead(state, &rank, reason);
        let is_last = self.backlog.after(Some(&rank)).next().is_none();
        let wait = state.wait_mut(&rank.key);
        let is_new = wait.position.is_none();
        if is_new && is_last {
            wait.position = Some(self.backlog.count() as u32);
        }
        if state.set_reason(&rank.key, Some(reason)) || is_new {
            out.mark_changed(&rank.key);
        }
        if is_new {
            self.refresh_soon(state, out);
        }
    }

    /// Notes whether a gang runs in reserved room, after anything about it has changed.
    pub fn track_backfill(&mut self, state: &ClusterState, key: &GangKey) {
        self.reserver.track_backfill(state, key);
    }

    /// The backfilled gangs whose time is up, and that must leave when they are in this one's way.
    pub fn overrunners(&self, state: &ClusterState, rank: &Rank) -> BTreeSet<GangKey> {
        self.reserver.overrunners(state, rank).cloned().collect()
    }

    /// Brings the reservation fully up to date.
    pub fn update_reservation(&mut self, state: &mut ClusterState, out: &mut Outbox) {
        self.turns(state, out).update_reservation();
    }

    /// Updates the reservation if it may keep too little. One that keeps too much is put right by the next refresh.
    pub fn make_reservation_safe(&mut self, state: &mut ClusterState, out: &mut Outbox) {
        self.turns(state, out).make_reservation_safe();
    }

    /// The reservation's time has come, or work that it counts on is overdue. Returns whether to refresh at once.
    pub fn on_reservation_due(&mut self, state: &mut ClusterState) -> bool {
        state.note_declared_end();
        self.outdate_reservation();
        self.refresh.is_enabled()
    }

    fn outdate_reservation(&mut self) {
        self.reserver.outdate();
        self.resume();
    }

    pub fn drop_reservation_of(&mut self, state: &mut ClusterState, out: &mut Outbox, key: &GangKey) {
        if self.reserver.reserves_for(key) {
            self.turns(state, out).clear_reservation();
        }
    }

    /// Has the waiting gangs planned again shortly, so that their reasons follow the facts.
    pub fn refresh_soon(&mut self, state: &ClusterState, out: &mut Outbox) {
        if self.backlog.count() > 0 {
            self.refresh.schedule(out, state.now());
        }
    }

    /// The gangs that a refresh has yet to plan.
    pub fn begin_refresh(&mut self, state: &ClusterState) -> Vec<Rank> {
        let cursor = self.refresh.begin();
        if state.is_stale() { Vec::new() } else { self.backlog.after(cursor.as_ref()).cloned().collect() }
    }

    /// Ends a refresh. One that was cut short after the gang `paused_at` goes on from there shortly.
    pub fn end_refresh(&mut self, state: &ClusterState, out: &mut Outbox, paused_at: Option<Rank>) {
        if self.refresh.end(out, state.now(), paused_at) {
            self.refresh_soon(state, out);
        }
    }

    /// Gives the waiting gangs their positions, has their estimates follow, and returns them in that order.
    pub fn publish_positions(&self, state: &mut ClusterState, out: &mut Outbox) -> Vec<Rank> {
        let turns = self.backlog.turns(state.ledger());
        refresh::number(state, out, &turns);
        self.estimator.schedule(out, state.now());
        turns
    }

    pub fn publish_estimates(&mut self, state: &mut ClusterState, out: &mut Outbox) {
        self.estimator.publish(state, out, &self.backlog);
    }

    /// A waiting gang's start as things stand, undamped.
    pub fn estimate(&self, state: &ClusterState, key: &GangKey) -> Option<Estimate> {
        estimates::of_gang(state, &self.backlog, key)
    }

    pub fn sweep(&mut self) {
        self.placer.sweep();
        self.backlog.shrink();
    }

    /// Panics if a gang both waits and holds, or waits and is gone.
    pub fn check(&self, state: &ClusterState) {
        for Rank { key, .. } in self.backlog.after(None) {
            assert!(state.gang(key).attempt().is_none(), "{key} waits and holds");
        }
    }

    fn turns<'a>(&'a mut self, state: &'a mut ClusterState, out: &'a mut Outbox) -> Turns<'a> {
        Turns { reserver: &mut self.reserver, backlog: &mut self.backlog, state, out }
    }

    /// Turns a lack of room into a wait behind another gang, where there is one that the room will go to.
    fn name_gang_ahead(&self, state: &ClusterState, rank: &Rank, reason: Reason) -> Reason {
        let shortfall = match reason {
            Reason::NoRoom(shortfall) if !shortfall.too_big => shortfall,
            other => return other,
        };
        let reservation = state.ledger().reservation().filter(|_| shortfall.rule == Some(FilterFailure::Reserved));
        let ahead = (reservation.map(|reservation| reservation.gang()))
            .or(shortfall.held_by.as_ref())
            .or_else(|| self.backlog.ahead_of(state.ledger(), rank));
        match ahead.cloned() {
            Some(behind) => Reason::Queued { behind, shortfall },
            None => Reason::NoRoom(shortfall),
        }
    }
}
