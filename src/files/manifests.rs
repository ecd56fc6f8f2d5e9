//! Kubernetes objects in YAML or JSON, one or many, each with the line where it begins.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_saphyr::{Spanned, UserMessageFormatter};

use super::{name_of, text};

/// One object, and where it begins.
#[derive(Clone, Debug)]
pub struct Document {
    /// Such as `job.yaml:12`.
    pub origin: String,
    pub value: Value,
}

/// The objects in a file, with Lists taken apart. `-` is standard input.
fn read(path: &Path) -> anyhow::Result<Vec<Document>> {
    parse(&name_of(path), &text(path)?)
}

/// The objects in a file, or in a directory's YAML and JSON files in the order of their names.
pub fn read_all(path: &Path) -> anyhow::Result<Vec<Document>> {
    if !path.is_dir() {
        return read(path);
    }
    let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = entries.with_context(|| format!("cannot read {}", path.display()))?;
    paths.retain(|path| path.extension().is_some_and(|it| it == "yaml" || it == "yml" || it == "json"));
    paths.sort();
    Ok(paths.iter().map(|path| read(path)).collect::<anyhow::Result<Vec<_>>>()?.concat())
}

/// The objects in text that has been read already.
pub fn parse(name: &str, text: &str) -> anyhow::Result<Vec<Document>> {
    let roots = match text.trim_start().starts_with(['{', '[']).then(|| json(name, text)) {
        Some(Ok(roots)) => roots,
        // YAML may begin with a brace too.
        Some(Err(error)) => yaml(name, text).map_err(|other| if name.ends_with(".json") { error } else { other })?,
        None => yaml(name, text)?,
    };
    let lines = if roots.iter().any(|(_, root)| is_list(root)) { item_lines(text) } else { Vec::new() };
    let mut documents = Vec::new();
    for (index, (line, root)) in roots.into_iter().enumerate() {
        let lines = lines.get(index).map_or(&[][..], Vec::as_slice);
        for (item, value) in flatten_lists(root).into_iter().enumerate() {
            let origin = format!("{name}:{}", lines.get(item).unwrap_or(&line));
            ensure!(value.is_object(), "{origin}: expected a Kubernetes object, with apiVersion and kind");
            documents.push(Document { origin, value });
        }
    }
    Ok(documents)
}

fn json(name: &str, text: &str) -> anyhow::Result<Vec<(u64, Value)>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let (mut roots, mut line, mut counted) = (Vec::new(), 1, 0);
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        line += text[counted..start].matches('\n').count() as u64;
        counted = start;
        match stream.next() {
            Some(root) => roots.push((line, root.map_err(|error| anyhow!("{name}:{}: {error}", error.line()))?)),
            None => return Ok(roots),
        }
    }
}

fn yaml(name: &str, text: &str) -> anyhow::Result<Vec<(u64, Value)>> {
    match serde_saphyr::from_multiple_with_options::<Spanned<Value>>(text, yaml_options(text)) {
        Ok(roots) => Ok(roots.into_iter().map(|root| (root.referenced.line(), root.value)).collect()),
        Err(error) => {
            let line = error.location().map_or(1, |location| location.line());
            let message = error.without_snippet().render_with_formatter(&UserMessageFormatter);
            // The parser blames a tab on the value before it.
            let is_tabbed = |(text, at): &(&str, u64)| *at >= line && text.trim_start_matches(' ').starts_with('\t');
            match text.lines().zip(1..).find(is_tabbed).filter(|_| message.contains("a tab")) {
                Some((_, line)) => bail!("{name}:{line}: YAML is indented with spaces, and this line has a tab"),
                None => bail!("{name}:{line}: {message}"),
            }
        }
    }
}

/// Reads numbers as kubectl does, and lets the parser's limits grow with the file.
pub fn yaml_options(text: &str) -> serde_saphyr::Options {
    let mut options = serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false };
    if let Some(budget) = &mut options.budget {
        budget.enforce_alias_anchor_ratio = false;
        budget.max_events += text.len();
        budget.max_nodes += text.len();
        budget.max_documents += text.len();
        budget.max_total_scalar_bytes += text.len();
    }
    options
}

fn is_list(root: &Value) -> bool {
    root["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) && root.get("items").is_some()
}

/// The objects in a document, which may be empty, one object, an array or a List.
pub fn flatten_lists(mut root: Value) -> Vec<Value> {
    match root {
        Value::Null => Vec::new(),
        Value::Array(items) => items.into_iter().flat_map(flatten_lists).collect(),
        _ if is_list(&root) => {
            let mut items = flatten_lists(root["items"].take());
            // The API server leaves the type out of the items of a PodList.
            let kind = root["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).unwrap_or_default();
            for item in items.iter_mut().filter_map(Value::as_object_mut).filter(|_| !kind.is_empty()) {
                item.entry("kind").or_insert(kind.into());
                item.entry("apiVersion").or_insert(root["apiVersion"].clone());
            }
            items
        }
        _ => vec![root],
    }
}

/// For each document, the lines of its `items`. Without them, an item goes by its List's line.
fn item_lines(text: &str) -> Vec<Vec<u64>> {
    #[derive(Deserialize)]
    struct List {
        #[serde(default)]
        items: Vec<Spanned<IgnoredAny>>,
    }
    let lists: Vec<List> = serde_saphyr::from_multiple_with_options(text, yaml_options(text)).unwrap_or_default();
    lists.iter().map(|list| list.items.iter().map(|item| item.referenced.line()).collect()).collect()
}
