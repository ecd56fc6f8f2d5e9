//! The API server says when to come back, or cannot list a kind.

use std::time::Duration;

use super::*;

const RETRY_AFTER: Duration = Duration::from_secs(3);

type Pattern = fn() -> Match;

async fn start() -> World {
    let world = World::setup().without_controllers().without_kubelet().with_proxy().start().await;
    add_pool(&world, "main", 2).await;
    world
}

/// Waits for a second request, which must have kept away for as long as the first was told to.
async fn comes_back_late(world: &World, what: &str, pattern: Pattern) {
    world.eventually(&format!("{what} is tried again"), async || world.proxy().count(pattern()) >= 2).await;
    let seen = world.proxy().seen(pattern());
    assert!(seen[1].at - seen[0].at >= RETRY_AFTER, "{what} came back after {:?}", seen[1].at - seen[0].at);
}

#[tokio::test]
async fn every_client_of_a_server_waits_out_retry_after() {
    let mut world = start().await;
    world.stop_muster().await;
    world.proxy().forget();
    let clients: [(&str, Pattern); 7] = [
        ("the Lease", || requests("get", "leases")),
        ("a list", || requests("list", "nodes")),
        ("a watch", || requests("watch", "namespaces")),
        ("a Binding", || bindings("told-0")),
        ("a PodGroup's status", || requests("patch", "podgroups/status").named("large")),
        ("a Queue's status", || requests("patch", "queues/status")),
        ("an event", || requests("create", "events")),
    ];
    let _throttled = clients.map(|(_, pattern)| world.proxy().throttle(pattern().times(1), RETRY_AFTER));
    world.restart_muster().await;
    world.apply(gang_in("main", "told", 2)).await;
    world.apply(gang_in("main", "large", 3)).await;
    for (what, pattern) in clients {
        comes_back_late(&world, what, pattern).await;
    }
    until_bound(&world, "told", 2).await;
}

#[tokio::test]
async fn a_command_waits_out_retry_after_and_succeeds() {
    let world = World::setup().without_controllers().without_kubelet().without_muster().without_scheduler();
    let world = world.with_proxy().start().await;
    let _throttled = world.proxy().throttle(requests("list", "nodes").times(1), RETRY_AFTER);
    let output = world.run_muster(&["snapshot", "--kubeconfig", world.proxy().kubeconfig().to_str().unwrap()]).await;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    comes_back_late(&world, "the list", || requests("list", "nodes")).await;
}

#[tokio::test]
async fn a_throttled_binding_is_not_sent_again_once_the_lease_has_lapsed() {
    let world = start().await;
    let (proxy, wait) = (world.proxy(), Duration::from_secs(12));
    let throttled = proxy.throttle(bindings("late-").times(1), wait);
    world.apply(gang_in("main", "late", 1)).await;
    world.eventually("the Binding is throttled", async || throttled.hits() == 1).await;
    let cut_off = proxy.fail(requests("*", "leases"), 500);
    let unsent = async || proxy.count(bindings("late-")) == 1;
    world.consistently(wait + Duration::from_secs(2), "it is not sent again", unsent).await;
    drop(cut_off);
    until_bound(&world, "late", 1).await;
}

#[tokio::test]
async fn a_commit_ends_although_a_renewal_succeeds_just_after_the_lease_has_lapsed() {
    let mut world = start().await;
    let busy = half_bind(&world, world.proxy(), &gang_in("main", "paused", 2)).await;
    let renewal = world.proxy().hold_reply(requests("update", "leases"));
    world.eventually("a renewal is under way", async || renewal.hits() >= 1).await;
    world.muster_mut().process.signal(libc::SIGSTOP);
    drop((renewal, busy));
    // The renewal before this one lapses after 7 s, and this one would last for 9 s.
    let paused = async || world.bound("paused").await >= 1;
    world.consistently(Duration::from_millis(7500), "the bound member stays", paused).await;
    world.muster_mut().process.signal(libc::SIGCONT);
    until_bound(&world, "paused", 2).await;
}

#[tokio::test]
async fn a_commit_does_not_wait_behind_wake_ups() {
    let world = start().await;
    let wakes = world.proxy().hold(requests("patch", "pods"));
    // Lifting Muster's gate is a wake-up, and no member of this gang can come without one.
    add_pool(&world, "other", 32).await;
    let gates = json!({"schedulingGates": [{"name": muster::api::names::GATE}]});
    world.apply(gang_in("other", "gated", 32).each(|pod| pod.spec(gates))).await;
    world.eventually("the wake-ups fill every slot", async || wakes.hits() >= 16).await;
    world.apply(gang_in("main", "prompt", 2)).await;
    until_bound(&world, "prompt", 2).await;
    assert_eq!(wakes.hits(), 16, "no wake-up has had to time out first");
}

#[tokio::test]
async fn nothing_is_scheduled_while_the_queues_cannot_be_listed() {
    let mut world = start().await;
    let limit = json!({"limit": {"nvidia.com/gpu": 1}});
    world.wait_for("Queue", "default", "exists", |_| true).await;
    world.patch("Queue", "default", json!({"spec": limit})).await;
    for status in [429, 500, 403] {
        world.stop_muster().await;
        world.apply(gang_in("main", "greedy", 2)).await;
        let failing = world.proxy().fail(requests("list", "queues"), status);
        world.muster_mut().process.restart().unwrap();
        world.eventually("the list has failed for a while", async || failing.hits() >= 5).await;
        assert_eq!(world.operations("/readyz").await, (503, "filling the caches\n".to_owned()), "{status}");
        drop(failing);
        world.muster_mut().ready().await.unwrap();
        until_reason(&world, "greedy", "QuotaExceeded").await;
    }
    assert_eq!(world.proxy().count(bindings("")), 0);
}

#[tokio::test]
async fn queues_that_are_forbidden_and_not_installed_are_done_without() {
    let setup = World::setup().without_controllers().without_kubelet().without_muster().without_scheduler();
    let setup = setup.cluster(|options| options.crds.retain(|crd| crd.spec.names.kind != "Queue"));
    let mut world = setup.with_proxy().start().await;
    let forbidden = world.proxy().fail(requests("*", "queues"), 403);
    world.start_muster(&[]).await;
    assert!(forbidden.hits() > 0);
}
