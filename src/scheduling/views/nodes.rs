//! What is on one node, and where a pod is.

use std::collections::BTreeMap;

use super::Views;
use crate::scheduling::ledger::HoldCause;
use crate::scheduling::model::{GangKey, Labels, PodRef, Resources, Taint, Text, Time};

pub struct NodeDetail {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    /// Those that are bound come first, gangs before other pods.
    pub tenants: Vec<Tenant>,
    /// The gang that room collects for here, and when it will fit.
    pub reservation: Option<(GangKey, Option<Time>)>,
}

/// One gang's pods on a node, or one other pod.
pub struct Tenant {
    pub gang: Option<GangKey>,
    pub pods: Vec<PodRef>,
    pub queue: Option<Text>,
    pub requests: Resources,
    /// What the room is held for, unless the pods are bound.
    pub held_for: Option<&'static str>,
    pub until: Option<Time>,
}

pub struct FoundPod {
    pub id: PodRef,
    pub gang: Option<GangKey>,
    pub node: Option<Text>,
}

fn purpose(cause: HoldCause) -> &'static str {
    match cause {
        HoldCause::Assignment => "a start that is under way",
        HoldCause::LostMember => "a lost member's replacement",
        HoldCause::LaterMember => "members that come later",
        HoldCause::Preemption => "a start once others have left",
        HoldCause::Provisioning => "a start once more nodes have joined",
        HoldCause::Reservation => "a reservation",
    }
}

impl Views<'_> {
    pub fn node_detail(self, name: &str) -> Option<NodeDetail> {
        let ledger = self.ledger();
        let id = ledger.find(name)?;
        let info = ledger.node(id).info.as_ref()?;
        let mut tenants = BTreeMap::new();
        for allocation in ledger.allocations_on(id).filter(|it| !it.is_leftover()) {
            let pod = &allocation.pod;
            let gang = allocation.held_for().or_else(|| self.gang_of(&pod.id.uid)).filter(|key| !key.is_stand_in());
            let held_for = allocation.hold.as_ref().map(|hold| purpose(hold.cause));
            let key = (held_for, gang.is_none().then(|| pod.id.clone()), gang);
            let tenant = tenants.entry(key).or_insert_with(|| Tenant {
                gang: gang.cloned(),
                pods: Vec::new(),
                queue: allocation.charge.queue.clone(),
                requests: Resources::default(),
                held_for,
                until: allocation.hold.as_ref().map_or(allocation.charge.end.time(), |hold| hold.end),
            });
            tenant.pods.push(pod.id.clone());
            tenant.requests.add(&pod.shape.requests, 1);
        }
        Some(NodeDetail {
            labels: info.labels.clone(),
            taints: info.taints.iter().chain(&info.soft_taints).cloned().collect(),
            tenants: tenants.into_values().collect(),
            reservation: ledger.reservation_on(id).map(|it| (it.gang().clone(), it.hold.end)),
        })
    }

    /// Some of the pods whose name has `part` in it.
    pub fn find_pods(self, part: &str, most: usize) -> Vec<FoundPod> {
        let pods = self.state.pods().filter(|pod| pod.info.id.name.contains(part)).take(most);
        let found = pods.map(|pod| FoundPod {
            id: pod.info.id.clone(),
            gang: pod.gang().filter(|_| pod.ours).cloned(),
            node: pod.info.node.clone(),
        });
        found.collect()
    }
}
