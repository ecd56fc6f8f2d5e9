//! `muster hold`, `release`, `priority` and `cancel`. Each write is made with the user's own rights.

use std::io::Write as _;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use serde::Serialize;
use serde_json::json;

use super::filters::Filters;
use super::output::{self, Format, Page};
use super::source::Cluster;
use super::terminal::Printable;
use crate::human::counted;
use crate::inspect::control::{self, Item, Plan, Request, Verb, Write};
use crate::inspect::is_kind;
use crate::k8s::{Api, ApiError};
use crate::snapshot::kinds;

#[derive(clap::Args)]
pub struct Args {
    /// PodGroups or workloads, each as NAME or KIND/NAME. A pod stands for its gang
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    #[command(flatten)]
    filters: Filters,
    /// Say what would follow, and have the API server check each write, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// How the answer is printed
    #[arg(long, short, value_enum, default_value = "text", value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    cluster: Cluster,
}

#[derive(clap::Args)]
pub struct CancelArgs {
    /// Do not ask before cancelling several
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    common: Args,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    dry_run: bool,
    #[serde(flatten)]
    plan: Plan,
}

pub async fn cancel(args: CancelArgs) -> anyhow::Result<ExitCode> {
    run(args.common, Verb::Cancel, !args.yes).await
}

pub async fn priority(mut args: Args) -> anyhow::Result<ExitCode> {
    let has_subject = args.names.len() > 1 || !args.filters.selection().is_empty();
    let class = args.names.pop().filter(|_| has_subject);
    let class = class.context("name the work and then a PriorityClass, as in `muster priority job/train high`")?;
    ensure!(
        crate::k8s::syntax::is_object_name(&class),
        "{class:?} is not the name of a PriorityClass, which comes last"
    );
    run(args, Verb::Priority(class), false).await
}

pub async fn run(args: Args, verb: Verb, asks: bool) -> anyhow::Result<ExitCode> {
    let (selection, mut names) = (args.filters.selection(), args.names);
    ensure!(
        !names.is_empty() || !selection.is_empty(),
        "name a gang or a workload, or choose by -l, --queue or --user"
    );
    ensure!(names.is_empty() || selection.is_empty(), "give either names or -l, --queue and --user, not both");
    if names.len() > 1 && is_kind(&names[0]) {
        let kind = names.remove(0);
        names.iter_mut().for_each(|name| *name = format!("{kind}/{name}"));
    }
    let mut loaded = args.cluster.load(kinds::for_the_core()).await?;
    let (reader, scope) = (loaded.reader.context("no cluster to change")?, args.filters.scope(&loaded.namespace));
    selection.read_workloads(&mut loaded.snapshot, &reader, scope, &loaded.namespace).await?;
    let request = Request { verb, names, selection, namespace: scope.map(String::from) };
    let mut plan = control::plan(&loaded.snapshot, &reader, &request).await?;
    if plan.items.is_empty() {
        let place = scope.map(|it| format!(" in namespace {it}; -A looks in all")).unwrap_or_default();
        let notes: String = plan.notes.iter().map(|note| format!("; {note}")).collect();
        bail!("no gang that waits or runs matches{place}{notes}");
    }
    let affected: usize = plan.items.iter().filter(|it| !it.writes.is_empty()).map(|it| it.gangs.max(1)).sum();
    if asks && !args.dry_run && affected > 1 {
        let preview =
            output::render(&plan, Format::Text, loaded.now, |page, it| write(page, it, "would be cancelled"))?;
        confirm(&preview.harmless(), affected)?;
    }
    // Gangs of one workload have the same write.
    let mut done = std::collections::BTreeSet::new();
    for item in &mut plan.items {
        for write in item.writes.iter().filter(|write| !done.contains(&write.uid)).collect::<Vec<_>>() {
            if let Err(error) = send(&reader.api, &item.namespace, write, args.dry_run).await {
                item.error = Some(format!("cannot change {} {}: {error}", write.kind, write.name));
                break;
            }
            done.insert(write.uid.clone());
        }
    }
    let has_failed = plan.items.iter().any(|item| item.error.is_some());
    if plan.items.iter().any(|item| item.error.is_some() && !item.writes.is_empty()) {
        plan.others_start.clear();
    }
    let state = match &request.verb {
        Verb::Hold => "held".to_owned(),
        Verb::Release => "released".to_owned(),
        Verb::Priority(class) => format!("given the priority class {class}"),
        Verb::Cancel => "cancelled".to_owned(),
    };
    let state = if args.dry_run { format!("would be {state} (dry run)") } else { format!("is {state}") };
    let report = Report { dry_run: args.dry_run, plan };
    super::print(&output::render(&report, args.output, loaded.now, |page, it| write(page, &it.plan, &state))?)?;
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn confirm(preview: &str, count: usize) -> anyhow::Result<()> {
    eprint!("{preview}\nCancel {}? [y/N] ", counted(count, "gang"));
    std::io::stderr().flush()?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer).context("cannot read the answer")?;
    if answer.is_empty() {
        eprintln!();
    }
    ensure!(matches!(&*answer.trim().to_lowercase(), "y" | "yes"), "nothing was cancelled; answer y, or pass --yes");
    Ok(())
}

/// The UID keeps it from touching a namesake that has been made since.
async fn send(api: &Api, namespace: &str, write: &Write, dry_run: bool) -> Result<(), ApiError> {
    let path = write.resource.object(Some(namespace), &write.name);
    let Some(mut patch) = write.patch.clone() else {
        let dry_run = dry_run.then_some(["All"]);
        let options =
            json!({"propagationPolicy": "Background", "preconditions": {"uid": write.uid}, "dryRun": dry_run});
        return match api.delete("cancel", &path, &options).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        };
    };
    patch["metadata"]["uid"] = write.uid.as_str().into();
    api.merge("control", &format!("{path}{}", if dry_run { "?dryRun=All" } else { "" }), &patch).await.map(drop)
}

fn write(page: &mut Page, plan: &Plan, state: &str) {
    for Item { kind, namespace, name, writes, effects, error, .. } in &plan.items {
        let subject = format!("{kind} {namespace}/{name}");
        if let Some(error) = error {
            page.verdict(true, &format!("{subject} is refused"));
            page.line(error);
            continue;
        }
        page.verdict(false, &format!("{subject} {}", if writes.is_empty() { "is unchanged" } else { state }));
        effects.iter().for_each(|effect| page.line(effect));
    }
    if !plan.others_start.is_empty() {
        page.heading(&format!("That lets {} start.", page.names(&plan.others_start)));
    }
    page.notes(&plan.notes);
}
