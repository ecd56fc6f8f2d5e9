//! Gangs with parts, topology for roles, and caps on domains.

use muster::api::names::{MAX_DOMAINS, REQUIRE_TOPOLOGY, ROLE, ROLE_TOPOLOGY};

use super::*;

/// Nodes of one GPU, whose names begin with their rack's.
async fn add_rack(world: &World, rack: &str, zone: &str, nodes: usize) {
    world.add_nodes(rack, nodes, node().gpus(1).label("rack", &rack[..1]).label("zone", zone)).await;
}

/// The rack of each member in the order of their names, or a dash.
async fn layout(world: &World, group: &str) -> String {
    let mut members = world.members(group).await;
    members.sort_by_key(|pod| name_of(pod).to_owned());
    members.iter().map(|pod| node_of(pod).and_then(|node| node.chars().next()).unwrap_or('-')).collect()
}

async fn says(world: &World, args: &[&str], words: &[&str]) {
    let output = world.run_muster(args).await;
    let all = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    let squeezed = all.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.iter().all(|it| squeezed.contains(it)), "{words:?}:\n{all}");
}

both_ways!(replicas_keep_to_their_domains_and_an_optional_one_comes_and_goes_whole);
async fn replicas_keep_to_their_domains_and_an_optional_one_comes_and_goes_whole(setup: Setup) {
    let world = &setup.without_controllers().start().await;
    for (rack, zone, nodes) in [("a", "east", 3), ("b", "east", 1), ("c", "west", 2)] {
        add_rack(world, rack, zone, nodes).await;
    }
    let part = json!({
        "name": "decode", "matchLabels": {"app": "decode"}, "replicaKeys": ["shard"], "minMember": 2, "minReplicas": 2,
    });
    let serve = gpu_gang("serve", 4).spec(json!({"parts": [part]})).each(|pod| lingering(pod).label("app", "decode"));
    let serve = hinted(hinted(serve, REQUIRE_TOPOLOGY, "zone"), ROLE_TOPOLOGY, "decode=rack");
    let member = |index: usize| serve.member(index).label("shard", &(index / 2).to_string()).json();
    world.apply(serve.pod_group()).await;
    world.apply([0, 1, 2, 4].map(member).to_vec()).await;
    waits(world, "serve", "WaitingForMembers", "part decode (replica 1): 1 of 2 members exist").await;
    world.apply(member(3)).await;
    waits(world, "serve", "NoDomainFits", "within one value of the node label zone").await;
    says(world, &["explain", "serve"], &["decode 1 0/2 2 one rack", "let its parts prefer one rack"]).await;

    add_rack(world, "b-more", "east", 1).await;
    starts(world, "serve", 4).await;
    assert_eq!(layout(world, "serve").await, "bbaa-");
    world.apply(member(5)).await;
    let waits_for_a_domain = |group: &Value| condition(group, "MembersWaiting")["reason"] == "NoDomainFits";
    let group = world.wait_for("PodGroup", "serve", "its third replica waits", waits_for_a_domain).await;
    assert_eq!((&condition(&group, "Scheduled")["status"], &*layout(world, "serve").await), (&json!("True"), "bbaa--"));
    let shows_both = async || {
        let (_, page) = world.operations("/").await;
        page.contains("2 members above the quorum wait") && page.contains("4 pods bound")
    };
    world.eventually("the dashboard has it running, and waiting", shows_both).await;
    add_rack(world, "a-more", "east", 1).await;
    starts(world, "serve", 6).await;
    assert_eq!(layout(world, "serve").await, "bbaaaa");
    let (_, page) = world.operations("/gangs/default/serve").await;
    assert!(page.contains("one rack") && page.contains("rack=b"), "{page}");

    world.apply(priority_class("urgent", 100)).await;
    world.apply(gpu_gang("high", 3).each(|pod| pod.priority_class("urgent"))).await;
    let victims = are_evicted(world, 2, "it goes with part decode").await;
    assert_eq!(victims[0]["metadata"]["labels"]["shard"], victims[1]["metadata"]["labels"]["shard"]);
    starts(world, "high", 3).await;
    assert_eq!(world.running("serve").await, 4);
}

#[tokio::test]
async fn roles_and_caps_are_waited_for_and_bad_ones_are_named() {
    let world = &World::setup().without_controllers().start().await;
    for (rack, nodes) in [("a", 2), ("b", 1), ("c", 1)] {
        add_rack(world, rack, "east", nodes).await;
    }
    let capped = gpu_gang("capped", 4).annotation_only().each(|pod| pod.annotation(MAX_DOMAINS, "rack=2"));
    world.apply(capped).await;
    waits(world, "capped", "NoDomainFits", "3 of 4 members fit; muster.dev/max-domains allows 2 values").await;
    says(world, &["explain", "capped"], &["raise muster.dev/max-domains from rack=2 to rack=3"]).await;
    add_rack(world, "c-more", "east", 1).await;
    starts(world, "capped", 4).await;
    assert!(!layout(world, "capped").await.contains('b'));

    add_rack(world, "d", "east", 2).await;
    let train = hinted(gpu_gang("train", 3), ROLE_TOPOLOGY, "worker=rack, wroker=zone");
    let roles = ["master", "worker", "worker"].into_iter().enumerate();
    let pods = roles.map(|(index, role)| train.member(index).label(ROLE, role).json());
    let objects: Vec<Value> = [train.pod_group()].into_iter().chain(pods).collect();
    let file = world.cluster.dir().join("train.json");
    std::fs::write(&file, json!({"kind": "List", "items": objects}).to_string()).unwrap();
    let words = ["would start now", "worker 2/0 0 one rack rack=d", "no member has the role wroker"];
    says(world, &["what-if", "-f", file.to_str().unwrap()], &words).await;
    world.apply(objects).await;
    starts(world, "train", 3).await;
    assert_eq!(layout(world, "train").await, "bdd");
    has_event(world, "train", "SettingIgnored", "no member has the role wroker").await;

    world.apply(gang("circle", 1).spec(json!({"parts": [{"name": "a", "parent": "a"}]}))).await;
    waits(world, "circle", "InvalidPodGroup", "spec.parts[0].parent: \"a\" lies within itself").await;
}
