//! The dashboard, as a running Muster serves it.

#[cfg(feature = "outside-tools")]
mod browser;
#[cfg(feature = "outside-tools")]
mod page;
#[cfg(feature = "outside-tools")]
mod past;
#[cfg(feature = "outside-tools")]
mod places;
mod sample_load;

use std::path::Path;

use http::Method;
use muster::sandbox::Muster;
use muster::sandbox::loopback::{self, Port};

use crate::harness::*;

#[tokio::test]
async fn a_standby_names_the_leader_on_the_address_it_was_given() {
    let world = World::setup().without_controllers().without_scheduler().start().await;
    world.apply(gang("second", 1)).await;
    world.eventually("the leader shows it", async || world.operations("/gangs/default/second").await.0 == 200).await;
    let port = Port::claim().unwrap();
    let args = [format!("--dashboard-listen={}", port.address())];
    let standby = Muster::start(&world.cluster, Path::new(MUSTER), world.cluster.kubeconfig(), &args).await.unwrap();
    let get = async |url: String| loopback::request(Method::GET, &url, "").await.unwrap();
    let leader = world.get("Lease", "muster").await["spec"]["holderIdentity"].as_str().unwrap().to_owned();
    let (_, page) = get(port.url()).await;
    assert!(page.contains("This replica stands by") && page.contains(&leader), "{page}");
    assert_eq!(get(port.url() + "/metrics").await.0, 404);
    assert!(!get(standby.operations_url()).await.1.contains("stands by"));
    assert_eq!(get(standby.operations_url() + "/gangs/default/second").await.0, 404);
}
