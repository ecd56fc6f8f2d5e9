//! One run's members coming and going, and the outcome that follows.
//!
//! A run has succeeded if its last member did, and enough others. Otherwise it ended by whatever took it below its
//! quorum, unless replacements made up for that. So the members that a controller deletes after one has failed do not
//! make it `Deleted`, and an extra member that was evicted hours before does not make it `Evicted`.

use crate::api::gang_run::{DELETED, FAILED, SUCCEEDED};
use crate::scheduling::model::{
    Ending, Fate, Labels, Likeness, Phase, PodInfo, Resources, RunId, RunRecord, RunUsage, Selector, Test, Time, Uid,
};
use crate::scheduling::state::ClusterState;

/// How many nodes a record names.
const MOST_NODES: usize = 64;

pub struct Tally {
    pub record: RunRecord,
    /// The members that are bound now.
    live: usize,
    succeeded: usize,
    /// What has taken it below its quorum.
    blow: Option<Fate>,
    /// Of a derived gang.
    owner: Option<Uid>,
}

impl Tally {
    /// For a run whose first member has just been seen. Its siblings count too, although they are not bound yet.
    pub fn begin(state: &ClusterState, id: &RunId, first: &PodInfo) -> Self {
        let others = state.find_gang(&id.gang).into_iter().flat_map(|gang| gang.live_members());
        let others = others.map(|uid| &*state.pod(uid).info).filter(|pod| pod.id.uid != first.id.uid);
        Self::describe(state, id, first, others)
    }

    /// `first` has the run's marks.
    pub fn describe<'a>(
        state: &ClusterState,
        id: &RunId,
        first: &'a PodInfo,
        others: impl Iterator<Item = &'a PodInfo>,
    ) -> Self {
        let admitted = first.admitted().expect("a run is known by its marks");
        let pods: Vec<&PodInfo> = others.chain([first]).collect();
        let oldest = pods.iter().copied().min_by_key(|pod| (pod.created, &pod.id.name)).unwrap_or(first);
        let likeness = state.likeness_of(&id.gang, &pods).unwrap_or_default();
        let selector = &first.shape.node_selector;
        let later = state.find_gang(&id.gang).and_then(|gang| gang.spec()).into_iter().flat_map(|it| &it.later_members);
        let mut shapes = pods.iter().map(|pod| &pod.shape).chain(later.map(|set| &set.template.shape));
        let is_shared = shapes.all(|shape| shape.node_selector == *selector);
        let tally = Self::resume(RunRecord {
            id: id.clone(),
            likeness: Likeness { queue: admitted.queue.clone(), quorum: admitted.quorum, ..likeness },
            workload: state.workload_of(oldest).map(|owner| (owner.kind.clone(), owner.name.clone())),
            priority: admitted.priority,
            members: 0,
            resources: Resources::default(),
            usage: RunUsage { since: id.started, ..RunUsage::default() },
            node_selector: if is_shared { labels_of(selector) } else { Labels::default() },
            nodes: Vec::new(),
            submitted: admitted.submitted(oldest.created).min(id.started),
            max_runtime: admitted.max_runtime,
            ended: None,
            is_end_estimated: false,
            fate: None,
        });
        let owner = state.workload_of(first).filter(|_| first.credited_to.is_some()).map(|owner| owner.uid.clone());
        Self { owner, ..tally }
    }

    /// With no members yet.
    pub fn resume(record: RunRecord) -> Self {
        let blow = record.fate.clone().filter(|fate| fate.outcome != SUCCEEDED);
        Self { record, live: 0, succeeded: 0, blow, owner: None }
    }

    /// Before the members that are still there join again. What it held is taken to have lasted until `last_seen`.
    pub fn forget_members(mut self, last_seen: Time) -> Self {
        self.record.usage.advance(last_seen);
        self.record.usage.held = Resources::default();
        self
    }

    /// The time until a member joins is not charged for it, unless it is of the quorum, which took its room at the start.
    pub fn join_at(&mut self, pod: &PodInfo, now: Time) {
        if self.record.members >= self.record.likeness.quorum {
            self.record.usage.advance(now);
        }
        self.join(pod);
    }

    pub fn is_empty(&self) -> bool {
        self.live == 0
    }

    /// How many members make it whole. A run that earlier successes count toward has fewer than the quorum.
    pub fn needed(&self) -> usize {
        self.record.likeness.quorum.min(self.record.members)
    }

    pub fn join(&mut self, pod: &PodInfo) {
        self.record.usage.held.add(&pod.shape.requests, 1);
        self.join_unmeasured(pod);
        if self.live > self.record.members {
            (self.record.members, self.record.resources) = (self.live, self.record.usage.held.clone());
        }
    }

    /// For a member of which it is not known whom it ran beside.
    pub fn join_unmeasured(&mut self, pod: &PodInfo) {
        self.live += 1;
        self.owner = self.owner.take().or_else(|| pod.credited_to.clone());
        if self.live + self.succeeded >= self.needed() {
            self.blow = None;
        }
        let record = &mut self.record;
        (record.ended, record.is_end_estimated, record.fate) = (None, false, self.blow.clone());
        if let Some(node) = pod.node.as_ref().filter(|_| record.nodes.len() < MOST_NODES)
            && let Err(place) = record.nodes.binary_search(node)
        {
            record.nodes.insert(place, node.clone());
        }
    }

    pub fn give_back(&mut self, requests: &Resources, at: Time) {
        self.record.usage.advance(at);
        self.record.usage.held.add(requests, -1);
    }

    pub fn leave(&mut self, state: &ClusterState, fate: Fate, at: Time) {
        self.live -= 1;
        let is_success = fate.outcome == SUCCEEDED;
        self.succeeded += usize::from(is_success);
        // Muster releases the survivors of a loss, and may evict them, so that has the last word.
        let is_decisive = |old: &Fate| fate.is_imposed() && !old.is_imposed();
        let is_blow = !is_success && self.live < self.needed() && self.blow.as_ref().is_none_or(is_decisive);
        if is_blow {
            self.blow = Some(fate.clone());
            self.record.fate = Some(fate.clone());
        }
        if self.is_empty() {
            // A driver deletes its executors before it ends.
            let has_cleaned_up = self.owner.is_some() && self.blow.as_ref().is_some_and(|blow| blow.outcome == DELETED);
            let has_succeeded = is_success && (self.succeeded >= self.needed() || has_cleaned_up);
            self.end(state, self.blow.clone().filter(|_| !has_succeeded).unwrap_or(fate), at);
        }
    }

    /// For a run whose members, or some of them, went while nobody was watching.
    pub fn end_unseen(&mut self, state: &ClusterState, last_seen: Time) {
        let unknown = || Fate::new(DELETED, "its pods were deleted while Muster was not running");
        self.end(
            state,
            self.blow.clone().unwrap_or_else(unknown),
            self.record.ended.unwrap_or_default().max(last_seen),
        );
        self.record.is_end_estimated = true;
    }

    pub fn close(mut self, state: &ClusterState) -> RunRecord {
        self.follow_workload(state);
        self.record
    }

    fn end(&mut self, state: &ClusterState, fate: Fate, at: Time) {
        let record = &mut self.record;
        (record.ended, record.fate) = (Some(at.min(state.now()).max(record.id.started)), Some(fate));
        self.follow_workload(state);
    }

    /// When a workload that Muster or an operator runs has ended, its remaining pods are deleted. That is no deletion of the run.
    fn follow_workload(&mut self, state: &ClusterState) {
        let Some(fate) = self.record.fate.as_mut().filter(|fate| fate.outcome == DELETED) else { return };
        let of_operator = || Some(Ending { phase: state.outcome_of(self.owner.as_ref()?)?, cause: None });
        match state.group(&self.record.id.gang).and_then(|group| group.outcome.clone()).or_else(of_operator) {
            Some(Ending { phase: Phase::Finished, .. }) => *fate = Fate::new(SUCCEEDED, "its workload succeeded"),
            Some(Ending { cause: Some(cause), .. }) => {
                *fate = Fate::new(FAILED, format!("its workload failed: {cause}"))
            }
            Some(_) => *fate = Fate::new(FAILED, "its workload failed"),
            None => {}
        }
    }
}

fn labels_of(selector: &Selector) -> Labels {
    let pairs = selector.0.iter().filter_map(|(key, test)| match test {
        Test::In(values) => Some((key.clone(), values.first()?.clone())),
        _ => None,
    });
    pairs.collect()
}
