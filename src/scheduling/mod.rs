//! Every scheduling decision, with no I/O and no clock. `docs/contributing.md` says what each part may touch.
//!
//! A module uses only those above it:
//!
//! ```text
//! model       pods, nodes and groups, reduced to what decisions need
//! claimed     the fit rules for volume attachments and DRA devices
//! fit         whether a pod fits a node
//! queues      the tree of quotas
//! run_times   how long like work has run
//! ledger      who uses or holds what on each node
//! devices     DRA devices by node, and which of them selectors match
//! planner     a place for each member of one gang, or what is missing
//! lookahead   where a blocked gang will fit, whom it would evict, and when gangs start
//! reason      why something waits
//! messages    events in, effects out
//! outbox      effects, timers and gangs to review, as the parts leave them
//! state       the ledger, the pods and the gangs, and their only writer
//! backlog     the gangs that wait for room, in order
//! removal     taking bound pods off their nodes
//! autoscaling who may have nodes bought, and what autoscalers are told
//! gates       scheduling gates
//! admission   whose turn it is, the reservation, positions and estimates
//! preemption  whom to evict
//! fast_path   what spares kube-scheduler work
//! binding     from a placement to bound pods
//! runs        each run of a gang, from its first bound member to its last
//! views       what the core shows of itself
//! core        puts the calls in order
//! ```

mod admission;
mod autoscaling;
mod backlog;
mod binding;
pub(crate) mod claimed;
mod core;
mod devices;
mod fast_path;
pub(crate) mod fit;
mod gates;
pub(crate) mod ledger;
mod lookahead;
mod memo;
mod messages;
pub mod model;
mod outbox;
pub mod planner;
mod preemption;
pub(crate) mod queues;
mod reason;
mod removal;
mod run_times;
mod runs;
mod settings;
mod state;
#[cfg(test)]
mod tests;
mod timers;
mod views;

pub use self::core::Core;
pub(crate) use lookahead::Estimate;
pub use messages::*;
pub use reason::{Provisioning, Reason};
pub use settings::{AutoscalerSettings, Policy, RefreshScope, Settings};
pub(crate) use timers::Timers;
pub(crate) use views::{
    BookingView, DownMembers, FlavorView, FoundPod, GangCounts, GangSummary, GangView, MemberSummary, MetricsSnapshot,
    MixedRevisions, NodeDetail, NodeSummary, Overview, PartView, PodOwner, QueueView, ResourceUsage, Tenant,
    WaitingPod,
};
