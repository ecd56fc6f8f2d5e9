//! The chart and the bundle on a real API server, from install to uninstall.

use muster::api::names::{GATE, OWN_CRD};

use super::pod::{Replica, launch_muster, service_account};
use super::*;
use crate::devices::{claiming, class_and_template, submit_half_ready, until_allocated};

fn foreign_crd(group: &str, version: &str, kind: &str) -> Value {
    let plural = kind.to_lowercase() + "s";
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        },
    })
}

/// Muster's own pods pass the strictest pod security and are the default scheduler's, while no Muster runs.
async fn its_pods_are_created(world: &World) {
    let pods = async || world.select("Pod", "app.kubernetes.io/name=muster").await;
    world.eventually("both replicas exist", async || pods().await.len() == 2).await;
    for pod in pods().await {
        assert_eq!(pod["spec"]["schedulerName"], "default-scheduler");
        let containers = ["initContainers", "containers"].map(|list| pod["spec"][list].as_array().unwrap());
        assert!(containers.into_iter().flatten().all(|it| it["securityContext"]["readOnlyRootFilesystem"] == true));
    }
}

const OPTIONS: &str =
    "readerRole.enabled=true,serviceMonitor.enabled=true,networkPolicy.enabled=true,extraArgs={--ungated-gangs=0}";

/// A cluster with the chart installed, and no replica running yet.
async fn install() -> World {
    let world = World::setup().without_muster().without_scheduler().without_crds().start().await;
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    world
        .apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}}))
        .await;
    world.apply(foreign_crd("monitoring.coreos.com", "v1", "ServiceMonitor")).await;
    world.apply(foreign_crd("scheduling.x-k8s.io", "v1alpha1", "PodGroup")).await;
    helm(&world, &["install", "muster", CHART, "--set", OPTIONS]).await;
    for crd in muster::api::crds() {
        let established = |crd: &Value| condition(crd, "Established")["status"] == "True";
        world.wait_for("CustomResourceDefinition", &crd.metadata.name.unwrap(), "is established", established).await;
    }

    world
}

/// Adds nodes and runs a replica, until its webhooks are in force.
async fn serve(world: &World) -> Replica {
    world.add_nodes("node", 2, node().gpus(16)).await;
    let replica = Replica::start(world).await;
    let invalid = gang("invalid", 1).spec(json!({"maxScheduleTime": "soon"})).pod_group().to_string();
    let is_refused = async || {
        let path = "/apis/batch.scheduler.tencent.com/v1/namespaces/default/podgroups?dryRun=All";
        let request = http::Request::post(path).header("content-type", "application/json");
        let answer = world.cluster.client().request_text(request.body(invalid.clone().into_bytes()).unwrap()).await;
        answer.is_err_and(|error| error.to_string().contains("maxScheduleTime"))
    };
    world.eventually("the webhooks are in force", is_refused).await;
    replica
}

#[tokio::test]
async fn the_doctor_passes_the_chart_once_a_replica_runs() {
    let world = &install().await;
    its_pods_are_created(world).await;
    diagnose(world, &["--no-probe"]).await.has("webhooks", "error", "no webhooks registered");
    let replica = serve(world).await;
    diagnose(world, &[]).await.is_clean();
    replica.was_never_forbidden();
}

#[tokio::test]
async fn the_reader_role_is_nobodys_and_reads_all_that_a_snapshot_needs() {
    let world = &install().await;
    let replica = serve(world).await;
    assert!(world.list("ClusterRoleBinding").await.iter().all(|it| it["roleRef"]["name"] != "muster-reader"));
    world.kubectl(&["create", "serviceaccount", "reader", "--namespace", NAMESPACE]).await;
    let subject = format!("--serviceaccount={NAMESPACE}:reader");
    world.kubectl(&["create", "clusterrolebinding", "reader", "--clusterrole=muster-reader", &subject]).await;
    let kubeconfig = format!("--kubeconfig={}", service_account(world, "reader").await.display());
    let is_whole = async || {
        let output = world.run_muster(&["snapshot", &kubeconfig]).await;
        output.status.success() && output.stderr.is_empty()
    };
    world.eventually("a reader's snapshot lacks nothing", is_whole).await;

    world.apply(gang("train", 1).pod_group()).await;
    let may = async |verb| world.run_muster(&[verb, "train", "-n", "default", &kubeconfig]).await.status.success();
    assert!(!may("hold").await && !may("cancel").await);
    world.kubectl(&["create", "rolebinding", "editor", "--clusterrole=muster-editor", "-n", "default", &subject]).await;
    world.eventually("an editor may hold and cancel", async || may("hold").await && may("cancel").await).await;
    replica.was_never_forbidden();
}

#[tokio::test]
async fn an_upgrade_keeps_what_muster_has_written_into_the_charts_objects() {
    let world = &install().await;
    let replica = serve(world).await;
    let hooks = world.get("MutatingWebhookConfiguration", "muster-webhooks").await["webhooks"].take();
    helm(world, &["upgrade", "muster", CHART, "--set", OPTIONS, "--set", "replicas=3"]).await;
    assert_eq!(world.get("MutatingWebhookConfiguration", "muster-webhooks").await["webhooks"], hooks);
    replica.was_never_forbidden();
}

#[tokio::test]
async fn an_uninstall_leaves_no_gate_finalizer_or_registration_behind() {
    let world = install().await;
    let mut replica = serve(&world).await;
    for kind in muster::workloads::KINDS.map(|kind| kind.resource.kind) {
        run(&world, kind, "lasting").await;
    }
    let huge = gang("huge", 2).gpus_each(64);
    world.apply(huge.pod_group()).await;
    world.wait_for_phase(POD_GROUP, "huge", "Pending").await;
    let gated = world.create(huge.pods()).await;
    assert_eq!(gated[1]["spec"]["schedulingGates"][0]["name"], GATE);
    assert!(json!(world.list("Pod").await).to_string().contains(muster::api::names::RESULT_FINALIZER));
    replica.was_never_forbidden();
    assert!(replica.muster.stop().await.unwrap().success());
    drop(replica);

    tokio::join!(helm(&world, &["uninstall", "muster"]), run_the_cleanup_job(&world));
    for pod in world.list("Pod").await.iter().filter(|pod| pod["metadata"]["namespace"] == "default") {
        assert!(
            pod["spec"]["schedulingGates"].is_null() && !pod["metadata"]["finalizers"].to_string().contains("muster"),
            "{pod}"
        );
    }
    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration", "ClusterRole", "ClusterRoleBinding"]
    {
        assert_eq!(world.select(kind, "app.kubernetes.io/name=muster").await, Vec::<Value>::new());
    }
    assert!(world.exists(POD_GROUP, "huge").await);
    for lease in ["muster", "muster-kube-scheduler"] {
        assert!(!world.exists("Lease", &format!("{NAMESPACE}/{lease}")).await, "{lease}");
    }
}

const POD_GROUP: &str = "PodGroup.batch.scheduler.tencent.com";

#[tokio::test]
async fn gangs_start_on_the_charts_rights() {
    let world = &install().await;
    let replica = serve(world).await;
    let unnamed = |pod: PodBuilder| pod.spec(json!({"schedulerName": null}));
    world.apply(gang("written", 2).gpus_each(1).each(unnamed)).await;
    world.apply(gang("declared", 2).gpus_each(1).annotation_only().job()).await;
    let theirs = json!({
        "apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "metadata": {"name": "theirs"},
        "spec": {"minMember": 1},
    });
    world.apply(json!([theirs, pod("theirs-0").label("scheduling.x-k8s.io/pod-group", "theirs").json()])).await;
    world.apply(pod("ordinary")).await;
    world.wait_for_phase(POD_GROUP, "written", "Running").await;
    world.wait_for_phase(POD_GROUP, "declared", "Running").await;
    world.wait_for_phase("PodGroup.scheduling.x-k8s.io", "theirs", "Running").await;
    world.wait_for_phase("Pod", "ordinary", "Running").await;
    world.eventually("an event is written", async || !world.events("PodGroup", "written").await.is_empty()).await;
    replica.was_never_forbidden();
}

#[tokio::test]
async fn devices_are_counted_and_freed_on_the_charts_rights() {
    needs_dra();
    let world = &install().await;
    let replica = serve(world).await;
    world.apply([class_and_template(), vec![slice("node-0", 2).json()]].concat()).await;
    submit_half_ready(world, &claiming("stuck", 2, "one").spec(json!({"maxScheduleTime": "1h"}))).await;
    until_allocated(world, "stuck", 1).await;
    world.force_delete("Pod", "stuck-1").await;
    until_allocated(world, "stuck", 0).await;
    world.apply(claiming("next", 2, "one").each(|pod| pod.mounts("data").needs(unbound_claim("data", "")))).await;
    let claim = world.get("PersistentVolumeClaim", "data").await;
    world.apply(volume("data").provisioned_for(&claim)).await;
    world.wait_for_phase(POD_GROUP, "next", "Running").await;
    replica.was_never_forbidden();
}

/// One workload of the kind, with two pods.
fn workload(kind: &str, name: &str) -> Value {
    let replicas = |container: &str| json!({"replicas": 2, "template": {"spec": {"containers": [{"name": container, "image": "none"}]}}});
    let (api_version, spec) = match kind {
        "FLApp" => {
            let spec = json!({"role": "Leader", "peerSpecs": {}, "flReplicaSpecs": {"Worker": replicas("tensorflow")}});
            ("fedlearner.k8s.io/v1alpha1", spec)
        }
        "Hyperqueue" => ("flux-framework.org/v1alpha1", json!({"size": 2, "server": {"command": "true"}})),
        "PyTorchJob" => ("kubeflow.org/v1", json!({"pytorchReplicaSpecs": {"Worker": replicas("pytorch")}})),
        "TFJob" => ("kubeflow.org/v1", json!({"tfReplicaSpecs": {"Worker": replicas("tensorflow")}})),
        other => panic!("this test has no {other}"),
    };
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// Runs a workload of the kind. Returns its name and its PodGroup's.
async fn run(world: &World, kind: &str, stem: &str) -> (String, String) {
    let name = format!("{stem}-{}", kind.to_lowercase());
    let group = format!("{}-{name}", kind.to_lowercase());
    world.apply(workload(kind, &name)).await;
    world.wait_for_phase(POD_GROUP, &group, "Running").await;
    (name, group)
}

#[tokio::test]
async fn a_workload_of_each_kind_runs_on_the_charts_rights() {
    let world = &install().await;
    let replica = serve(world).await;
    for kind in muster::workloads::KINDS.map(|kind| kind.resource.kind) {
        let (brief, group) = run(world, kind, "brief").await;
        for pod in world.members(&group).await {
            let ends = json!({"metadata": {"annotations": {muster::sandbox::kubelet::script::RUN_FOR: "0s"}}});
            // The first to end may have the others deleted.
            world.cluster.objects().patch("Pod", name_of(&pod), ends).await.ok();
        }
        let ended = |it: &Value| {
            it["status"]["appState"] == "FLStateComplete" || condition(it, "Succeeded")["status"] == "True"
        };
        world.wait_for(kind, &brief, "has succeeded", ended).await;
        let record = crate::records::only_record(world, &group).await;
        assert_eq!([&record["outcome"], &record["user"], &record["workload"]["kind"]], ["Succeeded", "admin", kind]);
    }
    replica.was_never_forbidden();
}

/// The gang looks like a commit that was cut short long ago, and whose other member never came.
#[tokio::test]
async fn a_broken_gang_is_released_on_the_charts_rights() {
    let world = &install().await;
    let gang = gang("broken", 2);
    let group = world.apply(gang.pod_group()).await.remove(0);
    let stamp = format!("{}/1000", group["metadata"]["uid"].as_str().unwrap());
    // The webhooks would refuse such a pod, so it comes first.
    world.create(gang.member(0).on_node("node-0").annotation(muster::api::names::ATTEMPT, &stamp)).await;
    let replica = serve(world).await;
    world.wait_until_gone("Pod", "broken-0").await;
    let released = async || world.events("Pod", "broken-0").await.iter().any(|it| it["reason"] == "GangReleased");
    world.eventually("it was Muster that deleted the pod", released).await;
    replica.was_never_forbidden();
}

async fn run_the_cleanup_job(world: &World) {
    let pods = async || world.select("Pod", "job-name=muster-cleanup").await;
    world.eventually("the hook's pod exists", async || !pods().await.is_empty()).await;
    let pod = pods().await.remove(0);
    let kubeconfig = service_account(world, pod["spec"]["serviceAccountName"].as_str().unwrap()).await;
    let launch = launch_muster(world, strings(&pod["spec"]["containers"][0]["args"]));
    let mut process = launch.env("KUBECONFIG", kubeconfig).start().unwrap();
    assert!(process.exit().await.unwrap().success(), "{}", process.log());
    world
        .patch_status("Pod", &format!("{NAMESPACE}/{}", name_of(&pod)), json!({"status": {"phase": "Succeeded"}}))
        .await;
}

const THEIR_CRD: &str = "hyperqueues.flux-framework.org";

fn bare() -> Setup {
    World::setup().without_muster().without_scheduler().without_crds().without_kubelet()
}

#[tokio::test]
async fn the_bundle_runs_and_leaves_another_operators_crd_alone() {
    let world = bare().start().await;
    let theirs = world.apply(foreign_crd("flux-framework.org", "v1alpha1", "Hyperqueue")).await.remove(0);
    let is_untouched = async || {
        let now = world.get("CustomResourceDefinition", THEIR_CRD).await;
        now["spec"] == theirs["spec"] && now["metadata"]["labels"][OWN_CRD].is_null()
    };

    let bundle = format!("{MANIFESTS}/muster.yaml");
    world.kubectl(&["apply", "-f", &bundle]).await;
    its_pods_are_created(&world).await;
    world.add_nodes("node", 1, node()).await;
    let replica = Replica::start(&world).await;
    world.apply(gang("train", 2)).await;
    world.eventually("the gang is bound", async || world.bound("train").await == 2).await;
    replica.was_never_forbidden();
    drop(replica);
    world.kubectl(&["delete", "--wait=false", "-f", &bundle]).await;
    assert!(is_untouched().await && !world.exists("MutatingWebhookConfiguration", "muster-webhooks").await);
}

#[tokio::test]
async fn without_nominations_the_chart_has_every_node_offered() {
    let world = bare().without_controllers().start().await;
    for (flag, share) in [("--no-nominations", 100), ("--no-direct-binding", 10)] {
        let rendered = helm(&world, &["template", "muster", CHART, "--set", &format!("extraArgs={{{flag}}}")]).await;
        assert!(rendered.contains(&format!("percentageOfNodesToScore: {share}\n")), "{flag}");
    }
}

#[tokio::test]
async fn the_chart_leaves_out_a_crd_that_another_operator_has_installed() {
    let world = bare().without_controllers().start().await;
    world.apply(foreign_crd("flux-framework.org", "v1alpha1", "Hyperqueue")).await;
    let args = ["template", "muster", CHART, "--dry-run=server"];
    let rendered = helm(&world, &args).await;
    assert!(!rendered.contains(THEIR_CRD) && rendered.contains("flapps.fedlearner.k8s.io"));
}
