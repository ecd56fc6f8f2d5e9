//! A lost node is not the user's failure, for any kind. The statuses are those of the kubelet and the controllers.

use std::time::Duration;

use chrono::{SecondsFormat, Utc};
use futures::future::join_all;
use muster::api::names::{RECORD, REPLICA_ATTEMPT};

use super::*;
use crate::harness::{node, node_of, phase_of};

/// A workload of two pods, each on a node of its own, that its first pod's failure would end.
struct Pair<'a> {
    world: &'a World,
    group: String,
}

async fn start_each_kind(world: &World) -> Vec<Pair<'_>> {
    world.add_nodes("node", 12, node().gpus(1)).await;
    let types = json!({"Worker": {"replicas": 2, "gpus": 1, "restartPolicy": "Never"}});
    let all = [
        training("PyTorchJob", "py", types.clone(), json!({})),
        training("TFJob", "tf", types, json!({})),
        flapp("fl", 2, workers(json!({"restartPolicy": "Never"}))),
        hyperqueue("hq", 2, json!({})),
    ];
    let start = async |workload: Value| {
        let group = format!("{}-{}", workload["kind"].as_str().unwrap().to_lowercase(), name_of(&workload));
        world.apply(workload).await;
        let pair = Pair { world, group };
        pair.runs_at_no_cost([0, 0]).await;
        pair
    };
    join_all(all.map(start)).await
}

impl Pair<'_> {
    async fn pods(&self) -> Vec<Value> {
        let mut pods = self.world.members(&self.group).await;
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        pods
    }

    async fn record(&self) -> Value {
        let group = self.world.get("PodGroup", &self.group).await;
        serde_json::from_str(group["metadata"]["annotations"][RECORD].as_str().unwrap()).unwrap()
    }

    /// Waits until its pods run at these attempts.
    async fn runs_at_no_cost(&self, attempts: [u32; 2]) {
        let state = |pod: &Value| json!([phase_of(pod), pod["metadata"]["annotations"][REPLICA_ATTEMPT]]);
        let wanted = attempts.map(|attempt| json!(["Running", attempt.to_string()]));
        let runs = async || {
            self.pods().await.iter().map(state).eq(wanted.clone()) && self.record().await["runningSince"].is_string()
        };
        self.world.eventually(&format!("{} runs at the attempts {attempts:?}", self.group), runs).await;
        assert_eq!(self.record().await["failures"], 0, "{}", self.group);
    }

    async fn report(&self, pod: &Value, status: Value) {
        self.world.patch_status("Pod", name_of(pod), json!({ "status": status })).await;
    }
}

fn after_a_reboot(pod: &Value) -> Value {
    let mut container = pod["status"]["containerStatuses"][0].clone();
    container["state"] = json!({"terminated": {"exitCode": 255, "reason": "Unknown", "finishedAt": now()}});
    json!({"phase": "Failed", "containerStatuses": [merged(container, json!({"ready": false, "started": false}))]})
}

fn now() -> String {
    Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true)
}

async fn renew_lease(world: &World, node: &str, seconds: u32) {
    let spec = json!({"holderIdentity": node, "leaseDurationSeconds": seconds, "renewTime": now()});
    world.apply(workload("coordination.k8s.io/v1", "Lease", &format!("kube-node-lease/{node}"), spec)).await;
}

#[tokio::test]
async fn a_reboot_a_shutdown_and_a_rejection_cost_nothing_and_keep_the_pod_group() {
    let world = &World::start().await;
    let story = async |pair: Pair| {
        let uid = world.get("PodGroup", &pair.group).await["metadata"]["uid"].clone();
        let pods = pair.pods().await;
        pair.report(&pods[1], after_a_reboot(&pods[1])).await;
        pair.runs_at_no_cost([0, 1]).await;
        // The survivor notices only now.
        world.exit(name_of(&pods[0]), 1).await;
        pair.runs_at_no_cost([1, 1]).await;

        let pods = pair.pods().await;
        world.kubelet().shut_down(name_of(&pods[0])).await.unwrap();
        let rejected =
            json!({"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": "Pod was rejected: no"});
        pair.report(&pods[1], rejected).await;
        pair.runs_at_no_cost([2, 2]).await;
        assert_eq!(world.get("PodGroup", &pair.group).await["metadata"]["uid"], uid);
    };
    join_all(start_each_kind(world).await.into_iter().map(story)).await;
    world.has_event("PyTorchJob", "py", "Requeued", "NodeRestarted").await;
}

#[tokio::test]
async fn a_member_that_is_evicted_from_an_unreachable_node_is_replaced_though_it_never_stops() {
    let world = &World::start().await;
    let story = async |pair: Pair| {
        let lost = &pair.pods().await[1];
        let taint = json!({"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"});
        world.patch("Node", node_of(lost).unwrap(), json!({"spec": {"taints": [taint]}})).await;
        world.kubelet().keep_terminating(name_of(lost));
        let mark = json!({"type": "DisruptionTarget", "status": "True", "reason": "DeletionByTaintManager", "lastTransitionTime": now()});
        pair.report(lost, json!({"conditions": [mark]})).await;
        world.kubectl(&["delete", "pod", name_of(lost), "--grace-period=1", "--wait=false"]).await;
        pair.runs_at_no_cost([0, 1]).await;
    };
    join_all(start_each_kind(world).await.into_iter().map(story)).await;
}

#[tokio::test]
async fn a_survivor_that_aborts_before_the_loss_is_known_costs_nothing() {
    let world = &World::start().await;
    let story = async |pair: Pair| {
        // A spot node is taken away, and its pod is still shown as running.
        let pods = pair.pods().await;
        world.delete("Node", node_of(&pods[1]).unwrap()).await;
        world.exit(name_of(&pods[0]), 1).await;
        pair.runs_at_no_cost([1, 1]).await;

        // A node stops renewing its Lease.
        let pods = pair.pods().await;
        renew_lease(world, node_of(&pods[1]).unwrap(), 1).await;
        world.exit(name_of(&pods[0]), 1).await;
        pair.runs_at_no_cost([2, 2]).await;
    };
    join_all(start_each_kind(world).await.into_iter().map(story)).await;
}

#[tokio::test]
async fn a_crash_is_the_workloads_own_once_its_peers_node_renews_its_lease() {
    let world = &World::start().await;
    let story = async |pair: Pair| {
        let pods = pair.pods().await;
        let peer = node_of(&pods[1]).unwrap();
        renew_lease(world, peer, 600).await;
        world.exit(name_of(&pods[0]), 1).await;
        let is_open = async || pair.record().await["outcome"].is_null();
        world.consistently(Duration::from_secs(1), "the crash is not judged", is_open).await;
        let has_failed = async || {
            renew_lease(world, peer, 600).await;
            pair.record().await["outcome"]["reason"] == "PodFailed"
        };
        world.eventually("the workload fails", has_failed).await;
    };
    join_all(start_each_kind(world).await.into_iter().map(story)).await;
}
