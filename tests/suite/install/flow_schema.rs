//! The API priority of the Leases.

use super::*;

async fn flow_schema(settings: &str) -> Option<Value> {
    let rendered = try_helm(None, &["template", "muster", CHART, "--kube-version", "1.29.0", "--set", settings]).await;
    printed(rendered).documents().unwrap().into_iter().find(|object| object["kind"] == "FlowSchema")
}

#[tokio::test]
async fn the_api_server_gives_only_musters_leases_the_priority_of_leader_election() {
    let setup = World::setup().without_controllers().without_kubelet().without_muster().without_scheduler();
    let world = setup.start().await;
    let uid = async |kind, name| world.get(kind, name).await["metadata"]["uid"].as_str().unwrap().to_owned();
    let level = uid("PriorityLevelConfiguration", "leader-election").await;
    let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/muster");
    for (settings, user) in [("replicas=2", "system:serviceaccount:muster-system:muster"), ("attached.user=it", "it")] {
        world.apply(flow_schema(settings).await.unwrap()).await;
        let is_first = async |path: &str| {
            let request = http::Request::get(path).header("Impersonate-User", user).body(Vec::new().into()).unwrap();
            let answer = world.cluster.client().send(request).await.unwrap();
            answer.headers()["X-Kubernetes-PF-PriorityLevel-UID"] == level
        };
        world.eventually("the Lease has that priority", async || is_first(&leases).await).await;
        assert!(!is_first("/api/v1/pods").await);
    }
    world.delete("FlowSchema", "muster-leader-election").await;
}

#[tokio::test]
async fn the_flow_schema_can_be_left_out() {
    assert_eq!(flow_schema("flowSchema.enabled=false").await, None);
}
