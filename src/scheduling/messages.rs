//! What goes into the core and what comes out.

use chrono::TimeDelta;

use super::model::{
    Booking, ClaimKind, ClaimObject, ClaimRef, DisruptionBudget, GangKey, GroupDraft, GroupInfo, Labels, NodeInfo,
    Owner, PastRun, PastUse, PodInfo, PodRef, PriorityClass, QueueConfig, Selector, Stamp, Text, Uid, Workload,
};
use super::model::{Referent, ReferentKey};
use super::reason::Reason;

/// Events may be late or repeated. Those about one kind of object come in order.
#[derive(Clone, Debug)]
pub enum Event {
    /// Every watch has delivered its first list. Nothing is decided before.
    Synced,
    /// Whether some watch has lost touch with the API server.
    Stale(bool),
    /// The same for the watches on claims and what is behind them, which Muster can do without.
    ClaimsStale(bool),
    Node(Text, Option<NodeInfo>),
    /// Its labels, and its annotation `muster.dev/gang`.
    Namespace(Text, Option<Labels>, Option<bool>),
    PriorityClass(Text, Option<PriorityClass>),
    /// Its spec, or what is wrong with them.
    Queue(Text, Option<Result<QueueConfig, Text>>),
    /// The nodes that it selects. Absent also for one that is invalid.
    Flavor(Text, Option<Selector>),
    /// Absent also for one that is invalid.
    Booking(Text, Option<Booking>),
    /// By namespace and name.
    DisruptionBudget(Text, Text, Option<DisruptionBudget>),
    /// A claim or an object behind claims. The namespace is empty for a kind that has none.
    Claim(Text, ClaimRef, Option<ClaimObject>),
    /// The answer to [`Effect::Deallocate`], by namespace and name, when asking again would not help.
    DeallocationRefused(Text, Text),
    /// Whether every claim of this kind has been reported. Until then, none of that kind is taken to be missing.
    ClaimsListed(ClaimKind, bool),
    /// A run has been recorded: what it says of how long like work takes, if anything, and what it used.
    Run(Option<Box<PastRun>>, Option<Box<PastUse>>),
    /// What runs used whose own records have been folded. It counts only before [`Self::Synced`], since the core has
    /// heard of the runs that are folded later.
    FoldedUse(Vec<PastUse>),
    /// By namespace and name. Absent also for a ProvisioningRequest that is not Muster's.
    NodeRequest(Text, Text, Option<Box<super::model::NodeRequest>>),
    /// Whether ProvisioningRequests can be listed.
    NodeRequestsServed(bool),
    /// The gang's request could not be created, for this reason.
    NodeRequestRefused(GangKey, Text),
    Pod(Box<PodInfo>),
    PodGone(Uid),
    Group(Box<GroupInfo>),
    GroupGone(GangKey, Uid),
    Referent(ReferentKey, Option<Referent>),
    Workload(Workload),
    /// Also the answer to [`Effect::LookUp`] when there is no such workload.
    WorkloadGone(Uid),
    /// One of the workloads that Muster runs is suspended, or is so no longer.
    Standstill(Uid, Option<Box<super::model::Standstill>>),
    /// kube-scheduler asks for a bind. [`Effect::Reply`] answers it, perhaps much later.
    BindCall {
        call: CallId,
        pod: Uid,
        node: Text,
    },
    /// kube-scheduler has stopped waiting for that answer.
    HungUp {
        call: CallId,
        pod: Uid,
    },
    Confirmed {
        gang: GangKey,
        ticket: u64,
        result: Confirmation,
    },
    BindDone {
        pod: Uid,
        result: BindResult,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallId(pub u64);

#[derive(Clone, Debug)]
pub enum Confirmation {
    /// The PodGroup as it is now, if there is one.
    Read(Option<Box<GroupInfo>>),
    /// A dry-run Binding was refused.
    Refused(Text),
    Unavailable,
}

#[derive(Clone, Debug, PartialEq)]
pub enum BindResult {
    /// The pod is on this node, whether or not this request put it there.
    Bound(Text),
    /// The pod is deleted or terminating.
    Gone,
    /// Asking again would not help.
    Refused(Text),
    /// It was not applied, but may be next time.
    Busy(Text),
    /// It may or may not have been applied.
    Unknown(Text),
}

impl BindResult {
    pub const NAMES: [&str; 5] = ["bound", "gone", "refused", "busy", "unknown"];

    pub fn name(&self) -> &'static str {
        Self::NAMES[match self {
            Self::Bound(_) => 0,
            Self::Gone => 1,
            Self::Refused(_) => 2,
            Self::Busy(_) => 3,
            Self::Unknown(_) => 4,
        }]
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Send a Binding, then report [`Event::BindDone`].
    Bind {
        pod: PodRef,
        node: Text,
        stamp: Option<Stamp>,
        /// The queue of a pod that is in no gang.
        queue: Option<Text>,
        /// The autoscalers' marks that the pod has, if it is to get those that it lacks.
        marks: Option<super::model::MarkSet>,
    },
    /// Read a pod whose Binding went unanswered, then report [`Event::BindDone`]: `Busy` if it is still unbound.
    Verify {
        pod: PodRef,
    },
    Reply {
        call: CallId,
        result: Result<(), String>,
    },
    /// Dry-run these Bindings and read the live PodGroup, then report [`Event::Confirmed`].
    Confirm {
        gang: GangKey,
        ticket: u64,
        dry_runs: Vec<(PodRef, Text)>,
    },
    /// Make kube-scheduler try the pod again, by lifting Muster's gate or changing an annotation.
    Wake {
        pod: PodRef,
        gated: bool,
    },
    /// Set or clear the node that kube-scheduler tries first.
    Nominate {
        pod: PodRef,
        node: Option<Text>,
    },
    /// Mark a bound pod as disrupted and delete it, unless it has ended: its success may be needed for a quorum.
    Release {
        pod: PodRef,
        cause: Cause,
        why: Disruption,
    },
    /// Mark a member as disrupted with its whole gang, so that [`PodInfo::evicted`] shows it.
    Mark {
        pod: PodRef,
        why: Disruption,
    },
    /// Delete a member that has been marked, unless it has ended.
    Delete {
        pod: PodRef,
        why: Disruption,
    },
    /// Free a ResourceClaim's devices, unless it has changed since this resource version.
    Deallocate {
        namespace: Text,
        name: Text,
        version: Text,
    },
    /// Record an event on a PodGroup.
    Notice {
        gang: GangKey,
        code: &'static str,
        message: String,
    },
    /// Set `PodScheduled` back to true on a bound pod that kube-scheduler reported on too late.
    Repair {
        pod: PodRef,
    },
    Warn {
        pod: PodRef,
        reason: Reason,
    },
    /// Create an implicit PodGroup, or change the one with this UID.
    Declare {
        gang: GangKey,
        existing: Option<Uid>,
        draft: GroupDraft,
    },
    /// Delete an implicit PodGroup.
    Retire {
        gang: GangKey,
        uid: Uid,
    },
    /// Read a workload that the watch has not delivered.
    LookUp {
        namespace: Text,
        owner: Owner,
    },
    /// An attempt has ended, this long after its gang had enough members.
    Attempted {
        gang: GangKey,
        queue: Text,
        outcome: Outcome,
        waited: TimeDelta,
        /// For a gang that has started: the first estimate that it was given, and the time.
        estimate: Option<(super::model::Start, super::model::Time)>,
    },
}

/// Why Muster takes a bound pod off its node.
#[derive(Clone, Debug, PartialEq)]
pub struct Disruption {
    pub message: Text,
    /// The gang that gets the room. An eviction that an earlier process began has only its message.
    pub preemptor: Option<GangKey>,
}

impl Disruption {
    pub fn without_preemptor(message: impl Into<Text>) -> Self {
        Self { message: message.into(), preemptor: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Its gang could not start whole, or lost members.
    Released,
    Preempted,
}

impl Cause {
    /// The reason on the `DisruptionTarget` condition of [`Effect::Mark`].
    pub const GANG_EVICTED: &str = "GangPreempted";

    pub fn code(self) -> &'static str {
        match self {
            Self::Released => "GangReleased",
            Self::Preempted => "Preempted",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Bound,
    Expired,
    Refused,
    /// Its room, its members or its PodGroup went away.
    Abandoned,
}

impl Outcome {
    pub const ALL: [Self; 4] = [Self::Bound, Self::Expired, Self::Refused, Self::Abandoned];

    pub fn name(self) -> &'static str {
        match self {
            Self::Bound => "bound",
            Self::Expired => "expired",
            Self::Refused => "refused",
            Self::Abandoned => "abandoned",
        }
    }
}

/// The answer to filter. Numbers index the offered nodes.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    All,
    Only(usize),
    /// All but these, in rising order, where room is held.
    Except(Vec<usize>),
    Refuse(Reason),
}
