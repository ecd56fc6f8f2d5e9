//! Pods. Whatever might affect scheduling and is not modelled, a field from a newer Kubernetes included, is named in
//! the shape, so that kube-scheduler proves such a pod itself.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::claims::{self, PodResourceClaim};
use super::constraints::{Affinity, RawSpread, RawToleration};
use super::directives::directives;
use super::exit::{self, ContainerState};
use super::forms::{self, native};
use super::meta::{Meta, Pairs, Str, or_default};
use super::requests::{Requirements, Resize, ResourceList, Total, pod_requests};
use super::{declaration, marks, pod_limits, run};
use crate::api::owners::STATED_SIZE;
use crate::api::{limits, names};
use crate::scheduling::Cause;
use crate::scheduling::model::{
    HostPort, Labels, PodInfo, PodPhase, PodRef, Selector, Shape, Shared, Text, USUAL_GRACE,
};

/// What a snapshot keeps of a pod: all that [`RawPod`] reads, as paths with dots that go through lists.
pub(crate) const POD_FIELDS: &str = "spec.affinity spec.nodeName spec.nodeSelector spec.overhead spec.preemptionPolicy \
    spec.priority spec.priorityClassName spec.resources spec.schedulerName spec.schedulingGates spec.schedulingGroup \
    spec.tolerations spec.topologySpreadConstraints spec.workloadRef spec.terminationGracePeriodSeconds \
    spec.containers.image spec.containers.name spec.containers.ports spec.containers.resources \
    spec.initContainers.name spec.initContainers.ports spec.initContainers.resources spec.initContainers.restartPolicy \
    status.phase status.reason status.nominatedNodeName status.conditions status.resize status.resources status.allocatedResources \
    status.containerStatuses.name status.containerStatuses.resources status.containerStatuses.allocatedResources \
    status.containerStatuses.state.terminated.exitCode status.containerStatuses.state.terminated.reason \
    status.containerStatuses.state.terminated.finishedAt \
    status.initContainerStatuses.name status.initContainerStatuses.resources \
    status.initContainerStatuses.allocatedResources";

/// What it also keeps, of the volumes that are claims and of the resource claims.
pub(crate) const POD_CLAIM_FIELDS: &str = "spec.volumes.name spec.volumes.persistentVolumeClaim.claimName \
    spec.volumes.ephemeral.volumeClaimTemplate.spec.storageClassName spec.resourceClaims status.resourceClaimStatuses";

/// Volumes that need nothing bound, attached or counted.
const LOCAL_VOLUMES: [&str; 9] =
    ["name", "configMap", "downwardAPI", "emptyDir", "hostPath", "image", "nfs", "projected", "secret"];

/// A struct whose other fields are skipped. The last that is not `harmless` is noted in `unknown`.
///
/// `#[serde(flatten)]` would do, but it buffers every skipped value, and those are most of a pod.
macro_rules! partial_struct {
    ($name:ident { $($key:literal => $field:ident: $type:ty,)* } harmless: $($harmless:literal)*) => {
        #[derive(Default)]
        struct $name<'a> {
            $($field: $type,)*
            unknown: Option<Str<'a>>,
        }

        impl<'de: 'a, 'a> Deserialize<'de> for $name<'a> {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_map($name::default())
            }
        }

        impl<'de: 'a, 'a> Visitor<'de> for $name<'a> {
            type Value = Self;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
                while let Some(key) = map.next_key::<Str>()? {
                    match &*key {
                        $($key => self.$field = map.next_value::<Option<_>>()?.unwrap_or_default(),)*
                        $($harmless)|* => {
                            map.next_value::<IgnoredAny>()?;
                        }
                        _ => {
                            if map.next_value::<Option<IgnoredAny>>()?.is_some() {
                                self.unknown = Some(key);
                            }
                        }
                    }
                }
                Ok(self)
            }
        }
    };
}

partial_struct! {
    Spec {
        "affinity" => affinity: Affinity<'a>,
        "containers" => containers: Vec<Container<'a>>,
        "initContainers" => init_containers: Vec<Container<'a>>,
        "nodeName" => node_name: Text,
        "nodeSelector" => node_selector: Pairs<'a, Str<'a>>,
        "overhead" => overhead: ResourceList<'a>,
        "preemptionPolicy" => preemption_policy: Str<'a>,
        "priority" => priority: i32,
        "resourceClaims" => resource_claims: Vec<PodResourceClaim>,
        "resources" => resources: Requirements<'a>,
        "schedulerName" => scheduler_name: Text,
        "schedulingGates" => gates: Vec<Gate<'a>>,
        "schedulingGroup" => scheduling_group: Option<native::SchedulingGroup>,
        "terminationGracePeriodSeconds" => grace: Option<i64>,
        "tolerations" => tolerations: Vec<RawToleration<'a>>,
        "topologySpreadConstraints" => spread: Vec<RawSpread<'a>>,
        "volumes" => volumes: Vec<Pairs<'a, &'a RawValue>>,
        "workloadRef" => workload_ref: Option<native::WorkloadRef>,
    }
    harmless: "activeDeadlineSeconds" "automountServiceAccountToken" "dnsConfig" "dnsPolicy" "enableServiceLinks"
        "ephemeralContainers" "hostAliases" "hostIPC" "hostNetwork" "hostPID" "hostname" "hostnameOverride"
        "imagePullSecrets" "os" "priorityClassName" "readinessGates" "restartPolicy"
        "runtimeClassName" "securityContext" "serviceAccount" "serviceAccountName" "setHostnameAsFQDN"
        "shareProcessNamespace" "subdomain"
}

partial_struct! {
    Container {
        "image" => image: Str<'a>,
        "name" => name: Str<'a>,
        "ports" => ports: Vec<Port<'a>>,
        "resources" => resources: Requirements<'a>,
        "restartPolicy" => restart_policy: Str<'a>,
    }
    harmless: "args" "command" "env" "envFrom" "imagePullPolicy" "lifecycle" "livenessProbe" "readinessProbe"
        "resizePolicy" "securityContext" "startupProbe" "stdin" "stdinOnce" "terminationMessagePath"
        "terminationMessagePolicy" "tty" "volumeDevices" "volumeMounts" "workingDir"
}

#[derive(Deserialize)]
struct Gate<'a> {
    #[serde(borrow)]
    name: Str<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port<'a> {
    host_port: i32,
    #[serde(borrow, rename = "hostIP")]
    host_ip: Str<'a>,
    #[serde(borrow)]
    protocol: Option<Str<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status<'a> {
    #[serde(borrow)]
    phase: Str<'a>,
    #[serde(borrow, deserialize_with = "or_default")]
    reason: Str<'a>,
    nominated_node_name: Text,
    /// Up to Kubernetes 1.32. From then on it is the condition `PodResizePending`.
    #[serde(borrow, deserialize_with = "or_default")]
    resize: Str<'a>,
    #[serde(borrow)]
    resources: Option<Requirements<'a>>,
    #[serde(borrow)]
    allocated_resources: ResourceList<'a>,
    #[serde(borrow, deserialize_with = "or_default")]
    conditions: Vec<Condition<'a>>,
    #[serde(borrow, deserialize_with = "or_default")]
    container_statuses: Vec<ContainerStatus<'a>>,
    #[serde(borrow, deserialize_with = "or_default")]
    init_container_statuses: Vec<ContainerStatus<'a>>,
    #[serde(deserialize_with = "or_default")]
    resource_claim_statuses: Vec<PodResourceClaim>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition<'a> {
    #[serde(borrow)]
    r#type: Str<'a>,
    #[serde(borrow)]
    status: Str<'a>,
    #[serde(borrow)]
    reason: Str<'a>,
    #[serde(borrow)]
    message: Str<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus<'a> {
    #[serde(borrow)]
    name: Str<'a>,
    #[serde(borrow)]
    resources: Option<Requirements<'a>>,
    #[serde(borrow)]
    allocated_resources: ResourceList<'a>,
    #[serde(borrow, deserialize_with = "or_default")]
    state: ContainerState<'a>,
}

#[derive(Deserialize)]
pub struct RawPod<'a> {
    #[serde(borrow)]
    pub metadata: Meta<'a>,
    #[serde(borrow, default)]
    spec: Spec<'a>,
    #[serde(borrow, default, deserialize_with = "or_default")]
    status: Status<'a>,
}

/// The pod's resource version, and the pod.
pub fn pod(json: &str) -> serde_json::Result<(String, PodInfo)> {
    let raw: RawPod = serde_json::from_str(json)?;
    let info = pod_limits::enforce(raw.read(Some(json)));
    Ok((raw.metadata.resource_version, info))
}

pub fn pod_body(body: &[u8]) -> Option<PodInfo> {
    Some(pod(str::from_utf8(body).ok()?).ok()?.1)
}

/// For the template of a workload. What is no pod at all is left to other checks.
pub fn check_pod_limits(json: &str) -> Result<(), String> {
    serde_json::from_str::<RawPod>(json).map_or(Ok(()), |pod| pod_limits::check(&pod.as_written()))
}

impl RawPod<'_> {
    pub fn info(&self) -> PodInfo {
        pod_limits::enforce(self.as_written())
    }

    pub(super) fn as_written(&self) -> PodInfo {
        self.read(None)
    }

    /// `json` is what it was parsed from, where that is at hand.
    fn read(&self, json: Option<&str>) -> PodInfo {
        let Self { metadata: meta, spec, status } = self;
        let labels = forms::labels_of_pod(meta);
        let unless_empty = |text: &Text| (!text.is_empty()).then(|| text.clone());
        let gates = || spec.gates.iter().map(|gate| *gate.name == *names::GATE);
        let native = spec.scheduling_group.as_ref().map(|group| group.declaration(meta));
        let native = native.or_else(|| Some(spec.workload_ref.as_ref()?.declaration(meta)));
        let refused = |it: &Condition| &*it.r#type == "PodScheduled" && &*it.status == "False";
        let evicted = |it: &&Condition| &*it.reason == Cause::GANG_EVICTED && &*it.status == "True";
        let is_bound = !spec.node_name.is_empty();
        // An unbound pod with the annotation is a copy of a victim. Its Binding will blank that.
        let why_evicted = meta.annotations.get(names::EVICTED).filter(|_| is_bound);
        let disruption = status.conditions.iter().find(|it| &*it.r#type == "DisruptionTarget" && &*it.status == "True");
        let exited = status.container_statuses.iter().filter(|_| matches!(&*status.phase, "Succeeded" | "Failed"));
        PodInfo {
            id: PodRef { namespace: meta.namespace.clone(), name: meta.name.clone(), uid: meta.uid.clone().into() },
            created: meta.creation_timestamp,
            shape: Shared::new(self.shape(&labels)),
            labels,
            claims: claims::of_pod(&meta.name, &spec.volumes, &spec.resource_claims, &status.resource_claim_statuses),
            priority: spec.priority,
            preempts: &*spec.preemption_policy != "Never",
            owners: meta.owners().collect(),
            declared: declaration::of_pod(meta, native, json),
            directives: directives(meta),
            role: declaration::role(meta),
            stated_size: meta.annotations.get(STATED_SIZE).and_then(|size| size.parse().ok()),
            credited_to: None,
            user: meta.annotations.get(names::USER).filter(|it| it.len() <= limits::USER.most).map(Text::from),
            image: spec.containers.iter().map(|it| run::image_hash(&it.image)).fold(0, u64::wrapping_add),
            grace: spec.grace.map_or(USUAL_GRACE, |seconds| seconds.clamp(0, u32::MAX.into()) as u32),
            node: unless_empty(&spec.node_name),
            nominated: unless_empty(&status.nominated_node_name),
            phase: match &*status.phase {
                "Running" | "Unknown" => PodPhase::Running,
                "Succeeded" => PodPhase::Succeeded,
                "Failed" => PodPhase::Failed,
                _ => PodPhase::Pending,
            },
            terminating: meta.deletion_timestamp.is_some(),
            gone_by: meta.deletion_timestamp,
            evicted: why_evicted.or_else(|| Some(&*status.conditions.iter().find(evicted)?.message)).map(Text::from),
            exit: exit::of_pod(
                exited.map(|it| &it.state),
                disruption.map(|it| (&*it.reason, &*it.message)),
                &status.reason,
            ),
            gated: gates().any(|ours| ours),
            gated_by_others: gates().any(|ours| !ours),
            unschedulable: status.conditions.iter().any(|it| refused(it) && &*it.reason != "SchedulingGated"),
            autoscalers: super::autoscalers::of_pod(
                meta,
                status.conditions.iter().find(|it| refused(it)).map(|it| &*it.reason),
            ),
            stamp: is_bound.then(|| marks::stamp(meta)).flatten(),
            bound_ungrouped: is_bound && marks::is_ungrouped(meta),
            charged_to: is_bound.then(|| marks::charged_to(meta)).flatten(),
        }
    }

    fn shape(&self, labels: &Labels) -> Shape {
        let spec = &self.spec;
        let is_sidecar = |container: &Container| &*container.restart_policy == "Always";
        let (mut granted, resize) = (self.granted(), self.resize());
        let all = spec.containers.iter().chain(&spec.init_containers);
        let own = all.map(|it| resize.container(Total::of(&it.resources.requests), granted.remove(&*it.name)));
        let mut own: Vec<Total> = own.collect();
        let init = own.split_off(spec.containers.len());
        let requests = pod_requests(
            own.into_iter(),
            init.into_iter().zip(spec.init_containers.iter().map(is_sidecar)),
            resize.pod(
                Total::of(&spec.resources.requests),
                Total::granted(&self.status.resources, &self.status.allocated_resources),
            ),
            &Total::of(&spec.overhead),
        );
        let long_running = spec.containers.iter().chain(spec.init_containers.iter().filter(|it| is_sidecar(it)));
        let ports = long_running.flat_map(|container| &container.ports).filter(|port| port.host_port > 0).map(|port| {
            HostPort {
                ip: (!matches!(&*port.host_ip, "" | "0.0.0.0")).then(|| (*port.host_ip).into()),
                protocol: port.protocol.as_deref().unwrap_or("TCP").into(),
                port: port.host_port,
            }
        });
        let [affinity, anti_affinity] = spec.affinity.pod_terms(&self.metadata.namespace);
        let spread: Vec<_> = spec.spread.iter().filter_map(|rule| rule.hard(labels)).collect();
        Shape {
            scheduler: spec.scheduler_name.clone(),
            requests,
            node_selector: Selector::exactly(&spec.node_selector.to_labels()),
            node_terms: spec.affinity.node_terms(),
            preferred_nodes: spec.affinity.preferred_nodes(),
            tolerations: spec.tolerations.iter().map(RawToleration::toleration).collect(),
            ports: ports.collect(),
            affinity,
            anti_affinity,
            prefers: spec.affinity.has_preferences() || spread.len() < spec.spread.len(),
            spread,
            unmodelled: self.unmodelled(),
            ..Shape::default()
        }
    }

    /// What the kubelet has given each container, by its name.
    fn granted(&self) -> BTreeMap<&str, Total<'_>> {
        let statuses = self.status.container_statuses.iter().chain(&self.status.init_container_statuses);
        let all = statuses.filter_map(|it| Some((&*it.name, Total::granted(&it.resources, &it.allocated_resources)?)));
        all.collect()
    }

    fn resize(&self) -> Resize {
        let pending = self.status.conditions.iter().find(|it| &*it.r#type == "PodResizePending");
        match &**pending.map_or(&self.status.resize, |it| &it.reason) {
            "Infeasible" => Resize::Infeasible,
            _ => Resize::Possible,
        }
    }

    /// Each volume's kind of source and its settings, but for the local ones.
    fn remote_volumes(&self) -> impl Iterator<Item = (&str, &str)> {
        let fields = self.spec.volumes.iter().flat_map(|volume| &volume.0);
        fields.map(|(source, settings)| (&**source, settings.get())).filter(|it| !LOCAL_VOLUMES.contains(&it.0))
    }

    fn unmodelled(&self) -> Option<Text> {
        let spec = &self.spec;
        let containers = spec.containers.iter().chain(&spec.init_containers);
        if self.remote_volumes().any(|(source, _)| !claims::VOLUME_SOURCES.contains(&source)) {
            Some("volumes".into())
        } else if spec.tolerations.iter().any(RawToleration::is_unmodelled) {
            Some("spec.tolerations".into())
        } else if spec.resource_claims.iter().any(PodResourceClaim::is_unknown) {
            Some("spec.resourceClaims".into())
        } else if let Some(field) = spec.unknown.as_deref() {
            Some(format!("spec.{field}").into())
        } else if let Some(field) = spec.affinity.unknown_field() {
            Some(format!("{field} in spec.affinity").into())
        } else {
            containers
                .filter_map(|it| it.unknown.as_deref())
                .next()
                .map(|field| format!("a container's {field}").into())
        }
    }
}
