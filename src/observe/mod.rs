//! What operators see: metrics and logs.

mod estimates;
pub mod logging;
mod metrics;
mod quota;

pub use metrics::{Gauges, Metrics, Reading, RecordResult};
