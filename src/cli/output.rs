//! How the commands that inspect a cluster print: the formats, tables, times and colour.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::process::ExitCode;

use chrono::SecondsFormat;
use serde::Serialize;

use crate::api::limits::brief;
use crate::human::{counted, duration, some_of};
use crate::inspect::DerivedFrom;
use crate::inspect::bookings::Booked;
use crate::inspect::{Remedy, StartTimes};
use crate::scheduling::model::{CPU, Start, Time, is_device};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    /// Text with more columns, and lists in full
    Wide,
    Json,
    Yaml,
}

/// 3 when the answer is that something waits.
pub fn exit_code(waits: bool) -> ExitCode {
    ExitCode::from(if waits { 3 } else { 0 })
}

pub enum Rendered {
    Data(String),
    /// Its only escapes are its own colours.
    Page(Page),
}

/// `write` makes the text, where the format is for people.
pub fn render<T: Serialize>(
    answer: &T,
    format: Format,
    now: Time,
    write: impl FnOnce(&mut Page, &T),
) -> anyhow::Result<Rendered> {
    Ok(match format {
        Format::Json => Rendered::Data(serde_json::to_string_pretty(answer)? + "\n"),
        Format::Yaml => Rendered::Data(serde_saphyr::to_string(answer)?),
        Format::Text | Format::Wide => {
            let plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
            let mut page =
                Page { text: String::new(), colour: is_screen() && !plain, wide: format == Format::Wide, now };
            write(&mut page, answer);
            Rendered::Page(page)
        }
    })
}

pub fn is_screen() -> bool {
    std::io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}

/// Devices, or where there are none, CPU.
pub fn is_main(name: &str, amounts: &BTreeMap<String, String>) -> bool {
    is_device(name) || name == CPU && !amounts.keys().any(|name| is_device(name))
}

pub fn requests(amounts: &BTreeMap<String, String>, all: bool) -> String {
    let shown = amounts.iter().filter(|(name, _)| all || is_main(name, amounts));
    shown.map(|(name, amount)| format!("{name}={amount}")).collect::<Vec<_>>().join(",")
}

pub struct Page {
    text: String,
    colour: bool,
    pub wide: bool,
    pub now: Time,
}

/// Messages come from objects that others can write, and must neither drive the terminal nor flood it.
fn tame(text: &str) -> String {
    let words = text.split(|c: char| c == ' ' || c.is_control());
    words.map(|word| brief(word.to_owned())).collect::<Vec<_>>().join(" ")
}

impl Page {
    pub fn text(&self) -> &str {
        &self.text
    }

    fn styled(&mut self, code: &str, text: &str) {
        let text = tame(text);
        self.text += &if self.colour { format!("\x1b[{code}m{text}\x1b[0m\n") } else { text + "\n" };
    }

    fn gap(&mut self) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
    }

    pub fn heading(&mut self, text: &str) {
        self.gap();
        self.styled("1", text);
    }

    /// A heading in green, or for something that waits, in yellow.
    pub fn verdict(&mut self, waits: bool, text: &str) {
        self.gap();
        self.styled(if waits { "1;33" } else { "1;32" }, text);
    }

    pub fn line(&mut self, text: &str) {
        self.text += &format!("  {}\n", tame(text));
    }

    /// Each row is its cells under their columns' names, and `None` leaves a column out.
    pub fn table<const N: usize>(&mut self, rows: impl IntoIterator<Item = [(&'static str, Option<String>); N]>) {
        let mut table = comfy_table::Table::new();
        table.load_preset(comfy_table::presets::NOTHING);
        for row in rows {
            let cells = || row.iter().filter_map(|(name, cell)| Some((*name, cell.as_deref()?)));
            table.set_header(cells().map(|(name, _)| name));
            table.add_row(cells().map(|(_, cell)| if cell.is_empty() { "-".to_owned() } else { tame(cell) }));
        }
        for column in table.column_iter_mut() {
            column.set_padding((0, 3));
        }
        for line in table.lines() {
            self.line(line.trim_end());
        }
    }

    pub fn remedies(&mut self, remedies: &[Remedy]) {
        for Remedy { description, evicts, .. } in remedies {
            let cost = (*evicts > 0).then(|| format!(", which evicts {}", counted(*evicts, "pod")));
            self.line(&format!("- {description}{}", cost.unwrap_or_default()));
        }
    }

    /// Writes nothing if there is no time.
    pub fn start(&mut self, start: StartTimes) {
        let StartTimes { estimated_start_time: likely @ Some(_), cautious_start_time: cautious, .. } = start else {
            return;
        };
        let basis = match start.estimate_basis {
            Some(Start::LEARNED) => format!("learned from earlier runs; at a cautious guess, {}", self.when(cautious)),
            _ => "from declared times".to_owned(),
        };
        self.line(&format!("Estimated start: {} ({basis})", self.when(likely)));
    }

    pub fn derived_from(&mut self, owner: Option<&DerivedFrom>) {
        let Some(DerivedFrom { kind, name, min_member, parts, later_members }) = owner else { return };
        let parts = Vec::from_iter(parts.iter().map(|(part, size)| format!("{size} {part}")));
        let parts = if parts.is_empty() { String::new() } else { format!(" ({})", self.names(&parts)) };
        let later = Some(self.names(later_members)).filter(|_| !later_members.is_empty());
        let later = later.map(|names| format!("; created later: {names}")).unwrap_or_default();
        self.line(&format!("From {kind} {name}: needs {}{parts}{later}", counted(*min_member, "member")));
    }

    pub fn flavors(&mut self, flavors: &[String]) {
        if !flavors.is_empty() {
            self.line(&format!("Flavor: {}", self.names(flavors)));
        }
    }

    pub fn ignored_settings(&mut self, settings: &[String]) {
        if !settings.is_empty() {
            self.heading("Settings that have no effect");
            for setting in settings.iter().take(self.most()) {
                self.line(&format!("- {setting}"));
            }
            self.rest(settings.len());
        }
    }

    pub fn bookings(&mut self, bookings: &[Booked]) {
        if !bookings.is_empty() {
            self.heading("Nodes that are set aside");
            let rows = bookings.iter().take(self.most()).map(|it| {
                [
                    ("BOOKING", Some(it.name.clone())),
                    ("START", Some(it.start.to_rfc3339_opts(SecondsFormat::Secs, true))),
                    ("END", Some(it.end.to_rfc3339_opts(SecondsFormat::Secs, true))),
                    ("QUEUE", Some(it.queue.clone().unwrap_or_default())),
                    ("NODES", Some(self.names(&it.nodes))),
                    ("STILL RUNNING", Some(self.names(&it.still_running))),
                ]
            });
            self.table(rows.collect::<Vec<_>>());
            self.rest(bookings.len());
        }
    }

    pub fn notes(&mut self, notes: &[String]) {
        if !notes.is_empty() {
            self.gap();
        }
        for note in notes {
            self.styled("2", &brief(format!("Note: {note}")));
        }
    }

    pub fn names(&self, names: &[String]) -> String {
        if self.wide { names.join(", ") } else { some_of(names) }
    }

    /// How many rows of a long list are shown.
    pub fn most(&self) -> usize {
        if self.wide { usize::MAX } else { 10 }
    }

    pub fn rest(&mut self, rows: usize) {
        if rows > self.most() {
            self.line(&format!("and {} more; -o wide shows all", rows - self.most()));
        }
    }

    /// Such as "in 5m".
    pub fn when(&self, time: Option<Time>) -> String {
        match time {
            Some(time) if time > self.now => format!("in {}", duration::compact(time - self.now)),
            Some(_) => "due".to_owned(),
            None => "unknown".to_owned(),
        }
    }
}
