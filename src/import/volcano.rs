//! Volcano's Queues.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Plan;
use super::draft::Draft;
use super::source::{Amounts, Note, Source};
use crate::api::quantity::Quantity;
use crate::json::text;
use crate::scheduling::model::{CPU, MEMORY};

/// The queue that Volcano puts above all others.
const ROOT: &str = "root";

/// On a Namespace: the queue of the PodGroups that name none.
const NAMESPACE_QUEUE: &str = "scheduling.volcano.sh/queue-name";

pub fn read(sources: Vec<&mut Source>, plan: &mut Plan) -> Result<()> {
    let mut drafts = sources.into_iter().map(queue).collect::<Result<Vec<_>>>()?;
    // Without a limit, the root stands for the cluster and needs no Queue.
    drafts.retain(|draft| draft.name != ROOT || !draft.total.limit.is_empty());
    let root = drafts.iter().any(|draft| draft.name == ROOT).then(|| ROOT.to_owned());
    for draft in drafts.iter_mut().filter(|draft| draft.name != ROOT) {
        draft.parent = draft.parent.take().filter(|parent| parent != ROOT).or(root.clone());
    }
    for (namespace, queue) in plan.namespaces.annotated(NAMESPACE_QUEUE) {
        if drafts.iter().any(|draft| draft.name == queue) {
            plan.namespaces.assign(&namespace, &queue);
        } else {
            let message = format!("it gets no label, since its queue {queue:?} was not found");
            plan.notes.push(Note::about(&format!("Namespace {namespace}"), message));
        }
    }
    plan.queues.extend(drafts);
    Ok(())
}

fn queue(source: &mut Source) -> Result<Draft> {
    let mut draft = Draft::of(source);
    draft.parent = source.take_name("spec.parent")?;
    draft.weight = source.take::<u32>("spec.weight")?.unwrap_or(1).max(1).into();
    let mut limit = amounts(source, "spec.capability")?;
    // For these two, Volcano takes 0 as not set.
    limit.retain(|name, most| *most != Quantity::default() || ![CPU, MEMORY].contains(&&**name));
    let (mut guaranteed, reserved) = (amounts(source, "spec.deserved")?, amounts(source, "spec.guarantee.resource")?);
    if source.name == ROOT {
        // Volcano replaces them with the sums of its children's, which is what a parent has here.
        guaranteed.clear();
    } else {
        if !reserved.is_empty() {
            source
                .note("spec.guarantee", "keeping it idle has no equal; it is guaranteed, and lent until it is needed");
        }
        for (name, amount) in reserved {
            guaranteed.entry(name).and_modify(|deserved| *deserved = amount.max(*deserved)).or_insert(amount);
        }
        if guaranteed.is_empty() && draft.weight != 1.0 {
            source.note("spec.weight", "here it shares out idle room, and only what is guaranteed is reclaimed");
        }
        source.expect("spec.reclaimable", true, "what a queue has borrowed can always be reclaimed")?;
    }
    for (name, amount) in &mut guaranteed {
        if let Some(most) = limit.get(name).filter(|most| *most < amount) {
            source.note(
                "spec.capability",
                format_args!("{name} is guaranteed only up to this, {most}, and not {amount}"),
            );
            *amount = *most;
        }
    }
    (draft.total.guaranteed, draft.total.limit) = (guaranteed, limit);
    if matches!(text(&source.status["state"]), "Closed" | "Closing") {
        draft.namespaces = Some(BTreeSet::new());
    }
    source.take::<bool>("spec.reclaimable")?;
    source.expect("spec.priority", 0, "gangs have priorities, and queues do not")?;
    source.expect("spec.dequeueStrategy", "traverse", "later gangs start where they do not delay a blocked one")?;
    for key in ["volcano.sh/hierarchy", "volcano.sh/hierarchy-weights"] {
        if let Some(value) = source.annotations.get(key).cloned() {
            source.note(
                &format!("metadata.annotations[{key}]"),
                format_args!("{value} is not read; set parent and weight"),
            );
        }
    }
    Ok(draft)
}

/// With DRA devices under the names that they have here.
fn amounts(source: &mut Source, field: &str) -> Result<Amounts> {
    let mut amounts = Amounts::new();
    for (name, amount) in source.take_amounts(field)? {
        if name.contains(".deviceclass/") {
            source.note(&format!("{field}[{name}]"), format_args!("{amount} has no equal; devices count whole"));
        } else if let Some(class) = name.strip_prefix("deviceclass/") {
            amounts.insert(format!("deviceclass.resource.kubernetes.io/{class}"), amount);
        } else {
            amounts.insert(name, amount);
        }
    }
    Ok(amounts)
}
