//! What is particular to a PyTorchJob: the variables of `torch.distributed` and torchrun, and elasticity.

use std::ops::Range;

use serde_json::{Value, json};

use super::{Dialect, Framework, Job, MASTER, ReplicaType, WORKER, spec, status};
use crate::api::kubeflow::{ElasticPolicy, PyTorchJobSpec};
use crate::json::non_empty;
use crate::k8s::Resource;
use crate::workloads::Options;
use crate::workloads::adapter::{Life, Note, Object, Reading, Restart, Workload, WorkloadKind};
use crate::workloads::template::{put, set_env};
use crate::workloads::validate::{self, Checks, MAX_PODS};

pub static KIND: WorkloadKind = WorkloadKind {
    resource: Resource::namespaced("kubeflow.org/v1", DIALECT.kind, "pytorchjobs"),
    adapt,
    refuse: |workload, why, now| status::refuse(DIALECT.kind, workload, why, now),
    is_suspended: spec::is_suspended,
    is_managed_elsewhere: spec::is_managed_elsewhere,
};

const DIALECT: Dialect = Dialect {
    kind: "PyTorchJob",
    replicas_field: "pytorchReplicaSpecs",
    types: &[MASTER, WORKER],
    container: "pytorch",
    port_name: "pytorchjob-port",
    port: 23456,
    restart: Restart::OnFailure,
};

/// BusyBox's `nslookup` asks for the name in every search domain, and exits 1 unless all have it. So its answer counts too.
///
/// The last code is one that the policy ExitCode retries: a master that is slow to start is not the worker's fault.
const AWAIT_MASTER: &str = r#"for try in `seq 100`; do
  answer=`nslookup "$0" 2>&1` && exit 0
  case "$answer" in *Name:*Address*) exit 0 ;; esac
  echo "$answer"
  echo "waiting for $0 ($try of 100)"
  sleep 2
done
exit 255"#;

struct PyTorch {
    processes: Option<String>,
    elastic: Option<Elastic>,
    init_image: String,
}

struct Elastic {
    min: i32,
    max: i32,
    policy: ElasticPolicy,
}

fn adapt(workload: &Workload, options: &Options) -> Reading {
    let spec: PyTorchJobSpec = validate::decode("spec", &workload.spec)?;
    let (mut checks, specs) = (Checks::default(), &spec.pytorch_replica_specs);
    // The scale subresource goes round the webhook, and must not leave a running job unattended.
    let mut objections = Checks::default();
    for (key, replica) in specs {
        let (field, replicas) = (format!("spec.pytorchReplicaSpecs.{key}"), spec::replicas(replica));
        match key.as_str() {
            MASTER => checks.require(replicas == 1 || replicas < 0, format!("{field}.replicas"), "must be 1"),
            WORKER => objections.require(replicas != 0, format!("{field}.replicas"), "must be at least 1"),
            _ => checks.fail(field, "the types are Master and Worker"),
        }
    }
    let processes = spec.nproc_per_node.clone().filter(|text| !text.is_empty());
    checks.at_least("spec.nprocPerNode", processes.as_ref().and_then(|text| text.parse::<i64>().ok()), 1);

    let workers = specs.get(WORKER).map_or(0, spec::replicas);
    let mut warnings = Vec::new();
    let elastic = spec.elastic_policy.map(|policy| Elastic {
        min: policy.min_replicas.or(policy.max_replicas).unwrap_or(workers.max(1)),
        max: policy.max_replicas.or(policy.min_replicas).unwrap_or(workers.max(1)),
        policy,
    });
    if let Some(elastic) = &elastic {
        checks.require(specs.contains_key(WORKER), "spec.elasticPolicy", "needs a Worker");
        elastic.check(&mut checks, workload.name(), processes.is_some());
        warnings = elastic.warnings(workers);
    }
    let framework = PyTorch { processes, elastic, init_image: options.pytorch_init_image.clone() };
    let objections = objections.finish().err().unwrap_or_default();
    Ok(Box::new(Job {
        warnings,
        objections,
        ..Job::read(workload, &DIALECT, framework, specs, spec.run_policy, checks)?
    }))
}

impl Elastic {
    fn check(&self, checks: &mut Checks, job: &str, has_processes: bool) {
        let (policy, field) = (&self.policy, |name: &str| format!("spec.elasticPolicy.{name}"));
        checks.at_least(&field("minReplicas"), policy.min_replicas, 1);
        checks.at_least(&field("maxReplicas"), policy.max_replicas, self.min.max(1).into());
        checks.at_least(&field("maxRestarts"), policy.max_restarts, 0);
        checks.at_least(&field("nProcPerNode"), policy.n_proc_per_node, 1);
        let is_alone = policy.n_proc_per_node.is_none() || !has_processes;
        checks.require(is_alone, field("nProcPerNode"), "cannot be given together with spec.nprocPerNode");
        let is_backend = matches!(policy.rdzv_backend.as_deref(), None | Some("c10d" | "etcd" | "etcd-v2"));
        checks.require(is_backend, field("rdzvBackend"), "must be c10d, etcd or etcd-v2");
        let is_port = policy.rdzv_port.is_none_or(|port| (1..=65535).contains(&port));
        checks.require(is_port, field("rdzvPort"), "must be from 1 to 65535");
        // Scaling within the bounds must never make a running job invalid.
        checks.require(i64::from(self.max) < MAX_PODS, field("maxReplicas"), format_args!("must be below {MAX_PODS}"));
        if policy.max_replicas.is_some_and(|max| max > 10) {
            checks.service_name("metadata.name", &format!("{job}-worker-{}", self.max - 1));
        }
    }

    fn warnings(&self, workers: i32) -> Vec<Note> {
        let mut warnings = Vec::new();
        if self.policy.n_proc_per_node.is_some() {
            warnings
                .push(Note::new("Deprecated", "spec.elasticPolicy.nProcPerNode is deprecated: use spec.nprocPerNode"));
        }
        if !(self.min..=self.max).contains(&workers) {
            let message =
                format!("there are {workers} workers, and spec.elasticPolicy allows {} to {}", self.min, self.max);
            warnings.push(Note::new("OutsideElasticRange", message));
        }
        warnings
    }
}

impl PyTorch {
    /// The replica of rank 0, which the others connect to. An elastic job without a Master finds its own.
    fn head<'a>(&self, job: &'a Job) -> Option<&'a ReplicaType> {
        job.master().or_else(|| job.find(WORKER).filter(|_| self.elastic.is_none()))
    }

    fn variables(&self, job: &Job, kind: &ReplicaType, index: u32) -> Vec<(&'static str, String)> {
        let mut variables = vec![("PYTHONUNBUFFERED", "1".to_owned())];
        if let Some(head) = self.head(job) {
            let rank = index + u32::from(kind.key != head.key);
            let each = self.processes.as_ref().and_then(|text| text.parse::<u32>().ok()).unwrap_or(1);
            for (names, value) in [
                (&["MASTER_PORT", "PET_MASTER_PORT"][..], head.port.to_string()),
                (&["MASTER_ADDR", "PET_MASTER_ADDR"], job.host(head, 0)),
                (&["WORLD_SIZE"], (u64::from(job.size()) * u64::from(each)).to_string()),
                (&["RANK", "PET_NODE_RANK"], rank.to_string()),
            ] {
                variables.extend(names.iter().map(|name| (*name, value.clone())));
            }
        }
        let deprecated = self.elastic.as_ref().and_then(|elastic| elastic.policy.n_proc_per_node);
        let processes = self.processes.clone().or(deprecated.map(|count| count.to_string()));
        variables.push(("PET_NPROC_PER_NODE", processes.unwrap_or_else(|| "auto".to_owned())));
        let Some((Elastic { min, max, policy }, workers)) = self.elastic.as_ref().zip(job.find(WORKER)) else {
            variables.push(("PET_NNODES", job.size().to_string()));
            return variables;
        };
        let host = policy.rdzv_host.clone().filter(|host| !host.is_empty()).unwrap_or_else(|| job.host(workers, 0));
        let settings: Vec<_> = policy.rdzv_conf.iter().map(|one| format!("{}={}", one.key, one.value)).collect();
        let given = [
            ("PET_RDZV_ENDPOINT", Some(format!("{host}:{}", policy.rdzv_port.map_or(workers.port, i64::from)))),
            ("PET_RDZV_BACKEND", Some(policy.rdzv_backend.clone().unwrap_or_else(|| "c10d".to_owned()))),
            ("PET_NNODES", Some(format!("{min}:{max}"))),
            ("PET_MAX_RESTARTS", policy.max_restarts.map(|count| count.to_string())),
            ("PET_RDZV_ID", policy.rdzv_id.clone()),
            ("PET_RDZV_CONF", (!settings.is_empty()).then(|| settings.join(","))),
            ("PET_STANDALONE", (policy.standalone == Some(true)).then(String::new)),
        ];
        variables.extend(given.into_iter().filter_map(|(name, value)| Some((name, value?))));
        variables
    }
}

impl Framework for PyTorch {
    fn equip(&self, job: &Job, kind: &ReplicaType, index: u32, pod: &mut Value) {
        let variables = self.variables(job, kind, index);
        for container in pod["spec"]["containers"].as_array_mut().into_iter().flatten() {
            for (name, value) in &variables {
                set_env(container, name, value);
            }
        }
        if let Some(master) = job.master().filter(|_| kind.key == WORKER && !self.init_image.is_empty()) {
            let init = json!({
                "name": "init-pytorch",
                "image": self.init_image,
                "imagePullPolicy": "IfNotPresent",
                "command": ["sh", "-c", AWAIT_MASTER, job.host(master, 0)],
                "resources": {"requests": {"cpu": "50m", "memory": "10Mi"}, "limits": {"cpu": "100m", "memory": "20Mi"}},
            });
            put(&mut pod["spec"]["initContainers"], init);
        }
    }

    fn fewest(&self, kind: &ReplicaType) -> Option<u32> {
        self.elastic.as_ref().filter(|_| kind.key == WORKER).map(|elastic| elastic.min.unsigned_abs())
    }

    fn meets_at_first_worker(&self) -> bool {
        self.elastic.as_ref().is_some_and(|elastic| elastic.policy.rdzv_host.as_deref().is_none_or(str::is_empty))
    }

    /// The Workers that run would be taken for others, since their slots depend on it.
    fn check_change(&self, job: &Job, old: &Workload, checks: &mut Checks) {
        let policy = &old.spec["elasticPolicy"];
        let met_there = policy.is_object() && non_empty(&policy["rdzvHost"]).is_none();
        let why = "the rendezvous cannot move to or from Worker 0 unless the job is suspended";
        checks.require(job.master().is_none() || met_there == self.meets_at_first_worker(), "spec.elasticPolicy", why);
    }

    fn sufficient_workers(&self) -> Range<u32> {
        0..if self.elastic.is_some() { u32::MAX } else { 0 }
    }

    fn is_scalable(&self) -> bool {
        true
    }

    fn objects(&self, job: &Job) -> Vec<Object> {
        let autoscaler = |Elastic { min, max, policy }: &Elastic| {
            let target = json!({"apiVersion": KIND.resource.api_version, "kind": KIND.resource.kind, "name": job.name});
            let spec =
                json!({"scaleTargetRef": target, "minReplicas": min, "maxReplicas": max, "metrics": policy.metrics});
            Object::new(Resource::AUTOSCALER, job.name.clone(), Life::Current, json!({ "spec": spec }))
        };
        self.elastic.iter().filter(|elastic| !elastic.policy.metrics.is_empty()).map(autoscaler).collect()
    }
}
