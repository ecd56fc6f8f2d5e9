//! Another project's object, from which fields are taken as they are read. What is left has no equal here.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use anyhow::{Result, anyhow, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::api::limits::brief;
use crate::api::quantity::{Quantity, WrittenQuantity};
use crate::files::Document;
use crate::json::{non_empty, text};
use crate::k8s::syntax::{is_dns_label, is_object_name};

pub type Amounts = BTreeMap<String, Quantity>;

/// Something that was not carried over, or that means something else here.
#[derive(Serialize)]
pub struct Note {
    /// Such as `ClusterQueue vision`.
    pub object: Option<String>,
    pub field: Option<String>,
    pub message: String,
}

impl Note {
    pub(super) fn general(message: String) -> Self {
        Self { object: None, field: None, message: brief(message) }
    }

    pub(super) fn about(object: &str, message: String) -> Self {
        Self { object: Some(object.to_owned()), ..Self::general(message) }
    }
}

/// On one line, whatever the object held.
impl Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<&str> = self.object.iter().chain(&self.field).chain([&self.message]).map(|it| &**it).collect();
        f.write_str(&parts.join(": ").replace('\n', "\\n"))
    }
}

/// Fields are named as in `spec.resourceGroups[0].flavors`.
pub struct Source {
    pub kind: String,
    pub name: String,
    /// `default` if it names none.
    pub namespace: String,
    pub title: String,
    pub origin: String,
    pub annotations: Value,
    pub status: Value,
    rest: Value,
    notes: Vec<Note>,
}

impl Source {
    pub fn new(Document { origin, value: mut rest }: Document) -> Result<Self> {
        let [_, kind, mut metadata, status] = ["apiVersion", "kind", "metadata", "status"].map(|key| rest[key].take());
        let (kind, name) = (text(&kind).to_owned(), text(&metadata["name"]).to_owned());
        let namespace = non_empty(&metadata["namespace"]).unwrap_or("default").to_owned();
        ensure!(is_object_name(&name), brief(format!("{origin}: metadata.name: {} is no name", metadata["name"])));
        ensure!(is_dns_label(&namespace), brief(format!("{origin}: metadata.namespace: {namespace:?} is no name")));
        let scope = if kind == super::kueue::LOCAL_QUEUE { format!("{namespace}/") } else { String::new() };
        let (title, annotations) = (format!("{kind} {scope}{name}"), metadata["annotations"].take());
        Ok(Self { kind, name, namespace, title, origin, annotations, status, rest, notes: Vec::new() })
    }

    pub fn is_like(&self, other: &Self) -> bool {
        self.rest == other.rest
    }

    pub fn fault(&self, field: &str, fault: impl Display) -> anyhow::Error {
        anyhow!("{}: {}: {}", self.origin, self.title, brief(format!("{field}: {fault}")))
    }

    pub fn note(&mut self, field: &str, message: impl Display) {
        let field = Some(brief(field.to_owned()));
        self.notes.push(Note { field, ..Note::about(&self.title, message.to_string()) });
    }

    pub fn take<T: DeserializeOwned>(&mut self, field: &str) -> Result<Option<T>> {
        let value = self.rest.pointer_mut(&pointer(field)).map(Value::take).unwrap_or_default();
        serde_json::from_value(value).map_err(|error| self.fault(field, error))
    }

    /// The name of another object. An empty one counts as absent.
    pub fn take_name(&mut self, field: &str) -> Result<Option<String>> {
        match self.take::<String>(field)?.filter(|name| !name.is_empty()) {
            Some(name) if !is_object_name(&name) => Err(self.fault(field, format_args!("{name:?} is no name"))),
            name => Ok(name),
        }
    }

    pub fn take_quantity(&mut self, field: &str) -> Result<Option<Quantity>> {
        self.take::<WrittenQuantity>(field)?.map(|it| it.parse().map_err(|error| self.fault(field, error))).transpose()
    }

    pub fn take_amounts(&mut self, field: &str) -> Result<Amounts> {
        let written: BTreeMap<String, WrittenQuantity> = self.take(field)?.unwrap_or_default();
        let parse = |(name, amount): (String, WrittenQuantity)| match amount.parse() {
            Ok(amount) => Ok((name, amount)),
            Err(error) => Err(self.fault(&format!("{field}[{name}]"), error)),
        };
        written.into_iter().map(parse).collect()
    }

    pub fn has_object(&self, field: &str) -> bool {
        self.rest.pointer(&pointer(field)).is_some_and(Value::is_object)
    }

    /// The names of a list's items, as fields.
    pub fn items(&self, field: &str) -> Result<Vec<String>> {
        match self.rest.pointer(&pointer(field)).unwrap_or(&Value::Null) {
            Value::Null => Ok(Vec::new()),
            Value::Array(items) => Ok((0..items.len()).map(|index| format!("{field}[{index}]")).collect()),
            _ => Err(self.fault(field, "expected a list")),
        }
    }

    /// For a setting of which Muster has one value only, `ours`. Any other gets a note that says what happens `instead`.
    pub fn expect(&mut self, field: &str, ours: impl Into<Value>, instead: &str) -> Result<()> {
        if let Some(value) = self.take::<Value>(field)?.filter(|value| *value != ours.into()) {
            self.note(field, format_args!("{value} has no equal; {instead}"));
        }
        Ok(())
    }

    pub fn finish(mut self) -> Vec<Note> {
        let rest = self.rest.take();
        self.list_unread("", &rest);
        self.notes
    }

    fn list_unread(&mut self, field: &str, value: &Value) {
        match value {
            Value::Null => {}
            Value::Object(fields) => {
                let dot = if field.is_empty() { "" } else { "." };
                fields.iter().for_each(|(key, value)| self.list_unread(&format!("{field}{dot}{key}"), value));
            }
            Value::Array(items) if items.is_empty() || has_gaps(value) => {
                items.iter().enumerate().for_each(|(index, item)| self.list_unread(&format!("{field}[{index}]"), item));
            }
            _ => self.note(field, format_args!("{value} has no equal")),
        }
    }
}

/// Whether some part of it has been taken.
fn has_gaps(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().any(has_gaps),
        Value::Array(items) => items.iter().any(has_gaps),
        other => other.is_null(),
    }
}

fn pointer(field: &str) -> String {
    format!("/{}", field.replace(['.', '['], "/").replace(']', ""))
}
