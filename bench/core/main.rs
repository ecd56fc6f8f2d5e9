//! The core alone: planning, and the cost of one event as the cluster grows tenfold.
//!
//! With the argument `hard`, `queues` or `explain` it prints a table for the cases that are costly to decide. A second
//! argument picks cases by name.

mod explain;
mod hard;
#[path = "../../src/scheduling/tests/hard_cases.rs"]
mod hard_cases;
mod parts;
mod scene;

use std::cell::RefCell;
use std::fmt;

use divan::Bencher;
use muster::api::names::QUEUE;
use muster::scheduling::{Event, Verdict};
use muster::{api, decode, scheduling};
use serde_json::json;

use scene::{GPUS_PER_NODE, Scene};

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let filter = arguments.get(1).map_or("", String::as_str);
    match arguments.first().map(String::as_str) {
        Some("hard") => hard::print_gangs(filter),
        Some("queues") => hard::print_queues(),
        Some("explain") => explain::print(filter),
        _ => divan::main(),
    }
}

/// Times `step` on what `prepare` returns. Both work on the one scene, strictly in turn.
fn in_turn<T, R>(
    bencher: Bencher,
    scene: Scene,
    mut prepare: impl FnMut(&mut Scene, usize) -> T,
    step: impl Fn(&mut Scene, T) -> R,
) {
    let (scene, mut turns) = (RefCell::new(scene), 0..);
    bencher
        .with_inputs(|| prepare(&mut scene.borrow_mut(), turns.next().unwrap_or_default()))
        .bench_local_values(|input| step(&mut scene.borrow_mut(), input));
}

/// On 5,000 nodes: the PodGroup arrives, the gang is planned and its holds are taken.
#[divan::bench(args = [8, 1000], sample_size = 1)]
fn plan_a_gang(bencher: Bencher, size: usize) {
    in_turn(bencher, Scene::half_full(5000), |scene, _| scene.next_gang(size), Scene::handle);
}

/// The same for 1,024 members in 64 parts, each within a rack.
#[divan::bench(args = parts::FORMS, sample_size = 1, sample_count = 30)]
fn plan_a_gang_with_parts(bencher: Bencher, form: &str) {
    parts::plan(bencher, form);
}

/// The same for a gang of 8, behind 1,000 waiting gangs in 100 queues.
#[divan::bench(sample_size = 1)]
fn plan_a_gang_among_queues(bencher: Bencher) {
    in_turn(bencher, Size { nodes: 5000, ..QUEUED }.scene(), |scene, _| scene.next_gang(8), Scene::handle);
}

/// How large the cluster is around the event.
#[derive(Clone, Copy)]
struct Size {
    name: &'static str,
    nodes: usize,
    /// Gangs of 8 that wait for room.
    waiting: usize,
    /// What they are spread over. With none, they are in the default queue.
    queues: usize,
    /// Bound pods beyond the four that an average node has.
    more_pods: usize,
}

const BASE: Size = Size { name: "1x", nodes: 500, waiting: 100, queues: 0, more_pods: 0 };
const QUEUED: Size = Size { name: "10x gangs, 100 queues", waiting: 1000, queues: 100, ..BASE };
const SIZES: [Size; 5] = [
    BASE,
    Size { name: "10x gangs", waiting: 1000, ..BASE },
    QUEUED,
    Size { name: "10x pods", more_pods: 18_000, ..BASE },
    Size { name: "10x nodes", nodes: 5000, ..BASE },
];

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl Size {
    /// Each waiting member wants a whole node, and no node is empty.
    fn scene(self) -> Scene {
        let mut scene = Scene::half_full(self.nodes);
        let on_node = |name: String, gpus, index| scene::pod(&name, gpus, None, Some(&scene::node_name(index)));
        let empty = (0..self.nodes).step_by(GPUS_PER_NODE + 1);
        scene.handle(empty.map(|index| on_node(format!("squatter-{index}"), 1, index)).collect());
        scene
            .handle((0..self.more_pods).map(|index| on_node(format!("more-{index}"), 0, index % self.nodes)).collect());
        scene.handle((0..self.queues).map(queue).collect());
        for index in 0..self.waiting {
            let name = format!("waiting-{index}");
            let labels =
                index.checked_rem(self.queues).map_or(json!({}), |queue| json!({QUEUE: format!("queue-{queue}")}));
            scene.handle([scene::members(&name, 8, GPUS_PER_NODE), vec![scene::group(&name, 8, labels)]].concat());
        }
        let waiting: usize = scene.core.views().queue_views().values().map(|queue| queue.waiting).sum();
        assert_eq!(waiting, self.waiting, "every gang of the backlog waits");
        scene
    }
}

/// It is guaranteed less than one waiting gang asks for, so nothing is reclaimed.
fn queue(index: usize) -> Event {
    let spec = json!({"guaranteed": {"nvidia.com/gpu": 32}, "limit": {"nvidia.com/gpu": 256}, "weight": 1 + index % 3});
    let queue = json!({"metadata": {"name": format!("queue-{index}")}, "spec": spec});
    decode::queue(&queue.to_string()).expect("the Queue is valid").2
}

#[divan::bench_group(sample_size = 1, sample_count = 500)]
mod event {
    use super::*;

    /// A pod on a node that has room for it.
    fn visitor(turn: usize) -> Event {
        scene::pod(&format!("visitor-{turn}"), 1, None, Some(&scene::node_name(2)))
    }

    #[divan::bench(args = SIZES)]
    fn a_pod_is_bound(bencher: Bencher, size: Size) {
        let prepare = |scene: &mut Scene, turn: usize| {
            scene.handle(vec![scene::removal(&visitor(turn))]);
            vec![visitor(turn + 1)]
        };
        in_turn(bencher, size.scene(), prepare, Scene::handle);
    }

    /// It frees room, but not enough for any waiting gang.
    #[divan::bench(args = SIZES)]
    fn a_pod_is_deleted(bencher: Bencher, size: Size) {
        let prepare = |scene: &mut Scene, turn| {
            scene.handle(vec![visitor(turn)]);
            vec![scene::removal(&visitor(turn))]
        };
        in_turn(bencher, size.scene(), prepare, Scene::handle);
    }

    #[divan::bench(args = SIZES)]
    fn a_node_is_relabelled(bencher: Bencher, size: Size) {
        in_turn(bencher, size.scene(), |_, turn| vec![scene::node(2, ["b", "c"][turn % 2])], Scene::handle);
    }

    #[divan::bench(args = SIZES)]
    fn a_gang_that_fits_arrives(bencher: Bencher, size: Size) {
        in_turn(bencher, size.scene(), |scene, _| scene.next_gang(8), Scene::handle);
    }

    #[divan::bench(args = SIZES)]
    fn a_gang_that_must_wait_arrives(bencher: Bencher, size: Size) {
        let gang = |turn: usize| {
            let name = format!("late-{turn}");
            [scene::members(&name, 8, GPUS_PER_NODE), vec![scene::group(&name, 8, json!({}))]].concat()
        };
        let prepare = |scene: &mut Scene, turn: usize| {
            scene.handle(gang(turn).iter().map(scene::removal).collect());
            gang(turn + 1)
        };
        in_turn(bencher, size.scene(), prepare, Scene::handle);
    }

    /// kube-scheduler offers 500 nodes for a member of a gang that has its holds.
    #[divan::bench(args = SIZES)]
    fn a_member_is_filtered(bencher: Bencher, size: Size) {
        let names: Vec<String> = (0..size.nodes).map(scene::node_name).collect();
        let with_room = names.iter().enumerate().filter(|(index, _)| index % (GPUS_PER_NODE + 1) != GPUS_PER_NODE);
        let offered: Vec<&str> = with_room.map(|(_, name)| name.as_str()).take(500).collect();
        let prepare = |scene: &mut Scene, turn: usize| {
            let group = scene.next_gang(8);
            scene.handle(group);
            scene::members(&format!("gang-{}", turn + 1), 1, 1).remove(0)
        };
        let filter = |scene: &mut Scene, member: Event| {
            let Event::Pod(member) = member else { unreachable!("a member is a pod") };
            let verdict = scene.core.filter(&member, &offered, scene.now);
            assert!(matches!(verdict, Verdict::Only(_)), "{verdict:?}");
            scene.core.take_effects()
        };
        in_turn(bencher, size.scene(), prepare, filter);
    }
}
