//! Seeded nodes and pods, drawn from few enough values that their rules often meet.

use rand::prelude::*;

use crate::harness::{Value, is_before, json, node, pod};

pub const NAMESPACES: [&str; 2] = ["red", "blue"];

/// A RuntimeClass with an overhead.
pub const HEAVY: &str = "heavy";

const GPU: &str = "nvidia.com/gpu";
const CORDON: &str = "node.kubernetes.io/unschedulable";
const HOST: &str = "kubernetes.io/hostname";
const ZONES: [&str; 3] = ["a", "b", "c"];
const APPS: [&str; 4] = ["web", "db", "train", "cache"];
const TAINTS: [&str; 2] = ["dedicated", "spot"];
const EFFECTS: [&str; 3] = ["NoSchedule", "NoExecute", "PreferNoSchedule"];

pub struct Dice {
    rng: StdRng,
    nodes: usize,
}

impl Dice {
    pub fn new(seed: u64, nodes: usize) -> Self {
        Self { rng: StdRng::seed_from_u64(seed), nodes }
    }

    pub fn one_in(&mut self, times: u32) -> bool {
        self.rng.random_ratio(1, times)
    }

    fn pick<T: Clone, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.rng.random_range(0..N)].clone()
    }

    /// `null`, but for one time in `times`.
    fn maybe(&mut self, times: u32, make: impl FnOnce(&mut Self) -> Value) -> Value {
        if self.one_in(times) { make(self) } else { Value::Null }
    }

    fn one_or_two(&mut self, mut make: impl FnMut(&mut Self, usize) -> Value) -> Value {
        (0..self.pick([1, 1, 2])).map(|index| make(self, index)).collect()
    }

    fn node_name(&mut self) -> String {
        format!("node-{}", self.rng.random_range(0..self.nodes))
    }

    pub fn node(&mut self, index: usize) -> Value {
        let mut shape = node()
            .cpu(self.pick(["3", "4500m", "8", "16"]))
            .memory(self.pick(["4Gi", "8G", "32Gi"]))
            .pods(self.pick([3, 110, 110, 110]))
            .resource("ephemeral-storage", self.pick(["1Gi", "1Ti", "1Ti"]))
            .label("size", self.pick(["1", "5", "10", "huge"]));
        if !self.one_in(4) {
            shape = shape.gpus(self.pick([1, 4, 8]));
        }
        if !self.one_in(6) {
            shape = shape.label("zone", self.pick(ZONES));
        }
        for key in TAINTS {
            if self.one_in(5) {
                shape = shape.taint(key, self.pick(["", "yes"]), self.pick(EFFECTS));
            }
        }
        let cordoned = self.one_in(10);
        if cordoned {
            // As the node controller would.
            shape = shape.taint(CORDON, "", "NoSchedule");
        }
        let mut manifest = shape.manifest(&format!("node-{index}"));
        manifest["spec"]["unschedulable"] = cordoned.into();
        manifest
    }

    /// A pod that is on a node already, whether or not it fits there.
    pub fn resident(&mut self, name: &str) -> Value {
        let mut resident = self.pod(name);
        resident["spec"]["nodeName"] = self.node_name().into();
        resident
    }

    pub fn pod(&mut self, name: &str) -> Value {
        let required = |terms: Value| json!({"requiredDuringSchedulingIgnoredDuringExecution": terms});
        let pod_terms = |dice: &mut Self| required(dice.one_or_two(|dice, _| dice.pod_term()));
        let node_terms = |dice: &mut Self| json!({"nodeSelectorTerms": dice.one_or_two(|dice, _| dice.node_term())});
        let first_key = self.pick([0, 1]);
        let spread = |dice: &mut Self, index: usize| dice.spread(["zone", HOST][(first_key + index) % 2]);
        let init = |dice: &mut Self, index: usize| {
            let mut container = dice.container(&format!("init-{index}"), 9000 + index);
            if dice.one_in(2) {
                container["restartPolicy"] = "Always".into();
                // Older schedulers overlook a sidecar's host ports, which the planner counts on every version.
                if is_before(34) {
                    container["ports"] = Value::Null;
                }
            }
            container
        };
        let spec = json!({
            "containers": self.one_or_two(|dice, index| dice.container(&format!("main-{index}"), 9002 + index)),
            "initContainers": self.maybe(3, |dice| dice.one_or_two(init)),
            "runtimeClassName": self.maybe(4, |_| HEAVY.into()),
            // At least what four containers can ask for, as the API server demands.
            "resources": self.maybe(8, |dice| {
                json!({"requests": dice.pick([json!({"cpu": "4100m"}), json!({"memory": "7Gi"})])})
            }),
            "nodeSelector": self.maybe(8, |dice| json!({"zone": dice.pick(ZONES)})),
            "tolerations": self.maybe(2, |dice| dice.one_or_two(|dice, _| dice.toleration())),
            "topologySpreadConstraints": self.maybe(4, |dice| dice.one_or_two(spread)),
            "affinity": {
                "nodeAffinity": self.maybe(4, |dice| required(node_terms(dice))),
                "podAffinity": self.maybe(6, pod_terms),
                "podAntiAffinity": self.maybe(6, pod_terms),
            },
        });
        let name = format!("{}/{name}", self.pick(NAMESPACES));
        pod(&name).label("app", self.pick(APPS)).label("version", self.pick(["1", "2"])).spec(spec).json()
    }

    /// Small pods of two roles, whose rules are mostly about their own role or the other.
    pub fn gang(&mut self, name: &str) -> Vec<Value> {
        let namespace = self.pick(NAMESPACES);
        let mut members = Vec::new();
        for (role, count) in [("leader", self.pick([1, 2])), ("worker", self.pick([2, 3, 4]))] {
            let about_siblings = |dice: &mut Self, mut rule: Value| {
                if !dice.one_in(4) {
                    let labels =
                        [json!({"gang": name}), json!({"gang": name, "role": dice.pick(["leader", "worker"])})];
                    rule["labelSelector"] = json!({"matchLabels": dice.pick(labels)});
                }
                json!([rule])
            };
            let terms = |dice: &mut Self| {
                let term = dice.pod_term();
                json!({"requiredDuringSchedulingIgnoredDuringExecution": about_siblings(dice, term)})
            };
            let spread = |dice: &mut Self| {
                let key = dice.pick(["zone", HOST]);
                let rule = dice.spread(key);
                about_siblings(dice, rule)
            };
            let spec = json!({
                "topologySpreadConstraints": self.maybe(2, spread),
                "affinity": {"podAffinity": self.maybe(3, terms), "podAntiAffinity": self.maybe(2, terms)},
            });
            let (app, version) = (self.pick(APPS), self.pick(["1", "2"]));
            members.extend((0..count).map(|index| {
                let member = pod(&format!("{namespace}/{name}-{role}-{index}")).label("gang", name).label("role", role);
                member.label("app", app).label("version", version).spec(spec.clone()).json()
            }));
        }
        members
    }

    /// The containers of one pod may not share a host port, so each has a `port` of its own to offer.
    fn container(&mut self, name: &str, port: usize) -> Value {
        let mut container = json!({"name": name, "image": "none"});
        let requests = json!({
            "cpu": self.pick([Value::Null, "100m".into(), "500500u".into(), "1".into()]),
            "memory": self.pick([Value::Null, "100M".into(), "1Gi".into(), "1.5Gi".into()]),
            "ephemeral-storage": self.maybe(8, |_| "600Mi".into()),
        });
        let limits = json!({GPU: self.maybe(5, |dice| dice.pick(["0", "1", "2"]).into())});
        let ports = self.maybe(3, |dice| {
            let (protocol, ip) = (dice.pick(["TCP", "TCP", "UDP"]), dice.pick(["", "0.0.0.0", "10.0.0.1", "10.0.0.2"]));
            json!([{"containerPort": port, "hostPort": port, "protocol": protocol, "hostIP": ip}])
        });
        // Merging drops the nulls.
        json_patch::merge(
            &mut container,
            &json!({"resources": {"requests": requests, "limits": limits}, "ports": ports}),
        );
        container
    }

    fn toleration(&mut self) -> Value {
        let (key, effect) = (self.pick([TAINTS[0], TAINTS[1], CORDON]), self.pick(["", "", EFFECTS[0], EFFECTS[1]]));
        let value = self.pick(["", "yes"]);
        self.pick([
            json!({"operator": "Exists", "effect": effect}),
            json!({"operator": "Exists", "key": key, "effect": effect}),
            json!({"operator": "Equal", "key": key, "value": value, "effect": effect}),
            json!({"key": key, "value": value}),
        ])
    }

    fn expression(&mut self, key: &str, values: [&str; 2]) -> Value {
        match self.pick(["In", "In", "NotIn", "Exists", "DoesNotExist"]) {
            operator @ ("In" | "NotIn") => json!({"key": key, "operator": operator, "values": values}),
            operator => json!({"key": key, "operator": operator}),
        }
    }

    fn node_term(&mut self) -> Value {
        let zones = [self.pick(ZONES), self.pick(ZONES)];
        let zone = self.expression("zone", zones);
        let size = json!({"key": "size", "operator": self.pick(["Gt", "Lt"]), "values": [self.pick(["1", "5", "7"])]});
        let name =
            json!({"key": "metadata.name", "operator": self.pick(["In", "NotIn"]), "values": [self.node_name()]});
        self.pick([
            json!({"matchExpressions": [zone]}),
            json!({"matchExpressions": [size]}),
            json!({"matchExpressions": [zone, size]}),
            json!({"matchFields": [name]}),
            json!({"matchFields": [name], "matchExpressions": [zone]}),
            json!({}),
        ])
    }

    fn selector(&mut self) -> Value {
        let apps = [self.pick(APPS), self.pick(APPS)];
        let by_label = json!({"matchLabels": {"app": apps[0]}});
        let by_expression = json!({"matchExpressions": [self.expression("app", apps)]});
        let nobody = json!({"matchLabels": {"app": "absent"}});
        self.pick([by_label.clone(), by_label.clone(), by_label, by_expression, nobody, json!({}), Value::Null])
    }

    fn label_keys(&mut self, selector: &Value) -> Value {
        if selector.is_null() { Value::Null } else { self.maybe(4, |_| json!(["version"])) }
    }

    fn pod_term(&mut self) -> Value {
        let selector = self.selector();
        let by_name = json!({"matchLabels": {"kubernetes.io/metadata.name": self.pick(NAMESPACES)}});
        let (keys, field) = (self.label_keys(&selector), self.pick(["matchLabelKeys", "mismatchLabelKeys"]));
        json!({
            "topologyKey": self.pick([HOST, HOST, "zone"]),
            field: keys,
            "labelSelector": selector,
            "namespaces": self.maybe(4, |dice| json!([dice.pick(NAMESPACES)])),
            "namespaceSelector": self.maybe(4, |dice| dice.pick([by_name, json!({})])),
        })
    }

    fn spread(&mut self, key: &str) -> Value {
        let (selector, hard) = (self.selector(), !self.one_in(6));
        json!({
            "topologyKey": key,
            "maxSkew": self.pick([1, 1, 2]),
            "whenUnsatisfiable": if hard { "DoNotSchedule" } else { "ScheduleAnyway" },
            "matchLabelKeys": self.label_keys(&selector),
            "labelSelector": selector,
            "minDomains": if hard { self.maybe(4, |dice| dice.pick([2, 4]).into()) } else { Value::Null },
            "nodeAffinityPolicy": self.maybe(3, |dice| dice.pick(["Honor", "Ignore"]).into()),
            "nodeTaintsPolicy": self.maybe(3, |dice| dice.pick(["Honor", "Ignore"]).into()),
        })
    }
}
