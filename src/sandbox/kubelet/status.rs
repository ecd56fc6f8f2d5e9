//! The pod statuses that a kubelet reports, and the changes between them.

use k8s_openapi::api::core::v1::{
    Container, ContainerState, ContainerStateRunning, ContainerStateTerminated, ContainerStateWaiting, ContainerStatus,
    Pod, PodCondition, PodSpec, PodStatus,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

pub const SIGKILLED: i32 = 137;
pub const SIGTERMED: i32 = 143;
/// What containerd says of a container that it finds gone when it starts.
const VANISHED: i32 = 255;

/// One pod's status, on its way to the next.
pub struct Report {
    spec: PodSpec,
    status: PodStatus,
    now: Time,
}

impl Report {
    pub fn of(pod: &Pod) -> Self {
        let (spec, status) = (pod.spec.clone().unwrap_or_default(), pod.status.clone().unwrap_or_default());
        Self { spec, status, now: Time(Timestamp::now()) }
    }

    pub fn is_running(&self) -> bool {
        self.status.phase.as_deref() == Some("Running")
    }

    pub fn is_starting(&self) -> bool {
        self.spec.node_name.is_some() && self.status.phase.as_deref() == Some("Pending")
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.status.phase.as_deref(), Some("Succeeded" | "Failed"))
    }

    pub fn runs(&self, container: &str) -> bool {
        self.containers().any(|status| status.name == container && is_running(status))
    }

    pub fn restarts(&self) -> i32 {
        self.containers().map(|status| status.restart_count).sum()
    }

    /// Init containers have succeeded; sidecars and the main containers run.
    pub fn start(&mut self) {
        let running = |container: &Container| {
            let mut status = waiting(container);
            status.container_id = Some(format!("simulated://{:032x}", rand::random::<u128>()));
            run(&mut status, &self.now);
            status
        };
        let initialized = |container: &Container| {
            let mut status = running(container);
            if container.restart_policy.as_deref() != Some("Always") {
                terminate(&mut status, 0, &self.now);
                status.ready = true;
            }
            status
        };
        self.status.container_statuses = Some(self.spec.containers.iter().map(running).collect());
        self.status.init_container_statuses =
            self.spec.init_containers.as_ref().map(|containers| containers.iter().map(initialized).collect());
        self.status.start_time = Some(self.now.clone());
        self.set_condition("Initialized", true, None);
        self.set_phase("Running");
    }

    /// One main container exits, or all of them, and the restart policy decides what follows.
    pub fn exit(&mut self, only: Option<&str>, code: i32) {
        self.exit_as(only, code, None);
    }

    /// The node has come back without its containers. Nothing but their reason says so.
    pub fn reboot(&mut self) {
        self.exit_as(None, VANISHED, Some("Unknown"));
    }

    fn exit_as(&mut self, only: Option<&str>, code: i32, reason: Option<&str>) {
        let again = match self.spec.restart_policy.as_deref() {
            Some("Never") => false,
            Some("OnFailure") => code != 0,
            _ => true,
        };
        for status in self.status.container_statuses.iter_mut().flatten() {
            if is_running(status) && only.is_none_or(|name| name == status.name) {
                let terminated = terminate(status, code, &self.now);
                terminated.reason = reason.map(str::to_owned).or(terminated.reason.take());
                if again {
                    run_again(status, &self.now);
                }
            }
        }
        if self.containers().any(is_running) { self.set_phase("Running") } else { self.end(code) }
    }

    pub fn restart(&mut self, container: &str, code: i32) {
        for status in self.status.container_statuses.iter_mut().flatten().filter(|status| status.name == container) {
            terminate(status, code, &self.now);
            run_again(status, &self.now);
        }
    }

    /// Whatever still runs exits for good.
    pub fn end(&mut self, code: i32) {
        let main =
            self.status.container_statuses.get_or_insert_with(|| self.spec.containers.iter().map(waiting).collect());
        for status in main.iter_mut().filter(|status| exit_code(status).is_none()) {
            terminate(status, code, &self.now);
        }
        for sidecar in self.status.init_container_statuses.iter_mut().flatten().filter(|status| is_running(status)) {
            terminate(sidecar, 0, &self.now);
        }
        let succeeded = self.containers().all(|status| exit_code(status) == Some(0));
        self.set_phase(if succeeded { "Succeeded" } else { "Failed" });
    }

    pub fn shut_down(&mut self) {
        let message = "Pod was terminated in response to imminent node shutdown.";
        self.fail("Terminated", message);
        self.set_condition("DisruptionTarget", true, Some("TerminationByKubelet")).message = Some(message.to_owned());
    }

    /// A pod that is not admitted loses its conditions, even `PodScheduled`, and has no container statuses.
    pub fn reject(&mut self, resource: &str) {
        self.status = PodStatus {
            phase: Some("Failed".to_owned()),
            reason: Some(format!("OutOf{resource}")),
            message: Some(format!("Pod was rejected: Node didn't have enough resource: {resource}")),
            conditions: Some(Vec::new()),
            start_time: Some(self.now.clone()),
            ..PodStatus::default()
        };
    }

    /// The main containers wait for their images.
    pub fn fail_to_pull(&mut self) {
        let backing_off = |container: &Container| {
            let mut status = waiting(container);
            status.state.get_or_insert_default().waiting = Some(ContainerStateWaiting {
                reason: Some("ImagePullBackOff".to_owned()),
                message: Some(format!("Back-off pulling image {:?}", status.image)),
            });
            status
        };
        self.status.container_statuses = Some(self.spec.containers.iter().map(backing_off).collect());
        self.status.start_time = Some(self.now.clone());
        self.set_condition("Initialized", true, None);
        self.set_phase("Pending");
    }

    pub fn fail(&mut self, reason: &str, message: &str) {
        self.end(SIGKILLED);
        self.status.reason = Some(reason.to_owned());
        self.status.message = Some(message.to_owned());
    }

    /// Writes the status, or gets a conflict if `pod` is no longer the latest version.
    pub async fn send(&self, client: &Client, pod: &Pod) -> kube::Result<()> {
        let api = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
        let patch = json!({"metadata": {"resourceVersion": pod.resource_version()}, "status": self.status});
        api.patch_status(&pod.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
    }

    fn containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.status.container_statuses.iter().flatten()
    }

    fn set_phase(&mut self, phase: &str) {
        self.status.phase = Some(phase.to_owned());
        let not_ready = match phase {
            "Succeeded" => Some("PodCompleted"),
            "Failed" => Some("PodFailed"),
            _ if self.containers().all(is_running) => None,
            _ => Some("ContainersNotReady"),
        };
        self.set_condition("PodScheduled", true, None);
        self.set_condition("PodReadyToStartContainers", !self.has_ended(), None);
        if phase == "Succeeded" {
            self.set_condition("Initialized", true, not_ready);
        }
        self.set_condition("ContainersReady", not_ready.is_none(), not_ready);
        self.set_condition("Ready", not_ready.is_none(), not_ready);
    }

    fn set_condition(&mut self, kind: &str, holds: bool, reason: Option<&str>) -> &mut PodCondition {
        let conditions = self.status.conditions.get_or_insert_default();
        let index = conditions.iter().position(|condition| condition.type_ == kind).unwrap_or_else(|| {
            conditions.push(PodCondition { type_: kind.to_owned(), ..PodCondition::default() });
            conditions.len() - 1
        });
        let condition = &mut conditions[index];
        let status = if holds { "True" } else { "False" };
        if condition.status != status {
            condition.status = status.to_owned();
            condition.last_transition_time = Some(self.now.clone());
            condition.message = None;
        }
        condition.reason = reason.map(str::to_owned);
        condition
    }
}

fn is_running(status: &ContainerStatus) -> bool {
    status.state.as_ref().is_some_and(|state| state.running.is_some())
}

fn exit_code(status: &ContainerStatus) -> Option<i32> {
    Some(status.state.as_ref()?.terminated.as_ref()?.exit_code)
}

fn waiting(container: &Container) -> ContainerStatus {
    ContainerStatus {
        name: container.name.clone(),
        image: container.image.clone().unwrap_or_default(),
        state: Some(ContainerState { waiting: Some(ContainerStateWaiting::default()), ..ContainerState::default() }),
        started: Some(false),
        ..ContainerStatus::default()
    }
}

fn run(status: &mut ContainerStatus, now: &Time) {
    let running = ContainerStateRunning { started_at: Some(now.clone()) };
    status.state = Some(ContainerState { running: Some(running), ..ContainerState::default() });
    status.ready = true;
    status.started = Some(true);
}

fn run_again(status: &mut ContainerStatus, now: &Time) {
    status.last_state = status.state.take();
    status.restart_count += 1;
    run(status, now);
}

fn terminate<'a>(status: &'a mut ContainerStatus, exit_code: i32, now: &Time) -> &'a mut ContainerStateTerminated {
    let terminated = ContainerStateTerminated {
        exit_code,
        reason: Some(if exit_code == 0 { "Completed" } else { "Error" }.to_owned()),
        started_at: status.state.take().and_then(|state| state.running?.started_at),
        finished_at: Some(now.clone()),
        container_id: status.container_id.clone(),
        ..ContainerStateTerminated::default()
    };
    status.ready = false;
    status.started = Some(false);
    status.state.insert(ContainerState::default()).terminated.insert(terminated)
}
