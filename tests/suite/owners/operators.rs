//! What each project's controller and webhook make of its object. Kubernetes' own controllers do the rest.

use super::manifests::*;
use super::{groups_of, live_pods};
use crate::gangs::steps::text;
use crate::harness::*;

/// On all that is made: the attempt that it was made for.
const ATTEMPT: &str = "test/attempt";

pub struct Operator<'a> {
    world: &'a World,
    /// As it is stored.
    pub object: Value,
    attempt: usize,
    /// A LeaderWorkerSet's.
    revision: usize,
}

fn count(value: &Value) -> usize {
    value.as_u64().unwrap_or(1) as usize
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn labelled(object: &Value, labels: Value) -> Value {
    merged(object.clone(), json!({"metadata": {"labels": labels}}))
}

pub fn pod_from(template: &Value, name: &str, labels: Value) -> Value {
    merged(labelled(template, labels), json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}}))
}

fn is_running(pod: &Value) -> bool {
    phase_of(pod) == "Running"
}

/// Required affinity to the pods with this label, and anti-affinity to those with another value of it.
fn exclusive(key: &str, value: &str, topology: &Value) -> Value {
    let test = |operator: &str| json!({"key": key, "operator": operator, "values": [value]});
    let term = |tests: Value| {
        let term = json!({"labelSelector": {"matchExpressions": tests}, "topologyKey": topology});
        json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]})
    };
    let others = json!([{"key": key, "operator": "Exists"}, test("NotIn")]);
    json!({"spec": {"affinity": {"podAffinity": term(json!([test("In")])), "podAntiAffinity": term(others)}}})
}

impl<'a> Operator<'a> {
    pub async fn submit(world: &'a World, object: Value) -> Self {
        Self { world, object: world.apply(object).await.remove(0), attempt: 0, revision: 0 }
    }

    pub fn name(&self) -> &str {
        name_of(&self.object)
    }

    /// Acts until `holds` for the pods that have not ended.
    pub async fn until(&self, what: &str, holds: impl Fn(&[Value]) -> bool) -> Vec<Value> {
        let mut pods = Vec::new();
        let is_so = async || {
            self.act().await;
            pods = live_pods(self.world, self.name()).await;
            holds(&pods)
        };
        self.world.eventually(&format!("{}: {what}", self.name()), is_so).await;
        pods
    }

    /// Acts until that many pods run, none of which is among the `old`.
    pub async fn until_running(&self, pods: usize, old: &[Value]) -> Vec<Value> {
        let is_new = |pod: &Value| old.iter().all(|old| old["metadata"]["uid"] != pod["metadata"]["uid"]);
        let all_run = |all: &[Value]| all.len() == pods && all.iter().all(|pod| is_running(pod) && is_new(pod));
        self.until(&format!("{pods} new pods run"), all_run).await
    }

    /// Acts until there are that many PodGroups and `holds` for each.
    pub async fn until_groups(&self, groups: usize, what: &str, holds: impl Fn(&Value) -> bool) -> Vec<Value> {
        let mut found = Vec::new();
        let is_so = async || {
            self.act().await;
            found = groups_of(self.world, self.name()).await;
            found.len() == groups && found.iter().all(&holds)
        };
        self.world.eventually(&format!("{}: {groups} PodGroups {what}", self.name()), is_so).await;
        found
    }

    /// Has all the pods made anew, as after a failure.
    pub async fn restart(&mut self) {
        let (world, name) = (self.world, self.name().to_owned());
        match text(&self.object["kind"]) {
            "Job" => {
                world.patch("Job", &name, json!({"spec": {"suspend": true}})).await;
                world.eventually("the Job has no pods", async || live_pods(world, &name).await.is_empty()).await;
                world.patch("Job", &name, json!({"spec": {"suspend": false}})).await;
            }
            "LeaderWorkerSet" => {
                for leader in
                    world.select("Pod", &format!("case={name},leaderworkerset.sigs.k8s.io/worker-index=0")).await
                {
                    world.delete("Pod", name_of(&leader)).await;
                }
            }
            _ => self.attempt += 1,
        }
    }

    /// A LeaderWorkerSet is rolled out. The other kinds cannot be changed in place, and are replaced.
    pub async fn update(&mut self, object: Value) {
        if object["kind"] == "LeaderWorkerSet" {
            self.revision += 1;
        } else {
            self.world.delete(text(&object["kind"]), self.name()).await;
            self.world.wait_until_gone(text(&object["kind"]), self.name()).await;
            self.attempt += 1;
        }
        self.object = self.world.apply(object).await.remove(0);
    }

    /// One pass of the controller.
    pub async fn act(&self) {
        let (object, name) = (&self.object, self.name());
        match text(&object["kind"]) {
            "JobSet" => self.job_set(object).await,
            "TrainJob" => {
                let nodes = replicated_job(name, "node", 1, count(&object["spec"]["trainer"]["numNodes"]) - 1);
                let launcher = after(replicated_job(name, "launcher", 1, 1), "node", "Ready");
                if let Some(set) = self.make(object, job_set(name, &[nodes, launcher])).await {
                    self.job_set(&set).await;
                }
            }
            "LeaderWorkerSet" => self.leader_worker_set().await,
            "RayCluster" => self.ray_cluster(object).await,
            "RayJob" => {
                let name = format!("{name}-{}", self.attempt);
                let cluster = super::manifests::object(
                    "ray.io/v1",
                    "RayCluster",
                    &name,
                    object["spec"]["rayClusterSpec"].clone(),
                );
                let earlier = format!("{}-{}", self.name(), self.attempt.wrapping_sub(1));
                if self.world.exists("RayCluster", &earlier).await {
                    self.remove("RayCluster", &earlier).await;
                }
                if let Some(cluster) = self.make(object, cluster).await {
                    self.ray_cluster(&cluster).await;
                }
            }
            "MPIJob" => self.mpi_job().await,
            "SparkApplication" => self.spark().await,
            _ => {}
        }
    }

    /// The garbage collector may have been first.
    async fn remove(&self, kind: &str, name: &str) {
        self.world.kubectl(&["delete", kind, name, "--wait=false", "--ignore-not-found"]).await;
    }

    /// Creates the child, or deletes one of an earlier attempt. Returns it once it is this attempt's.
    pub async fn make(&self, owner: &Value, child: Value) -> Option<Value> {
        let (kind, name, attempt) = (text(&child["kind"]), name_of(&child), self.attempt.to_string());
        let found = self.world.get(kind, name).await;
        let (metadata, uid) = (&found["metadata"], &owner["metadata"]["uid"]);
        if found.is_null() {
            let reference = json!({
                "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name_of(owner), "uid": uid, "controller": true,
            });
            let metadata = json!({"labels": {ATTEMPT: attempt}, "ownerReferences": [reference]});
            return self.world.create(merged(child, json!({"metadata": metadata}))).await.pop();
        }
        let is_there = metadata["deletionTimestamp"].is_null() && metadata["ownerReferences"][0]["uid"] == *uid;
        if is_there && metadata["labels"][ATTEMPT] != attempt {
            self.remove(kind, name).await;
            return None;
        }
        is_there.then_some(found)
    }

    async fn domain_of(&self, pod: &Value, topology: &Value) -> Option<Value> {
        let value = self.world.get("Node", node_of(pod)?).await["metadata"]["labels"][text(topology)].take();
        Some(json!({"spec": {"nodeSelector": {text(topology): value}}}))
    }

    async fn job_set(&self, set: &Value) {
        let (name, topology) = (name_of(set), &set["metadata"]["annotations"][JOB_SET_EXCLUSIVE]);
        // For each role so far, whether it is ready and whether it is complete.
        let mut states: Vec<(&Value, [bool; 2])> = Vec::new();
        for role in list(&set["spec"]["replicatedJobs"]) {
            let is_met = |it: &Value| {
                states
                    .iter()
                    .any(|(name, state)| **name == it["name"] && state[usize::from(it["status"] == "Complete")])
            };
            let is_due = list(&role["dependsOn"]).iter().all(is_met)
                && (set["spec"]["startupPolicy"]["startupPolicyOrder"] != "InOrder"
                    || states.iter().all(|(_, state)| state[0]));
            let mut state = [is_due; 2];
            for index in 0..count(&role["replicas"]) {
                let job_name = format!("{name}-{}-{index}", text(&role["name"]));
                if !is_due {
                    if self.world.exists("Job", &job_name).await {
                        self.remove("Job", &job_name).await;
                    }
                    continue;
                }
                let labels = json!({
                    "jobset.sigs.k8s.io/jobset-name": name, "jobset.sigs.k8s.io/replicatedjob-name": role["name"],
                    "jobset.sigs.k8s.io/job-index": index.to_string(), "jobset.sigs.k8s.io/job-key": job_name,
                    "jobset.sigs.k8s.io/restart-attempt": self.attempt.to_string(),
                });
                let template = labelled(&role["template"]["spec"]["template"], labels.clone());
                // With exclusive placement a webhook holds pods back, so they are made here.
                let controller = topology.as_str().map(|_| "example.com/tests");
                let spec = json!({"completionMode": "Indexed", "template": template, "managedBy": controller});
                let job = object("batch/v1", "Job", &job_name, merged(role["template"]["spec"].clone(), spec));
                let job = self.make(set, labelled(&job, labels)).await.unwrap_or_default();
                let size = count(&role["template"]["spec"]["parallelism"]);
                let [ready, succeeded] =
                    ["ready", "succeeded"].map(|it| job["status"][it].as_u64().unwrap_or(0) as usize);
                state = [state[0] && ready + succeeded >= size, state[1] && succeeded >= size];
                if controller.is_some() && !job.is_null() {
                    let pod = |index: usize, patch| {
                        merged(pod_from(&template, &format!("{job_name}-{index}"), json!({})), patch)
                    };
                    let first = pod(0, exclusive("jobset.sigs.k8s.io/job-key", &job_name, topology));
                    let first = self.make(&job, first).await.unwrap_or_default();
                    let Some(domain) = self.domain_of(&first, topology).await else { continue };
                    for index in 1..size {
                        self.make(&job, pod(index, domain.clone())).await;
                    }
                }
            }
            states.push((&role["name"], state));
        }
    }

    /// The leaders are made here, since a webhook labels each. They are replaced one at a time, from the last.
    async fn leader_worker_set(&self) {
        let key = |name: &str| format!("leaderworkerset.sigs.k8s.io/{name}");
        let (name, spec) = (self.name(), &self.object["spec"]);
        let (group, topology) =
            (&spec["leaderWorkerTemplate"], &self.object["metadata"]["annotations"][GROUP_EXCLUSIVE]);
        let stateful_set = |name: &str, replicas: usize, selector: &Value, template: &Value| {
            let spec = json!({
                "replicas": replicas, "podManagementPolicy": "Parallel", "ordinals": {"start": 1},
                "selector": {"matchLabels": selector}, "template": labelled(template, selector.clone()),
            });
            object("apps/v1", "StatefulSet", name, spec)
        };
        let idle = stateful_set(name, 0, &json!({"leaders-of": name}), &group["workerTemplate"]);
        let paused = merged(idle, json!({"metadata": {"finalizers": ["example.com/tests"]}}));
        let leaders = match self.world.get("StatefulSet", name).await {
            Value::Null => {
                self.make(&self.object, paused).await;
                // One that is being deleted neither adopts, releases nor deletes pods.
                self.world.delete("StatefulSet", name).await;
                return;
            }
            leaders => leaders,
        };
        let mut may_replace = true;
        for index in (0..count(&spec["replicas"])).rev() {
            let leader_name = format!("{name}-{index}");
            let labels = |revision: &Value| json!({key("name"): name, key("group-index"): index.to_string(), key("group-key"): leader_name, key("template-revision-hash"): revision});
            let revision = json!(format!("r{}", self.revision));
            let mut template = annotated(group["workerTemplate"].clone(), &key("size"), &group["size"].to_string());
            if topology.is_string() {
                template = merged(template, exclusive(&key("group-key"), &leader_name, topology));
            }
            let first = merged(labels(&revision), json!({key("worker-index"): "0", "leaders-of": name}));
            let leader = self.make(&leaders, pod_from(&template, &leader_name, first)).await.unwrap_or_default();
            let is_current = leader["metadata"]["labels"][key("template-revision-hash")] == revision;
            if !is_current && !leader.is_null() && may_replace {
                self.remove("Pod", &leader_name).await;
            }
            let domain = if topology.is_string() { self.domain_of(&leader, topology).await } else { Some(json!({})) };
            let is_due = is_current && (spec["startupPolicy"] != "LeaderReady" || is_running(&leader));
            let mut is_ready = false;
            if let Some(domain) = domain.filter(|_| is_due) {
                let size = count(&group["size"]) - 1;
                let workers = stateful_set(&leader_name, size, &labels(&revision), &merged(template, domain));
                is_ready = self.make(&leader, workers).await.is_some_and(|set| set["status"]["readyReplicas"] == size);
            }
            may_replace &= is_ready;
        }
    }

    async fn ray_cluster(&self, cluster: &Value) {
        let (name, spec) = (name_of(cluster), &cluster["spec"]);
        let labels =
            |role: &str, group: &str| json!({"ray.io/cluster": name, "ray.io/node-type": role, "ray.io/group": group});
        let head = pod_from(&spec["headGroupSpec"]["template"], &format!("{name}-head"), labels("head", "headgroup"));
        self.make(cluster, head).await;
        let group = &spec["workerGroupSpecs"][0];
        let hosts = count(&group["numOfHosts"]);
        for index in 0..count(&group["replicas"]) * hosts {
            let replica = (hosts > 1).then(|| format!("gpu-{}-{}", self.attempt, index / hosts));
            let labels = merged(labels("worker", "gpu"), json!({"ray.io/worker-group-replica-name": replica}));
            self.make(cluster, pod_from(&group["template"], &format!("{name}-gpu-{index}"), labels)).await;
        }
    }

    async fn mpi_job(&self) {
        let (name, spec) = (self.name(), &self.object["spec"]);
        let labels =
            |role: &str| json!({"training.kubeflow.org/job-name": name, "training.kubeflow.org/job-role": role});
        let (workers, mut are_ready) = (&spec["mpiReplicaSpecs"]["Worker"], true);
        for index in 0..count(&workers["replicas"]) {
            let worker = pod_from(&workers["template"], &format!("{name}-worker-{index}"), labels("worker"));
            are_ready &= self.make(&self.object, worker).await.is_some_and(|pod| is_running(&pod));
        }
        let launcher = format!("{name}-launcher");
        if are_ready || spec["launcherCreationPolicy"] == "AtStartup" {
            let job = merged(job(name, 1), json!({"metadata": {"name": launcher}}));
            let job = merged(job, json!({"spec": {"template": {"metadata": {"labels": labels("launcher")}}}}));
            self.make(&self.object, job).await;
        } else if self.world.exists("Job", &launcher).await {
            self.remove("Job", &launcher).await;
        }
    }

    /// The driver asks for one executor at a time.
    async fn spark(&self) {
        let name = self.name();
        let pod = |role: &str, pod: String| {
            let labels = json!({"spark-role": role, "spark-app-selector": format!("spark-{}", self.attempt)});
            let mut pod = pod_from(&template(name), &pod, labels);
            pod["spec"]["containers"][0]["resources"]["requests"] = json!({"cpu": "1", "memory": "896Mi"});
            pod
        };
        let driver = self.make(&self.object, pod("driver", format!("{name}-driver"))).await.unwrap_or_default();
        let mut is_due = is_running(&driver);
        for index in 0..count(&self.object["spec"]["executor"]["instances"]) {
            let executor = pod("executor", format!("{name}-{}-exec-{index}", self.attempt));
            is_due = is_due && self.make(&driver, executor).await.is_some_and(|pod| node_of(&pod).is_some());
        }
    }
}
