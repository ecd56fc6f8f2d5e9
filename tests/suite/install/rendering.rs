//! What the chart renders, without a cluster.

use super::*;

async fn render(version: &str, settings: &str) -> Output {
    try_helm(None, &["template", "muster", CHART, "--kube-version", version, "--set", settings]).await
}

fn find<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind).unwrap_or(&Value::Null)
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
    let containers = &find(&objects, "Deployment")["spec"]["template"]["spec"]["containers"];
    let image = format!("muster:{}", env!("CARGO_PKG_VERSION"));
    assert_eq!(containers[0]["image"], image);
    assert!(containers[1]["image"].as_str().unwrap().ends_with("/kube-scheduler:v1.32.3"));
    let static_pod = yaml(&std::fs::read_to_string(format!("{MANIFESTS}/attached/muster.yaml")).unwrap());
    assert_eq!(static_pod["spec"]["containers"][0]["image"], image);

    let config = muster(&["scheduler-config", "--scheduler-name=batch", "--lease-namespace", NAMESPACE]).await;
    assert_eq!(yaml(find(&objects, "ConfigMap")["data"]["config.yaml"].as_str().unwrap()), yaml(&printed(config)));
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
    let args = strings(&find(&objects, "Deployment")["spec"]["template"]["spec"]["containers"][0]["args"]);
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
        ("1.28.0", "replicas=2", "1.29"),
    ] {
        let complaint = complaint(render(version, settings).await);
        assert!(complaint.contains(words), "{settings}: {complaint}");
    }
}
