//! What would happen if some objects were submitted, or nodes added or drained.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use chrono::TimeDelta;
use serde::Serialize;

use super::admission;
use super::bookings::{self, Booked};
use super::capacity::{self, NewNodes};
use super::derived::DerivedFrom;
use super::gang_status::kept_places;
use super::later_members::LaterMembers;
use super::parts::{self, PartStatus};
use super::pod_sets;
use super::proposal::{Proposal, Submission};
use super::remedies::{Remedy, remedies};
use super::replay::{Replay, Scenario};
use crate::files::Document;
use crate::human::some_of;
use crate::scheduling::model::{GangKey, PodInfo, Text};
use crate::scheduling::queues::Queue;
use crate::scheduling::{Estimate, Event};
use crate::snapshot::{Reader, Snapshot};

/// A smaller shift in another gang's estimate is not worth telling.
const SHIFT: TimeDelta = TimeDelta::minutes(1);

/// Remedies take dozens of replays, so only this many waiting gangs get them.
const ADVISED: usize = 3;

#[derive(Default)]
pub struct Question {
    pub documents: Vec<Document>,
    pub add_nodes: Vec<NewNodes>,
    pub drain: Vec<capacity::Drained>,
    /// Who submits the documents, if that is not the caller.
    pub user: Option<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Prediction {
    /// For what was submitted, and what was drained.
    pub outcomes: Vec<Outcome>,
    pub evictions: Vec<Eviction>,
    /// The gangs and the pods in a queue that wait now and whose start would change.
    pub others: Vec<Outcome>,
    /// Those that have not ended, with what would then be in their way.
    pub bookings: Vec<Booked>,
    /// What the files say that would have no effect.
    pub ignored_settings: Vec<String>,
    pub notes: Vec<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    /// `PodGroup` for a gang.
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub derived_from: Option<DerivedFrom>,
    /// Now, or as soon as what it evicts has exited.
    pub starts: bool,
    pub evicts: usize,
    pub queue: Option<String>,
    /// Whom it counts for, where its queue tells users apart.
    pub user: Option<String>,
    /// Those of the nodes that it would be on.
    pub flavors: Vec<String>,
    /// Why the members above the quorum that have no node would wait.
    pub waiting_members: Option<WaitingMembers>,
    /// Those that are not among `pods`, since they are created only once others are bound or ready.
    pub later_members: Option<LaterMembers>,
    pub reason: Option<String>,
    pub message: Option<String>,
    pub queue_position: Option<u32>,
    #[serde(flatten)]
    pub start: super::StartTimes,
    /// Why it has no estimated start.
    pub no_estimate: Option<String>,
    pub pods: usize,
    /// The pods that would be on each node.
    pub placement: BTreeMap<String, Vec<String>>,
    pub parts: Vec<PartStatus>,
    pub remedies: Vec<Remedy>,
    /// Of pods that bind one by one, the first that would wait. The remedies are those that start it.
    pub next_pod: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WaitingMembers {
    pub pods: usize,
    pub reason: &'static str,
    pub message: String,
    pub queue_position: Option<u32>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Eviction {
    pub namespace: String,
    pub pod: String,
    pub node: String,
    pub pod_group: Option<String>,
    pub message: String,
}

/// `live` is where the snapshot came from, unless that was a file. `namespace` is for objects that name none.
pub async fn predict(
    snapshot: Snapshot,
    live: Option<&Reader>,
    namespace: &str,
    question: Question,
) -> anyhow::Result<Prediction> {
    let mut notes = snapshot.unread();
    ensure!(
        snapshot.is_replayable(),
        "what-if needs the whole cluster, but {}. Someone who has those rights can give you a `muster snapshot`",
        notes.join("; ")
    );
    let original = Scenario::of(&snapshot)?;
    let (before, now) = (original.play(), original.now + TimeDelta::seconds(1));
    let schedulers = original.settings.schedulers.iter().map(|name| name.to_string()).collect();
    let asked = !question.documents.is_empty();
    notes.extend(kept_places(&snapshot));
    // Without the webhooks no pod has a user, and the caller's would not either.
    let caller = match live.filter(|_| asked && original.pods().any(|pod| pod.user.is_some())) {
        Some(reader) => admission::caller(&reader.api).await,
        None => None,
    };
    let mut proposal = Proposal { snapshot, live, namespace, schedulers, user: question.user, caller, now, notes };
    let documents = super::pod_clique_set::expand(question.documents, &mut proposal.notes)?;
    let submissions = proposal.expand(documents).await?;
    let Proposal { snapshot, notes, .. } = proposal;
    ensure!(!asked || !submissions.is_empty(), "nothing in the files takes part in scheduling: {}", notes.join("; "));

    // Queues and classes from the files take effect as steps, so that what they start or evict is seen.
    let mut scenario = Scenario { state: snapshot.events()?, ..original.clone() };
    let is_global = |event: &Event| {
        matches!(
            event,
            Event::Node(..) | Event::Queue(..) | Event::PriorityClass(..) | Event::Flavor(..) | Event::Namespace(..)
        )
    };
    scenario.state.retain(|event| !is_global(event));
    scenario.state.extend(original.state.into_iter().filter(is_global));
    let baseline = scenario.play();
    let mut capacity = NewNodes::all(&question.add_nodes, baseline.core())?;
    let (draining, drained) = capacity::drain(baseline.core(), &question.drain, now)?;
    capacity.extend(draining);
    scenario.steps.push(capacity);
    scenario.steps.extend(submissions.iter().map(|submission| submission.events.clone()));
    let after = scenario.play();

    let mut report =
        Report { scenario: &scenario, after: &after, reported: BTreeSet::new(), all: Prediction::default() };
    report.all.notes = notes;
    report.drained(&baseline, &drained);
    for (index, submission) in submissions.iter().enumerate() {
        report.submitted(submission);
        report.followers(submission, index + 1);
    }
    report.all.evictions.extend(after.evicted.iter().map(|(pod, why)| eviction(&baseline, pod, &why.message)));
    report.others(&before);
    report.other_pods(&baseline);
    let mut seen = BTreeSet::new();
    report.all.notes.retain(|note| seen.insert(note.clone()));
    Ok(report.all)
}

fn eviction(before: &Replay, pod: &PodInfo, why: &str) -> Eviction {
    Eviction {
        namespace: pod.id.namespace.to_string(),
        pod: pod.id.name.to_string(),
        node: pod.node.as_deref().unwrap_or_default().to_owned(),
        pod_group: before.core().views().gang_of(&pod.id.uid).map(|key| key.name.to_string()),
        message: why.to_owned(),
    }
}

/// Absent unless the pod's queue has a limit for each user, or orders them.
fn user_of(replay: &Replay, pod: &PodInfo) -> Option<String> {
    let (queue, user) = replay.core().views().payer_of(&pod.id.uid)?;
    let tells_apart = |(_, it): (&Text, &Queue)| !it.spec.per_user_limit.is_empty() || it.half_life.is_some();
    replay.core().ledger().queues().lineage(queue).any(tells_apart).then(|| user.to_string())
}

fn new_pods(events: &[Event]) -> impl Iterator<Item = &PodInfo> {
    events.iter().filter_map(|event| if let Event::Pod(pod) = event { Some(&**pod) } else { None })
}

struct Report<'a> {
    scenario: &'a Scenario,
    after: &'a Replay,
    reported: BTreeSet<GangKey>,
    all: Prediction,
}

impl Report<'_> {
    fn drained(&mut self, before: &Replay, drained: &[PodInfo]) {
        let mut controllers = BTreeSet::new();
        for pod in drained {
            let why = if pod.controller().is_some() { "drained" } else { "drained, and nothing creates it again" };
            self.all.evictions.push(eviction(before, pod, why));
            match (before.core().views().gang_of(&pod.id.uid), pod.controller()) {
                (Some(key), _) => self.gang(key),
                (None, Some(owner)) if controllers.insert(&owner.uid) => {
                    let again = new_pods(&self.scenario.steps[0]).filter(|it| it.controller() == Some(owner));
                    self.ungrouped(&owner.kind, &pod.id.namespace, &owner.name, &again.collect::<Vec<_>>());
                }
                _ => {}
            }
        }
    }

    fn submitted(&mut self, Submission { kind, namespace, name, events, held, .. }: &Submission) {
        if let Some((reason, message)) = held {
            let (reason, message) = (Some((*reason).to_owned()), Some(message.clone()));
            self.all.outcomes.push(Outcome { reason, message, ..Outcome::named(kind, namespace, name) });
        }
        let (core, mut ungrouped) = (self.after.core(), Vec::new());
        for event in events {
            match event {
                Event::Group(group) => self.gang(&group.key),
                Event::Queue(name, _) => self.queue(name),
                Event::Flavor(name, _) => self.flavor(name),
                Event::Pod(pod) => match core.views().gang_of(&pod.id.uid) {
                    // Muster makes no PodGroup for the pods of another scheduler.
                    Some(key)
                        if self.scenario.settings.schedulers.contains(&pod.shape.scheduler)
                            || core.views().group_of(key).is_some()
                            || pod.declared.as_ref().is_none_or(|it| !it.is_foreign) =>
                    {
                        self.gang(key)
                    }
                    _ => ungrouped.push(&**pod),
                },
                _ => {}
            }
        }
        let pods: Vec<&PodInfo> = new_pods(events).collect();
        let groups = events.iter().filter_map(|it| if let Event::Group(group) = it { Some(&group.key) } else { None });
        for setting in self.after.ignored_settings(&pods, groups) {
            self.all.ignored_settings.push(format!("{kind} {name}: {setting}"));
        }
        if let Some(user) = pods.first().filter(|pod| pod.user.is_none()).and_then(|pod| user_of(self.after, pod)) {
            self.all.notes.push(format!("who submits is not known, so it counts for {user}; --user names someone"));
        }
        if let Some(what) =
            new_pods(events).find_map(|pod| core.views().usable_pod(&pod.id.uid)?.shape.unmodelled.clone())
        {
            self.all
                .notes
                .push(format!("{kind} {name}: kube-scheduler alone checks {what}, which may stop or move it"));
        }
        if let Some(pod) = ungrouped.first() {
            self.ungrouped(kind, namespace, name, &ungrouped);
            let (scheduler, ours) =
                (&pod.shape.scheduler, self.scenario.settings.schedulers.contains(&pod.shape.scheduler));
            let what = if ours { "is not a gang".to_owned() } else { format!("is under {scheduler}, not Muster") };
            self.all.notes.push(format!(
                "{kind} {name} {what}: kube-scheduler places its pods one by one, may choose other nodes, and may preempt"
            ));
        }
    }

    /// Each later stage, in place of the first, which is this step of the scenario.
    fn followers(&mut self, Submission { kind, namespace, name, followers, .. }: &Submission, step: usize) {
        for events in followers {
            let mut scenario = self.scenario.clone();
            scenario.steps[step].clone_from(events);
            let (after, all) = (scenario.play(), std::mem::take(&mut self.all));
            let mut report = Report { scenario: &scenario, after: &after, reported: BTreeSet::new(), all };
            let [kind, namespace, name] = [kind, namespace, name].map(String::clone);
            report.submitted(&Submission { kind, namespace, name, events: events.clone(), ..Submission::default() });
            self.all = report.all;
        }
    }

    fn queue(&mut self, name: &Text) {
        let ledger = self.after.core().ledger();
        let Some(queue) = ledger.queues().get(name) else { return };
        let notes = &mut self.all.notes;
        notes.extend(queue.fault.iter().map(|fault| format!("Queue {name} would be invalid: {}", fault.message)));
        notes.extend(queue.overruns(name).map(|excess| format!("Queue {name} would be over its limit: {excess}")));
        for flavor in queue.spec.flavors.keys().filter(|flavor| ledger.flavor_names().all(|known| known != *flavor)) {
            let setting = format!("Queue {name}: spec.flavors.{flavor} has no effect, as there is no such Flavor");
            self.all.ignored_settings.push(setting);
        }
    }

    fn flavor(&mut self, name: &Text) {
        let sets = || self.after.core().ledger().flavor_sets().keys().filter(|set| set.contains(name));
        let others: BTreeSet<String> =
            sets().flat_map(|set| set.iter()).filter(|it| *it != name).map(Text::to_string).collect();
        if sets().next().is_none() {
            self.all.notes.push(format!("Flavor {name} would select no node"));
        } else if !others.is_empty() {
            self.all.notes.push(format!("Flavor {name} would overlap with {}", some_of(&Vec::from_iter(others))));
        }
    }

    fn remedies(&self, key: &GangKey) -> Vec<Remedy> {
        let advised = self.all.outcomes.iter().filter(|outcome| !outcome.starts).count();
        if advised < ADVISED { remedies(self.scenario, self.after, key).found } else { Vec::new() }
    }

    fn gang(&mut self, key: &GangKey) {
        if self.reported.insert(key.clone()) {
            let outcome = Outcome {
                remedies: self.remedies(key),
                parts: parts::of_gang(self.after, key),
                ..Outcome::of(self.after, key)
            };
            self.all
                .notes
                .extend(outcome.later_members.iter().map(|it| format!("PodGroup {}: {}", key.name, it.predict())));
            self.all.outcomes.push(outcome);
        }
    }

    fn ungrouped(&mut self, kind: &str, namespace: &str, name: &str, pods: &[&PodInfo]) {
        let mut outcome = Outcome::named(kind, namespace, name);
        outcome.place(self.after, pods);
        let unbound = pods.iter().copied().filter(|pod| self.after.node_of(&pod.id.uid).is_none());
        let left = pod_sets::first_in_line(self.after, unbound);
        outcome.starts = left.is_none();
        if let Some(pod) = left {
            let views = self.after.core().views();
            let (reason, message) = match views.place_alone(views.known_pod(&pod.id.uid).unwrap_or(pod)) {
                Err(reason) => (reason.code(), reason.to_string()),
                Ok(_) => ("SchedulingGated", "it has a scheduling gate".to_owned()),
            };
            outcome.reason = Some(reason.to_owned());
            outcome.message = Some(message);
            if let Some(key) = views.stand_in_of(&pod.id.uid) {
                outcome.take_turn(self.after, &key);
                outcome.remedies = self.remedies(&key);
                outcome.next_pod = Some(pod.id.name.to_string());
            }
        }
        self.all.outcomes.push(outcome);
    }

    /// The pods that wait to bind alone, and would then start.
    fn other_pods(&mut self, before: &Replay) {
        let views = before.core().views();
        let waiting = views.known_pods().filter(|pod| views.stand_in_of(&pod.id.uid).is_some());
        let started = waiting.filter(|pod| self.after.node_of(&pod.id.uid).is_some());
        let mut started: Vec<&PodInfo> =
            started.filter(|pod| views.gang_of(&pod.id.uid).is_none_or(|key| !self.reported.contains(key))).collect();
        started.sort_by_key(|pod| &pod.id);
        for set in pod_sets::fold(self.scenario, before, started.into_iter()) {
            let pods: Vec<&PodInfo> = set.uids.iter().filter_map(|uid| views.known_pod(uid)).collect();
            let mut outcome = Outcome { starts: true, ..Outcome::named(&set.kind, &set.namespace, &set.name) };
            outcome.place(self.after, &pods);
            self.all.others.push(outcome);
        }
    }

    fn others(&mut self, before: &Replay) {
        self.all.bookings = bookings::on_nodes(self.after, |_| true);
        let waiting =
            before.core().views().known_gangs().filter(|key| !before.has_started(key) && !self.reported.contains(key));
        let start = |replay: &Replay, key| replay.core().views().gang(key)?.estimate?.time();
        let changed = waiting.filter(|key| match (start(before, key), start(self.after, key)) {
            _ if self.after.has_started(key) => true,
            (Some(old), Some(new)) => (new - old).abs() > SHIFT,
            (old, new) => old.is_some() != new.is_some() && self.after.core().views().gang(key).is_some(),
        });
        let mut changed: Vec<&GangKey> = changed.collect();
        changed.sort_by_key(|key| (before.core().views().gang(key).and_then(|view| view.position), *key));
        self.all.others = changed.into_iter().map(|key| Outcome::of(self.after, key)).collect();
    }
}

impl Outcome {
    fn named(kind: &str, namespace: &str, name: &str) -> Self {
        Self { kind: kind.to_owned(), namespace: namespace.to_owned(), name: name.to_owned(), ..Self::default() }
    }

    fn of(replay: &Replay, key: &GangKey) -> Self {
        let core = replay.core();
        let mut outcome = Self::named(key.kind(), &key.namespace, &key.name);
        outcome.place(replay, &core.views().live_members(key));
        outcome.derived_from = DerivedFrom::of(replay, key);
        outcome.starts = replay.has_started(key);
        outcome.evicts = replay.evicted_for(key);
        outcome.later_members = LaterMembers::of(replay, key);
        let Some(view) = core.views().gang(key) else { return outcome };
        outcome.queue = Some(view.queue.to_string());
        outcome.waiting_members = view.extras.map(|it| WaitingMembers {
            pods: it.count,
            reason: it.reason.code(),
            message: it.reason.to_string(),
            queue_position: it.position,
        });
        if !outcome.starts {
            outcome.reason = view.reason.as_ref().map(|reason| reason.code().to_owned());
            outcome.message = view.reason.map(|reason| reason.to_string());
            outcome.take_turn(replay, key);
        }
        outcome
    }

    fn take_turn(&mut self, replay: &Replay, key: &GangKey) {
        let views = replay.core().views();
        let Some(view) = views.gang(key) else { return };
        self.queue_position = view.position;
        let estimate = view.estimate.or_else(|| view.position.and_then(|_| views.estimate(key)));
        self.start = estimate.as_ref().and_then(Estimate::start).into();
        self.no_estimate = estimate.filter(|it| it.start().is_none()).map(|why| why.to_string());
    }

    fn place(&mut self, replay: &Replay, pods: &[&PodInfo]) {
        self.pods = pods.len();
        self.evicts = replay.evicted_for_pods(pods);
        self.flavors = replay.flavors_of(pods);
        if let Some(pod) = pods.first() {
            self.queue = replay.core().views().payer_of(&pod.id.uid).map(|(queue, _)| queue.to_string());
            self.user = user_of(replay, pod);
        }
        for (pod, node) in pods.iter().filter_map(|pod| Some((pod, replay.node_of(&pod.id.uid)?))) {
            self.placement.entry(node.to_string()).or_default().push(pod.id.name.to_string());
        }
    }
}
