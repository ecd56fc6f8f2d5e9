//! `what-if`, `explain`, `history`, snapshots and the dashboard take each kind by its own name.

use futures::future::join_all;
use muster::sandbox::loopback::Port;

use super::manifests::*;
use super::operators::Operator;
use super::*;

pub async fn ask(world: &World, args: &[&str]) -> Value {
    let output = world.run_muster(&[args, &["-o", "json"]].concat()).await;
    let complaint = String::from_utf8_lossy(&output.stderr);
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("muster {args:?}: {complaint}"))
}

pub fn write(world: &World, name: &str, content: &Value) -> String {
    let path = world.cluster.dir().join(name);
    std::fs::write(&path, content.to_string()).unwrap();
    path.to_str().unwrap().to_owned()
}

fn mpi_runtime(name: &str) -> Value {
    let step =
        json!({"template": {"metadata": {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}}});
    let launcher = merged(after(replicated_job(name, "launcher", 1, 1), "node", "Ready"), step);
    let jobs = [replicated_job(name, "node", 1, 1), launcher];
    let spec =
        json!({"mlPolicy": {"mpi": {"runLauncherAsNode": true}}, "template": {"spec": {"replicatedJobs": jobs}}});
    object("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", "mpi", spec)
}

#[tokio::test]
async fn each_kind_is_predicted_explained_and_remembered_by_its_own_name() {
    let port = Port::claim().unwrap();
    let world = &with_auto_gangs(&port).await;
    let secret = json!({"spec": {"sparkConf": {"spark.hadoop.fs.s3a.secret.key": "hunter2"}}});
    let cases = [
        ("job", job("a", 3), json!({})),
        ("jobset", job_set("b", &[replicated_job("b", "workers", 3, 1)]), json!({"workers": 3})),
        ("trainjob", train_job("c", 3), json!({"launcher": 1, "node": 2})),
        ("lws", leader_worker_set("d", 1, 3), json!({"leader": 1, "worker": 2})),
        ("raycluster", ray_cluster("e", 1, 2), json!({"head": 1, "gpu": 2})),
        ("rayjob", ray_job("f", 2), json!({"head": 1, "gpu": 2})),
        ("mpijob", mpi_job("g", 2, "WaitForWorkersReady"), json!({"launcher": 1, "worker": 2})),
        ("sparkapp", merged(spark_application("h", 2), secret), json!({"driver": 1, "executor": 2})),
    ];
    let derived = |object: &Value, parts: &Value, answer: &Value| {
        let found = &answer["derivedFrom"];
        let expected = [&object["kind"], &object["metadata"]["name"], &json!(3), parts];
        assert_eq!(["kind", "name", "minMember", "parts"].map(|key| &found[key]), expected, "{answer}");
    };
    let names = || cases.iter().map(|(_, object, _)| name_of(object));
    join_all(names().flat_map(|name| [0, 1].map(|index| add_slot(world, name, index, 0)))).await;
    world.wait_for("Queue", "default", "has the flags", |queue| queue["status"]["server"]["autoGangs"] == true).await;
    let all = cases.iter().map(|(_, object, _)| object.clone()).chain([mpi_runtime("c")]);
    let file = write(world, "all.json", &json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(all)}));
    let more = Vec::from_iter(names().map(|name| format!("--add-nodes=1:{name}-0")));
    for (more, starts) in [(&[][..], false), (&more[..], true)] {
        let args = Vec::from_iter(["what-if", "-f", &file].into_iter().chain(more.iter().map(String::as_str)));
        let answer = ask(world, &args).await;
        assert_eq!(answer["outcomes"].as_array().unwrap().len(), cases.len(), "{answer}");
        for (index, (_, object, parts)) in cases.iter().enumerate() {
            derived(object, parts, &answer["outcomes"][index]);
            assert_eq!(answer["outcomes"][index]["starts"], starts, "{}", answer["outcomes"][index]);
        }
    }

    let operators = join_all(cases.iter().map(|(_, object, _)| Operator::submit(world, object.clone()))).await;
    join_all(operators.iter().map(|operator| operator.until_groups(1, "lack room", lacks_room))).await;
    let snapshot = ask(world, &["snapshot"]).await;
    assert!(!snapshot.to_string().contains("hunter2"));
    let snapshot = write(world, "snapshot.json", &snapshot);
    for (spelled, object, parts) in &cases {
        let wanted = format!("{spelled}/{}", name_of(object));
        let answer = ask(world, &["explain", &wanted, "--snapshot", &snapshot]).await;
        derived(object, parts, &answer);
        assert!(answer["waiting"] == true && answer["remedies"][0].is_object(), "{answer}");
    }
    let (_, page) = world.operations("/?q=trainjob/c").await;
    assert!(page.contains("TrainJob c") && !page.contains("RayJob f"), "{page}");

    join_all(names().map(|name| add_slot(world, name, 2, 0))).await;
    join_all(operators.iter().map(|operator| operator.until_running(3, &[]))).await;
    let runs =
        async |spelled: &str, name: &str| ask(world, &["history", &format!("{spelled}/{name}")]).await["runs"].take();
    for (spelled, object, _) in &cases {
        assert_eq!(runs(spelled, name_of(object)).await[0]["outcome"], "Running", "{spelled}");
    }
    let complete = json!({"type": "Complete", "status": "True", "reason": "Done", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    world.patch_status("TrainJob", "c", json!({"status": {"conditions": [complete]}})).await;
    assert_eq!(ask(world, &["explain", "trainjob/c"]).await["reason"], "Succeeded");
    world.delete("JobSet", "c").await;
    world.eventually("the run has a record", async || !world.list("GangRun").await.is_empty()).await;
    let run = runs("trainjob", "c").await[0].take();
    assert_eq!([&run["workload"], &run["outcome"]], [&json!({"kind": "TrainJob", "name": "c"}), &json!("Succeeded")]);
}
