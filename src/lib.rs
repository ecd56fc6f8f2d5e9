//! Muster gives the stock kube-scheduler all-or-nothing placement for groups of pods.
//!
//! The product is the `muster` binary. This library exists for its tests and benchmarks, and is not an interface.
//! `docs/contributing.md` gives the order of its modules, and the tests in `layers` enforce it.
#![doc(hidden)]

pub mod api;
mod autoscaling;
mod bookings;
pub mod cli;
mod dashboard;
pub mod decode;
mod doctor;
pub mod extender;
pub mod files;
mod human;
mod import;
mod inspect;
mod json;
pub mod k8s;
#[cfg(test)]
mod layers;
mod observe;
mod operations;
pub mod owners;
mod podgroups;
mod queues;
mod records;
mod rollouts;
mod runtime;
pub mod sandbox;
pub mod scheduling;
mod server;
mod simulate;
pub mod snapshot;
mod webhooks;
pub mod workloads;
