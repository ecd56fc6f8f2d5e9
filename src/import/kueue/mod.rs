//! Kueue's objects. A Cohort becomes the parent of its ClusterQueues' Queues, and LocalQueues say who may use those.

mod access;
mod quota;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::Plan;
use super::draft::{DEFAULT, Draft};
use super::namespaces::Labels;
use super::source::{Note, Source};
use crate::api::flavor::FlavorSpec;
use crate::k8s::syntax::{is_label_key, is_label_value};
use quota::Node;

pub const RESOURCE_FLAVOR: &str = "ResourceFlavor";
pub const COHORT: &str = "Cohort";
pub const CLUSTER_QUEUE: &str = "ClusterQueue";
pub const LOCAL_QUEUE: &str = "LocalQueue";

pub fn read(mut sources: Vec<&mut Source>, plan: &mut Plan) -> Result<()> {
    let mut of_kind = |kind: &str| sources.extract_if(.., |it| it.kind == kind).collect::<Vec<_>>();
    let [flavors, cohorts, mut queues, local] = [RESOURCE_FLAVOR, COHORT, CLUSTER_QUEUE, LOCAL_QUEUE].map(&mut of_kind);
    let flavors = flavors.into_iter().map(flavor).collect::<Result<BTreeMap<_, _>>>()?;

    let mut nodes = Vec::new();
    let allowed = access::read(&mut queues, local, plan)?;
    for (source, namespaces) in queues.into_iter().zip(allowed) {
        let mut node = node(source, ["spec.cohortName", "spec.cohort"])?;
        policies(source, node.draft.parent.is_some())?;
        node.draft.namespaces = namespaces;
        nodes.push(node);
    }
    for source in cohorts {
        nodes.push(node(source, ["spec.parentName", "spec.parent"])?);
    }
    name_cohorts(&mut nodes, &mut plan.notes);
    plan.queues.extend(quota::settle(nodes, &flavors, &mut plan.notes));
    let labelled = flavors.into_iter().filter(|(_, labels)| !labels.is_empty());
    plan.flavors.extend(labelled.map(|(name, node_labels)| (name, FlavorSpec { node_labels })));
    Ok(())
}

fn flavor(source: &mut Source) -> Result<(String, Labels)> {
    let labels: Labels = source.take("spec.nodeLabels")?.unwrap_or_default();
    let is_label = |key: &str, value: &str| is_label_key(key) && (value.is_empty() || is_label_value(value));
    if let Some((key, value)) = labels.iter().find(|(key, value)| !is_label(key, value)) {
        return Err(source.fault("spec.nodeLabels", format_args!("{key:?}: {value:?} is not a label")));
    }
    source.expect("spec.tolerations", Vec::<String>::new(), "pods need their own tolerations")?;
    source.expect("spec.nodeTaints", Vec::<String>::new(), "only the taints that nodes have count")?;
    source.expect("spec.topologyName", "", "gangs ask with muster.dev/require-topology or prefer-topology")?;
    Ok((source.name.clone(), labels))
}

/// The field for its cohort has had two names.
fn node(source: &mut Source, [newer, older]: [&str; 2]) -> Result<Node> {
    let mut draft = Draft::of(source);
    draft.parent = match source.take_name(newer)? {
        None => source.take_name(older)?,
        name => name,
    };
    if let Some(weight) = source.take_quantity("spec.fairSharing.weight")? {
        draft.weight = weight.times(1_000_000).millis() as f64 / 1e9;
    }
    let own = quota::read(source, draft.parent.is_some())?;
    Ok(Node { draft, own, is_cohort: source.kind == COHORT })
}

fn policies(source: &mut Source, has_cohort: bool) -> Result<()> {
    let preemptions = [
        ("withinClusterQueue", "LowerPriority", true, "a gang evicts lower priorities in its own queue"),
        ("reclaimWithinCohort", "Any", has_cohort, "a guarantee is reclaimed from borrowers of any priority"),
        ("borrowWithinCohort.policy", "LowerPriority", has_cohort, "a gang evicts borrowers of lower priority"),
    ];
    for (field, ours, applies, instead) in preemptions {
        let field = format!("spec.preemption.{field}");
        match source.take::<String>(&field)? {
            _ if !applies => {}
            None => source.note(&field, format_args!("its default, \"Never\", has no equal; {instead}")),
            Some(theirs) if theirs != ours => source.note(&field, format_args!("{theirs:?} has no equal; {instead}")),
            Some(_) => {}
        }
    }
    source.expect(
        "spec.queueingStrategy",
        "BestEffortFIFO",
        "later gangs start where they do not delay a blocked one",
    )?;
    source.expect(
        "spec.flavorFungibility.whenCanBorrow",
        "TryNextFlavor",
        "a flavor with guaranteed room goes first",
    )?;
    source.expect("spec.flavorFungibility.whenCanPreempt", "TryNextFlavor", "a flavor with free room goes first")?;
    source.expect("spec.admissionScope.admissionMode", "NoAdmissionFairSharing", "the nearest is usageHalfLife")
}

/// Adds the cohorts that exist only by being named, and renames those whose names are taken.
fn name_cohorts(nodes: &mut Vec<Node>, notes: &mut Vec<Note>) {
    let mut cohorts: BTreeSet<String> =
        nodes.iter().filter(|it| it.is_cohort).map(|it| it.draft.name.clone()).collect();
    let named = nodes.iter().filter_map(|node| Some((node.draft.parent.as_ref()?, &node.draft.origin)));
    let implied = named.filter(|(name, _)| cohorts.insert((*name).clone()));
    let implied: Vec<_> = implied.map(|(name, origin)| Draft::new(name, &format!("{COHORT} {name}"), origin)).collect();
    nodes.extend(implied.into_iter().map(|draft| Node { draft, own: BTreeMap::new(), is_cohort: true }));

    let mut taken: BTreeSet<String> = nodes.iter().filter(|it| !it.is_cohort).map(|it| it.draft.name.clone()).collect();
    taken.insert(DEFAULT.to_owned());
    let mut renamed = BTreeMap::new();
    for Node { draft, .. } in nodes.iter_mut().filter(|it| it.is_cohort) {
        let old = draft.name.clone();
        while taken.contains(&draft.name) || draft.name != old && cohorts.contains(&draft.name) {
            draft.name += "-cohort";
        }
        if draft.name != old {
            notes.push(Note::about(&draft.title, format!("its Queue is {}, since the name is taken", draft.name)));
            taken.insert(draft.name.clone());
            renamed.insert(old, draft.name.clone());
        }
    }
    for parent in nodes.iter_mut().filter_map(|node| node.draft.parent.as_mut()) {
        *parent = renamed.get(parent).unwrap_or(parent).clone();
    }
}
