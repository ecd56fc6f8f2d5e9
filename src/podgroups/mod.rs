//! Writing each PodGroup's status and events, for Muster's own groups and other projects'.

mod custody;
mod reconciler;
mod status;
mod telling;
#[cfg(test)]
mod tests;

pub use custody::Adoption;
pub use reconciler::Reconciler;
pub use status::{has_ended, verdict};
