//! `muster crds`.

use anyhow::{Context, bail};

use crate::api;

#[derive(clap::Args)]
pub struct Args {
    /// Print only these kinds, for a cluster where another operator owns the rest
    #[arg(value_name = "KIND")]
    kinds: Vec<String>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let all = api::crds();
    let kinds: Vec<&str> = all.iter().map(|crd| crd.spec.names.kind.as_str()).collect();
    for asked in &args.kinds {
        if !kinds.iter().any(|kind| kind.eq_ignore_ascii_case(asked)) {
            bail!("no kind named {asked:?}; choose from {}", kinds.join(", "));
        }
    }
    let mut text = String::new();
    for (crd, kind) in all.iter().zip(kinds) {
        if args.kinds.is_empty() || args.kinds.iter().any(|asked| asked.eq_ignore_ascii_case(kind)) {
            text += "---\n";
            text += &serde_saphyr::to_string(crd).with_context(|| format!("writing the {kind} CRD"))?;
        }
    }
    super::print(&text)
}
