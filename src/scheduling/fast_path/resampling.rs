//! Bringing back a pod that binds alone, when every node of its sample was closed to it and another has room.
//!
//! Nothing else would wake it, since no capacity needs to come free.

use chrono::TimeDelta;

use super::{Extent, Offer};
use crate::scheduling::model::{Map, Time, Uid};
use crate::scheduling::outbox::{Outbox, PodTimer, Timer};
use crate::scheduling::state::ClusterState;

/// How often its samples may go round the cluster. Once is enough unless other pods take samples in between. The
/// limit is for room that kube-scheduler refuses by a rule of its own.
const ROUNDS: usize = 3;

/// Lets kube-scheduler set the pod aside before the wake comes.
const DELAY: TimeDelta = TimeDelta::milliseconds(20);

/// How long after a refusal the pod is still expected back.
const PATIENCE: TimeDelta = TimeDelta::seconds(5);

/// How many samples in a row each pod has been refused in, and when last.
#[derive(Default)]
pub struct Resampling(Map<Uid, (usize, Time)>);

impl Resampling {
    pub fn note_refusal(&mut self, state: &ClusterState, out: &mut Outbox, uid: &Uid, offer: Offer) {
        let samples = self.0.remove(uid).map_or(1, |(samples, _)| samples + 1);
        if offer.extent == Extent::Sample
            && samples * offer.names.len() < ROUNDS * state.ledger().size()
            && state.lone_pod(&state.pod(uid).info).fits_somewhere()
        {
            self.0.insert(uid.clone(), (samples, state.now()));
            out.set_timer(Timer::Pod(uid.clone(), PodTimer::Resample), state.now() + DELAY);
        }
    }

    pub fn forget(&mut self, uid: &Uid) {
        self.0.remove(uid);
    }

    /// A pod for which kube-scheduler then finds no node at all makes no further call, so its entry alone says little.
    pub fn awaits(&self, state: &ClusterState, uid: &Uid) -> bool {
        self.0.get(uid).is_some_and(|(_, at)| state.now() < *at + PATIENCE)
            && state.lone_pod(&state.pod(uid).info).fits_somewhere()
    }

    pub fn check(&self, state: &ClusterState) {
        assert!(self.0.keys().all(|uid| state.find_pod(uid).is_some()), "a deleted pod awaits another sample");
    }
}
