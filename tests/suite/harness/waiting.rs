//! Waiting for conditions, and describing the cluster when one fails.

use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};

use super::{World, condition, name_of, node_of, phase_of};

/// Generous, because it is only reached when a test fails or the machine is overloaded.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(100);

impl World {
    /// Waits until `holds` is true.
    pub async fn eventually(&self, what: &str, holds: impl AsyncFnMut() -> bool) {
        self.within(PATIENCE, what, holds).await;
    }

    /// The same with a deadline that is part of what the test claims.
    pub async fn within(&self, limit: Duration, what: &str, mut holds: impl AsyncFnMut() -> bool) {
        let wait = async {
            while !holds().await {
                sleep(POLL).await;
            }
        };
        if timeout_at(Instant::now() + limit, wait).await.is_err() {
            panic!("not within {limit:?}: {what}\n{}", self.describe().await);
        }
    }

    /// Checks that `holds` stays true for a while.
    pub async fn consistently(&self, period: Duration, what: &str, mut holds: impl AsyncFnMut() -> bool) {
        let start = Instant::now();
        loop {
            let elapsed = start.elapsed();
            assert!(holds().await, "no longer so after {elapsed:?}: {what}\n{}", self.describe().await);
            if elapsed >= period {
                return;
            }
            sleep(POLL).await;
        }
    }

    /// Waits until the object exists and `holds` for it, and returns it.
    pub async fn wait_for(&self, kind: &str, name: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let mut object = Value::Null;
        let wait = async {
            loop {
                object = self.get(kind, name).await;
                if !object.is_null() && holds(&object) {
                    return;
                }
                sleep(POLL).await;
            }
        };
        if timeout_at(Instant::now() + PATIENCE, wait).await.is_err() {
            let status = &object["status"];
            panic!("not within {PATIENCE:?}: {kind} {name} {what}\nIts status: {status}\n{}", self.describe().await);
        }
        object
    }

    pub async fn wait_for_phase(&self, kind: &str, name: &str, phase: &str) -> Value {
        self.wait_for(kind, name, &format!("is {phase}"), |object| phase_of(object) == phase).await
    }

    pub async fn wait_until_gone(&self, kind: &str, name: &str) {
        self.eventually(&format!("{kind} {name} is gone"), async || !self.exists(kind, name).await).await;
    }

    /// Pods, PodGroups and events, a line each.
    pub async fn describe(&self) -> String {
        [
            self.section("Pod", pod_line).await,
            self.section("PodGroup", |group| format!("{} {} {}", name_of(group), group["spec"], group["status"])).await,
            self.section("Event", event_line).await,
        ]
        .concat()
    }

    async fn section(&self, kind: &str, line: impl Fn(&Value) -> String) -> String {
        const MOST: usize = 50;
        let list = timeout_at(Instant::now() + Duration::from_secs(10), self.cluster.objects().list(kind, "")).await;
        match list.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(mut objects) => {
                objects.sort_by_key(|it| it["metadata"]["resourceVersion"].as_str()?.parse::<u64>().ok());
                let latest = &objects[objects.len().saturating_sub(MOST)..];
                let lines: String = latest.iter().map(|object| line(object) + "\n").collect();
                format!("--- {kind}: the {} last changed of {}\n{lines}", latest.len(), objects.len())
            }
            Err(error) => format!("--- {kind}: {error:#}\n"),
        }
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn pod_line(pod: &Value) -> String {
    let terminating = if pod["metadata"]["deletionTimestamp"].is_null() { "" } else { " (terminating)" };
    let place = node_of(pod).unwrap_or_else(|| text(&condition(pod, "PodScheduled")["message"]));
    format!("{}/{} {}{terminating} {place}", text(&pod["metadata"]["namespace"]), name_of(pod), phase_of(pod))
}

fn event_line(event: &Value) -> String {
    let (kind, name) = (text(&event["involvedObject"]["kind"]), text(&event["involvedObject"]["name"]));
    format!("{kind} {name} {}: {}", text(&event["reason"]), text(&event["message"]))
}
