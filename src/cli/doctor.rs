//! `muster doctor`.

use anyhow::ensure;
use serde_json::json;

use crate::doctor::{self, Finding, Status};
use crate::human::counted;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: doctor::Options,
    /// How the findings are printed
    #[arg(long, short, value_enum, default_value = "text", value_name = "FORMAT")]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let findings = doctor::examine(&args.options).await?;
    super::print(&match args.output {
        Format::Text => findings.iter().map(lines).collect(),
        Format::Json => format!("{:#}\n", json!({ "findings": findings })),
    })?;
    let errors = findings.iter().filter(|finding| finding.status == Status::Error).count();
    ensure!(errors == 0, "found {}", counted(errors, "problem"));
    Ok(())
}

fn lines(Finding { check, status, message, fix }: &Finding) -> String {
    let status = match status {
        Status::Ok => "ok",
        Status::Warning => "warning",
        Status::Error => "ERROR",
    };
    let fix = fix.as_ref().map(|fix| format!("{:26}To fix: {fix}\n", "")).unwrap_or_default();
    format!("{status:8}{check:18}{message}\n{fix}")
}
