//! The real core with no cluster: a trace of gangs is replayed in virtual time under each policy, and scored.
//!
//! ```text
//! swf, scenario, resume, history ─► trace ─► replay (virtual_cluster ─► core) ─► score ─► text, html
//! ```

mod breakdown;
pub mod history;
pub mod html;
mod members;
mod replay;
pub mod resume;
pub mod scenario;
mod score;
pub mod swf;
mod tables;
pub mod text;
mod trace;
mod virtual_cluster;

pub use replay::{Replay, replay};
pub use score::compare;
pub use trace::{Trace, is_condition_taint};
pub use virtual_cluster::{PodChange, VirtualCluster};
