//! A gang's ProvisioningRequest, from its creation to its deletion.

use muster::api::autoscalers::{GKE_QUEUED, GKE_QUEUED_TAINT, NODE_MARKS, PROVISIONING_CLASS};

use super::*;
use crate::install::diagnose;

async fn template_of(world: &World, request: &Value, index: usize) -> Value {
    let name = text(&request["spec"]["podSets"][index]["podTemplateRef"]["name"]);
    world.get("PodTemplate", name).await["template"].take()
}

async fn consume(world: &World, group: &str, request: &Value) {
    let is_told = |pod: &Value| annotation(pod, CONSUME_REQUEST) == name_of(request);
    world.eventually("the members consume the request", async || world.members(group).await.iter().all(is_told)).await;
}

async fn nothing_is_left(world: &World) {
    let is_empty = async || world.list(REQUEST).await.is_empty() && world.list("PodTemplate").await.is_empty();
    world.eventually("no request or template is left", is_empty).await;
}

#[tokio::test]
async fn a_gang_asks_for_a_pool_at_zero_fails_asks_again_after_a_restart_and_starts() {
    let setup = provisioning(ATOMIC).serve_args(&["--provisioning-parameter", "ValidUntilSeconds=60"]);
    let world = &mut setup.without_controllers().start().await;
    let secret =
        json!({"containers": [{"name": "main", "image": "none", "env": [{"name": "TOKEN", "value": "hush"}]}]});
    let term = json!({"labelSelector": {}, "matchLabelKeys": ["team"], "topologyKey": "kubernetes.io/hostname"});
    let apart = json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
    let train = gang("train", 2).min_member(3).each(|pod| pod.spec(secret).spec(apart).label("team", "red").gpus(4));
    world.apply(train.merge(json!({"metadata": {"annotations": {"muster.dev/require-topology": "zone"}}}))).await;
    world.apply(pod("train-launcher").group("train").cpu(1)).await;

    let first = asks(world, "train", 1).await;
    assert_eq!(first["spec"]["provisioningClassName"], ATOMIC);
    assert_eq!(first["spec"]["parameters"], json!({"ValidUntilSeconds": "60"}));
    assert_eq!([0, 1].map(|set| &first["spec"]["podSets"][set]["count"]), [2, 1]);
    let workers = template_of(world, &first, 0).await;
    assert_eq!(workers["spec"]["containers"][0]["resources"]["requests"]["nvidia.com/gpu"], "4");
    assert!(workers["spec"]["affinity"]["podAffinity"].to_string().contains("\"zone\""), "{workers}");
    assert!(!workers.to_string().contains("hush"), "{workers}");
    waits(world, "train", "Provisioning", &format!("{} asks for nodes for 3 members", name_of(&first))).await;
    consume(world, "train", &first).await;
    assert_eq!(annotation(&world.get("Pod", "train-0").await, PROVISIONING_CLASS), ATOMIC);

    let explained = printed(world, &["explain", "train"]).await;
    assert!(explained.contains(name_of(&first)) && !explained.contains("the reason would be"), "{explained}");
    let (file, snapshot) = (world.cluster.dir().join("more.json"), world.cluster.dir().join("snapshot.json"));
    std::fs::write(&file, gpu_gang("more", 2).annotation_only().job().to_string()).unwrap();
    std::fs::write(&snapshot, printed(world, &["snapshot"]).await).unwrap();
    let args = ["what-if", "-f", file.to_str().unwrap(), "--snapshot", snapshot.to_str().unwrap()];
    let predicted = printed(world, &args).await;
    assert!(predicted.contains("asks for nodes for 2 members"), "{predicted}");
    assert_eq!(world.metrics().await.sum("muster_provisioning_requests", &[("state", "pending")]), 1.0);
    diagnose(world, &["--no-probe", "--provisioning-class", ATOMIC]).await.has("autoscalers", "ok", ATOMIC);

    answer(world, &first, &["Failed"], "out of stock").await;
    waits(world, "train", "ProvisioningFailed", "failed (out of stock); will ask again at").await;
    world.restart_muster().await;
    let second = asks(world, "train", 2).await;
    consume(world, "train", &second).await;
    world.eventually("the first's templates are gone", async || world.list("PodTemplate").await.len() == 2).await;

    answer(world, &second, &["Accepted", "Provisioned"], "").await;
    waits(world, "train", "Provisioning", "is provisioned").await;
    let new = |name: &str| node().gpus(4).label("zone", "a").manifest(name);
    world.create(new("new-0")).await;
    let is_kept = |node: &Value| NODE_MARKS.iter().all(|(key, value)| annotation(node, key) == *value);
    world.wait_for("Node", "new-0", "is kept", is_kept).await;
    assert!(world.operations("/").await.1.contains("kept from scale-down for default/train"));
    world.apply(gpu_gang("small", 1)).await;
    waits(world, "small", "Queued", "behind default/train").await;
    world.create(new("new-1")).await;
    starts(world, "train", 3).await;
    // Its turn has come.
    asks(world, "small", 1).await;
    world.delete("PodGroup", "small").await;
    nothing_is_left(world).await;
    world.wait_for("Node", "new-0", "is free", |node| !node["metadata"].to_string().contains("do-not-disrupt")).await;
}

#[tokio::test]
async fn expiry_revocation_and_a_refusal_are_told_and_the_nodes_of_gkes_class_are_tolerated() {
    let world = &mut provisioning(GKE_QUEUED).without_controllers().with_proxy().start().await;
    let refusal = world.proxy().fail(requests("create", "provisioningrequests"), 403);
    for name in ["expired", "revoked", "queued"] {
        world.apply(gpu_gang(name, 2).each(|pod| pod.spec(json!({"nodeSelector": {"pool": name}})))).await;
    }
    waits(world, "queued", "ProvisioningFailed", "cannot create ProvisioningRequest queued-").await;
    refusal.lift();
    for (name, ending, words) in
        [("expired", "BookingExpired", "expired"), ("revoked", "CapacityRevoked", "lost its nodes")]
    {
        answer(world, &asks(world, name, 1).await, &["Provisioned", ending], "").await;
        waits(world, name, "ProvisioningFailed", &format!("{words} ({ending})")).await;
    }
    world.add_node("new", node().gpus(2).label("pool", "queued").taint(GKE_QUEUED_TAINT, "true", "NoSchedule")).await;
    answer(world, &asks(world, "queued", 1).await, &["Provisioned"], "").await;
    starts(world, "queued", 2).await;

    let mut theirs = requests_of(world, "expired").await.remove(0);
    theirs["metadata"] = json!({"name": "theirs"});
    world.create(theirs).await;
    world.stop_muster().await;
    let said = printed(world, &["cleanup"]).await;
    assert!(said.contains("Deleted") && said.contains("ProvisioningRequests"), "{said}");
    world.delete(REQUEST, "theirs").await;
    nothing_is_left(world).await;
    let pods = json!(world.list("Pod").await.iter().map(|pod| &pod["metadata"]["annotations"]).collect::<Vec<_>>());
    assert!(!["autoscal", "karpenter", "provisioning"].iter().any(|word| pods.to_string().contains(word)), "{pods}");
}

#[tokio::test]
async fn a_request_has_the_members_that_come_later_and_only_the_replicas_that_are_needed() {
    let world = &provisioning(ATOMIC).without_controllers().start().await;
    let worker = pod("worker").gpus(4).label("role", "worker");
    let later =
        json!([{"name": "workers", "matchLabels": {"role": "worker"}, "count": 2, "template": worker.template()}]);
    let staged = gang("staged", 1).cpu_each(1).spec(json!({"minMember": 3, "laterMembers": later}));
    world.apply(staged).await;
    let part = |name: &str, least: u32| json!({"name": name, "matchLabels": {"part": name}, "replicaKeys": ["replica"], "minMember": least});
    let parted = gang("parted", 0).spec(json!({"minMember": 3, "parts": [part("decode", 2), part("prefill", 1)]}));
    world.apply(parted.pod_group()).await;
    let members = [("decode", "0", 1), ("decode", "1", 1), ("decode", "0", 1), ("decode", "1", 1), ("prefill", "0", 8)];
    for (index, (part, replica, gpus)) in members.into_iter().enumerate() {
        let pool = json!({"nodeSelector": {"pool": "other"}});
        world.apply(parted.member(index).label("part", part).label("replica", replica).gpus(gpus).spec(pool)).await;
    }
    let mut request = Value::Null;
    for (group, wanted) in [("parted", [(2, "1"), (1, "8")]), ("staged", [(1, ""), (2, "4")])] {
        request = asks(world, group, 1).await;
        for (index, (count, gpus)) in wanted.into_iter().enumerate() {
            let template = template_of(world, &request, index).await;
            assert_eq!(request["spec"]["podSets"][index]["count"], count, "{request}");
            assert_eq!(text(&template["spec"]["containers"][0]["resources"]["requests"]["nvidia.com/gpu"]), gpus);
        }
    }
    answer(world, &request, &["Provisioned"], "").await;
    world.add_node("new-0", node().gpus(4)).await;
    let holds = async || world.metrics().await.sum("muster_held_resources", &[("resource", "nvidia.com/gpu")]) == 4.0;
    world.eventually("a worker's place is held", holds).await;
    world.add_node("new-1", node().gpus(4)).await;
    starts(world, "staged", 1).await;
    world.eventually("its request is gone", async || requests_of(world, "staged").await.is_empty()).await;
    for name in ["worker-0", "worker-1"] {
        world.apply(pod(name).gpus(4).label("role", "worker").group("staged")).await;
    }
    starts(world, "staged", 3).await;
}

#[tokio::test]
async fn without_the_crd_a_gang_gets_its_nodes_pod_by_pod_until_that_is_installed() {
    let world = &World::setup().without_controllers().serve_args(&["--provisioning-class", ATOMIC]).start().await;
    world.add_node("system", node()).await;
    world.apply(gpu_gang("train", 2)).await;
    waits(world, "train", "InsufficientResources", "no ProvisioningRequest is made").await;
    world.eventually("its pods are seen", async || world.members("train").await.iter().all(triggers_scale_up)).await;
    let found = diagnose(world, &["--no-probe", "--provisioning-class", ATOMIC]).await;
    found.has("autoscalers", "warning", "--enable-provisioning-requests");
    world.apply(crd()).await;
    waits(world, "train", "Provisioning", "asks for nodes for 2 members").await;
    consume(world, "train", &asks(world, "train", 1).await).await;
}
