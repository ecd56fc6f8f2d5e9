//! Where the commands that inspect a cluster get it from: the API server, or a file from `muster snapshot`.

use std::path::PathBuf;

use chrono::{TimeDelta, Utc};

use crate::api::duration;
use crate::api::resources::POD_GROUP;
use crate::k8s::syntax::is_object_name;
use crate::k8s::{Connection, Resource};
use crate::owners;
use crate::scheduling::model::Time;
use crate::snapshot::{Reader, Snapshot, kinds};

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Cluster {
    #[command(flatten)]
    connection: Connection,
    /// The namespace [default: the context's]
    #[arg(long, short, value_name = "NAME", value_parser = namespace)]
    namespace: Option<String>,
    /// As given to `muster serve` [default: muster, and any other whose pods Muster has handled]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    scheduler_name: Vec<String>,
    /// As given to `muster serve` [default: 15m]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse_delta)]
    max_schedule_time: Option<TimeDelta>,
    /// As given to `muster serve`
    #[arg(long)]
    no_learned_run_times: bool,
    /// As given to `muster serve` [default: that of its ProvisioningRequests, if there are any]
    #[arg(long, value_name = "NAME", value_parser = crate::autoscaling::Options::class)]
    provisioning_class: Option<String>,
    #[command(flatten)]
    owners: owners::Options,
}

#[derive(clap::Args)]
pub struct Source {
    #[command(flatten)]
    pub cluster: Cluster,
    /// Read a file from `muster snapshot` instead of the cluster
    #[arg(long, value_name = "FILE", help_heading = "Cluster")]
    pub snapshot: Option<PathBuf>,
}

pub struct Loaded {
    pub snapshot: Snapshot,
    /// Absent for a file.
    pub reader: Option<Reader>,
    pub namespace: String,
    /// What times are shown relative to.
    pub now: Time,
}

fn namespace(name: &str) -> Result<String, &'static str> {
    is_object_name(name).then(|| name.to_owned()).ok_or("not the name of a namespace")
}

impl Cluster {
    /// The connection, and the namespace to work in.
    pub async fn connect(&self) -> anyhow::Result<(Reader, String)> {
        let config = self.connection.config().await?;
        let namespace = self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        self.owners.configure()?;
        let server = config.cluster_url.to_string();
        let reader = Reader::connect(config).await?;
        if reader.version_of(POD_GROUP.group()).is_none() {
            let crd = POD_GROUP.full_name();
            super::complain(&format!("warning: Muster is not installed in the cluster at {server}: it has no {crd}"));
        }
        reader.learn_owner_kinds().await?;
        Ok((reader, namespace))
    }

    /// The server's flags are not in the API, so the user repeats them.
    pub fn tell_settings(&self, snapshot: &mut Snapshot) {
        if !self.scheduler_name.is_empty() {
            snapshot.schedulers.clone_from(&self.scheduler_name);
        }
        snapshot.max_schedule_time = self.max_schedule_time.or(snapshot.max_schedule_time);
        snapshot.no_learned_run_times |= self.no_learned_run_times;
        snapshot.provisioning_class = self.provisioning_class.clone().or(snapshot.provisioning_class.take());
        snapshot.auto_gangs |= self.owners.auto_gangs;
    }

    pub fn names_a_namespace(&self) -> bool {
        self.namespace.is_some()
    }

    /// All that the user may read of these kinds.
    pub async fn load(&self, kinds: impl Iterator<Item = Resource>) -> anyhow::Result<Loaded> {
        let (reader, namespace) = self.connect().await?;
        let mut snapshot = reader.capture(kinds, None, &namespace).await?;
        self.tell_settings(&mut snapshot);
        Ok(Loaded { snapshot, reader: Some(reader), namespace, now: Utc::now() })
    }
}

impl Source {
    pub async fn load(&self) -> anyhow::Result<Loaded> {
        let Some(path) = &self.snapshot else { return self.cluster.load(kinds::for_the_core()).await };
        self.cluster.owners.configure()?;
        let mut snapshot = Snapshot::read(path)?;
        self.cluster.tell_settings(&mut snapshot);
        let namespace = self.cluster.namespace.clone().unwrap_or_else(|| "default".to_owned());
        Ok(Loaded { now: snapshot.taken, snapshot, reader: None, namespace })
    }
}
