//! A member goes where kube-scheduler sends the same pod outside a gang.

use super::*;
use crate::gangs::steps::lands;

fn preferring(terms: &[(&str, u32)]) -> Value {
    let term = |(pool, weight): &(&str, u32)| {
        let expression = json!({"key": "pool", "operator": "In", "values": [pool]});
        json!({"weight": weight, "preference": {"matchExpressions": [expression]}})
    };
    let terms: Vec<Value> = terms.iter().map(term).collect();
    json!({"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}})
}

both_ways!(members_and_lone_pods_prefer_the_same_nodes, World::setup().without_controllers());
async fn members_and_lone_pods_prefer_the_same_nodes(world: &World) {
    // The spot node is the tightest fit, so packing alone would choose it.
    world.add_node("spot", node().cpu(4).label("pool", "spot").taint("spot", "yes", "PreferNoSchedule")).await;
    world.add_node("on-demand", node().cpu(16).label("pool", "on-demand")).await;
    world.add_node("reserved", node().cpu(32).label("pool", "reserved")).await;
    knows_nodes(world, 3).await;
    let mut tolerant = preferring(&[("spot", 1)]);
    tolerant["tolerations"] = json!([{"key": "spot", "operator": "Exists", "effect": "PreferNoSchedule"}]);
    for (name, spec, expected) in [
        ("simple", preferring(&[("on-demand", 1)]), "on-demand"),
        ("weighed", preferring(&[("on-demand", 10), ("reserved", 90)]), "reserved"),
        ("torn", preferring(&[("spot", 100), ("reserved", 50)]), "reserved"),
        ("tolerant", tolerant, "spot"),
    ] {
        let shaped = |pod: PodBuilder| pod.cpu("100m").spec(spec.clone());
        world.apply(shaped(pod(name))).await;
        assert_eq!(lands(world, name).await, expected, "the lone pod {name}");
        assert_eq!(nodes_of_pair(world, name, shaped).await, [expected; 2], "the gang {name}");
    }
}
