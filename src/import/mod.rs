//! Other schedulers' queues as Muster's Queues, Flavors and Namespace labels. Nothing here writes to a cluster.
//!
//! ```text
//! files, cluster ─► source ─► kueue, volcano, kai ─► draft, namespaces ─► objects
//!                      └────► whatever nobody has read ─────────────────► notes
//! ```
//!
//! A field is taken out of its object when it is read. So one that is unknown here is listed, and never lost silently.

mod cluster;
mod draft;
mod kai;
mod kueue;
mod namespaces;
mod source;
mod volcano;

use std::collections::BTreeMap;

use anyhow::{bail, ensure};
use serde::Serialize;
use serde_json::{Value, json};

pub use cluster::read_cluster;

use crate::api::flavor::FlavorSpec;
use crate::files::Document;
use crate::human::counted;
use crate::json::text;
use draft::Draft;
use namespaces::Namespaces;
use source::{Note, Source};

const API_VERSION: &str = "muster.dev/v1alpha1";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Project {
    Kueue,
    Volcano,
    Kai,
}

struct Kind {
    project: Project,
    group: &'static str,
    name: &'static str,
    plural: &'static str,
    /// Newest first.
    versions: &'static [&'static str],
}

const fn of_kueue(name: &'static str, plural: &'static str, versions: &'static [&'static str]) -> Kind {
    Kind { project: Project::Kueue, group: "kueue.x-k8s.io", name, plural, versions }
}

const KINDS: [Kind; 6] = [
    of_kueue(kueue::RESOURCE_FLAVOR, "resourceflavors", &["v1beta2", "v1beta1"]),
    of_kueue(kueue::COHORT, "cohorts", &["v1beta2", "v1beta1", "v1alpha1"]),
    of_kueue(kueue::CLUSTER_QUEUE, "clusterqueues", &["v1beta2", "v1beta1"]),
    of_kueue(kueue::LOCAL_QUEUE, "localqueues", &["v1beta2", "v1beta1"]),
    Kind {
        project: Project::Volcano,
        group: "scheduling.volcano.sh",
        name: "Queue",
        plural: "queues",
        versions: &["v1beta1"],
    },
    Kind { project: Project::Kai, group: "scheduling.run.ai", name: "Queue", plural: "queues", versions: &["v2"] },
];

/// A List that kubectl applies, with the notes beside it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Import {
    api_version: &'static str,
    kind: &'static str,
    /// Flavors, then Queues with each parent before its children, then Namespaces.
    pub items: Vec<Value>,
    pub notes: Vec<Note>,
}

/// What the projects' readers add to.
#[derive(Default)]
struct Plan {
    flavors: BTreeMap<String, FlavorSpec>,
    queues: Vec<Draft>,
    namespaces: Namespaces,
    notes: Vec<Note>,
}

impl Import {
    /// Objects of other kinds, and of other projects than `only`, are passed over with a note.
    pub fn of(documents: Vec<Document>, only: Option<Project>) -> anyhow::Result<Self> {
        let mut plan = Plan::default();
        let mut sources: BTreeMap<(usize, String), Source> = BTreeMap::new();
        let mut others: BTreeMap<String, usize> = BTreeMap::new();
        for document in documents {
            let (api_version, kind) = (text(&document.value["apiVersion"]), text(&document.value["kind"]));
            let origin = &document.origin;
            ensure!(!api_version.is_empty() && !kind.is_empty(), "{origin}: an object needs apiVersion and kind");
            let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
            let is_wanted =
                |it: &Kind| (it.group, it.name) == (group, kind) && only.is_none_or(|only| only == it.project);
            if let Some(index) = KINDS.iter().position(is_wanted) {
                let known = KINDS[index].versions;
                ensure!(known.contains(&version), "{origin}: {kind} is read in {}, not {version}", known.join(", "));
                let source = Source::new(document)?;
                if let Some(twin) = sources.get(&(index, source.title.clone())).filter(|it| !it.is_like(&source)) {
                    bail!("{}: {} is also at {}, with other fields", source.origin, source.title, twin.origin);
                }
                sources.insert((index, source.title.clone()), source);
            } else if (group, kind) == ("", "Namespace") {
                plan.namespaces.add(&document)?;
            } else {
                *others.entry(format!("{kind} ({api_version})")).or_default() += 1;
            }
        }
        for project in [Project::Kueue, Project::Volcano, Project::Kai] {
            let own = sources.iter_mut().filter(|((index, _), _)| KINDS[*index].project == project);
            let own: Vec<&mut Source> = own.map(|(_, source)| source).collect();
            match project {
                _ if own.is_empty() => {}
                Project::Kueue => kueue::read(own, &mut plan)?,
                Project::Volcano => volcano::read(own, &mut plan)?,
                Project::Kai => kai::read(own, &mut plan)?,
            }
        }
        if sources.is_empty() {
            plan.notes.push(Note::general("found no queues of Kueue, Volcano or KAI to import".to_owned()));
        }
        plan.notes.extend(sources.into_values().flat_map(Source::finish));
        let passed_over =
            |(kind, count)| Note::general(format!("passed over {} of kind {kind}", counted(count, "object")));
        plan.notes.extend(others.into_iter().map(passed_over));
        plan.finish()
    }
}

impl Plan {
    fn finish(mut self) -> anyhow::Result<Import> {
        let mut items: Vec<Value> =
            self.flavors.iter().map(|(name, spec)| object("Flavor", name, json!(spec))).collect();
        items.extend(draft::finish(self.queues, &mut self.notes)?);
        items.extend(self.namespaces.finish(&mut self.notes));
        self.notes.sort_by(|one, other| one.object.cmp(&other.object));
        Ok(Import { api_version: "v1", kind: "List", items, notes: self.notes })
    }
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({ "apiVersion": API_VERSION, "kind": kind, "metadata": { "name": name }, "spec": spec })
}
