//! The gauges of Queues and Flavors, which have the figures of their status.

use prometheus_client::registry::Registry;

use super::metrics::{family, in_queue, in_units};
use crate::api::daily_usage::OTHERS;
use crate::scheduling::MetricsSnapshot;
use crate::scheduling::model::{Resources, Set};

/// `resources` are those that some node has.
pub fn gauges(registry: &mut Registry, snapshot: &MetricsSnapshot, resources: &Set<&str>) {
    totals(registry, snapshot, resources);
    flavors(registry, snapshot, resources);
    users(registry, snapshot, resources);
}

fn totals(registry: &mut Registry, snapshot: &MetricsSnapshot, resources: &Set<&str>) {
    let used = family(registry, "queue_used_resources", "What is bound or held in a queue and below it");
    let guaranteed = family(registry, "queue_guaranteed_resources", "What a queue can always get");
    let limit = family(registry, "queue_limit_resources", "The most that a queue may use");
    let over = family(registry, "queue_over_limit", "1 while a queue uses more than one of its limits allows");
    let pods = family(registry, "queue_pods", "A queue's pods that are in no gang, by state");
    let members = family(registry, "queue_waiting_members", "Members above their gang's quorum that wait");
    for (name, view) in &snapshot.queues {
        let (queue, labels) = (&view.queue, |resource: &str| in_queue(name, [("resource", resource)]));
        for resource in resources {
            used(labels(resource), in_units(resource, queue.used.get(resource)));
        }
        for (resource, amount) in &queue.guaranteed {
            guaranteed(labels(resource), in_units(resource, *amount));
        }
        for (resource, amount) in &queue.spec.limit {
            limit(labels(resource), in_units(resource, *amount));
        }
        over(in_queue(name, []), f64::from(u8::from(queue.overruns(name).next().is_some())));
        pods(in_queue(name, [("state", "waiting")]), view.waiting_pods as f64);
        pods(in_queue(name, [("state", "running")]), view.running_pods as f64);
        members(in_queue(name, []), view.waiting_members as f64);
    }
}

fn flavors(registry: &mut Registry, snapshot: &MetricsSnapshot, resources: &Set<&str>) {
    let nodes = family(registry, "flavor_nodes", "The nodes that a Flavor selects");
    let allocatable = family(registry, "flavor_allocatable_resources", "What the nodes of a Flavor have");
    for (name, flavor) in &snapshot.flavors {
        nodes(vec![("flavor", name.to_string())], flavor.nodes as f64);
        for (resource, amount) in flavor.allocatable.iter() {
            allocatable(
                vec![("flavor", name.to_string()), ("resource", resource.to_string())],
                in_units(resource, amount),
            );
        }
    }
    let used = family(registry, "queue_flavor_used_resources", "What a queue uses on the nodes of a Flavor");
    let guaranteed = family(registry, "queue_flavor_guaranteed_resources", "What a queue can always get there");
    let limit = family(registry, "queue_flavor_limit_resources", "The most that a queue may use there");
    for (name, view) in &snapshot.queues {
        for flavor in view.flavors() {
            let labels = |resource: &str| in_queue(name, [("flavor", flavor), ("resource", resource)]);
            let there = view.queue.used_by_flavor.get(flavor).unwrap_or(Resources::NONE);
            for resource in resources {
                used(labels(resource), in_units(resource, there.get(resource)));
            }
            for (resource, amount) in view.queue.guaranteed_by_flavor.get(flavor).into_iter().flatten() {
                guaranteed(labels(resource), in_units(resource, *amount));
            }
            for (resource, amount) in view.queue.spec.flavors.get(flavor).into_iter().flat_map(|it| &it.limit) {
                limit(labels(resource), in_units(resource, *amount));
            }
        }
    }
}

/// Only the users that the status lists have series of their own.
fn users(registry: &mut Registry, snapshot: &MetricsSnapshot, resources: &Set<&str>) {
    let count = family(registry, "queue_users", "The users that use something in a queue");
    let used = family(registry, "queue_user_used_resources", "What a queue's largest users use, and the others in sum");
    let limit = family(registry, "queue_user_limit_resources", "The most that one user may use in a queue");
    for (name, view) in &snapshot.queues {
        count(in_queue(name, []), view.queue.used_by_user.len() as f64);
        let listed = || view.top_users.iter().map(|(user, used)| (&**user, used)).filter(|(user, _)| *user != OTHERS);
        let mut rest = view.queue.used.clone();
        listed().for_each(|(_, theirs)| rest.add(theirs, -1));
        for (user, theirs) in listed().chain([(OTHERS, &rest)]) {
            for (resource, amount) in theirs.iter().filter(|(resource, _)| resources.contains(&***resource)) {
                used(in_queue(name, [("user", user), ("resource", resource)]), in_units(resource, amount));
            }
        }
        for (resource, amount) in &view.queue.spec.per_user_limit {
            limit(in_queue(name, [("resource", resource)]), in_units(resource, *amount));
        }
    }
}
