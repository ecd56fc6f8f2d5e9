//! The harness's fault proxy does what other tests rely on.

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, PostParams, WatchEvent, WatchParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, ResourceExt};
use tokio::time::timeout;

use crate::harness::*;

const A_MOMENT: Duration = Duration::from_millis(300);

async fn proxied() -> (World, Api<ConfigMap>) {
    let world = World::setup().without_muster().without_scheduler().without_controllers().with_proxy().start().await;
    let kubeconfig = Kubeconfig::read_from(world.proxy().kubeconfig()).unwrap();
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
    (config.default_retry, config.proxy_url) = (false, None);
    (world, Api::default_namespaced(Client::try_from(config).unwrap()))
}

/// The status of the reply.
async fn create(api: &Api<ConfigMap>, name: &str) -> u16 {
    let map =
        ConfigMap { metadata: ObjectMeta { name: Some(name.into()), ..Default::default() }, ..Default::default() };
    match api.create(&PostParams::default(), &map).await {
        Ok(_) => 201,
        Err(kube::Error::Api(status)) => status.code,
        Err(error) => panic!("{error}"),
    }
}

#[tokio::test]
async fn requests_and_replies_are_failed_held_delayed_and_counted() {
    let (world, api) = proxied().await;
    let proxy = world.proxy();
    let creates = || requests("create", "configmaps");

    let refusal = proxy.fail(creates().after(1).times(1), 403);
    assert_eq!([create(&api, "a").await, create(&api, "b").await, create(&api, "c").await], [201, 403, 201]);
    assert!(refusal.hits() == 1 && !world.exists("ConfigMap", "b").await);

    let _ambiguous = proxy.fail_reply(creates().named("lost"), 504);
    assert!(create(&api, "lost").await == 504 && world.exists("ConfigMap", "lost").await);

    let hold = proxy.hold(creates().named("held"));
    let release = async {
        world.eventually("the request arrives", async || hold.hits() == 1).await;
        world.consistently(A_MOMENT, "it has no effect", async || !world.exists("ConfigMap", "held").await).await;
        hold.lift();
    };
    assert_eq!(tokio::join!(create(&api, "held"), release).0, 201);

    let _slow = proxy.delay_reply(creates(), Duration::from_secs(3600));
    tokio::select! {
        status = create(&api, "slow") => panic!("the reply {status} came early"),
        _ = world.wait_for("ConfigMap", "slow", "exists", |_| true) => {}
    }

    api.get("a").await.unwrap();
    assert_eq!(proxy.count(requests("write", "*")), 6);
    let read = proxy.seen(requests("get", "configmaps")).remove(0);
    assert_eq!((read.namespace.as_str(), read.name.as_str()), ("default", "a"));
}

#[tokio::test]
async fn watch_events_are_swallowed_held_delayed_and_ended() {
    let (world, api) = proxied().await;
    let proxy = world.proxy();
    let version = api.list(&Default::default()).await.unwrap().metadata.resource_version.unwrap();
    let events = api.watch(&WatchParams::default(), &version).await.unwrap();
    let added = events.try_filter_map(async |event| match event {
        WatchEvent::Added(map) => Ok(Some(map.name_any())),
        WatchEvent::Error(status) => panic!("{status:?}"),
        _ => Ok(None),
    });
    let mut added = added.map(Result::unwrap).boxed();

    let _other_resource = proxy.swallow_events("pods");
    let swallow = proxy.swallow_events("configmaps");
    create(&api, "swallowed").await;
    world.eventually("the event is swallowed", async || swallow.hits() > 0).await;
    swallow.lift();

    let hold = proxy.hold_events("configmaps");
    create(&api, "held").await;
    assert!(timeout(A_MOMENT, added.next()).await.is_err());
    hold.lift();
    assert_eq!(added.next().await.unwrap(), "held");

    let _delay = proxy.delay_events("configmaps", A_MOMENT);
    let start = Instant::now();
    create(&api, "late").await;
    assert_eq!(added.next().await.unwrap(), "late");
    assert!(start.elapsed() >= A_MOMENT);

    proxy.end_watches();
    assert_eq!(added.next().await, None);
}
