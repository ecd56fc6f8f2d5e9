//! Every test that needs a real process. They share one binary, because linking is what takes the time.

pub mod harness;

mod local_cluster;
