//! A Queue as one project's reader has it, and what can be settled only among all: names, the tree, and weights.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow, bail};
use serde_json::{Value, json};

use super::source::{Amounts, Note, Source};
use crate::api::limits::{QUEUE_DEPTH, QUEUE_WEIGHT};
use crate::api::quantity::{Quantity, WrittenQuantity};
use crate::api::queue::{FlavorQuota, QueueSpec};
use crate::decode;
use crate::k8s::syntax::is_label_value;

/// The Queue of the gangs that name none.
pub const DEFAULT: &str = "default";

#[derive(Default)]
pub struct Quota {
    pub guaranteed: Amounts,
    pub limit: Amounts,
}

pub struct Draft {
    pub name: String,
    /// The object that it is made from, and where that is.
    pub title: String,
    pub origin: String,
    pub parent: Option<String>,
    pub total: Quota,
    pub flavors: BTreeMap<String, Quota>,
    pub weight: f64,
    pub namespaces: Option<BTreeSet<String>>,
}

impl Draft {
    pub fn of(source: &Source) -> Self {
        Self::new(&source.name, &source.title, &source.origin)
    }

    pub fn new(name: &str, title: &str, origin: &str) -> Self {
        let [name, title, origin] = [name, title, origin].map(str::to_owned);
        let (parent, total, flavors, namespaces) = Default::default();
        Self { name, title, origin, parent, total, flavors, weight: 1.0, namespaces }
    }

    fn spec(self, weight: i32) -> QueueSpec {
        let flavors = self.flavors.into_iter().map(|(name, quota)| (name, quota.written()));
        let flavors: BTreeMap<_, _> = flavors.filter(|(_, quota)| *quota != FlavorQuota::default()).collect();
        let FlavorQuota { guaranteed, limit } = self.total.written();
        QueueSpec {
            parent: self.parent,
            guaranteed,
            limit,
            flavors: (!flavors.is_empty()).then_some(flavors),
            weight: (weight != 1).then_some(weight),
            namespaces: self.namespaces.map(Vec::from_iter),
            ..QueueSpec::default()
        }
    }
}

impl Quota {
    fn written(mut self) -> FlavorQuota {
        self.guaranteed.retain(|_, amount| *amount != Quantity::default());
        let [guaranteed, limit] = [self.guaranteed, self.limit].map(|amounts| {
            (!amounts.is_empty()).then(|| amounts.into_iter().map(|(name, it)| (name, written(it))).collect())
        });
        FlavorQuota { guaranteed, limit }
    }
}

/// With a decimal suffix where no binary one fits.
fn written(amount: Quantity) -> WrittenQuantity {
    let text = amount.to_string();
    let shorter = [("000000000", "G"), ("000000", "M")]
        .into_iter()
        .find_map(|(zeros, suffix)| text.strip_suffix(zeros).map(|digits| format!("{digits}{suffix}")));
    WrittenQuantity(shorter.unwrap_or(text).into())
}

/// The Queues, each parent before its children. Each has passed the checks that the server makes.
pub fn finish(drafts: Vec<Draft>, notes: &mut Vec<Note>) -> Result<Vec<Value>> {
    let mut by_name: BTreeMap<&str, &Draft> = BTreeMap::new();
    let mut siblings: BTreeMap<Option<String>, Vec<f64>> = BTreeMap::new();
    for draft in &drafts {
        if let Some(other) = by_name.insert(&draft.name, draft) {
            let [one, other] = [other, draft].map(|it| format!("{} ({})", it.title, it.origin));
            bail!("{one} and {other} would be the same Queue; choose one project with --from");
        }
        siblings.entry(draft.parent.clone()).or_default().push(draft.weight);
    }
    let paths = drafts.iter().map(|draft| path(draft, &by_name, notes)).collect::<Result<Vec<_>>>()?;
    let scales: BTreeMap<_, _> = siblings.iter().map(|(parent, weights)| (parent, scale(weights))).collect();
    let mut queues = BTreeMap::new();
    for (path, draft) in paths.into_iter().zip(drafts) {
        let mut note = |message: String| notes.push(Note::about(&draft.title, message));
        let exact = scales[&draft.parent].map_or(1.0, |scale| draft.weight * scale);
        let weight = exact.round().clamp(1.0, QUEUE_WEIGHT.most as f64);
        if (weight - exact).abs() > 1e-6 {
            note(format!(
                "a weight of {} has no equal; it gets {weight}, the nearest beside its siblings'",
                draft.weight
            ));
        }
        if draft.name == DEFAULT {
            note("its Queue is the one that Muster gives every gang that names none".to_owned());
        } else if !is_label_value(&draft.name) {
            note("its name is too long for a label, so nothing can choose its Queue".to_owned());
        }
        let (name, place) = (draft.name.clone(), format!("{}: {}", draft.origin, draft.title));
        let spec = json!(draft.spec(weight as i32));
        decode::queue_spec(&spec).map_err(|fault| anyhow!("{place}: its Queue would be invalid: {fault}"))?;
        queues.insert(path, super::object("Queue", &name, spec));
    }
    Ok(queues.into_values().collect())
}

/// The names from the top of its tree down to it.
fn path(draft: &Draft, all: &BTreeMap<&str, &Draft>, notes: &mut Vec<Note>) -> Result<Vec<String>> {
    if let Some(parent) = draft.parent.as_deref().filter(|parent| !all.contains_key(parent)) {
        let message = format!("its parent {parent} was not found, and its Queue is not ready until that exists");
        notes.push(Note::about(&draft.title, message));
    }
    let mut path = Vec::new();
    for queue in std::iter::successors(Some(draft), |queue| all.get(queue.parent.as_deref()?).copied()) {
        let is_cycle = path.contains(&queue.name);
        path.push(queue.name.clone());
        let fault =
            if is_cycle { Err(format!("{} is a cycle", path.join(" -> "))) } else { QUEUE_DEPTH.admit(path.len()) };
        fault.map_err(|fault| anyhow!("{}: {}: its parents: {fault}", draft.origin, draft.title))?;
    }
    path.reverse();
    Ok(path)
}

/// What makes whole numbers of siblings' weights, and leaves room below them for a weight of 0. None if they are equal.
fn scale(weights: &[f64]) -> Option<f64> {
    let is_whole = |weight: f64| weight >= 1.0 && (weight - weight.round()).abs() <= 1e-6;
    let fitting = [1.0, 10.0, 100.0].into_iter().find(|scale| weights.iter().all(|weight| is_whole(weight * scale)));
    let most = QUEUE_WEIGHT.most as f64 / weights.iter().copied().fold(0.0, f64::max);
    let needs_any = weights.iter().any(|weight| *weight != weights[0]);
    needs_any.then(|| fitting.unwrap_or(1000.0).min(most))
}
