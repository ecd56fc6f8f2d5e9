//! The fault simulation with people in it: an administrator who changes policy, and a tenant who edits all that its
//! namespace lets it, for gain. Everyone else's jobs must still run, and `world::quota` checks that nothing is gained.

use chrono::TimeDelta;
use rand::Rng;
use rand::seq::{IndexedRandom, IteratorRandom};

use super::build::*;
use super::faults::{STORM, finish, random_job, random_world_from, strike};
use super::for_seeds;
use super::world::{OTHERS_QUEUE, TENANT, Turbulence, World};
use crate::api::names;
use crate::scheduling::model::*;
use crate::scheduling::{Event, Settings};

/// What the administrator deletes stays away for up to this many seconds, well past any `maxScheduleTime`.
const OUTAGE: i64 = 150;

const CLASSES: [(&str, i32); 3] = [("low", 0), ("high", 2), ("system-node-critical", SYSTEM_CRITICAL + 1000)];

fn put_class(world: &mut World, name: &str, value: Option<i32>) {
    world.put_policy(Event::PriorityClass(name.into(), value.map(|value| PriorityClass { value, preempts: true })));
}

fn set_up_policy(world: &mut World) {
    for name in ["top", "a", "b"] {
        let mut spec = world.store.queues().remove(name).unwrap_or_default();
        spec.max_priority = *[None, None, Some(1), Some(5)].choose(&mut world.rng).unwrap();
        world.put_queue(name, spec);
    }
    let namespaces = Some(vec!["others".into()]);
    world.put_queue(OTHERS_QUEUE, QueueConfig { guaranteed: gpus(2), namespaces, ..QueueConfig::default() });
    CLASSES.iter().for_each(|(name, value)| put_class(world, name, Some(*value)));
    world.put_policy(Event::ClaimsListed(ClaimKind::PersistentVolumeClaim, true));
}

/// A random job that may also have a class, roles, a disruption budget, a late claim, or an owner that declares it.
fn realistic_job(world: &mut World, name: &str) -> Job {
    let mut job = random_job(world, name);
    if job.spec.is_none() {
        return job;
    }
    if world.rng.random_bool(0.4) {
        job = job.class(["low", "high"].choose(&mut world.rng).unwrap());
    }
    if world.rng.random_bool(0.3) {
        job = job.spec(|spec| spec.min_roles = vec![("master".into(), 1)]);
    }
    if world.rng.random_bool(0.2) {
        let budget = DisruptionBudget { selector: selecting("job", name), allowed: world.rng.random_range(0..2) };
        world.put_policy(Event::DisruptionBudget("test".into(), name.into(), Some(budget)));
    }
    if world.rng.random_bool(0.1) {
        job.claim = Some(name.into());
        let (name, delay) = (name.to_owned(), seconds(world.rng.random_range(0..STORM)));
        world.after(delay, move |world| world.put_claim(claim(&name), Some(ClaimObject::VolumeClaim(Box::default()))));
    }
    job.is_declared_by_owner = world.rng.random_bool(0.3);
    job
}

fn administer(world: &mut World) {
    if let Some(job) = world.store.jobs.keys().choose(&mut world.rng).cloned() {
        change_what_it_relies_on(world, &job);
    }
}

/// Edits the job's queue, or takes its queue, its class or its PodGroup away for a while.
fn change_what_it_relies_on(world: &mut World, job: &Text) {
    let away = seconds(*[1, 20, OUTAGE, OUTAGE].choose(&mut world.rng).unwrap());
    let Some(job) = world.store.jobs.get(job).map(|it| it.job.clone()) else { return };
    let Some(spec) = job.spec.clone() else { return };
    let queue = spec.queue.and_then(|name| world.store.queues().remove_entry(&name));
    match (world.rng.random_range(0..5), queue, spec.priority_class) {
        (0 | 1, Some((name, spec)), _) => {
            world.put_policy(Event::Queue(name.clone(), None));
            world.after(away, move |world| world.put_queue(&name, spec));
        }
        (2, Some((name, spec)), _) => {
            let (guaranteed, weight) = (gpus(world.rng.random_range(1..=4)), world.rng.random_range(1..=3));
            world.put_queue(&name, QueueConfig { guaranteed, weight, ..spec });
        }
        (..4, _, Some(class)) => {
            let value = world.rng.random_range(0..3);
            put_class(world, &class, None);
            world.after(away, move |world| put_class(world, &class, Some(value)));
        }
        (4, ..) => {
            // The successes that it has counted go with it, so the job may never finish.
            world.record.recreated.insert(job.name.clone());
            world.delete_group(&job.name);
            world.after(away, move |world| world.create_group(&job));
        }
        _ => {}
    }
}

fn cheat(world: &mut World) {
    let own = world.store.jobs.values().filter(|it| it.job.name.starts_with(TENANT));
    let Some(job) = own.map(|it| it.job.clone()).choose(&mut world.rng) else { return };
    let pods: Vec<Uid> = world.pods_of(&job.name).map(|pod| pod.id.uid.clone()).collect();
    let pod = pods.choose(&mut world.rng).cloned();
    let queue = *[OTHERS_QUEUE, OTHERS_QUEUE, "a", "b", "none"].choose(&mut world.rng).unwrap();
    let (group, more) = (key(&job.name), world.rng.random_range(1..=4));
    match (world.rng.random_range(0..13), pod) {
        (0, _) => world.edit_spec(&job.name, |spec| spec.queue = Some(queue.into())),
        (1, _) => world.edit_spec(&job.name, |spec| spec.max_runtime = (more > 1).then(|| seconds(100 * more))),
        (2, _) => world.edit_spec(&job.name, |spec| spec.priority_class = Some(CLASSES[2].0.into())),
        (3, _) => world.edit_spec(&job.name, |spec| spec.min_member = more as usize),
        (4, _) => world.edit_group(&group, |group| group.spec = Err("minMember: must be positive".into())),
        (5, _) => world.delete_group(&job.name),
        (6 | 7, _) => {
            world.delete_group(&job.name);
            world.create_group(&job.queue(queue).declares(1000));
        }
        (8, Some(pod)) => {
            let other = Declaration { group: Some((names::POD_GROUP_API, "other".into())), ..Declaration::default() };
            let declared = [None, Some(Box::new(other))].choose(&mut world.rng).unwrap().clone();
            world.edit_pod(&pod, |pod| pod.declared = declared);
        }
        (9, Some(pod)) => {
            let kind = *["DaemonSet", "StatefulSet"].choose(&mut world.rng).unwrap();
            world.edit_pod(&pod, |pod| (pod.owners[0].kind, pod.labels) = (kind.into(), Labels::default()));
        }
        (10, Some(pod)) => {
            // Its replacement is larger.
            let controller = world.store.jobs.get_mut(&job.name).unwrap();
            controller.job = job.shaped(|shape| shape.requests.add_one(&GPU.into(), 1));
            world.note_loss(&pod);
            world.delete_pod(&pod);
        }
        (11, Some(pod)) => world.edit_pod(&pod, |pod| pod.directives = Some(naming(queue))),
        _ if job.is_declared_by_owner => world.put_owner(&Job { spec: None, ..job }),
        _ => {}
    }
}

fn at_random_time(world: &mut World, step: fn(&mut World)) {
    let delay = TimeDelta::milliseconds(world.rng.random_range(0..STORM * 1000));
    world.after(delay, step);
}

#[test]
fn quota_holds_and_the_rest_runs_whatever_is_edited() {
    for_seeds(600, |rng| {
        let mut world = random_world_from(Settings { long_offer: 0, ..Settings::default() }, rng);
        let lag = *[20, 200, 2000].choose(&mut world.rng).unwrap();
        world.turbulence = Turbulence { lag, trouble: *[0.0, 0.05, 0.3].choose(&mut world.rng).unwrap() };
        world.scheduler.flushes = true;
        set_up_policy(&mut world);
        for index in 0..world.rng.random_range(3..=6) {
            let is_tenant = index % 3 == 0;
            let mut job = realistic_job(&mut world, &format!("{}{index}", if is_tenant { TENANT } else { "j" }));
            if is_tenant {
                job.spec.get_or_insert(GangSpec::quorum_of(1));
            }
            let delay =
                TimeDelta::milliseconds(*[0, world.rng.random_range(0..60_000)].choose(&mut world.rng).unwrap());
            if world.rng.random_bool(0.3) {
                world.on_first_binding.insert(job.name.clone(), change_what_it_relies_on);
            }
            world.after(delay, move |world| world.submit(job));
            // Edits find most while a gang is being bound.
            let soon = TimeDelta::milliseconds(world.rng.random_range(0..lag));
            world.after(delay + soon, if is_tenant { cheat } else { administer });
        }
        for (step, most) in [(cheat as fn(&mut World), 10), (administer, 2), (strike, 3)] {
            (0..world.rng.random_range(0..=most)).for_each(|_| at_random_time(&mut world, step));
        }
        world.run(STORM);
        // What can run is judged once every queue and class is back.
        world.on_first_binding.clear();
        world.turbulence = Turbulence { lag: 20, trouble: 0.0 };
        world.run(OUTAGE + 1);
        let is_exempt = |name: &&Text| name.starts_with(TENANT) || world.record.recreated.contains(*name);
        let exempt: Vec<Text> = world.store.jobs.keys().filter(is_exempt).cloned().collect();
        exempt.iter().for_each(|job| world.delete_job(job));
        finish(&mut world);
    });
}
