//! The core's connection to the API server: watches in, writes out.

pub mod decode;
mod driver;
pub mod feeds;
mod writes;

pub use driver::Driver;
pub use writes::{carry_out, lift_gate};
