//! What spares kube-scheduler work. None of it is needed for a gang to start whole.
//!
//! | File | Saves |
//! |---|---|
//! | `filter_cache` | a filter and a bind call for each plain member, since one call answers for all of a shape |
//! | `batch` | the same for ordinary pods, when many equivalent ones wait |
//! | `nominations` | judging other nodes than a member's own |
//! | `offer`, `resampling` | judging every node for every pod, since a sample will do |
//! | `pacing` | judging pods that Muster is about to bind |
//!
//! The binder asks it whether a member is proved and whether a pod of a batch still has its place. With direct
//! binding off both answers are no, and every pod goes through kube-scheduler.

mod batch;
mod filter_cache;
mod nominations;
mod offer;
mod pacing;
mod resampling;

use super::ledger::NodeId;
use super::model::{GangKey, PodInfo, Set, Time, Uid};
use super::outbox::Outbox;
use super::settings::Settings;
use super::state::{Change, ClusterState, Placement, Pod};
use batch::Batches;
pub use batch::{Batch, PlacedBatch};
use filter_cache::FilterCache;
use nominations::Nominations;
pub use offer::{Extent, Offer};
use resampling::Resampling;

pub struct FastPath {
    smallest_sample: usize,
    cache: FilterCache,
    batches: Batches,
    nominations: Nominations,
    resampling: Resampling,
}

impl FastPath {
    pub fn new(settings: &Settings) -> Self {
        Self {
            smallest_sample: settings.smallest_sample,
            cache: FilterCache::new(settings.direct_binding),
            batches: Batches::new(settings.direct_binding.then_some(settings.min_batch)),
            nominations: Nominations::new(settings),
            resampling: Resampling::default(),
        }
    }

    pub fn observe(&mut self, state: &ClusterState, change: &Change) {
        match change {
            Change::Pod(uid) => {
                if let Some(pod) = state.find_pod(uid) {
                    self.batches.update(pod);
                }
            }
            Change::PodGone(pod) => {
                self.batches.forget(pod);
                self.resampling.forget(&pod.id.uid);
            }
            Change::NodeChanged(node) => self.cache.invalidate(*node),
            Change::AttemptEnded { serial, gang } => self.nominations.forget(*serial, gang),
            Change::GangGone(_) => {}
        }
    }

    /// While the claims are stale, kube-scheduler must judge each pod that has one.
    pub fn set_claims_stale(&mut self, stale: bool) {
        self.cache.set_claims_stale(stale);
    }

    /// The nodes of a filter call for this pod, which is as kube-scheduler sent it.
    pub fn offer<'a>(&self, state: &ClusterState, pod: &'a PodInfo, names: &'a [&'a str]) -> Offer<'a> {
        Offer::new(pod, names, state.ledger(), self.smallest_sample)
    }

    /// Whether a filter call for an equivalent pod is enough for this one.
    pub fn binds_directly(&self, pod: &Pod) -> bool {
        self.cache.can_prove(pod)
    }

    /// Whether kube-scheduler has lately accepted this pod's assigned node for an equivalent pod.
    pub fn proves(&self, pod: &Pod, now: Time) -> bool {
        self.cache.proves(pod, now)
    }

    /// Records the nodes that kube-scheduler has offered a pod that binds directly.
    pub fn record_filter_result(&mut self, state: &ClusterState, out: &mut Outbox, uid: &Uid, nodes: &[NodeId]) {
        for key in self.cache.accept(&state.pod(uid).info.shape, nodes, state.now()) {
            out.mark_dirty(&key);
        }
        out.sweep_soon(state.now());
    }

    /// Has a member's gang reviewed when its node is accepted for an equivalent pod.
    pub fn await_filter_result(&mut self, member: &Pod, key: &GangKey) {
        if let Some(node) = member.assigned_node().filter(|_| self.binds_directly(member)) {
            self.cache.await_node(&member.info.shape, node, key);
        }
    }

    /// The pod of a filter call and the equivalent ones that come next, if there are enough of them.
    pub fn find_batch(&mut self, state: &ClusterState, uid: &Uid) -> Option<Batch> {
        self.batches.find(state, uid)
    }

    /// Assigns as many of a batch as fit on the `offered` nodes.
    pub fn place_batch(
        &mut self,
        state: &mut ClusterState,
        out: &mut Outbox,
        batch: Batch,
        offered: &Set<NodeId>,
    ) -> Option<PlacedBatch> {
        self.batches.place(state, out, batch, offered)
    }

    /// Whether a pod was placed with a batch and may still go to that node, whatever has happened since.
    pub fn batch_place_stands(&self, state: &ClusterState, pod: &Pod) -> bool {
        self.batches.place_stands(state, pod) && self.proves(pod, state.now())
    }

    /// Notes whether filter has let through a pod that binds alone.
    pub fn note_lone_verdict(&mut self, state: &ClusterState, out: &mut Outbox, uid: &Uid, offer: Offer, passed: bool) {
        self.batches.note_verdict(&state.pod(uid).info, passed, state.now());
        if passed {
            self.resampling.forget(uid);
        } else {
            self.resampling.note_refusal(state, out, uid, offer);
        }
    }

    /// Whether a pod that binds alone has room outside its latest sample, and will be brought again.
    pub fn awaits_another_sample(&self, state: &ClusterState, uid: &Uid) -> bool {
        self.resampling.awaits(state, uid)
    }

    pub fn attempt_began(&mut self, state: &ClusterState, key: &GangKey, placement: &Placement) {
        self.nominations.attempt_began(state, &self.cache, key, placement);
    }

    /// Nominates the members that come after one that filter has just judged.
    pub fn nominate_after(&mut self, state: &mut ClusterState, out: &mut Outbox, uid: &Uid, offer: Offer) {
        self.nominations.nominate_after(state, out, &self.cache, uid, offer);
    }

    /// Nominates the node that a member's sample lacks. Returns false if the member had better take another now.
    pub fn ask_again(&mut self, state: &mut ClusterState, out: &mut Outbox, uid: &Uid) -> bool {
        self.nominations.ask_again(state, out, &self.cache, uid)
    }

    pub fn sweep(&mut self, state: &ClusterState, out: &mut Outbox) {
        self.nominations.prune(state);
        self.cache.sweep(state);
        if !self.cache.is_empty() {
            out.sweep_soon(state.now());
        }
    }

    /// Panics if an index names a pod or an attempt that it should not.
    pub fn check(&self, state: &ClusterState) {
        self.batches.check(state);
        self.nominations.check(state);
        self.resampling.check(state);
    }
}
