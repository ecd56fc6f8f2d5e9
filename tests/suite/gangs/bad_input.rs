//! Bad objects, which harm only themselves, and bad starts, which end in one line that says what to do.

use std::process::Output;

use muster::api::names::{GROUP, MAX_RUNTIME, MIN_MEMBER};
use muster::sandbox::loopback::Port;

use super::steps::*;
use crate::harness::*;

#[tokio::test]
async fn a_bad_object_holds_only_its_own_pods_also_after_a_restart() {
    let mut world = World::start().await;
    world.add_node("node", node()).await;
    let groups = [
        ("soon", json!({"spec": {"maxScheduleTime": "soon"}}), "spec.maxScheduleTime: \"soon\" is not a duration"),
        ("negative", json!({"spec": {"maxScheduleTime": "-5s"}}), "spec.maxScheduleTime: \"-5s\" is not above zero"),
        ("zero", json!({"spec": {"minMember": 0}}), "spec.minMember: 0 is not at least 1"),
        ("empty", json!({"spec": {"minMember": null}}), "spec.minMember: required"),
        ("hint", json!({"metadata": {"annotations": {MAX_RUNTIME: "1w"}}}), "max-runtime: \"1w\" is not a duration"),
    ];
    let pods = [
        (pod("two").group("a").annotation(MIN_MEMBER, "two"), "min-member: \"two\" is not a whole number"),
        (pod("torn").group("a").annotation(GROUP, "b"), "is \"a\" but the annotation is \"b\""),
        (pod("unnamed").annotation(MIN_MEMBER, "1"), "needs the group's name"),
        (pod("misnamed").annotation(GROUP, "My Job"), "\"My Job\" cannot be the name of a PodGroup"),
    ];
    for (name, patch, _) in &groups {
        world.apply(gang(name, 1).merge(patch.clone())).await;
    }
    world.apply(pods.iter().map(|(pod, _)| pod.json()).collect::<Vec<_>>()).await;
    let mut job = workload("Job", "job", 1, pod("job"));
    job["metadata"]["annotations"] = json!({GROUP: "job", MIN_MEMBER: "-1"});
    world.apply(job).await;
    store_a_wrongly_typed_group(&world).await;

    for round in ["before", "after"] {
        world.apply(gang(round, 2)).await;
        world.wait_for_phase("PodGroup", round, "Running").await;
        for (name, _, fault) in &groups {
            waits(&world, name, "InvalidPodGroup", fault).await;
            is_told(&world, &format!("{name}-0"), fault).await;
        }
        waits(&world, "typed", "InvalidPodGroup", "spec.minMember: invalid type: string \"two\"").await;
        for (pod, fault) in &pods {
            is_told(&world, name_of(&pod.json()), fault).await;
        }
        world.eventually("the Job has its pod", async || pods_of(&world, "job").await.len() == 1).await;
        let fault = "on the pod's workload, muster.dev/min-member: \"-1\" is not a whole number";
        is_told(&world, name_of(&pods_of(&world, "job").await[0]), fault).await;
        let all = world.list("Pod").await;
        let mut bound = all.iter().filter(|pod| node_of(pod).is_some()).map(name_of);
        assert_eq!(bound.find(|name| !name.starts_with("before") && !name.starts_with("after")), None);
        world.restart_muster().await;
    }

    world.patch("PodGroup", "soon", json!({"spec": {"maxScheduleTime": "1m"}})).await;
    world.patch("Pod", "two", json!({"metadata": {"annotations": {MIN_MEMBER: "1"}}})).await;
    for name in ["soon-0", "two"] {
        lands(&world, name).await;
    }
}

/// As a cluster has it that once ran the CRD with no schema.
async fn store_a_wrongly_typed_group(world: &World) {
    const CRD: &str = "podgroups.batch.scheduler.tencent.com";
    let versions = world.get("CustomResourceDefinition", CRD).await["spec"]["versions"].take();
    let mut lax = versions.clone();
    lax[0]["schema"]["openAPIV3Schema"] = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    world.patch("CustomResourceDefinition", CRD, json!({"spec": {"versions": lax}})).await;
    let typed = gang("typed", 1).spec(json!({"minMember": "two"}));
    world.eventually("the schema has gone", async || world.try_apply(&typed).await.is_ok()).await;
    world.patch("CustomResourceDefinition", CRD, json!({"spec": {"versions": versions}})).await;
}

#[track_caller]
fn fails_with_one_line(output: &Output, words: &[&str]) {
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), said.lines().count()), (Some(1), 1), "{said}");
    assert!(words.iter().all(|words| said.contains(words)), "{said}");
}

#[tokio::test]
async fn a_start_that_cannot_work_says_what_to_do() {
    let setup = World::setup().without_controllers().without_crds().without_muster().without_scheduler();
    let mut world = setup.without_kubelet().start().await;
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let ports = [Port::claim().unwrap(), Port::claim().unwrap()];
    let [free, also_free, taken] =
        [ports[0].address(), ports[1].address(), taken.local_addr().unwrap()].map(|it| it.to_string());
    let serve = ["serve", "--listen", &free, "--metrics-listen", &also_free];

    let output = world.run_muster(&["serve", "--listen", &taken, "--metrics-listen", &free]).await;
    fails_with_one_line(&output, &[&taken, "choose another --listen"]);
    let output = world.run_muster(&["serve", "--listen", &free, "--metrics-listen", &taken]).await;
    fails_with_one_line(&output, &[&taken, "choose another --metrics-listen"]);
    fails_with_one_line(&world.run_muster(&serve).await, &["CRD is not installed", "muster crds | kubectl apply"]);

    let absent = world.cluster.dir().join("absent").display().to_string();
    fails_with_one_line(&world.run_muster(&[&serve[..], &["--kubeconfig", &absent]].concat()).await, &[&absent]);
    let stranger = world.cluster.kubeconfig_with_token("expired").unwrap().display().to_string();
    let output = world.run_muster(&[&serve[..], &["--kubeconfig", &stranger]].concat()).await;
    fails_with_one_line(&output, &["Unauthorized", "check the credentials"]);

    world.cluster.kill_api_server();
    fails_with_one_line(&world.run_muster(&serve).await, &["cannot reach the API server at https://", "--kubeconfig"]);
}
