//! What operators see: metrics, logs and health.

pub mod logging;
mod metrics;
pub mod routes;

pub use metrics::{Metrics, Reading};
