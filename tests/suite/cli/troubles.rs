//! Gangs that restart, nodes that are avoided, and members that are bound and do not run, on snapshot files.

use muster::k8s::Resource;
use muster::snapshot::{Object, Snapshot};

use super::history::column;
use super::offline::{NOW, cluster, objects};
use super::quota::owned;
use super::*;

fn recorded(phase: &str, reason: &str, message: &str) -> Value {
    json!({"phase": phase, "conditions": [{"type": "Scheduled", "status": "False", "reason": reason, "message": message}]})
}

#[test]
fn a_job_whose_pods_have_all_failed_stays_listed_as_restarting() {
    let crashed = gang("crashed", 2).gpus_each(4);
    let mut group = crashed.pod_group();
    group["status"] = recorded("Failed", "Restarting", "its members stopped, and 0 of 2 have been made again");
    let failed = |index| crashed.member(index).on_node("gpu-0").merge(json!({"status": {"phase": "Failed"}})).json();
    let pods = (0..2).map(|index| owned(failed(index), "Job", "crashed", 2));
    let offline = cluster(vec![vec![crashed.job(), group], pods.collect()]);
    offline.run("queue").says(0, &["Waiting", "crashed default 2 - 0s Restarting"]);
    for name in ["crashed", "job/crashed"] {
        offline.run(&format!("explain {name}")).says(3, &["waits: Restarting its members stopped", "first in line"]);
    }
    offline.what_if(gang("next", 1), "").says(0, &["places are kept for the restart of default/crashed"]);
}

#[test]
fn a_gang_that_waits_for_an_avoided_node_is_not_told_that_it_could_start() {
    let mut shunned = objects(gang("shunned", 2).gpus_each(4));
    shunned[0]["status"] = recorded("Pending", "NodeAvoided", "1 avoided for a while, as the kubelet rejected a pod");
    let answer = cluster(vec![shunned]).run("explain shunned");
    answer.says(3, &["waits: NodeAvoided", "the kubelet rejected a pod", "tries an avoided node again by itself"]);
    assert!(!answer.out.contains("would let it start"), "{}", answer.out);
}

/// As a kubelet reports it, with `private` wherever it would name an image or a command.
fn container(list: &str, state: Value, last: Value) -> Value {
    let name = if list == "containerStatuses" { "main" } else { "setup" };
    json!({"phase": "Pending", list: [{"name": name, "image": "private", "state": state, "lastState": last}]})
}

#[test]
fn explain_says_why_bound_members_do_not_run_and_the_snapshot_keeps_no_message() {
    let waiting = |reason: &str| json!({"waiting": {"reason": reason, "message": "private"}});
    let ended =
        |code: u8, reason: &str| json!({"terminated": {"exitCode": code, "reason": reason, "message": "private"}});
    let main = |state, last| container("containerStatuses", state, last);
    let init = |state, last| container("initContainerStatuses", state, last);
    let unheard = json!({"phase": "Running", "conditions": [
        {"type": "Ready", "status": "False", "message": "private"}, {"type": "ContainersReady", "status": "True"},
    ]});
    let cases = [
        (
            main(waiting("ImagePullBackOff"), json!({})),
            "ImagePullBackOff container main has an image that cannot be pulled",
        ),
        (main(waiting("CreateContainerConfigError"), json!({})), "CreateContainerConfigError container main cannot be"),
        (
            main(waiting("CrashLoopBackOff"), ended(137, "OOMKilled")),
            "keeps exiting; it last ended with exit code 137 (OOM",
        ),
        (main(waiting("rpc error: private"), json!({})), "Unknown container main cannot start"),
        (
            init(waiting("CrashLoopBackOff"), ended(1, "Error")),
            "Init:CrashLoopBackOff init container setup keeps exiting",
        ),
        (init(ended(2, "Error"), json!({})), "Init:Error init container setup failed with exit code 2"),
        (init(json!({"running": {"startedAt": NOW}}), json!({})), "Init:Running init container setup has not finished"),
        (unheard, "NodeUnreachable node unlisted has stopped reporting"),
        (json!({"phase": "Running"}), "NodeUnreachable node lost has stopped reporting"),
        (main(json!({"running": {"startedAt": NOW}}), ended(1, "Error")), "Bound, but not running"),
    ];
    let (stuck, mut saved) = (gang("stuck", cases.len()), Snapshot::default());
    for (index, (status, words)) in cases.iter().enumerate() {
        let node = ["unlisted", "lost"].into_iter().find(|node| words.contains(node)).unwrap_or("gpu-0");
        let member = stuck.member(index).on_node(node).merge(json!({"status": status}));
        saved.objects.push(Object::new(Resource::POD, &member.json()));
    }
    let file = saved.to_json();
    assert!(!file.contains("private"), "{file}");
    let members = list(&serde_json::from_str::<Value>(&file).unwrap()["items"]).to_vec();
    let lost = node().taint("node.kubernetes.io/unreachable", "", "NoExecute").manifest("lost");
    let offline = cluster(vec![vec![lost, stuck.pod_group()], members]);
    offline.run("explain stuck").says(0, &cases.each_ref().map(|(_, words)| *words));
    assert_eq!(list(&offline.run("explain stuck -o json").json()["notRunning"]).len(), cases.len() - 1);
    let alone = offline.run("explain stuck-0 -o json").json();
    assert_eq!(column(&alone["notRunning"], "/pods"), json!([["stuck-0"]]));
}
