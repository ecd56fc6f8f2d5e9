//! The real core with no cluster: a trace of gangs is replayed in virtual time under each policy, and scored.
//!
//! ```text
//! swf, scenario, resume ─► trace ─► replay (virtual_cluster ─► core) ─► score ─► text, html
//! ```

pub mod html;
mod replay;
pub mod resume;
pub mod scenario;
mod score;
pub mod swf;
pub mod text;
mod trace;
mod virtual_cluster;

pub use replay::{Replay, replay};
pub use score::compare;
pub use trace::Trace;
pub use virtual_cluster::{PodChange, VirtualCluster};
