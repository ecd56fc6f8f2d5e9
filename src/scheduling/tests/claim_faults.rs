//! The fault simulation with DRA devices and volumes. `world::claims` checks that no pod is bound without them, and that
//! no device stays allocated to a gang that has not started.

use chrono::TimeDelta;
use rand::Rng;
use rand::seq::{IndexedRandom, IteratorRandom};

use super::build::*;
use super::claims::{DEVICES, asking, attachable, in_zone, named, of_model, request};
use super::faults::{SAMPLE, STORM, finish_those, strike};
use super::for_seeds;
use super::world::{Feed, Turbulence, World};
use crate::scheduling::Settings;
use crate::scheduling::model::*;

const LIMIT: Amount = 6;

fn set_up(world: &mut World) {
    world.enable_claims();
    for index in 0..world.rng.random_range(2..=4) {
        let name = format!("n{index}");
        world.put_node(node(&name, 4).labelled("zone", &format!("z{}", index % 2)));
        let (models, limit) =
            (*["aa", "aaaa", "bb", "abab"].choose(&mut world.rng).unwrap(), world.rng.random_range(1..=4));
        world.publish_devices(&name, models);
        world.limit_attachments(&name, limit);
    }
    world.put_queue("team", QueueConfig { limit: Quota::from([(DEVICES.into(), LIMIT)]), ..QueueConfig::default() });
}

fn random_job(world: &mut World, name: &str) -> Job {
    let rng = &mut world.rng;
    let (members, runtime) = (rng.random_range(1..=4), rng.random_range(5..=60));
    let mut job = gang(name, members, rng.random_range(0..=1)).runs(runtime).grace(rng.random_range(1..=20));
    job.priority = *[0, 0, 0, 1, 2].choose(rng).unwrap();
    job = match rng.random_range(0..8) {
        0 => Job { spec: None, ..job },
        1 if members > 1 => job.quorum(members - 1),
        2 => job.declares(runtime + 5),
        3 => job.queue("team"),
        _ => job,
    };
    let (count, model) = (rng.random_range(1..=2), *["a", "b"].choose(rng).unwrap());
    let volume = if rng.random() { in_zone("z1") } else { attachable() };
    job = match rng.random_range(0..8) {
        0..=2 => world.each_claiming(job, asking(vec![request(count)])),
        3 => world.each_claiming(job, asking(vec![of_model(model, count)])),
        4 => world.each_claiming(job, asking(vec![of_model("x", 1), DeviceRequest { count: None, ..request(0) }])),
        5 => world.all_claiming(job, asking(vec![request(count)])),
        _ => job,
    };
    match world.rng.random_range(0..4) {
        0 => world.each_mounting(job, volume),
        1 => world.all_mounting(job, volume, VolumeClaim::default()),
        _ => job,
    }
}

/// Whether the job's quorum fits the empty cluster and its queue, wherever it is placed.
fn is_feasible(world: &World, job: &Job) -> bool {
    let (mut tied, mut most_devices) = (false, 0);
    let mut room_on = |node: &NodeInfo| {
        let mut room = 4usize.checked_div(job.shapes[0].requests.get(GPU) as usize).unwrap_or(16);
        for claim in &job.claims {
            let spec = match world.store.claims.get(claim) {
                Some(ClaimObject::Template(spec)) => Some(spec),
                Some(ClaimObject::ResourceClaim(claim)) => Some(&claim.spec),
                _ => None,
            };
            let (each, own) = match spec.and_then(|spec| spec.requests[0].last()) {
                Some(request) => {
                    let suitable = world.devices_for(request, &node.name).len();
                    most_devices = most_devices.max(request.count.unwrap_or(suitable));
                    tied |= claim.kind == ClaimKind::ResourceClaim;
                    (suitable / request.count.unwrap_or(suitable.max(1)), !tied)
                }
                None => {
                    let mut reach = world.volume_of(&claim.name).unwrap().reach.iter();
                    let reaches = reach.all(|terms| terms[0].matches(node));
                    (world.attach_limit(&node.name) * usize::from(reaches), claim.kind == ClaimKind::EphemeralVolume)
                }
            };
            room = if own || each == 0 { room.min(each) } else { room };
        }
        room
    };
    let rooms: Vec<usize> =
        world.store.nodes.values().filter(|node| node.taints.is_empty()).map(&mut room_on).collect();
    let need = job.spec.as_ref().map_or(1, |spec| spec.min_member);
    let room = if tied { rooms.into_iter().max().unwrap_or(0) } else { rooms.into_iter().sum() };
    let is_limited = job.spec.as_ref().is_some_and(|spec| spec.queue.is_some());
    room >= need && (!is_limited || (most_devices * need) as Amount <= LIMIT)
}

fn strike_at_claims(world: &mut World) {
    let (node, time) = (world.store.nodes.keys().choose(&mut world.rng).cloned(), world.rng.random_range(1..40));
    match node.map(|node| named(ClaimKind::ResourceSlice, &node)).filter(|_| world.rng.random()) {
        // A driver restarts, and takes its slice away meanwhile.
        Some(slice) => {
            if let Some(object) = world.store.claims.get(&slice).cloned() {
                world.put_claim(slice.clone(), None);
                world.after(seconds(time), |world| world.put_claim(slice, Some(object)));
            }
        }
        None if world.replica.core.is_some() => world.break_watch(Feed::Claims, time),
        None => {}
    }
}

#[test]
fn no_device_stays_allocated_to_a_gang_that_has_not_started() {
    for_seeds(500, |mut rng| {
        let sample = rng.random_bool(0.4).then_some(SAMPLE);
        let smallest_sample = sample.unwrap_or(Settings::default().smallest_sample);
        let settings = Settings { direct_binding: rng.random(), long_offer: 0, smallest_sample, ..Settings::default() };
        let mut world = World::new(settings, rng);
        world.scheduler.sample = sample;
        (world.scheduler.eager, world.scheduler.flushes) = (world.rng.random(), true);
        world.scheduler.time_per_pod = TimeDelta::milliseconds(*[0, 100].choose(&mut world.rng).unwrap());
        set_up(&mut world);
        let lag = *[20, 200, 2000].choose(&mut world.rng).unwrap();
        world.turbulence = Turbulence { lag, trouble: *[0.0, 0.05, 0.3].choose(&mut world.rng).unwrap() };
        for index in 0..world.rng.random_range(2..=6) {
            let job = random_job(&mut world, &format!("j{index}"));
            let delay =
                TimeDelta::milliseconds(*[0, 10, world.rng.random_range(0..60_000)].choose(&mut world.rng).unwrap());
            world.after(delay, move |world| world.submit(job));
            if world.rng.random() {
                let soon = TimeDelta::milliseconds(world.rng.random_range(0..2 * lag));
                world.after(delay + soon, strike);
            }
        }
        for step in [strike, strike, strike_at_claims, strike_at_claims] {
            let delay = TimeDelta::milliseconds(world.rng.random_range(0..2 * STORM * 1000));
            if delay < seconds(STORM) {
                world.after(delay, step);
            }
        }
        world.run(STORM);
        world.turbulence = Turbulence { lag: 20, trouble: 0.0 };
        world.run(60);
        finish_those(&mut world, is_feasible);
    });
}
