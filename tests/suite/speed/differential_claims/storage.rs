//! Seeded volumes, claims and attach limits, drawn from few enough values that their rules often meet.

use rand::prelude::*;

use super::{CANDIDATES, Case, HOST, NODES, any_node, node_name};
use crate::harness::*;

const ZONES: [&str; 3] = ["a", "b", "c"];
const REGION: &str = "topology.kubernetes.io/region";
const OLD_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";
const BOUND: usize = 24;
const UNBOUND: usize = 8;
const RESIDENTS: usize = 10;

/// Each of kube-scheduler's rules for volumes that the planner models, by what it says of a node that it refuses.
pub const REFUSALS: [&str; 6] = [
    "node affinity",
    "no available volume zone",
    "exceed max volume count",
    "ReadWriteOncePod",
    "didn't find available persistent volumes to bind",
    "unbound immediate PersistentVolumeClaims",
];

pub fn case(rng: &mut StdRng) -> Case {
    let mut case = Case::default();
    for index in 0..NODES {
        let name = node_name(index);
        case.objects.push(placed_node(rng).manifest(&name));
        if rng.random_ratio(3, 4) {
            case.objects.push(attach_limit(&name, rng.random_range(0..4)));
        }
    }
    let mut prompt = late_class("prompt");
    prompt["volumeBindingMode"] = "Immediate".into();
    let mut zonal = late_class("zonal");
    zonal["allowedTopologies"] = json!([{"matchLabelExpressions": [{"key": ZONE, "values": some_zones(rng)}]}]);
    case.objects.extend([late_class("late"), zonal, prompt]);

    for index in 0..BOUND {
        let volume = bound_volume(rng, &format!("bound-{index}"));
        case.objects.extend(volume.documents().unwrap());
        // An older kube-scheduler does not count attachments.
        if rng.random_ratio(1, 5) && !is_before(32) {
            case.objects.push(volume.attachment(&any_node(rng)));
        }
    }
    for index in 0..UNBOUND {
        let class = ["prompt", "late", "zonal", "zonal"][index % 4];
        let mut claim = unbound_claim(&format!("unbound-{index}"), class);
        if rng.random_ratio(1, 3) {
            claim["metadata"]["annotations"] = json!({SELECTED_NODE: any_node(rng)});
        }
        case.objects.push(claim);
    }

    for index in 0..RESIDENTS {
        let resident = mounting_some(rng, pod(&format!("resident-{index}"))).on_node(&any_node(rng)).json();
        if rng.random_ratio(1, 8) {
            case.statuses.push((resident.clone(), json!({"phase": "Succeeded"})));
        }
        case.objects.push(resident);
    }
    for index in 0..CANDIDATES {
        let mut candidate = mounting_some(rng, pod(&format!("candidate-{index}")));
        if rng.random_ratio(1, 4) {
            candidate = candidate.mounts(&format!("unbound-{}", rng.random_range(0..UNBOUND)));
        }
        case.objects.push(candidate.json());
    }
    case
}

/// Some have no zone, and some only a region.
fn placed_node(rng: &mut StdRng) -> SimNode {
    let zone = ZONES.choose(rng).unwrap();
    match rng.random_range(0..8) {
        0 => node(),
        1 => node().label(REGION, "north"),
        2 => node().label(OLD_ZONE, zone),
        3 => node().label(ZONE, zone).label(REGION, "south"),
        _ => node().label(ZONE, zone).label(REGION, "north"),
    }
}

fn some_zones(rng: &mut StdRng) -> Vec<&'static str> {
    let first = rng.random_range(0..ZONES.len());
    (0..rng.random_range(1..3)).map(|step| ZONES[(first + step) % ZONES.len()]).collect()
}

fn bound_volume(rng: &mut StdRng, name: &str) -> VolumeBuilder {
    let placed = match rng.random_range(0..12) {
        0 | 1 => volume(name).only_on(ZONE, &some_zones(rng)),
        2 => volume(name).only_on(HOST, &[&any_node(rng), &any_node(rng)]),
        3 => volume(name).label(ZONE, &some_zones(rng).join("__")),
        4 => volume(name).label(OLD_ZONE, &some_zones(rng).join("__")),
        5 => volume(name).label(REGION, "north"),
        _ => volume(name),
    };
    let sourced = match rng.random_range(0..8) {
        0 => placed.spec(json!({"csi": null, "nfs": {"server": "files.invalid", "path": "/data"}})),
        1 => placed.spec(json!({"csi": {"driver": "unlimited.example.com"}})),
        // The planner tells volumes by their handle only if they are for many nodes.
        2 => return placed.spec(json!({"csi": {"volumeHandle": "one-disk-under-many-names"}})),
        _ => placed,
    };
    sourced.access_mode(["ReadWriteMany", "ReadWriteMany", "ReadWriteOnce", "ReadWriteOncePod"].choose(rng).unwrap())
}

fn mounting_some(rng: &mut StdRng, pod: PodBuilder) -> PodBuilder {
    let count = rng.random_range(1..3);
    rand::seq::index::sample(rng, BOUND, count).iter().fold(pod, |pod, index| pod.mounts(&format!("bound-{index}")))
}
