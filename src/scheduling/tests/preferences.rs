//! Preferred node affinity and `PreferNoSchedule` taints choose among the places that fit.

use rand::Rng;

use super::build::*;
use super::for_seeds;
use super::world::World;
use crate::scheduling::ledger::{Budget, Ledger};
use crate::scheduling::model::*;
use crate::scheduling::planner::{self, Demand, Member};

pub fn world_of(nodes: impl IntoIterator<Item = NodeInfo>) -> World {
    let mut world = World::with_nodes(0, 0);
    nodes.into_iter().for_each(|node| world.put_node(node));
    world.run(1);
    world
}

pub fn ledger_of(nodes: impl IntoIterator<Item = NodeInfo>) -> Ledger {
    let mut ledger = Ledger::default();
    for node in nodes {
        ledger.set_node(&node.name.clone(), Some(node));
    }
    ledger
}

pub fn members_of(job: &Job) -> Vec<PodInfo> {
    (0..job.shapes.len()).map(|slot| job.pod(slot, 0, Time::default())).collect()
}

fn demand<'a>(ledger: &Ledger, pods: &'a [PodInfo]) -> Demand<'a> {
    let budget = Budget::full(ledger, pods.len());
    Demand { members: pods.iter().map(Into::into).collect(), need: pods.len(), budget, ..Demand::default() }
}

/// The node of each member that is placed, in the members' order.
fn planned(ledger: &Ledger, demand: &Demand) -> Vec<String> {
    let mut plan = planner::plan(ledger, demand).ok().expect("it fits");
    plan.sort_unstable();
    plan.iter().map(|(_, node)| ledger.node(*node).name.to_string()).collect()
}

fn pool(name: &str, gpus: Amount) -> NodeInfo {
    node(name, gpus).labelled("pool", name.trim_end_matches(char::is_numeric))
}

#[test]
fn the_best_nodes_fill_first_and_the_rest_take_what_is_left() {
    let mut world =
        world_of([pool("spot", 2).softly_tainted("spot"), pool("plain", 2), pool("good", 2), pool("best", 2)]);
    world.start(gang("job", 7, 1).favouring("pool", "good", 10).favouring("pool", "best", 20));
    assert_eq!(world.nodes_of("job"), ["best", "best", "good", "good", "plain", "plain", "spot"]);
}

#[test]
fn a_soft_taint_outweighs_any_affinity_unless_it_is_tolerated() {
    let tolerating = |effect: Option<&str>| {
        vec![Toleration { key: Some("spot".into()), value: None, effect: effect.map(Text::from) }]
    };
    for (tolerations, expected) in [
        (Vec::new(), "plain"),
        (tolerating(Some("NoSchedule")), "plain"),
        (tolerating(Some("PreferNoSchedule")), "spot"),
        (tolerating(None), "spot"),
    ] {
        let mut world = world_of([pool("spot", 2).softly_tainted("spot"), pool("plain", 2)]);
        world.start(gang("job", 2, 1).favouring("pool", "spot", 100).shaped(|it| it.tolerations = tolerations.clone()));
        assert_eq!(world.nodes_of("job"), [expected; 2], "{tolerations:?}");
    }
}

#[test]
fn a_role_with_no_preference_leaves_the_favourite_of_another_alone() {
    let ledger = ledger_of([pool("fast", 4), pool("slow", 4), pool("near", 4)]);
    let mut job = gang("job", 3, 4);
    job.shapes[1] = shape(1);
    job.shapes[1].prefer("pool", "fast", 1);
    job.shapes[2] = shape(1);
    job.shapes[2].prefer("pool", "near", 1);
    assert_eq!(planned(&ledger, &demand(&ledger, &members_of(&job))), ["slow", "fast", "near"]);
}

#[test]
fn a_required_topology_takes_the_domain_that_the_members_prefer() {
    let racks = (0..12).flat_map(|rack| {
        let kind = if rack == 11 { "good" } else { "plain" };
        (0..2 + rack / 11).map(move |at| pool(&format!("{kind}{rack}{at}"), 1).labelled("rack", &format!("r{rack}")))
    });
    let mut world = world_of(racks);
    world.start(gang("job", 2, 1).within("rack").favouring("pool", "good", 1));
    assert_eq!(world.nodes_of("job"), ["good110", "good111"]);
    world.start(gang("next", 2, 1).within("rack").favouring("pool", "good", 1));
    assert_eq!(world.nodes_of("next"), ["plain00", "plain01"]);
}

#[test]
fn a_preferred_topology_chooses_among_the_nodes_that_suit_equally() {
    let racked = |name: &str, gpus, rack| pool(name, gpus).labelled("rack", rack);
    let mut world = world_of([
        racked("spot", 4, "a").softly_tainted("spot"),
        racked("plain0", 1, "a"),
        racked("plain1", 2, "b"),
        racked("plain2", 2, "c"),
    ]);
    world.start(gang("job", 4, 1).preferring(&["rack"]));
    assert_eq!(world.nodes_of("job"), ["plain1", "plain1", "plain2", "plain2"]);
}

#[test]
fn a_gang_with_a_reservation_starts_on_the_best_of_what_is_free_by_then() {
    let mut world = world_of([pool("plain0", 2), pool("plain1", 2)]);
    world.start(gang("first", 1, 2).lasts(600));
    world.start(gang("job", 2, 2).favouring("pool", "good", 1));
    assert!(world.core().views().reservations().next().is_some());
    world.put_node(pool("good", 4));
    world.run(3);
    assert_eq!(world.nodes_of("job"), ["good"; 2]);
}

#[test]
fn a_member_leaves_a_node_for_a_better_one_only_if_it_may() {
    let ledger = ledger_of([pool("plain", 2), pool("good", 2)]);
    let pods = members_of(&gang("job", 1, 2).favouring("pool", "good", 1));
    for (may_move, expected) in [(true, "good"), (false, "plain")] {
        let member = Member { keep: ledger.find("plain"), may_move, ..Member::from(&pods[0]) };
        assert_eq!(planned(&ledger, &Demand { members: vec![member], ..demand(&ledger, &pods) }), [expected]);
    }
}

#[test]
fn among_equal_victims_those_on_a_preferred_node_go() {
    for favourite in ["a", "b"] {
        let mut world = world_of([pool("a", 2), pool("b", 2)]);
        world.start(gang("one", 1, 2));
        world.start(gang("two", 1, 2));
        world.start(gang("job", 1, 2).priority(1).favouring("pool", favourite, 1));
        world.run(10);
        assert_eq!(world.nodes_of("job"), [favourite]);
    }
}

#[test]
fn a_member_that_is_placed_again_gets_the_best_of_the_offered_nodes() {
    let ledger =
        ledger_of([pool("spot", 1).softly_tainted("spot"), pool("plain", 2), pool("good", 3), pool("best", 4)]);
    let pods = members_of(&gang("job", 1, 1).favouring("pool", "good", 10).favouring("pool", "best", 20));
    for (offered, expected) in [(4, "best"), (3, "good"), (2, "plain"), (1, "spot")] {
        assert_eq!(
            planner::place_one(&ledger, &pods[0], crate::scheduling::ledger::Reservations::NONE, |node| node.0
                < offered),
            ledger.find(expected)
        );
    }
}

#[test]
fn a_preference_never_makes_a_quorum_of_larger_members() {
    let ledger = ledger_of([pool("plain", 1), pool("good", 4).tainted("kept")]);
    let mut job = gang("job", 2, 1);
    job.shapes[1].requests = shape(0).requests;
    job.shapes[1].requests.add_one(&CPU.into(), 1000);
    job.shapes[1].tolerations.push(Toleration::default());
    let pods = members_of(&job.favouring("pool", "good", 1));
    assert_eq!(planned(&ledger, &Demand { need: 1, ..demand(&ledger, &pods) }), ["plain"]);
}

#[test]
fn preferences_that_cost_more_than_the_budget_are_dropped_and_the_gang_starts() {
    let ledger = ledger_of((0..2000).map(|index| pool(&format!("plain{index}"), 1)));
    let job = gang("job", 2, 1).shaped(|shape| (0..1000).for_each(|at| shape.prefer("pool", &at.to_string(), 1)));
    let pods = members_of(&job);
    let demand = demand(&ledger, &pods);
    assert_eq!(planned(&ledger, &demand), ["plain0", "plain1"]);
    assert!(!demand.budget.is_spent(&ledger) && ledger.meter().total() < 350_000, "{}", ledger.meter().total());
}

#[test]
fn a_gang_that_has_its_wish_costs_the_same_on_any_cluster() {
    let work = |nodes: usize| {
        let all = (0..nodes).map(|index| pool(&format!("good{index}"), 1));
        let ledger = ledger_of(all.chain([pool("spot", 1).softly_tainted("spot")]));
        planned(&ledger, &demand(&ledger, &members_of(&gang("job", 4, 1).favouring("pool", "good", 1))));
        ledger.meter().total()
    };
    assert_eq!(work(10), work(1000));
}

#[test]
fn identical_members_get_the_best_places_that_there_are() {
    for_seeds(300, |mut rng| {
        // In rising order of merit: tainted, tainted and preferred, neither, preferred.
        let kinds: Vec<(usize, usize)> = (0..6).map(|_| (rng.random_range(0..4), rng.random_range(1..=3))).collect();
        let ledger = ledger_of(kinds.iter().enumerate().map(|(index, (kind, room))| {
            let node = node(&index.to_string(), *room as Amount).labelled("pool", ["plain", "good"][kind % 2]);
            let node = node.labelled("rack", &rng.random_range(0..3).to_string());
            if *kind < 2 { node.softly_tainted("spot") } else { node }
        }));
        let mut best: Vec<usize> = kinds.iter().flat_map(|(kind, room)| vec![*kind; *room]).collect();
        best.sort_unstable();
        let best = best.split_off(rng.random_range(0..best.len()));
        let pods = members_of(&gang("job", best.len(), 1).favouring("pool", "good", 5));
        let mut demand = demand(&ledger, &pods);
        demand.topology.preferred = rng.random_bool(0.5).then(|| "rack".into()).into_iter().collect();
        let mut found: Vec<usize> =
            planned(&ledger, &demand).iter().map(|name| kinds[name.parse::<usize>().unwrap()].0).collect();
        found.sort_unstable();
        assert_eq!(found, best);
    });
}

#[test]
fn preferences_are_followed_on_five_thousand_nodes_within_the_budget() {
    let ledger = ledger_of((0..5000).map(|index| {
        let node = pool(&format!("{}{index}", if index < 4900 { "plain" } else { "good" }), 8);
        node.labelled("rack", &(index / 10).to_string()).labelled("zone", &(index / 1000).to_string())
    }));
    let job = || gang("job", 64, 1).favouring("pool", "good", 1);
    let mut a_shape_each = job();
    a_shape_each.shapes.iter_mut().zip(0..).for_each(|(shape, more)| shape.requests.add_one(&CPU.into(), more));
    for (case, job) in [
        ("alike", job()),
        ("within a rack", job().within("rack")),
        ("near each other", job().preferring(&["zone", "rack"])),
        ("one to a node", job().shaped(|shape| shape.anti_affinity.push(term("job", HOST)))),
        ("a shape each", a_shape_each),
    ] {
        let (pods, began) = (members_of(&job), ledger.meter().total());
        let nodes = planned(&ledger, &Demand { topology: job.spec.unwrap().topology, ..demand(&ledger, &pods) });
        assert!(nodes.iter().all(|name| name.starts_with("good")), "{case}: {nodes:?}");
        assert!(ledger.meter().total() - began < 410_000, "{case}: {}", ledger.meter().total() - began);
    }
}
