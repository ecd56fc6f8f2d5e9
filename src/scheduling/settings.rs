//! What the operator chooses about the core.

use chrono::TimeDelta;

use super::model::{Order, Taint, Text};
use crate::api::autoscalers::{GKE_QUEUED, GKE_QUEUED_TAINT};
use crate::api::names;

#[derive(Clone, Debug)]
pub struct Settings {
    /// The `schedulerName`s whose kube-scheduler calls this extender.
    pub schedulers: Vec<Text>,
    /// A webhook sets `muster.dev/user`, so it is not the pod's author who wrote it.
    pub believes_users: bool,
    /// Derive gangs from owners, except where `muster.dev/gang` says otherwise.
    pub auto_gangs: bool,
    /// Bind plain pods on the strength of a filter call for an equivalent pod.
    pub direct_binding: bool,
    /// How many equivalent ordinary pods must be waiting before they are bound that way.
    pub min_batch: usize,
    /// Point kube-scheduler at members' planned nodes.
    pub nominations: bool,
    /// kube-scheduler samples only once it has found this many nodes, so a shorter list is complete.
    pub smallest_sample: usize,
    /// How many nodes a complete list must have, beyond one for each sibling, before a member's siblings are nominated.
    pub long_offer: usize,
    /// The most Bindings in flight at once.
    pub bind_concurrency: usize,
    /// How many gangs that are short of room stay ungated, for cluster autoscalers to see.
    pub ungated_gangs: usize,
    pub autoscalers: AutoscalerSettings,
    /// The longest that one attempt holds room, whatever its PodGroup asks for.
    pub max_schedule_time: TimeDelta,
    pub policy: Policy,
    pub refresh: RefreshScope,
    /// Expect work that declares no run time to take as long as like work has.
    pub learns_run_times: bool,
    /// For the queues that name none.
    pub order: Order,
    /// No cluster stands behind the core, so it takes claims to be made, allocated and freed when they would be.
    pub simulates_claims: bool,
}

#[derive(Clone, Debug)]
pub struct AutoscalerSettings {
    /// The class of the ProvisioningRequests that gangs ask for nodes with.
    pub class: Option<Text>,
    /// Pods that must not cause a scale-up are kept from being `Unschedulable`.
    pub hides_pods: bool,
    /// Bound members and the nodes that gangs collect get the annotations that stop a scale-down.
    pub marks: bool,
}

impl AutoscalerSettings {
    /// Whether more than a gate keeps a waiting pod from causing a scale-up.
    pub fn limits_scale_up(&self) -> bool {
        self.class.is_some() || self.hides_pods
    }

    /// What the nodes that the class adds are tainted with.
    pub fn class_taint(&self) -> Option<Taint> {
        let taint = || Taint { key: GKE_QUEUED_TAINT.into(), value: "true".into(), effect: "NoSchedule".into() };
        (self.class.as_deref() == Some(GKE_QUEUED)).then(taint)
    }
}

/// Which waiting gangs are looked at again a second after a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefreshScope {
    None,
    /// The first of each queue and priority, which is enough for later evictions. The cost is the same however many wait.
    Heads,
    /// Reasons, positions and estimates depend on this.
    All,
}

/// Who may start while an earlier gang is blocked. The server uses the default, and the simulator compares the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Policy {
    /// Nobody.
    Fifo,
    /// Whoever fits.
    Greedy,
    /// Whoever leaves the reservation intact, oldest first.
    Easy,
    /// The same, shortest first.
    #[default]
    ShortestFirst,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            schedulers: vec![names::MUSTER.into()],
            believes_users: true,
            auto_gangs: false,
            direct_binding: true,
            min_batch: 32,
            nominations: true,
            smallest_sample: 100,
            long_offer: 300,
            bind_concurrency: 32,
            ungated_gangs: 5,
            autoscalers: AutoscalerSettings { class: None, hides_pods: false, marks: true },
            // Above the ten minutes that kube-scheduler waits for a volume.
            max_schedule_time: TimeDelta::minutes(15),
            policy: Policy::default(),
            refresh: RefreshScope::All,
            learns_run_times: true,
            order: Order::default(),
            simulates_claims: false,
        }
    }
}
