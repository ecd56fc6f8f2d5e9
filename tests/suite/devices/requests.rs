//! Each way to ask for devices is planned as kube-scheduler then allocates it.

use super::*;

#[tokio::test]
async fn class_and_request_selectors_choose_the_nodes() {
    let world = &start(World::setup()).await;
    for (node, model, memory) in [("a", "old", "80Gi"), ("b", "new", "40Gi"), ("c", "new", "80Gi")] {
        let sized = slice(node, 3).model(model).each(|_| json!({"capacity": {"memory": {"value": memory}}}));
        add_node_with(world, sized).await;
    }
    let large = "device.capacity['gpu.example.com'].memory.isGreaterThan(quantity('64Gi'))";
    world.apply(device_class("new", &["$gpu.model == 'new'"])).await;
    world.apply(devices(1).class("new").selector(large).template("large")).await;
    world.apply(claiming("first", 2, "large")).await;
    starts(world, "first", 2).await;
    assert_eq!(nodes_of(world, "first").await, ["c", "c"]);

    world.apply(claiming("second", 2, "large")).await;
    waits(world, "second", "InsufficientResources", "1 of 2 members fit").await;
    holds_nothing(world, "second").await;
    assert_eq!(allocated(world, "second").await.len(), 0);
    no_attempt_failed(world).await;
}

#[tokio::test]
async fn two_classes_of_the_same_devices_do_not_count_them_twice() {
    let world = &start(World::setup()).await;
    add_node_with(world, slice("node", 4).model("new")).await;
    world.apply(vec![device_class("new", &["$gpu.model == 'new'"]), devices(1).class("new").template("new")]).await;
    interleave(world, [&claiming("left", 3, "one"), &claiming("right", 3, "new")]).await;
    let [first, second] = one_starts(world, 3).await;
    waits(world, second, "InsufficientResources", "1 of 3 members fit").await;
    holds_nothing(world, second).await;
    assert_eq!(allocated(world, second).await.len(), 0);
    finish(world, first).await;
    starts(world, second, 3).await;
}

#[tokio::test]
async fn a_member_that_takes_any_device_does_not_take_the_one_that_its_sibling_needs() {
    let world = &start(World::setup()).await;
    // kube-scheduler gives a claim the first device that suits it, and comes to the members in their order.
    let model = |index| json!({"attributes": {"model": {"string": (["new", "old"][index])}}});
    add_node_with(world, slice("node", 2).each(model)).await;
    let pair = gang("pair", 2);
    world.apply(vec![devices(1).model("new").template("new"), pair.pod_group()]).await;
    world.apply(vec![pair.member(0).claims_from("one").json(), pair.member(1).claims_from("new").json()]).await;
    starts(world, "pair", 2).await;
    assert_eq!(allocated(world, "pair-1").await[0]["device"], "gpu-0");
}

#[tokio::test]
async fn a_request_for_all_needs_a_node_whose_devices_are_all_free() {
    let world = &start(World::setup()).await;
    add_node_with(world, slice("a", 2)).await;
    world.apply(pod("small").claims_from("one")).await;
    lands(world, "small").await;
    add_node_with(world, slice("b", 3)).await;
    world.add_node("without-devices", node()).await;
    world.apply(devices(0).all().template("all")).await;
    world.apply(claiming("whole", 2, "all")).await;
    waits(world, "whole", "InsufficientResources", "1 of 2 members fit").await;
    holds_nothing(world, "whole").await;

    world.delete("Pod", "small").await;
    starts(world, "whole", 2).await;
    assert_eq!(allocated(world, "whole").await.len(), 5);
    no_attempt_failed(world).await;
}

#[tokio::test]
async fn members_fall_back_to_the_next_alternative() {
    let world = &start(World::setup()).await;
    add_node_with(world, slice("a", 1).model("new")).await;
    add_node_with(world, slice("b", 3).model("old")).await;
    world.apply(devices(1).model("new").or(devices(2).model("old")).template("either")).await;
    world.apply(claiming("train", 3, "either")).await;
    waits(world, "train", "InsufficientResources", "2 of 3 members fit").await;
    holds_nothing(world, "train").await;

    add_node_with(world, slice("c", 2).model("old")).await;
    starts(world, "train", 3).await;
    let results = allocated(world, "train").await;
    let chose = |choice: &str| results.iter().filter(|it| text(&it["request"]).ends_with(choice)).count();
    assert_eq!([chose("choice-0"), chose("choice-1")], [1, 4]);
    no_attempt_failed(world).await;
}

#[tokio::test]
async fn members_with_named_claims_start_together_or_not_at_all() {
    let world = &start(World::setup()).await;
    add_node_with(world, slice("a", 3)).await;
    let pair = gang("pair", 2);
    world.apply(pair.pod_group()).await;
    for (index, name) in ["named-0", "named-1"].into_iter().enumerate() {
        world.apply(pair.member(index).claims(name).needs(devices(2).claim(name))).await;
    }
    waits(world, "pair", "InsufficientResources", "1 of 2 members fit").await;
    holds_nothing(world, "pair").await;
    assert_eq!(allocated(world, "named").await.len(), 0);

    add_node_with(world, slice("b", 2)).await;
    starts(world, "pair", 2).await;
    assert_eq!(allocated(world, "named").await.len(), 4);
}

#[tokio::test]
async fn members_that_share_a_claim_need_its_device_once_and_one_node() {
    let world = &start(World::setup()).await;
    for name in ["a", "b"] {
        add_shaped_node_with(world, node().cpu(2), slice(name, 1)).await;
    }
    world.apply(gang("trio", 3).cpu_each(1).each(|pod| pod.claims("shared").needs(devices(1).claim("shared")))).await;
    waits(world, "trio", "PlacementConflict", "apart from the members that share its claim").await;
    holds_nothing(world, "trio").await;
    assert_eq!(allocated(world, "shared").await.len(), 0);

    add_shaped_node_with(world, node().cpu(4), slice("c", 1)).await;
    starts(world, "trio", 3).await;
    assert_eq!(nodes_of(world, "trio").await, ["c", "c", "c"]);
    assert_eq!(allocated(world, "shared").await.len(), 1);
}

#[tokio::test]
async fn a_claim_that_is_in_use_draws_a_gang_to_its_node() {
    let world = &start(World::setup()).await;
    add_shaped_node_with(world, node().cpu(64), slice("roomy", 1)).await;
    world.apply(pod("owner").claims("shared").needs(devices(1).claim("shared"))).await;
    lands(world, "owner").await;
    add_shaped_node_with(world, node().cpu(2), slice("exact", 1)).await;
    world.apply(gang("pair", 2).cpu_each(1).each(|pod| pod.claims("shared"))).await;
    starts(world, "pair", 2).await;
    assert_eq!(nodes_of(world, "pair").await, ["roomy", "roomy"]);
    no_attempt_failed(world).await;
}

#[tokio::test]
async fn devices_that_every_node_reaches_are_counted_once() {
    let world = &start(World::setup()).await;
    world.add_nodes("node", 3, node().cpu(1)).await;
    world.apply(slice("fabric", 3).spec(json!({"nodeName": null, "allNodes": true}))).await;
    interleave(world, [&claiming("left", 2, "one"), &claiming("right", 2, "one")]).await;
    let [first, second] = one_starts(world, 2).await;
    stays_unbound(world, second).await;
    until_allocated(world, second, 0).await;
    finish(world, first).await;
    starts(world, second, 2).await;
}
