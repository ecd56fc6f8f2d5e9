//! Why a gang has no place, as numbers.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use super::MANY_SHAPES;
use super::oversized::Oversized;
use super::parts::Misfit;
use super::trial::Trial;
use crate::scheduling::fit::{FilterFailure, Space, copies, node_failure};
use crate::scheduling::ledger::NodeId;
use crate::scheduling::model::{Amount, GangKey, PODS, PodRef, Shape, Text, spell};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shortfall {
    pub fit: usize,
    pub needed: usize,
    /// The members that count toward the quorum already, and are not among those needed.
    pub bound: usize,
    pub succeeded: usize,
    /// Every node, by why it does not take the next member. The most common comes first.
    pub nodes: Vec<(FilterFailure, usize)>,
    /// The rule without which the gang would fit, when waiting for room alone would not help.
    pub rule: Option<FilterFailure>,
    /// What the members without a place ask for, of the resource that most nodes are short of.
    pub short: Option<(Text, Amount)>,
    pub oversized: Option<Oversized>,
    /// Whether the nodes that admit the gang would be too small for it even if they were empty.
    pub too_big: bool,
    /// Whether they would be too small even once all finite work had ended.
    pub never_fits: bool,
    /// The node label that the gang must stay within one value of, when that alone stops it.
    pub domain: Option<Text>,
    /// The part or the cap that stops it, when the members alone would fit.
    pub misfit: Option<Misfit>,
    /// A gang whose holds are in the way, when the rest would fit without holds.
    pub held_by: Option<GangKey>,
    /// A terminating pod that has some of what is short.
    pub terminating: Option<PodRef>,
    pub unmodelled: Option<Text>,
}

impl Shortfall {
    fn counting(trial: &Trial) -> Self {
        Self { fit: trial.steps.len(), needed: trial.steps.len() + trial.missing(), ..Self::default() }
    }

    /// Describes a failed trial on the best domain of a gang that would fit across several.
    pub(super) fn of_domain(trial: &Trial, label: &Text) -> Self {
        Self { domain: Some(label.clone()), ..Self::counting(trial) }
    }

    /// Describes a class that a failed trial still wants: one that no node could hold, or else the largest.
    pub(super) fn of(trial: &Trial) -> Self {
        let mut found = Self::counting(trial);
        let wanted: Vec<usize> = trial.largest_first().into_iter().filter(|class| trial.wants(*class)).collect();
        let spare = trial.demand.members.len().saturating_sub(trial.demand.need);
        let is_needed = |class: &usize| wanted.len() == 1 || trial.classes[*class].unplaced.len() > spare;
        let too_large = |class: usize| {
            Some((class, Oversized::of(trial.ledger, &trial.classes[class].sample.pod.shape, trial.demand.budget)?))
        };
        let mut needed = wanted.iter().copied().filter(is_needed).take(MANY_SHAPES);
        let oversized = trial.ledger.meter().as_scan(|| needed.find_map(too_large));
        let Some(&class) = oversized.as_ref().map(|(class, _)| class).or(wanted.first()) else { return found };
        found.oversized = oversized.map(|(_, oversized)| oversized);
        let shape = &trial.classes[class].sample.pod.shape;
        let scarcest = shape.requests.devices().find(|(name, _)| ***name == *trial.ledger.packed_by(shape));
        let missing = trial.missing().min(trial.classes[class].unplaced.len());
        trial.ledger.meter().scan(6 * trial.ledger.size() + 2 * trial.ledger.allocation_count());
        // Per failure: how many nodes, and how many members their resources would take.
        let mut tally: BTreeMap<FilterFailure, (usize, usize)> = BTreeMap::new();
        let (mut when_empty, mut in_the_end, mut without_holds) = (0, 0, 0);
        for (id, node, info) in trial.ledger.nodes().take_while(|_| !trial.is_out_of_budget()) {
            let Some(mut failure) = trial.failure(class, id) else { continue };
            // A node that is out of GPUs is often out of network devices too, and it is GPUs that the gang waits for.
            if let (FilterFailure::Short(named), Some((name, amount))) = (&mut failure, scarcest)
                && named != name
                && trial.space(id).free(name) < amount
            {
                named.clone_from(name);
            }
            if node_failure(shape, info).as_ref() != Some(&failure) {
                let most = if shape.claimed.is_some() { node.room_when_empty(shape) } else { usize::MAX };
                when_empty += most.min(copies(&shape.requests, &info.allocatable));
                in_the_end +=
                    most.min(Space::of(&info.allocatable).less(&node.long_running).copies_of(&shape.requests));
                if most == 0 && failure == FilterFailure::Devices {
                    failure = FilterFailure::NoSuchDevices;
                }
            }
            let mut room = 0;
            match &failure {
                FilterFailure::Short(resource) => without_holds += found.note_obstacles(trial, id, shape, resource),
                FilterFailure::Devices | FilterFailure::AttachLimit => {
                    without_holds += found.note_obstacles(trial, id, shape, PODS)
                }
                FilterFailure::Reserved => room = trial.space(id).copies_of(&shape.requests),
                _ => room = copies(&shape.requests, &node.free),
            }
            let (nodes, members) = tally.entry(failure).or_default();
            *nodes += 1;
            *members += room;
        }
        let wanted = missing + trial.steps.iter().filter(|step| step.class == class).count();
        found.too_big = when_empty < wanted;
        found.never_fits = in_the_end < wanted;
        found.held_by.take_if(|_| without_holds < missing);
        // Nodes kept for other work are not the cause while the gang's own nodes are merely busy.
        let is_cause = |failure: &FilterFailure| found.too_big || *failure > FilterFailure::Unselected;
        let rules = || tally.iter().filter(|(failure, _)| is_cause(failure));
        if rules().map(|(_, (_, room))| room).sum::<usize>() >= missing {
            found.rule = rules().max_by_key(|(_, (_, room))| *room).map(|(failure, _)| failure.clone());
        }
        found.nodes = tally.into_iter().map(|(failure, (nodes, _))| (failure, nodes)).collect();
        found.nodes.sort_by_key(|(_, nodes)| Reverse(*nodes));
        found.short = found.nodes.iter().find_map(|(failure, _)| match failure {
            FilterFailure::Short(name) => Some((name.clone(), trial.lacking(name).max(shape.requests.get(name)))),
            _ => None,
        });
        found.unmodelled.clone_from(&shape.unmodelled);
        found
    }

    /// Notes who is in the way on a full node. Returns how many members it would take without its holds.
    fn note_obstacles(&mut self, trial: &Trial, id: NodeId, shape: &Shape, resource: &str) -> usize {
        let (mut space, mut has_holds) = (trial.space(id), false);
        for allocation in trial.ledger.allocations_on(id) {
            let pod = &allocation.pod;
            if let Some(gang) = allocation.held_for() {
                space.give_back(&pod.shape);
                has_holds = true;
                keep_least(&mut self.held_by, gang);
            } else if pod.terminating && pod.shape.requests.get(resource) > 0 {
                keep_least(&mut self.terminating, &pod.id);
            }
        }
        match (has_holds, &shape.claimed) {
            (false, _) => 0,
            (true, None) => space.copies_of(&shape.requests),
            (true, Some(_)) => space.room_for(shape),
        }
    }
}

/// Picks among equals by name, so that the message does not change with the order of a scan.
fn keep_least<T: Ord + Clone>(least: &mut Option<T>, candidate: &T) {
    if least.as_ref().is_none_or(|least| candidate < least) {
        *least = Some(candidate.clone());
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { fit, needed, bound, succeeded, .. } = self;
        let quorum = bound + succeeded + needed;
        match (bound, succeeded) {
            (0, 0) => write!(f, "{fit} of {needed} members fit")?,
            (_, 0) => write!(f, "{bound} of {quorum} members are bound, and {fit} of {needed} more fit")?,
            _ => write!(
                f,
                "{bound} of {quorum} members are bound, {succeeded} succeeded, and {fit} of {needed} more fit"
            )?,
        }
        if let Some(misfit) = &self.misfit {
            write!(f, "; {misfit}")?;
            if self.nodes.is_empty() {
                return Ok(());
            }
        } else if let Some(label) = &self.domain {
            return write!(f, " within one value of the node label {label}");
        }
        match (&self.rule, &self.oversized, &self.short) {
            (None, Some(oversized), _) => write!(f, "; {oversized}")?,
            (None, None, Some((name, amount))) => write!(f, "; short {} {name}", spell(name, *amount))?,
            _ => {}
        }
        if self.nodes.is_empty() {
            write!(f, "; the cluster has no nodes")?;
        }
        // When full nodes are all that there is to say, their number would only change with every node that joins.
        let all_full = self.rule.is_none() && matches!(self.nodes[..], [(FilterFailure::Short(_), _)]);
        for (index, (failure, nodes)) in self.nodes.iter().enumerate().filter(|_| !all_full) {
            match (index, nodes) {
                (0, 1) => write!(f, "; 1 node {failure}")?,
                (0, _) => write!(f, "; {nodes} nodes {failure}")?,
                _ => write!(f, ", {nodes} {failure}")?,
            }
        }
        if let Some(pod) = &self.terminating {
            write!(f, "; pod {pod} is still terminating")?;
        }
        if let Some(what) = &self.unmodelled {
            write!(f, "; kube-scheduler alone checks {what}")?;
        }
        Ok(())
    }
}
