//! Medians, spread and ratios, as Markdown and as JSON.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use comfy_table::{Table, presets};
use muster::api::names::MUSTER;
use serde_json::{Value, json};

use crate::contender::{CEILING, Contender, STOCK};
use crate::cost::{CPU, REQUESTS};
use crate::rows::{Line, Row, Target, Trial};
use crate::{Figures, Setting};

/// Kinds of request that are rarer than this, per pod, are only in the JSON.
const RARE: f64 = 0.01;

pub struct Report<'a> {
    rows: &'a [&'a Row],
    contenders: &'a [Contender],
    machine: String,
    setting: &'a Setting,
    series: Vec<Series>,
}

/// The runs of one trial by one contender.
struct Series {
    contender: String,
    trial: Trial,
    runs: Vec<Figures>,
    failures: Vec<String>,
}

impl Series {
    /// A kind of request that one run lacks was made no times in it.
    fn values(&self, figure: &str) -> Vec<f64> {
        self.runs.iter().map(|run| run.get(figure).copied().unwrap_or_default()).collect()
    }

    fn medians(&self) -> Figures {
        let names: BTreeSet<&String> = self.runs.iter().flat_map(Figures::keys).collect();
        names.into_iter().map(|name| (name.clone(), median(&self.values(name)))).collect()
    }
}

pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}

fn spread(values: &[f64]) -> (f64, f64) {
    values.iter().fold((f64::MAX, f64::MIN), |(least, most), value| (least.min(*value), most.max(*value)))
}

/// About three significant digits.
fn number(value: f64) -> String {
    let decimals = match value.abs() {
        size if size >= 100.0 || size.fract() == 0.0 => 0,
        10.0.. => 1,
        0.1.. => 2,
        _ => 3,
    };
    format!("{value:.decimals$}")
}

/// A trial's own figures, without its costs.
pub fn headline(figures: &Figures) -> String {
    let own = figures.iter().filter(|(name, _)| !name.starts_with(CPU) && !name.starts_with(REQUESTS));
    own.map(|(name, value)| format!("{name} {}", number(*value))).collect::<Vec<_>>().join(", ")
}

impl<'a> Report<'a> {
    pub async fn new(setting: &'a Setting, rows: &'a [&'a Row], contenders: &'a [Contender]) -> anyhow::Result<Self> {
        let field = |file: &str, name: &str| {
            let text = fs::read_to_string(file).unwrap_or_default();
            text.lines().find_map(|line| Some(line.strip_prefix(name)?.split_once(':')?.1.trim().to_owned()))
        };
        let kibibytes =
            field("/proc/meminfo", "MemTotal").and_then(|it| it.trim_end_matches(" kB").parse::<u64>().ok());
        let version = tokio::process::Command::new(setting.binaries.scheduler()).arg("--version").output().await?;
        let machine = format!(
            "{}, {} cores of {}, {} GiB, a {} build",
            String::from_utf8_lossy(&version.stdout).trim(),
            std::thread::available_parallelism()?,
            field("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.to_owned()),
            kibibytes.unwrap_or_default() >> 20,
            if cfg!(debug_assertions) { "debug" } else { "release" },
        );
        Ok(Self { rows, contenders, machine, setting, series: Vec::new() })
    }

    pub fn record(&mut self, contender: &Contender, trial: Trial, result: anyhow::Result<Figures>) {
        let known = self.series.iter().position(|it| it.contender == contender.name && it.trial == trial);
        let index = known.unwrap_or_else(|| {
            self.series.push(Series {
                contender: contender.name.clone(),
                trial,
                runs: Vec::new(),
                failures: Vec::new(),
            });
            self.series.len() - 1
        });
        match result {
            Ok(figures) => self.series[index].runs.push(figures),
            Err(error) => self.series[index].failures.push(format!("{error:#}")),
        }
    }

    pub fn failures(&self) -> usize {
        self.series.iter().map(|series| series.failures.len()).sum()
    }

    pub fn save(&self, folder: &Path) -> anyhow::Result<()> {
        fs::create_dir_all(folder)?;
        fs::write(folder.join("results.md"), self.markdown())?;
        Ok(fs::write(folder.join("results.json"), format!("{:#}\n", self.json()))?)
    }

    fn series(&self, row: &Row, name: &str) -> Option<&Series> {
        let trial = self.contenders.iter().find(|contender| contender.name == name)?.part_in(row.trial)?;
        self.series.iter().find(|series| series.contender == name && series.trial == trial)
    }

    fn values(&self, row: &Row, line: &Line, name: &str) -> Option<Vec<f64>> {
        Some(self.series(row, name)?.values(line.1)).filter(|values| !values.is_empty())
    }

    /// Of the medians, the way round that the target is stated.
    fn ratio(&self, row: &Row, line: &Line, name: &str) -> Option<f64> {
        let base = if matches!(line.3, Target::OfCeiling(_)) { CEILING } else { STOCK };
        let (own, other) = (median(&self.values(row, line, name)?), median(&self.values(row, line, base)?));
        Some(if matches!(line.3, Target::Within(_)) { own / other } else { other / own }).filter(|_| name != base)
    }

    fn is_met(&self, row: &Row, line: &Line) -> Option<bool> {
        if !self.series(row, MUSTER)?.failures.is_empty() {
            return Some(false);
        }
        let values = self.values(row, line, MUSTER).filter(|_| self.setting.is_full_size())?;
        Some(match line.3 {
            Target::Faster(least) | Target::OfCeiling(least) => self.ratio(row, line, MUSTER)? >= least,
            Target::Within(most) => self.ratio(row, line, MUSTER)? <= most,
            Target::Below(limit) => median(&values) < limit,
            Target::Nothing => spread(&values).1 <= 0.0,
        })
    }

    fn lines(&self) -> impl Iterator<Item = (&Row, &Line)> {
        self.rows.iter().flat_map(|row| row.lines.iter().map(move |line| (*row, line)))
    }

    fn cell(&self, row: &Row, line: &Line, name: &str) -> String {
        let mut parts = Vec::new();
        if let Some(values) = self.values(row, line, name) {
            let (least, most) = spread(&values);
            parts.push(format!("{} {}", number(median(&values)), line.2).trim_end().to_owned());
            if values.len() > 1 {
                parts.push(format!("({} to {})", number(least), number(most)));
            }
        }
        parts.extend(self.ratio(row, line, name).map(|ratio| format!("**{ratio:.2}x**")));
        let failures = self.series(row, name).map_or(0, |series| series.failures.len());
        if failures > 0 {
            parts.push(format!("{failures} FAILED"));
        }
        parts.join(" ")
    }

    pub fn markdown(&self) -> String {
        let names = || self.contenders.iter().map(|contender| contender.name.as_str());
        let mut results = table(["Work"].into_iter().chain(names()).chain(["Target", "Met"]));
        for (row, line) in self.lines() {
            let met = self.is_met(row, line).map_or("", |met| if met { "yes" } else { "NO" });
            let cells = names().map(|name| self.cell(row, line, name));
            results.add_row([line.0.to_owned()].into_iter().chain(cells).chain([target(line), met.to_owned()]));
        }

        let processes = ["API server", "etcd", "scheduler", "Muster", "benchmark"];
        let mut costs = table(["Trial", "Contender"].into_iter().chain(processes).chain(["Requests per pod"]));
        let mut failures = String::new();
        for series in &self.series {
            let Series { trial, contender, .. } = series;
            failures.extend(series.failures.iter().map(|why| format!("\nFAILED: {contender}, {trial}: {why}\n")));
            let medians = series.medians();
            let seconds = processes.map(|name| medians.get(&format!("{CPU}{name}")).map(|seconds| number(*seconds)));
            let common = medians.iter().filter(|(_, share)| **share >= RARE);
            let requests =
                common.filter_map(|(name, share)| Some(format!("{share:.2} {}", name.strip_prefix(REQUESTS)?)));
            if seconds.iter().any(Option::is_some) {
                let cells = seconds.into_iter().map(Option::unwrap_or_default);
                let requests = requests.collect::<Vec<_>>().join(", ");
                costs.add_row([trial.to_string(), contender.clone()].into_iter().chain(cells).chain([requests]));
            }
        }

        let runs = self.series.iter().map(|series| series.runs.len()).max().unwrap_or_default();
        let mut text = format!(
            "{}. Runs: {runs}; the median (least to most), and its ratio to stock, or to the ceiling where the target names that.",
            self.machine
        );
        if !self.setting.is_full_size() {
            let Setting { scale, pods, .. } = self.setting;
            text +=
                &format!(" With --scale {scale} --pods {pods} the sizes are not those named, so no target is judged.");
        }
        text += &format!("\n\n{results}\n");
        if !costs.is_empty() {
            text += &format!("\nCPU seconds by process, and requests to the API server:\n\n{costs}\n");
        }
        text + &failures
    }

    fn json(&self) -> Value {
        let line = |(row, line): (&Row, &Line)| {
            let result = |contender: &Contender| {
                let values = self.values(row, line, &contender.name)?;
                let ((min, max), ratio) = (spread(&values), self.ratio(row, line, &contender.name));
                let result = json!({"median": median(&values), "min": min, "max": max, "ratio": ratio, "runs": values});
                Some((contender.name.clone(), result))
            };
            json!({
                "row": row.name,
                "work": line.0,
                "figure": line.1,
                "target": target(line),
                "met": self.is_met(row, line),
                "contenders": self.contenders.iter().filter_map(result).collect::<Value>(),
            })
        };
        let trial = |Series { contender, trial, runs, failures }: &Series| json!({"trial": trial.to_string(), "contender": contender, "runs": runs, "failures": failures});
        json!({
            "machine": self.machine,
            "scale": self.setting.scale,
        "pods": self.setting.pods,
            "results": self.lines().map(line).collect::<Value>(),
            "trials": self.series.iter().map(trial).collect::<Value>(),
        })
    }
}

fn target(Line(_, _, unit, target): &Line) -> String {
    match target {
        Target::Faster(least) => format!("at least {least}x stock's speed"),
        Target::Within(most) => format!("at most {most}x idle stock's time"),
        Target::OfCeiling(least) => format!("at least {least}x the ceiling's speed"),
        Target::Below(limit) => format!("under {limit} {unit}"),
        Target::Nothing => "none".to_owned(),
    }
}

fn table<'h>(header: impl Iterator<Item = &'h str>) -> Table {
    let mut table = Table::new();
    table.load_preset(presets::ASCII_MARKDOWN).set_header(header);
    table
}
