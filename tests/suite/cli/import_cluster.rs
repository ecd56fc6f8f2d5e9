//! `muster import` on a real control plane.

use super::import::{GPU, cluster_queue, group, kai, kueue, local, namespace, site, volcano};
use super::*;

/// A stand-in that keeps whatever it is given.
fn crd(api_version: &str, kind: &str) -> Value {
    let ((group, version), plural) = (api_version.split_once('/').unwrap(), kind.to_lowercase() + "s");
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let annotations = json!({"api-approved.kubernetes.io": "unapproved, for tests"});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}"), "annotations": annotations},
        "spec": {
            "group": group, "scope": if kind == "LocalQueue" { "Namespaced" } else { "Cluster" },
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        },
    })
}

async fn kubectl_apply(world: &World, text: &str) {
    let path = world.cluster.dir().join("applied");
    std::fs::write(&path, text).unwrap();
    world.kubectl(&["apply", "-f", path.to_str().unwrap()]).await;
}

async fn apply_all(world: &World, objects: &[Value]) {
    kubectl_apply(world, &json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()).await;
}

#[tokio::test]
async fn the_cluster_is_read_in_the_versions_that_it_serves_and_is_not_changed() {
    let setup = World::setup().without_muster().without_scheduler().without_controllers().without_crds();
    let world = &setup.with_proxy().start().await;
    let import = async |flags: &str| {
        muster(world, &format!("import --kubeconfig {}{flags}", world.muster_kubeconfig().display())).await
    };
    let nothing = import("").await;
    nothing.says(0, &["found no queues of Kueue, Volcano or KAI"]);
    assert_eq!(nothing.out, "");

    // An older Kueue, whose Cohort is in a version of its own.
    let mut objects = [site(), vec![kueue("Cohort", "lab", json!({"parent": "org"}))]].concat();
    for object in &mut objects {
        let version = if object["kind"] == "Cohort" { "v1alpha1" } else { "v1beta1" };
        object["apiVersion"] = format!("kueue.x-k8s.io/{version}").into();
        if let Some(cohort) = object["spec"].as_object_mut().and_then(|spec| spec.remove("cohortName")) {
            object["spec"]["cohort"] = cohort;
        }
    }
    objects.extend([volcano("batch", json!({"capability": {GPU: 2}})), kai("research", json!({}))]);
    let kinds: std::collections::BTreeSet<_> =
        objects.iter().map(|it| (text(&it["apiVersion"]), text(&it["kind"]))).collect();
    let crds: Vec<Value> = kinds.into_iter().map(|(api_version, kind)| crd(api_version, kind)).collect();
    let namespaces = ["eyes", "ears", "shop"].map(|name| namespace(name, json!({"unit": "lab"})));
    apply_all(world, &[&crds[..], &namespaces].concat()).await;
    world.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]).await;
    apply_all(world, &objects).await;

    let live = import(" -o json").await.json();
    let file = save(world.cluster.dir(), [&objects[..], &namespaces].concat());
    assert_eq!(live, muster(world, &format!("import -o json -f {file}")).await.json());
    let queues: Vec<&str> = list(&live["items"]).iter().filter(|it| it["kind"] == "Queue").map(name_of).collect();
    assert_eq!(queues, ["batch", "org", "lab", "speech", "vision", "research", "web"]);
    assert_eq!(list(&import(" -o json --from volcano").await.json()["items"]).len(), 1);
    assert_eq!(world.proxy().count(requests("write", "*")), 0);

    let _refusal = world.proxy().fail(requests("list", "localqueues"), 403);
    import("").await.says(1, &["cannot list localqueues.kueue.x-k8s.io"]);
}

#[tokio::test]
async fn kubectl_applies_what_is_printed_and_every_queue_is_ready() {
    let world = &World::setup().without_scheduler().without_controllers().start().await;
    // Text that YAML would take for something else.
    let odd = ["y", "on", "No", "true", "null", "012", "0o17", "0x1F", "0b1", "1e3", "1_000", "1.0", "2026-01-01", ""];
    let labels: Value = odd.iter().enumerate().map(|(index, value)| (format!("key-{index}"), *value)).collect();
    let mut eyes = namespace("eyes", json!({"unit": "lab", "off": "n"}));
    eyes["metadata"]["annotations"] = json!({"about": "a: b\n---\nkind: Secret\u{2028}# \u{1b}[2J\n", "at": "12:30"});
    apply_all(world, std::slice::from_ref(&eyes)).await;
    let more = vec![
        eyes.clone(),
        kueue("ResourceFlavor", "1e3", json!({"nodeLabels": labels})),
        cluster_queue("no", &[group(GPU, &[("1e3", 1, None)])], json!({})),
        local("123/main", "no"),
        volcano("batch", json!({"deserved": {"memory": "2G"}, "weight": 2})),
        kai("research", json!({"resources": {"cpu": {"quota": 500, "limit": -1}}})),
    ];
    let import = format!("import -f {}", save(world.cluster.dir(), [site(), more].concat()));
    let json = muster(world, &format!("{import} -o json")).await;
    for printed in [&muster(world, &import).await.out, &json.out] {
        kubectl_apply(world, printed).await;
        for item in list(&json.json()["items"]) {
            let stored = world.get(text(&item["kind"]), name_of(item)).await;
            match text(&item["kind"]) {
                "Namespace" => {
                    let queue = |it: &Value| it["metadata"]["labels"]["muster.dev/queue"].clone();
                    assert_eq!(queue(&stored), queue(item));
                }
                _ => assert_eq!(stored["spec"], item["spec"]),
            }
        }
        let kept = &world.get("Namespace", "eyes").await["metadata"];
        assert_eq!([&kept["labels"]["unit"], &kept["labels"]["off"]], ["lab", "n"]);
        assert!(
            ["about", "at"].iter().all(|key| kept["annotations"][key] == eyes["metadata"]["annotations"][key]),
            "{kept}"
        );
    }
    assert_eq!(world.get("Flavor", "1e3").await["spec"]["nodeLabels"], labels);
    for name in ["lab", "vision", "speech", "web", "no", "batch", "research"] {
        world.wait_for("Queue", name, "is ready", |it| condition(it, "Ready")["status"] == "True").await;
    }
}
