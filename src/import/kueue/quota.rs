//! Kueue's quotas as guarantees and limits.
//!
//! In Kueue all use comes out of somebody's `nominalQuota`, and what is not listed is forbidden. Here a queue may take
//! whatever is idle, and what is not listed is unlimited. So the top of each tree gets a limit, and so does what is not listed.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use crate::api::limits::QUEUE_DEPTH;
use crate::api::quantity::Quantity;
use crate::human::some_of;
use crate::import::draft::Draft;
use crate::import::namespaces::Labels;
use crate::import::source::{Note, Source};
use crate::scheduling::model::is_device;

#[derive(Clone, Copy, Default)]
pub struct Share {
    nominal: Quantity,
    /// Absent for as much as its cohort has.
    borrowing: Option<Quantity>,
}

/// By resource, and then by flavor.
pub type Shares = BTreeMap<String, BTreeMap<String, Share>>;

/// A ClusterQueue or a Cohort.
pub struct Node {
    pub draft: Draft,
    pub own: Shares,
    pub is_cohort: bool,
}

pub fn read(source: &mut Source, has_cohort: bool) -> Result<Shares> {
    let mut shares = Shares::new();
    for group in source.items("spec.resourceGroups")? {
        // Each flavor repeats them.
        source.take::<Vec<String>>(&format!("{group}.coveredResources"))?;
        let flavors = source.items(&format!("{group}.flavors"))?;
        if flavors.len() > 1 && source.kind == super::CLUSTER_QUEUE {
            source.note(&format!("{group}.flavors"), "their order has no equal; pods can prefer nodes by affinity");
        }
        for field in flavors {
            let flavor =
                source.take_name(&format!("{field}.name"))?.ok_or_else(|| source.fault(&field, "it has no name"))?;
            for field in source.items(&format!("{field}.resources"))? {
                let name = source.take::<String>(&format!("{field}.name"))?;
                let name = name.filter(|it| !it.is_empty()).ok_or_else(|| source.fault(&field, "it has no name"))?;
                let share = share(source, &field, has_cohort)?;
                if shares.entry(name.clone()).or_default().insert(flavor.clone(), share).is_some() {
                    return Err(source.fault(&field, format_args!("{name} of {flavor} is listed twice")));
                }
            }
        }
    }
    if shares.is_empty() && source.kind == super::CLUSTER_QUEUE {
        source.note("spec.resourceGroups", "it has no quota, and here what a Queue does not list is unlimited");
    }
    Ok(shares)
}

fn share(source: &mut Source, field: &str, has_cohort: bool) -> Result<Share> {
    let [nominal, borrowing, lending] =
        ["nominalQuota", "borrowingLimit", "lendingLimit"].map(|it| format!("{field}.{it}"));
    let nominal = source.take_quantity(&nominal)?.ok_or_else(|| source.fault(field, "it has no nominalQuota"))?;
    let share = Share { nominal, borrowing: source.take_quantity(&borrowing)? };
    if !has_cohort && share.borrowing.is_some_and(|most| most != Quantity::default()) {
        source.note(&borrowing, "it is left out, since there is no cohort to borrow from");
    }
    if let Some(most) = source.take_quantity(&lending)?.filter(|most| *most < nominal || source.kind == super::COHORT) {
        source.note(&lending, format_args!("{most} has no equal; all that is idle is lent"));
    }
    Ok(share)
}

/// `flavors` has the node labels of each ResourceFlavor that was found.
pub fn settle(nodes: Vec<Node>, flavors: &BTreeMap<String, Labels>, notes: &mut Vec<Note>) -> Vec<Draft> {
    let index: BTreeMap<&str, usize> = nodes.iter().enumerate().map(|(at, node)| (&*node.draft.name, at)).collect();
    let mut subtrees: Vec<Shares> = nodes.iter().map(|node| node.own.clone()).collect();
    // For each cohort, the resources that every ClusterQueue below it lists.
    let mut common: BTreeMap<usize, BTreeSet<String>> = BTreeMap::new();
    let mut site = Site { flavors, providers: BTreeMap::new() };
    for node in &nodes {
        let parent = |node: &Node| index.get(node.draft.parent.as_deref()?).copied();
        // A cycle is refused later.
        for above in std::iter::successors(parent(node), |at| parent(&nodes[*at])).take(QUEUE_DEPTH.most) {
            for (resource, shares) in &node.own {
                for (flavor, share) in shares {
                    let sum = subtrees[above].entry(resource.clone()).or_default().entry(flavor.clone()).or_default();
                    sum.nominal = sum.nominal + share.nominal;
                }
            }
            if !node.is_cohort {
                let listed = common.entry(above).or_insert_with(|| node.own.keys().cloned().collect());
                listed.retain(|resource| node.own.contains_key(resource));
            }
        }
        for (resource, shares) in &node.own {
            site.providers.entry(resource.clone()).or_default().extend(shares.keys().cloned());
        }
    }
    let used: BTreeSet<&String> = site.providers.values().flatten().collect();
    for missing in used.into_iter().filter(|flavor| !flavors.contains_key(*flavor)) {
        let message = "it was not found, so its quotas count toward the totals only".to_owned();
        notes.push(Note::about(&format!("{} {missing}", super::RESOURCE_FLAVOR), message));
    }
    let drafts = nodes.into_iter().zip(subtrees).enumerate().map(|(at, (mut node, subtree))| {
        site.fill(&mut node, &subtree, common.get(&at), notes);
        node.draft
    });
    drafts.collect()
}

struct Site<'a> {
    flavors: &'a BTreeMap<String, Labels>,
    /// By resource, the flavors in which anybody has it.
    providers: BTreeMap<String, BTreeSet<String>>,
}

impl Site<'_> {
    /// Absent for a flavor that has every node.
    fn labels(&self, flavor: &str) -> Option<&Labels> {
        self.flavors.get(flavor).filter(|labels| !labels.is_empty())
    }

    fn fill(&self, node: &mut Node, subtree: &Shares, common: Option<&BTreeSet<String>>, notes: &mut Vec<Note>) {
        let (draft, zero) = (&mut node.draft, Quantity::default());
        let (mut merged, mut unlimited) = (Vec::new(), Vec::new());
        for (resource, shares) in subtree {
            // A limit would also hold the queues below that do not count this resource.
            let is_limited = is_device(resource) || common.is_none_or(|listed| listed.contains(resource));
            let (mut guaranteed, mut limit) = (zero, Some(zero));
            for (flavor, share) in shares {
                let borrowing = if draft.parent.is_some() { share.borrowing } else { Some(zero) };
                let most = borrowing.filter(|_| is_limited).map(|more| share.nominal + more);
                (guaranteed, limit) = (guaranteed + share.nominal, limit.zip(most).map(|(sum, most)| sum + most));
                if self.labels(flavor).is_some() {
                    let quota = draft.flavors.entry(flavor.clone()).or_default();
                    quota.guaranteed.insert(resource.clone(), share.nominal);
                    quota.limit.extend(most.map(|most| (resource.clone(), most)));
                }
            }
            // The total also holds on the nodes that are of no Flavor.
            draft.total.limit.extend(limit.map(|most| (resource.clone(), most)));
            if shares.keys().any(|flavor| self.labels(flavor).is_none()) {
                draft.total.guaranteed.insert(resource.clone(), guaranteed);
                merged.extend((shares.len() > 1).then(|| resource.clone()));
            }
            unlimited.extend((!is_limited).then(|| resource.clone()));
            for flavor in self.flavors.keys().filter(|it| !node.is_cohort && self.is_forbidden(it, resource, shares)) {
                draft.flavors.entry(flavor.clone()).or_default().limit.insert(resource.clone(), zero);
            }
        }
        if !node.is_cohort {
            let unlisted = self.providers.keys().filter(|it| is_device(it) && !subtree.contains_key(*it));
            draft.total.limit.extend(unlisted.map(|resource| (resource.clone(), zero)));
        }
        for (resources, what) in [
            (merged, "a flavor without nodeLabels is not told from the others, and adds to the totals"),
            (unlimited, "the cohort gets no limit, since not every ClusterQueue in it has a quota"),
        ] {
            if !resources.is_empty() {
                notes.push(Note::about(&draft.title, format!("for {}, {what}", some_of(&resources))));
            }
        }
    }

    /// Use is charged to every Flavor that has the node, so a limit of 0 must spare the nodes of those that are `listed`.
    /// A flavor of other resources, such as a GPU model beside spot CPUs, is closed only if its labels rule those out.
    fn is_forbidden(&self, flavor: &str, resource: &str, listed: &BTreeMap<String, Share>) -> bool {
        let Some(own) = self.labels(flavor) else { return false };
        let is_within = |one: &Labels, other: &Labels| one.iter().all(|(key, value)| other.get(key) == Some(value));
        let is_apart = |other: &Labels| {
            let conflicts = own.iter().any(|(key, value)| other.get(key).is_some_and(|theirs| theirs != value));
            conflicts || self.providers[resource].contains(flavor) && !is_within(own, other) && !is_within(other, own)
        };
        listed.keys().all(|other| self.labels(other).is_some_and(is_apart))
    }
}
