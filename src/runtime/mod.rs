//! The core in a running server: behind its lock, fed by watches, with its effects written to the API server.
//!
//! ```text
//! watches ─► feeds ─► handle (the core) ─► writes ─► groups, recorder ─► API server
//!              │         ▲
//!              ▼         └─ replica: this process's role, and through it the core, for HTTP handlers
//!   group_cache, queue_cache: statuses as the API server has them, for the reconcilers
//! ```
//!
//! `journal` keeps each gang's latest changes for the dashboard, and `watchdog` tells whether the core is stuck.

mod autoscalers;
mod bookings;
mod claims;
pub mod feeds;
mod flavors;
mod folded;
mod group_cache;
pub mod groups;
mod handle;
pub mod journal;
mod queue_cache;
mod recent_runs;
mod recorder;
mod referents;
mod replica;
mod watchdog;
pub mod writes;

pub use autoscalers::{AutoscalerFeeds, NodeCache};
pub use bookings::{BookingCache, LiveBooking};
pub use flavors::{FlavorCache, LiveFlavor};
pub use group_cache::GroupCache;
pub use handle::CoreHandle;
pub use queue_cache::QueueCache;
pub use recent_runs::{EndedRun, RecentRuns};
pub use recorder::Recorder;
pub use replica::{LeaderState, Replica, Role};
