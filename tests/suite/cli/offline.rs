//! The commands on a snapshot file, with no cluster.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::FromRawFd;
use std::process::Command;
use std::ptr::null_mut;

use tempfile::TempDir;

use super::*;
use crate::gangs::steps::{priority_class, with_claim, workload};

pub(super) const NOW: &str = "2026-01-01T00:00:00Z";

pub(super) struct Offline(TempDir);

/// Two nodes of four GPUs, and `more`.
pub(super) fn cluster(more: Vec<Vec<Value>>) -> Offline {
    let nodes = ["gpu-0", "gpu-1"].map(|name| node().gpus(4).label("rack", name).manifest(name));
    let mut items: Vec<Value> = nodes.into_iter().chain(more.concat()).collect();
    for (index, item) in items.iter_mut().enumerate() {
        item["metadata"]["uid"] = format!("uid-{index}").into();
        if item["metadata"]["creationTimestamp"].is_null() {
            item["metadata"]["creationTimestamp"] = NOW.into();
        }
    }
    let dir = TempDir::new().unwrap();
    let file = json!({"apiVersion": "muster.dev/v1", "kind": "Snapshot", "takenAt": NOW, "items": items});
    std::fs::write(dir.path().join("snapshot.json"), file.to_string()).unwrap();
    Offline(dir)
}

pub(super) fn objects(manifest: impl Manifest) -> Vec<Value> {
    manifest.documents().unwrap()
}

/// A gang of one that has four GPUs on this node for an hour.
pub(super) fn running(name: &str, node: &str) -> Vec<Value> {
    objects(hinted(gang(name, 1).gpus_each(4).each(|pod| pod.on_node(node)), "max-runtime", "1h"))
}

impl Offline {
    /// The snapshot's maker could list every PersistentVolumeClaim.
    fn with_all_claims(self) -> Self {
        let path = self.0.path().join("snapshot.json");
        let mut file: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        file["completeClaims"] = json!(["persistentvolumeclaims"]);
        std::fs::write(path, file.to_string()).unwrap();
        self
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(MUSTER);
        command.args(line.split(' ')).args(["--snapshot", "snapshot.json"]).current_dir(self.0.path());
        command
    }

    pub(super) fn run(&self, line: &str) -> Run {
        self.command(line).output().unwrap().into()
    }

    pub(super) fn what_if(&self, manifest: impl Manifest, flags: &str) -> Run {
        save(self.0.path(), manifest);
        self.run(format!("what-if -f job.json {flags}").trim_end())
    }

    pub(super) fn what_if_file(&self, bytes: impl AsRef<[u8]>) -> Run {
        std::fs::write(self.0.path().join("job.yaml"), bytes).unwrap();
        self.run("what-if -f job.yaml")
    }
}

#[test]
fn explain_names_who_has_the_room_and_the_smallest_changes() {
    let spare = node().gpus(4).taint("kept", "yes", "NoSchedule").manifest("spare");
    let train = objects(gang("train", 4).gpus_each(2));
    let offline = cluster(vec![running("first", "gpu-0"), vec![spare, priority_class("high", 10)], train]);
    let answer = offline.run("explain train -o json").json();
    let expected = [
        "tolerate kept=yes:NoSchedule",
        "lower minMember from 4 to 2",
        "ask for 1 nvidia.com/gpu per member instead of 2",
        "add 1 node like gpu-0",
        "use the priority class high",
    ];
    assert_eq!(remedies(&answer), expected);
    let words = [
        "Pod default/train-0 waits: InsufficientResources 2 of 4 members fit",
        "1 node tainted",
        "PodGroup default/first Running nvidia.com/gpu=4 in 1h gpu-0",
        "reserved for default/train",
        "high, which evicts 1 pod",
    ];
    offline.run("explain pod train-0").says(3, &words);
    offline.run("explain pg/first").says(0, &["is not waiting: QuorumBound", "Nodes: gpu-0"]);
    offline.run("explain train -n other").says(1, &["found no PodGroup, workload or pod train", "try -n default"]);
    offline.run("explain team/train").says(1, &["the kinds are podgroup", "use -n"]);
    let rows = ["1 default train default 4 nvidia.com/gpu=8 0s InsufficientResources in 1h", "first default 1/1"];
    offline.run("queue -A").says(0, &rows);
    let yaml: Value = serde_saphyr::from_str(&offline.run("queue -o yaml").out).unwrap();
    assert_eq!(yaml, offline.run("queue -o json").json());
}

#[test]
fn what_has_no_reason_on_record_gets_the_cores() {
    let mut foreign = gang("foreign", 3).pod_group();
    foreign["apiVersion"] = "scheduling.x-k8s.io/v1alpha1".into();
    let member = |index| pod(&format!("foreign-{index}")).gpus(4).label("scheduling.x-k8s.io/pod-group", "foreign");
    let loners = [
        pod("huge").gpus(9),
        pod("theirs").scheduler("another"),
        pod("muddled").annotation("muster.dev/min-member", "many"),
    ];
    let pods = (0..3).map(member).chain(loners).map(|pod| pod.json()).collect();
    let offline = cluster(vec![vec![foreign, gang("idle", 1).job()], pods]);
    offline.run("queue").says(0, &["1 foreign default 3 nvidia.com/gpu=12 0s InsufficientResources"]);
    for (name, words) in [
        ("foreign", "InsufficientResources 2 of 3 members fit"),
        ("huge", "2 nodes short of nvidia.com/gpu"),
        ("theirs", "OtherScheduler pod theirs is under the scheduler another"),
        ("muddled", "InvalidGangDeclaration muster.dev/min-member"),
        ("jobs.batch/idle", "Job default/idle waits: NoPods"),
    ] {
        offline.run(&format!("explain {name}")).says(3, &[words]);
    }
}

#[test]
fn a_failed_gang_waits_only_while_a_member_is_left() {
    let failed = |name: &str, phases: [&str; 2]| {
        let mut objects = objects(gang(name, 2).each(|pod| pod.on_node("gpu-0")));
        let record = json!({"type": "Scheduled", "status": "False", "reason": "WaitingForMembers", "message": "few"});
        objects[0]["status"] = json!({"phase": "Failed", "scheduled": 2, "conditions": [record]});
        objects[1..].iter_mut().zip(phases).for_each(|(pod, phase)| pod["status"] = json!({"phase": phase}));
        objects
    };
    let offline = cluster(vec![failed("over", ["Failed", "Failed"]), failed("lame", ["Failed", "Running"])]);
    offline.run("explain over").says(0, &["is not waiting: Failed"]);
    offline.run("explain lame").says(3, &["waits: WaitingForMembers"]);
    let listing = offline.run("queue -o json").json();
    let listed = list(&listing["waiting"]).iter().chain(list(&listing["running"]));
    assert_eq!(listed.map(|gang| text(&gang["name"])).collect::<Vec<_>>(), ["lame"]);
}

#[test]
fn each_obstacle_has_its_own_remedy() {
    let pair = || gang("pair", 2).gpus_each(4);
    let mut cordoned = node().gpus(4).manifest("resting");
    cordoned["spec"]["unschedulable"] = true.into();
    let limited = vec![queue("team", json!({"limit": {"nvidia.com/gpu": 4}}))];
    let ahead = vec![running("first", "gpu-0"), objects(gang("ahead", 2).gpus_each(4))];
    let selective = pair().each(|pod| pod.spec(json!({"nodeSelector": {"rack": "gpu-0"}})));
    for (more, asked, remedy) in [
        (vec![limited], in_queue(pair(), "team"), "raise the limit of Queue team to 8 nvidia.com/gpu"),
        (vec![vec![cordoned]], gang("three", 3).gpus_each(4), "uncordon resting"),
        (vec![], hinted(pair(), "require-topology", "rack"), "prefer one rack instead of requiring it"),
        (vec![], selective, "remove the node selector and required node affinity"),
        (vec![], pair().spec(json!({"minResources": {"cpu": 99}})), "remove minResources"),
        (vec![], pair().min_member(3).annotation_only(), "lower muster.dev/min-member from 3 to 2"),
        (ahead, gang("small", 1).gpus_each(4), "set muster.dev/max-runtime to 59m or less"),
    ] {
        cluster(more).what_if(asked, "").says(3, &[remedy]);
    }
}

#[test]
fn what_is_missing_is_told_in_the_gangs_own_numbers() {
    let replicas = |count: u32| {
        let main = json!({"name": "pytorch", "image": "none", "resources": {"limits": {"nvidia.com/gpu": 4}}});
        json!({"replicas": count, "template": {"spec": {"containers": [main]}}})
    };
    let mut spec = json!({"pytorchReplicaSpecs": {"Master": replicas(1), "Worker": replicas(2)}});
    spec["pytorchReplicaSpecs"]["Master"]["template"]["spec"]["containers"][0]["resources"]["limits"]["cpu"] = 1.into();
    let job = json!({"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "metadata": {"name": "t"}, "spec": spec});
    let full = cluster(vec![running("a", "gpu-0"), running("b", "gpu-1")]);
    full.what_if(job, "").says(3, &["0 of 3 members fit; short 12 nvidia.com/gpu"]);

    let wide = || gang("wide", 2).gpus_each(8);
    let words = ["one member is larger than any node: it asks for 8 nvidia.com/gpu, and the largest has 4"];
    cluster(vec![]).what_if(wide(), "").says(3, &words);
    cluster(vec![objects(wide())]).run("explain wide").says(3, &words);

    let mut lame = objects(gang("lame", 3).gpus_each(4));
    lame[1]["spec"]["nodeName"] = "gpu-0".into();
    lame[2]["spec"]["nodeName"] = "gpu-1".into();
    let words = ["2 of 3 members are bound, and 0 of 1 more fit; short 4 nvidia.com/gpu"];
    cluster(vec![lame]).run("explain lame").says(3, &words);
}

#[test]
fn nodes_can_be_added_and_drained() {
    let waiting = || cluster(vec![running("first", "gpu-0"), objects(gang("train", 3).gpus_each(4))]);
    waiting().run("what-if --add-nodes 2:gpu-0").says(0, &["default/train now gpu-1, new-0, new-1"]);
    waiting().run("what-if --add-nodes 1:cpu=8,nvidia.com/gpu=8").says(0, &["default/train now gpu-1, new-0"]);
    waiting().run("what-if --add-nodes 1").says(0, &["default/train in 1h"]);
    waiting().run("what-if --add-nodes 1:absent").says(1, &["there is no node absent; the cluster has gpu-0, gpu-1"]);
    waiting().run("what-if --add-nodes two").says(2, &["begin with a count"]);
    waiting().what_if(gang("train", 1).pod_group(), "").says(0, &["would start now", "is taken as changed"]);

    let mut owned = running("first", "gpu-0");
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "first", "uid": "job", "controller": true});
    owned[1]["metadata"]["ownerReferences"] = json!([job]);
    let offline = cluster(vec![owned]);
    offline.run("what-if --drain gpu-0").says(0, &["gpu-1: first-0", "default/first-0 first gpu-0 drained"]);
    offline.run("what-if --drain gpu-0,gpu-1").says(3, &["would wait: NodesTainted", "uncordon gpu-0"]);
}

#[test]
fn pods_are_sized_and_ranked_as_admission_would() {
    let range = json!({"limits": [{"type": "Container", "default": {"cpu": 5}}]});
    let range = json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "a", "namespace": "default"}, "spec": range});
    cluster(vec![vec![range]]).what_if(gang("three", 3), "").says(3, &["2 of 3 members fit; short 5 cpu"]);

    let mut usual = priority_class("usual", 5);
    usual["globalDefault"] = true.into();
    let full = cluster(vec![running("a", "gpu-0"), running("b", "gpu-1"), vec![usual]]);
    full.what_if(gang("one", 1).gpus_each(4), "").says(0, &["would start after evicting 1 pod", "its priority, 5"]);
    let absent = gang("one", 1).each(|pod| pod.priority_class("absent"));
    full.what_if(absent, "").says(1, &["job.json:1: Pod one-0", "no PriorityClass with name absent"]);
    full.what_if(gang("a", 1).gpus_each(4), "").says(0, &["would start now", "deleted and submitted again"]);

    let status = json!({"hard": {"pods": "2"}, "used": {"pods": "0"}});
    let metadata = json!({"name": "few", "namespace": "default"});
    let quota =
        json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {}, "status": status});
    let job = gang("three", 3).annotation_only().job();
    cluster(vec![vec![quota]]).what_if(job, "").says(3, &["ResourceQuotaExceeded", "needs 3 of pods"]);

    let mut ordered = workload("StatefulSet", "ring", 2, gang("ring", 2).annotation_only().member(0));
    ordered["spec"]["podManagementPolicy"] = Value::Null;
    cluster(vec![]).what_if(ordered, "").says(3, &["WorkloadCannotGather", "use Parallel"]);
    let plain = workload("Deployment", "web", 3, pod("web").gpus(4).scheduler("default-scheduler"));
    cluster(vec![]).what_if(plain, "").says(3, &["1 of 3 pods would have no node yet", "under default-scheduler"]);
}

#[test]
fn a_jobs_deadline_lets_it_run_in_a_gap() {
    let offline = cluster(vec![running("first", "gpu-0"), objects(gang("ahead", 2).gpus_each(4))]);
    let mut job = gang("short", 1).gpus_each(4).annotation_only().job();
    for (seconds, code, verdict) in [(600, 0, "would start now"), (7200, 3, "would wait")] {
        job["spec"]["activeDeadlineSeconds"] = seconds.into();
        offline.what_if(&job, "").says(code, &[verdict]);
    }
}

#[test]
fn what_if_says_what_it_cannot_predict() {
    let offline = cluster(vec![]);
    offline.what_if(pod("pinned").gpus(9).on_node("gpu-0"), "").says(1, &["spec.nodeName bypasses scheduling"]);
    let mut job = workload("Job", "plain", 2, pod("plain").spec(json!({"schedulerName": null})));
    assert!(!offline.what_if(&job, "").out.contains("webhooks"));
    job["metadata"]["annotations"] =
        json!({"group.batch.scheduler.tencent.com": "plain", "muster.dev/min-member": "2"});
    offline.what_if(&job, "").says(0, &["where Muster's webhooks run"]);
}

#[test]
fn a_terminal_gets_colour_unless_no_color_is_set() {
    let offline = cluster(vec![running("first", "gpu-0")]);
    for (no_color, coloured) in [("", true), ("1", false)] {
        let (mut ours, mut theirs) = (0, 0);
        // SAFETY: openpty accepts these nulls, and nothing else owns the descriptors that it returns.
        let (screen, terminal) = unsafe {
            assert_eq!(libc::openpty(&mut ours, &mut theirs, null_mut(), null_mut(), null_mut()), 0);
            (File::from_raw_fd(ours), File::from_raw_fd(theirs))
        };
        let mut command = offline.command("explain first");
        assert!(command.env("TERM", "xterm").env("NO_COLOR", no_color).stdout(terminal).status().unwrap().success());
        let verdict = BufReader::new(screen).lines().next().unwrap().unwrap();
        assert!(verdict.contains("QuorumBound") && verdict.contains('\x1b') == coloured, "{verdict:?}");
    }
}

#[test]
fn a_manifest_gives_the_same_answer_however_it_was_saved_or_an_error_with_its_line() {
    let (offline, job) = (cluster(vec![]), include_str!("../../../manifests/examples/annotated-job.yaml"));
    let expected = offline.what_if_file(job);
    expected.says(0, &["PodGroup default/sweep would start now gpu-0: sweep-0, sweep-1, sweep-2, sweep-3"]);
    let powershell = format!("\u{feff}---\n---\n{job}---\n").replace('\n', "\r\n");
    let forms: [Vec<u8>; 3] = [
        powershell.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        job.replace("\"1\"", "1.0")
            .replace("parallelism: 4", "parallelism: &n 4")
            .replace("ions: 4", "ions: *n")
            .into(),
        job.replace("requests:", "limits:").replace("completions: 4", "completions: 4.0").into(),
    ];
    for bytes in forms {
        assert_eq!(offline.what_if_file(bytes).out, expected.out);
    }
    offline.what_if_file(job.replace("\"4\"", "4")).says(0, &["would start now", "kubectl needs quotes around 4"]);
    for (version, kind) in [
        ("autoscaling.x-k8s.io/v1beta1", "ProvisioningRequest"),
        ("kubeflow.org/v1", "MPIJob"),
        ("ray.io/v1alpha1", "RayCluster"),
    ] {
        let with_other = format!("{job}---\napiVersion: {version}\nkind: {kind}\nmetadata:\n  name: other\n");
        offline.what_if_file(with_other).says(0, &["would start now", "other is left out"]);
    }
    for (old, new, words) in [
        ("parallelism: 4", "parallelism: four", "job.yaml:2: Job sweep: spec.parallelism: \"four\""),
        ("cpu: \"1\"", "cpu: 1 core", "job.yaml:2: Job sweep: its pod's spec.containers[0].resources.requests.cpu"),
        ("requests:", "request:", "job.yaml:2: Job sweep: its pod's resources must be"),
        ("\"4\"", "4.10", "metadata.annotations.muster.dev/min-member: put 4.1 in quotes"),
        ("name: sweep", "name: My_Sweep", "job.yaml:2: Job My_Sweep: metadata.name must be"),
        ("batch/v1", "batch/v2", "what-if reads Job of batch/v1"),
        ("kind: Job", "kind: Service", "nothing in the files takes part in scheduling"),
        ("  completions", "\tcompletions", "job.yaml:11: "),
    ] {
        offline.what_if_file(job.replace(old, new)).says(1, &[words]);
    }
}

#[test]
fn it_works_as_a_kubectl_plugin_and_completes() {
    let offline = cluster(vec![]);
    let under = |name: &str, args: &[&str]| -> Run {
        let link = offline.0.path().join(name);
        if !link.exists() {
            std::os::unix::fs::symlink(MUSTER, &link).unwrap();
        }
        Command::new(link).args(args).output().unwrap().into()
    };
    under("kubectl-muster", &["explain"]).says(2, &["Usage: kubectl muster explain"]);
    for (typed, offered) in [
        (&["wh"][..], "what-if\n:4\n"),
        (&["--context=lab", "queue", "--wa"], "--watch\n:4\n"),
        (&["queue", "-o", "j"], "json\n:4\n"),
        (&["what-if", "-f", ""], ":0\n"),
        (&["hi"], "history\n:4\n"),
        (&["-A", "usage", "--by", "u"], "user\n:4\n"),
        (&["history", "-o", "c"], "csv\n:4\n"),
    ] {
        assert_eq!(under("kubectl_complete-muster", typed).out, offered);
    }
    under("muster", &["completion", "bash"]).says(0, &["what-if", "--add-nodes", "complete -F"]);
    offline.run("-A -o csv usage").says(0, &["\"queue\",\"runs\""]);
    offline.run("-n team queue").says(0, &["No gang waits in namespace team."]);
}

#[test]
fn what_if_names_a_missing_claim_only_if_the_snapshot_has_them_all() {
    let train = gang("train", 2).each(|pod| with_claim(pod, "data"));
    cluster(vec![]).what_if(&train, "").says(0, &["would start now"]);
    let offline = cluster(vec![]).with_all_claims();
    offline.what_if(&train, "").says(3, &["ClaimUnavailable", "PersistentVolumeClaim data, which does not exist"]);

    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}});
    let older = json!({"apiVersion": "resource.k8s.io/v1beta1", "kind": "ResourceClaim", "metadata": {"name": "gpu"}});
    offline.what_if([objects(&train), vec![claim, older]].concat(), "").says(0, &["would start now"]);
    let mut set = workload("StatefulSet", "set", 2, gang("set", 2).annotation_only().member(0));
    set["spec"]["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}}]);
    offline.what_if(set, "").says(0, &["PodGroup default/set would start now"]);
}

#[test]
fn a_queues_max_priority_is_listed_and_can_be_tried() {
    let capped = cluster(vec![vec![queue("free", json!({})), queue("team", json!({"maxPriority": 50}))]]);
    capped.run("queue").says(0, &["LIMIT MAX-PRIORITY", "team - - 0 - - 50"]);
    let queues = capped.run("queue -o json").json()["queues"].take();
    assert_eq!([&queues[0]["maxPriority"], &queues[1]["maxPriority"]], [&Value::Null, &json!(50)]);

    let urgent = gang("urgent", 1).gpus_each(4).spec(json!({"priorityClassName": "high"}));
    let objects = [vec![priority_class("high", 100), queue("default", json!({}))], objects(urgent)].concat();
    let full = cluster(vec![running("first", "gpu-0"), running("second", "gpu-1"), objects]);
    assert!(!full.run("queue").out.contains("MAX-PRIORITY"));
    full.what_if(queue("default", json!({"maxPriority": 50})), "").says(0, &["its priority, 50, is above 0"]);
}
