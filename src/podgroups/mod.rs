//! Writing each PodGroup's status and events, for Muster's own groups and other projects'.

mod ownership;
mod reconciler;
mod status;
#[cfg(test)]
mod tests;
mod throttle;

pub use ownership::Adoption;
pub use reconciler::Reconciler;
pub use status::{has_ended, verdict};
