//! A commit that is cut short is finished or released.

use std::time::Duration;

use muster::sandbox::binaries::Choice;

use super::*;

both_ways!(passing_errors_are_retried);
async fn passing_errors_are_retried(setup: Setup) {
    let world = &setup.without_controllers().with_proxy().start().await;
    add_pool(world, "flaky", 3).await;
    let faults = [("flaky-0", 429), ("flaky-1", 503), ("flaky-2", 500)]
        .map(|(pod, status)| world.proxy().fail(bindings(pod).times(2), status));
    world.apply(gang_in("flaky", "flaky", 3)).await;
    until_bound(world, "flaky", 3).await;
    assert_eq!(faults.map(|fault| fault.hits()), [2, 2, 2]);
}

both_ways!(a_binding_whose_answer_is_lost_counts_once);
async fn a_binding_whose_answer_is_lost_counts_once(setup: Setup) {
    let world = &setup.without_controllers().with_proxy().start().await;
    add_pool(world, "unsure", 2).await;
    let fault = world.proxy().fail_reply(bindings("unsure-"), 504);
    world.apply(gang_in("unsure", "unsure", 2)).await;
    world.wait_for_phase("PodGroup", "unsure", "Running").await;
    assert!(fault.hits() >= 2);
    assert_eq!(world.proxy().count(requests("delete", "pods").when(|seen| seen.name.starts_with("unsure-"))), 0);
}

/// Where Muster last tried to bind the pod.
fn target(world: &World, pod: &str) -> String {
    world.proxy().seen(bindings(pod)).pop().unwrap().body["target"]["name"].as_str().unwrap().to_owned()
}

both_ways!(a_member_whose_node_is_taken_goes_elsewhere);
async fn a_member_whose_node_is_taken_goes_elsewhere(setup: Setup) {
    let world = &setup.without_controllers().with_proxy().start().await;
    add_pool(world, "taken", 3).await;
    let fault = half_bind(world, world.proxy(), &gang_in("taken", "taken", 2)).await;
    let planned = target(world, "taken-1");
    world.apply(intruder("taker", &planned)).await;
    world.eventually("the member is sent elsewhere", async || target(world, "taken-1") != planned).await;
    fault.lift();
    until_bound(world, "taken", 2).await;
    assert_ne!(node_of(&world.get("Pod", "taken-1").await), Some(planned.as_str()));
}

both_ways!(a_member_whose_node_is_deleted_goes_elsewhere);
async fn a_member_whose_node_is_deleted_goes_elsewhere(setup: Setup) {
    let world = &setup.without_controllers().with_proxy().start().await;
    add_pool(world, "shrunk", 3).await;
    let fault = half_bind(world, world.proxy(), &gang_in("shrunk", "shrunk", 2)).await;
    let planned = target(world, "shrunk-1");
    world.delete("Node", &planned).await;
    world.eventually("the member is sent elsewhere", async || target(world, "shrunk-1") != planned).await;
    fault.lift();
    until_bound(world, "shrunk", 2).await;
    assert_ne!(node_of(&world.get("Pod", "shrunk-1").await), Some(planned.as_str()));
}

both_ways!(a_gang_that_loses_a_node_and_has_no_other_is_released);
async fn a_gang_that_loses_a_node_and_has_no_other_is_released(setup: Setup) {
    let world = &setup.without_controllers().with_proxy().start().await;
    add_pool(world, "robbed", 2).await;
    let gang = gang_in("robbed", "robbed", 2).spec(json!({"maxScheduleTime": "15s"}));
    let fault = half_bind(world, world.proxy(), &gang).await;
    world.apply(intruder("robber", &target(world, "robbed-1"))).await;
    until_reason(world, "robbed", "InsufficientResources").await;
    fault.lift();
    world.wait_until_gone("Pod", "robbed-0").await;
    assert_eq!(world.bound("robbed").await, 0);
    assert!(world.exists("Pod", "robbed-1").await && world.exists("Pod", "robber").await);
}

both_ways!(a_binding_that_never_passes_releases_the_gang_at_its_deadline);
async fn a_binding_that_never_passes_releases_the_gang_at_its_deadline(setup: Setup) {
    let world = &setup.without_controllers().with_proxy().start().await;
    add_pool(world, "late", 2).await;
    let gang = gang_in("late", "late", 2).spec(json!({"maxScheduleTime": "5s"}));
    world.kubelet().keep_terminating("late-0");
    let fault = half_bind(world, world.proxy(), &gang).await;

    let deleted = |pod: &Value| !pod["metadata"]["deletionTimestamp"].is_null();
    let released = world.wait_for("Pod", "late-0", "is deleted", deleted).await;
    let mark = condition(&released, "DisruptionTarget");
    assert_eq!((&mark["status"], &mark["reason"]), (&json!("True"), &json!("GangReleased")));
    assert!(mark["message"].as_str().unwrap().contains("maxScheduleTime"), "{mark}");
    let deletion = world.proxy().seen(requests("delete", "pods").named("late-0")).remove(0);
    assert_eq!(deletion.body["preconditions"]["uid"], released["metadata"]["uid"]);
    assert!(world.proxy().seen(requests("patch", "pods/status").named("late-0"))[0].at < deletion.at);
    let told = async || world.events("Pod", "late-0").await.iter().any(|event| event["reason"] == "GangReleased");
    world.eventually("an event tells of the release", told).await;

    fault.lift();
    world.kubelet().let_terminate("late-0");
    world.wait_until_gone("Pod", "late-0").await;
    world.apply(gang.member(2)).await;
    until_bound(world, "late", 2).await;
}

/// Denies the Binding of the member with index 1 of the Job `refused`.
fn policy(api_version: &str) -> Value {
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]});
    let check = json!({"expression": "!object.metadata.name.startsWith('refused-1-')", "message": "not this one"});
    json!([
        {
            "apiVersion": api_version, "kind": "ValidatingAdmissionPolicy", "metadata": {"name": "deny"},
            "spec": {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]},
        },
        {
            "apiVersion": api_version, "kind": "ValidatingAdmissionPolicyBinding", "metadata": {"name": "deny"},
            "spec": {"policyName": "deny", "validationActions": ["Deny"]},
        },
    ])
}

both_ways!(a_refused_gang_makes_way_and_only_makes_dry_runs_until_it_would_pass);
async fn a_refused_gang_makes_way_and_only_makes_dry_runs_until_it_would_pass(setup: Setup) {
    // Admission policies are a beta, and off, before Kubernetes 1.30.
    let beta = Choice::from_env().unwrap().kubernetes_version.starts_with("1.29.");
    let version = if beta { "admissionregistration.k8s.io/v1beta1" } else { "admissionregistration.k8s.io/v1" };
    let switches =
        ["--feature-gates=ValidatingAdmissionPolicy=true".into(), format!("--runtime-config={version}=true")];
    let setup = setup.cluster(move |it| it.api_server_args.extend(switches.into_iter().filter(|_| beta)));
    let world = setup.with_proxy().start().await;
    world.apply(policy(version)).await;
    let probe = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "refused-1-probe"}, "target": {"name": "x"}});
    let in_force = async || {
        let request = http::Request::post("/api/v1/namespaces/default/pods/refused-1-probe/binding?dryRun=All");
        let answer = world.cluster.client().request_text(request.body(probe.to_string().into_bytes()).unwrap()).await;
        answer.is_err_and(|error| error.to_string().contains("not this one"))
    };
    world.eventually("the policy is in force", in_force).await;

    let refused = gang_in("all", "refused", 2);
    let mut job = refused.job();
    let ignore = json!({"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]});
    let terms = json!({"completionMode": "Indexed", "backoffLimit": 0, "podFailurePolicy": {"rules": [ignore]}});
    json_patch::merge(&mut job["spec"], &terms);
    world.apply(json!([refused.pod_group(), job])).await;
    until_reason(&world, "refused", "InsufficientResources").await;
    world.apply(gang_in("all", "waiting", 2)).await;
    world.add_node("only", pool_node("all").gpus(2)).await;

    until_bound(&world, "waiting", 2).await;
    // The Job's finalizer keeps a released pod listed for a moment after it has ended.
    until_bound(&world, "refused", 0).await;
    let real = world.proxy().count(bindings("refused-"));
    assert_eq!(world.proxy().count(bindings("refused-1-")), 1);

    for member in ["waiting-0", "waiting-1"] {
        world.delete("Pod", member).await;
    }
    let dry_runs = || world.proxy().count(requests("create", "pods/binding").when(|seen| seen.dry_run));
    world.eventually("the gang makes a dry run", async || dry_runs() > 0).await;
    let group = until_reason(&world, "refused", "BindRefused").await;
    assert!(condition(&group, "Scheduled")["message"].as_str().unwrap().contains("not this one"), "{group}");
    let untouched = async || world.proxy().count(bindings("refused-")) == real;
    world.consistently(Duration::from_secs(2), "no member is bound in vain", untouched).await;

    world.delete("ValidatingAdmissionPolicyBinding", "deny").await;
    world.wait_for_phase("PodGroup", "refused", "Running").await;
    assert_eq!(world.get("Job", "refused").await["status"]["failed"], Value::Null);
}
