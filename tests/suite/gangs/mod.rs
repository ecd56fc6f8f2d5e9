//! Gangs from end to end, under the real kube-scheduler.
//!
//! Starting a cluster costs more than most cases, so one test runs several, each from an empty cluster.

mod admission;
mod annotated;
mod bad_input;
mod membership;
mod observing;
mod quantities;
mod reasons;
mod scheduler;
mod status;
pub mod steps;
mod verbs;
