//! The fault simulation with replicas, optional replicas, topology for roles, and caps.

use chrono::TimeDelta;
use rand::Rng;
use rand::seq::IndexedRandom;

use super::build::*;
use super::faults::{STORM, finish_those, is_feasible, random_job, random_world_from, strike};
use super::for_seeds;
use super::planning::{Placed, takes};
use super::world::parts::breach;
use super::world::{Turbulence, World};
use crate::scheduling::Settings;
use crate::scheduling::model::*;

fn job_with_parts(world: &mut World, name: &str) -> Job {
    let mut job = random_job(world, name);
    let rng = &mut world.rng;
    if job.spec.is_none() || rng.random_bool(0.25) {
        return job;
    }
    let label = *[HOST, "zone"].choose(rng).unwrap();
    if rng.random_bool(0.7) {
        let (size, replicas) = (*[1, 2, 2, 2].choose(rng).unwrap(), rng.random_range(1..=3));
        let mut shape = job.shapes.pop().unwrap();
        shape.requests = super::build::shape(1).requests;
        job = Job { shapes: vec![shape; size * replicas], withheld: 0, ..job }
            .quorum(size * rng.random_range(1..=replicas));
        job = job.in_replicas(size, |part| match rng.random_range(0..5) {
            0 => {}
            1 => part.preferred.push(label.into()),
            kind => (part.required, part.is_exclusive) = (vec![label.into()], kind == 2),
        });
    } else if rng.random() {
        job = job.workers_within(label);
    }
    if rng.random_bool(0.3) { job.capped([HOST, "zone"].choose(rng).unwrap(), rng.random_range(1..=2)) } else { job }
}

fn all_fit<'a>(spec: &GangSpec, nodes: &[&'a NodeInfo], pods: &'a [PodInfo], placed: &mut Vec<Placed<'a>>) -> bool {
    let [pod, rest @ ..] = pods else { return true };
    nodes.iter().any(|node| {
        takes(node, pod, placed) && {
            placed.push((pod, node));
            let fits = breach(spec, placed).is_none() && all_fit(spec, nodes, rest, placed);
            placed.pop();
            fits
        }
    })
}

/// A job with parts or caps must run if all its members fit at once, in each domain that its other rules could tie it to.
fn must_run(world: &World, job: &Job) -> bool {
    let Some(spec) = job.spec.as_ref().filter(|spec| spec.parts.is_some() || !spec.topology.caps.is_empty()) else {
        return is_feasible(world, job);
    };
    let pods: Vec<PodInfo> = (0..job.shapes.len()).map(|slot| job.pod(slot, 0, world.now)).collect();
    let domain = |node: &NodeInfo| {
        (spec.topology.required.as_ref().map(|label| node.labels.get(label).cloned()), world.store.flavors_of(node))
    };
    let like = |node| world.store.nodes.values().filter(|it| domain(it) == domain(node)).collect::<Vec<_>>();
    is_feasible(world, &job.clone().quorum(pods.len()))
        && world.store.nodes.values().all(|node| all_fit(spec, &like(node), &pods, &mut Vec::new()))
}

#[test]
fn parts_and_caps_hold_through_faults() {
    for_seeds(200, |rng| {
        let mut world = random_world_from(Settings { long_offer: 0, ..Settings::default() }, rng);
        let lag = *[20, 200, 2000].choose(&mut world.rng).unwrap();
        world.turbulence = Turbulence { lag, trouble: *[0.0, 0.05, 0.3].choose(&mut world.rng).unwrap() };
        world.scheduler.flushes = true;
        for index in 0..world.rng.random_range(2..=5) {
            let job = job_with_parts(&mut world, &format!("j{index}"));
            let delay = *[0, world.rng.random_range(0..60_000)].choose(&mut world.rng).unwrap();
            world.after(TimeDelta::milliseconds(delay), move |world| world.submit(job));
            // Optional replicas are bound, and victims are marked, a few round trips after a job arrives.
            if world.rng.random() {
                let soon = world.rng.random_range(0..2 * lag);
                world.after(TimeDelta::milliseconds(delay + soon), strike);
            }
        }
        for _ in 0..world.rng.random_range(0..4) {
            let delay = TimeDelta::milliseconds(world.rng.random_range(0..STORM * 1000));
            world.after(delay, strike);
        }
        world.run(STORM);
        world.turbulence = Turbulence { lag: 20, trouble: 0.0 };
        world.run(60);
        finish_those(&mut world, must_run);
    });
}
