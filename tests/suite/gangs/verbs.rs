//! The extender's wire contract, with the test in kube-scheduler's place.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::steps::*;
use crate::harness::*;

async fn start() -> World {
    World::setup().without_controllers().without_scheduler().without_direct_binding().start().await
}

/// The node `held` is held for the gang `pair`, the node `free` is free, and two ordinary pods wait.
async fn start_with_held_room() -> World {
    let world = start().await;
    world.add_node("held", node().gpus(2)).await;
    world.apply(gang("pair", 2).gpus_each(1).spec(json!({"maxScheduleTime": "10m"}))).await;
    world.wait_for_phase("PodGroup", "pair", "PreScheduling").await;
    world.add_node("free", node().gpus(1)).await;
    world.apply(vec![pod("rival").gpus(1).json(), pod("harmless").cpu(1).json()]).await;
    let seen = async || {
        let metrics = world.metrics().await;
        ["nodes", "pods"].map(|kind| metrics.sum("muster_tracked_objects", &[("kind", kind)])) == [2.0, 4.0]
    };
    world.eventually("Muster has seen the nodes and the pods", seen).await;
    world
}

async fn filter(world: &World, name: &str, nodes: &[&str]) -> Value {
    let args = json!({"Pod": world.get("Pod", name).await, "Nodes": null, "NodeNames": nodes});
    let (status, reply) = world.extender("/filter", args).await;
    assert_eq!((status, text(&reply["Error"])), (200, ""));
    reply
}

/// The reply's `Error`.
async fn bind(world: &World, name: &str, node: &str) -> String {
    let uid = &world.get("Pod", name).await["metadata"]["uid"];
    let args = json!({"PodName": name, "PodNamespace": "default", "PodUID": uid, "Node": node});
    text(&world.extender("/bind", args).await.1["Error"]).to_owned()
}

#[tokio::test]
async fn bind_is_a_barrier_that_forgets_a_caller_who_hangs_up() {
    let world = &start().await;
    world.add_nodes("node", 2, node().gpus(1)).await;
    world.apply(gang("pair", 2).gpus_each(1).spec(json!({"maxScheduleTime": "10m"}))).await;
    world.wait_for_phase("PodGroup", "pair", "PreScheduling").await;
    let node_for = async |name| text(&filter(world, name, &["node-0", "node-1"]).await["NodeNames"][0]).to_owned();
    let calls =
        async || world.metrics().await.sum("muster_extender_request_duration_seconds_count", &[("verb", "bind")]);
    let nothing_binds =
        async || world.consistently(MOMENT, "nothing binds", async || world.bound("pair").await == 0).await;

    let first = node_for("pair-0").await;
    let args = json!({"Pod": world.get("Pod", "pair-0").await, "NodeNames": [first]});
    assert_eq!(world.extender("/prioritize", args).await.1, json!([{"Host": first, "Score": 10}]));
    tokio::select! {
        reply = bind(world, "pair-0", &first) => panic!("a lone member was answered {reply:?}"),
        () = nothing_binds() => {}
    }
    world.eventually("Muster sees the caller hang up", async || calls().await == 1.0).await;

    let second = node_for("pair-1").await;
    let first_again = async {
        nothing_binds().await;
        bind(world, "pair-0", &node_for("pair-0").await).await
    };
    assert_eq!(tokio::join!(bind(world, "pair-1", &second), first_again), (String::new(), String::new()));
    assert_eq!(world.bound("pair").await, 2);

    assert_eq!(bind(world, "pair-1", &second).await, "");
    assert!(bind(world, "pair-1", &first).await.contains(&second));
}

#[tokio::test]
async fn ordinary_pods_are_kept_out_of_held_room() {
    let world = &start_with_held_room().await;
    let reply = filter(world, "rival", &["held", "free"]).await;
    assert_eq!(reply["NodeNames"], json!(["free"]));
    assert!(text(&reply["FailedAndUnresolvableNodes"]["held"]).contains("room is held for a gang"), "{reply}");
    assert_eq!(filter(world, "harmless", &["held", "free"]).await["NodeNames"], json!(["held", "free"]));
}

#[tokio::test]
async fn preempt_answers_by_uid_for_both_shapes() {
    let world = &start_with_held_room().await;
    let victim = world.apply(pod("victim").gpus(1).on_node("free")).await.remove(0);
    let by_uid = json!({"free": {"Pods": [{"UID": victim["metadata"]["uid"]}], "NumPDBViolations": 1}});
    let whole = json!({"free": {"Pods": [victim], "NumPDBViolations": 1}, "held": {"Pods": [], "NumPDBViolations": 0}});
    for (field, victims) in [("NodeNameToMetaVictims", &by_uid), ("NodeNameToVictims", &whole)] {
        for (name, allowed) in [("rival", &by_uid), ("pair-0", &json!({}))] {
            let reply = world.extender("/preempt", json!({"Pod": world.get("Pod", name).await, field: victims})).await;
            assert_eq!(reply, (200, json!({"NodeNameToMetaVictims": allowed})), "{name} with {field}");
        }
    }
}

#[tokio::test]
async fn a_request_of_many_megabytes_is_answered_in_kind() {
    let world = &start_with_held_room().await;
    let image =
        |index| json!({"names": [format!("images.example/team/image-{index}@sha256:{:0128}", 0)], "sizeBytes": 1});
    let mut whole = node().manifest("");
    whole["status"]["images"] = (0..50).map(image).collect();
    let whole = whole.to_string();
    let nodes: Vec<String> =
        (0..1000).map(|index| whole.replace(r#""name":"""#, &format!(r#""name":"n{index}""#))).collect();
    let args = format!(r#"{{"Pod":{},"Nodes":{{"items":[{}]}}}}"#, world.get("Pod", "harmless").await, nodes.join(","));
    assert!(args.len() > 8 << 20);
    let (status, reply) = world.extender("/filter", &args).await;
    assert_eq!((status, &reply["NodeNames"]), (200, &Value::Null));
    assert_eq!(reply["Nodes"]["items"].as_array().unwrap().len(), 1000);
    assert_eq!(reply["Nodes"]["items"][999], nodes[999].parse::<Value>().unwrap());
    assert_eq!(world.extender("/prioritize", &args).await.1[999]["Host"], "n999");
}

#[tokio::test]
async fn a_malformed_request_gets_an_error_that_names_the_cause() {
    let world = &start_with_held_room().await;
    let pod = r#""Pod":{"metadata":{"uid":"u"}}"#;
    let quantity = r#"{"Pod":{"metadata":{},"spec":{"containers":[{"resources":{"requests":{"cpu":"lots"}}}]}}}"#;
    for (path, body, status, cause) in [
        ("/filter", "", 400, "EOF"),
        ("/filter", "nodes, please", 400, "line 1 column 2"),
        ("/filter", "{}", 400, "missing field `Pod`"),
        ("/filter", r#"{"Pod":null}"#, 400, "Pod: invalid type: null"),
        ("/filter", r#"{"Pod":{"metadata":{}},"NodeNames":[]}"#, 400, "Pod.metadata.uid is missing"),
        ("/filter", quantity, 400, "requests.cpu: \"lots\" is not a quantity"),
        ("/filter", &format!("{{{pod}}}"), 400, "neither Nodes nor NodeNames"),
        ("/prioritize", &format!(r#"{{{pod},"NodeNames":[1]}}"#), 400, "NodeNames[0]: invalid type"),
        ("/prioritize", &format!(r#"{{{pod},"Nodes":{{"items":[7]}}}}"#), 400, "Nodes.items[0]"),
        ("/preempt", &format!(r#"{{{pod},"NodeNameToMetaVictims":[]}}"#), 400, "NodeNameToMetaVictims: invalid type"),
        ("/bind", r#"{"Node":"free"}"#, 400, "missing field `PodUID`"),
        ("/bind", r#"{"PodUID":"u","Node":""}"#, 400, "must not be empty"),
        ("/schedule", "{}", 404, "POST /schedule is not a verb"),
    ] {
        let (answered, reply) = world.extender(path, body).await;
        assert!(answered == status && text(&reply["Error"]).contains(cause), "{path} {body}: {answered} {reply}");
    }
    assert!(exchange(world, "GET /filter", 0).await.contains("GET /filter is not a verb"));
    assert_ne!(text(&world.extender("/bind", json!({"PodUID": "unknown", "Node": "free"})).await.1["Error"]), "");
}

#[tokio::test]
async fn an_oversized_request_is_refused_before_it_is_sent() {
    let world = &start_with_held_room().await;
    let reply = exchange(world, "POST /filter", (256 << 20) + 1).await;
    assert!(reply.starts_with("HTTP/1.1 413") && reply.contains("over 256 MiB; set nodeCacheCapable: true"), "{reply}");
    assert_eq!(filter(world, "harmless", &["free"]).await["NodeNames"], json!(["free"]));
}

/// Announces a body of this length, sends none, and returns the whole reply.
async fn exchange(world: &World, request: &str, length: usize) -> String {
    let mut stream = TcpStream::connect(world.muster().extender_url().trim_start_matches("http://")).await.unwrap();
    let head = format!("{request} HTTP/1.1\r\nHost: muster\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n");
    stream.write_all(head.as_bytes()).await.unwrap();
    let mut reply = String::new();
    tokio::time::timeout(100 * MOMENT, stream.read_to_string(&mut reply)).await.unwrap().unwrap();
    reply
}
