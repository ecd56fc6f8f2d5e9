//! `muster scheduler-config`.

use anyhow::bail;
use serde_json::json;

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
    /// The Lease by which replicas of kube-scheduler choose their leader [default: muster-kube-scheduler, or
    /// kube-scheduler for the scheduler name default-scheduler]
    #[arg(long, value_name = "NAME")]
    lease_name: Option<String>,
    /// The namespace of that Lease
    #[arg(long, default_value = "kube-system", value_name = "NAME")]
    lease_namespace: String,
    /// The kubeconfig that kube-scheduler uses, when it does not use its pod's service account
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<String>,
    /// For an https URL: the authority that signs Muster's certificate, at the path where kube-scheduler finds it
    #[arg(long, value_name = "FILE", requires_all = ["tls_cert", "tls_key"])]
    tls_ca: Option<String>,
    /// kube-scheduler's client certificate, signed by `muster serve --extender-client-ca`
    #[arg(long, value_name = "FILE", requires = "tls_ca")]
    tls_cert: Option<String>,
    /// That certificate's private key
    #[arg(long, value_name = "FILE", requires = "tls_ca")]
    tls_key: Option<String>,
    /// The name in Muster's certificate, if it is not the URL's host
    #[arg(long, value_name = "NAME", requires = "tls_ca")]
    tls_server_name: Option<String>,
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
    // While a cluster's own schedulers are changed one by one, the old and the new must still share one Lease.
    let stock_lease = (args.scheduler_name == "default-scheduler").then_some("kube-scheduler");
    if let Some(name) = args.lease_name.as_deref().or(stock_lease) {
        config["leaderElection"]["resourceName"] = name.into();
    }
    // The default of 2 s, which is jittered up to 4.4 s, would be most of the time that a failover takes.
    config["leaderElection"]["retryPeriod"] = "500ms".into();
    if let Some(kubeconfig) = &args.kubeconfig {
        config["clientConnection"]["kubeconfig"] = kubeconfig.as_str().into();
    }
    match (args.extender_url.to_ascii_lowercase().starts_with("https:"), &args.tls_ca) {
        (true, Some(ca)) => {
            let files = json!({
                "caFile": ca, "certFile": args.tls_cert, "keyFile": args.tls_key, "serverName": args.tls_server_name,
            });
            json_patch::merge(&mut config["extenders"][0], &json!({ "enableHTTPS": true, "tlsConfig": files }));
        }
        (true, None) => bail!("an https --extender-url needs --tls-ca, --tls-cert and --tls-key"),
        (false, Some(_)) => bail!("--tls-ca needs an --extender-url that starts with https://"),
        (false, None) => {}
    }
    super::print(&serde_saphyr::to_string(&config)?)
}
