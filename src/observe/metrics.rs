//! Prometheus metrics. Counters are kept here; gauges are read from the core at each scrape. No label names a gang.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use chrono::TimeDelta;
use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::scheduling::model::{Amount, CPU, Phase, Resources, Set, Time};
use crate::scheduling::{BindResult, Census, Outcome, Reason};

type Label = [(&'static str, &'static str); 1];

pub struct Metrics {
    registry: Registry,
    attempts: Family<Label, Counter>,
    waits: Histogram,
    binds: Family<Label, Counter>,
    verbs: Family<Label, Histogram>,
    api_errors: Family<[(&'static str, String); 2], Counter>,
    events_dropped: Counter,
}

/// What a scrape reads from the running server.
#[derive(Default)]
pub struct Reading {
    pub leading: bool,
    pub census: Census,
    pub now: Time,
    pub cache_ages: Vec<(&'static str, Duration)>,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("muster"),
            attempts: Family::default(),
            waits: Histogram::new(exponential_buckets(0.01, 3.0, 16)),
            binds: Family::default(),
            verbs: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.0001, 3.0, 14))),
            api_errors: Family::default(),
            events_dropped: Counter::default(),
        };
        let Self { registry, attempts, waits, binds, verbs, api_errors, events_dropped } = &mut metrics;
        registry.register("attempts", "Attempts to start a gang, by outcome", attempts.clone());
        registry.register("gang_wait_seconds", "Time from having enough members to being bound", waits.clone());
        registry.register("bindings", "Binding requests, by result", binds.clone());
        registry.register("extender_request_duration_seconds", "Time to answer kube-scheduler, by verb", verbs.clone());
        registry.register("api_errors", "Failed requests to the API server", api_errors.clone());
        registry.register(
            "events_dropped",
            "Kubernetes Events not written because too many waited",
            events_dropped.clone(),
        );
        // A series that exists from the start makes its first increase visible to `rate`.
        Outcome::ALL.iter().for_each(|outcome| drop(attempts.get_or_create(&[("outcome", outcome.name())])));
        BindResult::NAMES.iter().for_each(|result| drop(binds.get_or_create(&[("result", result)])));
        ["filter", "prioritize", "preempt", "bind"]
            .iter()
            .for_each(|verb| drop(verbs.get_or_create(&[("verb", verb)])));
        drop(api_errors.get_or_create(&[("operation", "watch".to_owned()), ("code", "none".to_owned())]));
        metrics
    }
}

impl Metrics {
    pub fn attempt(&self, outcome: Outcome, waited: TimeDelta) {
        self.attempts.get_or_create(&[("outcome", outcome.name())]).inc();
        if outcome == Outcome::Bound {
            self.waits.observe(waited.as_seconds_f64());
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

    /// The OpenMetrics text.
    pub fn render(&self, reading: &Reading) -> String {
        let mut text = String::new();
        let encoded =
            encode_registry(&mut text, &gauges(reading)).and_then(|()| encode_registry(&mut text, &self.registry));
        encoded.and_then(|()| encode_eof(&mut text)).expect("writing to a string succeeds");
        text
    }
}

fn gauges(Reading { leading, census, now, cache_ages }: &Reading) -> Registry {
    let mut registry = Registry::with_prefix("muster");
    let mut single = |name: &str, help: &str, value: f64| {
        let gauge = Gauge::<f64, AtomicU64>::default();
        gauge.set(value);
        registry.register(name, help, gauge);
    };
    let oldest = census.oldest.map_or(0.0, |since| (*now - since).as_seconds_f64());
    single("leader", "1 on the replica that schedules", f64::from(u8::from(*leading)));
    single("oldest_waiting_gang_age_seconds", "How long the longest-waiting gang has waited", oldest);
    single("partly_bound_gangs", "Gangs with some members bound and no quorum", census.partly_bound as f64);

    let mut family = |name: &str, help: &str, label: &'static str, values: &mut dyn Iterator<Item = (&str, f64)>| {
        let family = Family::<[(&str, String); 1], Gauge<f64, AtomicU64>>::default();
        for (key, value) in values {
            family.get_or_create(&[(label, key.to_owned())]).set(value);
        }
        registry.register(name, help, family);
    };
    let count = |count: Option<&usize>| count.map_or(0.0, |count| *count as f64);
    let mut phases = Phase::ALL.iter().map(|phase| (phase.name(), count(census.by_phase.get(phase))));
    family("gangs", "PodGroups, by phase", "phase", &mut phases);
    let mut reasons = Reason::GANG_CODES.iter().map(|code| (*code, count(census.by_reason.get(code))));
    family("waiting_gangs", "Gangs that wait, by reason", "reason", &mut reasons);
    // Only resources that some node has, since a pod can ask for any name.
    let resources: Set<&str> = census.allocatable.iter().map(|(name, _)| &**name).chain([CPU]).collect();
    let in_units = |name: &str, amount: Amount| amount as f64 / if name == CPU { 1000.0 } else { 1.0 };
    let mut amounts = |name, help, amounts: &Resources| {
        family(name, help, "resource", &mut resources.iter().map(|name| (*name, in_units(name, amounts.get(name)))));
    };
    amounts("held_resources", "Room set aside for members that are not yet bound", &census.held);
    amounts("requested_resources", "What the pending members of waiting gangs ask for", &census.asked);
    let mut ages = cache_ages.iter().map(|(name, age)| (*name, age.as_secs_f64()));
    family("cache_age_seconds", "Time since each watch heard from the API server", "resource", &mut ages);
    let mut tracked = census.tracked.iter().map(|(kind, count)| (*kind, *count as f64));
    family("tracked_objects", "Entries in memory, by kind", "kind", &mut tracked);
    registry
}
