//! The flags about derived gangs, which `muster serve` and the commands that read a cluster share.

use crate::api::kind_description::KindDescription;
use crate::api::owners::configure;

#[derive(clap::Args, Clone, Default)]
#[group(skip)]
pub struct Options {
    /// Derive gangs from JobSets, LeaderWorkerSets and other owners wherever the annotation muster.dev/gang is not "false"
    #[arg(long)]
    pub auto_gangs: bool,
    /// A further kind of owner, in YAML or JSON: its apiVersion, kind, plural and roles. Repeat it for each kind
    #[arg(long, value_name = "DESCRIPTION")]
    owner_kind: Vec<KindDescription>,
}

impl Options {
    /// Makes the further kinds known to the whole process.
    pub fn configure(&self) -> anyhow::Result<()> {
        configure(&self.owner_kind).map_err(|fault| anyhow::anyhow!("--owner-kind: {fault}"))
    }
}
