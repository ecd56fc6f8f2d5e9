//! The flags of `muster serve` that concern workloads.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::KINDS;
use super::adapter::WorkloadKind;
use crate::api::{duration, names};
use crate::k8s::syntax::{is_dns_label, is_object_name};

#[derive(clap::Args, Clone, Debug)]
#[group(id = "workload-options")]
#[command(next_help_heading = "Workloads")]
pub struct Options {
    /// Also run these kinds where their CRDs are another project's. Stop that project's operator first
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = kind)]
    pub(crate) workloads: Vec<&'static str>,

    /// The cluster's DNS domain, which then ends the addresses in TF_CONFIG [default for a Hyperqueue: cluster.local]
    #[arg(long, value_name = "DOMAIN", value_parser = subdomain)]
    pub(crate) cluster_domain: Option<String>,

    /// The image, with sh and nslookup, in which a PyTorchJob's workers wait for their master. Empty for no wait
    #[arg(long, value_name = "IMAGE", default_value = "alpine:3.10")]
    pub(crate) pytorch_init_image: String,

    /// The ingress class of an FLApp that names none
    #[arg(long, value_name = "NAME", default_value = "nginx")]
    pub(crate) flapp_ingress_class: String,

    /// The host suffix of an FLApp that names none
    #[arg(long, value_name = "SUFFIX")]
    pub(crate) flapp_ingress_host_suffix: Option<String>,

    /// The Ingress TLS Secret of an FLApp that names none
    #[arg(long, value_name = "NAME")]
    pub(crate) flapp_ingress_secret: Option<String>,

    /// The Secret that verifies Ingress clients, for an FLApp that names none
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    pub(crate) flapp_ingress_client_auth_secret: Option<String>,

    /// Whether an FLApp's Ingress verifies clients when a Secret is named for that
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    pub(crate) flapp_ingress_client_auth: bool,

    /// Pair FLApps with other parties, and answer them on this address
    #[arg(long, value_name = "ADDR")]
    pub(crate) pairing_listen: Option<SocketAddr>,

    /// The namespaces whose FLApps pair, or * for all [default: the current namespace]
    #[arg(long, value_name = "NAMESPACE", value_delimiter = ',', requires = "pairing_listen", value_parser = namespace)]
    pub(crate) pairing_namespaces: Vec<String>,

    /// How long an FLApp holds its gang unpaired before it goes back to the queue, plus up to as much again at random
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration::parse)]
    pub(crate) pairing_timeout: Duration,

    /// How often telling a peer that an FLApp has ended is retried
    #[arg(long, value_name = "COUNT", default_value_t = 8)]
    pub(crate) pairing_retries: u32,

    /// Require mutual TLS for pairing, in both directions, with this PEM certificate
    #[arg(long, value_name = "FILE", requires_all = ["pairing_listen", "pairing_tls_key", "pairing_tls_ca"])]
    pub(crate) pairing_tls_cert: Option<PathBuf>,

    /// The certificate's PEM key
    #[arg(long, value_name = "FILE", requires = "pairing_tls_cert")]
    pub(crate) pairing_tls_key: Option<PathBuf>,

    /// The PEM authorities that sign the peers' certificates
    #[arg(long, value_name = "FILE", requires = "pairing_tls_cert")]
    pub(crate) pairing_tls_ca: Option<PathBuf>,

    /// The `schedulerName`s that Muster serves. Pods that name none get the first.
    #[arg(skip = vec![names::MUSTER.to_owned()])]
    pub(crate) schedulers: Vec<String>,
}

impl Options {
    pub(crate) const ALL_NAMESPACES: &str = "*";

    /// Whether the kind is Muster's to run, given its CRD.
    pub(crate) fn runs(&self, kind: &WorkloadKind, crd: &ObjectMeta) -> bool {
        let is_own = crd.labels.iter().flatten().any(|(key, value)| key == names::OWN_CRD && value == "true");
        is_own || self.workloads.contains(&kind.resource.kind)
    }

    pub(crate) fn schedules(&self, scheduler: &str) -> bool {
        self.schedulers.iter().any(|ours| ours == scheduler)
    }

    /// Whether FLApps in this namespace talk to their peers.
    pub(crate) fn pairs_in(&self, namespace: &str) -> bool {
        self.pairing_namespaces.iter().any(|served| served == namespace || served == Self::ALL_NAMESPACES)
    }

    pub fn from_flags(flags: &[&str]) -> Result<Self, clap::Error> {
        use clap::{Args, FromArgMatches};
        let command = Self::augment_args(clap::Command::new("serve").no_binary_name(true));
        Self::from_arg_matches(&command.try_get_matches_from(flags)?)
    }
}

fn kind(name: &str) -> Result<&'static str, String> {
    let known = || KINDS.map(|kind| kind.resource.kind).join(", ");
    super::kind(name).map(|kind| kind.resource.kind).ok_or_else(|| format!("choose from {}", known()))
}

fn subdomain(name: &str) -> Result<String, &'static str> {
    is_object_name(name).then(|| name.to_owned()).ok_or("not a DNS name")
}

fn namespace(name: &str) -> Result<String, &'static str> {
    let valid = name == Options::ALL_NAMESPACES || is_dns_label(name);
    valid.then(|| name.to_owned()).ok_or("not the name of a namespace")
}
