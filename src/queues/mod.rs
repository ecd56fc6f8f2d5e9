//! Writing each Queue's status.

mod reconciler;
mod status;

pub use reconciler::run;
