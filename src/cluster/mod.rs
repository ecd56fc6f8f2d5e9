//! The core's connection to the API server: watches in, writes out.

pub mod api;
pub mod decode;
mod driver;
pub mod feeds;
pub mod lease;
pub mod watch;
mod writes;

pub use driver::Driver;
pub use writes::{carry_out, lift_gate};
