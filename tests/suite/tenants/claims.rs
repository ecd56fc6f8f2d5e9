//! A gang whose claim cannot be used holds nothing, and says which claim.

use super::*;

/// A volume, and the claim `data` that is bound to it.
fn storage() -> [Value; 2] {
    let (modes, size) = (json!(["ReadWriteMany"]), json!({"storage": "1Gi"}));
    let volume = json!({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "data"},
        "spec": {"accessModes": modes, "capacity": size, "nfs": {"server": "files.invalid", "path": "/data"}},
    });
    let claim = json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim",
        "metadata": {"name": "data", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": {"accessModes": modes, "resources": {"requests": size}, "volumeName": "data"},
    });
    [volume, claim]
}

fn device_claim(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn with_devices(gang: GangBuilder, claims: Value) -> GangBuilder {
    gang.each(|pod| pod.spec(json!({"resourceClaims": claims})))
}

/// It needs two GPUs, and would hold them for a day.
fn patient(name: &str) -> GangBuilder {
    gpu_gang(name, 2).spec(json!({"maxScheduleTime": "24h"}))
}

fn reader(name: &str) -> GangBuilder {
    patient(name).each(|pod| with_claim(pod, "data"))
}

async fn another_team_can_use_the_room(world: &World) {
    world.apply(gpu_gang("other/rival", 2)).await;
    starts(world, "other/rival", 2).await;
    for member in ["other/rival-0", "other/rival-1"] {
        world.force_delete("Pod", member).await;
    }
}

#[tokio::test]
async fn a_gang_holds_nothing_until_its_volume_claim_exists() {
    let (world, tenant) = &start(2).await;
    let [volume, claim] = storage();
    let mut elsewhere = claim.clone();
    elsewhere["metadata"]["namespace"] = "other".into();
    world.apply(vec![volume, elsewhere]).await;
    tenant.create(reader("train")).await;
    let words = "member train-0 names PersistentVolumeClaim data, which does not exist";
    waits(world, "train", "ClaimUnavailable", words).await;
    another_team_can_use_the_room(world).await;

    let file = world.cluster.dir().join("snapshot.json");
    std::fs::write(&file, world.run_muster(&["snapshot"]).await.stdout).unwrap();
    let saved = format!("--snapshot={}", file.display());
    for args in [&["explain", "train"][..], &["explain", "train", &saved]] {
        let answer = ask(world, args).await;
        assert_eq!((text(&answer["message"]), &answer["notes"]), (words, &json!([])), "{answer}");
    }

    tenant.create(claim).await;
    starts(world, "train", 2).await;
}

#[tokio::test]
async fn room_is_given_up_when_a_claim_is_being_deleted() {
    let (world, tenant) = &start(2).await;
    // Nothing provides its volume, so kube-scheduler never brings the members.
    world.apply(late_class("late")).await;
    let mut claim = unbound_claim("data", "late");
    claim["metadata"]["finalizers"] = json!(["example.com/kept"]);
    tenant.create(claim).await;
    tenant.create(reader("train")).await;
    waits(world, "train", "Starting", "room is held").await;
    tenant.delete("PersistentVolumeClaim", "data").await;
    waits(world, "train", "ClaimUnavailable", "PersistentVolumeClaim data, which is being deleted").await;
    another_team_can_use_the_room(world).await;
}

#[tokio::test]
async fn a_gang_holds_nothing_until_its_claims_for_devices_exist() {
    needs_dra();
    let (world, tenant) = &start(2).await;
    tenant.create(with_devices(patient("named"), json!([{"name": "a", "resourceClaimName": "link"}]))).await;
    tenant.create(with_devices(patient("made"), json!([{"name": "a", "resourceClaimTemplateName": "gpu"}]))).await;
    waits(world, "named", "ClaimUnavailable", "ResourceClaim link, which does not exist").await;
    waits(world, "made", "ClaimUnavailable", "ResourceClaimTemplate gpu, which does not exist").await;
    another_team_can_use_the_room(world).await;

    tenant.create(device_claim("ResourceClaim", "link", json!({}))).await;
    starts(world, "named", 2).await;
    world.add_node("spare", node().gpus(2)).await;
    tenant.create(device_claim("ResourceClaimTemplate", "gpu", json!({"spec": {}}))).await;
    waits(world, "made", "ClaimUnavailable", "Kubernetes has yet to make a claim from").await;
    another_team_can_use_the_room(world).await;

    // This world has no controller to make claims from the template.
    for member in ["made-0", "made-1"] {
        let uid = world.get("Pod", member).await["metadata"]["uid"].take();
        let mut claim = device_claim("ResourceClaim", member, json!({}));
        claim["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "v1", "kind": "Pod", "name": member, "uid": uid, "controller": true}]);
        world.create(claim).await;
        let made = json!([{"name": "a", "resourceClaimName": member}]);
        world.patch_status("Pod", member, json!({"status": {"resourceClaimStatuses": made}})).await;
    }
    starts(world, "made", 2).await;
}

#[tokio::test]
async fn the_reason_moves_on_to_the_next_claim_that_is_missing() {
    let (world, tenant) = &start(2).await;
    let volumes = ["data", "logs"].map(|name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}}));
    tenant.create(patient("train").each(|pod| pod.spec(json!({"volumes": volumes})))).await;
    waits(world, "train", "ClaimUnavailable", "PersistentVolumeClaim data").await;
    let [volume, claim] = storage();
    world.apply(volume).await;
    tenant.create(claim).await;
    waits(world, "train", "ClaimUnavailable", "PersistentVolumeClaim logs").await;
}

#[tokio::test]
async fn a_muster_that_may_not_read_claims_leaves_them_to_kube_scheduler() {
    let world = &mut World::setup().without_controllers().with_proxy().start().await;
    world.kill_muster();
    let claims = requests("*", "*").when(|seen| seen.resource.contains("claim"));
    let forbidden = world.proxy().fail(claims, 403);
    world.restart_muster().await;
    world.add_node("node", node().gpus(4)).await;
    world.apply(storage().to_vec()).await;
    world.apply(reader("train")).await;
    starts(world, "train", 2).await;

    world.apply(patient("late").each(|pod| with_claim(pod, "absent"))).await;
    waits(world, "late", "Starting", "room is held").await;
    forbidden.lift();
    waits(world, "late", "ClaimUnavailable", "PersistentVolumeClaim absent").await;
}
