//! Every scheduling decision, with no I/O and no clock.
//!
//! ```text
//! model    pods, nodes and groups, reduced to what decisions need
//! ledger   who uses or holds what on each node
//! planner  a place for each member of one gang, or what is missing
//! queues   the tree of quotas
//! outlook  where a blocked gang will fit, whom it would evict, and when gangs start
//! gang     one gang's members, quorum and attempt
//! backlog  the gangs that wait for room, and which of them are worth another try
//! core     events and extender verbs in, effects out
//! ```

mod backlog;
mod core;
pub mod fit;
mod gang;
pub mod ledger;
pub mod model;
mod outlook;
pub mod planner;
pub mod queues;
mod reason;
#[cfg(test)]
mod tests;
mod timers;
mod vouchers;

pub use self::core::*;
pub use outlook::Estimate;
pub use reason::Reason;
pub use timers::Timers;
