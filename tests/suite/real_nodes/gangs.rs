//! Gangs of real containers, on kubelets that check for themselves that each pod fits.

use super::rig::deploy;
use super::*;

const KEEP: &str = "example.com/keep";

#[tokio::test]
async fn gangs_take_turns_and_preempt_and_no_kubelet_rejects_a_member() {
    on_real_nodes(async |world, nodes| {
        deploy(world, &["--wait", "--set", "replicas=1"]).await;
        nodes.step("installed");
        jobs_that_each_fill_the_cluster_run_one_after_another(world).await;
        nodes.step("took turns");
        an_urgent_gang_starts_once_its_victims_have_had_their_grace(world).await;
        assert_eq!(rejections(world).await, Vec::<Value>::new());
    })
    .await;
}

/// Of the pod's container, which has ended.
fn ending(pod: &Value) -> &Value {
    &pod["status"]["containerStatuses"][0]["state"]["terminated"]
}

/// When the first container of these pods started, and when the last ended.
fn span(pods: &[Value]) -> (String, String) {
    let times = |key: &'static str| pods.iter().map(move |pod| ending(pod)[key].as_str().unwrap().to_owned());
    (times("startedAt").min().unwrap(), times("finishedAt").max().unwrap())
}

/// Pod by pod, the three would share the four places, and none would be whole.
async fn jobs_that_each_fill_the_cluster_run_one_after_another(world: &World) {
    let names = ["first", "second", "third"];
    for name in names {
        world.apply(gang(name, 4).each(|pod| running(pod, "sleep 1")).gpus_each(2).annotation_only().job()).await;
    }
    let mut spans = Vec::new();
    for name in names {
        world.wait_for("Job", name, "is complete", |job| condition(job, "Complete")["status"] == "True").await;
        let members = world.members(name).await;
        assert_eq!(members.iter().map(phase_of).collect::<Vec<_>>(), ["Succeeded"; 4]);
        spans.push(span(&members));
    }
    spans.sort();
    assert!(spans.windows(2).all(|pair| pair[0].1 <= pair[1].0), "{spans:?}");
}

async fn an_urgent_gang_starts_once_its_victims_have_had_their_grace(world: &World) {
    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 1000});
    world.apply(class).await;
    let victims = gang("victim", 2);
    let victim = |index, on_term: &str| {
        let script = format!("trap '{on_term}' TERM; echo trapped; sleep 2147483647 & wait; wait");
        let pod = running(victims.member(index), &script).gpus(4).spec(json!({"terminationGracePeriodSeconds": 6}));
        pod.merge(json!({"metadata": {"finalizers": [KEEP]}})).json()
    };
    world.apply(vec![victims.pod_group(), victim(0, "sleep 2; exit 0"), victim(1, ":")]).await;
    world.wait_for_phase("PodGroup", "victim", "Running").await;
    for pod in ["victim-0", "victim-1"] {
        world.eventually("it handles TERM", async || world.kubectl(&["logs", pod]).await.contains("trapped")).await;
    }

    world.apply(gang("urgent", 2).each(|pod| running(pod, "true").priority_class("urgent")).gpus_each(4)).await;
    world.wait_for_phase("PodGroup", "urgent", "Finished").await;
    let victims = world.members("victim").await;
    let codes: Value = victims.iter().map(|pod| ending(pod)["exitCode"].clone()).collect();
    assert_eq!(codes, json!([0, 137]), "one saves its work in time, and the other is killed");
    assert!(victims.iter().all(|pod| condition(pod, "DisruptionTarget")["status"] == "True"));
    let ((_, freed), (started, _)) = (span(&victims), span(&world.members("urgent").await));
    assert!(freed <= started, "the victims ended at {freed}, and the gang started at {started}");
}
