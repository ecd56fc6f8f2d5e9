//! The flags of `muster serve`.

use std::net::SocketAddr;

use chrono::TimeDelta;

use crate::api::duration;
use crate::api::names::MUSTER;
use crate::extender::tls;
use crate::k8s::Connection;
use crate::observe::logging;
use crate::podgroups::Adoption;
use crate::scheduling::Settings;
use crate::{autoscaling, owners, records, webhooks, workloads};

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    #[command(flatten)]
    pub connection: Connection,
    /// Keep trying if the API server cannot be reached at the start, and do not exit
    #[arg(long)]
    pub wait_for_api_server: bool,
    /// Where kube-scheduler calls the extender
    #[arg(long, default_value = "127.0.0.1:8888", value_name = "ADDR")]
    pub listen: SocketAddr,
    #[command(flatten)]
    pub(super) tls: tls::Options,
    /// Where /metrics, /healthz, /readyz and the dashboard are served
    #[arg(long, default_value = "127.0.0.1:9090", value_name = "ADDR")]
    pub metrics_listen: SocketAddr,
    /// Serve the dashboard, which shows names from every namespace, here and not on --metrics-listen
    #[arg(long, value_name = "ADDR")]
    pub dashboard_listen: Option<SocketAddr>,
    /// The schedulerName of each kube-scheduler profile that calls this extender
    #[arg(long, default_value = MUSTER, value_delimiter = ',', value_name = "NAME")]
    pub scheduler_name: Vec<String>,
    /// Have kube-scheduler judge every pod itself, also plain ones whose node it has just accepted for an identical pod
    #[arg(long, env = "MUSTER_NO_DIRECT_BINDING")]
    no_direct_binding: bool,
    /// Never set status.nominatedNodeName, which brings members to their planned nodes on a large cluster
    #[arg(long)]
    no_nominations: bool,
    /// Expect nothing of work that declares no run time, whatever like work has taken
    #[arg(long)]
    no_learned_run_times: bool,
    /// The most Binding requests in flight at once
    #[arg(long, default_value_t = 32, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    bind_concurrency: u16,
    /// How many waiting gangs are left without a scheduling gate, for cluster autoscalers to see
    #[arg(long, default_value_t = 5, value_name = "N")]
    ungated_gangs: usize,
    /// The longest that one attempt to start a gang holds room, whatever its maxScheduleTime
    #[arg(long, default_value = "15m", value_name = "DURATION", value_parser = duration::parse_delta)]
    max_schedule_time: TimeDelta,
    /// Advance this project's PodGroups before they have pods. Only for a cluster where its own scheduler does not run
    #[arg(long, value_enum, value_name = "PROJECT")]
    pub adopt: Vec<Adoption>,
    /// The Lease, in the current namespace, by which replicas choose their leader
    #[arg(long, default_value = MUSTER, value_name = "NAME")]
    pub lease_name: String,
    #[command(flatten)]
    pub autoscalers: autoscaling::Options,
    #[command(flatten)]
    pub(super) owners: owners::Options,
    #[command(flatten)]
    pub records: records::Options,
    #[command(flatten)]
    pub webhooks: webhooks::Options,
    #[command(flatten)]
    pub logging: logging::Options,
    /// Run no FLApp or other workload, and so need no right to make pods or read Secrets
    #[arg(long, conflicts_with_all = ["workloads", "pairing_listen"])]
    pub no_workloads: bool,
    #[command(flatten)]
    workloads: workloads::Options,
}

impl Options {
    pub fn workloads(&self) -> workloads::Options {
        workloads::Options { schedulers: self.scheduler_name.clone(), ..self.workloads.clone() }
    }

    pub fn settings(&self) -> Settings {
        Settings {
            schedulers: self.scheduler_name.iter().map(|name| name.as_str().into()).collect(),
            believes_users: self.webhooks.webhook_listen.is_some(),
            auto_gangs: self.owners.auto_gangs,
            direct_binding: !self.no_direct_binding,
            nominations: !self.no_nominations,
            learns_run_times: !self.no_learned_run_times,
            bind_concurrency: self.bind_concurrency.into(),
            ungated_gangs: self.ungated_gangs,
            autoscalers: self.autoscalers.settings(),
            max_schedule_time: self.max_schedule_time,
            ..Settings::default()
        }
    }
}
