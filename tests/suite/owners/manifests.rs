//! An object of each kind. Each pod takes one GPU on the nodes of the workload's own pool, and names no scheduler.

use crate::harness::*;

pub const JOB_SET_EXCLUSIVE: &str = "alpha.jobset.sigs.k8s.io/exclusive-topology";
pub const GROUP_EXCLUSIVE: &str = "leaderworkerset.sigs.k8s.io/exclusive-topology";

pub fn template(name: &str) -> Value {
    let container = json!({"name": "main", "image": "none", "resources": {"limits": {"nvidia.com/gpu": "1"}}});
    json!({"metadata": {"labels": {"case": name}}, "spec": {"nodeSelector": {"pool": name}, "containers": [container]}})
}

pub fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn merged(mut object: Value, patch: Value) -> Value {
    json_patch::merge(&mut object, &patch);
    object
}

pub fn annotated(object: Value, key: &str, value: &str) -> Value {
    merged(object, json!({"metadata": {"annotations": {key: value}}}))
}

fn job_spec(name: &str, pods: usize) -> Value {
    let template = merged(template(name), json!({"spec": {"restartPolicy": "Never"}}));
    json!({"parallelism": pods, "completions": pods, "template": template})
}

pub fn job(name: &str, pods: usize) -> Value {
    object("batch/v1", "Job", name, job_spec(name, pods))
}

pub fn replicated_job(set: &str, role: &str, replicas: usize, pods: usize) -> Value {
    json!({"name": role, "replicas": replicas, "template": {"spec": job_spec(set, pods)}})
}

pub fn after(job: Value, role: &str, status: &str) -> Value {
    merged(job, json!({"dependsOn": [{"name": role, "status": status}]}))
}

pub fn job_set(name: &str, jobs: &[Value]) -> Value {
    object("jobset.x-k8s.io/v1alpha2", "JobSet", name, json!({"replicatedJobs": jobs}))
}

/// Its runtime is that of MPI: the launcher is one of the nodes, and waits for the others.
pub fn train_job(name: &str, nodes: usize) -> Value {
    let spec = json!({"runtimeRef": {"name": "mpi"}, "trainer": {"numNodes": nodes}});
    object("trainer.kubeflow.org/v1alpha1", "TrainJob", name, spec)
}

pub fn leader_worker_set(name: &str, replicas: usize, size: usize) -> Value {
    let spec = json!({"replicas": replicas, "leaderWorkerTemplate": {"size": size, "workerTemplate": template(name)}});
    object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", name, spec)
}

fn ray_spec(name: &str, replicas: usize, hosts: usize) -> Value {
    let workers = json!({
        "groupName": "gpu", "replicas": replicas, "minReplicas": 1, "maxReplicas": 9, "numOfHosts": hosts,
        "template": template(name),
    });
    json!({"headGroupSpec": {"template": template(name)}, "workerGroupSpecs": [workers]})
}

pub fn ray_cluster(name: &str, replicas: usize, hosts: usize) -> Value {
    object("ray.io/v1", "RayCluster", name, ray_spec(name, replicas, hosts))
}

pub fn ray_job(name: &str, workers: usize) -> Value {
    object("ray.io/v1", "RayJob", name, json!({"entrypoint": "true", "rayClusterSpec": ray_spec(name, workers, 1)}))
}

pub fn mpi_job(name: &str, workers: usize, policy: &str) -> Value {
    let role = |replicas: usize| json!({"replicas": replicas, "template": template(name)});
    let spec =
        json!({"launcherCreationPolicy": policy, "mpiReplicaSpecs": {"Launcher": role(1), "Worker": role(workers)}});
    object("kubeflow.org/v2beta1", "MPIJob", name, spec)
}

pub fn spark_application(name: &str, executors: usize) -> Value {
    let role = json!({"cores": 1, "memory": "512m", "gpu": {"name": "nvidia.com/gpu", "quantity": 1}, "labels": {"case": name}});
    let spec = json!({
        "type": "Scala", "sparkVersion": "4.0.0", "mainApplicationFile": "local:///pi.jar", "nodeSelector": {"pool": name},
        "driver": role, "executor": merged(role.clone(), json!({"instances": executors})),
    });
    object("sparkoperator.k8s.io/v1beta2", "SparkApplication", name, spec)
}
