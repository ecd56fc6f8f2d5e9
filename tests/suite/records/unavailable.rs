//! Where a record cannot be written.

use super::*;

/// Runs three gangs to their end, and waits until each has been logged.
async fn runs_go_on_and_are_logged(world: &World) {
    for name in ["a", "b", "c"] {
        run(world, gpu_gang(name, 4)).await;
        finish(world, name).await;
    }
    world.eventually("each is logged", async || logged(world, "run ended").len() == 3).await;
    assert_eq!(logged(world, "cannot write GangRuns").len(), 1);
}

#[tokio::test]
async fn without_the_crds_gangs_start_and_muster_warns_once() {
    let is_of_records = |kind: &str| ["GangRun", "DailyUsage"].contains(&kind);
    let setup = World::setup().cluster(move |options| options.crds.retain(|it| !is_of_records(&it.spec.names.kind)));
    let world = &start(setup.without_controllers()).await;
    runs_go_on_and_are_logged(world).await;
    assert_eq!(logged(world, "WARN").len(), 1, "{:?}", logged(world, "WARN"));
}

#[tokio::test]
async fn without_the_rights_gangs_start_and_records_follow_once_they_are_granted() {
    let world =
        &mut start(World::setup().with_proxy().without_muster().without_scheduler().without_controllers()).await;
    let refusals = ["gangruns", "dailyusages"].map(|resource| world.proxy().fail(requests("*", resource), 403));
    let _journal = world.proxy().fail(requests("*", "configmaps").named(JOURNAL), 403);
    world.start_muster(&[]).await;
    world.start_scheduler().await;
    runs_go_on_and_are_logged(world).await;
    assert_eq!(logged(world, "cannot keep the journal").len(), 1);
    drop(refusals);
    only_record(world, "c").await;
}

#[tokio::test]
async fn the_run_of_a_deleted_namespace_is_logged_and_tried_once() {
    let world = &start(World::setup().with_proxy()).await;
    world.add_namespace("doomed").await;
    world.apply(gpu_gang("doomed/train", 2)).await;
    world.wait_for_phase("PodGroup", "doomed/train", "Running").await;
    world.delete("Namespace", "doomed").await;
    world.eventually("the record is dropped", async || counted(world, "dropped").await == 1.0).await;
    until_journal_is_empty(world).await;
    assert_eq!(world.proxy().count(requests("create", "gangruns")), 1);
    assert_eq!([logged(world, "run ended").len(), logged(world, "cannot write GangRuns").len()], [1, 0]);
}
