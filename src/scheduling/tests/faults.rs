//! Random clusters and jobs through random faults. The world checks the promises after every step; at the end,
//! everything that fits must have run, nothing may be written any more, and nothing may be remembered.

use chrono::TimeDelta;
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, IteratorRandom};

use super::build::*;
use super::for_seeds;
use super::planning::fits;
use super::world::{Feed, Turbulence, World};
use crate::scheduling::Settings;
use crate::scheduling::model::*;

/// Jobs arrive and faults happen for this many seconds.
pub const STORM: i64 = 90;

/// The nodes in a sample. Muster cannot tell it from a complete list of that length or more.
pub const SAMPLE: usize = 2;

pub fn random_world(rng: SmallRng) -> World {
    random_world_from(Settings::default(), rng)
}

pub fn random_world_from(settings: Settings, mut rng: SmallRng) -> World {
    let samples = rng.random_bool(0.4);
    let settings = Settings {
        smallest_sample: if samples { SAMPLE } else { settings.smallest_sample },
        min_batch: *[1, settings.min_batch].choose(&mut rng).unwrap(),
        direct_binding: rng.random_bool(0.6),
        bind_concurrency: *[1, 2, 32].choose(&mut rng).unwrap(),
        ungated_gangs: rng.random_range(0..2),
        ..settings
    };
    let mut world = World::new(settings, rng);
    world.scheduler.eager = world.rng.random();
    world.scheduler.sample = samples.then_some(SAMPLE);
    world.store.gating = world.rng.random_bool(0.3);
    for index in 0..world.rng.random_range(2..=4) {
        let gpus = *[1, 2, 4].choose(&mut world.rng).unwrap();
        let node = node(&format!("n{index}"), gpus);
        let node = if world.rng.random_bool(0.15) { node.softly_tainted("spot") } else { node };
        let has_zone = index < 3 || world.rng.random();
        world.put_node(if has_zone { node.labelled("zone", &format!("z{}", index % 2)) } else { node });
    }
    let has_flavors = world.rng.random_bool(0.3);
    if has_flavors {
        world.put_flavors("zone", &["z0", "z1"]);
    }
    if world.rng.random_bool(0.5) {
        for name in ["top", "a", "b"] {
            let rng = &mut world.rng;
            let on_flavor =
                FlavorConfig { guaranteed: gpus(rng.random_range(0..=2)), limit: gpus(rng.random_range(2..=4)) };
            let flavor = ["z0", "z1"].choose(rng).filter(|_| has_flavors && rng.random_bool(0.7));
            let spec = QueueConfig {
                flavors: flavor.map(|name| ((*name).into(), on_flavor)).into_iter().collect(),
                per_user_limit: if rng.random_bool(0.2) { gpus(rng.random_range(2..=4)) } else { Quota::new() },
                usage_half_life: rng.random_bool(0.2).then(|| seconds(rng.random_range(10..=600))),
                parent: (name != "top" && rng.random()).then(|| "top".into()),
                guaranteed: if rng.random() { gpus(rng.random_range(1..=4)) } else { Quota::new() },
                limit: if rng.random_bool(0.4) { gpus(rng.random_range(4..=6)) } else { Quota::new() },
                weight: rng.random_range(1..=3),
                max_runtime: rng.random_bool(0.15).then(|| seconds(rng.random_range(10..=120))),
                order: rng.random_bool(0.2).then_some(Order::ShortestFirst),
                ..QueueConfig::default()
            };
            world.put_queue(name, spec);
        }
    }
    if world.rng.random_bool(0.4) {
        let lengths = [(); 3].map(|()| world.rng.random_range(1..=90));
        world.teach(&gang("earlier", 1, 1), &lengths);
    }
    if world.rng.random_bool(0.15) {
        let (from, length) = (world.rng.random_range(-10..STORM), world.rng.random_range(11..STORM));
        let queue = world.rng.random_bool(0.3).then_some("a");
        world.book(selecting("zone", "z0"), (from, from + length), queue);
    }
    world
}

pub fn random_job(world: &mut World, name: &str) -> Job {
    let has_queues = !world.store.queues().is_empty();
    let rng = &mut world.rng;
    let (members, runtime) = (rng.random_range(1..=4), rng.random_range(5..=60));
    let mut job = gang(name, members, rng.random_range(1..=2)).runs(runtime).grace(rng.random_range(1..=20));
    job.priority = *[0, 0, 0, 1, 2].choose(rng).unwrap();
    job.preempts = rng.random_bool(0.9);
    job.user = ["ana", "ben"].choose(rng).filter(|_| rng.random_bool(0.7)).map(|name| (*name).into());
    job.is_own_kind = rng.random_bool(0.3);
    match rng.random_range(0..10) {
        0 | 1 => job = job.favouring("zone", "z1", 10),
        2 => job.shapes[0].prefer(HOST, "n0", 1),
        _ => {}
    }
    if rng.random_bool(0.15) {
        let shunned = rng.random_bool(0.3).then(|| term("j0", HOST)).filter(|_| name != "j0");
        let pod_queue =
            ["a", "b"].choose(rng).filter(|_| has_queues && rng.random_bool(0.7)).map(|name| (*name).into());
        return Job { spec: None, pod_queue, ..job }.shaped(|shape| shape.anti_affinity.extend(shunned.clone()));
    }
    let limit = seconds(rng.random_range(20..=60));
    job = job.spec(|spec| spec.max_schedule_time = limit);
    job = match rng.random_range(0..6) {
        0 | 1 => job.declares(runtime + 5),
        2 => job.declares(runtime / 2),
        3 => job.spec(|spec| spec.runs_in_gaps = true),
        _ => job,
    };
    if has_queues {
        job = job.queue(["a", "b", DEFAULT_QUEUE].choose(rng).unwrap());
    }
    job = match rng.random_range(0..12) {
        0 => job.within("zone"),
        1 => job.preferring(&["zone"]),
        2 => job.on("zone", "z1"),
        3 => job.shaped(|shape| shape.anti_affinity.push(term(name, HOST))),
        4 | 5 => job.shaped(|shape| shape.unmodelled = Some("volumes".into())),
        6 => job.spec(|spec| spec.release_when_broken = true),
        7 => job.shaped(|shape| shape.anti_affinity.push(term("j1", HOST))),
        _ => job,
    };
    match rng.random_range(0..10) {
        0 | 1 if members > 1 => job = job.quorum(members - 1),
        2 => job.shapes[0].requests = shape(0).requests,
        3 => job.withheld = 1,
        4 => job = job.quorum(1),
        _ => {}
    }
    job
}

/// Whether the job would fit on the empty cluster, and within its queue's limits.
pub fn is_feasible(world: &World, job: &Job) -> bool {
    let pods: Vec<PodInfo> = (0..job.shapes.len() - job.withheld).map(|slot| job.pod(slot, 0, world.now)).collect();
    let need = job.spec.as_ref().map_or(1, |spec| spec.min_member);
    let label = job.spec.as_ref().and_then(|spec| spec.topology.required.as_ref());
    let domain =
        |node: &NodeInfo| (label.and_then(|label| node.labels.get(label)).cloned(), world.store.flavors_of(node));
    let within = |value| world.store.nodes.values().filter(|node| domain(node) == value).collect::<Vec<_>>();
    let mut ask = Resources::default();
    pods.iter().take(need).for_each(|pod| ask.add(&pod.shape.requests, 1));
    let queue = job.spec.as_ref().and_then(|spec| spec.queue.as_ref()).or(job.pod_queue.as_ref());
    let is_allowed = |node: &NodeInfo| {
        let flavors = world.store.flavors_of(node);
        queue.into_iter().flat_map(|queue| world.core().ledger().queues().lineage(queue)).all(|(_, queue)| {
            let on_flavors = flavors.iter().filter_map(|flavor| queue.spec.flavors.get(flavor)).map(|it| &it.limit);
            let mut limits = on_flavors.chain([&queue.spec.limit, &queue.spec.per_user_limit]).flatten();
            limits.all(|(resource, limit)| ask.get(resource) <= *limit)
        })
    };
    let mut usable = world.store.nodes.values().filter(|node| label.is_none() || domain(node).0.is_some());
    usable.any(|node| is_allowed(node) && fits(&within(domain(node)), &pods, need, &mut Vec::new()))
}

pub fn submit_jobs(world: &mut World) {
    for index in 0..world.rng.random_range(2..=6) {
        let job = random_job(world, &format!("j{index}"));
        let delay =
            TimeDelta::milliseconds(*[0, 10, world.rng.random_range(0..60_000)].choose(&mut world.rng).unwrap());
        // Faults find little unless they come while a gang is being bound.
        if world.turbulence.lag > 0 && world.rng.random() {
            let soon = TimeDelta::milliseconds(world.rng.random_range(0..world.turbulence.lag));
            world.after(delay + soon, strike);
        }
        let refused = world.turbulence.lag > 0 && world.rng.random_bool(0.05);
        world.after(delay, move |world| {
            let name = job.name.clone();
            world.submit(job);
            if refused {
                refuse_for(world, name, 200);
            }
        });
    }
}

pub fn strike(world: &mut World) {
    let pod = world.store.pods.keys().choose(&mut world.rng).cloned();
    let node = world.store.nodes.values().choose(&mut world.rng).cloned();
    let job = world.store.jobs.keys().choose(&mut world.rng).cloned();
    let while_ = world.rng.random_range(1..40);
    match (world.rng.random_range(0..14), pod, node, job) {
        (0 | 1, ..) => world.crash_muster(TimeDelta::milliseconds(while_ * 50)),
        // A failover: the standby waits out the lease.
        (2, ..) => world.crash_muster(seconds(15 + while_)),
        (3, ..) => world.drop_calls(),
        (4 | 5, ..) if world.replica.core.is_some() => {
            let feed = *[Feed::Pods, Feed::Pods, Feed::Nodes, Feed::Groups].choose(&mut world.rng).unwrap();
            world.break_watch(feed, while_);
        }
        (6, Some(pod), ..) => {
            world.note_loss(&pod);
            if world.store.pods[&pod].phase != PodPhase::Succeeded {
                world.delete_pod(&pod);
            }
        }
        (7, Some(pod), ..) => world.end_pod(&pod, PodPhase::Failed),
        (8, _, Some(node), _) => {
            world.lose_node(&node.name);
            if world.rng.random() {
                world.after(seconds(while_), |world| world.put_node(node));
            }
        }
        (9, _, Some(node), _) if node.taints.is_empty() => {
            world.put_node(node.clone().tainted(CORDON));
            world.after(seconds(while_), |world| world.put_node(node));
        }
        (10, .., Some(job)) => world.delete_job(&job),
        (11, .., Some(job)) => refuse_for(world, job, while_),
        (12, .., Some(job)) => world.crash_job(&job),
        (13, _, Some(node), _) => {
            world.store.rejecting.insert(node.name.clone());
            world.after(seconds(while_), move |world| world.store.rejecting.retain(|name| *name != node.name));
        }
        _ => {}
    }
}

/// An admission policy refuses the Binding of the job's last pod.
fn refuse_for(world: &mut World, job: Text, time: i64) {
    let set = move |world: &mut World, refused| {
        if let Some(controller) = world.store.jobs.get_mut(&job) {
            controller.refused = refused;
        }
    };
    set(world, true);
    world.after(seconds(time), move |world| set(world, false));
}

pub fn finish(world: &mut World) {
    finish_those(world, is_feasible);
}

pub fn finish_those(world: &mut World, is_feasible: fn(&World, &Job) -> bool) {
    let feasible = world.store.jobs.values().filter(|it| is_feasible(world, &it.job));
    let feasible: Vec<(Text, usize)> =
        feasible.map(|it| (it.job.name.clone(), it.slots.len() - it.job.withheld)).collect();
    let unfinished = |world: &World| {
        feasible.iter().find(|(job, pods)| world.store.jobs[job].succeeded.len() < *pods).map(|(job, _)| job.clone())
    };
    world.run_until(seconds(3600), |world| unfinished(world).is_none());
    if let Some(job) = unfinished(world) {
        panic!("{job} fits and has not run: {:?}", world.core().views().gang(&key(&job)));
    }
    world.assert_settled();
    world.assert_forgets();
}

#[test]
fn on_a_calm_cluster_everything_that_fits_runs_and_no_pod_is_left_unschedulable() {
    for_seeds(500, |rng| {
        let mut world = random_world(rng);
        submit_jobs(&mut world);
        world.run(STORM);
        finish(&mut world);
    });
}

#[test]
fn the_promises_hold_through_faults() {
    for_seeds(2000, |rng| {
        // Nominating with no room to spare can leave a pod unschedulable until kube-scheduler's flush, so only this run does.
        let mut world = random_world_from(Settings { long_offer: 0, ..Settings::default() }, rng);
        let lag = *[20, 200, 2000].choose(&mut world.rng).unwrap();
        world.turbulence = Turbulence { lag, trouble: *[0.0, 0.05, 0.3].choose(&mut world.rng).unwrap() };
        world.scheduler.flushes = true;
        world.scheduler.time_per_pod = TimeDelta::milliseconds(*[0, 100].choose(&mut world.rng).unwrap());
        submit_jobs(&mut world);
        for _ in 0..world.rng.random_range(0..6) {
            let delay = TimeDelta::milliseconds(world.rng.random_range(0..STORM * 1000));
            world.after(delay, strike);
        }
        world.run(STORM);
        world.turbulence = Turbulence { lag: 20, trouble: 0.0 };
        world.run(60);
        finish(&mut world);
    });
}
