//! Writing each PodGroup's status and events, for Muster's own groups and other projects'.

mod conditions;
mod lone_pods;
mod ownership;
mod reconciler;
mod status;
#[cfg(test)]
mod tests;
mod throttle;

pub use lone_pods::tell_lone_pods;
pub use ownership::Adoption;
pub use reconciler::Reconciler;
pub use status::{has_ended, outcome, verdict, waiting_members};
