//! Why one PodGroup, pod or workload waits, who is in its way, and what would start it.

use std::collections::BTreeSet;

use serde::Serialize;

use super::bookings::{self, Booked};
use super::derived::DerivedFrom;
use super::gang_status::{GangStatus, PodGroupIndex, UNREPORTED, kept_places};
use super::history::{Entry, History};
use super::holders::{self, FullLimit, Holder, Reserved};
use super::is_owned_by;
use super::later_members::{self, LaterMembers};
use super::not_running::{self, NotRunning};
use super::parts::{self, PartStatus};
use super::pod_sets::{self, UNSCHEDULABLE, WaitingPods};
use super::remedies::{Remedy, remedies, shapes_of};
use super::replay::{Replay, Scenario};
use super::subject::{self, Subject};
use crate::api::names;
use crate::api::podgroup::RESTARTING;
use crate::api::resources::{POD_GROUP, is_group_kind};
use crate::human::{counted, some_of};
use crate::scheduling::model::{GangKey, PodInfo};
use crate::scheduling::{Estimate, Reason};
use crate::snapshot::{Reader, Snapshot, kinds};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    pub waiting: bool,
    pub reason: String,
    pub message: String,
    /// `Succeeded` or `Failed`, once it has ended.
    pub outcome: Option<&'static str>,
    /// How its latest run that has ended did so.
    pub last_run: Option<Entry>,
    pub gang: Option<GangStatus>,
    /// As the replay leaves them, unless that starts a gang which waits.
    pub parts: Vec<PartStatus>,
    pub derived_from: Option<DerivedFrom>,
    /// Its pods that wait to bind one by one: members above the quorum, or pods in a queue and in no gang. The nodes,
    /// holders and remedies are then those of the next.
    pub waiting_pods: Option<WaitingPods>,
    /// The queue that it is in, with or without a gang.
    pub queue: Option<String>,
    /// Those of the nodes that it is on.
    pub flavors: Vec<String>,
    /// Its pods that are bound and do not run.
    pub not_running: Vec<NotRunning>,
    pub ignored_settings: Vec<String>,
    /// Where a limit holds it back, the holders are those who use that.
    pub limit: Option<FullLimit>,
    /// Why the gang has no estimated start.
    pub no_estimate: Option<String>,
    pub kueue_workload: Option<String>,
    /// Every node, by why it does not take the next member.
    pub nodes: Vec<NodeCount>,
    pub holders: Vec<Holder>,
    pub reservation: Option<Reserved>,
    /// Those on nodes that it could use.
    pub bookings: Vec<Booked>,
    pub remedies: Vec<Remedy>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct NodeCount {
    pub count: usize,
    pub cause: String,
}

/// `live` is where the snapshot came from, unless that was a file.
pub async fn explain(
    snapshot: &Snapshot,
    live: Option<&Reader>,
    namespace: &str,
    name: &str,
) -> anyhow::Result<Explanation> {
    let subject = subject::find(snapshot, live, namespace, name).await?;
    let mut answer = Explanation {
        kind: subject.kind,
        namespace: namespace.into(),
        name: subject.name.clone(),
        ..Default::default()
    };
    if subject.is_suspended() {
        answer.suspended(&subject, live).await;
        return Ok(answer);
    }
    let scenario = Scenario::of(snapshot)?;
    let replay = scenario.play();
    let pods = pods_of(&subject, snapshot, &scenario);
    let key = gang_of(&subject, snapshot, &replay, &pods);
    answer.gang = key.as_ref().and_then(|key| PodGroupIndex::of(snapshot).gang_status(&replay, key));
    if let Some((key, _)) =
        key.as_ref().zip(answer.gang.as_ref()).filter(|(key, it)| it.scheduled || !replay.has_started(key))
    {
        answer.parts = parts::of_gang(&replay, key);
    }
    let inquiry = Inquiry { snapshot, scenario: &scenario, replay: &replay };
    let views = replay.core().views();
    answer.derived_from = key.as_ref().and_then(|key| DerivedFrom::of(&replay, key));
    let gangs: BTreeSet<&GangKey> =
        pods.iter().filter(|it| it.is_live()).filter_map(|it| views.gang_of(&it.id.uid)).collect();
    if answer.derived_from.is_some() && gangs.len() > 1 {
        let bound = pods.iter().filter(|it| it.node.is_some() && it.is_live());
        let started: BTreeSet<&GangKey> = bound.filter_map(|it| views.gang_of(&it.id.uid)).collect();
        let names = Vec::from_iter(gangs.difference(&started).map(|key| key.name.to_string()));
        let which = if names.is_empty() { String::new() } else { format!("; waiting: {}", some_of(&names)) };
        answer.notes.push(format!("{} of its {} gangs have started{which}", started.len(), gangs.len()));
    }
    // A PodGroup owns no pods.
    let members = scenario.pods().filter(|pod| key.is_some() && views.gang_of(&pod.id.uid) == key.as_ref());
    let all: Vec<&PodInfo> = if is_group_kind(subject.kind) { members.collect() } else { pods.clone() };
    let placed: Vec<&PodInfo> = all.iter().copied().filter(|pod| pod.node.is_some() && pod.is_live()).collect();
    let of_pods = || all.iter().find_map(|pod| Some(views.payer_of(&pod.id.uid)?.0.to_string()));
    answer.queue = answer.gang.as_ref().map(|gang| gang.queue.clone()).or_else(of_pods);
    answer.flavors = replay.flavors_of(&placed);
    answer.not_running = not_running::of(snapshot, &replay, &all);
    answer.ignored_settings = replay.ignored_settings(&all, &key);
    let unbound =
        pod_sets::first_in_line(&replay, pods.iter().copied().filter(|pod| pod.node.is_none() && pod.is_live()));
    // A workload that Muster runs may leave pods behind that will never start.
    let is_over = answer.gang.as_ref().is_some_and(|gang| gang.reason == Reason::WorkloadEnded.code());
    // A member that is evicted with its gang still has a node while it exits.
    let evicted = answer.gang.as_ref().is_some_and(|gang| gang.reason == "Preempted")
        && pods.iter().any(|pod| pod.evicted.is_some());
    let is_placed_pod = subject.kind == "Pod" && unbound.is_none() && !evicted;
    match (key.zip(answer.gang.clone()), unbound.filter(|_| !is_over), subject.ending()) {
        (gang, None, _) if let Some(outcome) = subject.others_ending() => {
            match gang.filter(|(_, it)| it.reason == outcome) {
                Some((_, gang)) => answer.set_verdict(false, outcome, &gang.message),
                None => answer.set_verdict(false, outcome, &format!("the workload has {}", outcome.to_lowercase())),
            }
        }
        (Some((key, gang)), ..) if gang.is_waiting() && !is_placed_pod => inquiry.gang(&mut answer, &key, &gang),
        (_, Some(pod), _) => {
            inquiry.pod(&mut answer, pod);
            answer.waiting_pods = inquiry.waiting_pods(&pods, pod);
        }
        (.., Some((reason, message))) => answer.set_verdict(reason.contains("Invalid"), reason, message),
        (Some((_, gang)), ..)
            if !is_placed_pod && gang.ended && matches!(&*gang.reason, "WaitingForMembers" | "QuorumBound") =>
        {
            // An earlier release wrote that status.
            answer.set_verdict(
                false,
                gang.outcome().unwrap_or_default(),
                "none of its members is bound or waits for a node",
            );
        }
        (Some((_, gang)), ..) if !is_placed_pod => {
            let extras = all.iter().copied().filter(|pod| pod_sets::needs_a_node(&scenario, pod));
            let extras = extras.filter(|pod| pod_sets::is_above_quorum(&replay, &gang, pod));
            if let Some(next) = pod_sets::first_in_line(&replay, extras).filter(|_| !is_over) {
                inquiry.pod(&mut answer, next);
                answer.waiting_pods = inquiry.waiting_pods(&all, next);
            }
            answer.set_verdict(false, &gang.reason, &gang.message);
        }
        _ if pods.is_empty() && is_group_kind(subject.kind) => {
            answer.set_verdict(false, "OtherScheduler", "none of its members is under Muster's scheduler");
        }
        _ if let Some(fault) = subject.declaration_fault().filter(|_| pods.is_empty()) => {
            answer.set_verdict(true, Reason::InvalidPod(fault.clone()).code(), &fault);
        }
        _ if pods.is_empty() => answer.set_verdict(true, "NoPods", "it has no pods"),
        _ => answer.set_verdict(
            false,
            "Bound",
            &match pods[..] {
                [PodInfo { node: Some(node), .. }] => format!("it is bound to {node}"),
                _ => format!("none of its {} waits for a node", counted(pods.len(), "pod")),
            },
        ),
    }
    if !answer.waiting && !is_placed_pod {
        let of_workload = subject.outcome().filter(|_| !is_group_kind(subject.kind));
        answer.outcome = of_workload.or_else(|| answer.gang.as_ref()?.outcome());
    }
    if let Some(gang) = answer.gang.as_ref().filter(|gang| gang.ended || !gang.scheduled) {
        answer.last_run = History::latest(snapshot, gang);
    }
    if let Some(gang) = answer.gang.as_ref().filter(|gang| gang.held && gang.scheduled && !gang.ended) {
        answer.notes.push(format!("{} has {}, so it will not start again once it has stopped", gang.name, names::HOLD));
    }
    if let Some(reader) = live.filter(|_| matches!(&*answer.reason, "NoPods" | "WaitingForMembers")) {
        let group = answer.gang.as_ref().and_then(|gang| snapshot.get(POD_GROUP, namespace, &gang.name));
        answer.notes.extend(subject.last_warning(snapshot, reader, &group.unwrap_or_default()).await);
    }
    if answer.waiting || answer.waiting_pods.is_some() {
        answer.notes.extend(kept_places(snapshot).filter(|_| answer.reason != RESTARTING));
        answer.notes.extend(snapshot.unread());
        if !snapshot.is_replayable() {
            answer.notes.push("without those, who holds the room and what would start it cannot be shown".to_owned());
        }
    }
    Ok(answer)
}

/// As the snapshot has them, before the replay has bound any.
fn pods_of<'a>(subject: &Subject, snapshot: &Snapshot, scenario: &'a Scenario) -> Vec<&'a PodInfo> {
    let owners = subject.owners(snapshot);
    let belongs = |pod: &PodInfo| match subject.kind {
        "Pod" => *pod.id.name == subject.name,
        _ => pod.owners.iter().any(|it| owners.iter().any(|(kind, name)| *it.kind == **kind && *it.name == **name)),
    };
    let pods = scenario.pods().filter(|pod| *pod.id.namespace == subject.namespace && belongs(pod));
    let mut pods: Vec<&PodInfo> = pods.collect();
    pods.sort_by_key(|pod| (!pod.is_live(), pod.node.is_some()));
    pods
}

fn gang_of(subject: &Subject, snapshot: &Snapshot, replay: &Replay, pods: &[&PodInfo]) -> Option<GangKey> {
    let key = |api, name: &str| GangKey { namespace: subject.namespace.as_str().into(), name: name.into(), api };
    if is_group_kind(subject.kind) {
        return Some(key(kinds::of(&subject.object)?.group(), &subject.name));
    }
    pods.iter().find_map(|pod| replay.core().views().gang_of(&pod.id.uid).cloned()).or_else(|| {
        let mut groups = snapshot.all(POD_GROUP).filter(|group| group.namespace == subject.namespace);
        let owned = groups.find(|group| is_owned_by(&group.value(), subject.kind, &subject.name))?;
        Some(key(names::POD_GROUP_API, &owned.name))
    })
}

impl Explanation {
    fn set_verdict(&mut self, waiting: bool, reason: &str, message: &str) {
        self.waiting = waiting;
        self.reason = reason.to_owned();
        self.message = message.to_owned();
    }

    async fn suspended(&mut self, subject: &Subject, live: Option<&Reader>) {
        self.set_verdict(true, Reason::Suspended.code(), &Reason::Suspended.to_string());
        if subject.object["metadata"]["annotations"][names::HOLD] == "true" {
            self.notes.push("it is also held, so it will not start until `muster release`".to_owned());
        }
        let Some(reader) = live else { return };
        match subject.kueue_workload(reader).await {
            Ok(Some((name, message))) => {
                self.set_verdict(true, "SuspendedByKueue", &message);
                self.kueue_workload = Some(name);
            }
            Ok(None) => {}
            Err(note) => self.notes.push(note),
        }
    }
}

struct Inquiry<'a> {
    snapshot: &'a Snapshot,
    scenario: &'a Scenario,
    replay: &'a Replay,
}

impl Inquiry<'_> {
    fn gang(&self, answer: &mut Explanation, key: &GangKey, gang: &GangStatus) {
        answer.set_verdict(true, &gang.reason, &gang.message);
        let core = self.replay.core();
        let waiting = later_members::unplaced(self.replay, key);
        let later = LaterMembers::of(self.replay, key);
        if gang.reason == Reason::LATER_MEMBERS {
            return answer.notes.extend(later.map(|later| later.explain_wait()));
        }
        answer.notes.extend(later.filter(|later| later.nodes.is_empty()).map(|later| later.predict()));
        if !gang.recorded && key.api == names::POD_GROUP_API && core.views().group_of(key).is_some() {
            answer.notes.push("Muster has not written its status; `muster doctor` checks that it runs".to_owned());
        }
        if gang.reason == UNREPORTED
            && let Some(message) = waiting.first().and_then(|pod| self.scheduler_message(pod))
        {
            answer.notes.push(format!("a member is told: {message}"));
        }
        if gang.reason == Reason::Held.code() && !self.replay.has_started(key) {
            return;
        }
        if gang.reason == RESTARTING {
            answer.notes.push("it is first in line, and starts once its controller has made its pods again".to_owned());
            return;
        }
        if gang.reason == Reason::NODE_AVOIDED {
            answer.notes.push("Muster tries an avoided node again by itself, within minutes".to_owned());
            // The pod that the kubelet rejected may be gone, and with it all that a snapshot has of that.
            if !core.ledger().has_avoided_nodes() {
                return;
            }
        }
        if !self.snapshot.is_replayable() {
            return;
        }
        let Some(reason) =
            core.views().gang(key).and_then(|view| view.reason).filter(|_| !self.replay.has_started(key))
        else {
            answer.notes.push("room and quota would let it start as the cluster is now".to_owned());
            let members = core.views().live_members(key);
            let mut unmodelled = members.iter().filter(|pod| pod.shape.unmodelled.is_some());
            if let Some(message) = unmodelled.find_map(|pod| self.scheduler_message(pod)) {
                answer.notes.push(format!("kube-scheduler says: {message}"));
            }
            return;
        };
        // A snapshot cannot tell members that were evicted from members that were never made.
        if gang.reason == "Preempted" {
            answer.notes.push(format!("in the way of a new start: {reason}"));
        } else if reason.code() != gang.reason {
            answer.notes.push(format!("as the cluster is now, the reason would be {}: {reason}", reason.code()));
        }
        let unknown = core.views().estimate(key).filter(|it| !matches!(it, Estimate::At(_)));
        match unknown {
            Some(why @ Estimate::AfterExit(..)) => answer.notes.push(why.to_string()),
            why => {
                answer.no_estimate = why.filter(|_| gang.start.estimated_start_time.is_none()).map(|it| it.to_string())
            }
        }
        self.obstacles(answer, Some(key), &waiting, &reason);
        self.advise(answer, key);
    }

    fn advise(&self, answer: &mut Explanation, key: &GangKey) {
        let remedies = remedies(self.scenario, self.replay, key);
        if remedies.is_cut_short {
            answer
                .notes
                .push("on a cluster this large only some changes are tried; others may start it too".to_owned());
        }
        answer.remedies = remedies.found;
    }

    /// An ordinary pod, or a member beyond its gang's quorum.
    fn pod(&self, answer: &mut Explanation, pod: &PodInfo) {
        let (core, name) = (self.replay.core(), &pod.id.name);
        let is_ours = self.scenario.settings.schedulers.contains(&pod.shape.scheduler);
        let scheduler_message = self.scheduler_message(pod);
        match core.views().place_alone(pod) {
            _ if !is_ours => {
                let scheduler = &pod.shape.scheduler;
                answer.set_verdict(
                    true,
                    "OtherScheduler",
                    &format!("pod {name} is under the scheduler {scheduler}, not Muster"),
                );
            }
            Err(reason @ Reason::InvalidPod(_)) => return answer.set_verdict(true, reason.code(), &reason.to_string()),
            _ if pod.gated_by_others => {
                answer.set_verdict(true, "SchedulingGated", &format!("pod {name} has a scheduling gate"))
            }
            // One that the replay has bound would be in its own way.
            Err(reason) if self.snapshot.is_replayable() && self.replay.node_of(&pod.id.uid).is_none() => {
                answer.set_verdict(true, reason.code(), &reason.to_string());
                self.obstacles(answer, None, &[pod], &reason);
                if let Some(key) = core.views().stand_in_of(&pod.id.uid) {
                    self.advise(answer, &key);
                }
            }
            _ => {
                return answer.set_verdict(
                    true,
                    UNSCHEDULABLE,
                    scheduler_message.as_deref().unwrap_or("kube-scheduler has yet to try it"),
                );
            }
        }
        if let Some(message) = scheduler_message {
            answer.notes.push(format!("its scheduler says: {message}"));
        }
    }

    /// Those of `pods` that wait with `next`, if that takes a turn in a queue.
    fn waiting_pods(&self, pods: &[&PodInfo], next: &PodInfo) -> Option<WaitingPods> {
        let waiting = pods.iter().copied().filter(|pod| pod_sets::needs_a_node(self.scenario, pod));
        let mut sets = pod_sets::fold(self.scenario, self.replay, waiting).into_iter();
        WaitingPods::of(sets.find(|set| set.uids.contains(&next.id.uid))?, self.snapshot, self.replay)
    }

    fn obstacles(&self, answer: &mut Explanation, key: Option<&GangKey>, waiting: &[&PodInfo], reason: &Reason) {
        let reason = reason.lack();
        if let Reason::NoRoom(shortfall) | Reason::Queued { shortfall, .. } = reason {
            let count = |(failure, count): &(_, usize)| NodeCount { count: *count, cause: format!("{failure}") };
            answer.nodes = shortfall.nodes.iter().map(count).collect();
        }
        let shapes = shapes_of(waiting);
        answer.limit = FullLimit::of(reason);
        answer.holders = holders::holders(self.scenario, self.replay, key, &shapes, reason);
        answer.reservation = holders::reservation(self.replay, &shapes);
        let ledger = self.replay.core().ledger();
        let is_usable = |name: &str| ledger.find(name).is_some_and(|id| holders::suits(&shapes, ledger.node(id)));
        answer.bookings = bookings::on_nodes(self.replay, is_usable);
    }

    fn scheduler_message(&self, pod: &PodInfo) -> Option<String> {
        pod_sets::scheduler_message(self.snapshot, pod)
    }
}
