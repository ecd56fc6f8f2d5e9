//! One gang: its members, the arithmetic of its quorum, and the attempt that it may have under way.

use std::sync::Arc;

use chrono::TimeDelta;

use super::backlog::Rank;
use super::ledger::NodeId;
use super::model::{
    DEFAULT_QUEUE, GangSpec, GroupDraft, GroupInfo, History, Map, Phase, PodInfo, PriorityClass, Set, Text, Time, Uid,
};
use super::outlook::Estimate;
use super::reason::Reason;

/// How long a lost member's place is kept for its replacement.
pub const REPLACEMENT_GRACE: TimeDelta = TimeDelta::seconds(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// Muster may place it.
    Pending,
    /// Unbound, behind someone else's scheduling gate.
    Gated,
    /// Unbound, under another scheduler.
    Elsewhere,
    /// Its Binding was sent and the outcome is not known.
    Flying,
    Bound,
    Running,
    /// Ended, terminating or being released.
    Spent,
}

impl Standing {
    pub fn is_bound(self) -> bool {
        matches!(self, Self::Bound | Self::Running)
    }
}

/// From taking holds to the last bind.
pub struct Attempt {
    /// What its members are stamped with.
    pub id: i64,
    /// Its place among the attempts of all gangs.
    pub serial: u64,
    pub deadline: Time,
    /// The members with a place that are not yet bound.
    pub slots: Set<Uid>,
    /// How many there were to begin with.
    pub size: usize,
    pub stage: Stage,
    /// It began behind a reservation, and stays out of it.
    pub spare_only: bool,
    /// The plan may no longer hold. Nothing more is sent until it has been checked.
    pub shaken: bool,
    /// The API server has refused a Binding for good.
    pub refusal: Option<Text>,
    /// When one of its members was last sent to its place, by filter or by a nomination.
    pub steered: Time,
    /// When to prod the members that kube-scheduler has not brought, and how long the wait before that was.
    pub nudge: (Time, TimeDelta),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// Waiting until every member is proved.
    Gathering,
    /// Waiting for the live PodGroup, asked for with this ticket.
    Confirming(u64),
    Binding,
}

impl Attempt {
    pub fn may_send(&self, now: Time) -> bool {
        self.stage == Stage::Binding && !self.shaken && self.refusal.is_none() && now < self.deadline
    }
}

/// A gang that reached its quorum and has fallen below it.
pub struct Loss {
    pub since: Time,
    /// The lost members whose places are kept, as they were while bound.
    pub places: Vec<Arc<PodInfo>>,
}

/// Room that is kept for a gang while its victims exit.
pub struct Claim {
    pub places: Vec<(Arc<PodInfo>, NodeId)>,
    pub awaited: Vec<Uid>,
    /// The victims, in words.
    pub whom: Text,
    /// When the last of their grace periods ends.
    pub expected: Time,
}

/// What the members' leases take from the PodGroup.
#[derive(Clone, PartialEq)]
pub struct Charter {
    pub group: Uid,
    pub queue: Text,
    pub max_runtime: Option<TimeDelta>,
    pub priority: Option<PriorityClass>,
}

impl Default for Charter {
    fn default() -> Self {
        Self { group: Uid::default(), queue: DEFAULT_QUEUE.into(), max_runtime: None, priority: None }
    }
}

#[derive(Default)]
pub struct Gang {
    /// The truth. `pending` and `counts` index it.
    members: Map<Uid, Standing>,
    pending: Set<Uid>,
    counts: [usize; 7],
    /// When the first and the last of the pending members appeared.
    pub arrivals: Option<(Time, Time)>,
    /// The PodGroup that the members' annotations call for, until one exists that matches.
    pub wanted: Option<GroupDraft>,
    /// The creation time of the newest member whose annotations were followed.
    pub newest_declarer: Option<Time>,
    /// Before this, the last request to create, change or delete an implicit PodGroup is not repeated.
    pub redeclare_at: Option<Time>,
    pub group: Option<GroupInfo>,
    pub charter: Charter,
    /// Why it is being evicted whole, until the last member has been deleted.
    pub evicting: Option<Text>,
    /// The pod that kube-scheduler was last allowed to evict members for, and until when that may not show.
    pub offered: Option<(Uid, Time)>,
    /// Belongs to one PodGroup's UID, and starts afresh with the next.
    pub run: Run,
    pub reason: Option<Reason>,
    /// Its place in the backlog, while it is there.
    pub rank: Option<Rank>,
}

#[derive(Default)]
pub struct Run {
    /// Whether `history` has been merged with the members that exist. Until then, nothing is counted.
    pub restored: bool,
    pub history: History,
    /// The latest attempt that any bound member is stamped with.
    pub newest_stamp: i64,
    pub attempt: Option<Attempt>,
    /// Failed attempts in a row, and when the next may begin.
    pub setbacks: u32,
    pub backoff: Option<Time>,
    /// The last attempt was refused, so the next must pass dry runs first.
    pub dry_runs: bool,
    pub loss: Option<Loss>,
    /// A member has failed since the quorum last stood.
    pub member_failed: bool,
    pub arrival: u64,
    pub position: Option<u32>,
    pub estimate: Option<Estimate>,
    pub claim: Option<Claim>,
    /// Rounds of eviction that it has caused in this wait.
    pub evictions: u32,
    /// Why it was evicted, until it is back in the queue.
    pub evicted: Option<Text>,
    /// When it first had enough members to be placed.
    pub ready_since: Option<Time>,
}

impl Gang {
    pub fn set_member(&mut self, uid: &Uid, standing: Option<Standing>) -> Option<Standing> {
        if self.members.get(uid) == standing.as_ref() {
            return standing;
        }
        let old = match standing {
            Some(standing) => self.members.insert(uid.clone(), standing),
            None => self.members.remove(uid),
        };
        if let Some(old) = old {
            self.counts[old as usize] -= 1;
        }
        if let Some(new) = standing {
            self.counts[new as usize] += 1;
        }
        if standing == Some(Standing::Pending) {
            self.pending.insert(uid.clone());
        } else {
            self.pending.remove(uid);
        }
        old
    }

    pub fn members(&self) -> &Map<Uid, Standing> {
        &self.members
    }

    pub fn pending(&self) -> &Set<Uid> {
        &self.pending
    }

    pub fn bound_members(&self) -> impl Iterator<Item = &Uid> {
        self.members.iter().filter(|(_, standing)| standing.is_bound()).map(|(uid, _)| uid)
    }

    pub fn count(&self, standing: Standing) -> usize {
        self.counts[standing as usize]
    }

    pub fn bound(&self) -> usize {
        self.count(Standing::Bound) + self.count(Standing::Running)
    }

    /// Whether it may be losing members, unseen, to some pod other than this one.
    pub fn is_offered(&self, except_to: Option<&Uid>, now: Time) -> bool {
        self.offered.as_ref().is_some_and(|(pod, until)| now < *until && Some(pod) != except_to)
    }

    pub fn spec(&self) -> Option<&GangSpec> {
        self.group.as_ref()?.spec.as_ref().ok()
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

    /// Whether it was bound by an attempt that has not reached the quorum.
    pub fn is_provisional(&self, pod: &PodInfo) -> bool {
        self.stamp_of(pod).is_some_and(|attempt| attempt > self.run.history.committed)
    }

    pub fn phase(&self, quorum: bool, now: Time) -> Phase {
        let Some(group) = &self.group else { return Phase::Pending };
        let run = &self.run;
        if let Some(outcome) = group.outcome {
            return outcome;
        }
        if quorum {
            let min_member = self.spec().map_or(0, |spec| spec.min_member);
            return match self.bound() + self.count(Standing::Flying) + self.pending.len() {
                0 => Phase::Finished,
                _ if self.count(Standing::Running) + self.all_successes() >= min_member => Phase::Running,
                _ => Phase::Scheduled,
            };
        }
        let half_bound = self.bound() > 0 && run.newest_stamp > run.history.committed && run.loss.is_none();
        match (&run.attempt, &run.loss) {
            (Some(attempt), _) if attempt.stage == Stage::Binding => Phase::Scheduling,
            _ if half_bound => Phase::Scheduling,
            (Some(_), _) => Phase::PreScheduling,
            _ if run.member_failed && self.pending.is_empty() => Phase::Failed,
            (_, Some(loss)) if self.rank.is_some() || now >= loss.since + REPLACEMENT_GRACE => Phase::Unknown,
            _ => Phase::Pending,
        }
    }
}
