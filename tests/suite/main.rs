//! Every test that needs a real process. They share one binary, because linking is what takes the time.

pub mod harness;

mod binaries;
mod cleanup;
mod demo;
mod fault_proxy;
mod local_cluster;
mod speed;
mod workloads;
