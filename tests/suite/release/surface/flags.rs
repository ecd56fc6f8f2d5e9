//! Commands, flags, their short forms, the values that they list and the environment variables that set them.

use crate::release::{Facts, ROOT, Release, offline, printed};

#[test]
fn no_released_command_or_flag_is_gone() {
    let today = offered();
    for release in Release::all() {
        release.is_kept("commands and flags", &release.facts("flags.txt"), &today);
    }
}

/// What the help of each command offers.
pub fn offered() -> Facts {
    let mut facts = Facts::new();
    describe(&[], &mut facts);
    facts
}

fn describe(command: &[&str], facts: &mut Facts) {
    let name = [&["muster"], command].concat().join(" ");
    let help = printed(offline(ROOT, &[command, &["-h"]].concat()));
    for (heading, entry) in entries(&help) {
        let words: Vec<&str> = entry.split(' ').map(|word| word.trim_end_matches([',', '.'])).collect();
        if heading == "Commands:" {
            if words[0] != "help" {
                describe(&[command, &words[..1]].concat(), facts);
            }
            continue;
        }
        let long = words.iter().take(2).position(|word| word.starts_with("--"));
        let subject = format!("{name} {}", long.map_or("ARGUMENT", |at| words[at]));
        if long == Some(1) {
            facts.insert(format!("{subject} is also {}", words[0]));
        }
        if let Some(at) = long {
            let takes_one = words.get(at + 1).is_some_and(|word| word.starts_with('<'));
            facts.insert(format!("{subject} takes {} value", if takes_one { "a" } else { "no" }));
        }
        let noted = |label: &str| entry.split_once(label).and_then(|(_, rest)| rest.split([']', '=']).next());
        let values = noted("[possible values: ").into_iter().flat_map(|values| values.split(", "));
        facts.extend(values.map(|value| format!("{subject} may be {value}")));
        facts.extend(noted("[env: ").map(|variable| format!("{subject} is read from {variable}")));
        facts.insert(subject);
    }
    facts.insert(name);
}

/// Each entry of a help page on one line, with the heading that it is under.
fn entries(help: &str) -> Vec<(&str, String)> {
    // An entry is indented by 2, or by 6 if it is a flag with no short form. Wrapped text is indented further.
    const DEEPEST_ENTRY: usize = 6;
    let (mut heading, mut entries) = ("", Vec::<(&str, String)>::new());
    for line in help.lines().filter(|line| !line.trim().is_empty()) {
        let words = line.split_whitespace().collect::<Vec<_>>().join(" ");
        match line.len() - line.trim_start().len() {
            0 => heading = line,
            _ if !heading.ends_with(':') => {}
            1..=DEEPEST_ENTRY => entries.push((heading, words)),
            _ => entries.last_mut().unwrap().1 += &format!(" {words}"),
        }
    }
    entries
}
