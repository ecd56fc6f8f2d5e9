//! What operators see: metrics and logs.

pub mod logging;
mod estimates;
mod metrics;
mod quota;

pub use metrics::{Gauges, Metrics, Reading, RecordResult};
