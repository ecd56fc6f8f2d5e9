//! Checks that the top-level modules point one way, as the "Source" table of `docs/contributing.md` says.
//!
//! A module may use only those that its row names, and a row may name only rows above it. That rules out cycles.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

const CONTRIBUTING: &str = include_str!("../docs/contributing.md");

/// The files in `src/` that are no module of the product.
const UNLISTED: [&str; 3] = ["lib", "main", "layers"];

struct Row {
    module: &'static str,
    may_use: Vec<&'static str>,
}

fn table() -> Vec<Row> {
    let (_, section) = CONTRIBUTING.split_once("## Source").expect("the page has a section named Source");
    let lines = section.lines().skip_while(|line| !line.starts_with("| `")).take_while(|line| line.starts_with('|'));
    let mut rows: Vec<Row> = Vec::new();
    for line in lines {
        let [_, module, _job, uses, _] = line.split('|').map(str::trim).collect::<Vec<_>>()[..] else {
            panic!("this row does not have three cells: {line}");
        };
        let may_use = match uses {
            "All of the above" => rows.iter().map(|row| row.module).collect(),
            _ => uses.split('`').skip(1).step_by(2).collect(),
        };
        rows.push(Row { module: module.trim_matches(['`', '/']).trim_end_matches(".rs"), may_use });
    }
    rows
}

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { rust_files(&path) } else { vec![path] });
    files.filter(|file| file.extension().is_some_and(|extension| extension == "rs")).collect()
}

fn first_word(text: &str) -> &str {
    text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default()
}

/// The first segment of a path, or of each path in a group such as `{a, b::{c, d}}`.
fn first_segments(path: &str) -> Vec<&str> {
    if !path.starts_with('{') {
        return vec![first_word(path)];
    }
    let mut segments = Vec::new();
    let mut depth = 0;
    for (index, c) in path.char_indices() {
        match c {
            '{' => depth += 1,
            '}' => depth -= 1,
            _ => {}
        }
        if depth == 0 {
            break;
        }
        if depth == 1 && matches!(c, '{' | ',') {
            segments.push(first_word(&path[index + 1..]));
        }
    }
    segments
}

/// What the code names at the crate's root, from a module that is `depth` levels below it.
fn names_at_root(source: &str, depth: usize) -> BTreeSet<String> {
    let code: String = source.split_inclusive('\n').filter(|line| !line.trim_start().starts_with("//")).collect();
    let roots = ["crate::".to_owned(), "super::".repeat(depth)];
    let paths = roots.iter().flat_map(|root| code.match_indices(root).map(|(at, _)| &code[at + root.len()..]));
    paths.flat_map(first_segments).map(str::to_owned).collect()
}

#[test]
fn a_row_names_only_rows_above_it() {
    let mut above = BTreeSet::new();
    for Row { module, may_use } in table() {
        for used in may_use {
            assert!(above.contains(used), "`{module}` may use `{used}`, which is not above it in the table");
        }
        assert!(above.insert(module), "`{module}` has two rows");
    }
}

#[test]
fn a_module_uses_only_what_its_row_names() {
    let rows = table();
    let row_of = |module: &str| rows.iter().find(|row| row.module == module);
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for file in rust_files(&src) {
        let path = file.strip_prefix(&src).unwrap().with_extension("");
        let modules: Vec<&str> = path.iter().map(|part| part.to_str().unwrap()).filter(|part| *part != "mod").collect();
        let module = modules[0];
        if UNLISTED.contains(&module) {
            continue;
        }
        let row = row_of(module).unwrap_or_else(|| panic!("`{module}` has no row in docs/contributing.md"));
        for used in names_at_root(&fs::read_to_string(&file).unwrap(), modules.len()) {
            let is_allowed = used == module || row_of(&used).is_none() || row.may_use.contains(&used.as_str());
            assert!(is_allowed, "{} uses `{used}`, against the table in docs/contributing.md", file.display());
        }
    }
}

#[test]
fn every_way_to_name_another_module_is_seen() {
    let source = "use crate::a::x;\nuse crate::{\nb, c::{y, z}};\n// crate::no\nsuper::own(super::super::d::f());";
    assert_eq!(Vec::from_iter(names_at_root(source, 2)), ["a", "b", "c", "d"]);
}
