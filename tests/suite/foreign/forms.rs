//! Each form that Muster reads starts whole, and one that it cannot follow never starts.

use super::*;
use crate::gangs::steps::*;

/// Checks that two members stay unbound on one GPU, and bind once there is another.
async fn pair_waits_then_starts(world: &World, name: &str) {
    world.add_node(&format!("{name}-first"), node().gpus(1)).await;
    world.eventually("both members exist", async || pods_of(world, name).await.len() == 2).await;
    for member in pods_of(world, name).await {
        is_told(world, name_of(&member), "1 of 2 members fit").await;
    }
    assert_eq!(bound_of(world, name).await, 0);
    world.add_node(&format!("{name}-second"), node().gpus(1)).await;
    world.eventually("both members are bound", async || bound_of(world, name).await == 2).await;
}

#[tokio::test]
async fn forms_without_a_crd_need_none() {
    let world = &World::start().await;
    let labelled = |pod: PodBuilder| {
        pod.label("pod-group.scheduling.sigs.k8s.io/name", "labels")
            .label("pod-group.scheduling.sigs.k8s.io/min-available", "2")
    };
    world.apply(members("labels", 2, labelled)).await;
    pair_waits_then_starts(world, "labels").await;
    world.wait_for_phase("PodGroup", "labels", "Running").await;

    let annotated = |pod: PodBuilder| {
        pod.annotation("gang.scheduling.koordinator.sh/name", "koordinator")
            .annotation("gang.scheduling.koordinator.sh/min-available", "2")
    };
    world.apply(members("koordinator", 2, annotated)).await;
    pair_waits_then_starts(world, "koordinator").await;

    let mut deployment = workload("Deployment", "sized", 2, pod("sized").gpus(1));
    deployment["metadata"]["annotations"] = json!({"scheduling.volcano.sh/group-min-member": "2"});
    world.apply(deployment).await;
    pair_waits_then_starts(world, "sized").await;
}

#[tokio::test]
async fn a_form_that_cannot_be_followed_is_reported_and_not_started() {
    let world = &World::start().await;
    world.add_node("node", node()).await;
    let cases = [
        ("kueue.x-k8s.io/pod-group-name", "needs the annotation kueue.x-k8s.io/pod-group-total-count"),
        ("pod-group-name", "PodGroup default/g (scheduling.run.ai) does not exist"),
        ("yunikorn.apache.org/task-group-name", "needs yunikorn.apache.org/app-id"),
    ];
    for (index, (key, words)) in cases.into_iter().enumerate() {
        let name = format!("unread-{index}");
        world.apply(pod(&name).label("app", "unread").annotation(key, "g")).await;
        is_unschedulable(world, &name).await;
        is_told(world, &name, words).await;
    }
    assert_eq!(bound_of(world, "unread").await, 0);
}

#[tokio::test]
async fn a_crd_may_come_late_and_go_again() {
    let world = &World::start().await;
    world.add_node("node", node()).await;
    let declare = |pod: PodBuilder| pod.label(COSCHEDULING_LABEL, "late");
    let missing = "PodGroup default/late (scheduling.x-k8s.io) does not exist";
    world.apply(members("late", 2, declare)).await;
    is_told(world, "late-0", missing).await;
    world.apply(vec![crd(COSCHEDULING), Group(COSCHEDULING, "late").manifest(json!({"minMember": 2}))]).await;
    pair_waits_then_starts(world, "late").await;

    world.delete("CustomResourceDefinition", "podgroups.scheduling.x-k8s.io").await;
    world.wait_until_gone("CustomResourceDefinition", "podgroups.scheduling.x-k8s.io").await;
    world.apply(declare(pod("after"))).await;
    is_told(world, "after", missing).await;
    world.apply(gang("own", 2)).await;
    starts(world, "own", 2).await;
}

#[tokio::test]
async fn each_pod_group_has_its_status_in_its_own_words() {
    let world = &World::start().await;
    world.apply([COSCHEDULING, EARLY_COSCHEDULING, VOLCANO].map(crd).to_vec()).await;
    for (group, key, [waiting, bound, done]) in [
        (Group(COSCHEDULING, "plugins"), COSCHEDULING_LABEL, ["Pending", "Scheduling", "Finished"]),
        (Group(EARLY_COSCHEDULING, "early"), "pod-group.scheduling.sigs.k8s.io", ["Pending", "Scheduled", "Finished"]),
        (Group(VOLCANO, "volcano"), VOLCANO_ANNOTATION, ["Inqueue", "Running", "Completed"]),
    ] {
        let name = group.1;
        world.clear().await;
        world.kubelet().keep_pending(name);
        world.apply(group.manifest(json!({"minMember": 2}))).await;
        let declare =
            |pod: PodBuilder| if group.0 == VOLCANO { pod.annotation(key, name) } else { pod.label(key, name) };
        world.apply(members(name, 2, declare)).await;
        group.reaches(world, waiting).await;
        pair_waits_then_starts(world, name).await;
        group.reaches(world, bound).await;

        world.kubelet().let_run(name);
        world.eventually("both run", async || group.status(world).await["running"] == 2).await;
        assert_eq!(group.status(world).await["phase"], "Running");
        for index in 0..2 {
            world.kubelet().succeed(&format!("{name}-{index}")).await.unwrap();
        }
        let status = group.reaches(world, done).await;
        assert_eq!([&status["running"], &status["succeeded"], &status["failed"]], [0, 2, 0]);
    }
}

#[tokio::test]
async fn volcano_roles_are_part_of_the_quorum() {
    let world = &with_their_crds().start().await;
    world.add_nodes("node", 2, node().gpus(1)).await;
    let group = Group(VOLCANO, "roles");
    let in_role =
        |pod: PodBuilder, role| pod.annotation(VOLCANO_ANNOTATION, "roles").annotation("volcano.sh/task-spec", role);
    world.apply(group.manifest(json!({"minMember": 2, "minTaskMember": {"master": 1, "worker": 1}}))).await;
    world.apply(members("workers", 2, |pod| in_role(pod, "worker"))).await;
    let says_why = async || {
        let group = json!({"status": group.status(world).await});
        let unschedulable = condition(&group, "Unschedulable");
        unschedulable["status"] == "True" && unschedulable["message"] == "0 of 1 members with role master exist"
    };
    world.eventually("the group names the missing role", says_why).await;
    assert_eq!(bound_of(world, "workers").await, 0);

    world.apply(members("master", 1, |pod| in_role(pod, "master"))).await;
    lands(world, "master-0").await;
    group.reaches(world, "Running").await;
    assert_eq!(bound_of(world, "workers").await, 1);
}

#[tokio::test]
async fn volcanos_queue_counts_if_there_is_such_a_queue_and_is_reported_if_not() {
    let world = &with_their_crds().start().await;
    world.add_node("node", node().gpus(2)).await;
    world.apply(crate::sharing::queues::queue("closed", json!({"limit": {"pods": 0}}))).await;
    world.wait_for("Queue", "closed", "is ready", |queue| condition(queue, "Ready")["status"] == "True").await;
    for name in ["closed", "absent"] {
        world.apply(Group(VOLCANO, name).manifest(json!({"minMember": 1, "queue": name}))).await;
        world.apply(members(name, 1, |pod| pod.annotation("scheduling.k8s.io/group-name", name))).await;
    }
    is_told(world, "closed-0", "Queue closed uses 0 of its limit of 0").await;
    world.eventually("the other is bound", async || bound_of(world, "absent").await == 1).await;
    let says = |event: &Value| text(&event["message"]).contains("absent has no effect, as there is no such Queue");
    world.eventually("it is reported", async || world.events("PodGroup", "absent").await.iter().any(says)).await;
}
