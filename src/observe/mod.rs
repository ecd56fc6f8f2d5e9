//! What operators see: metrics and logs.

pub mod logging;
mod metrics;

pub use metrics::{Gauges, Metrics, Reading, RecordResult};
