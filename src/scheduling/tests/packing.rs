//! Packing by what is scarce in the cluster, whatever its name.

use super::build::*;
use super::preferences::{ledger_of, members_of, world_of};
use crate::scheduling::model::*;

const ENI: &str = "vpc.amazonaws.com/pod-eni";
const RDMA: &str = "mellanox.com/rdma";
const ASIC: &str = "example.com/asic";

/// A node with four of a device, which is the tightest fit by CPU, and two without. All have network interfaces.
fn mixed(device: &str) -> [NodeInfo; 3] {
    let plain = |name| node(name, 0).with(CPU, 16_000).with(ENI, 9).labelled("rack", "b");
    [node("rare", 0).with(device, 4).with(ENI, 9).labelled("rack", "a"), plain("cpu0"), plain("cpu1")]
}

#[test]
fn work_that_needs_no_device_keeps_off_their_nodes_while_others_have_room() {
    let plain = || gang("job", 2, 0);
    for device in [GPU, ASIC] {
        for job in [plain(), plain().asking(ENI, 1), plain().within("rack"), plain().preferring(&["rack"])] {
            let mut world = world_of(mixed(device));
            world.start(job);
            assert_eq!(world.nodes_of("job"), ["cpu0"; 2], "{device}");
            world.start(gang("rest", 4, 0).asking(CPU, 14_000));
            assert_eq!(world.nodes_of("rest"), ["cpu0", "cpu0", "cpu1", "cpu1"]);
            world.start(gang("last", 1, 0).asking(CPU, 14_000));
            assert_eq!(world.nodes_of("last"), ["rare"]);
        }
    }
}

#[test]
fn a_batch_of_ordinary_pods_keeps_off_them_too() {
    let mut world = world_of(mixed(GPU));
    world.settings.min_batch = 2;
    world.crash_muster(seconds(1));
    world.submit(pods("job", 8, 0));
    world.run(30);
    // Outside a batch, the model of kube-scheduler picks a node at random.
    assert_eq!(world.nodes_of("job"), ["cpu0"; 8]);
}

#[test]
fn a_common_device_on_the_other_nodes_alone_does_not_send_work_to_the_gpus() {
    let gpus = (0..40).map(|index| node(&format!("gpu{index}"), 1));
    let mut world = world_of(gpus.chain([node("cpu", 0).with(ENI, 107)]));
    world.start(gang("job", 2, 0));
    assert_eq!(world.nodes_of("job"), ["cpu"; 2]);
}

#[test]
fn a_launcher_joins_its_workers_only_if_no_other_node_has_room() {
    let mut job = gang("job", 3, 2);
    job.shapes[0] = shape(0);
    let mut world = world_of(mixed(GPU));
    world.start(job.clone());
    assert_eq!(world.nodes_of("job"), ["cpu0", "rare", "rare"]);

    let mut world = world_of([node("small", 1).with(CPU, -8000), node("large", 4)]);
    world.start(job);
    assert_eq!(world.nodes_of("job"), ["large"; 3]);
}

#[test]
fn a_second_device_does_not_break_an_empty_node() {
    for (each, asked) in [(1, 1), (2, 2), (63, 1)] {
        let mut world = world_of(["n0", "n1", "n2"].map(|name| node(name, 8).with(RDMA, each)));
        world.start(gang("first", 1, 4).on(HOST, "n1"));
        world.start(gang("job", 1, 4).asking(RDMA, asked));
        assert_eq!(world.nodes_of("job"), ["n1"], "{asked} of {each}");
    }
}

#[test]
fn a_gang_is_short_of_the_device_that_is_scarce() {
    let mut world = world_of([node("n0", 8).with(RDMA, 1)]);
    world.start(gang("job", 2, 8).asking(RDMA, 1));
    assert_eq!(world.reason("job"), "InsufficientResources: 1 of 2 members fit; short 8 nvidia.com/gpu");
}

#[test]
fn a_device_that_never_runs_out_first_is_not_packed_by() {
    let ledger = ledger_of([node("n0", 8).with(ENI, 107), node("n1", 0).with(ENI, 107)]);
    for (gpus, resource) in [(0, CPU), (1, GPU)] {
        assert_eq!(ledger.packed_by(&gang("job", 1, gpus).asking(ENI, 1).shapes[0]), resource);
    }
}

#[test]
fn ordinary_pods_are_scored_away_from_devices_that_they_do_not_need() {
    let mut world = world_of(mixed(ASIC));
    world.start(gang("job", 1, 0).asking(CPU, 14_000));
    let pod = &members_of(&pods("lone", 1, 0))[0];
    assert_eq!(world.core().prioritize(pod, &["rare", "cpu0", "cpu1", "unknown"]), [0, 6, 3, 0]);
    assert_eq!(world.core().prioritize(pod, &["cpu0", "cpu1"]), [4, 0]);
}

#[test]
fn the_dashboard_leads_with_the_scarce_device() {
    assert_eq!(world_of(mixed(ASIC)).core().views().overview().resources, [ASIC, ENI, CPU, MEMORY].map(Text::from));
}
