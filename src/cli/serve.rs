//! `muster serve`.

use crate::observe::logging;
use crate::server;

pub use server::Options as Args;

pub async fn run(args: Args) -> anyhow::Result<()> {
    logging::init(&args.logging)?;
    // A panic may leave the ledger half changed. A new process rebuilds it from the cluster.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(101);
    }));
    server::run(args).await
}
