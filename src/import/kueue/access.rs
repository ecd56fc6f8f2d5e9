//! Which namespaces may use each ClusterQueue, and which one a namespace's pods go to.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};

use crate::human::some_of;
use crate::import::Plan;
use crate::import::namespaces::{NAME_LABEL, Namespaces};
use crate::import::source::{Note, Source};

/// The LocalQueue of the workloads that name none.
const DEFAULT_LOCAL_QUEUE: &str = "default";

const SELECTOR: &str = "spec.namespaceSelector";

struct Local {
    namespace: String,
    name: String,
    queue: String,
    is_held: bool,
}

/// For each of `queues`, its Queue's `namespaces`.
pub fn read(
    queues: &mut [&mut Source],
    sources: Vec<&mut Source>,
    plan: &mut Plan,
) -> Result<Vec<Option<BTreeSet<String>>>> {
    let mut locals = Vec::new();
    for source in sources {
        let (queue, is_held) = (source.take_name("spec.clusterQueue")?.unwrap_or_default(), is_held(source)?);
        if queues.iter().any(|it| it.name == queue) {
            locals.push(Local { namespace: source.namespace.clone(), name: source.name.clone(), queue, is_held });
        } else {
            source.note("spec.clusterQueue", format_args!("{queue:?} was not found, so this LocalQueue is left out"));
        }
    }
    let mut allowed = Vec::new();
    let mut by_namespace: BTreeMap<&str, Vec<&Local>> = BTreeMap::new();
    for source in queues {
        let own: Vec<&Local> = locals.iter().filter(|local| local.queue == source.name).collect();
        let mut selected = select(source, &own, &plan.namespaces)?;
        if let Some(selected) = &mut selected {
            for local in own.iter().filter(|local| selected.contains(&local.namespace)) {
                by_namespace.entry(&local.namespace).or_default().push(local);
            }
            selected.retain(|name| own.is_empty() || own.iter().any(|it| it.namespace == *name && !it.is_held));
        }
        allowed.push(if is_held(source)? { Some(BTreeSet::new()) } else { selected });
    }
    by_namespace.into_iter().for_each(|(namespace, locals)| label(namespace, &locals, plan));
    Ok(allowed)
}

fn is_held(source: &mut Source) -> Result<bool> {
    const FIELD: &str = "spec.stopPolicy";
    let policy = source.take::<String>(FIELD)?.unwrap_or_default();
    match &*policy {
        "" | "None" => return Ok(false),
        "Hold" => source.note(FIELD, "\"Hold\" is imported by leaving namespaces out of the Queue's"),
        _ => {
            source.note(FIELD, format_args!("{policy:?} has no equal; namespaces are left out, and nothing is evicted"))
        }
    }
    Ok(true)
}

/// The namespaces that the selector admits, of those with a LocalQueue if there are any. `None` for all.
fn select(source: &mut Source, locals: &[&Local], known: &Namespaces) -> Result<Option<BTreeSet<String>>> {
    let labels = source.take(&format!("{SELECTOR}.matchLabels"))?;
    let expressions = source.take(&format!("{SELECTOR}.matchExpressions"))?;
    let written = LabelSelector { match_labels: labels, match_expressions: expressions };
    if !source.has_object(SELECTOR) {
        source.note(SELECTOR, "it is not set, which in Kueue admits no namespace, so the Queue is closed");
        return Ok(Some(BTreeSet::new()));
    }
    let by_label = written.match_labels.iter().flatten().map(|(key, value)| (key, std::slice::from_ref(value)));
    let by_expression = written.match_expressions.iter().flatten();
    let terms: Vec<_> =
        by_label.chain(by_expression.map(|it| (&it.key, it.values.as_deref().unwrap_or(&[])))).collect();
    if locals.is_empty() && terms.is_empty() {
        source.note(SELECTOR, "no LocalQueue was found for it, and its Queue is open to every namespace");
        return Ok(None);
    }
    let selector = Selector::try_from(written.clone()).map_err(|error| source.fault(SELECTOR, error))?;
    let mut candidates: BTreeSet<String> = locals.iter().map(|local| local.namespace.clone()).collect();
    if locals.is_empty() {
        let named = terms.iter().filter(|(key, _)| *key == NAME_LABEL).flat_map(|(_, values)| *values);
        candidates.extend(named.chain(known.names()).cloned());
    }
    let needs_labels = terms.iter().any(|(key, _)| *key != NAME_LABEL);
    let (unsure, sure): (Vec<_>, Vec<_>) = candidates.into_iter().partition(|it| needs_labels && !known.is_known(it));
    let (mut selected, refused): (Vec<_>, Vec<_>) =
        sure.into_iter().partition(|it| selector.matches(&known.labels(it)));
    if !unsure.is_empty() {
        source
            .note(SELECTOR, format_args!("taken to admit {}, since those Namespaces were not read", some_of(&unsure)));
    }
    if !locals.is_empty() && !refused.is_empty() {
        source.note(SELECTOR, format_args!("it keeps out {}, whose LocalQueues are left out", some_of(&refused)));
    }
    if needs_labels || locals.is_empty() {
        source.note(SELECTOR, "a selector has no equal; the Queue lists those found to match now");
    }
    selected.extend(unsure);
    Ok(Some(selected.into_iter().collect()))
}

fn label(namespace: &str, locals: &[&Local], plan: &mut Plan) {
    let queues: BTreeSet<&String> = locals.iter().map(|local| &local.queue).collect();
    let usual = locals.iter().find(|local| queues.len() == 1 || local.name == DEFAULT_LOCAL_QUEUE);
    if let Some(local) = usual {
        plan.namespaces.assign(namespace, &local.queue);
    }
    for local in locals.iter().filter(|local| usual.is_none_or(|usual| usual.queue != local.queue)) {
        let message =
            format!("its namespace has several queues, so its workloads need muster.dev/queue: {}", local.queue);
        plan.notes.push(Note::about(&format!("{} {namespace}/{}", super::LOCAL_QUEUE, local.name), message));
    }
}
