//! What the core knows of one gang. [`Gang::phase`] follows from it, as `docs/concepts.md` lists.

use std::collections::BTreeSet;
use std::sync::Arc;

use chrono::TimeDelta;

use super::attempt::{Attempt, Stage};
use super::avoidance::Failures;
use super::effective::{EffectiveSpec, Tenure};
use super::implicit::ImplicitGroup;
use super::parts::KnownWholeness;
use super::restarts::Restarts;
use super::stages::LaterPlaces;
use super::stand_ins::ExtraMembers;
use super::turn::Seniority;
use crate::scheduling::ledger::NodeId;
use crate::scheduling::lookahead::{Estimate, OVERDUE};
use crate::scheduling::messages::Disruption;
use crate::scheduling::model::{
    Admitted, Ending, GangSpec, GroupInfo, History, Map, Phase, PodInfo, Set, Shared, Start, Text, Time, Uid,
};
use crate::scheduling::reason::Reason;

/// How long a lost member's place is kept for its replacement.
const REPLACEMENT_GRACE: TimeDelta = TimeDelta::seconds(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemberState {
    /// Muster may place it.
    Pending,
    /// Unbound, behind someone else's scheduling gate.
    Gated,
    /// Unbound, and it names a claim that it cannot use.
    LacksClaim,
    /// Unbound, under another scheduler.
    OtherScheduler,
    /// Its Binding was sent and the outcome is not known.
    Binding,
    Bound,
    Running,
    /// Succeeded, failed, terminating or being released.
    Ended,
}

impl MemberState {
    pub fn is_bound(self) -> bool {
        matches!(self, Self::Bound | Self::Running)
    }
}

/// Other parts get it by shared reference only. [`super::ClusterState`] is its one writer.
#[derive(Default)]
pub struct Gang {
    /// The truth. `pending` and `counts` index it.
    members: Map<Uid, MemberState>,
    pending: Set<Uid>,
    counts: [usize; 8],
    /// When the first and the last of the pending members appeared.
    pub arrivals: Option<(Time, Time)>,
    pub group: Option<GroupInfo>,
    pub implicit: ImplicitGroup,
    pub effective: EffectiveSpec,
    pub(super) tenure: Tenure,
    /// The member whose queue name counts where the PodGroup has none.
    pub(super) queue_namer: Option<Uid>,
    /// A member that has `muster.dev/hold`, itself or on an owner.
    pub(super) held_through: Option<Uid>,
    /// Members that may have to be told of labels and annotations that have no effect.
    pub(super) unwarned: BTreeSet<Uid>,
    pub(super) extras: ExtraMembers,
    pub(super) later: LaterPlaces,
    /// Why it is being evicted whole, until the last member has been deleted.
    pub evicting: Option<Disruption>,
    /// A member has been seen with the mark of an optional part that is being evicted.
    pub has_part_marks: bool,
    /// Why it waits.
    pub reason: Option<Reason>,
    /// Belongs to one PodGroup's UID, and starts afresh with the next.
    pub run: Run,
}

#[derive(Default)]
pub struct Run {
    /// Whether `history` has been merged with the members that exist. Until then, nothing is counted.
    pub restored: bool,
    pub history: History,
    /// The latest attempt that any bound member is stamped with.
    pub newest_stamp: i64,
    /// A member has failed since the quorum last stood.
    pub member_failed: bool,
    pub attempt: Option<Attempt>,
    pub backoff: Backoff,
    pub wait: Wait,
    pub loss: Option<Loss>,
    pub nomination: Option<Nomination>,
    pub arrivals: super::provisioning::Arrivals,
    pub(super) restarts: Restarts,
    pub(super) failures: Failures,
    pub(super) wholeness: KnownWholeness,
    /// Its PodGroup has changed since it was last warned of what has no effect there.
    pub(super) is_unwarned: bool,
}

/// What failed attempts mean for the next one.
#[derive(Default)]
pub struct Backoff {
    /// Failed attempts in a row.
    pub failures: u32,
    /// No attempt begins before this.
    pub until: Option<Time>,
    /// A Binding was refused, so the next attempt must pass dry runs first.
    pub needs_dry_run: bool,
}

impl Backoff {
    /// Waits 2 s after the first failure, doubling up to 64 s.
    pub fn fail(&mut self, now: Time) {
        self.until = Some(now + TimeDelta::seconds(2 << self.failures.min(5)));
        self.failures += 1;
    }

    pub fn is_active(&self, now: Time) -> bool {
        self.until.is_some_and(|until| now < until)
    }
}

/// The gang's present wait for room.
#[derive(Default)]
pub struct Wait {
    /// Breaks ties between PodGroups that were created in the same second.
    pub arrival: u64,
    pub seniority: Option<Seniority>,
    /// When it first had enough members to be placed.
    pub ready_since: Option<Time>,
    pub position: Option<u32>,
    pub estimate: Option<Estimate>,
    /// The first start time that it was given, by which estimates are judged.
    pub first_estimate: Option<Start>,
    pub provisioning: Option<Box<crate::scheduling::reason::Provisioning>>,
    /// Rounds of eviction that it has caused.
    pub preemptions: u32,
    /// Why it was evicted, until it is back in the queue.
    pub evicted: Option<Text>,
}

/// A gang that reached its quorum and has fallen below it.
pub struct Loss {
    /// When the wait for the first lost member's replacement ends.
    pub grace_ends: Time,
    /// Until when places are held, which each further loss puts off.
    pub kept_until: Time,
    /// How many of `members` had their places given up before such a loss.
    pub lapsed: usize,
    /// The lost members, as they were while bound.
    pub members: Vec<Arc<PodInfo>>,
    /// It has lost them all, and its controller will make them again.
    pub is_restart: bool,
}

impl Loss {
    pub(super) fn new(now: Time) -> Self {
        let grace_ends = now + REPLACEMENT_GRACE;
        Self { grace_ends, kept_until: grace_ends, lapsed: 0, members: Vec::new(), is_restart: false }
    }

    pub(super) fn add(&mut self, member: Arc<PodInfo>, now: Time) {
        if self.kept_until <= now {
            self.lapsed = self.members.len();
        }
        self.kept_until = self.kept_until.max(now + REPLACEMENT_GRACE);
        self.members.push(member);
    }
}

/// Where a gang will go once its victims have exited.
pub struct Nomination {
    pub places: Vec<(Arc<PodInfo>, NodeId)>,
    pub victims: Vec<Uid>,
    /// The victims, in words.
    pub description: Text,
    /// When the last of their grace periods ends.
    pub expected: Time,
}

impl Nomination {
    /// When victims that are still there are no longer waited for.
    pub fn deadline(&self) -> Time {
        self.expected + OVERDUE
    }
}

impl Gang {
    /// Adds, changes or removes a member. Returns its earlier state.
    pub(super) fn set_member(&mut self, uid: &Uid, state: Option<MemberState>) -> Option<MemberState> {
        if self.members.get(uid) == state.as_ref() {
            return state;
        }
        let old = match state {
            Some(state) => self.members.insert(uid.clone(), state),
            None => {
                self.unwarned.remove(uid);
                self.members.remove(uid)
            }
        };
        if let Some(old) = old {
            self.counts[old as usize] -= 1;
        }
        if let Some(new) = state {
            self.counts[new as usize] += 1;
        }
        if state == Some(MemberState::Pending) {
            self.pending.insert(uid.clone());
        } else {
            self.pending.remove(uid);
        }
        old
    }

    /// Has the attempt under way, if there is one, check its plan before it sends anything more. The places that are
    /// kept for later members are planned again too.
    pub(super) fn require_replan(&mut self) {
        self.later.doubt();
        if let Some(attempt) = &mut self.run.attempt {
            attempt.needs_replan = true;
        }
    }

    pub fn members(&self) -> &Map<Uid, MemberState> {
        &self.members
    }

    pub fn pending(&self) -> &Set<Uid> {
        &self.pending
    }

    pub fn bound_members(&self) -> impl Iterator<Item = &Uid> {
        self.members.iter().filter(|(_, state)| state.is_bound()).map(|(uid, _)| uid)
    }

    pub fn live_members(&self) -> impl Iterator<Item = &Uid> {
        self.members.iter().filter(|(_, state)| **state != MemberState::Ended).map(|(uid, _)| uid)
    }

    pub fn count(&self, state: MemberState) -> usize {
        self.counts[state as usize]
    }

    pub fn bound(&self) -> usize {
        self.count(MemberState::Bound) + self.count(MemberState::Running)
    }

    /// Whether the outcome of some member's Binding is not known.
    pub fn has_open_bindings(&self) -> bool {
        self.count(MemberState::Binding) > 0
    }

    /// Whether its Bindings have begun and not all been settled.
    pub fn is_committing(&self) -> bool {
        self.has_open_bindings() || self.attempt().is_some_and(|attempt| attempt.stage == Stage::Binding)
    }

    pub fn attempt(&self) -> Option<&Attempt> {
        self.run.attempt.as_ref()
    }

    /// What its bound members were admitted as, if they have marks.
    pub fn admitted(&self) -> Option<&Shared<Admitted>> {
        self.tenure.admitted().filter(|_| self.bound() > 0)
    }

    /// Absent while the PodGroup is missing or invalid.
    pub fn spec(&self) -> Option<&GangSpec> {
        self.group.as_ref()?.spec.as_ref().ok()
    }

    /// The reason to give a member that filter or bind turns down.
    pub fn refusal(&self) -> Reason {
        self.shown_reason().unwrap_or(Reason::CacheStale)
    }

    /// Successes under the controllers and in the roles that `counts` accepts.
    pub fn successes(&self, counts: impl Fn(&Option<Uid>, &Option<Text>) -> bool) -> usize {
        let all = self.run.history.successes.iter();
        all.filter(|((controller, role), _)| counts(controller, role)).map(|(_, count)| count).sum()
    }

    pub fn all_successes(&self) -> usize {
        self.successes(|_, _| true)
    }

    /// The attempt that bound a pod, if it was one of this PodGroup's.
    pub fn stamp_of(&self, pod: &PodInfo) -> Option<i64> {
        let group = self.group.as_ref()?;
        pod.stamp.as_ref().filter(|stamp| stamp.group == group.uid).map(|stamp| stamp.attempt)
    }

    /// Whether an ended member belongs to this PodGroup's current run.
    pub fn is_current(&self, pod: &PodInfo) -> bool {
        let closed = self.run.history.closed;
        match &pod.stamp {
            Some(_) => self.stamp_of(pod).is_some_and(|attempt| attempt > closed),
            None => pod.created.timestamp_millis() > closed,
        }
    }

    /// Whether the pod was bound by an attempt that has not reached the quorum.
    pub fn is_provisional(&self, pod: &PodInfo) -> bool {
        match self.stamp_of(pod) {
            Some(attempt) => attempt > self.run.history.committed,
            // The PodGroup that it was bound for has gone.
            None => self.tenure.is_partial() && pod.admitted().is_some(),
        }
    }

    /// How its workload has ended, if it has.
    pub fn ending(&self) -> Option<&Ending> {
        match &self.reason {
            Some(Reason::OwnerEnded(ending)) if self.pending.is_empty() => Some(ending),
            _ => self.group.as_ref()?.outcome.as_ref(),
        }
    }

    /// `queued` says whether it is in the backlog.
    pub fn phase(&self, quorum: bool, queued: bool, now: Time) -> Phase {
        if self.group.is_none() {
            return Phase::Pending;
        }
        let run = &self.run;
        if let Some(ending) = self.ending() {
            return ending.phase;
        }
        if quorum {
            let min_member = self.spec().map_or(0, |spec| spec.min_member);
            return match self.bound() + self.count(MemberState::Binding) + self.pending.len() {
                0 => Phase::Finished,
                _ if self.count(MemberState::Running) + self.all_successes() >= min_member => Phase::Running,
                _ => Phase::Scheduled,
            };
        }
        let half_bound = self.bound() > 0 && run.newest_stamp > run.history.committed && run.loss.is_none();
        match (&run.attempt, &run.loss) {
            (Some(attempt), _) if attempt.stage == Stage::Binding => Phase::Scheduling,
            _ if half_bound => Phase::Scheduling,
            (Some(_), _) => Phase::PreScheduling,
            _ if run.member_failed && self.pending.is_empty() => Phase::Failed,
            (_, Some(loss)) if queued || now >= loss.grace_ends => Phase::Unknown,
            _ => Phase::Pending,
        }
    }
}
