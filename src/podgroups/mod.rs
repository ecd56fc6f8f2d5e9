//! PodGroups as objects: reading them, Muster's own and other projects', and writing their status and events.

mod cache;
mod custody;
mod dialect;
pub mod implicit;
pub mod journal;
mod reconciler;
mod recorder;
mod spec;
mod status;
mod telling;
#[cfg(test)]
mod tests;

pub use cache::Cache;
pub use dialect::{Adoption, DIALECTS, Dialect};
pub use reconciler::Reconciler;
pub use recorder::Recorder;
pub use spec::own_spec;
pub use status::{has_ended, verdict};
