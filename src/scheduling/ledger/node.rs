//! One node's running totals.

use super::scarcity::Rarity;
use super::{AllocationKey, Reservations};
use crate::scheduling::claimed::Claimable;
use crate::scheduling::fit::{Footprint, Space};
use crate::scheduling::model::{Claimed, FlavorSet, HostPort, Labels, NodeInfo, Resources, Shape, Shared, Text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u32);

#[derive(Debug, Default)]
pub struct Node {
    pub name: Text,
    /// Absent while pods name a node that does not exist. Its allocatable includes its DRA devices.
    pub info: Option<NodeInfo>,
    /// The labels that a deleted node had, while pods outlast it.
    pub(super) last_labels: Labels,
    pub(super) rarity: Rarity,
    /// What its pods are charged to. It outlasts the node, as they may.
    pub flavors: FlavorSet,
    /// Allocatable, less every allocation. Negative when the node is overfilled.
    pub free: Resources,
    /// The part of what is allocated that is only held for gangs.
    pub held: Resources,
    /// The part of what is allocated that belongs to long-running pods, and so never comes free.
    pub long_running: Footprint,
    /// This node's part of a reservation, and that reservation's index. It may exceed what is free so far.
    pub reserved: Footprint,
    pub reservation: usize,
    pub(super) ports: Vec<HostPort>,
    pub claimable: Claimable,
    pub(super) claims: Vec<Shared<Claimed>>,
    pub allocations: Vec<AllocationKey>,
}

impl Node {
    /// Also of a node that has been deleted, so that its pods still tie their gang to a domain.
    pub fn label(&self, key: &str) -> Option<&Text> {
        self.info.as_ref().map_or(&self.last_labels, |info| &info.labels).get(key)
    }

    /// Whether it exists, and would take the pod if it were empty and large enough.
    pub fn admits(&self, shape: &Shape) -> bool {
        self.info.as_ref().is_some_and(|info| shape.admitted_by(info))
    }

    /// What every allocation leaves.
    pub fn space(&self) -> Space<'_> {
        Space::new(&self.free, &self.ports).with_claims(&self.claimable, &self.claims)
    }

    /// How many pods of this shape it would take if nothing else were on it.
    pub fn room_when_empty(&self, shape: &Shape) -> usize {
        let space = self.info.as_ref().map(|info| Space::of(&info.allocatable).with_claims(&self.claimable, &[]));
        space.map_or(0, |space| self.room_in(&space, shape))
    }

    /// The node as its own object describes it, without its DRA devices.
    pub fn written_info(&self) -> Option<NodeInfo> {
        let mut info = self.info.clone()?;
        info.allocatable.add(&self.claimable.served, -1);
        Some(info)
    }

    pub fn is_overfilled(&self) -> bool {
        self.free.iter().any(|(_, free)| free < 0) || self.claimable.is_overfilled(self.claims.iter().map(|it| &**it))
    }

    /// How many more pods of this shape the node takes, leaving aside rules about other pods.
    pub fn room_for(&self, shape: &Shape) -> usize {
        self.room_in(&self.space(), shape)
    }

    /// The same, outside these reservations.
    pub fn room_outside(&self, reservations: Reservations, shape: &Shape) -> usize {
        match reservations.cover(self) {
            true => self.room_in(&self.space().less(&self.reserved), shape),
            false => self.room_for(shape),
        }
    }

    fn room_in(&self, space: &Space, shape: &Shape) -> usize {
        let room = space.room_for(shape);
        if room > 0 && self.admits(shape) { room } else { 0 }
    }
}
