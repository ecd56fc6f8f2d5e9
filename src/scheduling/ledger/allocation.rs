//! The ledger's entries: room that a pod uses, or that is held for it.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use chrono::TimeDelta;

use super::NodeId;
use crate::scheduling::model::{GangKey, PodInfo, Text, Time, Uid};

/// A pod has at most one entry of each kind, so a hold that becomes a bound pod is never counted twice.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AllocationKey {
    /// Where the pod is bound, assigned or nominated, or where a placeholder has its place.
    Pod(Uid),
    /// Room of the pod's size that its gang keeps for later. It can outlive the pod.
    Kept(Uid),
}

impl AllocationKey {
    pub fn uid(&self) -> &Uid {
        let (Self::Pod(uid) | Self::Kept(uid)) = self;
        uid
    }
}

impl Hash for AllocationKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.uid().hash(state);
    }
}

/// One pod's room on a node.
#[derive(Clone, Debug)]
pub struct Allocation {
    pub pod: Arc<PodInfo>,
    pub node: NodeId,
    /// Absent once the API server shows the pod on the node.
    pub hold: Option<Box<Hold>>,
    pub charge: Charge,
}

impl Allocation {
    pub fn is_bound(&self) -> bool {
        self.hold.is_none()
    }

    /// Whether it stands for a claim or an attachment that no pod accounts for. Any pod requests at least its slot.
    pub fn is_leftover(&self) -> bool {
        self.pod.shape.requests.is_empty() && self.pod.shape.claimed.is_some()
    }

    /// The gang that the room is held for. kube-scheduler may not know of such a hold.
    pub fn held_for(&self) -> Option<&GangKey> {
        self.hold.as_ref()?.gang()
    }

    pub fn is_gang_hold(&self) -> bool {
        self.held_for().is_some()
    }

    /// Whether it is held for an ordinary pod while that pod's victims exit.
    pub fn is_nominated(&self) -> bool {
        self.hold.as_ref().is_some_and(|hold| hold.cause == HoldCause::Preemption && hold.gang().is_none())
    }

    /// Whether the same owner has the room for the same cause. The hold's end may differ.
    pub(super) fn has_same_holder(&self, other: &Self) -> bool {
        let [one, other] = [self, other].map(|it| it.hold.as_ref().map(|hold| (&hold.owner, hold.cause)));
        one == other
    }
}

/// Why room that no bound pod uses is withheld from others. This is the only way in which Muster withholds room.
#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    pub owner: HoldOwner,
    pub cause: HoldCause,
    /// When it is due to end. Absent while that is up to something else, such as the answer to a Binding.
    pub end: Option<Time>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum HoldOwner {
    Gang(GangKey),
    Pod(Uid),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HoldCause {
    /// A pod is assigned to the node, and not yet seen to be bound.
    Assignment,
    /// A member was lost, and its replacement is expected.
    LostMember,
    /// A member is created only once others are bound or ready.
    LaterMember,
    /// Victims are leaving the room.
    Preemption,
    /// An autoscaler is adding the rest of the gang's nodes.
    Provisioning,
    /// Room collects for a blocked gang. See [`super::Reservation`].
    Reservation,
}

impl Hold {
    pub fn gang(&self) -> Option<&GangKey> {
        match &self.owner {
            HoldOwner::Gang(key) => Some(key),
            HoldOwner::Pod(_) => None,
        }
    }
}

/// What an allocation counts against, and how it ranks as a victim.
#[derive(Clone, Debug, PartialEq)]
pub struct Charge {
    /// Absent for a pod that is in none.
    pub queue: Option<Text>,
    pub user: Text,
    pub end: End,
    pub priority: i32,
    pub is_evictable: bool,
}

/// When a pod will leave its node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    At(Time),
    Unknown,
    Never,
}

impl End {
    pub fn after(start: Time, length: TimeDelta) -> Self {
        start.checked_add_signed(length).map_or(Self::Unknown, Self::At)
    }

    pub fn time(self) -> Option<Time> {
        match self {
            Self::At(time) => Some(time),
            Self::Unknown | Self::Never => None,
        }
    }
}
