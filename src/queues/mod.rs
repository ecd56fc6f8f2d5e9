//! Writing the status of each Queue and each Flavor.

mod flavors;
mod patch;
mod reconciler;
mod status;

pub use reconciler::run;
