//! Running the real core on a snapshot, and on changes to it.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use chrono::TimeDelta;

use crate::scheduling::model::{GangKey, Map, Phase, PodInfo, Set, Text, Time, Uid};
use crate::scheduling::{Core, Disruption, Event, GangView, Reason, Settings};
use crate::simulate::{PodChange, VirtualCluster};
use crate::snapshot::Snapshot;

/// Long enough for the core to look at every waiting gang again, and too short for anything to time out.
const MOMENT: TimeDelta = TimeDelta::milliseconds(1100);

/// The work of loading one object into a core, in the units of the ledger's meter.
const EVENT_WORK: usize = 80;

/// The same for a past run, which the core only takes note of.
const RUN_WORK: usize = 8;

/// A cluster, and what then happens to it.
#[derive(Clone)]
pub struct Scenario {
    pub settings: Settings,
    pub now: Time,
    pub state: Vec<Event>,
    /// The core decides after each, as it would if they were applied one by one.
    pub steps: Vec<Vec<Event>>,
}

pub struct Replay {
    cluster: VirtualCluster,
    /// The work of loading its events.
    loading: usize,
    /// What the steps have caused: each pod, and why.
    pub evicted: Vec<(PodInfo, Disruption)>,
    /// The pods that had no node before it.
    unbound: Set<Uid>,
    turns: OnceLock<Map<GangKey, u64>>,
}

impl Scenario {
    pub fn of(snapshot: &Snapshot) -> anyhow::Result<Self> {
        let mut state = snapshot.events()?;
        // Nodes whose pods are unknown would look free. With none, the core still works out who belongs to which gang.
        let replayable = snapshot.is_replayable();
        state.retain(|event| replayable || !matches!(event, Event::Node(..)));
        // What is new must come last in the queue, even if this machine's clock is behind.
        let created = state.iter().filter_map(|event| match event {
            Event::Group(group) => Some(group.created),
            _ => None,
        });
        let now = created.fold(snapshot.taken, Time::max);
        let mut settings = snapshot.settings();
        settings.autoscalers.class = snapshot.provisioning_class();
        Ok(Self { settings, now, state, steps: Vec::new() })
    }

    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.state.iter().chain(self.steps.iter().flatten())
    }

    /// As they are before any replay.
    pub fn pods(&self) -> impl Iterator<Item = &PodInfo> {
        self.events().filter_map(|event| if let Event::Pod(pod) = event { Some(&**pod) } else { None })
    }

    pub fn play(&self) -> Replay {
        self.play_with(None, None)
    }

    /// With one more step. The `ignored` gang takes its holds and is not bound.
    pub fn play_with(&self, last: Option<Vec<Event>>, ignored: Option<GangKey>) -> Replay {
        let steps: Vec<&Vec<Event>> = self.steps.iter().chain(&last).collect();
        let mut cluster = VirtualCluster::new(self.settings.clone(), self.now);
        cluster.ignore(ignored);
        let unbound = self.pods().filter(|pod| pod.node.is_none()).map(|pod| pod.id.uid.clone()).collect();
        let mut replay = Replay { cluster, loading: 0, evicted: Vec::new(), unbound, turns: OnceLock::new() };
        replay.submit(self.state.iter().cloned().chain([Event::Synced]).collect());
        replay.pause();
        replay.evicted.clear();
        for &step in &steps {
            replay.submit(step.clone());
            replay.bind_ungrouped(step);
        }
        if !steps.is_empty() {
            replay.pause();
            for &step in &steps {
                replay.bind_ungrouped(step);
            }
        }
        replay
    }
}

impl Replay {
    pub fn core(&self) -> &Core {
        self.cluster.core()
    }

    /// Whether the gang's quorum is bound, or all of it that exists, or for a stand-in its pod.
    pub fn has_started(&self, key: &GangKey) -> bool {
        if key.is_stand_in() {
            let is_meant = |pod: &PodInfo| pod.id.name == key.name && pod.id.namespace == key.namespace;
            return self.core().views().known_pods().any(|pod| is_meant(pod) && pod.node.is_some());
        }
        let awaits_members = |view: &GangView| matches!(view.reason, Some(Reason::LaterMembers(_)));
        self.core().views().gang(key).is_some_and(|view| view.quorum && view.bound > 0 || awaits_members(&view))
    }

    /// A status has a turn only roughly, so that a moving queue does not rewrite them all. Gangs that the replay has
    /// started and the server has yet to come first.
    pub fn turn_of(&self, key: &GangKey) -> Option<u64> {
        let views = self.core().views();
        let number = || {
            let line = views.turns();
            let in_line: Set<&GangKey> = line.iter().collect();
            let started = views.known_gangs().filter(|key| !in_line.contains(key) && self.has_started(key));
            let mut ahead =
                Vec::from_iter(started.filter_map(|key| Some((views.group_of(key)?.stored.position?, key))));
            ahead.sort();
            ahead.into_iter().map(|(_, key)| key).chain(&line).cloned().zip(1..).collect()
        };
        self.turns.get_or_init(number).get(key).copied()
    }

    pub fn has_holds(&self, key: &GangKey) -> bool {
        self.core().views().gang(key).is_some_and(|view| view.phase == Phase::PreScheduling)
    }

    /// What playing it has cost, in the units of the ledger's meter.
    pub fn work(&self) -> usize {
        self.loading + self.core().ledger().meter().total()
    }

    /// Whether the pod has its node only in the replay.
    pub fn has_bound(&self, pod: &PodInfo) -> bool {
        pod.node.is_some() && self.unbound.contains(&pod.id.uid)
    }

    pub fn node_of(&self, uid: &Uid) -> Option<&Text> {
        self.core().views().known_pod(uid)?.node.as_ref()
    }

    /// How many pods were evicted for this gang, its members above the quorum included, or for this stand-in's pod.
    pub fn evicted_for(&self, key: &GangKey) -> usize {
        if key.is_stand_in() {
            return self.evicted_for_any(&Set::from_iter([key.to_string()]));
        }
        self.evicted.iter().filter(|(_, why)| why.preemptor.as_ref() == Some(key)).count()
    }

    /// How many were evicted for these pods as they bound alone.
    pub fn evicted_for_pods(&self, pods: &[&PodInfo]) -> usize {
        self.evicted_for_any(&pods.iter().map(|pod| pod.id.to_string()).collect())
    }

    /// A pod that evicts for itself is named only in what its victims are told.
    fn evicted_for_any(&self, pods: &Set<String>) -> usize {
        let named =
            self.evicted.iter().filter_map(|(_, why)| why.message.strip_prefix("evicted for pod ")?.split_once(':'));
        named.filter(|(pod, _)| pods.contains(*pod)).count()
    }

    /// The Flavors of the nodes that these pods are on.
    pub fn flavors_of(&self, pods: &[&PodInfo]) -> Vec<String> {
        let ledger = self.core().ledger();
        let nodes = pods.iter().filter_map(|pod| ledger.find(pod.node.as_ref().or(self.node_of(&pod.id.uid))?));
        let flavors: BTreeSet<&Text> = nodes.flat_map(|id| ledger.node(id).flavors.iter()).collect();
        flavors.into_iter().map(Text::to_string).collect()
    }

    /// The settings of these pods, their owners and their PodGroups that have no effect.
    pub fn ignored_settings<'a>(
        &'a self,
        pods: &[&PodInfo],
        groups: impl IntoIterator<Item = &'a GangKey>,
    ) -> Vec<String> {
        let views = self.core().views();
        let of_groups = groups.into_iter().flat_map(|key| views.ignored_by_group(key));
        let all: BTreeSet<Text> =
            of_groups.chain(pods.iter().flat_map(|pod| views.ignored_directives(&pod.id.uid))).collect();
        all.iter().map(Text::to_string).collect()
    }

    /// Evicted pods leave at once, so that what takes their room shows without the clock moving on.
    fn submit(&mut self, mut events: Vec<Event>) {
        loop {
            let work = |event: &Event| if matches!(event, Event::Run(..)) { RUN_WORK } else { EVENT_WORK };
            self.loading += events.iter().map(work).sum::<usize>();
            self.cluster.submit(events.drain(..));
            self.cluster.settle();
            for change in self.cluster.take_changes() {
                if let PodChange::Evicted { pod, why } = change {
                    self.evicted.extend(self.cluster.core().views().known_pod(&pod.uid).map(|pod| (pod.clone(), why)));
                    events.push(Event::PodGone(pod.uid));
                }
            }
            if events.is_empty() {
                return;
            }
        }
    }

    fn pause(&mut self) {
        for _ in 0..2 {
            self.cluster.run_until(self.cluster.now() + MOMENT);
            self.submit(Vec::new());
        }
    }

    /// Stands in for other schedulers, whose pods the virtual cluster leaves alone.
    fn bind_ungrouped(&mut self, step: &[Event]) {
        for event in step {
            let Event::Pod(pod) = event else { continue };
            let waiting =
                self.core().views().known_pod(&pod.id.uid).filter(|pod| pod.node.is_none() && !pod.gated_by_others);
            if let Some((pod, Ok(node))) = waiting.map(|pod| (pod.clone(), self.core().views().place_alone(pod))) {
                self.submit(vec![Event::Pod(Box::new(PodInfo { node: Some(node), ..pod }))]);
            }
        }
    }
}
