//! Lost nodes, null values and priority classes, for every kind.

use serde_json::{Value, json};

use super::losses::Heard;
use super::sim::{Sim, bad_fields, merged};
use crate::api::names::PRIORITY_CLASS;
use crate::workloads::adapter::WorkloadKind;
use crate::workloads::kubeflow::{PYTORCH, TENSORFLOW};
use crate::workloads::{flapp, hyperqueue};

fn workers(main: &str, policy: &str) -> Value {
    let template = json!({"spec": {"containers": [{"name": main, "image": "i"}]}});
    json!({"Worker": {"replicas": 2, "restartPolicy": policy, "template": template}})
}

fn torch(policy: &str) -> Value {
    json!({"pytorchReplicaSpecs": workers("pytorch", policy), "runPolicy": {"backoffLimit": 0}})
}

/// Workloads of two pods that end at the first failure of the first.
fn intolerant() -> [(&'static WorkloadKind, Value); 6] {
    [
        (&PYTORCH, torch("OnFailure")),
        (&PYTORCH, torch("ExitCode")),
        (&TENSORFLOW, json!({"tfReplicaSpecs": workers("tensorflow", "Never")})),
        (&TENSORFLOW, json!({"tfReplicaSpecs": workers("tensorflow", "Always"), "runPolicy": {"backoffLimit": 0}})),
        (&flapp::KIND, json!({"role": "Leader", "peerSpecs": {}, "flReplicaSpecs": workers("c", "Never")})),
        (&hyperqueue::KIND, json!({"size": 2, "server": {"command": "true"}})),
    ]
}

/// Runs a story on each, given the names of its two pods.
fn for_each_kind(story: impl Fn(&mut Sim, &str, &str)) {
    for (kind, spec) in intolerant() {
        println!("{} {spec}", kind.resource.kind);
        let mut sim = Sim::running(kind, spec);
        let [first, second] = [0, 1].map(|index| sim.names()[index].to_owned());
        story(&mut sim, &first, &second);
    }
}

#[track_caller]
fn runs_whole_at_no_cost(sim: &mut Sim) {
    sim.wait(35);
    sim.start_pods();
    assert_eq!((sim.ending(), sim.record.failures, sim.record.restarts), ("", 0, 0));
    let runs = |pod: &&Value| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null();
    assert_eq!(sim.pods.values().filter(runs).count(), 2, "{:?}", sim.names());
    assert!(sim.record.running_since.is_some());
}

const LOSSES: [fn(&mut Sim, &str); 7] = [
    Sim::reboot_node_of,
    |sim, pod| sim.fail_with(pod, "Terminated", "Pod was terminated in response to imminent node shutdown."),
    |sim, pod| sim.fail_with(pod, "OutOfcpu", "Pod was rejected: Node didn't have enough resource"),
    |sim, pod| sim.fail_with(pod, "UnexpectedAdmissionError", "Pod was rejected: no healthy devices"),
    |sim, pod| sim.fail_with(pod, "TopologyAffinityError", "Pod was rejected: Resources cannot be allocated"),
    |sim, pod| sim.evict(pod, "DeletionByTaintManager", 30),
    Sim::mark_unreachable,
];

#[test]
fn no_loss_of_a_node_is_a_failure_whether_the_survivor_aborts_after_it_is_known_or_before() {
    for lose in LOSSES {
        for_each_kind(|sim, survivor, lost| {
            lose(sim, lost);
            sim.crash(survivor);
            runs_whole_at_no_cost(sim);
        });
        for_each_kind(|sim, survivor, lost| {
            sim.nodes.insert(lost.to_owned(), Heard::Nothing);
            sim.crash(survivor);
            sim.wait(20);
            lose(sim, lost);
            sim.nodes.clear();
            runs_whole_at_no_cost(sim);
        });
    }
}

#[test]
fn a_crash_counts_once_the_other_nodes_are_heard_from_and_not_if_one_is_lost() {
    for heard in [Heard::Alive, Heard::Lost] {
        for_each_kind(|sim, crashing, peer| {
            sim.nodes.insert(peer.to_owned(), Heard::Nothing);
            sim.crash(crashing);
            assert_eq!(sim.ending(), "");
            sim.nodes.insert(peer.to_owned(), heard);
            sim.settle();
            match heard {
                Heard::Lost => runs_whole_at_no_cost(sim),
                _ => assert_ne!(sim.ending(), ""),
            }
        });
    }
}

#[test]
fn a_crash_that_costs_nothing_waits_for_no_node() {
    let mut sim = Sim::running(&PYTORCH, merged(torch("ExitCode"), json!({"runPolicy": null})));
    sim.nodes.insert("a-worker-1".to_owned(), Heard::Nothing);
    sim.exit("a-worker-0", 134);
    assert_eq!((sim.record.failures, sim.names()), (1, vec!["a-worker-1"]));
}

#[test]
fn a_survivor_may_abort_once_after_the_replacement_has_started_but_not_hours_later() {
    for_each_kind(|sim, survivor, lost| {
        sim.reboot_node_of(lost);
        runs_whole_at_no_cost(sim);
        sim.wait(30 * 60);
        sim.crash(survivor);
        runs_whole_at_no_cost(sim);
        let successor = sim.names()[0].to_owned();
        sim.crash(&successor);
        assert_ne!(sim.ending(), "");
    });
    for_each_kind(|sim, survivor, lost| {
        sim.reboot_node_of(lost);
        runs_whole_at_no_cost(sim);
        sim.wait(3600);
        sim.crash(survivor);
        assert_ne!(sim.ending(), "");
    });
}

#[test]
fn an_unreachable_member_is_left_alone_while_its_peers_carry_on() {
    for_each_kind(|sim, _, lost| {
        sim.mark_unreachable(lost);
        sim.wait(200);
        assert_eq!((&sim.pods[lost]["status"]["phase"], sim.record.requeues), (&json!("Running"), 0));
    });
}

#[test]
fn a_pod_is_deleted_by_force_only_on_a_lost_node_and_after_its_grace_period() {
    for (reason, is_forced) in [("DeletionByTaintManager", true), ("EvictionByEvictionAPI", false)] {
        let mut sim = Sim::running(&PYTORCH, torch("Never"));
        let is_replaced = |sim: &Sim| sim.pods["a-worker-1"]["status"].is_null();
        sim.evict("a-worker-1", reason, 30);
        sim.wait(34);
        assert!(!is_replaced(&sim));
        sim.wait(1);
        assert_eq!(is_replaced(&sim), is_forced);
    }
}

#[test]
fn a_result_that_came_before_a_reboot_stands() {
    for (code, ending) in [(0, "Succeeded"), (1, "PodFailed")] {
        let mut sim = Sim::running(&TENSORFLOW, json!({"tfReplicaSpecs": workers("tensorflow", "Never")}));
        let main = json!({"name": "tensorflow", "state": {"terminated": {"exitCode": code}}});
        let sidecar = json!({"name": "side", "state": {"terminated": {"exitCode": 255, "reason": "Unknown"}}});
        sim.set_status("a-worker-0", json!({"phase": "Failed", "containerStatuses": [main, sidecar]}));
        assert_eq!(sim.ending(), ending);
    }
}

fn classes(sim: &Sim) -> Vec<&str> {
    sim.pods.values().map(|pod| pod["spec"]["priorityClassName"].as_str().unwrap_or_default()).collect()
}

fn label(sim: &mut Sim, class: Option<&str>) {
    sim.workload.metadata.labels = class.map(|class| [(PRIORITY_CLASS.to_owned(), class.to_owned())].into());
    sim.settle();
}

#[test]
fn pods_follow_the_priority_class_until_they_are_bound() {
    for (kind, spec) in intolerant() {
        let mut sim = Sim::new(kind, spec);
        for class in [Some("high"), None, Some("low")] {
            label(&mut sim, class);
            assert_eq!(classes(&sim), [class.unwrap_or_default(); 2]);
        }
        sim.start_pods();
        label(&mut sim, Some("high"));
        assert_eq!((classes(&sim), sim.record.requeues, sim.record.failures), (vec!["low"; 2], 0, 0));
    }
}

#[test]
fn a_template_overrules_the_label_and_the_label_the_scheduling_policy() {
    let policy = json!({"runPolicy": {"schedulingPolicy": {"priorityClass": "policy"}}});
    let mut sim = Sim::new(&PYTORCH, merged(torch("Never"), policy));
    assert_eq!(classes(&sim), ["policy"; 2]);
    label(&mut sim, Some("label"));
    assert_eq!(classes(&sim), ["label"; 2]);
    sim.workload.spec["pytorchReplicaSpecs"]["Worker"]["template"]["spec"]["priorityClassName"] = "own".into();
    sim.settle();
    assert_eq!(classes(&sim), ["own"; 2]);
}

#[test]
fn a_class_that_admission_gave_a_pod_is_no_reason_to_replace_it() {
    for asked in [None, Some("high")] {
        let mut sim = Sim::new(&PYTORCH, torch("Never"));
        label(&mut sim, asked);
        sim.pods.values_mut().for_each(|pod| pod["spec"]["priorityClassName"] = "imposed".into());
        sim.settle();
        assert_eq!(classes(&sim), ["imposed"; 2]);
    }
}

#[test]
fn a_key_with_no_value_is_absent_and_a_list_item_with_none_is_refused() {
    let with = |container: Value, more: Value| {
        let mut spec = torch("Never");
        spec["pytorchReplicaSpecs"]["Worker"]["template"] = more;
        spec["pytorchReplicaSpecs"]["Worker"]["template"]["spec"]["containers"] = json!([container]);
        spec
    };
    let resources = json!({"limits": {"cpu": null, "memory": "1Gi"}, "requests": null});
    let container =
        json!({"name": "pytorch", "image": "i", "resources": resources, "env": [{"name": "A", "value": null}]});
    let more = json!({"metadata": {"labels": {"a": null}, "annotations": null}, "spec": {"nodeSelector": {"b": null}}});
    let sim = Sim::new(&PYTORCH, with(container, more));
    let pod = &sim.pods["a-worker-0"];
    assert_eq!(pod["spec"]["containers"][0]["resources"], json!({"limits": {"memory": "1Gi"}}));
    assert_eq!((&pod["spec"]["nodeSelector"], pod["metadata"]["labels"].get("a")), (&json!({}), None));

    let spec = with(json!({"name": "pytorch", "image": "i", "args": [null]}), json!({}));
    let field = "spec.pytorchReplicaSpecs.Worker.template.spec.containers[0].args[0]";
    assert_eq!(bad_fields(&PYTORCH, "a", spec), [field]);
}
