//! Whether a pod fits a node: kube-scheduler's filters, each written once.
//!
//! Planning, the checks before a bind, the forecast and explanations differ only in the [`Space`] that they pass.
//!
//! | A rule about | Goes in |
//! |---|---|
//! | the node itself, whatever runs there | [`node_failure`] |
//! | something that pods use up on a node | [`SPACE_RULES`] |
//! | other pods, across nodes | the planner's `peers` |

use std::borrow::Cow;
use std::fmt;

use super::claimed::{Claimable, taken_beyond_requests};
use super::model::{Amount, CORDON, Claimed, HostPort, NodeInfo, Resources, Shape, Shared, Text};

/// Why one node does not take one pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FilterFailure {
    Short(Text),
    Devices,
    AttachLimit,
    Tainted,
    Cordoned,
    VolumeElsewhere,
    DevicesElsewhere,
    /// It would be short of devices that suit the pod's claims even if it were empty.
    NoSuchDevices,
    OtherFlavor,
    Unselected,
    SharedClaim,
    Port,
    AntiAffinity,
    Affinity,
    Spread,
    NotOffered,
    /// By the NodeBooking of this name.
    Booked(Text),
    /// For this reason.
    Avoided(Text),
    Reserved,
}

impl fmt::Display for FilterFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Short(resource) => return write!(f, "short of {resource}"),
            Self::Devices => "short of free devices that suit its claims",
            Self::NoSuchDevices => "without devices that suit its claims",
            Self::AttachLimit => "at the volume attach limit",
            Self::VolumeElsewhere => "out of reach of its volumes",
            Self::DevicesElsewhere => "out of reach of its allocated devices",
            Self::SharedClaim => "apart from the members that share its claim",
            Self::Tainted => "tainted",
            Self::Cordoned => "cordoned",
            Self::Unselected => "outside the node selector or affinity",
            Self::Port => "using the host port",
            Self::AntiAffinity => "ruled out by pod anti-affinity",
            Self::Affinity => "ruled out by pod affinity",
            Self::Spread => "ruled out by topology spread",
            Self::NotOffered => "refused by kube-scheduler",
            Self::Booked(name) => return write!(f, "set aside by NodeBooking {name}"),
            Self::OtherFlavor => "of another Flavor",
            Self::Avoided(why) => return write!(f, "avoided for a while, as {why}"),
            Self::Reserved => "reserved",
        })
    }
}

/// The first rule by which the node refuses the pod, however much is free on it.
pub fn node_failure(shape: &Shape, node: &NodeInfo) -> Option<FilterFailure> {
    if !shape.selects(node) {
        return Some(FilterFailure::Unselected);
    }
    if let Some(claim) = shape.claim_terms.iter().find(|claim| !claim.terms.iter().any(|term| term.matches(node))) {
        return Some(if claim.of_volume { FilterFailure::VolumeElsewhere } else { FilterFailure::DevicesElsewhere });
    }
    if let Some(taint) = shape.untolerated(node) {
        return Some(if *taint.key == *CORDON { FilterFailure::Cordoned } else { FilterFailure::Tainted });
    }
    if shape.flavors.as_ref().is_some_and(|flavors| !flavors.contains(&node.marks.flavors)) {
        return Some(FilterFailure::OtherFlavor);
    }
    node.marks.avoided.clone().map(FilterFailure::Avoided)
}

impl Shape {
    /// Whether the node would take this pod if it were empty and large enough.
    pub fn admitted_by(&self, node: &NodeInfo) -> bool {
        node_failure(self, node).is_none()
    }
}

/// How many times `request` goes into `supply`.
pub fn copies(request: &Resources, supply: &Resources) -> usize {
    Space::of(supply).copies_of(request)
}

/// More pods than any node takes, and few enough that sums over nodes do not overflow.
const UNLIMITED: usize = u32::MAX as usize;

/// A rule about something that pods use up.
struct SpaceRule {
    /// How many pods of the shape the rule lets in, counting no further than the last argument.
    room: fn(&Space, &Shape, usize) -> usize,
    /// Why it lets in none.
    failure: fn(&Space, &Shape) -> FilterFailure,
}

/// In the order in which failures are reported.
const SPACE_RULES: [SpaceRule; 4] = [
    SpaceRule { room: |space, shape, most| space.copies(&shape.requests, most), failure: short_resource },
    SpaceRule { room: room_by_ports, failure: |_, _| FilterFailure::Port },
    SpaceRule { room: room_by_volumes, failure: |_, _| FilterFailure::AttachLimit },
    SpaceRule { room: room_by_devices, failure: |_, _| FilterFailure::Devices },
];

/// Names a missing device before anything else that the node is short of, since that is what users look for.
fn short_resource(space: &Space, shape: &Shape) -> FilterFailure {
    let mut requests = shape.requests.devices().chain(shape.requests.iter());
    let short = requests.find(|(name, amount)| space.free(name) < *amount);
    FilterFailure::Short(short.map(|(name, _)| name.clone()).unwrap_or_default())
}

fn room_by_ports(space: &Space, shape: &Shape, most: usize) -> usize {
    if shape.ports.is_empty() {
        return most;
    }
    let mut taken = space.ports.iter().chain(space.taken().flat_map(|footprint| &footprint.ports));
    let clashes = taken.any(|other| shape.ports.iter().any(|port| port.clashes(other)));
    if clashes { 0 } else { most.min(1) }
}

fn room_by_volumes(space: &Space, shape: &Shape, most: usize) -> usize {
    let claims = shape.claimed.as_ref().zip(space.claimable).filter(|_| most > 0);
    claims.map_or(most, |(new, node)| node.room_by_volumes(space.claims(), new, most))
}

fn room_by_devices(space: &Space, shape: &Shape, most: usize) -> usize {
    let claims = shape.claimed.as_ref().zip(space.claimable);
    claims.map_or(most, |(new, node)| node.room_by_devices(space.claims(), new, most))
}

/// What some pods use up on one node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Footprint {
    pub resources: Resources,
    pub ports: Vec<HostPort>,
    pub claims: Vec<Shared<Claimed>>,
}

impl Footprint {
    pub fn is_empty(&self) -> bool {
        self.resources.is_empty() && self.ports.is_empty()
    }

    pub fn add(&mut self, shape: &Shape) {
        self.resources.add(&shape.requests, 1);
        self.ports.extend_from_slice(&shape.ports);
        self.claims.extend(shape.claimed.clone());
    }

    pub fn remove(&mut self, shape: &Shape) {
        self.resources.add(&shape.requests, -1);
        remove_ports(&mut self.ports, shape);
        remove_claims(&mut self.claims, shape);
    }
}

fn remove_claims(claims: &mut Vec<Shared<Claimed>>, shape: &Shape) {
    if let Some(index) = claims.iter().rposition(|known| Some(known) == shape.claimed.as_ref()) {
        claims.remove(index);
    }
}

/// Adds a pod's claims to a node's, or with -1 takes them away, and keeps what is free there in step.
pub fn count_claims(claims: &mut Vec<Shared<Claimed>>, free: &mut Resources, shape: &Shape, sign: i32) {
    let Some(claimed) = &shape.claimed else { return };
    let is_variable = claimed.devices.iter().any(|claim| claim.devices.is_variable());
    let beyond_requests =
        |claims: &[Shared<Claimed>]| taken_beyond_requests(claims.iter().filter(|_| is_variable).map(|it| &**it));
    free.add(&beyond_requests(claims), 1);
    if sign > 0 {
        claims.push(claimed.clone());
    } else {
        remove_claims(claims, shape);
    }
    free.add(&beyond_requests(claims), -1);
}

/// Removes one entry for each of the shape's host ports.
pub fn remove_ports(ports: &mut Vec<HostPort>, shape: &Shape) {
    for port in &shape.ports {
        if let Some(index) = ports.iter().rposition(|known| known == port) {
            ports.swap_remove(index);
        }
    }
}

/// What is left for a pod on one node, under the caller's assumptions about the other pods.
#[derive(Clone)]
pub struct Space<'a> {
    free: Cow<'a, Resources>,
    /// The host ports in use.
    ports: Cow<'a, [HostPort]>,
    /// What the node offers to claims, and the claims on it. Without the first, no claim is refused.
    claimable: Option<&'a Claimable>,
    claims: Cow<'a, [Shared<Claimed>]>,
    /// Taken on top of that, by planned siblings and by a reservation. They are borrowed, so planning allocates nothing.
    taken: [Option<&'a Footprint>; 2],
}

impl<'a> Space<'a> {
    pub fn new(free: &'a Resources, ports: &'a [HostPort]) -> Self {
        Self {
            free: Cow::Borrowed(free),
            ports: Cow::Borrowed(ports),
            claimable: None,
            claims: Cow::Borrowed(&[]),
            taken: [None; 2],
        }
    }

    pub fn with_claims(self, claimable: &'a Claimable, claims: &'a [Shared<Claimed>]) -> Self {
        Self { claimable: Some(claimable), claims: Cow::Borrowed(claims), ..self }
    }

    /// With every host port free.
    pub fn of(free: &'a Resources) -> Self {
        Self::new(free, &[])
    }

    /// The same space with `footprint` taken too.
    pub fn less(mut self, footprint: &'a Footprint) -> Self {
        match self.taken.iter_mut().find(|entry| entry.is_none()) {
            Some(entry) => *entry = Some(footprint),
            None => {
                self.free.to_mut().add(&footprint.resources, -1);
                self.ports.to_mut().extend_from_slice(&footprint.ports);
                self.claims.to_mut().extend_from_slice(&footprint.claims);
            }
        }
        self
    }

    /// The same space, judged by resources alone.
    pub fn ignoring_ports(self) -> Self {
        Self { ports: Cow::Borrowed(&[]), ..self }
    }

    /// Assumes that a pod which is counted here has left.
    pub fn give_back(&mut self, shape: &Shape) {
        self.release(shape, 1);
        if !shape.ports.is_empty() {
            remove_ports(self.ports.to_mut(), shape);
        }
    }

    /// Assumes that so many pods have left, or with a negative number have come, leaving their ports aside.
    pub fn release(&mut self, shape: &Shape, pods: Amount) {
        self.free.to_mut().add(&shape.requests, pods);
        for _ in (0..pods.abs()).take_while(|_| shape.claimed.is_some() && self.claimable.is_some()) {
            count_claims(self.claims.to_mut(), self.free.to_mut(), shape, -pods.signum() as i32);
        }
    }

    /// Assumes that there is enough of a resource for a request of this size.
    pub fn assume_enough(&mut self, resource: &Text, request: Amount) {
        let missing = (request - self.free(resource)).max(0);
        self.free.to_mut().add_one(resource, missing);
    }

    /// How many more pods of this shape fit.
    pub fn room_for(&self, shape: &Shape) -> usize {
        self.room_up_to(shape, UNLIMITED)
    }

    pub fn fits(&self, shape: &Shape) -> bool {
        self.room_up_to(shape, 1) > 0
    }

    /// How many times a request goes into the free resources, whatever else would stop the pods.
    pub fn copies_of(&self, request: &Resources) -> usize {
        self.copies(request, UNLIMITED)
    }

    /// The first rule by which one more pod of this shape does not fit.
    pub fn failure(&self, shape: &Shape) -> Option<FilterFailure> {
        SPACE_RULES.iter().find(|rule| (rule.room)(self, shape, 1) == 0).map(|rule| (rule.failure)(self, shape))
    }

    fn room_up_to(&self, shape: &Shape, most: usize) -> usize {
        SPACE_RULES.iter().fold(most, |most, rule| (rule.room)(self, shape, most))
    }

    fn claims(&self) -> impl Iterator<Item = &Claimed> + Clone {
        self.claims.iter().chain(self.taken.iter().flatten().flat_map(|footprint| &footprint.claims)).map(|it| &**it)
    }

    fn taken(&self) -> impl Iterator<Item = &'a Footprint> {
        self.taken.into_iter().flatten()
    }

    pub fn free(&self, resource: &str) -> Amount {
        self.free.get(resource) - self.taken().map(|footprint| footprint.resources.get(resource)).sum::<Amount>()
    }

    fn copies(&self, request: &Resources, mut most: usize) -> usize {
        for (name, amount) in request.iter() {
            let free = self.free(name);
            if free < amount {
                return 0;
            }
            // Most callers ask about one pod, and a 128-bit division is slow.
            if most > 1 {
                most = (free / amount).min(most as Amount) as usize;
            }
        }
        most
    }
}
