//! Nodes that are avoided for a while: by all pods, once the kubelet has rejected one for want of room or devices, and
//! by one gang, where it keeps failing.

use std::collections::BTreeMap;

use chrono::TimeDelta;

use super::{Change, ClusterState, Gang};
use crate::scheduling::ledger::NodeId;
use crate::scheduling::messages::Effect;
use crate::scheduling::model::{GangKey, PodPhase, Set, Text, Time, Uid};
use crate::scheduling::outbox::{Outbox, Timer};
use crate::scheduling::reason::Reason;

/// How long a node is avoided after a rejection. That doubles with each further one.
const FIRST: TimeDelta = TimeDelta::minutes(1);
const LONGEST: TimeDelta = TimeDelta::minutes(16);
/// How long after that its rejections are remembered.
const PROBATION: TimeDelta = TimeDelta::minutes(10);
/// A gang shuns a node on which its first member to fail was this often, each time within [`SHUNNED`] of the last.
const FAILURES: u32 = 2;
const SHUNNED: TimeDelta = TimeDelta::hours(1);

#[derive(Default)]
pub struct Rejections(BTreeMap<Text, Strikes>);

/// The nodes on which one gang has failed.
#[derive(Default)]
pub struct Failures(BTreeMap<Text, Strikes>);

#[derive(Default)]
struct Strikes {
    count: u32,
    until: Time,
}

impl ClusterState {
    /// The nodes that the gang uses only if it fits nowhere else.
    pub(super) fn shunned_by(&self, gang: &Gang) -> Set<NodeId> {
        let shunned = gang.run.failures.0.iter().filter(|(_, it)| it.count >= FAILURES && self.now < it.until);
        shunned.filter_map(|(node, _)| self.ledger.find(node)).collect()
    }

    /// For a pod that has just been seen to fail, before its gang has heard. `at` is when it did, as far as is known.
    pub(super) fn note_failure(&mut self, out: &mut Outbox, uid: &Uid, at: Time) {
        let pod = self.pod(uid);
        let (info, key) = (pod.info.clone(), pod.gang().cloned());
        // A pod that came with its node says nothing about that node.
        let was_placed = pod.ours && (info.stamp.is_some() || info.bound_ungrouped);
        let Some(node) = info.node.as_ref().filter(|_| was_placed && info.phase == PodPhase::Failed) else { return };
        let message = match info.exit.as_ref().and_then(|exit| exit.rejection.as_ref()) {
            Some(reason) => self.avoid(out, node, reason, at),
            None if info.terminating || pod.removal.is_some() || at < self.now => None,
            None => key.as_ref().and_then(|key| self.blame(key, node)),
        };
        match (message, key) {
            (Some(message), Some(key)) => self.notify(out, &key, Reason::NODE_AVOIDED, message),
            (Some(message), None) => {
                out.emit(Effect::Warn { pod: info.id.clone(), reason: Reason::NodeAvoided(message.into()) })
            }
            (None, _) => {}
        }
    }

    /// Ends the avoidance of the nodes whose time is up.
    pub fn review_avoided_nodes(&mut self, out: &mut Outbox) {
        let now = self.now;
        let over = self.rejections.0.iter().filter(|(_, it)| it.until <= now).map(|(node, _)| node.clone());
        over.collect::<Vec<_>>().iter().for_each(|node| self.set_avoided(out, node, None));
        self.rejections.0.retain(|_, it| now < it.until + PROBATION);
        let next = self.rejections.0.values().map(|it| if now < it.until { it.until } else { it.until + PROBATION });
        out.set_timer(Timer::Avoidance, next.min());
    }

    /// Members that are rejected together count once.
    fn avoid(&mut self, out: &mut Outbox, node: &Text, reason: &Text, at: Time) -> Option<String> {
        let strikes = self.rejections.0.entry(node.clone()).or_default();
        let length = (FIRST * (1 << strikes.count.min(8))).min(LONGEST);
        let is_new = strikes.until <= self.now && self.now < at + length;
        if is_new {
            *strikes = Strikes { count: strikes.count + 1, until: at + length };
            self.set_avoided(out, node, Some(format!("the kubelet rejected a pod with {reason}").into()));
        }
        self.review_avoided_nodes(out);
        let minutes = length.num_minutes();
        is_new.then(|| format!("node {node} is avoided for {minutes}m: its kubelet rejected a pod with {reason}"))
    }

    /// Only the first member to fail counts, since the others fail for lack of it.
    fn blame(&mut self, key: &GangKey, node: &Text) -> Option<String> {
        let now = self.now;
        let run = Some(&mut self.gangs.get_mut(key)?.run).filter(|run| run.loss.is_none())?;
        run.failures.0.retain(|_, it| now < it.until);
        let strikes = run.failures.0.entry(node.clone()).or_default();
        *strikes = Strikes { count: strikes.count + 1, until: now + SHUNNED };
        (strikes.count == FAILURES).then(|| {
            format!("node {node} is avoided for 1h, unless the gang fits nowhere else: {FAILURES} times, the first member to fail was there")
        })
    }

    fn set_avoided(&mut self, out: &mut Outbox, name: &Text, why: Option<Text>) {
        if let Some(node) = self.ledger.set_avoided(name, why) {
            self.changes.push(Change::NodeChanged(node));
            self.replan_holders_of(out, node);
        }
    }
}
