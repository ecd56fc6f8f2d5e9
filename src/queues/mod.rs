//! Queues as objects: reading them into the core's terms, and writing their status.

mod reconciler;
mod spec;
mod status;

pub use reconciler::{Cache, Feed, run};
pub use spec::{decode, read_spec};
