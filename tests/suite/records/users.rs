//! The annotation `muster.dev/user`: who gets it, and that nobody can choose it.

use kube::api::PostParams;
use muster::api::names::USER;
use muster::sandbox::Objects;
use muster::sandbox::loopback::Port;

use super::*;

const ADA: &str = "system:serviceaccount:default:ada";
const EVE: &str = "system:serviceaccount:default:eve";

/// The port must stay claimed for as long as the world lives.
async fn start() -> (World, Port) {
    let port = Port::claim().unwrap();
    let world = crate::webhooks::start(World::setup(), &port).await;
    world.add_node("node", node().gpus(4)).await;
    (world, port)
}

/// The client of a service account that may do anything in `default`.
async fn account(world: &World, namespace: &str, name: &str) -> Objects {
    world.kubectl(&["create", "serviceaccount", name, "--namespace", namespace]).await;
    let subject = format!("--serviceaccount={namespace}:{name}");
    world.kubectl(&["create", "rolebinding", name, "--clusterrole=cluster-admin", &subject]).await;
    let token = world.kubectl(&["create", "token", name, "--namespace", namespace]).await;
    let objects = Objects::new(connect(&world.cluster.kubeconfig_with_token(token.trim()).unwrap()).await);
    world.eventually("the account has its rights", async || objects.get("Pod", "any").await.is_ok()).await;
    objects
}

fn user(object: &Value) -> &str {
    text(&object["metadata"]["annotations"][USER])
}

fn named(name: &str) -> Value {
    json!({"metadata": {"annotations": {USER: name}}})
}

fn merged(mut object: Value, patch: Value) -> Value {
    json_patch::merge(&mut object, &patch);
    object
}

fn owned_by(object: Value, owner: &Value) -> Value {
    let reference = json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name_of(owner),
        "uid": owner["metadata"]["uid"], "controller": true,
    });
    merged(object, json!({"metadata": {"ownerReferences": [reference]}}))
}

fn cron_job(name: &str) -> Value {
    let job = workload("Job", name, 1, pod("p"));
    let spec = json!({"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job["spec"]}});
    json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": name}, "spec": spec})
}

async fn pods_are(world: &World, workload: &str, expected: &str) {
    world.eventually(&format!("{workload} has pods"), async || !pods_of(world, workload).await.is_empty()).await;
    for pod in pods_of(world, workload).await {
        assert_eq!(user(&pod), expected, "{}", name_of(&pod));
    }
}

#[tokio::test]
async fn what_a_controller_makes_belongs_to_whoever_submitted_its_owner() {
    let (world, _port) = &start().await;
    let ada = account(world, "default", "ada").await;
    for kind in ["Job", "StatefulSet", "Deployment"] {
        let name = kind.to_lowercase();
        let stored = ada.create(workload(kind, &name, 2, pod("p"))).await.unwrap().remove(0);
        assert_eq!(user(&stored), ADA);
        assert!(stored["spec"]["template"]["metadata"]["annotations"].is_null(), "{stored}");
        pods_are(world, &name, ADA).await;
    }
    // As its controller would at the next turn of the schedule.
    assert_eq!(user(&ada.create(cron_job("nightly")).await.unwrap()[0]), ADA);
    world.kubectl(&["create", "job", "tonight", "--from=cronjob/nightly"]).await;
    pods_are(world, "nightly", ADA).await;

    let spec = json!({"size": 2, "server": {"image": "none"}});
    let hq = json!({"apiVersion": "flux-framework.org/v1alpha1", "kind": "Hyperqueue", "metadata": {"name": "hq"}, "spec": spec});
    assert_eq!(user(&ada.create(hq).await.unwrap()[0]), ADA);
    assert_eq!(user(&world.wait_for_phase("PodGroup", "hyperqueue-hq", "Running").await), ADA);
    assert_eq!(world.members("hyperqueue-hq").await.iter().map(user).collect::<Vec<_>>(), [ADA; 2]);

    assert_eq!(ada.create(gang("bare", 2)).await.unwrap().iter().map(user).collect::<Vec<_>>(), [ADA; 3]);
    ada.create(gpu_gang("train", 2).annotation_only().each(|pod| pod.run_for("0s")).job()).await.unwrap();
    assert_eq!(only_record(world, "train").await["user"], ADA);
}

#[tokio::test]
async fn nobody_passes_as_another_by_an_annotation_a_template_or_an_owner_reference() {
    let (world, _port) = &start().await;
    let (ada, eve) = (account(world, "default", "ada").await, account(world, "default", "eve").await);
    let create = async |object: Value| eve.create(object).await.unwrap().remove(0);
    assert_eq!(user(&create(pod("forged").annotation(USER, ADA).json()).await), EVE);
    assert_eq!(user(&create(merged(gang("forged", 1).pod_group(), named(ADA))).await), EVE);
    let job = workload("Job", "template", 1, pod("p").annotation(USER, ADA));
    assert_eq!(user(&create(merged(job, named(ADA))).await), EVE);
    pods_are(world, "template", EVE).await;

    let adas = ada.create(vec![workload("Job", "adas", 0, pod("p")), cron_job("nightly")]).await.unwrap();
    assert_eq!(user(&create(owned_by(pod("adopted").json(), &adas[0])).await), EVE);
    create(owned_by(workload("Job", "cuckoo", 1, pod("p")), &adas[1])).await;
    pods_are(world, "cuckoo", EVE).await;

    // The hook is not sent what names another scheduler, until it names Muster.
    let elsewhere = workload("Deployment", "moved", 0, pod("p").scheduler("elsewhere"));
    assert_eq!(user(&create(merged(elsewhere, named(ADA))).await), ADA);
    let moved = json!({"spec": {"replicas": 1, "template": {"spec": {"schedulerName": "muster"}}}});
    assert_eq!(user(&eve.patch("Deployment", "moved", moved).await.unwrap()), EVE);
    pods_are(world, "moved", EVE).await;

    for (kind, name) in [("Pod", "forged"), ("Job", "template"), ("PodGroup", "forged")] {
        for edit in [named(ADA), json!({"metadata": {"annotations": {USER: null}}})] {
            assert_eq!(user(&eve.patch(kind, name, edit.clone()).await.unwrap()), EVE, "{kind} {edit}");
            assert_eq!(user(&eve.patch_status(kind, name, edit.clone()).await.unwrap()), EVE, "{kind} {edit}");
        }
    }

    let disguised = merged(named(ADA), json!({"spec": {"schedulerName": "elsewhere"}}));
    assert_eq!(user(&eve.patch_status("Pod", "forged", disguised).await.unwrap()), EVE);

    world.add_namespace("operators").await;
    let operator = account(world, "operators", "operator").await;
    let made = operator.create(owned_by(pod("made").annotation(USER, ADA).json(), &adas[0])).await.unwrap();
    assert_eq!(user(&made[0]), "");
}

#[tokio::test]
async fn only_a_request_that_names_a_user_needs_muster_and_older_objects_stay_as_they_are() {
    let (world, _port) = &mut start().await;
    let ada = account(world, "default", "ada").await;
    let manifest =
        |name: &str| merged(workload("Deployment", name, 1, pod("p")), json!({"metadata": {"namespace": "default"}}));
    ada.create(manifest("newer")).await.unwrap();
    pods_are(world, "newer", ADA).await;
    ada.create(merged(manifest("rolled"), json!({"spec": {"paused": true}}))).await.unwrap();
    world.kill_muster();
    let refusal = ada.create(pod("forged").annotation(USER, EVE)).await.unwrap_err();
    assert!(format!("{refusal:#}").contains("failed calling webhook"), "{refusal:#}");
    let theirs = pod("theirs").scheduler("default-scheduler").annotation(USER, EVE);
    ada.create(vec![theirs.json(), merged(workload("Job", "theirs", 1, theirs), named(EVE))]).await.unwrap();
    assert_eq!(user(&ada.create(manifest("older")).await.unwrap()[0]), "");
    pods_are(world, "older", "").await;
    ada.patch("Deployment", "rolled", json!({"spec": {"paused": false}})).await.unwrap();
    pods_are(world, "rolled", "").await;

    world.restart_muster().await;
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    let is_called = async || {
        let request = kube::core::Request::new("/api/v1/namespaces/default/pods");
        let request = request.create(&dry_run, pod("probe").json().to_string().into()).unwrap();
        user(&world.cluster.client().request::<Value>(request).await.unwrap()) == "admin"
    };
    world.eventually("the hook answers again", is_called).await;
    for (name, expected) in [("older", ""), ("newer", ADA)] {
        let before = world.get("Deployment", name).await;
        let file = world.cluster.dir().join("manifest.json");
        std::fs::write(&file, manifest(name).to_string()).unwrap();
        for verb in ["replace", "apply"] {
            world.kubectl(&[verb, "-f", file.to_str().unwrap()]).await;
            let after = world.get("Deployment", name).await;
            assert_eq!((user(&after), &after["spec"]), (expected, &before["spec"]), "{verb} {name}");
        }
    }
}
