//! The scheduling gate that keeps a backlog out of kube-scheduler's retry loop, and every way that it is lifted.

use muster::api::names::GATE;
use muster::sandbox::Muster;

use super::*;
use crate::gangs::steps::*;

both_ways!(a_pod_that_overtakes_the_news_of_its_pod_group_is_gated_all_the_same);
async fn a_pod_that_overtakes_the_news_of_its_pod_group_is_gated_all_the_same(setup: Setup) {
    let port = Port::claim().unwrap();
    let setup = setup.without_controllers().with_proxy().serve_args(&["--ungated-gangs", "1"]);
    let world = &start(setup, &port).await;
    world.add_node("node", node().gpus(1)).await;
    assert_eq!(submit(world, "first").await, 0);

    let _silence = world.proxy().hold_events("podgroups");
    for (name, size, gate) in [("large", 2, true), ("small", 1, false)] {
        let gang = gang(name, size).gpus_each(1);
        world.apply(gang.pod_group()).await;
        assert_eq!(is_gated(&dry_run(world, gang.member(0).json()).await.object), gate, "{name}");
    }
    let stray = dry_run(world, pod("stray").gpus(2).group("absent").json()).await;
    assert!(!stray.refused() && !is_gated(&stray.object), "{stray:?}");
}

fn is_gated(pod: &Value) -> bool {
    pod["spec"]["schedulingGates"].as_array().into_iter().flatten().any(|gate| gate["name"] == GATE)
}

/// Creates a gang of two that need a GPU each, and returns how many were created with the gate.
async fn submit(world: &World, name: &str) -> usize {
    let gang = gang(name, 2).gpus_each(1);
    world.apply(gang.pod_group()).await;
    world.wait_for_phase("PodGroup", name, "Pending").await;
    let created = world.apply(gang.pods()).await;
    world.wait_for("PodGroup", name, "is in the queue", |it| it["status"]["queuePosition"].is_number()).await;
    created.iter().filter(|pod| is_gated(pod)).count()
}

async fn gated(world: &World, group: &str) -> usize {
    world.members(group).await.iter().filter(|pod| is_gated(pod)).count()
}

/// Two waiting gangs go without the gate. The port must stay claimed for as long as the world lives.
async fn start_gating(setup: Setup) -> (World, Port) {
    let port = Port::claim().unwrap();
    (start(setup.without_controllers().serve_args(&["--ungated-gangs", "2"]), &port).await, port)
}

/// Four gangs wait for GPUs, and the last two are gated.
async fn start_with_a_backlog(setup: Setup) -> (World, Port) {
    let (world, port) = start_gating(setup).await;
    world.add_node("node", node()).await;
    for (name, gates) in [("first", 0), ("second", 0), ("third", 2), ("fourth", 2)] {
        assert_eq!(submit(&world, name).await, gates, "{name}");
    }
    (world, port)
}

both_ways!(the_first_gangs_stay_ungated);
async fn the_first_gangs_stay_ungated(setup: Setup) {
    let (world, _port) = &start_with_a_backlog(setup).await;
    // What a cluster autoscaler looks for.
    is_unschedulable(world, "second-1").await;
    is_told(world, "fourth-0", "0 of 2 members fit").await;
    assert_eq!(gated(world, "third").await, 2);
}

both_ways!(a_gang_that_has_room_is_never_gated);
async fn a_gang_that_has_room_is_never_gated(setup: Setup) {
    let (world, _port) = &start_with_a_backlog(setup).await;
    let slow = gang("slow", 3).cpu_each(1).annotation_only();
    for index in 0..3 {
        assert!(!is_gated(&world.apply(slow.member(index)).await[0]));
        world.wait_for("PodGroup", "slow", "has a phase", |it| !phase_of(it).is_empty()).await;
    }
    starts(world, "slow", 3).await;

    let wanting = gang("wanting", 2).gpus_each(1).annotation_only().member(0);
    for exempt in [pod("plain").gpus(1), wanting.clone().on_node("node"), wanting.clone().scheduler("another")] {
        let answer = dry_run(world, exempt.json()).await;
        assert!(!answer.refused() && !is_gated(&answer.object), "{answer:?}");
    }
    let held = wanting.spec(json!({"schedulingGates": [{"name": "example.com/theirs"}]}));
    let gates = dry_run(world, held.json()).await.object["spec"]["schedulingGates"].take();
    assert_eq!(gates, json!([{"name": "example.com/theirs"}, {"name": GATE}]));
}

both_ways!(a_gang_stays_gated_while_its_pod_group_is_being_made);
async fn a_gang_stays_gated_while_its_pod_group_is_being_made(setup: Setup) {
    let (world, _port) = &start_with_a_backlog(setup).await;
    world.apply(gang("implicit", 2).gpus_each(1).annotation_only()).await;
    world.wait_for("PodGroup", "implicit", "is in the queue", |it| it["status"]["queuePosition"].is_number()).await;
    assert_eq!(gated(world, "implicit").await, 2);
}

both_ways!(deleting_the_pod_group_lifts_the_gates);
async fn deleting_the_pod_group_lifts_the_gates(setup: Setup) {
    let (world, _port) = &start_with_a_backlog(setup).await;
    assert_eq!(submit(world, "written").await, 2);
    world.delete("PodGroup", "written").await;
    world.eventually("the gates are lifted", async || gated(world, "written").await == 0).await;
    stays_unbound(world, "written").await;
}

both_ways!(a_standby_gates_by_its_own_view_of_the_cluster);
/// With no backlog, only the standby's setting calls for a gate. It has registrations of its own.
async fn a_standby_gates_by_its_own_view_of_the_cluster(setup: Setup) {
    let (world, _port) = &start_gating(setup).await;
    world.add_node("node", node().gpus(1)).await;
    let gates = async |size| {
        let member = gang("wanting", size).gpus_each(1).annotation_only().member(0);
        is_gated(&dry_run(world, member.json()).await.object)
    };
    assert!(!gates(2).await);
    let port = Port::claim().unwrap();
    let address = port.address();
    let args = format!("--webhook-listen {address} --webhook-url https://{address} --webhook-name b --ungated-gangs 0");
    let args: Vec<String> = args.split(' ').map(String::from).chain(world.binding_args()).collect();
    let _standby = Muster::start(&world.cluster, MUSTER.as_ref(), world.muster_kubeconfig(), &args).await.unwrap();
    world.eventually("the standby gates", async || gates(2).await).await;
    assert!(!gates(1).await);
}

both_ways!(gates_are_lifted_when_room_comes);
async fn gates_are_lifted_when_room_comes(setup: Setup) {
    let (world, _port) = &start_with_a_backlog(setup).await;
    world.add_node("one", node().gpus(2)).await;
    starts(world, "first", 2).await;
    waits(world, "third", "Queued", "").await;
    assert_eq!(gated(world, "third").await, 2, "a gang that waits for its turn buys no nodes");
    world.add_node("two", node().gpus(2)).await;
    starts(world, "second", 2).await;
    world.eventually("the next gang is shown to autoscalers", async || gated(world, "third").await == 0).await;
    assert_eq!(gated(world, "fourth").await, 2);
    world.add_node("three", node().gpus(4)).await;
    for name in ["third", "fourth"] {
        starts(world, name, 2).await;
    }
}

both_ways!(gates_are_lifted_after_a_restart);
async fn gates_are_lifted_after_a_restart(setup: Setup) {
    let (world, _port) = &mut start_with_a_backlog(setup).await;
    world.kill_muster();
    // The pod is created all the same.
    assert!(!is_gated(&world.apply(gang("unseen", 1).gpus_each(1).annotation_only()).await[0]));
    world.add_node("large", node().gpus(9)).await;
    world.restart_muster().await;
    for name in ["third", "fourth"] {
        starts(world, name, 2).await;
    }
}

both_ways!(cleanup_lifts_the_gates);
async fn cleanup_lifts_the_gates(setup: Setup) {
    let (world, _port) = &mut start_with_a_backlog(setup).await;
    world.stop_muster().await;
    let output = world.run_muster(&["cleanup"]).await;
    assert!(String::from_utf8_lossy(&output.stdout).contains(&format!("{GATE} from 4 pods")), "{output:?}");
    assert!(!world.list("Pod").await.iter().any(is_gated));
}
