//! The cluster as the core sees it: small values of integers and shared strings, parsed once at the boundary.

mod autoscalers;
mod claims;
mod derived;
mod devices;
mod directives;
mod groups;
mod later_members;
mod marks;
mod objects;
mod parts;
mod policy;
mod preferences;
mod records;
mod referents;
mod resources;
mod runs;
mod selector;
mod shape;
mod shared;
mod usage;
mod volumes;

pub use autoscalers::*;
pub use claims::*;
pub use derived::*;
pub use devices::*;
pub use directives::*;
pub use groups::*;
pub use later_members::*;
pub use marks::*;
pub use objects::*;
pub use parts::*;
pub use policy::*;
pub use preferences::*;
pub use records::*;
pub use referents::*;
pub use resources::*;
pub use runs::*;
pub use selector::*;
pub use shape::*;
pub use shared::*;
pub use usage::*;
pub use volumes::*;

pub type Time = chrono::DateTime<chrono::Utc>;
pub type Map<K, V> = rustc_hash::FxHashMap<K, V>;
pub type Set<T> = rustc_hash::FxHashSet<T>;
