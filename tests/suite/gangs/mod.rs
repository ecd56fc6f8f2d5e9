//! Gangs from end to end, under the real kube-scheduler.

mod admission;
mod annotated;
mod bad_input;
mod limits;
mod membership;
mod observing;
mod quantities;
mod reasons;
mod scheduler;
mod status;
pub mod steps;
mod verbs;
