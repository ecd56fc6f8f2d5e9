//! `muster demo`.

use anyhow::Context;

use crate::sandbox::binaries::Choice;
use crate::sandbox::{Binaries, demo, until_interrupted};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    programs: Choice,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let story =
        async { demo::tell(Binaries::find(args.programs).await?, &std::env::current_exe()?, super::print).await };
    until_interrupted(story).await?.context("the demo was interrupted")
}
