//! Pointing kube-scheduler at a member's planned node, through `status.nominatedNodeName`.
//!
//! A sample seldom has that node, and checking a volume against every node costs far more than the write. But
//! kube-scheduler keeps other pods out of a nominated pod's room, and Muster cannot wake a pod that kube-scheduler
//! itself refuses. So a gang is nominated only at the last moment, once a filter call has shown that there is room to
//! spare. The state takes back a nomination that is not used at once.

use std::collections::BTreeSet;

use chrono::TimeDelta;

use super::filter_cache::FilterCache;
use super::{Extent, Offer};
use crate::scheduling::messages::Effect;
use crate::scheduling::model::{GangKey, Set, Time, Uid};
use crate::scheduling::outbox::Outbox;
use crate::scheduling::settings::Settings;
use crate::scheduling::state::{Assignment, ClusterState, NOMINATION_LIFETIME, Placement, Pod};

/// Later gangs are nominated while no more than this many nominated members have yet to come.
const AHEAD: usize = 64;

/// How many of the next attempts are looked at for that.
const NEXT_ATTEMPTS: usize = 16;

/// More plain members than this are proved sooner by the samples that their calls bring than by a write for each.
const FEW_PLAIN: usize = 16;

/// How often a member is turned down for a sample without its node. kube-scheduler's report of the first refusal
/// can wipe the nomination.
const MOST_MISSES: u8 = 2;

/// What must be left of an attempt for that: a back-off of kube-scheduler's, and the nomination's own end.
const TIME_TO_RETURN: TimeDelta = TimeDelta::seconds(5);

pub struct Nominations {
    is_enabled: bool,
    /// How many nodes a complete offer must have, beyond one for each pod that is nominated after it.
    long_offer: usize,
    /// How many more pods the latest offer has shown room for.
    spare: usize,
    /// Attempts whose members need calls of their own, and have had no call and no nomination. They are in the order
    /// in which they began, which is much the order in which kube-scheduler brings their members.
    unpinned: BTreeSet<(u64, GangKey)>,
    /// Nominated members that have yet to come, in the order in which they are expected, and since when.
    awaited: Vec<(Uid, Time)>,
}

impl Nominations {
    pub fn new(settings: &Settings) -> Self {
        Self {
            is_enabled: settings.nominations,
            long_offer: settings.long_offer,
            spare: 0,
            unpinned: BTreeSet::new(),
            awaited: Vec::new(),
        }
    }

    pub fn attempt_began(&mut self, state: &ClusterState, cache: &FilterCache, key: &GangKey, placement: &Placement) {
        let needs_calls = placement.iter().any(|(uid, _)| !cache.can_prove(state.pod(uid)));
        if let Some(attempt) = state.gang(key).attempt().filter(|_| needs_calls) {
            self.unpinned.insert((attempt.serial(), key.clone()));
        }
    }

    pub fn forget(&mut self, serial: u64, key: &GangKey) {
        self.unpinned.remove(&(serial, key.clone()));
    }

    /// Stops expecting the members that have come, and those whose nominations have lapsed.
    pub fn prune(&mut self, state: &ClusterState) {
        self.awaited.retain(|(uid, _)| {
            state.find_pod(uid).is_some_and(|pod| pod.is_assigned_and(Assignment::awaits_filter))
                && state.attempt_of(uid).is_some_and(|(_, it)| state.now() < it.last_pinned + NOMINATION_LIFETIME)
        });
    }

    /// After the call of a member that needs its own: nominates its siblings, and the like gangs that come next.
    pub fn nominate_after(
        &mut self,
        state: &mut ClusterState,
        out: &mut Outbox,
        cache: &FilterCache,
        uid: &Uid,
        offer: Offer,
    ) {
        let Some((key, attempt)) = state.attempt_of(uid).filter(|_| self.is_enabled) else { return };
        let (own, shape) = ((attempt.serial(), key.clone()), state.pod(uid).info.shape.clone());
        if cache.can_prove(state.pod(uid)) {
            return;
        }
        self.unpinned.remove(&own);
        self.prune(state);
        self.spare = match offer.extent {
            Extent::Sample => usize::MAX,
            Extent::Complete if shape.is_plain() => 0,
            Extent::Complete => offer.names.len().saturating_sub(self.long_offer),
            Extent::Nominated => self.spare,
        };
        let kind = cache.key(&shape);
        let is_alike = |pod: &Pod| !cache.can_prove(pod) && cache.key(&pod.info.shape) == kind;
        if offer.extent != Extent::Nominated {
            // Whatever their shapes, siblings would be left to the luck of their own samples.
            let is_sampled = |pod: &Pod| offer.extent == Extent::Sample && !cache.can_prove(pod);
            let siblings = due(state, &own.1, |pod| is_sampled(pod) || is_alike(pod));
            // Many plain siblings whose nodes do come up in samples can trade places, which costs no write.
            if shape.is_plain() && siblings.len() > FEW_PLAIN && offers_a_node_of(state, offer, &siblings) {
                return;
            }
            let Some(spare) = self.spare.checked_sub(siblings.len()) else { return self.spare = 0 };
            self.spare = spare;
            self.nominate(state, out, &own.1, siblings, 0);
        }
        for next in self.unpinned.range(own..).take(NEXT_ATTEMPTS).cloned().collect::<Vec<_>>() {
            let size = state.gang(&next.1).attempt().map_or(0, |attempt| attempt.members().len());
            if size > self.spare.min(AHEAD.saturating_sub(self.awaited.len())) {
                break;
            }
            let members = due(state, &next.1, is_alike);
            if !members.is_empty() {
                self.spare -= members.len();
                self.unpinned.remove(&next);
                self.nominate(state, out, &next.1, members, self.awaited.len());
            }
        }
    }

    /// For a member whose node is not in its sample: nominates that node, so that the member can be turned down and
    /// woken. Returns false if it had better take another node now.
    pub fn ask_again(&mut self, state: &mut ClusterState, out: &mut Outbox, cache: &FilterCache, uid: &Uid) -> bool {
        let Some((key, attempt)) = state.attempt_of(uid).filter(|_| self.is_enabled) else { return false };
        let (key, now) = (key.clone(), state.now());
        if attempt.deadline() < now + TIME_TO_RETURN || state.pod(uid).is_assigned_and(|it| it.misses >= MOST_MISSES) {
            return false;
        }
        state.mark_missed(uid);
        self.prune(state);
        let is_unproved = |pod: &Pod| pod.info.id.uid != *uid && cache.can_prove(pod) && !cache.proves(pod, now);
        let mut members = due(state, &key, is_unproved);
        if members.len() > FEW_PLAIN {
            members.clear();
        }
        members.insert(0, uid.clone());
        self.nominate(state, out, &key, members, 0);
        true
    }

    /// Whether the nominations of the members that are expected next have yet to show.
    pub fn are_on_their_way(&self, state: &ClusterState) -> bool {
        let next = self.awaited.iter().take(AHEAD / 2).filter(|(_, since)| state.now() < *since + NOMINATION_LIFETIME);
        let mut pods = next.filter_map(|(uid, _)| state.find_pod(uid));
        pods.any(|pod| pod.is_assigned_and(Assignment::awaits_filter) && pod.info.nominated.is_none())
    }

    pub fn check(&self, state: &ClusterState) {
        for (serial, key) in &self.unpinned {
            let attempt = state.gang(key).attempt();
            assert_eq!(attempt.map(|attempt| attempt.serial()), Some(*serial), "an attempt of {key} has ended");
        }
    }

    /// `place` is where among the awaited members these are expected.
    fn nominate(&mut self, state: &mut ClusterState, out: &mut Outbox, key: &GangKey, members: Vec<Uid>, place: usize) {
        let now = state.now();
        if let Some(attempt) = state.attempt_mut(key) {
            attempt.last_pinned = now;
        }
        for uid in &members {
            state.mark_nominated(uid);
            let pod = state.pod(uid);
            let node = pod.assigned_node().map(|node| state.ledger().node(node).name.clone());
            out.emit(Effect::Nominate { pod: pod.info.id.clone(), node });
        }
        self.awaited.splice(place..place, members.into_iter().map(|uid| (uid, now)));
    }
}

fn offers_a_node_of(state: &ClusterState, offer: Offer, members: &[Uid]) -> bool {
    let nodes: Set<_> = members.iter().filter_map(|uid| state.pod(uid).assigned_node()).collect();
    offer.nodes(state.ledger()).any(|node| nodes.contains(&node))
}

/// The members of an attempt that suit and can be nominated, in the order in which kube-scheduler will bring them.
fn due(state: &ClusterState, key: &GangKey, suits: impl Fn(&Pod) -> bool) -> Vec<Uid> {
    let is_due = |pod: &Pod| {
        // kube-scheduler's report of a failed bind call would wipe the nomination, and calls would wait for it in vain.
        let is_untold = |it: &Assignment| it.awaits_filter() && !it.nominated && !it.lost_a_call;
        let is_new = pod.info.nominated.is_none() && pod.is_assigned_and(is_untold);
        let kube_scheduler_refused = pod.info.unschedulable && pod.last_refusal.is_none();
        // kube-scheduler would count the nominated siblings on one node and not those on the others, and see a skew.
        is_new && !kube_scheduler_refused && pod.info.shape.spread.is_empty() && suits(pod)
    };
    let mut members: Vec<_> = state.attempt_members(key).map(|(_, pod)| pod).filter(|pod| is_due(pod)).collect();
    members.sort_unstable_by_key(|pod| (pod.info.created, &pod.info.id));
    members.into_iter().map(|pod| pod.info.id.uid.clone()).collect()
}
