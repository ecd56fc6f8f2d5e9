//! `muster scheduler-config`.

use crate::api::names::MUSTER;
use crate::extender::config::scheduler_config;

#[derive(clap::Args)]
pub struct Args {
    /// Where kube-scheduler reaches `muster serve --listen`
    #[arg(long, default_value = "http://127.0.0.1:8888", value_name = "URL", value_parser = http_url)]
    extender_url: String,
    /// The schedulerName that pods choose this scheduler by
    #[arg(long, default_value = MUSTER, value_name = "NAME")]
    scheduler_name: String,
    /// The namespace of the Lease by which replicas of kube-scheduler choose their leader
    #[arg(long, default_value = "kube-system", value_name = "NAME")]
    lease_namespace: String,
    /// The kubeconfig that kube-scheduler uses, when it does not run in a pod
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<String>,
}

fn http_url(text: &str) -> Result<String, &'static str> {
    let is_http = |uri: http::Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some();
    if text.parse().is_ok_and(is_http) {
        Ok(text.to_owned())
    } else {
        Err("expected a URL such as http://127.0.0.1:8888")
    }
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let mut config = scheduler_config(&args.extender_url, &args.scheduler_name, &args.lease_namespace);
    if let Some(kubeconfig) = &args.kubeconfig {
        config["clientConnection"]["kubeconfig"] = kubeconfig.as_str().into();
    }
    super::print(&serde_saphyr::to_string(&config)?)
}
