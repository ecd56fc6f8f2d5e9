//! What `history` and `usage` share: where their records come from, their filters, and their formats.

use serde::Serialize;

use super::output::{self, Page};
use super::source::Source;
use super::spreadsheet::{self, Sheet};
use crate::api::resources::QUEUE;
use crate::inspect::records::{self, Filter};
use crate::k8s::Resource;
use crate::scheduling::model::Time;
use crate::snapshot::{Snapshot, kinds};

#[derive(clap::Args)]
pub struct Report {
    /// Only these queues, and those below them
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    queue: Vec<String>,
    /// Only this user, or namespace:NAME for a namespace's unknown users. May be repeated
    #[arg(long, value_name = "NAME")]
    user: Vec<String>,
    /// How the answer is printed
    #[arg(long, short, value_enum, default_value = "text", value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    pub source: Source,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    #[value(alias = "table")]
    Text,
    /// Text with more columns, and lists in full
    Wide,
    Json,
    Yaml,
    /// For a spreadsheet. Notes go to standard error
    Csv,
}

pub struct Loaded {
    pub snapshot: Snapshot,
    pub filter: Filter,
    /// What the user should know about the source.
    pub note: Option<String>,
}

impl Report {
    /// From a cluster it reads only these kinds of record, and what is under way.
    pub async fn load(&self, wanted: &[Resource], everywhere: bool) -> anyhow::Result<Loaded> {
        let (snapshot, home, note) = if self.source.snapshot.is_some() {
            let loaded = self.source.load().await?;
            let has_none = !loaded.snapshot.objects.iter().any(|object| kinds::RECORDS.contains(&object.resource));
            let note = has_none.then(|| "the snapshot holds no records of runs that have ended".to_owned());
            (loaded.snapshot, loaded.namespace, note)
        } else {
            let (reader, home) = self.source.cluster.connect().await?;
            let mut snapshot = records::capture(&reader, wanted, (!everywhere).then_some(&*home), &home).await?;
            if !self.queue.is_empty() {
                snapshot.extend(reader.capture([QUEUE].into_iter(), None, &home).await?);
            }
            (snapshot, home, None)
        };
        let (namespace, queues) = ((!everywhere).then_some(home), records::with_those_below(&self.queue, &snapshot));
        Ok(Loaded { snapshot, note, filter: Filter { namespace, queues, users: self.user.clone() } })
    }

    pub fn print<T: Serialize>(
        &self,
        answer: &T,
        notes: &[String],
        now: Time,
        write: impl FnOnce(&mut Page, &T),
        sheet: impl FnOnce(&T) -> Sheet,
    ) -> anyhow::Result<()> {
        let format = match self.output {
            Format::Text => output::Format::Text,
            Format::Wide => output::Format::Wide,
            Format::Json => output::Format::Json,
            Format::Yaml => output::Format::Yaml,
            Format::Csv => {
                notes.iter().for_each(|note| super::complain(&format!("note: {note}")));
                return super::print(&spreadsheet::render(sheet(answer))?);
            }
        };
        super::print(&output::render(answer, format, now, |page, answer| {
            write(page, answer);
            page.notes(notes);
        })?)
    }
}
