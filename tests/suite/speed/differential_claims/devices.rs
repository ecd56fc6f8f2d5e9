//! Seeded slices and claims, drawn from few enough values that their rules often meet.

use rand::prelude::*;

use super::{CANDIDATES, Case, NODES, node_name};
use crate::harness::*;

const MODELS: [&str; 2] = ["old", "new"];
const TAINT: &str = "example.com/hot";

pub const REFUSALS: [&str; 3] =
    ["cannot allocate all claims", "resourceclaim not available on the node", "Insufficient nvidia.com/gpu"];

/// Between them they use each kind of attribute, and what Kubernetes adds to CEL. None fails on any device.
const SELECTORS: [&str; 12] = [
    "$gpu.model == 'new'",
    "$gpu.model in ['old', 'older'] && $gpu.root < 2",
    "$gpu.root != 0 || $gpu.model.startsWith('ne')",
    "has($gpu.linked) && $gpu.linked",
    "$gpu.?linked.orValue(true)",
    "!('linked' in $gpu)",
    "$gpu.firmware.isGreaterThan(semver('1.9.0'))",
    "$gpu.firmware.major() == 1",
    "device.capacity['gpu.example.com'].memory.compareTo(quantity('40Gi')) > 0",
    "cel.bind(it, $gpu, it.model.matches('^o.d$') || it.root == 1)",
    "$gpu.model.upperAscii() == 'NEW'",
    "!has(device.attributes['other.example.com'].model)",
];

pub fn case(rng: &mut StdRng) -> Case {
    let mut case = Case::default();
    let mut class = device_class(GPU_CLASS, &[]);
    class["spec"]["extendedResourceName"] = "nvidia.com/gpu".into();
    case.objects.extend([class, device_class("new", &["$gpu.model == 'new'"])]);

    // A request for all devices is an error on every node while the pool of any one is incomplete.
    let is_settled = rng.random::<bool>();
    let mut in_use = Vec::new();
    for index in 0..NODES {
        let (name, count) = (node_name(index), rng.random_range(0..7));
        // A node without devices may have a device plugin.
        let shape = if count == 0 { node().gpus(rng.random_range(0..3)) } else { node() };
        case.objects.push(shape.manifest(&name));
        let is_complete = is_settled || rng.random_ratio(4, 5);
        case.objects.extend(pool(rng, &name, count, is_complete));
        case.unsettled.extend((!is_complete).then(|| name.clone()));
        if count > 0 && rng.random() {
            let claim = format!("in-use-{index}");
            add_resident(&mut case, &claim, &name, rng.random_range(0..count));
            in_use.push(claim);
        }
    }
    for index in 0..CANDIDATES {
        let name = format!("candidate-{index}");
        let mut candidate = pod(&name);
        match rng.random_range(0..10) {
            0 => candidate = candidate.gpus(rng.random_range(1..4)),
            1 if !in_use.is_empty() => candidate = candidate.claims(in_use.choose(rng).unwrap()),
            _ => {}
        }
        let is_plain = candidate.json() == pod(&name).json();
        for claim in 0..usize::from(is_plain) + usize::from(rng.random_ratio(1, 6)) {
            let claim = format!("{name}-{claim}");
            case.objects.push(wanted(rng, is_settled).claim(&claim));
            candidate = candidate.claims(&claim);
        }
        case.objects.push(candidate.json());
    }
    case
}

/// One slice, now and then beside an outdated one. An incomplete pool has a second that is still to come.
fn pool(rng: &mut StdRng, node: &str, count: usize, is_complete: bool) -> Vec<Value> {
    let size = if is_complete { 1 } else { 2 };
    let current = slice(node, count).spec(json!({"pool": {"generation": 2, "resourceSliceCount": size}}));
    let mut slices = vec![current.each(|_| device(rng)).json()];
    if rng.random_ratio(1, 5) {
        slices.push(slice(node, 8).named(&format!("{node}-outdated")).each(|_| device(rng)).json());
    }
    slices
}

fn device(rng: &mut StdRng) -> Value {
    json!({
        "attributes": {
            "model": {"string": MODELS.choose(rng)},
            "root": {"int": rng.random_range(0..3)},
            "firmware": {"version": (["1.2.0", "1.10.0", "2.0.0-rc.1"].choose(rng))},
            "linked": rng.random::<bool>().then(|| json!({"bool": rng.random::<bool>()})),
        },
        "capacity": {"memory": {"value": (["40Gi", "43G", "80Gi"].choose(rng))}},
        "taints": rng.random_ratio(1, 8).then(|| json!([{"key": TAINT, "effect": "NoSchedule"}])),
    })
}

/// A pod on the node, with a claim that has one of its devices. It is reserved, or kube-scheduler might free it.
fn add_resident(case: &mut Case, name: &str, node: &str, device: usize) {
    let claim = devices(1).claim(name);
    let result = json!({"request": "request-0", "driver": GPU_CLASS, "pool": node, "device": format!("gpu-{device}")});
    let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
    let status = json!({
        "allocation": {"devices": {"results": [result]}, "nodeSelector": {"nodeSelectorTerms": [term]}},
        "reservedFor": [{"apiGroup": "example.com", "resource": "keepers", "name": name, "uid": name}],
    });
    case.objects.extend([claim.clone(), pod(name).claims(name).on_node(node).json()]);
    case.statuses.push((claim, status));
}

fn wanted(rng: &mut StdRng, may_want_all: bool) -> Devices {
    // A request for all devices is an error on every node if those of any one break a constraint.
    let is_constrained = rng.random_ratio(1, 6);
    let may_want_all = may_want_all && !is_constrained;
    let first = request(rng, may_want_all);
    let whole = match rng.random_range(0..6) {
        // kube-scheduler 1.34 misjudges a request whose later alternative is for all devices: it may ignore the first
        // one's selector, or refuse a node that suits the second.
        0 => first.or(request(rng, false)),
        1 => first.and(request(rng, may_want_all)),
        _ => first,
    };
    if is_constrained { whole.matching(["root", "linked"].choose(rng).unwrap()) } else { whole }
}

fn request(rng: &mut StdRng, may_want_all: bool) -> Devices {
    let mut request = devices(*[1, 1, 2, 3].choose(rng).unwrap());
    if may_want_all && rng.random_ratio(1, 5) {
        request = request.all();
    }
    if rng.random_ratio(1, 5) {
        request = request.class("new");
    }
    if rng.random() {
        request = request.selector(SELECTORS.choose(rng).unwrap());
    }
    if rng.random_ratio(1, 4) {
        request = request.merge(json!({"tolerations": [{"key": TAINT, "operator": "Exists"}]}));
    }
    request
}
