//! A Flavor's spec as the nodes that it selects, or one sentence that names the bad field.

use serde_json::Value;

use super::custom::{RawCustom, node_selector, typed_spec};
use crate::api::flavor::FlavorSpec;
use crate::api::limits::brief;
use crate::scheduling::Event;
use crate::scheduling::model::{Selector, Text};

impl RawCustom<'_> {
    pub fn flavor(&self) -> Result<Selector, String> {
        flavor_spec(&self.spec)
    }
}

/// The flavor's name, its resource version, and the event that announces it.
pub fn flavor(json: &str) -> serde_json::Result<(Text, String, Event)> {
    let raw: RawCustom = serde_json::from_str(json)?;
    let event = Event::Flavor(raw.metadata.name.clone(), raw.flavor().ok());
    Ok((raw.metadata.name, raw.metadata.resource_version, event))
}

pub fn flavor_spec(spec: &Value) -> Result<Selector, String> {
    let spec: Option<FlavorSpec> = typed_spec(spec).map_err(brief)?;
    node_selector("spec.nodeLabels", &spec.unwrap_or_default().node_labels).map_err(brief)
}
