//! Muster writes only to the groups that are its own to schedule.

use muster::api::names::MANAGED;

use super::*;
use crate::gangs::steps::*;

async fn start() -> World {
    let world = with_their_crds().with_proxy().start().await;
    world.add_node("node", node().gpus(16)).await;
    world
}

const PODLESS: Group = Group(VOLCANO, "podless");
const THEIRS: Group = Group(VOLCANO, "theirs");

fn their_pods() -> Vec<Value> {
    members("theirs", 2, |pod| pod.annotation(VOLCANO_ANNOTATION, "theirs").scheduler("volcano"))
}

fn writes_to(world: &World, group: Group) -> usize {
    world.proxy().count(requests("write", "*").named(group.1))
}

#[tokio::test]
async fn podless_groups_and_those_of_other_schedulers_are_left_alone() {
    let world = &start().await;
    let (mixed, labelled) = (Group(COSCHEDULING, "mixed"), Group(VOLCANO, "labelled"));
    world.apply(their_pods()).await;
    world.apply(members("other", 1, |pod| pod.label(COSCHEDULING_LABEL, "mixed").scheduler("coscheduling"))).await;
    world.apply(members("mixed", 1, |pod| pod.label(COSCHEDULING_LABEL, "mixed"))).await;
    is_unschedulable(world, "mixed-0").await;
    world.apply([PODLESS, THEIRS, mixed].map(|group| group.manifest(json!({"minMember": 2}))).to_vec()).await;
    is_told(world, "mixed-0", "1 more under another scheduler").await;

    let mut manifest = labelled.manifest(json!({"minMember": 2}));
    manifest["metadata"]["labels"] = json!({MANAGED: "true"});
    world.apply(manifest).await;
    labelled.reaches(world, "Inqueue").await;
    let untouched = async || [PODLESS, THEIRS, mixed].iter().all(|group| writes_to(world, *group) == 0);
    world.consistently(MOMENT, "the others are not written to", untouched).await;
    assert!(world.events("Pod", "theirs-0").await.is_empty());
}

#[tokio::test]
async fn a_group_stays_ours_after_its_last_pod() {
    let world = &start().await;
    let group = Group(COSCHEDULING, "gone");
    world.apply(group.manifest(json!({"minMember": 1}))).await;
    world.apply(members("gone", 1, |pod| pod.label(COSCHEDULING_LABEL, "gone"))).await;
    group.reaches(world, "Running").await;
    world.force_delete("Pod", "gone-0").await;
    assert_eq!(group.reaches(world, "Pending").await["running"], 0);
}

#[tokio::test]
async fn another_writer_of_the_status_is_not_fought() {
    let world = &start().await;
    let group = Group(COSCHEDULING, "shared");
    world.apply(group.manifest(json!({"minMember": 2}))).await;
    let mut pods = members("shared", 2, |pod| pod.label(COSCHEDULING_LABEL, "shared"));
    world.apply(pods.remove(0)).await;
    for _ in 0..3 {
        group.reaches(world, "Pending").await;
        group.send(world, "PATCH", "/status", json!({"status": {"phase": "Scheduling"}}).to_string().into()).await;
    }
    world.apply(pods).await;
    world.eventually("it is still scheduled", async || bound_of(world, "shared").await == 2).await;
    let kept = async || group.status(world).await["phase"] == "Scheduling";
    world.consistently(MOMENT, "the other writer's phase stays", kept).await;
}

#[tokio::test]
async fn adoption_advances_podless_groups_but_not_ended_ones() {
    let world = &mut start().await;
    world.apply(their_pods()).await;
    world.apply([PODLESS, THEIRS].map(|group| group.manifest(json!({"minMember": 2}))).to_vec()).await;
    let ended = Group(VOLCANO, "ended");
    let mut manifest = ended.manifest(json!({"minMember": 2}));
    manifest["status"] = json!({"phase": "Completed", "succeeded": 2});
    world.apply(manifest).await;
    world.stop_muster().await;
    world.start_muster(&["--adopt", "volcano"]).await;
    world.start_scheduler().await;

    // An operator makes the pods only now.
    PODLESS.reaches(world, "Inqueue").await;
    world.apply(members("podless", 2, |pod| pod.annotation(VOLCANO_ANNOTATION, "podless"))).await;
    PODLESS.reaches(world, "Running").await;
    assert_eq!([writes_to(world, ended), writes_to(world, THEIRS)], [0, 0]);
}
