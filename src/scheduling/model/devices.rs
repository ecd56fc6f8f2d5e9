//! Dynamic resource allocation: the objects that the watches deliver, and what the planner makes of them.

use std::sync::Arc;

use super::{Amount, NodeTerm, Resources, Shared, Taint, Text, Toleration, Uid};
use crate::api::quantity::Quantity;

/// Followed by a DeviceClass's name, it names that class's devices as a resource.
pub const DEVICE_CLASS_PREFIX: &str = "deviceclass.resource.kubernetes.io/";

#[derive(Clone, Debug, PartialEq)]
pub struct DeviceClass {
    /// CEL expressions, all of which must hold.
    pub selectors: Vec<Text>,
    pub extended_resource: Option<Text>,
    pub created: super::Time,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ResourceSlice {
    pub driver: Text,
    pub pool: Text,
    pub generation: i64,
    /// How many slices this generation of the pool has.
    pub pool_size: usize,
    pub devices: Vec<Device>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Device {
    pub name: Text,
    /// Absent for one that several nodes can reach.
    pub node: Option<Text>,
    /// Its capacities too.
    pub attributes: Box<[Shared<Attribute>]>,
    /// Those that keep claims off.
    pub taints: Box<[Taint]>,
    /// Several claims may have it at once.
    pub is_consumable: bool,
    /// It draws on counters that it shares with other devices.
    pub is_partition: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attribute {
    /// `DOMAIN/NAME`.
    pub name: Text,
    pub value: AttributeValue,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum AttributeValue {
    Int(i64),
    Bool(bool),
    String(Text),
    Version(Text),
    /// Boxed, since it is twice as wide and as aligned as the rest.
    Capacity(Box<Quantity>),
}

/// The spec of a ResourceClaim, or of a template's claims.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ClaimSpec {
    /// Each with its alternatives, in order.
    pub requests: Vec<Vec<DeviceRequest>>,
    pub constraints: Vec<Constraint>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DeviceRequest {
    /// `REQUEST`, or `REQUEST/ALTERNATIVE`.
    pub name: Text,
    pub class: Text,
    pub selectors: Vec<Text>,
    pub tolerations: Vec<Toleration>,
    /// Absent for all that match.
    pub count: Option<usize>,
    /// It uses devices without taking them.
    pub is_admin: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Constraint {
    /// Empty for all of them.
    pub requests: Vec<Text>,
    pub attribute: Text,
    /// The devices must all differ in the attribute. Otherwise they must all agree.
    pub is_distinct: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ResourceClaim {
    pub uid: Uid,
    pub resource_version: Text,
    pub terminating: bool,
    /// The pod that it was made for.
    pub owner: Option<Uid>,
    /// kube-scheduler made it for that pod's extended resources.
    pub is_for_extended_resources: bool,
    pub spec: Shared<ClaimSpec>,
    pub allocation: Option<ClaimAllocation>,
    pub reserved_for: Box<[Uid]>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClaimAllocation {
    pub devices: Box<[AllocatedDevice]>,
    pub reach: Reach,
}

/// The nodes that can use a claim's devices.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Reach {
    #[default]
    Everywhere,
    Node(Text),
    Terms(Shared<Vec<NodeTerm>>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct AllocatedDevice {
    pub request: Text,
    pub driver: Text,
    pub pool: Text,
    pub device: Text,
}

/// Stands for a list of selectors, for as long as some shape refers to it.
pub type FilterId = Shared<u32>;

/// What one claim takes of a node's devices.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum DeviceUse {
    Requested(Shared<Wanted>),
    Allocated {
        /// Indexes into [`NodeDevices::devices`].
        devices: Vec<u16>,
        /// What they add to the pod's requests, for its queue and for its node.
        charged: Resources,
        local: Resources,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Wanted {
    /// Each with its alternatives, in order.
    pub requests: Vec<Vec<Alternative>>,
    pub constraints: Vec<Constraint>,
    /// The part that is in the pod's requests, since the claim takes it on any node.
    pub certain: Resources,
    /// It stands for an extended resource, so it applies only on nodes where no device plugin serves that.
    pub is_extended: bool,
}

/// A [`DeviceRequest`] whose class and selectors have been looked up.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Alternative {
    pub name: Text,
    pub resource: Text,
    pub filter: FilterId,
    pub tolerations: Vec<Toleration>,
    pub count: Option<usize>,
    pub is_admin: bool,
    /// It matches devices that are not local to a node. Those are left to kube-scheduler.
    pub is_pooled: bool,
    /// Some selector could not be followed, so it is taken to match more than it may.
    pub is_approximate: bool,
}

/// The devices that are local to one node.
#[derive(Clone, Debug, Default)]
pub struct NodeDevices {
    /// Each as its slice and its index there.
    pub devices: Arc<[(Arc<ResourceSlice>, u16)]>,
    /// For each filter that matches any, their indexes. Sorted by filter.
    pub matches: Vec<(u32, Arc<[u16]>)>,
    /// How many each class has, by its name as a resource.
    pub by_class: Resources,
}

impl ClaimAllocation {
    /// The strings that other allocations are likely to have too.
    pub fn texts_mut(&mut self) -> impl Iterator<Item = &mut Text> {
        let node = if let Reach::Node(name) = &mut self.reach { Some(name) } else { None };
        self.devices
            .iter_mut()
            .flat_map(|it| [&mut it.request, &mut it.driver, &mut it.pool, &mut it.device])
            .chain(node)
    }
}

impl DeviceUse {
    /// Whether it may charge a queue more than its pod's requests do.
    pub fn is_variable(&self) -> bool {
        match self {
            Self::Requested(wanted) => wanted.is_variable(),
            Self::Allocated { charged, .. } => !charged.is_empty(),
        }
    }
}

impl Wanted {
    pub fn alternatives(&self) -> impl Iterator<Item = &Alternative> {
        self.requests.iter().flatten()
    }

    /// Whether it may take more than [`Self::certain`].
    pub fn is_variable(&self) -> bool {
        let fixed = |request: &Vec<Alternative>| match &request[..] {
            [only] if only.is_admin => Some(0),
            [only] => only.count.map(|count| count as Amount),
            _ => None,
        };
        self.requests.iter().map(fixed).sum::<Option<Amount>>() != Some(self.certain.iter().map(|(_, it)| it).sum())
    }
}

impl Constraint {
    pub fn covers(&self, request: &str) -> bool {
        let parent = request.split('/').next().unwrap_or(request);
        self.requests.is_empty() || self.requests.iter().any(|name| **name == *request || **name == *parent)
    }
}

impl Device {
    pub fn attribute(&self, name: &str) -> Option<&AttributeValue> {
        let mut named = self.attributes.iter().filter(|it| *it.name == *name).map(|it| &it.value);
        named.find(|value| !matches!(value, AttributeValue::Capacity(_)))
    }
}

impl NodeDevices {
    pub fn device(&self, index: u16) -> &Device {
        let (slice, index) = &self.devices[usize::from(index)];
        &slice.devices[usize::from(*index)]
    }

    pub fn matching(&self, filter: u32) -> &[u16] {
        self.matches.binary_search_by_key(&filter, |(id, _)| *id).map_or(&[], |at| &self.matches[at].1)
    }

    pub fn index_of(&self, allocated: &AllocatedDevice) -> Option<u16> {
        let is_it = |(slice, index): &(Arc<ResourceSlice>, u16)| {
            slice.devices[usize::from(*index)].name == allocated.device
                && slice.pool == allocated.pool
                && slice.driver == allocated.driver
        };
        self.devices.iter().position(is_it).map(|index| index as u16)
    }
}
