//! `muster sandbox --sample-load`, run as a user runs it.

use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, BufReader};

use super::*;

#[tokio::test]
async fn the_sample_load_fills_the_page_at_the_printed_address() {
    let footprint = Footprint::default();
    let mut sandbox = footprint.command(MUSTER).args(["sandbox", "--sample-load", "--nodes", "6"]).spawn().unwrap();
    let mut lines = BufReader::new(sandbox.stdout.take().unwrap()).lines();
    let address = loop {
        let line = lines.next_line().await.unwrap().expect("the address is printed");
        if let Some(address) = line.strip_prefix("Dashboard: ") {
            break address.to_owned();
        }
    };
    let deadline = Instant::now() + Duration::from_secs(120);
    let mut missing = vec!["running for", "planned to start", "guaranteed", ">rack-1<"];
    while !missing.is_empty() {
        let (_, page) = loopback::request(Method::GET, &address, "").await.unwrap();
        missing.retain(|sign| !page.contains(sign));
        assert!(Instant::now() < deadline, "never showed {missing:?}: {page}");
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    Footprint::signal(&sandbox, libc::SIGINT);
    assert!(sandbox.wait().await.unwrap().success());
    footprint.vanishes().await;
}

#[tokio::test]
async fn the_sample_load_is_refused_without_gpus() {
    let footprint = Footprint::default();
    let refused = footprint.command(MUSTER).args(["sandbox", "--sample-load", "--gpus", "0"]).output().await.unwrap();
    assert!(!refused.status.success() && String::from_utf8_lossy(&refused.stderr).contains("--gpus"));
}
