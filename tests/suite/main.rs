//! Every test that needs a real process. They share one binary, because linking is what takes the time.

pub mod harness;

mod autoscalers;
mod binaries;
mod cleanup;
mod cli;
mod clients;
mod dashboard;
mod demo;
mod devices;
mod fault_proxy;
mod faults;
mod foreign;
mod gangs;
mod install;
mod local_cluster;
mod manual;
mod monitoring;
mod owners;
mod parsers;
mod placement;
mod quota;
#[cfg(feature = "real-nodes")]
mod real_nodes;
mod records;
mod recovery;
mod release;
mod reuse;
mod sharing;
mod simulate;
mod speed;
mod tenants;
mod tutorial;
mod volumes;
mod webhooks;
mod workloads;
