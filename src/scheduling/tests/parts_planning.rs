//! The core's plans for gangs with parts: against brute force, by rules written out again here, and at scale.

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

use super::hard_cases::{self, Gang, HOST, Run, SUBJECT, full, half_full, subject};
use super::{build, for_seeds};
use crate::scheduling::model::*;
use crate::scheduling::{Core, Event};

/// A node's domains are an array in this order.
const LABELS: [&str; 3] = [HOST, "rack", "zone"];

/// Parts and replicas, from the outermost.
type Path = Vec<(usize, usize)>;

struct Member {
    path: Path,
    gpus: Amount,
    node: Option<usize>,
    is_bound: bool,
}

struct Case {
    /// Each node's GPUs and domains.
    nodes: Vec<(Amount, [usize; 3])>,
    parts: Vec<Part>,
    min_parts: Option<usize>,
    min_member: usize,
    topology: Topology,
    is_one_to_a_node: bool,
    members: Vec<Member>,
}

fn random_part(rng: &mut SmallRng, index: usize, parent: Option<usize>) -> Part {
    let (name, has_replicas) = (format!("p{index}"), rng.random_bool(0.5));
    let required: Vec<Text> =
        LABELS.choose(rng).filter(|_| rng.random_bool(0.7)).map(|it| (*it).into()).into_iter().collect();
    Part {
        parent,
        members: PartMembers::Labelled([(&*name, "yes")].into_iter().collect()),
        replica_keys: has_replicas.then(|| format!("{name}-replica").into()).into_iter().collect(),
        min_replicas: *[0, 1, 1, 1, if has_replicas { 2 } else { 1 }].choose(rng).unwrap(),
        is_exclusive: parent.is_none() && !required.is_empty() && rng.random_bool(0.3),
        required,
        preferred: LABELS.choose(rng).filter(|_| rng.random_bool(0.2)).map(|it| (*it).into()).into_iter().collect(),
        ..Part::of_role(name.into(), *[0, 1, 1, 2, 2].choose(rng).unwrap())
    }
}

impl Case {
    fn random(rng: &mut SmallRng) -> Self {
        let nodes = (0..rng.random_range(3..=6)).map(|host| {
            let rack = rng.random_range(0..4);
            (rng.random_range(1..=5), [host, rack, rack / 2])
        });
        let nodes: Vec<_> = nodes.collect();
        let outer = rng.random_range(0..=3);
        let mut parts: Vec<Part> = (0..outer).map(|index| random_part(rng, index, None)).collect();
        if outer > 0 && rng.random_bool(0.4) {
            parts.extend((outer..outer + 2).map(|index| random_part(rng, index, Some(0))));
            parts[0].min_parts = rng.random_bool(0.4).then_some(1);
        }
        let gpus: Vec<Amount> = (0..=parts.len()).map(|_| rng.random_range(1..=3)).collect();
        let members = (0..rng.random_range(3..=7)).map(|_| {
            let (mut path, mut parent) = (Path::new(), None);
            while let Some(&part) =
                Vec::from_iter((0..parts.len()).filter(|it| parts[*it].parent == parent)).choose(rng)
                && rng.random_bool(0.9)
            {
                path.push((part, if parts[part].has_replicas() { rng.random_range(0..2) } else { 0 }));
                parent = Some(part);
            }
            let gpus =
                if rng.random_bool(0.15) { rng.random_range(0..=3) } else { gpus[parent.unwrap_or(parts.len())] };
            Member { path, gpus, node: None, is_bound: false }
        });
        let members: Vec<Member> = members.collect();
        let mut caps = Vec::new();
        for label in LABELS {
            if rng.random_bool(if outer == 0 { 0.6 } else { 0.15 }) {
                caps.push((label.into(), rng.random_range(1..=3)));
            }
        }
        let required = rng.random_bool(0.2).then(|| "zone".into());
        let mut case = Self {
            min_parts: (outer > 1 && rng.random_bool(0.4)).then_some(1),
            min_member: if rng.random() { members.len() } else { rng.random_range(2..=members.len()) },
            topology: Topology { required, caps, preferred: Vec::new() },
            is_one_to_a_node: rng.random_bool(0.1),
            nodes,
            parts,
            members,
        };
        if rng.random_bool(0.3) {
            case.members[0].node = Some(rng.random_range(0..case.nodes.len()));
            let is_bound = case.breaks_no_rule();
            case.members[0].is_bound = is_bound;
            case.members[0].node.take_if(|_| !is_bound);
        }
        case
    }

    fn placed<'a>(&'a self, within: &'a [(usize, usize)]) -> impl Iterator<Item = (&'a Member, usize)> {
        self.members.iter().filter(move |it| it.path.starts_with(within)).filter_map(|it| Some((it, it.node?)))
    }

    fn domains(&self, within: &[(usize, usize)], label: &str) -> BTreeSet<usize> {
        let level = LABELS.iter().position(|known| *known == label).unwrap();
        self.placed(within).map(|(_, node)| self.nodes[node].1[level]).collect()
    }

    /// Placing more members never mends what this finds.
    fn breaks_no_rule(&self) -> bool {
        let on = |node: usize| self.placed(&[]).filter(move |it| it.1 == node).map(|it| it.0.gpus);
        let most = if self.is_one_to_a_node { 1 } else { usize::MAX };
        let has_room = |node: usize| on(node).sum::<Amount>() <= self.nodes[node].0 && on(node).count() <= most;
        let mut caps = self.topology.caps.iter().cloned().chain(self.topology.required.clone().map(|it| (it, 1)));
        let mut owners = BTreeMap::new();
        (0..self.nodes.len()).all(has_room)
            && caps.all(|(label, most)| self.domains(&[], &label).len() <= most)
            && self.placed(&[]).flat_map(|(it, _)| (1..=it.path.len()).map(|depth| &it.path[..depth])).all(|replica| {
                let part = &self.parts[replica[replica.len() - 1].0];
                part.required.iter().all(|label| {
                    let domains = self.domains(replica, label);
                    domains.len() == 1
                        && (!part.is_exclusive || *owners.entry((label, domains)).or_insert(replica) == replica)
                })
            })
    }

    fn is_whole(&self, replica: &[(usize, usize)]) -> bool {
        let part = replica.last().map(|it| it.0);
        let (members, parts) =
            part.map_or((self.min_member, self.min_parts), |it| (self.parts[it].min_member, self.parts[it].min_parts));
        let children = || (0..self.parts.len()).filter(|child| self.parts[*child].parent == part);
        self.placed(replica).count() >= members
            && children().filter(|child| self.has_replicas_enough(replica, *child)).count()
                >= parts.unwrap_or(children().count())
    }

    fn has_replicas_enough(&self, within: &[(usize, usize)], part: usize) -> bool {
        let replicas = 0..if self.parts[part].has_replicas() { 4 } else { 1 };
        replicas.filter(|replica| self.is_whole(&[within, &[(part, *replica)]].concat())).count()
            >= self.parts[part].min_replicas
    }

    /// The quorum is met, and every part and replica that has gained a member is whole.
    fn is_complete(&self) -> bool {
        self.is_whole(&[])
            && self.placed(&[]).filter(|(it, _)| !it.is_bound).all(|(Member { path, .. }, _)| {
                (0..path.len())
                    .all(|at| self.is_whole(&path[..=at]) && self.has_replicas_enough(&path[..at], path[at].0))
            })
    }

    fn has_a_plan(&mut self, next: usize) -> bool {
        if self.placed(&[]).count() + self.members.len() - next < self.min_member {
            return false;
        }
        if next == self.members.len() {
            return self.is_complete();
        }
        let nodes = 0..if self.members[next].is_bound { 0 } else { self.nodes.len() };
        nodes.into_iter().any(|node| {
            self.members[next].node = Some(node);
            let found = self.breaks_no_rule() && self.has_a_plan(next + 1);
            self.members[next].node = None;
            found
        }) || self.has_a_plan(next + 1)
    }

    fn events(&self) -> Vec<Event> {
        let nodes = self.nodes.iter().map(|(gpus, [host, rack, zone])| {
            let node = build::node(&host.to_string(), *gpus).labelled("rack", &rack.to_string());
            Event::Node(node.name.clone(), Some(node.labelled("zone", &zone.to_string())))
        });
        let mut gang = subject(self.members.len(), 0).each(|index, shape| {
            shape.requests.add_one(&hard_cases::GPU.into(), self.members[index].gpus);
        });
        gang = if self.is_one_to_a_node { gang.apart(HOST) } else { gang };
        for (pod, member) in gang.pods.iter_mut().zip(&self.members) {
            let labels = member.path.iter().flat_map(|(part, replica)| {
                [(format!("p{part}"), "yes".to_owned()), (format!("p{part}-replica"), replica.to_string())]
            });
            pod.labels = labels.chain([("job".to_owned(), SUBJECT.to_owned())]).collect();
            pod.node = member.node.map(|node| node.to_string().into());
        }
        let parts = (!self.parts.is_empty()).then(|| Shared::new(Parts::new(self.parts.clone(), self.min_parts)));
        gang.spec = GangSpec { parts, topology: self.topology.clone(), ..GangSpec::quorum_of(self.min_member) };
        nodes.chain(gang.events()).chain([Event::Synced]).collect()
    }
}

#[test]
fn no_plan_is_wrong_and_a_gang_with_parts_that_fits_is_seldom_missed() {
    let (mut cases, mut possible, mut missed) = (0, 0, 0);
    for_seeds(1500, |mut rng| {
        let mut case = Case::random(&mut rng);
        let mut core = Core::new(Default::default());
        core.handle(case.events(), hard_cases::START);
        core.check();
        let exists = case.has_a_plan(0);
        for hold in core.ledger().allocations().filter(|it| it.is_gang_hold()) {
            let member: usize = hold.pod.id.name.rsplit('-').next().unwrap().parse().unwrap();
            case.members[member].node = Some(core.ledger().node(hold.node).name.parse().unwrap());
        }
        let reason =
            core.views().gang(&hard_cases::key(SUBJECT)).and_then(|view| view.reason).expect("it is not bound");
        let is_planned = core.ledger().gang_holds() > 0;
        assert!(!is_planned || case.breaks_no_rule() && case.is_complete(), "the plan is wrong");
        assert!(!exists || reason.code() != "WaitingForMembers", "it has the members: {reason}");
        assert_ne!(reason.code(), "SearchLimitReached");
        (cases, possible, missed) =
            (cases + 1, possible + usize::from(exists), missed + usize::from(exists && !is_planned));
    });
    println!("missed {missed} of the {possible} gangs that fit, among {cases}");
    assert!(possible * 5 >= cases && missed * 200 <= possible, "missed {missed} of {possible}, among {cases}");
}

/// 64 replicas of 16, each within a rack.
fn replicated(gpus: Amount, change: impl FnOnce(&mut Part)) -> Gang {
    let mut gang = subject(1024, gpus);
    for (index, pod) in gang.pods.iter_mut().enumerate() {
        pod.labels = [("job", SUBJECT), ("replica", &(index / 16).to_string())].into_iter().collect();
        pod.role = Some("workers".into());
    }
    let (replica_keys, required) = (vec!["replica".into()], vec!["rack".into()]);
    let mut part = Part { replica_keys, required, min_replicas: 64, ..Part::of_role("workers".into(), 16) };
    change(&mut part);
    gang.spec.parts = Some(Shared::new(Parts::new(vec![part], None)));
    gang
}

fn capped(mut gang: Gang, racks: usize) -> Gang {
    gang.spec.topology.caps = vec![("rack".into(), racks)];
    gang
}

/// The first member of each replica attracts the others and repels all the rest, as JobSet's exclusive topology has it.
fn with_leaders(gang: Gang) -> Gang {
    let term = |tests: Vec<Test>| PodTerm {
        selector: Selector(tests.into_iter().map(|test| ("replica".into(), test)).collect()),
        namespaces: vec![hard_cases::NAMESPACE.into()].into(),
        namespace_selector: None,
        topology_key: "rack".into(),
    };
    gang.each(|index, shape| {
        let own = || Values::from(vec![(index / 16).to_string().into()]);
        if index % 16 == 0 {
            shape.affinity.push(term(vec![Test::In(own())]));
            shape.anti_affinity.push(term(vec![Test::Exists, Test::NotIn(own())]));
        }
    })
}

/// Each gang in turn has the outcome, and no step takes more work than is given. A unit is about 50 ns.
fn check_in_turn(cluster: Vec<Event>, cases: Vec<(&str, Gang, &str, u64)>) {
    let mut run = Run::new(cluster, |core| core.ledger().meter().total() as u64);
    for (name, gang, outcome, most) in cases {
        let removal = gang.pods.iter().map(|pod| Event::PodGone(pod.id.uid.clone()));
        let removal = removal.chain([Event::GroupGone(hard_cases::key(SUBJECT), SUBJECT.into())]).collect();
        run.submit(vec![gang]);
        run.pass(TimeDelta::milliseconds(1500));
        let (longest, _) = run.take_costs();
        println!("{name}: {longest} units, {}", run.outcome(SUBJECT));
        assert_eq!(run.outcome(SUBJECT), outcome, "{name}");
        assert!(longest <= most, "{name}: a step of {longest}");
        assert!(name != "in an hour" || run.core.views().reservations().any(|(_, at)| at.is_some()), "it reserves");
        run.step(removal);
        run.take_costs();
    }
}

#[test]
fn a_thousand_members_in_64_parts_on_5000_nodes_are_planned_well_within_the_budget() {
    let (plain, exclusive) = (|| replicated(1, |_| {}), || replicated(1, |part| part.is_exclusive = true));
    let preferring = replicated(1, |part| part.preferred = std::mem::take(&mut part.required));
    let unlike = plain().each(|index, shape| shape.requests.add_one(&CPU.into(), (index / 16) as Amount));
    let cases = vec![
        ("replicas", plain(), "Starting", 250_000),
        ("exclusive, in a zone", exclusive().within("zone"), "Starting", 250_000),
        ("preferring", preferring, "Starting", 250_000),
        ("under a cap", capped(plain(), 32), "Starting", 250_000),
        ("a shape for each replica", unlike, "Starting", 500_000),
        ("with leaders", with_leaders(exclusive()), "Starting", 700_000),
        ("over a cap", capped(plain(), 31), "NoDomainFits", 1_000_000),
        ("too wide for a rack", replicated(4, |_| {}), "NoDomainFits", 1_000_000),
        ("too many for one to a node", plain().apart(HOST), "NoDomainFits", 1_000_000),
    ];
    check_in_turn(half_full(5000, subject(1, 1)).cluster, cases);
}

#[test]
fn on_a_full_cluster_they_reserve_and_evict_within_the_budget() {
    let cases = vec![
        ("in an hour", replicated(4, |_| {}), "InsufficientResources", 1_000_000),
        ("evicting", replicated(4, |_| {}).priority(10), "Preempting", 2_000_000),
    ];
    check_in_turn(full(5000, subject(1, 1)).cluster, cases);
}
