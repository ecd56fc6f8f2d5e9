//! Two replicas, each a Muster with its own kube-scheduler beside it. `--nocapture` shows how long each step took.

use std::path::Path;
use std::time::{Duration, Instant};

use muster::api::names::GATE;
use muster::sandbox::loopback::Port;
use muster::sandbox::{Muster, Process};

use super::*;

const SCHEDULER_LEASE: &str = "kube-system/muster-kube-scheduler";

struct Replica {
    scheduler: Option<Process>,
    muster: Muster,
    proxy: Proxy,
}

impl Replica {
    async fn start(world: &World) -> Self {
        Self::start_with(world, &[]).await
    }

    async fn start_with(world: &World, args: &[String]) -> Self {
        let proxy = Proxy::start(&world.cluster, world.cluster.client());
        let args = [args, &world.binding_args()].concat();
        let muster = Muster::start(&world.cluster, Path::new(MUSTER), proxy.kubeconfig(), &args).await.unwrap();
        Self { scheduler: None, muster, proxy }
    }

    /// Returns once it leads or contends.
    async fn start_scheduler(&mut self, world: &World) {
        let mut config = self.muster.scheduler_config().await.unwrap();
        config["leaderElection"]["leaderElect"] = true.into();
        let scheduler = self.scheduler.insert(world.cluster.start_scheduler(config).await.unwrap());
        scheduler.wait_until(|it| std::future::ready(it.log().contains("to acquire leader lease"))).await.unwrap();
    }

    async fn leads(&self, world: &World) -> bool {
        lease_holder(world, "muster").await.ends_with(self.muster.extender_url().trim_start_matches("http://"))
    }

    fn signal(&mut self, signal: i32) {
        self.scheduler.iter_mut().chain([&mut self.muster.process]).for_each(|process| process.signal(signal));
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        for process in self.scheduler.iter().chain([&self.muster.process]).filter(|_| std::thread::panicking()) {
            eprintln!("--- {}\n{}", process.log_file().display(), process.log_tail(25));
        }
    }
}

async fn bare_world(setup: Setup) -> World {
    setup.without_muster().without_scheduler().without_controllers().without_kubelet().start().await
}

async fn time_a_gang(world: &World, name: &str, after: &str) {
    let began = Instant::now();
    world.apply(gang_in("main", name, 2)).await;
    until_bound(world, name, 2).await;
    println!("a gang was bound {:.1?} after {after}", began.elapsed());
}

both_ways!(service_moves_between_replicas_and_the_half_bound_gang_comes_first);
async fn service_moves_between_replicas_and_the_half_bound_gang_comes_first(setup: Setup) {
    let world = bare_world(setup).await;
    add_pool(&world, "main", 8).await;
    let (mut first, mut second) = (Replica::start(&world).await, Replica::start(&world).await);
    second.start_scheduler(&world).await;
    world.eventually("a kube-scheduler leads", async || !lease_holder(&world, SCHEDULER_LEASE).await.is_empty()).await;
    first.start_scheduler(&world).await;
    assert!(first.leads(&world).await);

    time_a_gang(&world, "split", "the two leaders were in different replicas").await;
    assert!(second.leads(&world).await);
    assert_eq!(first.proxy.count(bindings("")), 0);

    second.signal(libc::SIGTERM);
    time_a_gang(&world, "stopped", "a clean stop").await;
    assert!(second.muster.process.exit().await.unwrap().success());
    assert!(first.leads(&world).await);

    second.muster.restart().await.unwrap();
    second.start_scheduler(&world).await;
    let rival = gang_in("main", "rival", 1);
    world.apply(rival.pod_group()).await;
    let _throttled = half_bind(&world, &first.proxy, &gang_in("main", "half", 4)).await;
    first.signal(libc::SIGKILL);
    let killed = Instant::now();
    world.apply(rival.pods()).await;
    until_bound(&world, "half", 4).await;
    println!("a half-bound gang was finished {:.1?} after a kill", killed.elapsed());
    assert_eq!(world.bound("rival").await, 0);
    assert_eq!(second.proxy.count(bindings("half-")), 1);
}

both_ways!(a_leader_that_cannot_renew_stops_binding_before_its_lease_ends);
async fn a_leader_that_cannot_renew_stops_binding_before_its_lease_ends(setup: Setup) {
    let world = bare_world(setup).await;
    add_pool(&world, "main", 2).await;
    let (mut cut_off, standby) = (Replica::start(&world).await, Replica::start(&world).await);
    cut_off.start_scheduler(&world).await;
    let gang = gang_in("main", "half", 2).spec(json!({"maxScheduleTime": "10m"}));
    let throttled = half_bind(&world, &cut_off.proxy, &gang).await;

    // It goes on trying the last Binding, which shows for how long it believes itself the leader.
    let partition = cut_off.proxy.hold(requests("*", "leases"));
    world.eventually("the standby takes over", async || standby.leads(&world).await).await;
    let taken = standby.proxy.seen(requests("update", "leases"))[0].at;
    let last_try = cut_off.proxy.seen(bindings("half-1")).pop().unwrap().at;
    assert!(last_try < taken && cut_off.muster.process.log().contains("binding has stopped"));
    println!("the last Binding was sent {:.1?} before the takeover", taken - last_try);
    throttled.lift();
    let idle = async || world.bound("half").await == 1;
    world.consistently(Duration::from_secs(4), "the former leader binds nothing", idle).await;

    // Only its kube-scheduler runs, so it gets the Lease back once it can ask.
    partition.lift();
    until_bound(&world, "half", 2).await;
    assert!(cut_off.leads(&world).await);
}

/// A leader with a kube-scheduler, and a standby that serves the webhooks on this port and gates every backlog.
async fn leader_and_standby(world: &World, port: &Port) -> (Replica, Replica) {
    add_pool(world, "main", 2).await;
    let mut leader = Replica::start(world).await;
    leader.start_scheduler(world).await;
    let address = port.address();
    let flags =
        [format!("--webhook-listen={address}"), format!("--webhook-url=https://{address}"), "--ungated-gangs=0".into()];
    (leader, Replica::start_with(world, &flags).await)
}

both_ways!(a_standby_gates_a_backlog);
async fn a_standby_gates_a_backlog(setup: Setup) {
    let (world, port) = (bare_world(setup).await, Port::claim().unwrap());
    let _replicas = leader_and_standby(&world, &port).await;
    let member = gang("huge", 2).gpus_each(8).annotation_only().member(0).json().to_string();
    let is_gated = async || {
        let request = http::Request::post("/api/v1/namespaces/default/pods?dryRun=All");
        let created = world.cluster.client().request_text(request.body(member.clone().into_bytes()).unwrap()).await;
        created.unwrap().contains(GATE)
    };
    world.eventually("the standby gates a gang that cannot fit", is_gated).await;
}

both_ways!(a_paused_leader_wakes_without_binding);
async fn a_paused_leader_wakes_without_binding(setup: Setup) {
    let (world, port) = (bare_world(setup).await, Port::claim().unwrap());
    let (mut leader, standby) = leader_and_standby(&world, &port).await;
    let gang = gang_in("main", "half", 2).spec(json!({"maxScheduleTime": "10m"}));
    let throttled = half_bind(&world, &leader.proxy, &gang).await;
    let scheduling = |seen: &Seen| seen.is_write() && (seen.resource.starts_with("pod") || seen.resource == "events");
    assert_eq!(standby.proxy.count(requests("*", "*").when(scheduling)), 0);
    // The next try is then over a second away, so the pause cannot fall between its last check and its sending.
    world.eventually("the last Binding is tried five times", async || throttled.hits() >= 5).await;
    leader.muster.process.signal(libc::SIGSTOP);
    leader.scheduler = None;
    world.eventually("the standby takes over", async || standby.leads(&world).await).await;

    // Its next try of the last Binding is long overdue when it wakes.
    throttled.lift();
    leader.muster.process.signal(libc::SIGCONT);
    world
        .eventually("it learns of its loss", async || leader.muster.process.log().contains("binding has stopped"))
        .await;
    world.consistently(Duration::from_secs(1), "it binds nothing", async || world.bound("half").await == 1).await;
}
