//! Metrics, with their types, their labels and the label values that queries select by.

use crate::harness::World;
use crate::release::{Facts, Release, stored};

/// The labels whose values are documented. The values of the others come from the cluster or from Muster's insides.
const CLOSED: [&str; 5] = ["phase", "reason", "outcome", "result", "verb"];

#[tokio::test]
async fn no_released_metric_or_metric_label_is_gone() {
    for release in Release::all() {
        // A metric has series only for what exists, so Muster is given the cluster that the release had.
        let mut world = World::setup().without_muster().without_scheduler().start().await;
        stored::load(&mut world, &release).await;
        world.start_muster(&[]).await;
        release.is_kept("metrics", &release.facts("metrics.txt"), &served(&world).await);
    }
}

pub async fn served(world: &World) -> Facts {
    world.eventually("Muster leads", async || world.metrics().await.sum("muster_leader", &[]) == 1.0).await;
    let mut facts = Facts::new();
    for line in world.metrics().await.0.lines() {
        if let Some((name, kind)) = line.strip_prefix("# TYPE ").and_then(|rest| rest.split_once(' ')) {
            facts.insert(format!("{name} is a {kind}"));
        } else if let Some((name, rest)) = line.split_once('{').filter(|_| !line.starts_with('#')) {
            for (label, value) in rest.split('}').next().unwrap().split(',').filter_map(|pair| pair.split_once('=')) {
                facts.insert(format!("{name} has the label {label}"));
                if CLOSED.contains(&label) {
                    facts.insert(format!("{name} has {label}={value}"));
                }
            }
        }
    }
    facts
}
