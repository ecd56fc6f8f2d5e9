//! JSON from the API server, read straight into the core's types. Only the fields that decisions need are kept.

mod constraints;
mod declaration;
mod hints;
mod meta;
mod objects;
mod pod;
mod requests;
#[cfg(test)]
mod tests;

pub use declaration::{Key, OWN_KEYS, foreign_keys};
pub use hints::{check_hint, extras, with_extras};
pub use meta::{Meta, Str};
pub use objects::{budget, namespace, node, priority_class, workload};
pub use pod::{RawPod, pod, pod_body};

pub use crate::queues::decode as queue;
