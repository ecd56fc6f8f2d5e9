//! What `hold`, `release`, `priority` and `cancel` would write, and what would follow. Nothing here writes.
//!
//! ```text
//! targets ─► writes ─► aftermath
//! ```

mod aftermath;
mod targets;
mod writes;

use anyhow::{Context, ensure};
use serde::Serialize;
use serde_json::Value;

use super::family::Family;
use super::replay::{Replay, Scenario};
use super::selection::Selection;
use super::subject;
use crate::human::some_of;
use crate::k8s::Resource;
use crate::scheduling::Event;
use crate::scheduling::model::{Owner, PriorityClass};
use crate::snapshot::{Reader, Snapshot};
use targets::Target;

pub enum Verb {
    Hold,
    Release,
    /// With the name of a PriorityClass.
    Priority(String),
    Cancel,
}

pub struct Request {
    pub verb: Verb,
    /// Each is `NAME` or `KIND/NAME`. With none, the selection chooses.
    pub names: Vec<String>,
    pub selection: Selection,
    /// Absent for all.
    pub namespace: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub items: Vec<Item>,
    /// The other gangs that could then start, as `NAMESPACE/NAME`.
    pub others_start: Vec<String>,
    pub notes: Vec<String>,
}

/// One gang or workload.
#[derive(Serialize)]
pub struct Item {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// None if it is already as it should be.
    pub writes: Vec<Write>,
    /// What will follow, or why nothing is written, in sentences.
    pub effects: Vec<String>,
    /// Why it cannot be done.
    pub error: Option<String>,
    #[serde(skip)]
    pub gangs: usize,
}

#[derive(Serialize)]
pub struct Write {
    pub kind: &'static str,
    pub name: String,
    /// A merge patch. Absent for a deletion.
    pub patch: Option<Value>,
    #[serde(skip)]
    pub resource: Resource,
    #[serde(skip)]
    pub uid: String,
}

impl Write {
    fn to(resource: Resource, object: &Owner, patch: Option<Value>) -> Self {
        Self { kind: resource.kind, name: object.name.to_string(), patch, resource, uid: object.uid.0.to_string() }
    }
}

/// The cluster before any change.
struct Scene<'a> {
    snapshot: &'a Snapshot,
    scenario: &'a Scenario,
    replay: &'a Replay,
    family: Family<'a>,
}

impl Scene<'_> {
    fn class(&self, name: &str) -> Option<PriorityClass> {
        self.scenario.events().find_map(|event| match event {
            Event::PriorityClass(known, class) if **known == *name => *class,
            _ => None,
        })
    }

    /// A class that does not exist would keep the gang from starting at all.
    fn check_class(&self, name: &str) -> anyhow::Result<()> {
        let kind = Resource::PRIORITY_CLASS;
        ensure!(!name.starts_with("system-"), "{name} is for the cluster's own components");
        let is_unread = self.snapshot.gaps.iter().any(|gap| gap.resource == kind.full_name());
        let usable = self.snapshot.all(kind).map(|it| it.name.clone()).filter(|name| !name.starts_with("system-"));
        let known = Some(some_of(&Vec::from_iter(usable))).filter(|names| !names.is_empty());
        let known = known.unwrap_or_else(|| "none".to_owned());
        ensure!(
            is_unread || self.class(name).is_some(),
            "there is no PriorityClass {name}; the cluster has {known}. The class is the last argument"
        );
        Ok(())
    }
}

pub async fn plan(snapshot: &Snapshot, reader: &Reader, request: &Request) -> anyhow::Result<Plan> {
    let scenario = Scenario::of(snapshot)?;
    let (replay, namespace) = (scenario.play(), request.namespace.as_deref());
    let family = Family::of(snapshot, &scenario, &replay, namespace);
    let mut scene = Scene { snapshot, scenario: &scenario, replay: &replay, family };
    if let Verb::Priority(class) = &request.verb {
        scene.check_class(class)?;
    }
    let mut targets: Vec<Target> = Vec::new();
    for name in &request.names {
        let namespace = namespace.context("a name needs a namespace; leave out -A")?;
        let target = scene.named(&subject::find(snapshot, Some(reader), namespace, name).await?)?;
        if targets.iter().all(|known| known.id != target.id) {
            targets.push(target);
        }
    }
    let mut notes = snapshot.unread();
    if request.names.is_empty() {
        notes.extend(
            request
                .selection
                .unknown_queues(snapshot)
                .into_iter()
                .chain(scene.passed_over(&request.selection, namespace)),
        );
        ensure!(!snapshot.is_blind(), "{}", snapshot.unread().join("; "));
        targets = scene.selected(&request.selection, namespace);
    }
    let mut items: Vec<Item> = targets.iter().map(|target| scene.item(&request.verb, target, &targets)).collect();
    let others_start = match snapshot.is_replayable() {
        true => scene.foresee(&request.verb, &targets, &mut items),
        false => {
            notes.push("without those, it cannot be said what would start or be evicted".to_owned());
            Vec::new()
        }
    };
    Ok(Plan { items, others_start, notes })
}
