//! Each kind starts whole, restarts and is updated.

use futures::future::join_all;
use muster::sandbox::loopback::Port;

use super::manifests::*;
use super::operators::Operator;
use super::*;
use crate::gangs::steps::MOMENT;

struct Case {
    /// With this name, and with one more pod for `1`.
    object: fn(&str, usize) -> Value,
    name: &'static str,
    /// The rack of each slot that it needs, and last that of the slot which the larger one needs too.
    racks: &'static [usize],
}

async fn starts_whole_and_never_deadlocks(cases: &[Case]) {
    let port = Port::claim().unwrap();
    let world = &with_auto_gangs(&port).await;
    let run = async |Case { object, name, racks }: &Case| {
        let size = racks.len() - 1;
        for (index, rack) in racks[..size - 1].iter().enumerate() {
            add_slot(world, name, index, *rack).await;
        }
        let mut operator = Operator::submit(world, object(name, 0)).await;
        let groups = operator.until_groups(1, "lack room", lacks_room).await;
        assert_eq!(groups[0]["spec"]["minMember"], size, "{name}");
        let none_binds = async || {
            operator.act().await;
            bound(world, name).await == 0
        };
        world.consistently(MOMENT, &format!("one slot short, no pod of {name} binds"), none_binds).await;

        add_slot(world, name, size - 1, racks[size - 1]).await;
        let first = operator.until_running(size, &[]).await;
        operator.restart().await;
        let second = operator.until_running(size, &first).await;

        operator.update(object(name, 1)).await;
        operator
            .until_groups(1, "lack room", |group| group["spec"]["minMember"] == size + 1 && lacks_room(group))
            .await;
        assert_eq!(bound(world, name).await, 0, "{name}");
        add_slot(world, name, size, racks[size]).await;
        operator.until_running(size + 1, &second).await;
        operator.until_groups(1, "run", |group| phase_of(group) == "Running").await;
    };
    join_all(cases.iter().map(run)).await;
}

#[tokio::test]
async fn kinds_whose_pods_all_exist_at_once() {
    const THREE: &[usize] = &[0; 4];
    starts_whole_and_never_deadlocks(&[
        Case { name: "job", racks: THREE, object: |name, more| job(name, 3 + more) },
        Case {
            name: "jobset",
            racks: &[0; 6],
            object: |name, more| {
                job_set(name, &[replicated_job(name, "driver", 1, 1 + more), replicated_job(name, "workers", 2, 2)])
            },
        },
        Case { name: "lws", racks: THREE, object: |name, more| leader_worker_set(name, 1, 3 + more) },
        Case { name: "raycluster", racks: THREE, object: |name, more| ray_cluster(name, 1, 2 + more) },
        Case { name: "rayjob", racks: THREE, object: |name, more| ray_job(name, 2 + more) },
        Case { name: "mpijob", racks: THREE, object: |name, more| mpi_job(name, 2 + more, "AtStartup") },
    ])
    .await;
}

#[tokio::test]
async fn kinds_with_pods_that_are_created_later() {
    const THREE: &[usize] = &[0; 4];
    starts_whole_and_never_deadlocks(&[
        Case {
            name: "inorder",
            racks: THREE,
            object: |name, more| {
                let jobs = [replicated_job(name, "driver", 1, 1), replicated_job(name, "workers", 1, 2 + more)];
                merged(job_set(name, &jobs), json!({"spec": {"startupPolicy": {"startupPolicyOrder": "InOrder"}}}))
            },
        },
        Case {
            name: "apart",
            racks: &[0, 0, 1, 2, 2, 1, 2],
            object: |name, more| {
                let jobs = [replicated_job(name, "slices", 2, 2), replicated_job(name, "other", 1, 2 + more)];
                annotated(job_set(name, &jobs), JOB_SET_EXCLUSIVE, "rack")
            },
        },
        Case { name: "trainjob", racks: THREE, object: |name, more| train_job(name, 3 + more) },
        Case {
            name: "ready",
            racks: THREE,
            object: |name, more| {
                merged(leader_worker_set(name, 1, 3 + more), json!({"spec": {"startupPolicy": "LeaderReady"}}))
            },
        },
        Case {
            name: "exclusive",
            racks: THREE,
            object: |name, more| annotated(leader_worker_set(name, 1, 3 + more), GROUP_EXCLUSIVE, "rack"),
        },
        Case { name: "waiting", racks: THREE, object: |name, more| mpi_job(name, 2 + more, "WaitForWorkersReady") },
        Case { name: "spark", racks: THREE, object: |name, more| spark_application(name, 2 + more) },
    ])
    .await;
}

#[tokio::test]
async fn replicas_stages_and_attempts_are_gangs_of_their_own() {
    let port = Port::claim().unwrap();
    let world = &with_auto_gangs(&port).await;
    let add_slots =
        async |name: &str, count: usize| drop(join_all((0..count).map(|it| add_slot(world, name, it, 0))).await);
    let rival = async |name: &str, size: usize| {
        let group = format!("rival-{name}");
        world
            .apply(gang(&group, size).gpus_each(1).each(|pod| pod.spec(json!({"nodeSelector": {"pool": name}}))))
            .await;
        world.wait_for("PodGroup", &group, "lacks room", lacks_room).await;
    };

    let whole_replicas_serve_and_roll_in_a_full_cluster = async {
        add_slots("serve", 3).await;
        let mut operator = Operator::submit(world, leader_worker_set("serve", 2, 2)).await;
        operator.until_groups(2, "run or lack room", |group| phase_of(group) == "Running" || lacks_room(group)).await;
        assert_eq!(bound(world, "serve").await, 2);
        add_slot(world, "serve", 3, 0).await;
        let old = operator.until_running(4, &[]).await;
        rival("serve", 2).await;
        operator.update(leader_worker_set("serve", 2, 2)).await;
        operator.until_running(4, &old).await;
        operator.until_groups(2, "run", |group| phase_of(group) == "Running").await;
    };
    let a_new_attempt_has_the_places_of_the_old = async {
        add_slots("again", 2).await;
        // The old pods are still on their nodes when the new ones come.
        let slow = json!({"metadata": {"annotations": {"sandbox.muster.dev/terminate-after": "4s"}}});
        let workers =
            merged(replicated_job("again", "workers", 2, 1), json!({"template": {"spec": {"template": slow}}}));
        let mut operator = Operator::submit(world, job_set("again", &[workers])).await;
        let old = operator.until_running(2, &[]).await;
        rival("again", 1).await;
        operator.restart().await;
        operator.until_running(2, &old).await;
        operator.until_groups(1, "run", |group| phase_of(group) == "Running").await;
    };
    let stages_do_not_add_up_and_successes_count_across_jobs = async {
        add_slots("steps", 3).await;
        let role = |role: &str, pods| replicated_job("steps", role, 1, pods);
        let jobs = [
            role("fetch", 2),
            after(role("short", 1), "fetch", "Complete"),
            after(role("long", 2), "fetch", "Complete"),
        ];
        let operator = Operator::submit(world, job_set("steps", &jobs)).await;
        let fetchers = operator.until_running(2, &[]).await;
        join_all(fetchers.iter().map(async |pod| world.kubelet().succeed(name_of(pod)).await.unwrap())).await;
        let pods = operator.until_running(3, &fetchers).await;
        let of_role = |role: &str| pods.iter().find(|pod| name_of(pod).contains(role)).unwrap();
        world.kubelet().succeed(name_of(of_role("short"))).await.unwrap();
        operator.until_running(2, &fetchers).await;
        // Unlike a pod that fails, one that a suspension takes away is replaced at once.
        world.patch("Job", "steps-long-0", json!({"spec": {"suspend": true}})).await;
        operator.until("the workers have gone", <[Value]>::is_empty).await;
        world.patch("Job", "steps-long-0", json!({"spec": {"suspend": false}})).await;
        operator.until_running(2, &pods).await;
    };
    let the_last_wave_of_a_job_is_not_stranded = async {
        add_slots("waves", 2).await;
        let pods = json!({"metadata": {"annotations": {"sandbox.muster.dev/run-for": "100ms"}}});
        world.apply(merged(job("waves", 2), json!({"spec": {"completions": 3, "template": pods}}))).await;
        world.wait_for("Job", "waves", "completes", |job| job["status"]["succeeded"] == 3).await;
    };
    tokio::join!(
        whole_replicas_serve_and_roll_in_a_full_cluster,
        a_new_attempt_has_the_places_of_the_old,
        stages_do_not_add_up_and_successes_count_across_jobs,
        the_last_wave_of_a_job_is_not_stranded
    );
    for rival in ["rival-serve", "rival-again"] {
        assert_eq!(world.bound(rival).await, 0, "{rival}");
    }
}
