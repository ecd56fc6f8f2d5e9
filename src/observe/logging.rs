//! Structured logs on standard error.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// How log lines are written
    #[arg(long, value_enum, default_value = "text", value_name = "FORMAT")]
    log_format: Format,
    /// `info` logs each gang's transitions, and `debug` each pod. Also takes RUST_LOG directives
    #[arg(long, env = "RUST_LOG", default_value = "info", value_name = "LEVEL")]
    log_level: String,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn init(options: &Options) -> anyhow::Result<()> {
    // The client logs every failed request, and we report those ourselves, with what they were for.
    // A word that is no level reads as the name of a module, and by itself would silence everything else.
    let filter = EnvFilter::try_new(format!("info,kube_client=off,{}", options.log_level))
        .map_err(|error| anyhow::anyhow!("--log-level {:?}: {error}", options.log_level))?;
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    match options.log_format {
        Format::Text => {
            logs.with_ansi(std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none()).init()
        }
        Format::Json => logs.json().flatten_event(true).init(),
    }
    Ok(())
}
