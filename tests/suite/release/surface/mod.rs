//! The names that programs depend on. Each file lists one sort as today's Muster has them, and fails if a release had
//! one more.

pub mod chart;
mod crds;
pub mod flags;
pub mod json_keys;
pub mod metrics;
pub mod names;
mod routes;
