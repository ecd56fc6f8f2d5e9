//! What the tests share. Each test has a [`World`] to itself; helpers panic with a reason instead of returning one.
//!
//! ```text
//! let world = World::start().await;
//! world.add_nodes("node", 2, node().gpus(4)).await;
//! world.apply(gang("train", 2).gpus_each(4)).await;
//! world.eventually("both members run", async || world.running("train").await == 2).await;
//! ```

mod both_ways;
mod builders;
mod devices;
mod leftovers;
mod loan;
mod metrics;
mod objects;
mod offers;
mod pool;
#[cfg(feature = "outside-tools")]
mod programs;
mod proxy;
mod requests;
mod sweep;
mod volumes;
mod waiting;
mod world;

pub(crate) use both_ways::both_ways;
pub use both_ways::{run_directly, run_through_the_scheduler};
pub use builders::{GangBuilder, PodBuilder, gang, pod};
pub use devices::{Devices, GPU_CLASS, SliceBuilder, device_class, devices, needs_dra, slice};
pub use leftovers::Footprint;
pub use loan::{Loan, connect};
pub use metrics::Metrics;
pub use muster::sandbox::{Manifest, SimNode, node};
pub use objects::{condition, name_of, node_of, phase_of};
pub use offers::Offers;
pub use pool::Pool;
#[cfg(feature = "outside-tools")]
pub use programs::installed;
pub use proxy::{Fault, Proxy};
pub use requests::{Match, Seen, requests};
pub use serde_json::{Value, json};
pub use volumes::{CSI_DRIVER, SELECTED_NODE, VolumeBuilder, ZONE, attach_limit, late_class, unbound_claim, volume};
pub use world::{Setup, World};

/// The `muster` binary under test.
pub const MUSTER: &str = env!("CARGO_BIN_EXE_muster");

/// `unwrap` with the whole chain of causes on one line.
#[track_caller]
fn must<T>(result: anyhow::Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error:#}"),
    }
}

/// Whether the suite has been told to use a Kubernetes from before `1.minor`. The default is the newest that it knows.
pub fn is_before(minor: u32) -> bool {
    let version = std::env::var("MUSTER_KUBERNETES_VERSION").unwrap_or_default();
    version.split('.').nth(1).and_then(|chosen| chosen.parse::<u32>().ok()).is_some_and(|chosen| chosen < minor)
}
