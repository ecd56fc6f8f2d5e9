//! The local cluster behind `muster demo`, `muster sandbox`, the tests and the benchmarks.
//!
//! etcd, kube-apiserver, kube-controller-manager and kube-scheduler are the real programs, run as plain processes on
//! loopback. Only the nodes are simulated. Each process stops when its handle is dropped or this program dies.

pub mod binaries;
mod cluster;
mod control_plane;
mod credentials;
pub mod demo;
pub mod dra;
pub mod kubelet;
mod load;
pub mod loopback;
mod muster;
mod nodes;
mod objects;
mod process;

pub use binaries::Binaries;
pub use cluster::{Cluster, Options, plain_scheduler_config};
pub use kubelet::Kubelet;
pub use load::Load;
pub use muster::Muster;
pub use nodes::{SimNode, node};
pub use objects::{Manifest, Objects};
pub use process::{Launch, Process, until_interrupted};
