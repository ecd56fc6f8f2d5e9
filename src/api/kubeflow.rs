//! Kubeflow's PyTorchJob and TFJob. Doc comments here are the descriptions that `kubectl explain` shows.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::quantity::WrittenQuantity;
use super::template::PodTemplate;

/// The replicas, and the policies that they run under.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "kubeflow.org",
    version = "v1",
    kind = "PyTorchJob",
    plural = "pytorchjobs",
    namespaced,
    status = "JobStatus",
    doc = "A distributed PyTorch job, run as a gang.",
    scale(
        spec_replicas_path = ".spec.pytorchReplicaSpecs.Worker.replicas",
        status_replicas_path = ".status.replicaStatuses.Worker.active",
        label_selector_path = ".status.replicaStatuses.Worker.selector"
    ),
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.conditions[-1:].type"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Waiting","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Scheduled\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct PyTorchJobSpec {
    /// The replicas, by type: Master (at most one) and Worker. The main container is the one named pytorch.
    pub pytorch_replica_specs: BTreeMap<String, ReplicaSpec>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_policy: Option<RunPolicy>,
    /// Processes in each pod: a number, auto (the default), cpu or gpu.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nproc_per_node: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub elastic_policy: Option<ElasticPolicy>,
}

/// The replicas, and the policies that they run under.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "kubeflow.org",
    version = "v1",
    kind = "TFJob",
    plural = "tfjobs",
    namespaced,
    status = "JobStatus",
    doc = "A distributed TensorFlow job, run as a gang.",
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.conditions[-1:].type"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Waiting","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Scheduled\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct TFJobSpec {
    /// The replicas, by type: Chief or Master, PS, Worker and Evaluator. The main container is the one named tensorflow.
    pub tf_replica_specs: BTreeMap<String, ReplicaSpec>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_policy: Option<RunPolicy>,
    /// A job with no Chief or Master succeeds when Worker 0 does. With AllWorkers, it succeeds when they all have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub success_policy: Option<String>,
    /// Workers come and go: each is told only of itself and the PS, and one that fails does not fail the job.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub enable_dynamic_worker: bool,
}

/// The replicas of one type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaSpec {
    /// How many. The default is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<i32>,
    /// Always, OnFailure (a PyTorchJob's default), Never (a TFJob's), or ExitCode: 1 to 127 fail the job, and 128 to
    /// 255 are retried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart_policy: Option<String>,
    /// The pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<PodTemplate>,
}

/// How the job is queued, limited and cleaned up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunPolicy {
    /// Which pods are deleted when the job ends, with their Services: None (the default), Running or All.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clean_pod_policy: Option<String>,
    /// The job is deleted this long after status.completionTime.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl_seconds_after_finished: Option<i32>,
    /// The job fails this long after status.startTime. Time in the queue counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active_deadline_seconds: Option<i64>,
    /// How many retries the job gets. The default is no limit. Preemption and node loss do not count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backoff_limit: Option<i32>,
    /// While true the job has no pods, Services or PodGroup. It starts afresh when this is false again.
    #[serde(default)]
    pub suspend: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduling_policy: Option<SchedulingPolicy>,
    /// kubeflow.org/training-operator, the default, has Muster run the job. With kueue.x-k8s.io/multikueue Muster
    /// leaves it alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub managed_by: Option<String>,
}

/// The terms of the job's PodGroup.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SchedulingPolicy {
    /// The quorum. The default is every replica. It always includes the replicas that the job cannot run without.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_available: Option<i32>,
    /// The Queue. The label muster.dev/queue overrules it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub queue: String,
    /// A total for the whole job: at least this much must be free to it before it starts.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub min_resources: BTreeMap<String, WrittenQuantity>,
    /// The PriorityClass that orders the job in the queue.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub priority_class: String,
    /// How long one attempt to start the gang may take. The default is 60.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule_timeout_seconds: Option<i32>,
}

/// Makes the job elastic: it starts with minReplicas workers, and the others join as room allows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ElasticPolicy {
    /// The fewest workers. The default is maxReplicas, else the Worker's replicas.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_replicas: Option<i32>,
    /// The most workers. The default is minReplicas, else the Worker's replicas.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_replicas: Option<i32>,
    /// c10d (the default), etcd or etcd-v2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rdzv_backend: Option<String>,
    /// The rendezvous host. The default is Worker 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rdzv_host: Option<String>,
    /// The rendezvous port. The default is the Worker's pytorchjob-port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rdzv_port: Option<i32>,
    /// The rendezvous id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rdzv_id: Option<String>,
    /// More settings for the rendezvous backend.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rdzv_conf: Vec<RdzvConf>,
    /// Has torchrun start a rendezvous of its own, for a job of one pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub standalone: Option<bool>,
    /// Deprecated: use spec.nprocPerNode.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub n_proc_per_node: Option<i32>,
    /// How often torchrun restarts its processes before it gives up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_restarts: Option<i32>,
    /// The metrics of an autoscaling/v2 HorizontalPodAutoscaler, which is then created to scale the workers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<PodTemplate>")]
    pub metrics: Vec<serde_json::Value>,
}

/// One setting of the rendezvous backend.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RdzvConf {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub key: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
}

/// Where the job stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobStatus {
    /// Created, Running, Restarting, Suspended, Succeeded and Failed, the latest last. Scheduled comes first while the
    /// gang waits, and says why. Invalid names the fields of a spec that cannot work.
    #[serde(default)]
    pub conditions: Vec<JobCondition>,
    /// Pods, by replica type.
    #[serde(default)]
    pub replica_statuses: BTreeMap<String, ReplicaStatus>,
    /// When the job was accepted, or last resumed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Time>,
    /// When the job succeeded or failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobCondition {
    pub r#type: String,
    pub status: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_update_time: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Time>,
}

/// The pods of one type. A count of 0 is left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReplicaStatus {
    /// Pods that are running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active: Option<i32>,
    /// Pods that have succeeded, and those that were running when the job did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub succeeded: Option<i32>,
    /// Pods that have failed, replaced ones included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed: Option<i32>,
    /// The label selector of a PyTorchJob's pods of this type.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
}
