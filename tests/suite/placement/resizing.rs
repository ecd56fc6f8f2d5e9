//! A pod that is being resized takes as much of its node as kube-scheduler says.

use super::*;
use crate::gangs::steps::{is_unschedulable, lands, waits};

#[tokio::test]
async fn a_resize_that_the_kubelet_refuses_for_good_takes_no_room() {
    // Before that, resizing is off by default and the API server drops these fields.
    if is_before(33) {
        return;
    }
    let world = &World::setup().without_controllers().without_kubelet().start().await;
    world.add_node("node", node().cpu(8)).await;
    world.apply(pod("grown").cpu(100).on_node("node")).await;
    let status = |reason: &str| {
        let has = json!({"cpu": "1"});
        let main = json!({
            "name": "main", "image": "none", "imageID": "", "ready": true, "restartCount": 0,
            "resources": {"requests": has}, "allocatedResources": has,
        });
        let pending = json!({"type": "PodResizePending", "status": "True", "reason": reason});
        json!({"status": {"phase": "Running", "conditions": [pending], "containerStatuses": [main]}})
    };

    world.patch_status("Pod", "grown", status("Deferred")).await;
    world.apply(gang("pair", 2).cpu_each(3)).await;
    waits(world, "pair", "InsufficientResources", "0 of 2 members fit").await;
    is_unschedulable(world, "pair-0").await;

    world.patch_status("Pod", "grown", status("Infeasible")).await;
    starts(world, "pair", 2).await;

    // A snapshot has to keep what shows that one CPU is left.
    let file = world.cluster.dir().join("last.json");
    let last = gang("last", 1).cpu_each(1);
    std::fs::write(&file, json!({"kind": "List", "items": last.documents().unwrap()}).to_string()).unwrap();
    let answer = world.run_muster(&["what-if", "-f", file.to_str().unwrap()]).await;
    assert!(answer.status.success(), "{}", String::from_utf8_lossy(&answer.stdout));
    world.apply(pod("lone").cpu(1)).await;
    assert_eq!(lands(world, "lone").await, "node");
}
