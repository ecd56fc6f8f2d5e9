//! One of Muster's cluster-scoped objects, before its spec is read.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::meta::{Meta, untyped};
use crate::api::limits::{KEY, REQUIREMENTS};
use crate::k8s::syntax::is_label_key;
use crate::scheduling::model::Selector;

/// The spec stays untyped here, so that a wrong type in it is a fault of this one object.
#[derive(Deserialize)]
pub struct RawCustom<'a> {
    #[serde(borrow)]
    pub metadata: Meta<'a>,
    #[serde(default, deserialize_with = "untyped")]
    pub(super) spec: Value,
    #[serde(default, deserialize_with = "untyped")]
    pub status: Value,
}

pub fn typed_spec<T: DeserializeOwned>(spec: &Value) -> Result<T, String> {
    serde_path_to_error::deserialize(spec).map_err(|error| match error.path().iter().len() {
        0 => format!("spec: {}", error.inner()),
        _ => format!("spec.{}: {}", error.path(), error.inner()),
    })
}

/// Selects the nodes that have all these labels.
pub fn node_selector(field: &str, labels: &BTreeMap<String, String>) -> Result<Selector, String> {
    REQUIREMENTS.check(field, labels.len())?;
    for (key, value) in labels {
        KEY.check(field, value.len())?;
        if !is_label_key(key) {
            return Err(format!("{field}: {key:?} is not the key of a node label"));
        }
    }
    Ok(Selector::exactly(&labels.iter().map(|(key, value)| (&**key, &**value)).collect()))
}
