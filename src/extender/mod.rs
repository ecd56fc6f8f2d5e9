//! The HTTP side of the scheduler extender, and the kube-scheduler configuration that goes with it.

pub(crate) mod config;
mod request;
pub(crate) mod tls;
mod verbs;
pub mod wire;

pub(crate) use verbs::router;
