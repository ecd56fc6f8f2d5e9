//! The Namespaces that were read, and the queue that each is to name.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::source::Note;
use crate::api::limits::brief;
use crate::api::names;
use crate::files::Document;
use crate::k8s::syntax::{is_dns_label, is_label_value};

/// The label that the API server gives every Namespace.
pub const NAME_LABEL: &str = "kubernetes.io/metadata.name";

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub type Labels = BTreeMap<String, String>;

#[derive(Default, Deserialize)]
struct Metadata {
    name: String,
    labels: Option<Labels>,
    annotations: Option<Labels>,
}

#[derive(Default)]
pub struct Namespaces {
    known: BTreeMap<String, Metadata>,
    queues: BTreeMap<String, Vec<String>>,
}

impl Namespaces {
    pub fn add(&mut self, Document { origin, value }: &Document) -> Result<()> {
        let metadata: Metadata =
            serde_path_to_error::deserialize(&value["metadata"]).with_context(|| format!("{origin}: metadata"))?;
        ensure!(
            is_dns_label(&metadata.name),
            brief(format!("{origin}: metadata.name: {:?} is no name", metadata.name))
        );
        self.known.insert(metadata.name.clone(), metadata);
        Ok(())
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.known.keys()
    }

    pub fn is_known(&self, name: &str) -> bool {
        self.known.contains_key(name)
    }

    /// Of one that was not read, only the label with its name.
    pub fn labels(&self, name: &str) -> Labels {
        let mut labels = self.known.get(name).and_then(|it| it.labels.clone()).unwrap_or_default();
        labels.insert(NAME_LABEL.to_owned(), name.to_owned());
        labels
    }

    /// The namespaces that have this annotation, each with its value.
    pub fn annotated(&self, key: &str) -> Vec<(String, String)> {
        self.known
            .values()
            .filter_map(|it| Some((it.name.clone(), it.annotations.as_ref()?.get(key)?.clone())))
            .collect()
    }

    pub fn assign(&mut self, namespace: &str, queue: &str) {
        self.queues.entry(namespace.to_owned()).or_default().push(queue.to_owned());
    }

    /// Each has all its labels and annotations, since `kubectl apply` removes those that an earlier one had set.
    pub fn finish(mut self, notes: &mut Vec<Note>) -> Vec<Value> {
        let mut objects = Vec::new();
        for (name, queues) in self.queues {
            let mut note = |message: String| notes.push(Note::about(&format!("Namespace {name}"), message));
            let known = self.known.remove(&name);
            let is_known = known.is_some();
            let Metadata { labels, annotations, .. } = known.unwrap_or_default();
            let [mut labels, mut annotations] = [labels, annotations].map(Option::unwrap_or_default);
            let queue = &queues[0];
            match labels.insert(names::QUEUE.to_owned(), queue.clone()) {
                _ if queues.len() > 1 => note(format!("it gets no label, since it uses {}", queues.join(" and "))),
                _ if !is_label_value(queue) => note(format!("it gets no label, since none can hold the name {queue}")),
                Some(own) if own != *queue => note(format!("it keeps the queue {own:?}, and does not get {queue}")),
                _ => {
                    if !is_known {
                        note(UNREAD.to_owned());
                    }
                    labels.remove(NAME_LABEL);
                    annotations.remove(LAST_APPLIED);
                    let mut metadata = json!({ "name": name, "labels": labels });
                    if !annotations.is_empty() {
                        metadata["annotations"] = json!(annotations);
                    }
                    objects.push(json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata }));
                }
            }
        }
        objects
    }
}

const UNREAD: &str =
    "it was not read, so to keep the labels that it has, apply with --server-side --field-manager=muster-import";
