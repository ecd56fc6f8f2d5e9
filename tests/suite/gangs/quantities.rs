//! Quantities in every spelling, in `minResources` and in a Job's template.

use muster::api::names::{GROUP, MIN_MEMBER};

use super::steps::*;
use crate::harness::*;

#[derive(Clone, Copy)]
enum Outcome {
    Fits,
    TooMuch,
    Bad(&'static str),
}

#[tokio::test]
async fn quantities_are_exact_and_a_bad_one_harms_only_its_own_object() {
    use Outcome::*;
    let cases = [
        (json!(1), Fits),
        (json!("0.5"), Fits),
        (json!("500m"), Fits),
        (json!("1e3"), Fits),
        (json!("1.5Gi"), Fits),
        (json!("2147483648"), Fits),
        (json!("2147483649"), TooMuch),
        (json!("1E"), TooMuch),
        (json!("50E"), TooMuch),
        (json!(-1), Bad("\"-1\" is negative")),
        (json!(""), Bad("\"\" is not a quantity")),
    ];
    let world = &World::start().await;
    for (index, (amount, outcome)) in cases.iter().enumerate() {
        let name = format!("case-{index}");
        world.add_node(&name, node().memory("2Gi")).await;
        let pinned = |pod: PodBuilder| pod.spec(json!({"nodeSelector": {"kubernetes.io/hostname": name}}));
        world.apply(gang(&name, 1).each(pinned).spec(json!({"minResources": {"memory": amount}}))).await;
        match outcome {
            Fits => starts(world, &name, 1).await,
            TooMuch => drop(waits(world, &name, "MinResourcesUnavailable", "memory and 2Gi is free").await),
            Bad(fault) => drop(waits(world, &name, "InvalidPodGroup", &format!("minResources[memory]: {fault}")).await),
        }

        let job = format!("job-{index}");
        let member = pinned(pod(&job)).annotation(GROUP, &job).annotation(MIN_MEMBER, "1");
        let mut manifest = workload("Job", &job, 1, member);
        manifest["spec"]["template"]["spec"]["containers"][0]["resources"] = json!({"requests": {"memory": amount}});
        let applied = world.try_apply(manifest).await;
        match outcome {
            Fits => starts(world, &job, 1).await,
            TooMuch => drop(waits(world, &job, "InsufficientResources", "0 of 1 members fit").await),
            Bad(_) => assert!(applied.is_err(), "the API server took {amount}"),
        }
    }
    let fitting = cases.iter().filter(|(_, outcome)| matches!(outcome, Fits)).count();
    assert_eq!(world.list("Pod").await.iter().filter_map(node_of).count(), 2 * fitting);
}
