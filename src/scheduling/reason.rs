//! Why a pod or a gang waits. One value feeds the filter reply, the condition, the events and the metrics.
//!
//! A message holds no clock and no counter, so it changes only when the facts do.

use std::fmt;

use chrono::{SecondsFormat, TimeDelta};

use super::fit::FilterFailure;
use super::model::{Amount, ClaimRef, ClaimState, Ending, GangKey, Text, Time, spell};
use super::planner::Shortfall;
use super::planner::parts::Misfit;
use super::queues::{Excess, Limit};

#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    /// The pod's own labels or annotations cannot be followed.
    InvalidPod(Text),
    OwnerUnread(Text),
    GroupMissing(GangKey),
    InvalidGroup(Text),
    PriorityClassMissing(Text),
    QueueMissing(Text),
    InvalidQueue {
        queue: Text,
        fault: Text,
    },
    NotAdmitted {
        queue: Text,
        namespace: Text,
        /// The other queue that the Namespace names.
        home: Option<Text>,
    },
    WorkloadEnded,
    /// The Job or the other project's workload that made its members has ended.
    OwnerEnded(Ending),
    Suspended,
    Held,
    Members {
        have: usize,
        needed: usize,
        role: Option<Text>,
        gated: usize,
        elsewhere: usize,
    },
    /// The part with this title lacks members.
    InPart(Text, Box<Reason>),
    /// It lacks some of the members that it starts with. `later` more come after those.
    FirstStage {
        have: usize,
        needed: usize,
        later: usize,
    },
    /// Its members so far are bound, and the next have yet to be created.
    LaterMembers(Box<KeptRoom>),
    LaterMembersTimedOut(Text),
    CannotGather {
        have: usize,
        needed: usize,
        workload: String,
        width: u32,
        setting: &'static str,
    },
    /// Members that the quorum needs name claims that they cannot use. This is the first of them.
    UnusableClaim {
        pod: Text,
        claim: ClaimRef,
        state: ClaimState,
    },
    NoRoom(Box<Shortfall>),
    /// What an autoscaler is doing about the `lack` of room.
    Provisioning {
        stage: Box<Provisioning>,
        lack: Box<Reason>,
    },
    /// That gang is gathering devices which cannot be counted exactly, and this one could be given them too.
    DevicesBusy(GangKey),
    Queued {
        behind: GangKey,
        shortfall: Box<Shortfall>,
    },
    MinResources {
        resource: Text,
        free: Amount,
        needed: Amount,
    },
    Quota(Box<Excess>),
    /// What comes free under this limit collects for that gang.
    QuotaReserved {
        behind: GangKey,
        limit: Limit,
    },
    /// A search on its behalf used up the budget, so whether it fits is not known.
    SearchLimit {
        members: usize,
    },
    /// Room is kept while these leave it.
    Evicting(Text),
    /// It was evicted, and its members have not been replaced.
    Evicted(Text),
    /// It has lost all its members, and their controller is making them again.
    Restarting {
        have: usize,
        needed: usize,
        kept_until: Option<Time>,
    },
    Starting {
        needed: usize,
        unmodelled: Option<Text>,
    },
    TimedOut {
        ready: usize,
        needed: usize,
        limit: TimeDelta,
        unmodelled: Option<Text>,
    },
    /// The attempt was ended early, since kube-scheduler found no devices where Muster could not count them exactly.
    DevicesNotFound {
        ready: usize,
        needed: usize,
    },
    BindRefused(Text),
    CacheStale,
    /// The node is free as far as kube-scheduler knows, but Muster has promised it.
    RoomHeld,
    RoomReserved(GangKey),
    /// By the NodeBooking of this name.
    Booked(Text),
    OutsideDomain {
        label: Text,
        value: Option<Text>,
    },
    /// No room is where a cap or its part lets a member go.
    OutsideConfines(Box<Misfit>),
    AlreadyPlaced(Text),
    /// A label or an annotation has no effect.
    Ignored(Text),
    NodeAvoided(Text),
    /// A member is on a node that Muster did not give it, and its gang lacks the quorum.
    BoundWithoutMuster,
}

/// Where a gang that lacks room stands with the node autoscaler. `request` names its ProvisioningRequest.
#[derive(Clone, Debug, PartialEq)]
pub enum Provisioning {
    Requested {
        request: Text,
        members: usize,
        note: Option<Text>,
    },
    Provisioned {
        request: Text,
    },
    Ended {
        request: Text,
        how: Text,
        retry_at: Time,
    },
    Refused {
        request: Text,
        why: Text,
    },
    Unavailable,
    /// The gangs that nodes are being added for leave too little quota.
    OverQuota(Excess),
}

impl Provisioning {
    pub fn awaits_nodes(&self) -> bool {
        matches!(self, Self::Requested { .. } | Self::Provisioned { .. } | Self::Ended { .. })
    }

    fn describe(&self, f: &mut fmt::Formatter<'_>, lack: &Reason) -> fmt::Result {
        match self {
            Self::Requested { request, members, note } => {
                let noun = if *members == 1 { "member" } else { "members" };
                write!(f, "ProvisioningRequest {request} asks for nodes for {members} {noun}")?;
                note.iter().try_for_each(|note| write!(f, " ({note})"))?;
            }
            Self::Provisioned { request } => {
                write!(f, "ProvisioningRequest {request} is provisioned, and room is held as its nodes join")?;
            }
            Self::Ended { request, how, retry_at } => {
                let time = retry_at.to_rfc3339_opts(SecondsFormat::Secs, true);
                write!(f, "ProvisioningRequest {request} {how}; will ask again at {time}")?;
            }
            Self::Refused { request, why } => write!(f, "cannot create ProvisioningRequest {request}: {why}")?,
            Self::Unavailable => {
                return write!(
                    f,
                    "{lack}; no ProvisioningRequest is made, as that kind is not installed or may not be listed"
                );
            }
            Self::OverQuota(excess) => write!(f, "{excess}, counting the gangs that nodes are being added for")?,
        }
        write!(f, "; {lack}")
    }
}

/// The room that a gang keeps between two stages.
#[derive(Clone, Debug, PartialEq)]
pub struct KeptRoom {
    /// For how many, by their name in `laterMembers`.
    pub members: Vec<(Text, usize)>,
    pub until: Time,
}

impl KeptRoom {
    /// Such as "4 later members (launcher: 1, workers: 3)".
    pub fn whom(&self) -> String {
        let total: usize = self.members.iter().map(|(_, count)| count).sum();
        let names = match &self.members[..] {
            [(name, _)] => vec![name.to_string()],
            all => all.iter().take(4).map(|(name, count)| format!("{name}: {count}")).collect(),
        };
        let (plural, more) = (if total == 1 { "" } else { "s" }, if self.members.len() > 4 { ", ..." } else { "" });
        format!("{total} later member{plural} ({}{more})", names.join(", "))
    }
}

impl fmt::Display for KeptRoom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "room is kept for {} until {}", self.whom(), self.until.to_rfc3339_opts(SecondsFormat::Secs, true))
    }
}

impl Reason {
    /// The reason without what an autoscaler is doing about it.
    pub fn lack(&self) -> &Self {
        if let Self::Provisioning { lack, .. } = self { lack } else { self }
    }

    /// Whether the gang stands still because its user or its workload has said so.
    pub fn is_up_to_the_user(&self) -> bool {
        matches!(self, Self::Held | Self::Suspended | Self::OwnerEnded(_))
    }

    pub const IGNORED: &str = "SettingIgnored";
    pub const NODE_AVOIDED: &str = "NodeAvoided";
    pub const LATER_MEMBERS: &str = "WaitingForLaterMembers";

    /// Every code that a gang can wait with, so that each has a metric series from the start.
    pub const GANG_CODES: &[&str] = &[
        "PodGroupNotFound",
        "InvalidPodGroup",
        "PriorityClassNotFound",
        "WorkloadEnded",
        "WaitingForMembers",
        "WaitingForLaterMembers",
        "WrongScheduler",
        "ClaimUnavailable",
        "WorkloadCannotGather",
        "InsufficientResources",
        "NodesTainted",
        "NoMatchingNodes",
        "PlacementConflict",
        "Queued",
        "MinResourcesUnavailable",
        "Starting",
        "ScheduleTimeout",
        "BindRefused",
        "CacheStale",
        "QueueNotFound",
        "InvalidQueue",
        "NamespaceNotAdmitted",
        "QuotaExceeded",
        "NoDomainFits",
        "Preempting",
        "Preempted",
        "SearchLimitReached",
        "DevicesBusy",
        "NodesBooked",
        "NoFlavorFits",
        "NodeAvoided",
        "Restarting",
        "Provisioning",
        "ProvisioningFailed",
        "Held",
        "Suspended",
    ];

    pub fn code(&self) -> &'static str {
        match self {
            Self::InvalidPod(_) => "InvalidGangDeclaration",
            Self::OwnerUnread(_) => "OwnerUnread",
            Self::GroupMissing(_) => "PodGroupNotFound",
            Self::InvalidGroup(_) => "InvalidPodGroup",
            Self::PriorityClassMissing(_) => "PriorityClassNotFound",
            Self::WorkloadEnded => "WorkloadEnded",
            Self::OwnerEnded(ending) => ending.outcome(),
            Self::Suspended => "Suspended",
            Self::Held => "Held",
            Self::Members { elsewhere: 0, .. } => "WaitingForMembers",
            Self::Members { .. } => "WrongScheduler",
            Self::InPart(_, reason) => reason.code(),
            Self::FirstStage { .. } => "WaitingForMembers",
            Self::LaterMembers(_) => Self::LATER_MEMBERS,
            Self::CannotGather { .. } => "WorkloadCannotGather",
            Self::UnusableClaim { .. } => "ClaimUnavailable",
            Self::Provisioning { stage, lack } => match **stage {
                Provisioning::Requested { .. } | Provisioning::Provisioned { .. } => "Provisioning",
                Provisioning::Ended { .. } | Provisioning::Refused { .. } => "ProvisioningFailed",
                Provisioning::Unavailable => lack.code(),
                Provisioning::OverQuota(_) => "QuotaExceeded",
            },
            Self::DevicesBusy(_) => "DevicesBusy",
            Self::QueueMissing(_) => "QueueNotFound",
            Self::InvalidQueue { .. } => "InvalidQueue",
            Self::NotAdmitted { .. } => "NamespaceNotAdmitted",
            Self::Quota(_) => "QuotaExceeded",
            Self::SearchLimit { .. } => "SearchLimitReached",
            Self::Evicting(_) => "Preempting",
            Self::Evicted(_) => "Preempted",
            Self::RoomReserved(_) => "RoomReserved",
            Self::OutsideDomain { .. } | Self::OutsideConfines(_) => "NoDomainFits",
            Self::NoRoom(shortfall) if shortfall.domain.is_some() => "NoDomainFits",
            Self::NoRoom(shortfall) => match shortfall.rule {
                None
                | Some(
                    FilterFailure::Short(_)
                    | FilterFailure::Devices
                    | FilterFailure::AttachLimit
                    | FilterFailure::Reserved,
                ) => "InsufficientResources",
                Some(FilterFailure::Tainted | FilterFailure::Cordoned) => "NodesTainted",
                Some(
                    FilterFailure::Unselected
                    | FilterFailure::VolumeElsewhere
                    | FilterFailure::DevicesElsewhere
                    | FilterFailure::NoSuchDevices,
                ) => "NoMatchingNodes",
                Some(FilterFailure::Booked(_)) => "NodesBooked",
                Some(FilterFailure::OtherFlavor) => "NoFlavorFits",
                Some(FilterFailure::Avoided(_)) => Self::NODE_AVOIDED,
                Some(_) => "PlacementConflict",
            },
            Self::Queued { .. } | Self::QuotaReserved { .. } => "Queued",
            Self::Booked(_) => "NodesBooked",
            Self::MinResources { .. } => "MinResourcesUnavailable",
            Self::Starting { .. } => "Starting",
            Self::TimedOut { .. } | Self::DevicesNotFound { .. } | Self::LaterMembersTimedOut(_) => "ScheduleTimeout",
            Self::BindRefused(_) => "BindRefused",
            Self::CacheStale => "CacheStale",
            Self::RoomHeld => "RoomHeld",
            Self::Restarting { .. } => "Restarting",
            Self::Ignored(_) => Self::IGNORED,
            Self::NodeAvoided(_) => Self::NODE_AVOIDED,
            Self::AlreadyPlaced(_) => "AlreadyPlaced",
            Self::BoundWithoutMuster => "BoundWithoutMuster",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let only_the_scheduler = |f: &mut fmt::Formatter<'_>, unmodelled: &Option<Text>| match unmodelled {
            Some(what) => write!(f, "; kube-scheduler alone checks {what}"),
            None => Ok(()),
        };
        match self {
            Self::InvalidPod(fault) | Self::InvalidGroup(fault) | Self::BindRefused(fault) => f.write_str(fault),
            Self::QueueMissing(queue) => write!(f, "Queue {queue} does not exist"),
            Self::InvalidQueue { queue, fault } => write!(f, "Queue {queue} is invalid: {fault}"),
            Self::NotAdmitted { queue, namespace, home } => {
                write!(f, "Queue {queue} does not list {namespace} in spec.namespaces")?;
                home.iter().try_for_each(|home| write!(f, ", and that namespace is in Queue {home}"))
            }
            Self::Quota(excess) => excess.fmt(f),
            Self::QuotaReserved { behind, limit: Limit { queue, scope, resource } } => {
                write!(f, "behind {behind} in the queue; the {resource}{scope} that Queue {queue} has left collects for it")
            }
            Self::Restarting { have, needed, kept_until } => {
                write!(f, "its members stopped, and {have} of {needed} have been made again")?;
                let time = |end: &Time| end.to_rfc3339_opts(SecondsFormat::Secs, true);
                kept_until.iter().try_for_each(|end| write!(f, "; their places are kept until {}", time(end)))
            }
            Self::Ignored(message) | Self::NodeAvoided(message) => f.write_str(message),
Self::Booked(name) => write!(f, "the nodes with room are set aside by NodeBooking {name}"),
            Self::SearchLimit { members } => write!(
                f,
                "the search for a place for {members} members reached its limit; will retry; fewer distinct pod specs or rules between pods make it cheaper"
            ),
            Self::Evicting(victims) => write!(f, "room is kept while it waits for {victims} to exit"),
            Self::Evicted(why) => f.write_str(why),
            Self::RoomReserved(gang) => write!(f, "room is reserved for {}", gang.title()),
            Self::OutsideDomain { label, value: Some(value) } => write!(f, "no room where its gang runs, on {label}={value}"),
            Self::OutsideDomain { label, value: None } => write!(f, "no room on a node with the label {label}"),
            Self::OutsideConfines(misfit) => write!(f, "no room where it may go: {misfit}"),
            Self::InPart(title, reason) => write!(f, "{title}: {reason}"),
            Self::OwnerUnread(owner) => write!(f, "reading {owner} to see whether it declares a gang"),
            Self::GroupMissing(key) => write!(f, "{} {key} ({}) does not exist", key.kind(), key.api),
            Self::PriorityClassMissing(name) => write!(f, "spec.priorityClassName: {name:?} does not exist"),
            Self::WorkloadEnded => f.write_str("the workload has ended"),
            Self::OwnerEnded(ending) => ending.fmt(f),
            Self::Suspended => f.write_str("it is suspended, and has no pods until it is resumed"),
            Self::Held => f.write_str("it has the annotation muster.dev/hold; `muster release` lets it start"),
            Self::Members { have, needed, role, gated, elsewhere } => {
                match role {
                    Some(role) => write!(f, "{have} of {needed} members with role {role} exist")?,
                    None => write!(f, "{have} of {needed} members exist")?,
                }
                if *gated > 0 {
                    write!(f, "; {gated} more behind a scheduling gate")?;
                }
                if *elsewhere > 0 {
                    write!(f, "; {elsewhere} more under another scheduler: set spec.schedulerName")?;
                }
                Ok(())
            }
            Self::FirstStage { have, needed, later } => {
                write!(f, "{have} of {needed} members exist, not counting {later} that may come later")
            }
            Self::LaterMembers(kept) => kept.fmt(f),
            Self::LaterMembersTimedOut(why) => write!(f, "{why}; will retry"),
            Self::CannotGather { have, needed, workload, width, setting } => {
                write!(
                    f,
                    "{have} of {needed} members exist; {workload} starts at most {width} at once because of {setting}"
                )
            }
            Self::UnusableClaim { pod, claim, state } => write!(f, "member {pod} names {claim}, which {state}"),
            Self::NoRoom(shortfall) => shortfall.fmt(f),
            Self::Provisioning { stage, lack } => stage.describe(f, lack),
            Self::DevicesBusy(gang) => write!(
                f,
                "gang {gang} is being given devices that only kube-scheduler can count; such gangs start one at a time"
            ),
            Self::Queued { behind, shortfall } => write!(f, "behind {behind} in the queue; {shortfall}"),
            Self::MinResources { resource, free, needed } => write!(
                f,
                "minResources asks for {} {resource} and {} is free",
                spell(resource, *needed),
                spell(resource, *free)
            ),
            Self::Starting { needed, unmodelled } => {
                write!(f, "room is held for {needed} members")?;
                only_the_scheduler(f, unmodelled)
            }
            Self::TimedOut { ready, needed, limit, unmodelled } => {
                let limit = limit.to_std().unwrap_or_default();
                write!(
                    f,
                    "only {ready} of {needed} members were ready within maxScheduleTime ({limit:?}); will retry"
                )?;
                only_the_scheduler(f, unmodelled)
            }
            Self::DevicesNotFound { ready, needed } => {
                write!(f, "kube-scheduler found devices for only {ready} of {needed} members; will retry")
            }
            Self::CacheStale => f.write_str("Muster has lost touch with the API server"),
            Self::AlreadyPlaced(node) => write!(f, "Muster has already placed the pod on {node}"),
            Self::BoundWithoutMuster => f.write_str(
                "bound without Muster's consent while its gang lacks its quorum; check that the extender is not ignorable",
            ),
            Self::RoomHeld => f.write_str("room is held for a gang"),
        }
    }
}
