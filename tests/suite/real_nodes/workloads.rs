//! A workload of each kind: its pods find each other by name, and do so again after a node is lost.

use std::collections::BTreeSet;

use super::rig::deploy;
use super::*;

/// Muster runs on the other node, and so do the heads of the workloads that can choose.
const VICTIM: &str = "node-1";

struct Workload {
    kind: &'static str,
    name: &'static str,
    /// A worker's role, and the role that it must reach by name. Each is part of a pod's name.
    roles: [&'static str; 2],
}

const WORKLOADS: [Workload; 4] = [
    Workload { kind: "PyTorchJob", name: "torch", roles: ["-worker-", "-master-"] },
    Workload { kind: "TFJob", name: "flow", roles: ["-worker-", "-chief-"] },
    Workload { kind: "FLApp", name: "federated", roles: ["-worker-", "-ps-"] },
    Workload { kind: "Hyperqueue", name: "queue", roles: ["-worker-", "-server-"] },
];

#[tokio::test]
async fn workloads_find_their_pods_by_name_and_outlast_a_reboot_a_partition_and_a_drain() {
    on_real_nodes(async |world, nodes| {
        deploy(world, &["--wait", "--set", r"replicas=1,nodeSelector.kubernetes\.io/hostname=node-0"]).await;
        nodes.step("installed");
        // The workers then have only the victim to go to.
        world.kubectl(&["cordon", "node-0"]).await;
        world.apply(include_str!("workloads.yaml")).await;
        let mut lost = until_whole(world, &BTreeSet::new()).await;
        assert_eq!(lost.len(), 5, "the victim has each worker, and the Hyperqueue's server");
        nodes.step("whole");

        nodes.reboot(world, VICTIM).await;
        lost = until_whole(world, &lost).await;
        nodes.step("whole after a reboot");

        nodes.unplug(VICTIM);
        let are_evicted = async || {
            let mut pods = world.list("Pod").await.into_iter();
            pods.all(|pod| node_of(&pod) != Some(VICTIM) || !pod["metadata"]["deletionTimestamp"].is_null())
        };
        world.eventually("the unreachable node's pods are evicted", are_evicted).await;
        nodes.plug_in(VICTIM);
        lost = until_whole(world, &lost).await;
        nodes.step("whole after a partition");

        world.kubectl(&["uncordon", "node-0"]).await;
        world.kubectl(&["drain", VICTIM, "--force", "--timeout=60s"]).await;
        assert_eq!(until_whole(world, &lost).await, BTreeSet::new());
    })
    .await;
}

/// Waits until each workload has two running pods, none of them `lost`, and its worker has reached its head. None may
/// fail meanwhile. Returns the containers on the victim.
async fn until_whole(world: &World, lost: &BTreeSet<String>) -> BTreeSet<String> {
    let id = |pod: &Value| pod["status"]["containerStatuses"][0]["containerID"].to_string();
    let mut on_victim = BTreeSet::new();
    for Workload { kind, name, roles } in WORKLOADS {
        let mut pods = Vec::new();
        let is_whole = async || {
            let workload = world.get(kind, name).await;
            let has_failed = condition(&workload, "Failed")["status"] == "True"
                || workload["status"]["appState"].as_str().is_some_and(|state| state.contains("Fail"));
            assert!(!has_failed, "{kind} has failed: {}\n{}", workload["status"], world.describe().await);
            pods = world.members(&format!("{}-{name}", kind.to_lowercase())).await;
            pods.retain(|pod| {
                let runs = pod["status"]["containerStatuses"][0]["state"]["running"].is_object();
                runs && pod["metadata"]["deletionTimestamp"].is_null() && !lost.contains(&id(pod))
            });
            let [worker, head] = roles.map(|role| pods.iter().map(name_of).find(|name| name.contains(role)));
            let Some((worker, head)) = worker.zip(head) else { return false };
            let request = http::Request::get(format!("/api/v1/namespaces/default/pods/{worker}/log"));
            let log = world.cluster.client().request_text(request.body(Vec::new()).unwrap()).await;
            log.is_ok_and(|log| log.contains(&format!("met {head}")))
        };
        world.eventually(&format!("the {kind} is whole, and its worker has met its head"), is_whole).await;
        on_victim.extend(pods.iter().filter(|pod| node_of(pod) == Some(VICTIM)).map(id));
    }
    on_victim
}
