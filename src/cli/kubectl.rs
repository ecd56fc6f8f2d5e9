//! Being at home under kubectl: as its plugin, as that plugin's completer, and with flags before the command.

use std::ffi::OsString;
use std::path::Path;

/// The flags that kubectl users put before a command, and whether each takes a value.
const LEADING: [(&str, bool); 8] = [
    ("--kubeconfig", true),
    ("--context", true),
    ("--namespace", true),
    ("-n", true),
    ("--output", true),
    ("-o", true),
    ("--all-namespaces", false),
    ("-A", false),
];

fn is_called(name: &str) -> bool {
    std::env::args_os().next().is_some_and(|path| Path::new(&path).file_stem().is_some_and(|stem| stem == name))
}

/// What the user typed to get here.
pub fn program() -> &'static str {
    if is_called("kubectl-muster") { "kubectl muster" } else { "muster" }
}

/// The process's arguments, with the command moved ahead of any such flags.
pub fn arguments() -> Vec<OsString> {
    command_first(std::env::args_os().collect())
}

fn command_first(mut words: Vec<OsString>) -> Vec<OsString> {
    let mut next = 1;
    while let Some(word) = words.get(next).and_then(|word| word.to_str()) {
        match LEADING.iter().find(|(flag, _)| word.starts_with(flag)) {
            Some((flag, takes_value)) => next += 1 + usize::from(*takes_value && word == *flag),
            None if word.starts_with('-') => break,
            None => {
                words[1..=next].rotate_right(1);
                break;
            }
        }
    }
    words
}

/// When kubectl has run this as `kubectl_complete-muster`: a candidate to a line, and then a directive.
pub fn completions(root: clap::Command) -> Option<String> {
    is_called("kubectl_complete-muster").then(|| complete(&root, &arguments()[1..]))
}

fn complete(root: &clap::Command, words: &[OsString]) -> String {
    let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    let (partial, before) = words.split_last().map_or(("", &[][..]), |(last, before)| (last, before));
    let command = before.first().and_then(|name| root.find_subcommand(&**name));
    let flags = || command.into_iter().flat_map(|command| command.get_arguments());
    let is_previous = |flag: &&clap::Arg| {
        let spellings = [flag.get_long().map(|it| format!("--{it}")), flag.get_short().map(|it| format!("-{it}"))];
        flag.get_action().takes_values()
            && before.last().is_some_and(|word| spellings.contains(&Some(word.to_string())))
    };
    let mut candidates: Vec<String> = match (command, flags().find(is_previous)) {
        (None, _) => root.get_subcommands().map(|command| command.get_name().to_owned()).collect(),
        (_, Some(flag)) => flag.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect(),
        (_, None) => flags().filter_map(|flag| Some(format!("--{}", flag.get_long()?))).collect(),
    };
    // Directive 0 lets the shell offer files, and 4 does not.
    let directive = if candidates.is_empty() { ":0" } else { ":4" };
    candidates.retain(|candidate| candidate.starts_with(partial));
    candidates.push(format!("{directive}\n"));
    candidates.join("\n")
}
