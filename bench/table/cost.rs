//! What a trial costs: CPU time and memory from /proc, and requests as the API server counts them.

use std::collections::BTreeMap;
use std::fs;

use anyhow::Context;
use http::Method;
use muster::sandbox::{Cluster, Process};
use serde_json::Value;

use crate::Figures;
use crate::arena::send;
use crate::contender::Running;

/// The start of the names of the figures for CPU seconds, by process.
pub const CPU: &str = "cpu_s: ";

/// The start of the names of the figures for requests per bound pod, by verb and resource.
pub const REQUESTS: &str = "requests_per_pod: ";

pub struct Meter {
    cpu: Figures,
    requests: Figures,
}

impl Meter {
    pub async fn start(cluster: &mut Cluster, running: &Running) -> anyhow::Result<Self> {
        let requests = requests(cluster).await?;
        Ok(Self { cpu: cpu(cluster, running)?, requests })
    }

    pub async fn stop(self, cluster: &mut Cluster, running: &Running, pods: usize) -> anyhow::Result<Figures> {
        let cpu = growth(&self.cpu, cpu(cluster, running)?).map(|(name, used)| (format!("{CPU}{name}"), used));
        let requests = growth(&self.requests, requests(cluster).await?);
        Ok(cpu.chain(requests.map(|(name, count)| (format!("{REQUESTS}{name}"), count / pods as f64))).collect())
    }
}

pub fn growth(before: &Figures, after: Figures) -> impl Iterator<Item = (String, f64)> {
    let grown = after.into_iter().map(|(name, value)| (value - before.get(&name).unwrap_or(&0.0), name));
    grown.filter(|(more, _)| *more > 0.0).map(|(more, name)| (name, more))
}

fn cpu(cluster: &mut Cluster, running: &Running) -> anyhow::Result<Figures> {
    let control_plane = ["etcd", "API server"].into_iter().zip(cluster.processes().map(|process| process.pid()));
    let others = [
        ("scheduler", running.scheduler.as_ref().and_then(Process::pid)),
        ("Muster", running.muster.as_ref().and_then(|muster| muster.process.pid())),
        ("benchmark", Some(std::process::id())),
    ];
    let pids = control_plane.chain(others).filter_map(|(name, pid)| Some((name, pid?)));
    pids.map(|(name, pid)| Ok((name.to_owned(), cpu_seconds(pid)?))).collect()
}

fn cpu_seconds(pid: u32) -> anyhow::Result<f64> {
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).context("reading /proc, which takes Linux")?;
    let user_and_system = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2);
    Ok(user_and_system.map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
}

/// A line of /proc/PID/status, such as `VmHWM`.
pub fn mebibytes(process: &Process, field: &str) -> anyhow::Result<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.pid().context("the process was killed")?))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.strip_suffix("kB"));
    Ok(line.with_context(|| format!("/proc shows no {field}"))?.trim().parse::<f64>()? / 1024.0)
}

/// Requests so far from every client, under names such as `POST pods/binding`. Watches are left out.
pub async fn requests(cluster: &Cluster) -> anyhow::Result<Figures> {
    let text = send(cluster, Method::GET, "/metrics", &Value::Null).await?;
    let mut counts = BTreeMap::new();
    for (labels, count) in samples(&text, "apiserver_request_total") {
        let label = |key: &str| {
            let mut pairs = labels.split(',').filter_map(|pair| pair.split_once('='));
            pairs.find(|(known, _)| *known == key).map_or("", |(_, value)| value.trim_matches('"'))
        };
        if label("verb") != "WATCH" && !label("resource").is_empty() {
            let name = format!("{} {}/{}", label("verb"), label("resource"), label("subresource"));
            *counts.entry(name.trim_end_matches('/').to_owned()).or_default() += count;
        }
    }
    Ok(counts)
}

/// The labels and the value of each series of one labelled Prometheus metric.
pub fn samples<'a>(text: &'a str, name: &'a str) -> impl Iterator<Item = (&'a str, f64)> {
    let series = text.lines().filter_map(move |line| line.strip_prefix(name)?.strip_prefix('{')?.rsplit_once("} "));
    series.filter_map(|(labels, value)| Some((labels, value.parse().ok()?)))
}
