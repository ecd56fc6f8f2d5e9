//! The start scripts: fixed shell text, and the spec's values as quoted variables.

use super::Cluster;
use crate::api::hyperqueue::{Commands, Node};

pub fn server(cluster: &Cluster) -> String {
    let nodes = cluster.job.nodes.unwrap_or(0).to_string();
    let interactive = cluster.spec.interactive.to_string();
    let values = [
        ("job_name", &cluster.job.name),
        ("job_nodes", &nodes),
        ("job_log", &cluster.job.log),
        ("interactive", &interactive),
    ];
    script(cluster, &cluster.server, &values, include_str!("server.sh"))
}

pub fn worker(cluster: &Cluster) -> String {
    script(cluster, &cluster.worker, &[], include_str!("worker.sh"))
}

fn script(cluster: &Cluster, node: &Node, values: &[(&str, &String)], body: &str) -> String {
    let init = |commands: &Option<Commands>| quoted(commands.as_ref().map_or("", |commands| &commands.init));
    let mut text = include_str!("common.sh").to_owned();
    text += &format!("\nmuster_init {}\nmuster_init {}\n", init(&cluster.spec.commands), init(&node.commands));
    text += &format!("muster_prepare {}\n\n", quoted(&cluster.spec.hyperqueue_version));
    // After the init commands, which share this shell and may use the same names.
    for (name, value) in values {
        text += &format!("{name}={}\n", quoted(value));
    }
    text + body
}

fn quoted(value: &str) -> String {
    format!("'{}'", value.replace('\'', r"'\''"))
}
