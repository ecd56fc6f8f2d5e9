//! Muster gives the stock kube-scheduler all-or-nothing placement for groups of pods.
//!
//! The product is the `muster` binary. This library exists for its tests and benchmarks, and is not an interface.
#![doc(hidden)]

pub mod api;
pub mod cli;
pub mod dashboard;
pub mod decode;
pub mod doctor;
pub mod extender;
pub mod files;
mod human;
pub mod inspect;
mod json;
pub mod k8s;
pub mod observe;
mod operations;
pub mod podgroups;
pub mod queues;
mod runtime;
pub mod sandbox;
pub mod scheduling;
pub mod server;
pub mod simulate;
pub mod snapshot;
pub mod webhooks;
pub mod workloads;
