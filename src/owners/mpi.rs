//! MPIJob: its workers, and a launcher that a Job makes.

use serde_json::Value;

use super::blueprint::{Blueprint, Maker, Role};
use super::fields::{count, labels};
use crate::api::owners::MPI_ROLE;
use crate::json::text;

pub const FIELDS: &str = "spec.launcherCreationPolicy spec.runPolicy.schedulingPolicy.minAvailable \
    spec.mpiReplicaSpecs.Worker.replicas";
pub const TEMPLATES: &str = "spec.mpiReplicaSpecs.Launcher.template spec.mpiReplicaSpecs.Worker.template";

const JOB_NAME: &str = "training.kubeflow.org/job-name";

pub fn read(object: &Value) -> Result<Blueprint, String> {
    let specs = &object["spec"]["mpiReplicaSpecs"];
    let role = |name: &str, field: &str, size| Role {
        name: name.to_owned(),
        labels: labels([(MPI_ROLE, name)]),
        template: specs[field]["template"].clone(),
        size,
        ..Role::default()
    };
    let workers = count(object, "spec.mpiReplicaSpecs.Worker.replicas")?.unwrap_or(0);
    let waits = workers > 0 && object["spec"]["launcherCreationPolicy"] == "WaitForWorkersReady";
    // A launcher that waits does so for every worker, whatever the quorum.
    let quorum = count(object, "spec.runPolicy.schedulingPolicy.minAvailable")?.filter(|it| *it > 0 && !waits);
    let needed = quorum.map_or(workers, |quorum| workers.min(quorum - 1));
    let launcher = Role { at_first: waits.then_some(0), maker: Maker::Job, ..role("launcher", "Launcher", 1) };
    Ok(Blueprint {
        roles: vec![launcher, Role { optional: workers - needed, ..role("worker", "Worker", needed) }],
        labels: labels([(JOB_NAME, text(&object["metadata"]["name"]))]),
        ..Blueprint::default()
    })
}
