//! Prometheus metrics. Counters are kept here; gauges are read from the core at each scrape. No label names a gang.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use chrono::TimeDelta;
use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::estimates::Estimates;
use crate::api::gang_run::OUTCOMES;
use crate::scheduling::model::{Amount, CPU, DEFAULT_QUEUE, Phase, RequestState, Set, Text, Time};
use crate::scheduling::{BindResult, GangCounts, MetricsSnapshot, Outcome, Reason};

type Label = [(&'static str, &'static str); 1];
pub(super) type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    registry: Registry,
    pub estimates: Estimates,
    /// The queues that the next three have series for.
    queues: Mutex<Set<Text>>,
    attempts: Family<Labels, Counter>,
    waits: Family<Labels, Histogram>,
    evictions: Family<Labels, Counter>,
    binds: Family<Label, Counter>,
    verbs: Family<Label, Histogram>,
    api_errors: Family<[(&'static str, String); 2], Counter>,
    events_dropped: Counter,
    runs: Family<Label, Counter>,
    records: Family<Label, Counter>,
}

/// What has become of a GangRun.
#[derive(Clone, Copy)]
pub enum RecordResult {
    Written,
    Dropped,
    Folded,
}

impl RecordResult {
    const NAMES: [&str; 3] = ["written", "dropped", "folded"];
}

/// What the core says of the cluster.
pub type Gauges = Arc<MetricsSnapshot>;

/// What a scrape reads from the running server.
#[derive(Default)]
pub struct Reading {
    pub leading: bool,
    /// The core did not answer in time, so the snapshot is an earlier one.
    pub is_busy: bool,
    pub snapshot: Gauges,
    pub now: Time,
    pub cache_ages: Vec<(&'static str, Duration)>,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("muster");
        let mut metrics = Self {
            estimates: Estimates::new(&mut registry),
            registry,
            queues: Mutex::default(),
            attempts: Family::default(),
            waits: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.01, 3.0, 16))),
            evictions: Family::default(),
            binds: Family::default(),
            verbs: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.0001, 3.0, 14))),
            api_errors: Family::default(),
            events_dropped: Counter::default(),
            runs: Family::default(),
            records: Family::default(),
        };
        metrics.registry.register("runs", "Runs that have ended, by outcome", metrics.runs.clone());
        metrics.registry.register("run_records", "GangRuns, by what became of them", metrics.records.clone());
        for outcome in OUTCOMES {
            drop(metrics.runs.get_or_create(&[("outcome", outcome)]));
        }
        for result in RecordResult::NAMES {
            drop(metrics.records.get_or_create(&[("result", result)]));
        }
        let Self { registry, attempts, waits, evictions, binds, verbs, api_errors, events_dropped, .. } = &mut metrics;
        registry.register("attempts", "Attempts to start a gang, by outcome", attempts.clone());
        registry.register("gang_wait_seconds", "Time from having enough members to being bound", waits.clone());
        registry.register("evictions", "Pods evicted to make room, by their queue", evictions.clone());
        registry.register("bindings", "Binding requests, by result", binds.clone());
        registry.register("extender_request_duration_seconds", "Time to answer kube-scheduler, by verb", verbs.clone());
        registry.register("api_errors", "Failed requests to the API server", api_errors.clone());
        registry.register(
            "events_dropped",
            "Kubernetes Events not written because too many waited",
            events_dropped.clone(),
        );
        // A series that exists from the start makes its first increase visible to `rate`.
        for result in BindResult::NAMES {
            drop(binds.get_or_create(&[("result", result)]));
        }
        for verb in ["filter", "prioritize", "preempt", "bind"] {
            drop(verbs.get_or_create(&[("verb", verb)]));
        }
        for (operation, code) in [("watch", "none"), ("bind", "409")] {
            drop(api_errors.get_or_create(&[("operation", operation.to_owned()), ("code", code.to_owned())]));
        }
        metrics.open(&DEFAULT_QUEUE.into());
        metrics
    }
}

impl Metrics {
    pub fn attempt(&self, queue: &Text, outcome: Outcome, waited: TimeDelta) {
        self.open(queue);
        self.attempts.get_or_create(&in_queue(queue, [("outcome", outcome.name())])).inc();
        if outcome == Outcome::Bound {
            self.waits.get_or_create(&in_queue(queue, [])).observe(waited.as_seconds_f64());
        }
    }

    pub fn eviction(&self, queue: &Text) {
        self.open(queue);
        self.evictions.get_or_create(&in_queue(queue, [])).inc();
    }

    /// Starts a queue's series at zero.
    fn open(&self, queue: &Text) {
        if self.queues.lock().expect("a panic ends the process").insert(queue.clone()) {
            for outcome in Outcome::ALL {
                drop(self.attempts.get_or_create(&in_queue(queue, [("outcome", outcome.name())])));
            }
            drop(self.waits.get_or_create(&in_queue(queue, [])));
            drop(self.evictions.get_or_create(&in_queue(queue, [])));
        }
    }

    /// Gives series to the queues that exist, and takes them from those that have been deleted.
    fn follow(&self, snapshot: &MetricsSnapshot) {
        for queue in snapshot.queues.keys() {
            self.open(queue);
        }
        let mut queues = self.queues.lock().expect("a panic ends the process");
        for queue in queues.extract_if(|queue| !queue.is_empty() && !snapshot.queues.contains_key(queue)) {
            for outcome in Outcome::ALL {
                self.attempts.remove(&in_queue(&queue, [("outcome", outcome.name())]));
            }
            self.waits.remove(&in_queue(&queue, []));
            self.evictions.remove(&in_queue(&queue, []));
        }
    }

    pub fn bind(&self, result: &BindResult) {
        self.binds.get_or_create(&[("result", result.name())]).inc();
    }

    pub fn verb(&self, verb: &'static str, took: Duration) {
        self.verbs.get_or_create(&[("verb", verb)]).observe(took.as_secs_f64());
    }

    pub fn api_error(&self, operation: &'static str, code: Option<u16>) {
        let code = code.map_or_else(|| "none".to_owned(), |code| code.to_string());
        self.api_errors.get_or_create(&[("operation", operation.to_owned()), ("code", code)]).inc();
    }

    pub fn event_dropped(&self) {
        self.events_dropped.inc();
    }

    pub fn run_ended(&self, outcome: &'static str) {
        self.runs.get_or_create(&[("outcome", outcome)]).inc();
    }

    pub fn run_record(&self, result: RecordResult) {
        self.records.get_or_create(&[("result", RecordResult::NAMES[result as usize])]).inc();
    }

    /// The OpenMetrics text.
    pub fn render(&self, reading: &Reading) -> String {
        if reading.leading && !reading.is_busy {
            self.follow(&reading.snapshot);
        }
        let mut text = String::new();
        let encoded =
            encode_registry(&mut text, &gauges(reading)).and_then(|()| encode_registry(&mut text, &self.registry));
        encoded.and_then(|()| encode_eof(&mut text)).expect("writing to a string succeeds");
        text
    }
}

/// The client library writes a value as it is, and a user's name can hold anything.
pub(super) fn in_queue<const N: usize>(queue: &str, more: [(&'static str, &str); N]) -> Labels {
    let escaped = |value: &str| value.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
    [("queue", queue)].into_iter().chain(more).map(|(key, value)| (key, escaped(value))).collect()
}

pub(super) fn in_units(resource: &str, amount: Amount) -> f64 {
    amount as f64 / if resource == CPU { 1000.0 } else { 1.0 }
}

pub(super) fn family(registry: &mut Registry, name: &str, help: &str) -> impl Fn(Labels, f64) + use<> {
    let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
    registry.register(name, help, family.clone());
    move |labels, value| {
        family.get_or_create(&labels).set(value);
    }
}

fn gauges(Reading { leading, is_busy, snapshot, now, cache_ages }: &Reading) -> Registry {
    let mut registry = Registry::with_prefix("muster");
    let mut single = |name: &str, help: &str, value: f64| {
        let gauge = Gauge::<f64, AtomicU64>::default();
        gauge.set(value);
        registry.register(name, help, gauge);
    };
    single("leader", "1 on the replica that schedules", f64::from(u8::from(*leading)));
    single("gauges_stale", "1 if the scheduler was too busy to be read for this scrape", f64::from(u8::from(*is_busy)));
    single("partly_bound_gangs", "Gangs with some members bound and no quorum", snapshot.partly_bound as f64);
    single(
        "avoided_nodes",
        "Nodes that get no pods for now, as their kubelet rejected one",
        snapshot.avoided_nodes as f64,
    );
    single("kept_nodes", "Nodes that are kept from scale-down for gangs", snapshot.kept_nodes as f64);
    let requests = family(&mut registry, "provisioning_requests", "Muster's ProvisioningRequests, by state");
    for state in RequestState::NAMES {
        requests(vec![("state", state.to_owned())], snapshot.requests.get(state).map_or(0.0, |count| *count as f64));
    }

    // Only resources that some node has, since a pod can ask for any name.
    let resources: Set<&str> = snapshot.allocatable.iter().map(|(name, _)| &**name).chain([CPU]).collect();
    let held = family(&mut registry, "held_resources", "Room set aside for members that are not yet bound");
    for name in &resources {
        held(vec![("resource", name.to_string())], in_units(name, snapshot.held.get(name)));
    }
    gang_gauges(&mut registry, snapshot, &resources, *now);
    super::quota::gauges(&mut registry, snapshot, &resources);
    let ages = family(&mut registry, "cache_age_seconds", "Time since each watch heard from the API server");
    for (name, age) in cache_ages {
        ages(vec![("resource", name.to_string())], age.as_secs_f64());
    }
    let tracked = family(&mut registry, "tracked_objects", "Entries in memory, by kind");
    for (kind, count) in &snapshot.tracked {
        tracked(vec![("kind", kind.to_string())], *count as f64);
    }
    registry
}

fn gang_gauges(registry: &mut Registry, snapshot: &MetricsSnapshot, resources: &Set<&str>, now: Time) {
    let gangs = family(registry, "gangs", "PodGroups, by phase");
    let waiting = family(registry, "waiting_gangs", "Gangs that wait, by reason");
    let oldest = family(registry, "oldest_waiting_gang_age_seconds", "How long the longest-waiting gang has waited");
    let asked = family(registry, "requested_resources", "What the pods that wait ask for");
    let restarting = family(registry, "restarting_gangs", "Gangs whose members have stopped and are being made again");
    let count = |count: Option<&usize>| count.map_or(0.0, |count| *count as f64);
    let none = GangCounts::default();
    let tallies = snapshot.gangs.iter().map(|(queue, tally)| (&**queue, tally));
    // The default queue has series even on a standby, whose snapshot is empty.
    for (queue, tally) in [(DEFAULT_QUEUE, &none)].into_iter().chain(tallies) {
        for phase in Phase::ALL {
            gangs(in_queue(queue, [("phase", phase.name())]), count(tally.by_phase.get(&phase)));
        }
        // Every reason for every queue would be thousands of zeros.
        for code in
            Reason::GANG_CODES.iter().filter(|code| queue == DEFAULT_QUEUE || tally.by_reason.contains_key(*code))
        {
            waiting(in_queue(queue, [("reason", code)]), count(tally.by_reason.get(code)));
        }
        restarting(in_queue(queue, []), tally.restarting as f64);
        oldest(in_queue(queue, []), tally.oldest.map_or(0.0, |since| (now - since).as_seconds_f64()));
        for name in resources {
            asked(in_queue(queue, [("resource", name)]), in_units(name, tally.asked.get(name)));
        }
    }
}
