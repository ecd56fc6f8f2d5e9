//! A rolling update of a gang that waits.

use super::*;

#[tokio::test]
async fn a_waiting_workload_whose_template_is_corrected_rolls_and_starts() {
    let world = &World::start().await;
    world.add_nodes("node", 3, node().cpu(8)).await;
    let parallel = json!({"podManagementPolicy": "Parallel"});
    let bare_strategy = json!({"podManagementPolicy": "Parallel", "updateStrategy": {"type": "RollingUpdate"}});
    let on_delete = json!({"podManagementPolicy": "Parallel", "updateStrategy": {"type": "OnDelete"}});
    let cases = [
        ("StatefulSet", "set", parallel),
        ("StatefulSet", "bare", bare_strategy),
        ("Deployment", "web", json!({})),
        ("StatefulSet", "manual", on_delete),
    ];
    for cpus in [10, 1] {
        for (kind, name, spec) in &cases {
            world.apply(merged(workload(kind, name, 4, member_of(name, 4).cpu(cpus)), json!({"spec": spec}))).await;
        }
        for (_, name, _) in cases.iter().filter(|_| cpus == 10) {
            waits(world, name, "InsufficientResources", "0 of 4 members fit").await;
        }
    }
    let untouched = world.get("Pod", "manual-0").await["metadata"]["uid"].clone();
    world.delete("Pod", "manual-3").await;
    for name in ["set", "bare", "web"] {
        runs(world, name, 4).await;
    }
    assert_eq!(world.get("Pod", "manual-0").await["metadata"]["uid"], untouched);
    assert!(world.list("Event").await.iter().any(|event| event["reason"] == "OutdatedMember"));
}
