//! The answers of `muster queue`, `explain`, `what-if`, `history` and `usage`, as data. `cli` prints them.
//!
//! ```text
//! snapshot ─► replay ─► gang_status ─► listing                 what waits and what runs
//!               ▲          └─────────► explanation ◄─ subject  why one thing waits
//!               │       pod_sets         holders, remedies, not_running
//!               └─ proposal, capacity ─► prediction            what would happen
//!
//! replay ─► family, selection ─► listing, control              what a command would change
//!
//! snapshot ─► records ─► history, usage                        what has run
//! ```
//!
//! A gang's reason is the one that the server wrote on its PodGroup, which needs no right beyond that namespace.
//! Everything deeper comes from running the real core on the snapshot.

mod admission;
pub mod bookings;
pub mod capacity;
mod compute_domain;
pub mod control;
mod derived;
pub mod explanation;
mod family;
mod gang_status;
pub mod history;
mod holders;
mod label_selector;
mod later_members;
pub mod listing;
mod not_running;
pub mod parts;
mod pod_clique_set;
pub mod pod_sets;
pub mod prediction;
mod proposal;
mod proposal_operators;
mod queue_use;
pub mod records;
mod remedies;
mod replay;
mod selection;
mod subject;
pub mod usage;

use serde_json::Value;

use crate::json::items;

pub use derived::DerivedFrom;
pub use gang_status::{GangStatus, StartTimes};
pub use holders::Reserved;
pub use label_selector::LabelSelector;
pub use queue_use::{Amounts, QueueUse};
pub use remedies::Remedy;
pub use selection::Selection;
pub use subject::is_kind;

fn is_owned_by(object: &Value, kind: &str, name: &str) -> bool {
    items(&object["metadata"]["ownerReferences"]).iter().any(|owner| owner["kind"] == kind && owner["name"] == name)
}
