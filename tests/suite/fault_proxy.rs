//! The harness's fault proxy does what other tests rely on.

use std::time::{Duration, Instant};

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, PostParams, WatchEvent, WatchParams};
use kube::{Api, ResourceExt};
use tokio::time::timeout;

use crate::harness::*;

const A_MOMENT: Duration = Duration::from_millis(300);

async fn proxied() -> (World, Api<ConfigMap>) {
    let world = World::setup().without_muster().without_scheduler().without_controllers().with_proxy().start().await;
    let api = Api::default_namespaced(connect(world.proxy().kubeconfig()).await);
    (world, api)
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

fn creates() -> Match {
    requests("create", "configmaps")
}

#[tokio::test]
async fn a_failed_request_has_no_effect() {
    let (world, api) = proxied().await;
    let proxy = world.proxy();
    let refusal = proxy.fail(creates().after(1).times(1), 403);
    assert_eq!([create(&api, "a").await, create(&api, "b").await, create(&api, "c").await], [201, 403, 201]);
    assert!(refusal.hits() == 1 && !world.exists("ConfigMap", "b").await);
    assert_eq!(proxy.count(requests("write", "*")), 3);
}

#[tokio::test]
async fn a_request_whose_reply_is_failed_takes_effect() {
    let (world, api) = proxied().await;
    let proxy = world.proxy();
    let _ambiguous = proxy.fail_reply(creates().named("lost"), 504);
    assert!(create(&api, "lost").await == 504 && world.exists("ConfigMap", "lost").await);
    assert_eq!(proxy.count(requests("write", "*")), 1);
}

#[tokio::test]
async fn a_held_request_takes_effect_once_it_is_let_go() {
    let (world, api) = proxied().await;
    let proxy = world.proxy();
    let hold = proxy.hold(creates().named("held"));
    let release = async {
        world.eventually("the request arrives", async || hold.hits() == 1).await;
        world.consistently(A_MOMENT, "it has no effect", async || !world.exists("ConfigMap", "held").await).await;
        hold.lift();
    };
    assert_eq!(tokio::join!(create(&api, "held"), release).0, 201);
    assert_eq!(proxy.count(requests("write", "*")), 1);
}

#[tokio::test]
async fn a_request_whose_reply_is_delayed_takes_effect_at_once() {
    let (world, api) = proxied().await;
    let proxy = world.proxy();
    let _slow = proxy.delay_reply(creates(), Duration::from_secs(3600));
    tokio::select! {
        status = create(&api, "slow") => panic!("the reply {status} came early"),
        _ = world.wait_for("ConfigMap", "slow", "exists", |_| true) => {}
    }
    assert_eq!(proxy.count(requests("write", "*")), 1);
}

#[tokio::test]
async fn a_read_is_recorded_with_its_object_and_is_no_write() {
    let (world, api) = proxied().await;
    let proxy = world.proxy();
    create(&api, "a").await;
    api.get("a").await.unwrap();
    assert_eq!(proxy.count(requests("write", "*")), 1);
    let read = proxy.seen(requests("get", "configmaps")).remove(0);
    assert_eq!((read.namespace.as_str(), read.name.as_str()), ("default", "a"));
}

/// Watches for the names of the ConfigMaps that are added from now on.
async fn added(api: &Api<ConfigMap>) -> BoxStream<'static, String> {
    let version = api.list(&Default::default()).await.unwrap().metadata.resource_version.unwrap();
    let events = api.watch(&WatchParams::default(), &version).await.unwrap();
    let added = events.try_filter_map(async |event| match event {
        WatchEvent::Added(map) => Ok(Some(map.name_any())),
        WatchEvent::Error(status) => panic!("{status:?}"),
        _ => Ok(None),
    });
    added.map(Result::unwrap).boxed()
}

#[tokio::test]
async fn a_swallowed_event_never_arrives() {
    let (world, api) = proxied().await;
    let proxy = world.proxy();
    let mut added = added(&api).await;
    let _other_resource = proxy.swallow_events("pods");
    let swallow = proxy.swallow_events("configmaps");
    create(&api, "swallowed").await;
    world.eventually("the event is swallowed", async || swallow.hits() > 0).await;
    swallow.lift();
    create(&api, "next").await;
    assert_eq!(added.next().await.unwrap(), "next");
}

#[tokio::test]
async fn a_held_event_arrives_once_it_is_let_go() {
    let (world, api) = proxied().await;
    let proxy = world.proxy();
    let mut added = added(&api).await;
    let hold = proxy.hold_events("configmaps");
    create(&api, "held").await;
    assert!(timeout(A_MOMENT, added.next()).await.is_err());
    hold.lift();
    assert_eq!(added.next().await.unwrap(), "held");
}

#[tokio::test]
async fn a_delayed_event_arrives_late() {
    let (world, api) = proxied().await;
    let proxy = world.proxy();
    let mut added = added(&api).await;
    let _delay = proxy.delay_events("configmaps", A_MOMENT);
    let start = Instant::now();
    create(&api, "late").await;
    assert_eq!(added.next().await.unwrap(), "late");
    assert!(start.elapsed() >= A_MOMENT);
}

#[tokio::test]
async fn a_watch_can_be_ended_without_an_error() {
    let (world, api) = proxied().await;
    let proxy = world.proxy();
    let mut added = added(&api).await;
    proxy.end_watches();
    assert_eq!(added.next().await, None);
}
