//! What a real kubelet reports of a pod. The simulated one is held to the same file.

use super::*;
use crate::local_cluster::reports::Reported;

#[tokio::test]
async fn a_kubelet_reports_what_is_on_file() {
    on_real_nodes(async |world, nodes| {
        let on_node = |name: &str, script: &str| running(pod(name), script).on_node("node-0");
        let kept =
            json!({"metadata": {"finalizers": ["example.com/keep"]}, "spec": {"terminationGracePeriodSeconds": 3}});
        let no_image = json!({"containers": [{"name": "main", "image": format!("{NO_REGISTRY}/none:1")}]});
        let pods = [
            on_node("running", UNTIL_STOPPED).push("initContainers", container("setup", "true")),
            on_node("succeeded", "true"),
            on_node("failed", "exit 7"),
            on_node("stopped", UNTIL_STOPPED).merge(kept.clone()),
            on_node("killed", "sleep 2147483647").merge(kept),
            on_node("rejected", "true").gpus(5),
            on_node("no-image", "").spec(no_image),
            on_node("rebooted", UNTIL_STOPPED),
            on_node("rebooted-and-restarted", UNTIL_STOPPED).spec(json!({"restartPolicy": "OnFailure"})),
        ];
        world.apply(pods.map(|pod| pod.json()).to_vec()).await;
        let mut reported = Reported::on_file();
        for name in ["running", "succeeded", "failed", "rejected", "no-image"] {
            reported.by(world, name).await;
        }
        for name in ["stopped", "killed", "rebooted", "rebooted-and-restarted"] {
            world.wait_for_phase("Pod", name, "Running").await;
        }
        tokio::join!(world.delete("Pod", "stopped"), world.delete("Pod", "killed"));
        reported.by(world, "stopped").await;
        reported.by(world, "killed").await;
        nodes.reboot(world, "node-0").await;
        reported.by(world, "rebooted").await;
        reported.by(world, "rebooted-and-restarted").await;
        reported.is_all();
    })
    .await;
}
