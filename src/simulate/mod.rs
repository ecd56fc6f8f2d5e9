//! The real core with no cluster: a trace of gangs is replayed in virtual time under each policy, and scored.

mod driver;

pub use driver::{Deed, Driver};
