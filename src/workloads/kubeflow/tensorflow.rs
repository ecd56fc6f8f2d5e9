//! What is particular to a TFJob: `TF_CONFIG`, the success policy and dynamic workers.

use std::ops::Range;

use serde_json::{Value, json};

use super::{CHIEF, Dialect, Framework, Job, MASTER, ReplicaType, WORKER, spec, status};
use crate::api::kubeflow::TFJobSpec;
use crate::k8s::Resource;
use crate::workloads::Options;
use crate::workloads::adapter::{Reading, Restart, Workload, WorkloadKind};
use crate::workloads::template::set_env;
use crate::workloads::validate::{self, Checks};

pub static KIND: WorkloadKind = WorkloadKind {
    resource: Resource::namespaced("kubeflow.org/v1", DIALECT.kind, "tfjobs"),
    adapt,
    refuse: |workload, why, now| status::refuse(DIALECT.kind, workload, why, now),
    is_suspended: spec::is_suspended,
    is_managed_elsewhere: spec::is_managed_elsewhere,
};

pub const PS: &str = "PS";

const DIALECT: Dialect = Dialect {
    kind: "TFJob",
    replicas_field: "tfReplicaSpecs",
    types: &[CHIEF, MASTER, PS, WORKER, "Evaluator"],
    container: "tensorflow",
    port_name: "tfjob-port",
    port: 2222,
    restart: Restart::Never,
};

struct TensorFlow {
    needs_all_workers: bool,
    is_dynamic: bool,
    /// Empty, or a dot and the cluster's domain.
    domain: String,
}

fn adapt(workload: &Workload, options: &Options) -> Reading {
    let spec: TFJobSpec = validate::decode("spec", &workload.spec)?;
    let (mut checks, specs) = (Checks::default(), &spec.tf_replica_specs);
    let has = |wanted: &str| specs.keys().any(|key| key.eq_ignore_ascii_case(wanted));
    checks.require(!(has(CHIEF) && has(MASTER)), "spec.tfReplicaSpecs", "may have a Chief or a Master, not both");
    let policy = spec.success_policy.as_deref().unwrap_or_default();
    checks.require(matches!(policy, "" | "AllWorkers"), "spec.successPolicy", "must be empty or AllWorkers");
    let framework = TensorFlow {
        needs_all_workers: !policy.is_empty(),
        is_dynamic: spec.enable_dynamic_worker,
        domain: options.cluster_domain.as_ref().map(|domain| format!(".{domain}")).unwrap_or_default(),
    };
    Ok(Box::new(Job::read(workload, &DIALECT, framework, specs, spec.run_policy, checks)?))
}

impl TensorFlow {
    fn config(&self, job: &Job, kind: &ReplicaType, index: u32) -> Value {
        let address = |kind: &ReplicaType, index| {
            format!("{}.{}.svc{}:{}", job.host(kind, index), job.namespace, self.domain, kind.port)
        };
        let addresses = |kind: &ReplicaType| (0..kind.replicas).map(|index| address(kind, index)).collect::<Value>();
        let task = json!({"type": kind.name, "index": index});
        if !self.is_dynamic {
            let cluster: Value = job.types.iter().map(|kind| (kind.name.clone(), addresses(kind))).collect();
            return json!({"cluster": cluster, "task": task, "environment": "cloud"});
        }
        let cluster = match kind.key.as_str() {
            WORKER => json!({"worker": {index.to_string(): address(kind, index)}, "ps": job.find(PS).map(addresses)}),
            PS => json!({"worker": {}, "ps": [address(kind, index)]}),
            _ => json!({"worker": {}, "ps": []}),
        };
        json!({"cluster": cluster, "task": task})
    }
}

impl Framework for TensorFlow {
    fn equip(&self, job: &Job, kind: &ReplicaType, index: u32, pod: &mut Value) {
        if job.size() > 1 {
            set_env(&mut pod["spec"]["containers"][kind.main], "TF_CONFIG", &self.config(job, kind, index).to_string());
        }
    }

    fn is_vital(&self, kind: &ReplicaType) -> bool {
        !(self.is_dynamic && kind.key == WORKER)
    }

    fn sufficient_workers(&self) -> Range<u32> {
        0..u32::from(!self.needs_all_workers)
    }
}
