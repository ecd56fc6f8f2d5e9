//! The queue label and the hints: checking them where they are written, and reading them into a gang's spec.

use super::directives::queue_name;
use super::meta::Meta;
use super::parts::apply_role_topology;
use crate::api::limits::{self, HINT, NAME, TOPOLOGY_LEVELS, brief};
use crate::api::{duration, names};
use crate::k8s::syntax::is_label_key;
use crate::scheduling::model::{Extras, GangSpec, Text};

/// What passes from a declaration to the PodGroup made from it. Kueue's queue label travels among the hints.
pub fn extras(meta: &Meta) -> Result<Extras, String> {
    for (key, name) in [(names::QUEUE, queue_name(meta)), (names::KUEUE_QUEUE, meta.labels.get(names::KUEUE_QUEUE))] {
        NAME.check(key, name.map_or(0, str::len))?;
    }
    hold(meta.annotations.get(names::HOLD)).map_err(|fault| format!("{}: {fault}", names::HOLD))?;
    let mut extras = Extras { queue: queue_name(meta).map(Text::from), ..Extras::default() };
    for (key, text) in names::HINTS.into_iter().filter_map(|key| Some((key, meta.annotations.find(key)?))) {
        check_hint(key, text).map_err(|fault| format!("{key}: {fault}"))?;
        extras.hints.insert(key, text.into());
    }
    extras.hints.extend(meta.labels.get(names::KUEUE_QUEUE).map(|name| (names::KUEUE_QUEUE, name.into())));
    Ok(extras)
}

/// The value of [`names::HOLD`]. It is not copied to a PodGroup that Muster makes, so one that a user puts there stays.
pub fn hold(text: Option<&str>) -> Result<bool, String> {
    let Some(text) = text.map(str::trim).filter(|text| !text.is_empty()) else { return Ok(false) };
    text.parse().map_err(|_| brief(format!("{text:?} is neither \"true\" nor \"false\"")))
}

/// What is wrong with the value of one of [`names::HINTS`].
pub fn check_hint(key: &str, text: &str) -> Result<(), String> {
    read_hint(&mut GangSpec::quorum_of(1), key, text).map_err(brief)
}

pub fn with_extras(mut spec: GangSpec, extras: &Extras) -> Result<GangSpec, String> {
    for (key, text) in &extras.hints {
        read_hint(&mut spec, key, text).map_err(|fault| brief(format!("{key}: {fault}")))?;
    }
    NAME.check(names::QUEUE, extras.queue.as_deref().map_or(0, str::len))?;
    if extras.queue.is_some() {
        spec.queue = extras.queue.clone();
        spec.queue_is_optional = false;
    }
    Ok(spec)
}

fn read_hint(spec: &mut GangSpec, key: &str, text: &str) -> Result<(), String> {
    if key == names::PREFER_TOPOLOGY || key == names::MAX_DOMAINS {
        TOPOLOGY_LEVELS.admit(text.split(',').count())?;
    }
    HINT.admit(text.len())?;
    match (key, text.trim()) {
        (names::MAX_RUNTIME, _) => {
            let length = duration::parse_delta(text).map_err(|error| error.to_string())?;
            spec.max_runtime = Some(limits::runtime(length));
        }
        // A blank hint, as a template may leave, counts as absent.
        (_, "") => {}
        (names::KUEUE_QUEUE, name) => {
            spec.queue = Some(name.into());
            spec.queue_is_optional = true;
        }
        (names::LATER_MEMBERS_TIMEOUT, text) => spec.later_members_timeout = super::later_members::timeout(text)?,
        (names::RUN_IN_GAPS, word) => {
            spec.runs_in_gaps = word.parse().map_err(|_| format!("{text:?} is neither \"true\" nor \"false\""))?;
        }
        (names::HOLD, _) => spec.is_held = hold(Some(text))?,
        (names::ON_MEMBER_LOSS, "Release") => spec.release_when_broken = true,
        (names::ON_MEMBER_LOSS, "Wait") => spec.release_when_broken = false,
        (names::ON_MEMBER_LOSS, _) => return Err(format!("{text:?} is neither \"Release\" nor \"Wait\"")),
        (names::REQUIRE_TOPOLOGY, label) => spec.topology.required = Some(label_key(label)?),
        (names::PREFER_TOPOLOGY, labels) => {
            spec.topology.preferred =
                labels.split(',').map(|label| label_key(label.trim())).collect::<Result<_, _>>()?;
        }
        (names::ROLE_TOPOLOGY, entries) => apply_role_topology(spec, entries)?,
        (names::MAX_DOMAINS, entries) => spec.topology.caps = caps(entries)?,
        _ => {}
    }
    Ok(())
}

fn caps(text: &str) -> Result<Vec<(Text, usize)>, String> {
    let mut caps: Vec<(Text, usize)> = Vec::new();
    for entry in text.split(',').map(str::trim) {
        let cap = entry.split_once('=').and_then(|(label, most)| Some((label, most.trim().parse::<u32>().ok()?)));
        let Some((label, most @ 1..)) = cap else {
            return Err(format!("{entry:?} is not the key of a node label and a count of at least 1, such as rack=2"));
        };
        let label = label_key(label.trim())?;
        if caps.iter().any(|(known, _)| *known == label) {
            return Err(format!("{label} is given twice"));
        }
        caps.push((label, most as usize));
    }
    Ok(caps)
}

pub(super) fn label_key(text: &str) -> Result<Text, String> {
    is_label_key(text)
        .then(|| text.into())
        .ok_or_else(|| format!("{text:?} is not the key of a node label, such as topology.kubernetes.io/zone"))
}
