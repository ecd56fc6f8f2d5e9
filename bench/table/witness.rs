//! The watch that takes the times and checks the result. It shares no code with Muster, and believes no contender.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use http_body_util::BodyExt;
use kube::Client;
use kube::client::Body;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::arena::{GPU, GPUS_PER_NODE, PODS};

/// A trial fails when no pod has changed for this long.
const STALL: Duration = Duration::from_secs(90);

pub struct Witness {
    seen: watch::Receiver<Seen>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Seen {
    /// The bound pods, with whether each has `PodScheduled=False`.
    pods: HashMap<String, bool>,
    gpus_by_node: HashMap<String, usize>,
    gangs: HashMap<String, Gang>,
    binds: usize,
    first_and_last: Option<(Instant, Instant)>,
    fault: Option<String>,
}

struct Gang {
    size: usize,
    bound: usize,
    last_bind: Instant,
}

#[derive(Deserialize)]
struct Line {
    r#type: String,
    object: Pod,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    metadata: Metadata,
    spec: Spec,
    status: Value,
    /// Of an error.
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    resource_version: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
    containers: Vec<Container>,
}

#[derive(Deserialize)]
struct Container {
    resources: Resources,
}

#[derive(Deserialize)]
struct Resources {
    requests: HashMap<String, String>,
}

impl Witness {
    /// No pod may be bound yet.
    pub async fn start(client: Client) -> anyhow::Result<Self> {
        let list: Pod = client.request(http::Request::get(format!("{PODS}?limit=1")).body(Vec::new())?).await?;
        let (tell, seen) = watch::channel(Seen::default());
        let task = tokio::spawn(async move {
            let mut version = list.metadata.resource_version;
            // The API server ends a watch without an error when its reader is slow.
            let error = loop {
                if let Err(error) = follow(&client, &mut version, &tell).await {
                    break error;
                }
            };
            tell.send_modify(|seen| seen.fault = Some(format!("{error:#}")));
        });
        Ok(Self { seen, _task: AbortOnDropHandle::new(task) })
    }

    /// When the first and the last of this many binds were seen.
    pub async fn binds(&self, count: usize) -> anyhow::Result<(Instant, Instant)> {
        self.until(&format!("{count} binds"), |seen| seen.first_and_last.filter(|_| seen.binds >= count)).await
    }

    pub fn bind_count(&self) -> usize {
        self.seen.borrow().binds
    }

    /// When the gang's last member was seen bound.
    pub async fn gang(&self, name: &str) -> anyhow::Result<Instant> {
        let whole = |seen: &Seen| seen.gangs.get(name).filter(|gang| gang.bound == gang.size).map(|it| it.last_bind);
        self.until(&format!("the gang {name}"), whole).await
    }

    /// Fails if a node was ever overfilled, a gang is partly bound, or a bound pod stays marked as unschedulable.
    pub async fn check(&self) -> anyhow::Result<()> {
        let repaired = |seen: &Seen| (!seen.pods.values().any(|marked| *marked)).then_some(());
        self.until("bound pods to lose PodScheduled=False", repaired).await?;
        for (name, Gang { size, bound, .. }) in &self.seen.borrow().gangs {
            ensure!(bound == size, "{bound} of the {size} members of {name} are bound");
        }
        Ok(())
    }

    /// Fails unless every pod that was bound is seen to go.
    pub async fn emptied(&self) -> anyhow::Result<()> {
        self.until("every pod to go", |seen| seen.pods.is_empty().then_some(())).await
    }

    async fn until<T>(&self, what: &str, found: impl Fn(&Seen) -> Option<T>) -> anyhow::Result<T> {
        let mut receiver = self.seen.clone();
        loop {
            let binds = {
                let seen = receiver.borrow_and_update();
                if let Some(fault) = &seen.fault {
                    bail!("{fault}");
                }
                if let Some(found) = found(&seen) {
                    return Ok(found);
                }
                seen.binds
            };
            let changed = timeout(STALL, receiver.changed()).await;
            changed.with_context(|| format!("waiting for {what}: nothing for {STALL:?} after {binds} binds"))??;
        }
    }
}

async fn follow(client: &Client, version: &mut String, tell: &watch::Sender<Seen>) -> anyhow::Result<()> {
    let request = http::Request::get(format!("{PODS}?watch=true&resourceVersion={version}")).body(Body::empty())?;
    let response = client.send(request).await?;
    ensure!(response.status().is_success(), "the watch was refused: {}", response.status());
    let (mut body, mut buffer) = (response.into_body(), Vec::new());
    while let Some(Ok(frame)) = body.frame().await {
        let now = Instant::now();
        buffer.extend_from_slice(&frame.into_data().unwrap_or_default());
        let whole = buffer.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        for line in serde_json::Deserializer::from_slice(&buffer[..whole]).into_iter::<Line>() {
            let Line { r#type, object: pod } = line?;
            ensure!(r#type != "ERROR", "the watch failed: {}", pod.message);
            let mut result = Ok(());
            tell.send_modify(|seen| result = seen.record(&pod, r#type == "DELETED", now));
            result?;
            *version = pod.metadata.resource_version;
        }
        buffer.drain(..whole);
    }
    Ok(())
}

impl Seen {
    fn record(&mut self, pod: &Pod, deleted: bool, now: Instant) -> anyhow::Result<()> {
        let (name, Some(node)) = (&pod.metadata.name, &pod.spec.node_name) else { return Ok(()) };
        let [gang, _, size] = name.split('.').collect::<Vec<_>>()[..] else { bail!("{name} is not our pod") };
        let asked = pod.spec.containers.iter().filter_map(|container| container.resources.requests.get(GPU));
        let gpus = asked.map(|count| count.parse::<usize>()).sum::<Result<usize, _>>()?;
        let mut conditions = pod.status["conditions"].as_array().into_iter().flatten();
        let marked = conditions.any(|it| it["type"] == "PodScheduled" && it["status"] == "False");
        let used = self.gpus_by_node.entry(node.clone()).or_default();
        if deleted {
            *used -= self.pods.remove(name).map_or(0, |_| gpus);
            self.gangs.remove(gang);
        } else if self.pods.insert(name.clone(), marked).is_none() {
            *used += gpus;
            ensure!(*used <= GPUS_PER_NODE, "{name} overfills {node}: {used} of {GPUS_PER_NODE} GPUs");
            let new = Gang { size: size.parse()?, bound: 0, last_bind: now };
            let gang = self.gangs.entry(gang.to_owned()).or_insert(new);
            gang.bound += 1;
            gang.last_bind = now;
            self.binds += 1;
            self.first_and_last.get_or_insert((now, now)).1 = now;
        }
        Ok(())
    }
}
