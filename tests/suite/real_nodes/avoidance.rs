//! A node whose kubelet rejects every member, although it looks free to every scheduler.

use super::rig::deploy;
use super::*;

#[tokio::test]
async fn a_gang_moves_on_from_a_node_that_rejects_its_members() {
    on_real_nodes(async |world, nodes| {
        // In a namespace that does not exist it gets no mirror pod, so only its kubelet knows of it.
        let squatter = running(pod("nowhere/squatter"), UNTIL_STOPPED).gpus(4);
        let install = deploy(world, &["--wait", "--set", "replicas=1"]);
        tokio::join!(nodes.run_static_pod(world, "node-1", squatter.json()), install);
        nodes.step("installed");

        let that_node =
            json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["node-1"]}]});
        let preferred =
            json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": that_node}]});
        let spec =
            json!({"containers": [container("tensorflow", UNTIL_STOPPED)], "affinity": {"nodeAffinity": preferred}});
        world.apply(tf_job("train", pod("worker").spec(spec).gpus(2))).await;

        world.wait_for_phase("PodGroup", "tfjob-train", "Running").await;
        let members = world.members("tfjob-train").await;
        let places: Vec<_> = members.iter().filter(|pod| phase_of(pod) == "Running").map(node_of).collect();
        assert_eq!(places, [Some("node-0"); 2]);
        let names_it =
            |event: &Value| event["reason"] == "NodeAvoided" && event["message"].to_string().contains("node-1");
        let is_shown = async || world.events("PodGroup", "tfjob-train").await.iter().any(names_it);
        world.eventually("an event names the node", is_shown).await;
        let rejected = rejections(world).await.len();
        assert!((1..=6).contains(&rejected), "{rejected} pods were rejected\n{}", world.describe().await);
    })
    .await;
}
