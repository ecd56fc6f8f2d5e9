//! A queue that stands still costs no writes, and gangs that have gone leave nothing behind.

use std::collections::BTreeSet;
use std::time::Duration;

use chrono::TimeDelta;
use muster::scheduling::model::Time;
use muster::scheduling::{BindResult, Confirmation, Core, Effect, Event, Settings};
use tokio::time::Instant;

use super::{event, pod_info};
use crate::harness::{Match, Metrics, World, condition, gang, node, requests};

/// Longer than any wait between a change and Muster's writes about it.
const QUIET: Duration = Duration::from_secs(3);

fn writes() -> Match {
    requests("write", "*").when(|seen| seen.resource != "leases")
}

fn pods_written_to(world: &World) -> Vec<String> {
    let to_pods = writes().when(|seen| seen.resource.starts_with("pods"));
    world.proxy().seen(to_pods).into_iter().map(|seen| seen.name).collect()
}

async fn until_quiet(world: &World) {
    let began = Instant::now();
    let last = || world.proxy().seen(writes()).last().map_or(began, |seen| seen.at.max(began));
    world.eventually("Muster stops writing", async || last().elapsed() > QUIET).await;
}

#[tokio::test]
async fn waiting_gangs_cost_no_writes_and_only_one_that_can_start_is_woken() {
    let setup = World::setup().with_proxy().without_muster().without_scheduler();
    let mut world = setup.without_controllers().without_kubelet().start().await;
    world.add_node("small", node().gpus(2)).await;
    let names: Vec<String> = (0..10).map(|index| format!("waiting-{index}")).collect();
    for name in &names {
        world.create(gang(name, 4).gpus_each(1)).await;
    }
    world.start_muster(&[]).await;
    world.start_scheduler().await;
    let refused =
        async || world.list("Pod").await.iter().all(|pod| condition(pod, "PodScheduled")["status"] == "False");
    world.eventually("every pod is refused", refused).await;
    for name in &names {
        world.wait_for_phase("PodGroup", name, "Pending").await;
    }
    until_quiet(&world).await;

    world.proxy().forget();
    world.consistently(QUIET, "nothing is written", async || world.proxy().count(writes()) == 0).await;

    world.add_node("without-gpus", node()).await;
    until_quiet(&world).await;
    // The reasons count nodes, so statuses and events do follow.
    assert_eq!(pods_written_to(&world), [""; 0], "a node that helps nobody wakes nobody");
    let statuses = world.proxy().count(requests("patch", "podgroups/status"));
    assert!(statuses <= names.len(), "{statuses} status writes for one new node");

    world.add_node("helpful", node().gpus(2)).await;
    world.eventually("the first gang starts", async || world.bound("waiting-0").await == 4).await;
    let touched = pods_written_to(&world);
    assert!(touched.iter().all(|pod| pod.starts_with("waiting-0-")), "only the first gang can start: {touched:?}");
}

/// Without those of failed requests, which appear with the first failure of each kind.
fn series(metrics: &Metrics) -> BTreeSet<&str> {
    let samples = metrics.0.lines().filter(|line| !line.starts_with('#') && !line.starts_with("muster_api_errors"));
    samples.filter_map(|line| Some(line.rsplit_once(' ')?.0)).collect()
}

#[tokio::test]
async fn short_gangs_leave_no_holds_and_no_metric_series() {
    let world = World::setup().with_proxy().without_controllers().without_kubelet().start().await;
    world.add_node("node", node().gpus(4)).await;
    let has_node = async || world.metrics().await.0.contains("nvidia.com/gpu");
    world.eventually("Muster has seen the node", has_node).await;
    let before = world.metrics().await;

    for index in 0..30 {
        let name = format!("short-{index}");
        let in_mid_bind = (index % 3 == 0).then(|| {
            let binding = requests("create", "pods/binding").named(&format!("{name}-1"));
            if index % 2 == 0 { world.proxy().hold(binding) } else { world.proxy().hold_reply(binding) }
        });
        world.create(gang(&name, 2).gpus_each(1)).await;
        match &in_mid_bind {
            Some(held) => world.eventually("a Binding is under way", async || held.hits() > 0).await,
            None => world.eventually("the gang is bound", async || world.bound(&name).await == 2).await,
        }
        for member in 0..2 {
            world.force_delete("Pod", &format!("{name}-{member}")).await;
        }
        world.delete("PodGroup", &name).await;
    }

    let forgotten = async || {
        let metrics = world.metrics().await;
        let none = |kind| metrics.get("muster_tracked_objects", &[("kind", kind)]) == Some(0.0);
        ["gangs", "pods", "holds"].into_iter().all(none) && metrics.get("muster_held_resources", &[]) == Some(0.0)
    };
    world.eventually("Muster keeps no gang, pod or hold", forgotten).await;
    let after = world.metrics().await;
    assert_eq!(series(&after), series(&before));
    assert!(!after.0.contains("short-"), "a metric names a gang:\n{}", after.0);
}

/// Some entries are kept for up to a minute on purpose, so this runs on the core's own clock.
#[test]
fn every_entry_for_a_short_gang_is_gone_once_the_timers_have_run() {
    let (mut core, mut now) = (Core::new(Settings::default()), Time::default());
    core.handle([event("Node", &node().gpus(4).manifest("node")), Event::Synced], now);
    let before = core.views().metrics_snapshot().tracked;

    let mut binds = 0;
    for index in 0..300 {
        now += TimeDelta::milliseconds(500);
        // Each has a shape and a label of its own.
        let short = gang(&format!("short-{index}"), 2).gpus_each(1).cpu_each(format!("{}m", index + 1));
        let Event::Group(group) = event("PodGroup", &short.pod_group()) else { unreachable!() };
        let pods: Vec<_> = short.pods().iter().map(pod_info).collect();
        let arrivals = pods.iter().map(|pod| Event::Pod(Box::new(pod.clone())));
        core.handle(arrivals.chain([Event::Group(group.clone())]), now);
        core.filter(&pods[0], &["node"], now);
        let mut answer = |effect| match effect {
            Effect::Confirm { gang, ticket, .. } => {
                Some(Event::Confirmed { gang, ticket, result: Confirmation::Read(Some(group.clone())) })
            }
            Effect::Bind { pod, node, .. } => {
                binds += 1;
                Some(Event::BindDone { pod: pod.uid, result: BindResult::Bound(node) })
            }
            _ => None,
        };
        // The gang is deleted before its commit, in the middle of it, or after it.
        for _ in 0..index % 3 {
            let answers: Vec<Event> = core.take_effects().into_iter().filter_map(&mut answer).collect();
            core.handle(answers, now);
        }
        let late: Vec<Event> = core.take_effects().into_iter().filter_map(&mut answer).collect();
        let deletions = pods.iter().map(|pod| Event::PodGone(pod.id.uid.clone()));
        core.handle(deletions.chain([Event::GroupGone(group.key.clone(), group.uid.clone())]), now);
        core.handle(late, now);
    }
    assert_eq!(binds, 400);

    let end = now + TimeDelta::minutes(5);
    while let Some(deadline) = core.next_deadline() {
        assert!(deadline < end, "a timer is still set for {deadline}");
        core.handle([], deadline);
    }
    assert_eq!(core.views().metrics_snapshot().tracked, before);
    assert!(!core.views().is_committing());
}
