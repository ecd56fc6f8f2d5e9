//! Who places the pods, how each is started, and how each is told of a gang.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use muster::api::names::{GROUP, MUSTER, POD_GROUP_API};
use muster::sandbox::loopback::Port;
use muster::sandbox::{Cluster, Launch, Muster, Process, plain_scheduler_config};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::rows::{Extra, Trial};
use crate::{Args, until};

pub const CEILING: &str = "ceiling";
pub const STOCK: &str = "stock";
pub const BUILT_IN: [&str; 3] = [CEILING, STOCK, MUSTER];

pub struct Contender {
    pub name: String,
    kind: Scheduler,
    gangs: Option<GangForm>,
}

enum Scheduler {
    /// The benchmark sends the Bindings itself.
    Ceiling,
    Stock,
    Muster {
        program: PathBuf,
        args: Vec<String>,
        config: json_patch::Patch,
    },
    Other(Description),
}

/// The file that `--scheduler` names.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Description {
    program: PathBuf,
    /// For a program that is no kube-scheduler. `$KUBECONFIG` stands for the cluster's.
    args: Option<Vec<String>>,
    /// Merged into the stock KubeSchedulerConfiguration.
    config: Option<Value>,
    /// Files to apply first, such as CRDs.
    install: Vec<PathBuf>,
    gangs: Option<GangForm>,
}

/// In both, the strings `$GANG` and `$SIZE` stand for the gang's name and its size as a number.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct GangForm {
    /// Created before the members.
    group: Option<Value>,
    /// Merged into each member.
    member: Value,
}

/// The processes of a contender. Dropping it stops them.
#[derive(Default)]
pub struct Running {
    pub scheduler: Option<Process>,
    pub muster: Option<Muster>,
    _webhook_port: Option<Port>,
}

impl Contender {
    pub fn all(args: &Args) -> anyhow::Result<Vec<Self>> {
        let (program, config) = (args.muster.clone(), args.muster_config.clone());
        let group = json!({
            "apiVersion": format!("{POD_GROUP_API}/v1"),
            "kind": "PodGroup",
            "metadata": {"name": "$GANG"},
            "spec": {"minMember": "$SIZE"},
        });
        let gangs = GangForm { group: Some(group), member: json!({"metadata": {"labels": {GROUP: "$GANG"}}}) };
        let mut all = vec![
            Self { name: CEILING.into(), kind: Scheduler::Ceiling, gangs: None },
            Self { name: STOCK.into(), kind: Scheduler::Stock, gangs: None },
            Self {
                name: MUSTER.into(),
                kind: Scheduler::Muster { program, args: args.muster_arg.clone(), config },
                gangs: Some(gangs),
            },
        ];
        all.retain(|contender| args.contenders.contains(&contender.name));
        for path in &args.scheduler {
            let other = Self::other(path).with_context(|| format!("--scheduler {}", path.display()))?;
            let taken = BUILT_IN.contains(&&*other.name) || all.iter().any(|known| known.name == other.name);
            ensure!(!taken, "two contenders would be named {}; rename {}", other.name, path.display());
            all.push(other);
        }
        Ok(all)
    }

    fn other(path: &Path) -> anyhow::Result<Self> {
        let mut description = Description { program: path.to_owned(), ..Description::default() };
        if path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml") {
            description = serde_saphyr::from_str(&fs::read_to_string(path)?)?;
            let folder = path.parent().unwrap_or(path);
            for file in description.install.iter_mut().chain([&mut description.program]) {
                *file = folder.join(&*file);
            }
        }
        ensure!(description.program.is_file(), "there is no program {}", description.program.display());
        description.program = std::path::absolute(&description.program)?;
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { name, gangs: description.gangs.clone(), kind: Scheduler::Other(description) })
    }

    pub fn is_ceiling(&self) -> bool {
        matches!(self.kind, Scheduler::Ceiling)
    }

    /// What this contender runs for a row with this trial.
    pub fn part_in(&self, trial: Trial) -> Option<Trial> {
        match (&self.kind, trial) {
            (Scheduler::Muster { .. }, _) => Some(trial),
            // Those are no work for a Binding.
            (Scheduler::Ceiling, Trial::Drain { extra, .. }) if extra != Extra::None => None,
            _ if self.gangs.is_some() => trial.baseline().and(Some(trial)),
            _ => trial.baseline(),
        }
    }

    /// The object that declares a gang, if there is one, and what to merge into its members.
    pub fn declare(&self, gang: &str, size: usize) -> (Option<Value>, Value) {
        let fill = |form: &Value| {
            let text = form.to_string().replace("\"$SIZE\"", &size.to_string()).replace("$GANG", gang);
            serde_json::from_str(&text).expect("a name and a number keep JSON valid")
        };
        match &self.gangs {
            Some(GangForm { group, member }) => (group.as_ref().map(fill), fill(member)),
            None => (None, json!({})),
        }
    }

    pub async fn install(&self, cluster: &Cluster) -> anyhow::Result<()> {
        if let Scheduler::Other(description) = &self.kind {
            for path in &description.install {
                let manifest = fs::read_to_string(path).with_context(|| format!("reading {}", path.display()))?;
                cluster.objects().apply(manifest).await?;
            }
        }
        Ok(())
    }

    /// Muster and its kube-scheduler start side by side, as the containers of a pod do.
    pub async fn start(&self, cluster: &Cluster, webhooks: bool) -> anyhow::Result<Running> {
        // Every contender answers to one scheduler name, so that the pods are the same for all.
        let mut config = plain_scheduler_config(MUSTER);
        let mut running = Running::default();
        running.scheduler = Some(match &self.kind {
            Scheduler::Ceiling => return Ok(running),
            Scheduler::Stock => cluster.start_scheduler(config).await?,
            Scheduler::Muster { config: patch, .. } => {
                let port = webhooks.then(Port::claim).transpose()?;
                let flags = |at| [format!("--webhook-listen={at}"), format!("--webhook-url=https://{at}")];
                let args: Vec<String> = port.iter().map(Port::address).flat_map(flags).collect();
                let muster = self.spawn_muster(cluster, cluster.kubeconfig(), &args)?;
                let mut own = muster.scheduler_config().await?;
                own["clientConnection"] = config["clientConnection"].take();
                json_patch::patch(&mut own, patch).context("applying --muster-config")?;
                running.muster = Some(muster);
                running._webhook_port = port;
                cluster.start_scheduler(own).await?
            }
            Scheduler::Other(Description { program, args: Some(args), .. }) => {
                let args = args.iter().map(|arg| arg.replace("$KUBECONFIG", &cluster.kubeconfig().to_string_lossy()));
                Launch::new(&cluster.unique(&self.name), program, cluster.dir()).args(args).start()?
            }
            Scheduler::Other(Description { program, config: patch, .. }) => {
                if let Some(patch) = patch {
                    json_patch::merge(&mut config, patch);
                }
                cluster.start_scheduler_binary(program, config).await?
            }
        });
        if let Some(muster) = &mut running.muster {
            muster.ready().await?;
            let registered = async || Ok(!cluster.objects().list("MutatingWebhookConfiguration", "").await?.is_empty());
            if webhooks {
                until("Muster has registered its webhook", registered).await?;
            }
        }
        Ok(running)
    }

    pub fn spawn_muster(&self, cluster: &Cluster, kubeconfig: &Path, more: &[String]) -> anyhow::Result<Muster> {
        let Scheduler::Muster { program, args, .. } = &self.kind else { bail!("{} is not Muster", self.name) };
        Muster::spawn(cluster, program, kubeconfig, &[args, more].concat())
    }
}

impl Running {
    /// Fails if a process has ended.
    pub fn check(&mut self) -> anyhow::Result<()> {
        let muster = self.muster.iter_mut().map(|muster| &mut muster.process);
        muster.chain(&mut self.scheduler).try_for_each(Process::check)
    }
}
