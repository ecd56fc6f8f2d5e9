//! Flavors, users, pods in no gang and members above a quorum, in `queue`, `explain` and `what-if` on snapshot files.

use super::history::{GPU, column};
use super::offline::{cluster, objects};
use super::*;
use crate::gangs::steps::{priority_class, workload};

pub(super) const QUEUE: &str = "muster.dev/queue";
const USER: &str = "muster.dev/user";

/// `a100` is the node `gpu-0`, and `h100` is `gpu-1`.
pub(super) fn flavors() -> Vec<Value> {
    vec![flavor("a100", json!({"rack": "gpu-0"})), flavor("h100", json!({"rack": "gpu-1"}))]
}

pub(super) fn flavor(name: &str, labels: Value) -> Value {
    let spec = json!({"nodeLabels": labels});
    json!({"apiVersion": "muster.dev/v1alpha1", "kind": "Flavor", "metadata": {"name": name}, "spec": spec})
}

fn namespace(queue: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default", "labels": {QUEUE: queue}}})
}

fn team(spec: Value) -> Vec<Value> {
    vec![queue("team", spec)]
}

/// `uid` is the owner's place among the snapshot's items, of which the nodes are the first two.
pub(super) fn owned(mut object: Value, kind: &str, name: &str, uid: usize) -> Value {
    let version = if kind.ends_with("Job") { "batch/v1" } else { "apps/v1" };
    let owner =
        json!({"apiVersion": version, "kind": kind, "name": name, "uid": format!("uid-{uid}"), "controller": true});
    object["metadata"]["ownerReferences"] = json!([owner]);
    object
}

fn labelled(kind: &str, name: &str, replicas: usize) -> Value {
    let mut object = workload(kind, name, replicas, pod(name).gpus(2));
    object["metadata"] = json!({"namespace": "default", "name": name, "labels": {QUEUE: "team"}});
    object
}

/// A gang of one in `team` that has four GPUs on this node.
fn holding(name: &str, node: &str, user: &str) -> Vec<Value> {
    objects(in_queue(gang(name, 1).gpus_each(4).each(|pod| pod.on_node(node).annotation(USER, user)), "team"))
}

#[test]
fn a_deployment_in_no_gang_waits_at_its_limit_in_queue_and_explain() {
    let mut set = owned(labelled("ReplicaSet", "web-1", 4), "Deployment", "web", 2);
    set["metadata"]["labels"] = json!({});
    let replica = |index: usize| {
        let made = json!({"metadata": {"creationTimestamp": format!("2025-12-31T23:59:0{index}Z")}});
        let replica = pod(&format!("web-{index}")).gpus(2).merge(made);
        owned(if index < 2 { replica.on_node("gpu-0") } else { replica }.json(), "ReplicaSet", "web-1", 3)
    };
    let web = [labelled("Deployment", "web", 4), set].into_iter().chain((0..4).map(replica)).collect();
    let offline = cluster(vec![web, team(json!({"limit": {GPU: 4}}))]);
    let rows = [
        "1 deployment/web team 2 pods nvidia.com/gpu=4 58s QuotaExceeded",
        "Running in no gang NAME QUEUE PODS REQUESTS AGE deployment/web team 2 nvidia.com/gpu=4",
    ];
    offline.run("queue").says(0, &rows);
    let words = [
        "Deployment default/web waits: QuotaExceeded asks for 2 nvidia.com/gpu; Queue team uses 4 of its limit of 4",
        "Waiting: 2 pods in no gang, in Queue team, turn 1",
        "Who has the quota (spec.limit of Queue team)",
        "ReplicaSet default/web-1 Running nvidia.com/gpu=4",
        "would start pod web-2 now - raise the limit of Queue team to 6 nvidia.com/gpu",
    ];
    offline.run("explain deployment/web").says(3, &words);
    let (listing, answer) = (offline.run("queue -o json").json(), offline.run("explain deployment/web -o json").json());
    assert_eq!(listing["waitingPods"], json!([answer["waitingPods"]]));
    offline.run("explain web-3").says(3, &["1 pod in no gang, in Queue team, turn 2"]);
    offline.run("explain web-0").says(0, &["It is in Queue team, and in no gang"]);
    offline.run("queue -n other").says(0, &["No gang waits in namespace other."]);
    offline
        .what_if(team(json!({"limit": {GPU: 8}})), "")
        .says(0, &["gangs and pods whose start", "default/web now gpu-1"]);
    // The replicas that waited are older than those that come back, and take the quota.
    offline.run("what-if --drain gpu-0").says(3, &["web-1 would wait: QuotaExceeded", "default/web now gpu-1"]);
}

#[test]
fn a_pod_in_its_namespaces_queue_gets_the_remedies_of_a_gang() {
    let full = [holding("a", "gpu-0", "ada"), holding("b", "gpu-1", "ada")].concat();
    let rest = vec![namespace("team"), priority_class("high", 10), pod("notebook").gpus(2).json()];
    let answer = cluster(vec![full, team(json!({})), rest]).run("explain notebook -o json").json();
    assert_eq!([&answer["reason"], &answer["queue"]], ["InsufficientResources", "team"]);
    assert_eq!(remedies(&answer), ["add 1 node like gpu-0", "use the priority class high"]);
    assert_eq!(column(&answer["remedies"], "/evicts"), json!([0, 1]));
    assert_eq!([&answer["reservation"]["kind"], &answer["reservation"]["name"]], ["Pod", "notebook"]);
}

#[test]
fn members_above_the_quorum_are_listed_explained_and_predicted() {
    let sweep = in_queue(gang("sweep", 5).min_member(1).gpus_each(2), "team");
    let mut begun = objects(&sweep);
    begun[1..3].iter_mut().for_each(|member| member["spec"]["nodeName"] = "gpu-0".into());
    let limited = team(json!({"limit": {GPU: 4}}));
    let offline = cluster(vec![limited.clone(), begun]);
    let listing = offline.run("queue");
    listing.says(0, &["1 sweep team +3 members nvidia.com/gpu=6 0s QuotaExceeded", "sweep team 2/1"]);
    assert!(!listing.out.contains("No gang waits"), "{}", listing.out);
    let words = [
        "is not waiting: QuorumBound",
        "Waiting: 3 members above the quorum, in Queue team, turn 1 QuotaExceeded: asks for 2",
        "PodGroup default/sweep Running nvidia.com/gpu=4",
        "would start pod sweep-2 now - raise the limit of Queue team to 6",
    ];
    offline.run("explain sweep").says(0, &words);
    offline
        .run("explain sweep-4")
        .says(3, &["waits: QuotaExceeded", "1 member above the quorum, in Queue team, turn 3"]);
    let words = ["would start now", "3 of 5 pods would have no node yet", "above the quorum would wait: QuotaExceeded"];
    cluster(vec![limited]).what_if(sweep, "").says(0, &words);
}

#[test]
fn a_limit_on_a_flavor_or_a_user_names_its_holders_and_its_field() {
    let held = [holding("on-a100", "gpu-0", "ada"), holding("on-h100", "gpu-1", "bob")].concat();
    let spare = vec![node().gpus(4).label("rack", "gpu-1").manifest("h100-1")];
    let next = |rack: Value| {
        let member = |pod: PodBuilder| pod.annotation(USER, "bob").spec(json!({"nodeSelector": {"rack": rack}}));
        objects(in_queue(gang("next", 1).gpus_each(4).each(member), "team"))
    };
    let on_h100 = json!({"flavors": {"h100": {"limit": {GPU: 4}}}});
    for (spec, field) in
        [(on_h100.clone(), "spec.flavors.h100.limit"), (json!({"perUserLimit": {GPU: 4}}), "spec.perUserLimit")]
    {
        let offline = cluster(vec![flavors(), team(spec), held.clone(), spare.clone(), next("gpu-1".into())]);
        let answer = offline.run("explain next -o json").json();
        assert_eq!([&answer["reason"], &answer["limit"]["field"]], ["QuotaExceeded", field]);
        assert_eq!(column(&answer["holders"], "/name"), json!(["on-h100"]));
        assert_eq!(remedies(&answer), [format!("raise {field} of Queue team to 8 nvidia.com/gpu")]);
        offline.run("explain on-h100").says(0, &["Flavor: h100"]);
    }
    // It may use either flavor: one is full, and the other at its limit.
    let mut anywhere = next(Value::Null);
    anywhere[1]["spec"]["nodeSelector"] = Value::Null;
    let offline = cluster(vec![flavors(), team(on_h100), held, spare, anywhere]);
    offline.run("explain next").says(3, &["raise spec.flavors.h100.limit of Queue team to 8", "add 1 node like gpu-0"]);
}

#[test]
fn a_gang_that_no_one_flavor_holds_is_told_so() {
    let offline = cluster(vec![flavors(), objects(gang("pair", 2).gpus_each(4))]);
    let words = ["waits: NoFlavorFits", "1 node of another Flavor", "lower minMember from 2 to 1", "add 1 node like"];
    offline.run("explain pair").says(3, &words);
}

#[test]
fn queue_shows_flavors_users_the_guarantee_in_force_and_an_overrun() {
    let quota = json!({"a100": {"guaranteed": {GPU: 2}, "limit": {GPU: 3}}});
    let mut child = queue("team", json!({"parent": "lab", "flavors": quota, "perUserLimit": {GPU: 5}}));
    let message = "nvidia.com/gpu: Queue team uses 4 of its limit of 3 on Flavor a100";
    child["status"] = json!({
        "used": {GPU: "4"}, "flavors": {"a100": {"used": {GPU: "4"}}}, "users": [{"name": "ada", "used": {GPU: "4"}}],
        "userCount": 12, "runningPods": 1, "conditions": [{"type": "OverLimit", "status": "True", "message": message}],
    });
    let offline = cluster(vec![flavors(), vec![queue("lab", json!({})), child]]);
    let rows = [
        "lab - nvidia.com/gpu 0 2 -",
        "lab a100 nvidia.com/gpu 0 2 - team a100 nvidia.com/gpu 4 2 3",
        "team ada nvidia.com/gpu 4 5 Queue team has 12 users",
        &format!("Over the limit {message}"),
    ];
    offline.run("queue").says(0, &rows);
    let queues = offline.run("queue -o json").json()["queues"].take();
    assert_eq!([&queues[0]["guaranteed"], &queues[0]["guaranteedInForce"]], [&json!({}), &json!({GPU: "2"})]);
    assert_eq!(column(&queues, "/overLimit"), json!([null, message]));
    assert_eq!(column(&queues, "/runningPods"), json!([0, 1]));
}

#[test]
fn what_if_takes_flavors_namespaces_and_queues_from_the_files() {
    let offline = cluster(vec![]);
    let quota = json!({"a100": {"limit": {GPU: 4}}, "h100": {"guaranteed": {GPU: 4}}, "absent": {}});
    let site = [flavors(), team(json!({"flavors": quota})), vec![namespace("team")]].concat();
    let files = [site, objects(gang("train", 2).gpus_each(2))].concat();
    let words =
        ["would start now Queue: team Flavor: h100 gpu-1: train-0, train-1", "spec.flavors.absent has no effect"];
    offline.what_if(&files, "").says(0, &words);
    assert_eq!(offline.what_if(&files, "-o json").json()["outcomes"][0]["flavors"], json!(["h100"]));

    let odd = [flavors(), vec![flavor("all", json!({})), flavor("none", json!({"rack": "x"}))]].concat();
    offline.what_if(odd, "").says(0, &["Flavor all would overlap with a100, h100", "Flavor none would select no node"]);
    offline.what_if(flavor("bad", json!({"a b": "c"})), "").says(1, &["Flavor bad: spec.nodeLabels"]);
    offline.what_if(team(json!({"usageHalfLife": "soon"})), "").says(0, &["would be invalid: spec.usageHalfLife"]);
    let cron = json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "nightly"}});
    offline.what_if(cron, "").says(1, &["CronJob nightly is left out"]);
}

#[test]
fn what_if_holds_a_plain_job_at_its_limit_but_not_another_schedulers_pod() {
    let offline = cluster(vec![team(json!({"limit": {GPU: 4}})), vec![namespace("team")]]);
    for kind in ["Job", "Deployment"] {
        let words = [
            &format!("{kind} default/plain would wait: QuotaExceeded"),
            "Turn: 1",
            "1 of 3 pods would have no node yet",
            "start pod plain-2 now: - raise the limit of Queue team to 6",
        ];
        offline.what_if(labelled(kind, "plain", 3), "").says(3, &words);
    }
    let theirs = workload("Job", "theirs", 3, pod("theirs").gpus(2).scheduler("default-scheduler"));
    offline.what_if(theirs, "").says(0, &["would start now Queue: team"]);
}

#[test]
fn what_if_reclaims_from_and_for_pods_in_no_gang() {
    let queues = vec![queue("team", json!({"guaranteed": {GPU: 4}})), queue("guests", json!({}))];
    let borrower = |node: &str| pod(&format!("on-{node}")).gpus(4).label(QUEUE, "guests").on_node(node).json();
    let offline = cluster(vec![queues, vec![borrower("gpu-0"), borrower("gpu-1")]]);
    let asks =
        [objects(in_queue(gang("owed", 1).gpus_each(4), "team")), objects(pod("owed").gpus(4).label(QUEUE, "team"))];
    for asked in asks {
        let answer = offline.what_if(asked, "-o json").json();
        assert_eq!([&answer["outcomes"][0]["starts"], &answer["outcomes"][0]["evicts"]], [&json!(true), &json!(1)]);
        assert_eq!(column(&answer["evictions"], "/podGroup"), json!([null]));
        assert!(text(&answer["evictions"][0]["pod"]).starts_with("on-gpu-"), "{answer}");
    }
}

#[test]
fn what_if_counts_for_the_user_that_it_is_given() {
    let offline = cluster(vec![team(json!({"perUserLimit": {GPU: 4}})), holding("first", "gpu-0", "ada")]);
    let ask = |flags: &str| offline.what_if(in_queue(gang("second", 1).gpus_each(4), "team"), flags);
    ask("--user ada").says(3, &["ada uses 4 of the perUserLimit of 4", "raise spec.perUserLimit of Queue team to 8"]);
    ask("--user bob").says(0, &["would start now Queue: team, for bob"]);
    ask("").says(0, &["who submits is not known, so it counts for namespace:default"]);
    ask("--user=").says(2, &["the name is empty"]);
}

#[test]
fn settings_that_have_no_effect_are_listed() {
    let typo = hinted(gang("typo", 1), "max-run-time", "1h").each(|pod| pod.label(QUEUE, "elsewhere"));
    let files =
        [objects(in_queue(typo, "team")), objects(pod("alone").annotation("muster.dev/max-runtime", "1h"))].concat();
    let of_gang =
        ["did you mean muster.dev/max-runtime?", "the queue name elsewhere has no effect: the gang is in Queue team"];
    let of_pod = ["Settings that have no effect", "it is a hint for a gang, and the pod is in none"];
    cluster(vec![team(json!({}))]).what_if(&files, "").says(0, &[of_gang, of_pod].concat());
    let offline = cluster(vec![team(json!({})), files]);
    offline.run("explain typo").says(0, &of_gang);
    offline.run("explain alone").says(3, &of_pod);
}
