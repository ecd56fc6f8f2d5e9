//! What the commands read of a cluster with Flavors and users, and of one where they cannot.

use super::offline::objects;
use super::quota::{QUEUE, flavor};
use super::*;

const GPU: &str = "nvidia.com/gpu";

/// Every right to read but that on Flavors and CronJobs.
const READER: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: earlier-reader}
rules:
  - {apiGroups: ['', apps, scheduling.k8s.io, batch.scheduler.tencent.com], resources: ['*'], verbs: [list]}
  - {apiGroups: [muster.dev], resources: [queues], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: earlier-reader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: earlier-reader}
subjects: [{kind: ServiceAccount, name: reader, namespace: default}]
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: reader, namespace: default}}
";

#[tokio::test]
async fn flavors_and_users_are_read_where_they_can_be() {
    let world = &World::setup().without_muster().without_scheduler().without_controllers().start().await;
    let dir = world.cluster.dir();
    world.add_node("a", node().gpus(8).label("model", "a100")).await;
    world.apply(READER).await;
    let token = world.kubectl(&["create", "token", "reader", "--namespace", "default"]).await;
    let config = world.cluster.kubeconfig_with_token(token.trim()).unwrap();
    let reader = async |line: &str| muster(world, &format!("{line} --kubeconfig {}", config.display())).await;
    let template = json!({"spec": {"template": pod("private").spec(json!({"hostname": "private"})).template()}});
    let cron = json!({
        "apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "nightly", "labels": {QUEUE: "team"}},
        "spec": {"schedule": "@daily", "suspend": true, "jobTemplate": template},
    });
    let by_user = json!({"perUserLimit": {GPU: 4}});
    let known = pod("known").gpus(2).label(QUEUE, "team").annotation("muster.dev/user", "ada");
    world
        .apply([vec![flavor("a100", json!({"model": "a100"})), queue("team", by_user), cron], objects(known)].concat())
        .await;

    // Without quota on a Flavor, the answer does without them.
    let ask = format!("what-if -f {}", save(dir, pod("new").gpus(1).label(QUEUE, "team")));
    world.eventually("the role is in force", async || reader(&ask).await.code == 0).await;
    reader(&ask).await.says(0, &["for system:serviceaccount:default:reader", "flavors.muster.dev", "cronjobs.batch"]);

    world.apply(queue("team", json!({"flavors": {"a100": {"limit": {GPU: 1}}}}))).await;
    reader(&ask).await.says(1, &["what-if needs the whole cluster", "flavors.muster.dev"]);
    reader("queue").await.says(0, &["pod/known team 1 pod nvidia.com/gpu=2", "Unschedulable", "flavors.muster.dev"]);
    let snapshot = muster(world, "snapshot").await.out;
    assert!(snapshot.contains("\"nightly\"") && !snapshot.contains("private"), "{snapshot}");
    std::fs::write(dir.join("snapshot.json"), snapshot).unwrap();
    for source in [String::new(), format!(" --snapshot {}", dir.join("snapshot.json").display())] {
        let words = ["1 pod/known team 1 pod", "QuotaExceeded", "of its limit of 1 on Flavor a100"];
        muster(world, &format!("queue -o wide{source}")).await.says(0, &words);
    }

    world.kubectl(&["delete", "crd", "flavors.muster.dev"]).await;
    let without = muster(world, "snapshot").await;
    assert!(without.code == 0 && without.err.is_empty() && !without.out.contains("\"Flavor\""), "{}", without.err);
    muster(world, &ask).await.says(0, &["would start now"]);
}
