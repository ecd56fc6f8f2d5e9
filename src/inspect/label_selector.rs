//! A label selector as kubectl's `-l` takes it.

use std::str::FromStr;

use crate::k8s::syntax::{is_label_key, is_label_value};
use crate::scheduling::model::{Selector, Test, Text};

#[derive(Clone, Debug)]
pub struct LabelSelector(pub Selector);

impl FromStr for LabelSelector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut is_in_list = false;
        let parts = text.split(|c| {
            is_in_list = c == '(' || is_in_list && c != ')';
            c == ',' && !is_in_list
        });
        let read = |part: &str| {
            let found = requirement(part.trim()).filter(|(key, _)| is_label_key(key));
            let fault =
                || format!("{part:?} is none of KEY=VALUE, KEY!=VALUE, KEY in (A,B), KEY notin (A,B), KEY and !KEY");
            found.map(|(key, test)| (key.into(), test)).ok_or_else(fault)
        };
        parts.map(read).collect::<Result<_, _>>().map(|tests| Self(Selector(tests)))
    }
}

fn requirement(text: &str) -> Option<(&str, Test)> {
    let values = |list: &str| {
        let value = |value: &str| (value.is_empty() || is_label_value(value)).then(|| Text::from(value));
        list.split(',').map(str::trim).map(value).collect::<Option<_>>()
    };
    if let Some((head, list)) = text.strip_suffix(')').and_then(|rest| rest.split_once('(')) {
        return match head.split_whitespace().collect::<Vec<_>>()[..] {
            [key, "in"] => Some((key, Test::In(values(list)?))),
            [key, "notin"] => Some((key, Test::NotIn(values(list)?))),
            _ => None,
        };
    }
    Some(match (text.split_once("!="), text.split_once("==").or(text.split_once('='))) {
        (Some((key, value)), _) => (key.trim(), Test::NotIn(values(value)?)),
        (_, Some((key, value))) => (key.trim(), Test::In(values(value)?)),
        _ => text.strip_prefix('!').map_or((text, Test::Exists), |key| (key.trim(), Test::Absent)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_kubectls_is_read() {
        let labels = [("team", "a"), ("example.com/rack", "r1")].into_iter().collect();
        let matches = |text: &str| text.parse::<LabelSelector>().unwrap().0.matches(&labels);
        for text in ["team=a", "team == a, example.com/rack", "team!=b,!x", "team in (b, a),x notin (y)"] {
            assert!(matches(text), "{text}");
        }
        for text in ["team=b", "team=", "team=a,x", "!team", "team notin (a)", "team!=a"] {
            assert!(!matches(text), "{text}");
        }
        for text in ["", "team=a,", "=a", "team in a", "team in (a", "a b", "team=a b", "team is (a)"] {
            assert!(text.parse::<LabelSelector>().is_err(), "{text}");
        }
    }
}
