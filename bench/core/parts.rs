//! 1,024 members in 64 parts on 5,000 nodes, in racks of 10: the PodGroup arrives, the gang is planned and its holds are taken.

use divan::Bencher;
use muster::api::names::{GROUP, MAX_DOMAINS, ROLE, ROLE_TOPOLOGY};
use muster::decode::DIALECTS;
use muster::scheduling::Event;
use muster::scheduling::model::{Labels, Phase};
use serde_json::{Value, json};

use crate::in_turn;
use crate::scene::{self, Scene};

const PARTS: usize = 64;
const EACH: usize = 16;
const NAME: &str = "parted";

pub const FORMS: [&str; 4] = ["replicas", "exclusive replicas", "roles", "replicas under a cap"];

pub fn plan(bencher: Bencher, form: &str) {
    let mut scene = Scene::half_full(5000);
    scene.handle((0..5000).map(|index| scene::node(index, &format!("rack-{}", index / 10))).collect());
    let mut last: Vec<Event> = Vec::new();
    let prepare = |scene: &mut Scene, turn: usize| {
        if let Some(Event::Group(group)) = last.last() {
            let phase = scene.core.views().gang(&group.key).map(|view| view.phase);
            assert_eq!(phase, Some(Phase::PreScheduling), "a refusal must not be timed as a plan");
        }
        scene.handle(last.iter().map(scene::removal).collect());
        scene.core.take_changed();
        last = (0..PARTS * EACH).map(|index| member(turn, index)).collect();
        scene.handle(last.clone());
        last.push(group(turn, form));
        last[PARTS * EACH..].to_vec()
    };
    in_turn(bencher, scene, prepare, Scene::handle);
}

fn member(turn: usize, index: usize) -> Event {
    let Event::Pod(mut pod) = scene::pod(&format!("{NAME}-{turn}-{index}"), 1, Some(NAME), None) else {
        unreachable!("it is a pod")
    };
    let part = format!("part-{}", index / EACH);
    pod.labels = Labels::from_iter([(GROUP, NAME), (ROLE, &*part)]);
    pod.role = Some(part.into());
    Event::Pod(pod)
}

fn group(turn: usize, form: &str) -> Event {
    let replicas = json!([{
        "name": "workers", "matchLabels": {GROUP: NAME}, "replicaKeys": [ROLE], "minMember": EACH, "minReplicas": PARTS,
        "requireTopology": "rack", "exclusive": form == "exclusive replicas",
    }]);
    let roles: Value = (0..PARTS).map(|index| json!({"name": format!("part-{index}"), "minMember": EACH})).collect();
    let (parts, annotations) = match form {
        "roles" => (roles, json!({ROLE_TOPOLOGY: "*=rack"})),
        "replicas under a cap" => (replicas, json!({MAX_DOMAINS: "rack=32"})),
        _ => (replicas, json!({})),
    };
    let metadata = json!({"namespace": "default", "name": NAME, "uid": format!("{turn}"), "annotations": annotations});
    let group = json!({"metadata": metadata, "spec": {"minMember": PARTS * EACH, "parts": parts}});
    Event::Group(Box::new(DIALECTS[0].decode(group.to_string()).expect("the PodGroup is valid").0))
}
