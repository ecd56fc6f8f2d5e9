//! The objects through which administrators say how the cluster is shared.

use std::collections::BTreeMap;

use chrono::TimeDelta;

use super::{Amount, Selector, Text, Time};

/// The queue of a gang that names none. It exists whether or not it has been written.
pub const DEFAULT_QUEUE: &str = "default";

/// Amounts by resource name. A limit of zero forbids, so unlike `Resources` it keeps its zeros.
pub type Quota = BTreeMap<Text, Amount>;

#[derive(Clone, Debug, PartialEq)]
pub struct QueueConfig {
    pub parent: Option<Text>,
    pub guaranteed: Quota,
    pub limit: Quota,
    /// At least 1.
    pub weight: u32,
    /// Absent for every namespace.
    pub namespaces: Option<Vec<Text>>,
    /// No gang in the queue or below it has a higher priority.
    pub max_priority: Option<i32>,
    /// The declared run time of the gangs in it or below it that give none, or a longer one.
    pub max_runtime: Option<TimeDelta>,
    /// Absent for that of the queue above.
    pub order: Option<Order>,
    pub flavors: BTreeMap<Text, FlavorConfig>,
    pub per_user_limit: Quota,
    /// Absent for that of the queue above.
    pub usage_half_life: Option<TimeDelta>,
}

/// A queue's quota on the nodes of one Flavor.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FlavorConfig {
    pub guaranteed: Quota,
    pub limit: Quota,
}

/// Which of a queue's gangs of one priority goes first.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Order {
    #[default]
    Age,
    /// The least expected work, until a gang has waited a day.
    ShortestFirst,
}

impl Default for QueueConfig {
    fn default() -> Self {
        Self {
            parent: None,
            guaranteed: Quota::new(),
            limit: Quota::new(),
            weight: 1,
            namespaces: None,
            max_priority: None,
            max_runtime: None,
            order: None,
            flavors: BTreeMap::new(),
            per_user_limit: Quota::new(),
            usage_half_life: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PriorityClass {
    pub value: i32,
    /// Its `preemptionPolicy` is not `Never`.
    pub preempts: bool,
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug, PartialEq)]
pub struct DisruptionBudget {
    pub selector: Selector,
    /// Zero while its status is behind its spec.
    pub allowed: usize,
}

/// A NodeBooking.
#[derive(Clone, Debug, PartialEq)]
pub struct Booking {
    pub selector: Selector,
    pub start: Time,
    pub end: Time,
    /// Whose gangs may use the nodes meanwhile. Absent for nobody's.
    pub queue: Option<Text>,
}
