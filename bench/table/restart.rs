//! A job on 16 nodes loses one, its other members abort, and a full queue waits behind it.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use http::Method;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::arena::{Arena, Batch, IN_FLIGHT, PODS, create, each, send};
use crate::contender::Contender;
use crate::rows::Extra;
use crate::witness::Witness;
use crate::{Figures, Setting, figures};

const NODES: usize = 16;
/// How long the job's controller takes to make the pods again, and how long after that the spare node comes free.
const DELAY: Duration = Duration::from_secs(10);

pub async fn lost_node(setting: &Setting, contender: &Contender) -> anyhow::Result<Figures> {
    let arena = Arena::start(setting, contender, NODES + 1, Extra::None).await?;
    let (cluster, witness) = (&arena.cluster, Witness::start(arena.cluster.client()).await?);
    let mut running = contender.start(cluster, false).await?;
    let remove = async |batch: &Batch| {
        let now = json!({"gracePeriodSeconds": 0});
        let one = async |index| {
            send(cluster, Method::DELETE, &format!("{PODS}/{}", batch.member(index)), &now).await.map(drop)
        };
        each(0..batch.size, IN_FLIGHT, one).await
    };
    let template = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "none"}]}});
    let job = json!({"metadata": {"name": "train"}, "spec": {"parallelism": NODES, "template": template}});
    let job = create(cluster, "/apis/batch/v1/namespaces/default/jobs", &job).await?;
    let train = Batch::gang("train".to_owned(), NODES).on_whole_nodes().owned_by(&job);
    let on_the_spare = Batch::gang("spare".to_owned(), 1).on_whole_nodes();
    for batch in [&train, &on_the_spare] {
        arena.submit(batch).await?;
        witness.gang(&batch.name).await?;
    }
    let younger = async |index: usize| {
        arena.submit(&Batch::gang(format!("younger-{index}"), 1 << (index % 4)).on_whole_nodes()).await
    };
    each(0..setting.scaled(200, 4), 4, younger).await?;

    let first: Value =
        send(cluster, Method::GET, &format!("{PODS}/{}", train.member(0)), &Value::Null).await?.parse()?;
    let node = first["spec"]["nodeName"].as_str().context("the job has no node")?;
    send(cluster, Method::DELETE, &format!("/api/v1/nodes/{node}"), &Value::Null).await?;
    remove(&train).await?;
    sleep(DELAY).await;
    arena.add_pods(&train).await?;
    sleep(DELAY).await;
    let began = Instant::now();
    remove(&on_the_spare).await?;
    let whole = witness.gang(&train.name).await?;
    running.check()?;
    ensure!(whole > began, "the job was whole before it had a spare node");
    let taken = witness.bind_count() - (2 * NODES + 1);
    Ok(figures([("time_s", (whole - began).as_secs_f64()), ("others_bound", taken as f64)]))
}
