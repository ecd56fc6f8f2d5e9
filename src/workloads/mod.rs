//! Runs workloads (FLApp, Hyperqueue, PyTorchJob, TFJob) as gangs, from creation to clean-up.
//!
//! ```text
//! watches ─► controller ─► engine::step ─► record on the PodGroup ─► pods, Services ─► status ─► calls to peers
//!                              ▲ asks                                                    ▲ asks
//!                              └───────────────── the kind's Adapter ────────────────────┘
//! ```
//!
//! [`engine`] and the adapters decide, with no client and no clock. [`controller`] and [`pairing`] do the I/O.

pub(crate) mod adapter;
mod client;
mod conditions;
mod controller;
mod engine;
mod flapp;
mod hyperqueue;
mod kubeflow;
mod options;
mod pairing;
mod preview;
mod review;
mod template;
mod validate;

pub(crate) use client::served;
pub(crate) use controller::run;
pub use options::Options;
pub(crate) use preview::{preview, quota_shortage};
pub(crate) use review::validate;

/// Every kind that Muster can run.
pub static KINDS: [&adapter::WorkloadKind; 4] =
    [&flapp::KIND, &hyperqueue::KIND, &kubeflow::PYTORCH, &kubeflow::TENSORFLOW];

/// The kind with this name, in any case, or with this plural.
pub fn kind(name: &str) -> Option<&'static adapter::WorkloadKind> {
    let is_named = |kind: &&adapter::WorkloadKind| {
        [kind.resource.kind, kind.resource.plural].iter().any(|known| known.eq_ignore_ascii_case(name))
    };
    KINDS.into_iter().find(is_named)
}
