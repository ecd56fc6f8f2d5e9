//! What the chart renders, without a cluster.

use super::*;

async fn render(version: &str, settings: &str) -> Output {
    try_helm(None, &["template", "muster", CHART, "--kube-version", version, "--set", settings]).await
}

fn find<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind).unwrap_or(&Value::Null)
}

fn pod_spec(objects: &[Value]) -> &Value {
    &find(objects, "Deployment")["spec"]["template"]["spec"]
}

#[tokio::test]
async fn the_bundle_is_what_the_chart_renders() {
    let (rendered, file) = (printed(render("1.34.3", "bundle=true").await), format!("{MANIFESTS}/muster.yaml"));
    if std::env::var_os("MUSTER_UPDATE_BUNDLE").is_some() {
        std::fs::write(&file, &rendered).unwrap();
    }
    // Releases of Helm differ in how they order and space what they print.
    let objects = |text: String| {
        let mut objects = text.documents().unwrap();
        objects.sort_by_key(|object| (object["kind"].to_string(), name_of(object).to_owned()));
        objects
    };
    let same = objects(std::fs::read_to_string(&file).unwrap()) == objects(rendered);
    assert!(same, "{file} is out of date; run `MUSTER_UPDATE_BUNDLE=1 cargo test the_bundle_is`");
}

#[tokio::test]
async fn the_chart_follows_the_cluster_and_the_binary() {
    let objects = printed(render("v1.32.3-eks-4096722", "schedulerName=batch").await).documents().unwrap();
    let image = format!("muster:{}", env!("CARGO_PKG_VERSION"));
    assert_eq!(pod_spec(&objects)["initContainers"][0]["image"], image);
    assert!(pod_spec(&objects)["containers"][0]["image"].as_str().unwrap().ends_with("/kube-scheduler:v1.32.3"));
    let static_pod = yaml(&std::fs::read_to_string(format!("{MANIFESTS}/attached/muster.yaml")).unwrap());
    assert_eq!(static_pod["spec"]["containers"][0]["image"], image);

    let config = muster(&["scheduler-config", "--scheduler-name=batch", "--lease-namespace", NAMESPACE]).await;
    assert_eq!(yaml(find(&objects, "ConfigMap")["data"]["config.yaml"].as_str().unwrap()), yaml(&printed(config)));
}

/// Argo CD, Flux and a copy of the folder do not follow one.
#[test]
fn the_chart_has_no_link() {
    let links = std::process::Command::new("find").args([CHART, "-type", "l"]).output().unwrap();
    assert_eq!(printed(links), "");
}

#[tokio::test]
async fn a_version_with_no_patch_number_gives_a_scheduler_image() {
    for version in ["1.35", "v1.35"] {
        assert!(printed(render(version, "replicas=2").await).contains("/kube-scheduler:v1.35.0\""), "{version}");
    }
}

#[tokio::test]
async fn on_openshift_no_pod_names_a_user_or_a_group() {
    let args = ["template", "muster", CHART, "--kube-version", "1.34.3", "--api-versions", "security.openshift.io/v1"];
    let objects = printed(try_helm(None, &args).await).documents().unwrap();
    let confined = json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
    for kind in ["Deployment", "Job"] {
        let spec = &find(&objects, kind)["spec"]["template"]["spec"];
        assert_eq!(spec["securityContext"], confined);
        assert!(!spec.to_string().contains("65532"), "{spec}");
    }
}

#[tokio::test]
async fn every_port_is_a_value() {
    let ports = "webhooks.port=10250,ports.extender=7001,ports.metrics=7002,ports.dashboard=7003,ports.pairing=7004";
    let features = "pairing.enabled=true,networkPolicy.enabled=true,crds.install=false";
    let objects = printed(render("1.34.3", &format!("{ports},{features}")).await).documents().unwrap();
    let services = objects.iter().filter(|it| it["kind"] == "Service");
    let targets: Value = services.map(|it| it["spec"]["ports"][0]["targetPort"].clone()).collect();
    assert_eq!(targets, json!([7002, 7004, 10250]));
    assert_eq!(find(&objects, "NetworkPolicy")["spec"]["ingress"], json!([{"ports": [{"port": 10250}]}]));
    let text = json!([pod_spec(&objects), find(&objects, "ConfigMap")]).to_string();
    assert!(["8888", "9090", "9091", "8080", "9443"].iter().all(|default| !text.contains(default)), "{text}");
}

/// As with `helm upgrade --reuse-values`, which does not read the new chart's defaults.
#[tokio::test]
async fn values_that_an_earlier_release_lacks_have_their_defaults() {
    let lacking = "ports=null,hostNetwork=null,webhooks.port=null,podSecurityContext=null,cleanup=null";
    assert_eq!(printed(render("1.34.3", lacking).await), printed(render("1.34.3", "replicas=2").await));
}

#[tokio::test]
async fn the_dashboard_is_off_the_scraped_port_unless_asked_for() {
    for (setting, apart) in [("replicas=2", true), ("dashboard.onMetricsPort=true", false)] {
        assert_eq!(printed(render("1.34.3", setting).await).contains("--dashboard-listen=127.0.0.1:9091"), apart);
    }
}

#[tokio::test]
async fn the_cap_on_an_attempt_is_a_value() {
    assert!(printed(render("1.34.3", "maxScheduleTime=1h30m").await).contains("--max-schedule-time=1h30m"));
    assert!(complaint(render("1.34.3", "maxScheduleTime=soon").await).contains("maxScheduleTime"));
}

#[tokio::test]
async fn every_listener_off_loopback_can_take_ipv6() {
    let text = printed(render("1.34.3", "listenAddress=::,pairing.enabled=true").await);
    let objects = text.documents().unwrap();
    let args = strings(&pod_spec(&objects)["initContainers"][0]["args"]);
    for flag in ["--metrics-listen=[::]:9090", "--webhook-listen=[::]:9443", "--pairing-listen=[::]:8080"] {
        assert!(args.iter().any(|arg| arg == flag), "{args:?}");
    }
    assert!(!text.contains("0.0.0.0"));
}

#[tokio::test]
async fn a_feature_that_is_off_gets_no_rights_and_a_mistake_is_named() {
    let text = printed(render("1.34.3", "workloads.enabled=false,webhooks.enabled=false").await);
    let objects = text.documents().unwrap();
    let roles = json!([find(&objects, "ClusterRole"), find(&objects, "Role")]).to_string();
    assert!(roles.contains("pods/binding") && !roles.contains("secrets") && !roles.contains("webhook"), "{roles}");
    assert!(text.contains("--no-workloads"));
    assert!(!text.contains("kind: FLApp") && find(&objects, "MutatingWebhookConfiguration").is_null());

    for (version, settings, words) in [
        ("1.34.3", "replica=3", "replica"),
        ("1.34.3", "workloads.takeOver={MPIJob}", "takeOver"),
        ("1.34.3", "schedulerName=default-scheduler", "attached.user"),
        ("1.34.3", "workloads.enabled=false,pairing.enabled=true", "workloads.enabled"),
        ("1.34.3", "listenAddress=localhost", "listenAddress"),
        ("1.34.3", "webhooks.port=443", "port"),
        ("1.34.3", "webhooks.port=9090", "ports.metrics and webhooks.port are both 9090"),
        ("1.28.0", "replicas=2", "1.29"),
    ] {
        let complaint = complaint(render(version, settings).await);
        assert!(complaint.contains(words), "{settings}: {complaint}");
    }
}
