//! The chart from a wrong install to the uninstall, with a hung leader and a bad upgrade between.

use std::time::Duration;

use muster::api::names::RESULT_FINALIZER;

use super::rig::deploy;
use super::*;
use crate::install::{NAMESPACE, complaint, diagnose, helm, try_helm};

#[tokio::test]
async fn the_chart_is_installed_fails_over_is_upgraded_and_is_uninstalled() {
    on_real_nodes(async |world, nodes| {
        an_install_with_a_wrong_image_is_named_and_can_be_removed(world).await;
        nodes.step("removed a wrong install");

        deploy(world, &["--wait"]).await;
        diagnose(world, &[]).await.is_clean();
        let worker = pod("worker").spec(json!({"containers": [container("tensorflow", UNTIL_STOPPED)]}));
        world.apply(tf_job("steady", worker)).await;
        world.wait_for_phase("PodGroup", "tfjob-steady", "Running").await;
        let steady = async || world.members("tfjob-steady").await;
        let before = steady().await;
        assert!(json!(before).to_string().contains(RESULT_FINALIZER));
        nodes.step("installed");

        scheduling_outlasts_a_muster_that_hangs_and_its_pod(world, nodes).await;
        nodes.step("failed over");
        no_kube_scheduler_starts_beside_a_muster_that_crashes(world).await;
        nodes.step("outlasted a bad upgrade");
        an_upgrade_moves_it_to_the_hosts_network_and_to_an_assigned_user(world).await;
        nodes.step("upgraded");

        helm(world, &["uninstall", "muster"]).await;
        nothing_is_left(world).await;
        let after = steady().await;
        assert!(!json!(after).to_string().contains(RESULT_FINALIZER));
        let containers =
            |pods: &[Value]| pods.iter().map(|pod| pod["status"]["containerStatuses"].clone()).collect::<Value>();
        assert_eq!(containers(&after), containers(&before), "the job has run through all of it");
    })
    .await;
}

async fn replicas(world: &World) -> Vec<Value> {
    world.select("Pod", "app.kubernetes.io/name=muster").await
}

fn muster_in(replica: &Value) -> &Value {
    &replica["status"]["initContainerStatuses"][0]
}

fn has_started_kube_scheduler(replica: &Value) -> bool {
    replica["status"]["containerStatuses"][0]["containerID"].is_string()
}

/// The kube-scheduler that leads, as `POD_PROCESS`. Empty between two.
async fn lease_holder(world: &World) -> String {
    let lease = world.get("Lease", &format!("{NAMESPACE}/muster-kube-scheduler")).await;
    lease["spec"]["holderIdentity"].as_str().unwrap().to_owned()
}

/// Its replica, as `NAMESPACE/NAME`.
async fn leader(world: &World) -> String {
    format!("{NAMESPACE}/{}", lease_holder(world).await.split('_').next().unwrap())
}

async fn nothing_is_left(world: &World) {
    for kind in
        ["Deployment", "ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Job", "MutatingWebhookConfiguration"]
    {
        assert_eq!(world.select(kind, "app.kubernetes.io/name=muster").await, Vec::<Value>::new());
    }
    let is_empty = async |kind| world.list(kind).await.iter().all(|it| it["metadata"]["namespace"] != NAMESPACE);
    world.eventually("its pods are gone", async || is_empty("Pod").await).await;
    assert!(is_empty("Lease").await);
    assert_eq!(helm(world, &["list", "--short"]).await.trim(), "");
}

async fn an_install_with_a_wrong_image_is_named_and_can_be_removed(world: &World) {
    deploy(world, &["--set", &format!("image.repository={NO_REGISTRY}/muster,replicas=1,cleanup.timeoutSeconds=2")])
        .await;
    let has_tried = |pod: &Value| muster_in(pod)["state"]["waiting"]["reason"].to_string().contains("Pull");
    world.eventually("a pull has failed", async || replicas(world).await.iter().any(has_tried)).await;
    let replica = replicas(world).await.remove(0);
    let words = format!("{} lacks its image {NO_REGISTRY}/muster:", name_of(&replica));
    diagnose(world, &["--no-probe"]).await.has("pods", "error", &words);
    assert!(!has_started_kube_scheduler(&replica));

    let complaint =
        complaint(try_helm(Some(world.cluster.kubeconfig()), &["uninstall", "muster", "--timeout=50s"]).await);
    assert!(complaint.contains("muster-cleanup") && !complaint.contains("deadline exceeded"), "{complaint}");
    nothing_is_left(world).await;
}

/// The probes restart the replica, so either it or the standby may get the Lease. Once it is gone, only another can.
async fn scheduling_outlasts_a_muster_that_hangs_and_its_pod(world: &World, nodes: &Nodes) {
    let (process, first) = (lease_holder(world).await, leader(world).await);
    let hung = world.get("Pod", &first).await;
    nodes.signal(node_of(&hung).unwrap(), muster_in(&hung), "SIGSTOP");
    let has_moved = async || ![&*process, ""].contains(&&*lease_holder(world).await);
    world.eventually("the kube-scheduler beside it has lost the Lease", has_moved).await;
    a_gang_runs(world, "after-failover").await;
    // It is not Ready only until its liveness probe has had it restarted, which may be over by now.
    let restarts = |pod: &Value| muster_in(pod)["restartCount"].as_u64();
    let is_noticed = |pod: &Value| condition(pod, "Ready")["status"] == "False" || restarts(pod) > restarts(&hung);
    world.wait_for("Pod", &first, "is found to hang", is_noticed).await;
    world.force_delete("Pod", &first).await;
    let another_leads = async || ![&first, &format!("{NAMESPACE}/")].contains(&&leader(world).await);
    world.eventually("another replica's kube-scheduler leads", another_leads).await;
    world.kubectl(&["rollout", "status", "deployment/muster", "--namespace", NAMESPACE, "--timeout=60s"]).await;
}

async fn no_kube_scheduler_starts_beside_a_muster_that_crashes(world: &World) {
    deploy(world, &["--set", "image.tag=crashing"]).await;
    let crashing =
        async || replicas(world).await.into_iter().find(|pod| muster_in(pod)["restartCount"].as_u64() > Some(0));
    world.eventually("the new replica has crashed", async || crashing().await.is_some()).await;
    let name = name_of(&crashing().await.unwrap()).to_owned();
    diagnose(world, &["--no-probe"]).await.has("pods", "error", &format!("{name} is crashing: exit code 1"));

    // That frees the Lease, which any kube-scheduler that runs might win.
    let first = leader(world).await;
    world.delete("Pod", &first).await;
    world.wait_until_gone("Pod", &first).await;
    let runs = tokio::time::timeout(Duration::from_secs(30), a_gang_runs(world, "during-a-bad-upgrade"));
    runs.await.expect("scheduling goes on");
    assert!(!has_started_kube_scheduler(&world.get("Pod", &format!("{NAMESPACE}/{name}")).await));
}

/// The user is one that OpenShift might assign.
async fn an_upgrade_moves_it_to_the_hosts_network_and_to_an_assigned_user(world: &World) {
    let user = r#"podSecurityContext={"runAsUser": 1000680000, "runAsGroup": 0, "fsGroup": 1000680000}"#;
    deploy(world, &["--set", "hostNetwork=true,webhooks.port=10260", "--set-json", user]).await;
    world.kubectl(&["rollout", "status", "deployment/muster", "--namespace", NAMESPACE, "--timeout=120s"]).await;
    world.eventually("the old replicas are gone", async || replicas(world).await.len() == 2).await;
    for replica in replicas(world).await {
        assert_eq!(replica["status"]["podIP"], replica["status"]["hostIP"]);
        assert_eq!(replica["spec"]["securityContext"]["runAsUser"], 1000680000);
    }
    a_gang_runs(world, "after-the-upgrade").await;
    diagnose(world, &[]).await.is_clean();
}
