//! A workload's pod, cut down to what the engine needs, and whose fault its end was.

use chrono::{DateTime, TimeDelta, Utc};
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use crate::api::names;
use crate::api::pod_failure::{self, BY_KUBELET, Failure, NODE_RESTARTED, TAINT_EVICTION};
use crate::k8s::time::from_api;
use crate::workloads::adapter::Slot;

/// A pod on the wire. Its spec, which is most of it, is skipped.
#[derive(Clone, Debug, Deserialize)]
pub struct PodView {
    pub metadata: ObjectMeta,
    #[serde(default)]
    spec: SpecView,
    #[serde(default)]
    status: PodStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SpecView {
    node_name: String,
    restart_policy: String,
    priority_class_name: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub name: String,
    pub uid: String,
    /// The controller's UID. Orphans have none.
    pub owner: Option<String>,
    pub slot: Slot,
    pub attempt: u32,
    /// Whether it has our finalizer.
    pub held: bool,
    /// Empty until it is bound.
    pub node: String,
    /// Its priority class, and the one that it was created with, before admission.
    pub class: Option<String>,
    pub asked_class: Option<String>,
    pub phase: Phase,
    pub deletion: Option<Deletion>,
    /// How often the kubelet has run its containers again, where its policy is that they are.
    pub restarts: u32,
    /// Whether those containers last ended with their node.
    pub has_rebooted: bool,
    /// Whether one that did has yet to run again.
    pub is_recovering: bool,
    pub is_unreachable: bool,
    /// Whether its status puts its end down to a restart of its node.
    ended_with_node: bool,
    /// The containers that have exited and will not be restarted.
    exits: Box<[Exit]>,
    /// Whether that is all of them.
    has_exited: bool,
    disruption: Option<Box<Disruption>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Pending,
    Running,
    Succeeded,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Deletion {
    /// When it was asked for, or later: the API server moves it when the kubelet ends the grace period.
    asked: DateTime<Utc>,
    /// Whether the pod was seen being deleted before any of its containers had exited.
    came_first: bool,
    /// When the grace period ends.
    pub due: DateTime<Utc>,
    /// Whether the API server still waits for the kubelet.
    awaits_kubelet: bool,
}

#[derive(Clone, Debug, PartialEq)]
struct Exit {
    container: String,
    code: i32,
    /// Whether nobody saw it, so that the code is made up.
    is_unseen: bool,
    at: Option<DateTime<Utc>>,
}

#[derive(Clone, Debug, PartialEq)]
struct Disruption {
    reason: String,
    at: Option<DateTime<Utc>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    Pending,
    Running,
    Succeeded,
    /// Its own failure, with the exit code if there is one.
    Failed(Option<i32>),
    /// Taken away from outside: preempted, evicted, deleted or lost with its node.
    Displaced(String),
}

/// How long after a pod's death by SIGKILL the end of its deletion may be stamped.
const KUBELET_LAG: TimeDelta = TimeDelta::seconds(5);

impl Member {
    /// A pod whose annotations were damaged gets a slot that no workload has, and is replaced.
    pub fn new(pod: &PodView) -> Self {
        let (meta, status) = (&pod.metadata, &pod.status);
        let number = |key| meta.annotations.as_ref()?.get(key)?.parse::<u32>().ok();
        let role = meta.labels.as_ref().and_then(|labels| labels.get(names::ROLE));
        let phase = match status.phase.as_deref() {
            Some("Running" | "Unknown") => Phase::Running,
            Some("Succeeded") => Phase::Succeeded,
            Some("Failed") => Phase::Failed,
            _ => Phase::Pending,
        };
        let is_final = |exit: &Exit| match pod.spec.restart_policy.as_str() {
            _ if matches!(phase, Phase::Succeeded | Phase::Failed) => true,
            "Never" => true,
            "OnFailure" => exit.code == 0,
            _ => false,
        };
        let failed_inits = exits(&status.init_container_statuses).filter(|exit| exit.code != 0);
        let containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
        let restarts = containers.map(|container| container.restart_count.unsigned_abs());
        let grace = TimeDelta::try_seconds(meta.deletion_grace_period_seconds.unwrap_or(0)).unwrap_or_default();
        let exits: Box<[Exit]> = failed_inits.chain(exits(&status.container_statuses)).filter(is_final).collect();
        let has_exit = |container: &ContainerStatus| exits.iter().any(|exit| exit.container == container.name);
        let has_exited = !exits.is_empty() && status.container_statuses.iter().flatten().all(has_exit);
        let deletion = |due: DateTime<Utc>| Deletion {
            asked: due.checked_sub_signed(grace).unwrap_or(due),
            came_first: exits.is_empty() && phase == Phase::Running,
            due,
            awaits_kubelet: !grace.is_zero(),
        };
        let rebooted = || pod_failure::lost_containers(status).filter(|_| pod.spec.restart_policy != "Never");
        Self {
            name: meta.name.clone().unwrap_or_default(),
            uid: meta.uid.clone().unwrap_or_default(),
            owner: controller(meta).map(str::to_owned),
            slot: Slot { role: role.cloned().unwrap_or_default(), index: number(names::INDEX).unwrap_or(u32::MAX) },
            attempt: number(names::REPLICA_ATTEMPT).unwrap_or(0),
            held: meta.finalizers.iter().flatten().any(|finalizer| finalizer == names::RESULT_FINALIZER),
            node: pod.spec.node_name.clone(),
            class: pod.spec.priority_class_name.clone(),
            asked_class: meta.annotations.as_ref().and_then(|all| all.get(names::PRIORITY_CLASS)).cloned(),
            phase,
            deletion: meta.deletion_timestamp.as_ref().map(from_api).map(deletion),
            restarts: if pod.spec.restart_policy == "Never" { 0 } else { restarts.fold(0, u32::saturating_add) },
            has_rebooted: rebooted().next().is_some(),
            is_recovering: rebooted().any(|container| container.state.as_ref().is_none_or(|it| it.running.is_none())),
            is_unreachable: pod_failure::is_unreachable(status),
            ended_with_node: Failure::of(status) == Failure::NodeLost(NODE_RESTARTED),
            exits,
            has_exited,
            disruption: disruption(status).map(Box::new),
        }
    }

    /// The same, keeping what an earlier version of the pod showed of its deletion.
    pub fn following(pod: &PodView, before: Option<&Self>) -> Self {
        let mut member = Self::new(pod);
        if let Some((now, then)) = member.deletion.as_mut().zip(before.and_then(|before| before.deletion)) {
            *now = Deletion { due: now.due, awaits_kubelet: now.awaits_kubelet, ..then };
        }
        member
    }

    pub fn is_bound(&self) -> bool {
        !self.node.is_empty()
    }

    /// Whether its deletion waits for a kubelet that is not expected to answer.
    pub fn is_stranded(&self) -> bool {
        let by_taint = self.disruption.as_ref().is_some_and(|cause| cause.reason == TAINT_EVICTION);
        (self.is_unreachable || by_taint) && self.deletion.is_some_and(|deletion| deletion.awaits_kubelet)
    }

    pub fn has_stopped(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }

    /// Whether it holds a place on a node, and is staying.
    pub fn is_placed(&self) -> bool {
        self.is_bound() && !self.has_stopped() && self.deletion.is_none()
    }

    /// The main container decides, so that a sidecar can neither hold up a result nor change it.
    pub fn state(&self, main_container: &str) -> State {
        // The kubelet can report the last exit ahead of the phase, and only with the phase says whether it caused it.
        let awaits_phase = self.has_exited && !self.has_stopped() && self.deletion.is_none();
        let main = self.exits.iter().find(|exit| exit.container == main_container && !awaits_phase);
        let exit = main.or_else(|| self.exits.iter().find(|exit| exit.code != 0 && self.has_stopped()));
        let deleted = || self.disruption.as_ref().map_or("Deleted", |cause| &cause.reason).to_owned();
        let own = match (exit, self.phase) {
            (Some(Exit { code: 0, .. }), _) | (None, Phase::Succeeded) => State::Succeeded,
            (Some(Exit { code, .. }), _) => State::Failed(Some(*code)),
            (None, Phase::Failed) => State::Failed(None),
            (None, _) if self.deletion.is_some() => return State::Displaced(deleted()),
            (None, Phase::Running) => return State::Running,
            (None, Phase::Pending) => return State::Pending,
        };
        // A process that is told to stop may exit with any code, 0 included, so what counts is which came first.
        let ended = exit.and_then(|exit| exit.at);
        let disrupted = self.disruption.as_ref().is_some_and(|cause| match (ended, cause.at) {
            (Some(ended), Some(disrupted)) => ended >= disrupted,
            _ => true,
        });
        // Times are whole seconds. Within the same second, the order in which we saw things decides. Where we saw
        // only the last of them, death by the kubelet's signals is put down to the deletion.
        let killed = self.deletion.is_some_and(|deletion| {
            let lead = ended.map_or(TimeDelta::zero(), |ended| deletion.asked - ended);
            match own {
                _ if lead < TimeDelta::zero() => true,
                State::Failed(None | Some(143)) => true,
                State::Failed(Some(137)) => lead <= KUBELET_LAG,
                _ => lead.is_zero() && (deletion.came_first || !self.held),
            }
        });
        match own {
            _ if disrupted || killed => State::Displaced(deleted()),
            State::Failed(_) if self.ended_with_node && exit.is_none_or(|exit| exit.is_unseen) => {
                State::Displaced(NODE_RESTARTED.to_owned())
            }
            own => own,
        }
    }
}

/// The UID of an object's controller.
pub fn controller(meta: &ObjectMeta) -> Option<&str> {
    meta.owner_references.iter().flatten().find(|owner| owner.controller == Some(true)).map(|owner| owner.uid.as_str())
}

fn exits(containers: &Option<Vec<ContainerStatus>>) -> impl Iterator<Item = Exit> {
    containers.iter().flatten().filter_map(|container| {
        let end = container.state.as_ref()?.terminated.as_ref()?;
        Some(Exit {
            container: container.name.clone(),
            code: end.exit_code,
            is_unseen: pod_failure::is_unseen(end),
            at: end.finished_at.as_ref().map(from_api),
        })
    })
}

fn disruption(status: &PodStatus) -> Option<Disruption> {
    let reason = Failure::stated(status).reason()?;
    // The kubelet publishes and stamps its own mark only once the containers have stopped.
    let mark = pod_failure::disruption_target(status).filter(|_| reason != BY_KUBELET);
    let at = mark.and_then(|mark| mark.last_transition_time.as_ref()).map(from_api);
    Some(Disruption { reason: reason.to_owned(), at })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn at(second: u32) -> String {
        format!("2026-01-01T00:00:{second:02}Z")
    }

    fn exited(phase: &str, code: i32, second: u32) -> Value {
        let state = json!({"terminated": {"exitCode": code, "finishedAt": at(second)}});
        json!({"phase": phase, "containerStatuses": [{"name": "main", "state": state}]})
    }

    fn marked(mut status: Value, second: u32) -> Value {
        let mark = json!({"type": "DisruptionTarget", "status": "True", "reason": "Preempted", "lastTransitionTime": at(second)});
        status["conditions"] = json!([mark]);
        status
    }

    #[test]
    fn an_end_is_blamed_on_whatever_came_first() {
        let displaced = |reason: &str| State::Displaced(reason.to_owned());
        let failed = |reason: &str, message: &str| json!({"phase": "Failed", "reason": reason, "message": message});
        let init = json!([{"name": "setup", "state": {"terminated": {"exitCode": 3}}}]);
        // Deletion, where there is one, was asked for at second 10.
        for (status, deleted, expected) in [
            (exited("Failed", 0, 5), false, State::Succeeded),
            (exited("Failed", 137, 5), false, State::Failed(Some(137))),
            (json!({"phase": "Failed", "initContainerStatuses": init}), false, State::Failed(Some(3))),
            (exited("Succeeded", 0, 10), true, State::Succeeded),
            (exited("Failed", 137, 4), true, State::Failed(Some(137))),
            (exited("Failed", 137, 9), true, displaced("Deleted")),
            (exited("Failed", 143, 2), true, displaced("Deleted")),
            (exited("Failed", 1, 10), true, State::Failed(Some(1))),
            (exited("Failed", 143, 10), true, displaced("Deleted")),
            (exited("Succeeded", 0, 11), true, displaced("Deleted")),
            (json!({"phase": "Running"}), true, displaced("Deleted")),
            (marked(json!({"phase": "Running"}), 10), false, State::Running),
            (marked(exited("Succeeded", 0, 10), 10), true, displaced("Preempted")),
            (marked(exited("Succeeded", 0, 9), 10), true, State::Succeeded),
            (failed("Terminated", "node shutdown"), false, displaced("Terminated")),
            (failed("OutOfcpu", ""), false, displaced("OutOfcpu")),
            (failed("Evicted", "The node was low on resource: memory."), false, displaced("Evicted")),
            (failed("Evicted", "exceeded its local ephemeral storage limit"), false, State::Failed(None)),
            (failed("DeadlineExceeded", ""), false, State::Failed(None)),
        ] {
            let deletion = json!({"deletionTimestamp": at(40), "deletionGracePeriodSeconds": 30, "finalizers": [names::RESULT_FINALIZER]});
            let metadata = if deleted { deletion } else { json!({}) };
            let pod = json!({"metadata": metadata, "spec": {"restartPolicy": "Never"}, "status": status});
            assert_eq!(Member::new(&PodView::deserialize(&pod).unwrap()).state("main"), expected, "{pod}");
        }
    }

    #[test]
    fn a_deletion_that_was_seen_first_stays_the_cause_when_its_time_moves() {
        let pod = |due: u32, grace: u32, status: Value| {
            let held = [names::RESULT_FINALIZER];
            let metadata =
                json!({"deletionTimestamp": at(due), "deletionGracePeriodSeconds": grace, "finalizers": held});
            PodView::deserialize(json!({"metadata": metadata, "spec": {"restartPolicy": "Never"}, "status": status}))
        };
        let stopping = Member::new(&pod(40, 30, json!({"phase": "Running"})).unwrap());
        for (second, expected) in [(9, State::Succeeded), (10, State::Displaced("Deleted".to_owned()))] {
            let stopped = pod(12, 0, exited("Succeeded", 0, second)).unwrap();
            assert_eq!(Member::following(&stopped, Some(&stopping)).state("main"), expected);
        }
    }

    fn state(metadata: Value, status: Value) -> State {
        let pod = json!({"metadata": metadata, "spec": {"restartPolicy": "Never"}, "status": status});
        Member::new(&PodView::deserialize(&pod).unwrap()).state("main")
    }

    #[test]
    fn the_kubelets_own_mark_is_the_cause_though_it_is_stamped_after_the_exit() {
        for (phase, code) in [("Failed", 143), ("Failed", 1), ("Succeeded", 0)] {
            let mut status = marked(exited(phase, code, 5), 7);
            status["conditions"][0]["reason"] = "TerminationByKubelet".into();
            assert_eq!(state(json!({}), status), State::Displaced("TerminationByKubelet".to_owned()));
        }
    }

    #[test]
    fn the_last_exit_is_no_result_until_the_phase_follows_or_the_pod_is_deleted() {
        for (code, result) in [(0, State::Succeeded), (1, State::Failed(Some(1)))] {
            let mut status = exited("Running", code, 5);
            assert_eq!(state(json!({}), status.clone()), State::Running);
            assert_eq!(state(json!({"deletionTimestamp": at(40)}), status.clone()), result);

            let sidecar = json!({"name": "side", "state": {"running": {}}});
            status["containerStatuses"].as_array_mut().unwrap().push(sidecar);
            assert_eq!(state(json!({}), status), result, "no phase is coming while a sidecar runs");
        }
    }

    #[test]
    fn an_exit_that_the_kubelet_will_restart_is_no_result() {
        let pod = json!({"metadata": {}, "spec": {"restartPolicy": "OnFailure"}, "status": exited("Running", 1, 5)});
        assert_eq!(Member::new(&PodView::deserialize(&pod).unwrap()).state("main"), State::Running);
    }
}
