//! No gang can stall the core. These tests count work and never read a clock.

use chrono::TimeDelta;
use rand::Rng;

use super::build::{seconds, term};
use super::for_seeds;
use super::hard_cases::*;
use crate::scheduling::model::*;
use crate::scheduling::planner::{self, Ceiling, Demand};
use crate::scheduling::{Core, Event};

/// A unit is about 50 ns in a release build.
const WORK_PER_SECOND: u64 = 20_000_000;
const LONGEST_STEP: u64 = WORK_PER_SECOND / 10;

fn work(core: &Core) -> u64 {
    core.ledger().meter().total() as u64
}

/// The run after 25 s, the work of its longest step, and all its work.
fn settle(input: Input) -> (Run, u64, u64) {
    let mut run = Run::new(input.cluster, work);
    run.submit(input.gangs);
    run.pass(seconds(25));
    let (longest, total) = run.take_costs();
    (run, longest, total)
}

fn check_cases(picks: impl Fn(&Case) -> bool) {
    for Case { name, build, outcome } in CASES.iter().filter(|case| picks(case)) {
        let (mut run, longest, total) = settle(build(5000));
        assert_eq!(run.outcome(SUBJECT), *outcome, "{name}");
        assert!(longest < LONGEST_STEP, "{name}: a step of {longest}");
        let (_, _, smaller) = settle(build(500));
        assert!(total <= 15 * smaller, "{name}: {total} against {smaller} on a tenth of the nodes");
        if !matches!(*outcome, "Starting" | "Preempting") {
            run.pass(seconds(120));
            let (longest, at_rest) = run.take_costs();
            assert!(longest < LONGEST_STEP && at_rest < 120 * WORK_PER_SECOND / 100, "{name}: {at_rest} at rest");
        }
    }
}

#[test]
fn a_hard_gang_that_cannot_start_is_told_why_within_the_budget() {
    check_cases(|case| !matches!(case.outcome, "Starting" | "SearchLimitReached"));
}

#[test]
fn a_hard_gang_that_fits_starts() {
    check_cases(|case| case.outcome == "Starting");
}

#[test]
fn gangs_that_use_up_the_budget_cost_little_at_rest() {
    check_cases(|case| case.outcome == "SearchLimitReached");
}

#[test]
fn a_gang_that_fits_a_rack_in_an_hour_reserves_it() {
    for gang in [subject(16, 2).spread(HOST, 2), subject(10, 2).apart(HOST), subject(16, 4)] {
        let (run, ..) = settle(full(2000, gang.within("rack")));
        let (gang, at) = run.core.views().reservations().next().expect("it has a reservation");
        assert_eq!(*gang, key(SUBJECT));
        assert!(at.is_some_and(|at| at > run.now + TimeDelta::minutes(55)));
    }
}

#[test]
fn fifty_thousand_plain_members_start() {
    let (run, ..) = settle(half_full(2000, subject(50_000, 0)));
    assert_eq!(run.outcome(SUBJECT), "Starting");
}

#[test]
fn a_gang_that_uses_up_its_budget_backs_off_and_delays_nobody() {
    let mut input = half_full(500, tangled(SUBJECT, 500));
    let member = input.gangs[0].pods[0].clone();
    input.gangs.push(Gang::new("unrelated", 4, 1));
    let mut run = Run::new(input.cluster, work);
    run.submit(input.gangs);
    run.pass(TimeDelta::milliseconds(5));
    assert_eq!((run.outcome(SUBJECT), run.outcome("unrelated")), ("SearchLimitReached", "Starting"));
    let (search, _) = run.take_costs();

    // Neither freed room nor an edit of a member buys it another search.
    let edited = PodInfo { labels: [("job", SUBJECT), ("edited", "yes")].into_iter().collect(), ..member };
    run.step(vec![Event::PodGone("running-0-0".to_owned().into()), Event::Pod(Box::new(edited))]);
    run.pass(seconds(1));
    assert!(run.take_costs().1 < search / 4);
    assert!(run.core.views().reservations().next().is_none());

    run.pass(seconds(30));
    assert!(run.take_costs().0 > search / 2, "it is retried");
    assert_eq!(run.outcome(SUBJECT), "SearchLimitReached");
    run.core.check();
}

#[test]
fn a_gang_that_is_made_simpler_does_not_wait_out_its_back_off() {
    let input = half_full(500, tangled(SUBJECT, 500));
    let mut run = Run::new(input.cluster, work);
    let removals = input.gangs[0].pods.iter().map(|pod| Event::PodGone(pod.id.uid.clone())).collect::<Vec<_>>();
    run.submit(input.gangs);
    let replacements = subject(500, 1).pods.into_iter().map(|mut pod| {
        pod.id.uid = format!("new-{}", pod.id.name).into();
        Event::Pod(Box::new(pod))
    });
    run.step(removals.into_iter().chain(replacements).collect());
    assert_eq!(run.outcome(SUBJECT), "Starting");
}

#[test]
fn many_hard_gangs_on_a_busy_cluster_take_turns() {
    let hard = |index| Gang::new(&format!("hard-{index}"), 4, 1).apart("zone");
    let (mut run, ..) = settle(Input { gangs: (0..100).map(hard).collect(), ..half_full(2000, subject(1, 1)) });
    for index in 0..200 {
        let visitor = PodInfo { node: Some(node_name(0).into()), declared: None, ..subject(200, 1).pods.remove(index) };
        run.step(vec![Event::Pod(Box::new(visitor.clone()))]);
        run.step(vec![Event::PodGone(visitor.id.uid)]);
        run.pass(TimeDelta::milliseconds(100));
    }
    let (longest, total) = run.take_costs();
    assert!(longest < LONGEST_STEP && total < 20 * WORK_PER_SECOND / 4, "{longest} and {total}");
    run.submit(vec![Gang::new("unrelated", 4, 1)]);
    run.pass(TimeDelta::milliseconds(50));
    assert_eq!(run.outcome("unrelated"), "Starting");
}

#[test]
fn two_thousand_gangs_in_two_hundred_queues_take_turns_queue_by_queue() {
    let (_, _, plain) = settle(queued(500, 2000, 0, None));
    for parent in [None, Some("all")] {
        let (run, longest, total) = settle(queued(500, 2000, 200, parent));
        assert!(longest < LONGEST_STEP && total <= 2 * plain, "{longest}, and {total} against {plain}");
        let views = run.core.views();
        let waiting = views.known_gangs().filter_map(|key| views.gang(key)).filter(|view| view.position.is_some());
        let mut waiting: Vec<_> = waiting.map(|view| (view.position, view.queue)).collect();
        waiting.sort();
        assert_eq!(waiting.len(), 2000);
        assert_eq!(waiting[..10].iter().map(|(_, queue)| queue).collect::<Set<_>>().len(), 10);
    }
}

#[test]
fn counting_never_rules_out_a_gang_that_the_planner_places() {
    for_seeds(300, |mut rng| {
        let mut gang = subject(rng.random_range(2..=12), rng.random_range(1..=3));
        for label in [HOST, "rack", "zone"] {
            gang = match rng.random_range(0..6) {
                0 => gang.apart(label),
                1 | 2 => gang.spread(label, rng.random_range(1..=3)),
                _ => gang,
            };
        }
        // A launcher with rules of its own.
        if rng.random_bool(0.4) {
            let shape = Shape { anti_affinity: vec![term("other", HOST)], ..(*subject(1, 0).pods[0].shape).clone() };
            gang.pods[0].shape = Shared::new(shape);
        }
        let nodes = rng.random_range(3..=24);
        let mut cluster = half_full(nodes, subject(1, 1)).cluster;
        for (index, mut pod) in subject(rng.random_range(0..6), 2).pods.into_iter().enumerate() {
            pod.id.uid = format!("earlier-{index}").into();
            let node = Some(node_name(rng.random_range(0..nodes)).into());
            cluster.push(Event::Pod(Box::new(PodInfo { node, declared: None, ..pod })));
        }
        let run = Run::new(cluster, work);
        let (ledger, need) = (run.core.ledger(), gang.pods.len() - usize::from(rng.random_bool(0.2)));
        let mut demand = Demand { members: gang.pods.iter().map(Into::into).collect(), need, ..Demand::default() };
        let nodes: Vec<_> = ledger.nodes().map(|(id, ..)| id).collect();
        demand.topology.required = rng.random_bool(0.5).then(|| "rack".into());
        let ceiling = Ceiling::new(ledger, &demand, &nodes);
        // Without a topology the planner does not count, so each domain is put to it as the whole cluster.
        let domain = if demand.topology.required.take().is_some() { 10 } else { nodes.len() };
        for nodes in nodes.chunks(domain) {
            assert!(ceiling.allows(nodes[0]) || planner::fit(ledger, &demand, nodes).is_none());
        }
    });
}
