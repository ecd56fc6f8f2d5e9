//! Objects as JSON, made from a fuzzer's bytes. Most values are ordinary and drawn from a few, so that objects meet.
//! The rest are at a limit, just past it, or absurd.

use arbitrary::Unstructured;
use muster::api::limits::{self, Limit};
use muster::api::names;
use serde_json::{Value, json};

pub const NODES: [&str; 6] = ["n0", "n1", "n2", "n3", "n4", "n5"];
pub const GROUPS: [&str; 4] = ["g0", "g1", "g2", "g3"];
pub const QUEUES: [&str; 4] = ["default", "q1", "q2", "q3"];
pub const CLASSES: [&str; 3] = ["low", "high", "system-node-critical"];
pub const JOBS: [&str; 2] = ["j0", "j1"];
const KEYS: [&str; 3] = ["kubernetes.io/hostname", "rack", "zone"];
const WORDS: [&str; 3] = ["a", "b", "c"];
const RESOURCES: [&str; 4] = ["cpu", "nvidia.com/gpu", "memory", "pods"];

/// Once the bytes run out, every choice is the first and plainest.
pub struct Writer<'a>(pub Unstructured<'a>);

impl Writer<'_> {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0.choose_index(bound).unwrap_or(0)
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub fn one_in(&mut self, chances: usize) -> bool {
        self.below(chances) == chances - 1
    }

    pub fn maybe(&mut self, chances: usize, make: impl FnOnce(&mut Self) -> Value) -> Value {
        if self.one_in(chances) { make(self) } else { Value::Null }
    }

    fn length(&mut self, limit: Limit) -> usize {
        if self.one_in(64) { limit.most + self.pick(&[0, 1, 300]) } else { 1 + self.below(2) }
    }

    pub fn list(&mut self, limit: Limit, make: impl Fn(&mut Self) -> Value) -> Value {
        let (length, first) = (self.length(limit), make(self));
        // Repeating what is large already would only measure the making of JSON.
        let length = length.min(1 + 100_000 / first.to_string().len());
        if length == 2 { json!([first, make(self)]) } else { vec![first; length].into() }
    }

    pub fn text(&mut self, usual: &[&str]) -> String {
        match self.below(128) {
            127 => "x".repeat(self.pick(&[253, 254, 318, 20_000])),
            126 => self.pick(&["", " ", "\u{1b}[2J", "é/é", "a,b", "-"]).to_owned(),
            125 => self.0.arbitrary().unwrap_or_default(),
            _ => self.pick(usual).to_owned(),
        }
    }

    pub fn number(&mut self, usual: &[i64]) -> i64 {
        let extremes = [0, -1, 200_000, 200_001, 1_000_000, i32::MAX.into(), i32::MIN.into(), i64::MAX];
        if self.one_in(32) { self.pick(&extremes) } else { self.pick(usual) }
    }

    fn duration(&mut self) -> String {
        self.text(&["1m", "10s", "1h", "1ns", "87600h", "2500000h", "2562047h47m16s"])
    }

    pub fn time(&mut self) -> Value {
        let extremes = ["0001-01-01T00:00:00Z", "9999-12-29T23:59:59Z", "+262142-12-31T23:59:59Z"];
        if self.one_in(16) { self.pick(&extremes) } else { "2027-01-01T00:00:00Z" }.into()
    }

    fn resources(&mut self, usual: &[&str]) -> Value {
        let extremes = ["0", "1n", "9223372036854775807", "8Ei", "1e40", "-1"];
        let name = |writer: &mut Self, index| if index < 2 { writer.text(&RESOURCES) } else { format!("a.b/{index}") };
        let amount = if self.one_in(16) { self.pick(&extremes) } else { self.pick(usual) };
        (0..self.length(limits::RESOURCES)).map(|index| (name(self, index), amount)).collect()
    }

    fn labels(&mut self) -> Value {
        json!({"app": self.text(&WORDS)})
    }

    pub fn expressions(&mut self, keys: &[&str]) -> Value {
        self.list(limits::REQUIREMENTS, |it| {
            let operator = it.pick(&["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]);
            let values = it.list(limits::VALUES, |it| it.text(&["a", "b", "1"]).into());
            json!({"key": it.text(keys), "operator": operator, "values": values})
        })
    }

    fn selector(&mut self) -> Value {
        json!({"matchLabels": self.labels(), "matchExpressions": self.maybe(4, |it| it.expressions(&["app"]))})
    }

    fn pod_terms(&mut self) -> Value {
        let terms = self.list(limits::POD_TERMS, |it| {
            let namespaces = it.maybe(8, |_| json!({}));
            json!({"labelSelector": it.selector(), "topologyKey": it.text(&KEYS), "namespaceSelector": namespaces})
        });
        json!({"requiredDuringSchedulingIgnoredDuringExecution": terms})
    }

    /// With the queue label and the hints.
    fn metadata(&mut self, name: &str, uid: &str) -> Value {
        let levels = |it: &mut Self| {
            let keys: Vec<_> = (0..it.length(limits::TOPOLOGY_LEVELS)).map(|_| it.pick(&KEYS)).collect();
            keys.join(",").into()
        };
        json!({
            "name": name, "namespace": "team", "uid": uid, "generation": 1, "creationTimestamp": self.time(),
            "labels": {names::QUEUE: self.maybe(2, |it| it.text(&QUEUES).into())},
            "annotations": {
                names::MAX_RUNTIME: self.maybe(2, |it| it.duration().into()),
                names::RUN_IN_GAPS: self.maybe(8, |it| it.text(&["true"]).into()),
                names::REQUIRE_TOPOLOGY: self.maybe(6, |it| it.text(&KEYS).into()),
                names::PREFER_TOPOLOGY: self.maybe(4, levels),
                names::ROLE_TOPOLOGY: self.maybe(8, |it| {
                    format!("{}={}{}", it.text(&["*", "a", "b"]), it.pick(&["", "prefer:"]), it.text(&KEYS)).into()
                }),
                names::MAX_DOMAINS: self.maybe(8, |it| format!("{}={}", it.text(&KEYS), it.number(&[2, 1])).into()),
            },
        })
    }

    pub fn node(&mut self, name: &str) -> Value {
        let labels =
            json!({KEYS[0]: name, "rack": self.maybe(2, |it| it.pick(&WORDS).into()), "zone": self.pick(&WORDS)});
        let taint = |it: &mut Self| json!([{"key": "a", "effect": it.pick(&["NoSchedule", "PreferNoSchedule"])}]);
        let mut allocatable = json!({"cpu": "4", "nvidia.com/gpu": "4", "memory": "8", "pods": "16"});
        if let Value::Object(more) = self.maybe(4, |it| it.resources(&["2", "64"])) {
            more.into_iter().for_each(|(name, amount)| allocatable[name] = amount);
        }
        json!({
            "metadata": {"name": name, "uid": name, "labels": labels},
            "spec": {"unschedulable": self.one_in(16), "taints": self.maybe(8, taint)},
            "status": {"allocatable": allocatable},
        })
    }

    pub fn queue(&mut self, name: &str) -> Value {
        let spec = json!({
            "parent": self.maybe(3, |it| it.text(&QUEUES).into()),
            "guaranteed": self.maybe(2, |it| it.resources(&["2", "4"])),
            "limit": self.maybe(3, |it| it.resources(&["8", "4"])),
            "weight": self.number(&[1, 3]),
            "namespaces": self.maybe(8, |it| it.list(limits::QUEUE_NAMESPACES, |it| it.text(&["team", "a"]).into())),
            "maxPriority": self.maybe(4, |it| it.number(&[0, 100]).into()),
        });
        json!({"metadata": {"name": name}, "spec": spec})
    }

    pub fn class(&mut self, name: &str) -> Value {
        json!({"metadata": {"name": name}, "value": self.number(&[0, 100, 2_000_001_000])})
    }

    pub fn budget(&mut self) -> Value {
        let (metadata, allowed) = (json!({"name": "b", "namespace": "team"}), self.number(&[0, 1]));
        json!({"metadata": metadata, "spec": {"selector": self.selector()}, "status": {"disruptionsAllowed": allowed}})
    }

    fn part(&mut self, index: usize) -> Value {
        let name = |index: usize| WORDS.get(index).map_or_else(|| format!("p{index}"), |word| (*word).to_owned());
        let has_replicas = self.one_in(2);
        json!({
            "name": name(index), "parent": self.maybe(4, |_| name(index.saturating_sub(1)).into()),
            "replicaKeys": if has_replicas { json!(["app"]) } else { json!([]) },
            "minMember": self.number(&[1, 2, 0]), "minReplicas": self.number(&[1, 0, 1 + i64::from(has_replicas)]),
            "requireTopology": self.maybe(2, |it| it.text(&KEYS).into()), "exclusive": self.one_in(8),
            "preferTopology": if self.one_in(4) { json!([self.text(&KEYS)]) } else { json!([]) },
        })
    }

    /// It has the fields of every project's PodGroup.
    pub fn group(&mut self, name: &str, uid: &str) -> Value {
        let roles = self.maybe(6, |it| {
            let role = |it: &mut Self, index| if index < 2 { it.text(&WORDS) } else { format!("r{index}") };
            (0..it.length(limits::ROLES)).map(|index| (role(it, index), it.number(&[1, 2]))).collect()
        });
        let parts = if self.one_in(4) { self.length(limits::PARTS) } else { 0 };
        let spec = json!({
            "parts": (0..parts).map(|index| self.part(index)).collect::<Value>(),
            "minMember": self.number(&[2, 1, 3, 6]), "minRoleMember": roles, "minTaskMember": roles,
            "minResources": self.maybe(6, |it| it.resources(&["2", "8"])),
            "priorityClassName": self.maybe(4, |it| it.text(&CLASSES).into()),
            "maxScheduleTime": self.maybe(4, |it| it.duration().into()),
            "scheduleTimeoutSeconds": self.maybe(8, |it| it.number(&[10]).into()),
            "onMemberLoss": self.maybe(4, |it| it.text(&["Release"]).into()),
        });
        let status = self.maybe(8, |it| {
            json!({
                "phase": it.pick(&["Pending", "Unknown", "Finished", "Failed"]), "failed": it.number(&[0, 1]),
                "scheduleStartTime": it.time(), "waitingSince": it.time(), "estimatedStartTime": it.time(),
                "committedAttempt": it.number(&[0, 1 << 45]), "closedAttempt": it.number(&[0]),
                "queuePosition": it.number(&[1]), "backfilled": it.one_in(2),
                "successes": [{"count": it.number(&[0, 1])}],
            })
        });
        json!({"metadata": self.metadata(name, uid), "spec": spec, "status": status})
    }

    fn owner(&mut self) -> Value {
        let name = self.text(&JOBS);
        let (version, kind) = self.pick(&[("batch/v1", "Job"), ("apps/v1", "ReplicaSet"), ("apps/v1", "DaemonSet")]);
        json!({"apiVersion": version, "kind": kind, "name": name, "uid": name, "controller": true})
    }

    fn declare(&mut self, metadata: &mut Value) {
        metadata["annotations"][names::GROUP] = if self.one_in(6) { Value::Null } else { self.text(&GROUPS).into() };
        metadata["annotations"][names::MIN_MEMBER] = self.maybe(4, |it| it.number(&[2, 3]).to_string().into());
    }

    pub fn job(&mut self, name: &str) -> Value {
        let mut metadata = self.metadata(name, name);
        self.declare(&mut metadata);
        metadata["ownerReferences"] = self.maybe(4, |it| json!([it.owner()]));
        let spec = json!({"parallelism": self.number(&[4, 1]), "activeDeadlineSeconds": self.number(&[0, 60])});
        json!({"metadata": metadata, "spec": spec})
    }

    pub fn pod(&mut self) -> Value {
        let mut metadata = self.metadata("", "");
        self.declare(&mut metadata);
        metadata["labels"]["app"] = self.text(&WORDS).into();
        metadata["labels"][names::ROLE] = self.maybe(3, |it| it.text(&WORDS).into());
        metadata["labels"]["scheduling.x-k8s.io/pod-group"] = self.maybe(8, |it| it.text(&GROUPS).into());
        metadata["annotations"][names::ATTEMPT] =
            self.maybe(16, |it| format!("g0-0/{}", it.number(&[1, (1 << 46) - 1])).into());
        metadata["ownerReferences"] = self.maybe(4, |it| it.list(limits::OWNERS, Self::owner));
        let container = |it: &mut Self| {
            let ports = it.maybe(8, |it| it.list(limits::HOST_PORTS, |it| json!({"hostPort": it.pick(&[80, 81])})));
            json!({"name": "c", "resources": {"requests": it.resources(&["1", "2", "4"])}, "ports": ports})
        };
        let node_affinity = self.maybe(8, |it| {
            let terms = it.list(limits::NODE_TERMS, |it| json!({"matchExpressions": it.expressions(&KEYS)}));
            json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}})
        });
        let spread = |it: &mut Self| {
            json!({
                "maxSkew": it.number(&[1, 2]).clamp(1, i32::MAX.into()), "topologyKey": it.text(&KEYS),
                "whenUnsatisfiable": "DoNotSchedule", "labelSelector": it.selector(),
                "minDomains": it.number(&[1, 3]).clamp(1, i32::MAX.into()),
            })
        };
        let spec = json!({
            "schedulerName": if self.one_in(12) { "other" } else { names::MUSTER },
            "nodeName": self.maybe(10, |it| it.pick(&NODES).into()),
            "priority": self.number(&[0, 0, 100]),
            "containers": [container(self)],
            "initContainers": self.maybe(8, |it| json!([container(it)])),
            "schedulingGates": self.maybe(8, |it| json!([{"name": it.pick(&[names::GATE, "other"])}])),
            "volumes": self.maybe(4, Self::pod_volumes),
            "resourceClaims": self.maybe(3, Self::pod_resource_claims),
            "tolerations": self.maybe(6, |it| it.list(limits::TOLERATIONS, |it| json!({"key": it.text(&WORDS)}))),
            "topologySpreadConstraints": self.maybe(8, |it| it.list(limits::POD_TERMS, spread)),
            "affinity": {
                "nodeAffinity": node_affinity,
                "podAffinity": self.maybe(8, Self::pod_terms),
                "podAntiAffinity": self.maybe(6, Self::pod_terms),
            },
        });
        json!({"metadata": metadata, "spec": spec, "status": {}})
    }

    /// What may change in a pod that exists.
    pub fn edit(&mut self, pod: &mut Value) {
        let is_running = pod["spec"]["nodeName"].is_string() && pod["status"]["phase"].is_null();
        match self.below(5) {
            0 | 1 if is_running => pod["status"]["phase"] = self.pick(&["Succeeded", "Failed"]).into(),
            2 => pod["metadata"]["deletionTimestamp"] = self.time(),
            3 => self.declare(&mut pod["metadata"]),
            _ => pod["metadata"]["labels"]["app"] = self.text(&WORDS).into(),
        }
    }
}

/// As JSON text, without the fields that are `null`, as the API server leaves them out.
pub fn stored(object: &Value) -> String {
    let mut object = object.clone();
    let mut rest = vec![&mut object];
    while let Some(value) = rest.pop() {
        match value {
            Value::Object(fields) => {
                fields.retain(|_, field| !field.is_null());
                rest.extend(fields.values_mut());
            }
            Value::Array(items) => rest.extend(items),
            _ => {}
        }
    }
    object.to_string()
}
