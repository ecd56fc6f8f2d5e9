//! The queue name and the hints on any object, and the `muster.dev/` keys there that have no effect.

use super::forms::yunikorn;
use super::hints::{check_hint, hold};
use super::meta::Meta;
use crate::api::limits::{NAME, brief};
use crate::api::names::{self, HINTS};
use crate::scheduling::model::{DEFAULT_QUEUE, Directives, QueueName, Shared, Text};

const PREFIX: &str = "muster.dev/";
/// An object gets no more warnings than this.
const MOST_IGNORED: usize = 5;
/// The hints that say where a gang must not go.
const CONFINING: [&str; 3] = [names::REQUIRE_TOPOLOGY, names::ROLE_TOPOLOGY, names::MAX_DOMAINS];
const LABELS: [&str; 8] = [
    names::QUEUE,
    names::ROLE,
    names::IMPLICIT,
    names::MANAGED,
    names::PRIORITY_CLASS,
    names::WORKLOAD_KIND,
    names::WORKLOAD,
    names::HYPERQUEUE_SERVICE,
];
/// Beside the hints.
const ANNOTATIONS: [&str; 17] = [
    names::HOLD,
    names::GANG,
    names::QUEUE,
    names::MIN_MEMBER,
    names::OUTCOME,
    names::WAKE,
    names::ATTEMPT,
    names::ADMITTED,
    names::CHARGED_TO,
    names::EVICTED,
    names::AUTOSCALER_MARKS,
    names::REQUEST,
    names::USER,
    names::INDEX,
    names::REPLICA_ATTEMPT,
    names::RECORD,
    names::DIGEST,
];

/// Absent for the usual object, which has none.
pub fn directives(meta: &Meta) -> Option<Shared<Directives>> {
    // Volcano writes `default` where its user wrote nothing.
    let of_volcano = || meta.annotations.get(names::VOLCANO_QUEUE).filter(|name| *name != DEFAULT_QUEUE);
    let optional =
        || meta.labels.get(names::KUEUE_QUEUE).or_else(|| meta.labels.get(names::KAI_QUEUE)).or_else(of_volcano);
    let optional = || optional().or_else(|| yunikorn::queue(meta));
    let named = queue_name(meta).map(|name| (name, false)).or_else(|| optional().map(|name| (name, true)));
    let mut found = Directives { ignored: ignored_keys(meta), ..Directives::default() };
    match named.map(|(name, is_optional)| NAME.check("the queue name", name.len()).map(|()| (name, is_optional))) {
        Some(Ok((name, is_optional))) => found.queue = Some(QueueName { name: name.into(), is_optional }),
        Some(Err(fault)) => found.ignored.push(fault.into()),
        None => {}
    }
    for (key, text) in HINTS.into_iter().filter_map(|key| Some((key, meta.annotations.get(key)?))) {
        match check_hint(key, text) {
            Ok(()) => drop(found.hints.insert(key, text.into())),
            Err(fault) => {
                let fault = Text::from(format!("{key}: {fault}"));
                if found.fault.is_none() && CONFINING.contains(&key) {
                    found.fault = Some(fault.clone());
                }
                found.ignored.push(fault);
            }
        }
    }
    match hold(meta.annotations.get(names::HOLD)) {
        Ok(holds) => found.holds = holds,
        Err(fault) => found.ignored.push(format!("{}: {fault}", names::HOLD).into()),
    }
    if let Some(text) = meta.annotations.get(names::GANG).filter(|_| switch(meta).is_none()) {
        found.ignored.push(brief(format!("{}: {text:?} is neither \"true\" nor \"false\"", names::GANG)).into());
    }
    (found != Directives::default()).then(|| Shared::new(found))
}

/// Whether gangs are derived from owners, if the object says.
pub fn switch(meta: &Meta) -> Option<bool> {
    meta.annotations.get(names::GANG)?.trim().parse().ok()
}

/// [`directives`] of metadata that has been parsed already.
pub fn directives_in(metadata: &impl serde::Serialize) -> Option<Shared<Directives>> {
    directives(&serde_json::from_str(&serde_json::to_string(metadata).ok()?).ok()?)
}

/// From Muster's own label or annotation.
pub fn queue_name<'m>(meta: &'m Meta) -> Option<&'m str> {
    meta.labels.get(names::QUEUE).or_else(|| meta.annotations.get(names::QUEUE))
}

/// A sentence for each `muster.dev/` key that Muster does not know, or does not read where it is.
pub fn ignored_keys(meta: &Meta) -> Vec<Text> {
    let annotations = || ANNOTATIONS.into_iter().chain(HINTS);
    let of_labels = meta.labels.0.iter().map(|(key, _)| (&**key, true));
    let keys = of_labels.chain(meta.annotations.0.iter().map(|(key, _)| (&**key, false)));
    let faults = keys.filter(|(key, _)| key.starts_with(PREFIX)).filter_map(|(key, is_label)| {
        match (is_label, LABELS.contains(&key), annotations().any(|known| known == key)) {
            (true, true, _) | (false, _, true) => None,
            (true, _, true) => Some(format!("the label {key} has no effect: make it an annotation")),
            (false, true, _) => Some(format!("the annotation {key} has no effect: make it a label")),
            _ => {
                let likeness = |known: &&str| strsim::jaro(&key[PREFIX.len()..].to_lowercase(), &known[PREFIX.len()..]);
                let nearest = LABELS
                    .into_iter()
                    .chain(annotations())
                    .max_by(|one, other| likeness(one).total_cmp(&likeness(other)));
                let guess =
                    nearest.filter(|known| likeness(known) > 0.8).map(|known| format!("; did you mean {known}?"));
                Some(format!("{key} has no effect: Muster has no such key{}", guess.unwrap_or_default()))
            }
        }
    });
    let both = meta.labels.get(names::QUEUE).zip(meta.annotations.get(names::QUEUE));
    let overruled = both.filter(|(label, annotation)| label != annotation).map(|(label, annotation)| {
        format!("the annotation {}: {annotation} has no effect, as the label says {label}", names::QUEUE)
    });
    faults.chain(overruled).take(MOST_IGNORED).map(|fault| brief(fault).into()).collect()
}
