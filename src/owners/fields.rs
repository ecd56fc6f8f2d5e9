//! Reading an operator's object, whose schema may let any field be absent or of another type.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::api::limits::MEMBERS;
use crate::json::non_empty;

pub type Labels = BTreeMap<String, String>;

/// `path` is field names joined by dots.
pub fn at<'a>(object: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(object, |value, field| &value[field])
}

/// A number of pods. An error begins with the path.
pub fn count(object: &Value, path: &str) -> Result<Option<u32>, String> {
    match at(object, path) {
        Value::Null => Ok(None),
        written => match written.as_u64() {
            Some(count) => MEMBERS.check(path, count as usize).map(|()| Some(count as u32)),
            None => Err(format!("{path}: {written} is not a whole number")),
        },
    }
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    non_empty(&object["metadata"]["annotations"][key])
}

pub fn labels<const N: usize>(pairs: [(&str, &str); N]) -> Labels {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// Edits every value at a path that goes through lists.
pub fn edit_each(value: &mut Value, path: &str, edit: &dyn Fn(&mut Value)) {
    match value {
        _ if path.is_empty() => edit(value),
        Value::Array(items) => items.iter_mut().for_each(|item| edit_each(item, path, edit)),
        Value::Object(fields) => {
            let (field, rest) = path.split_once('.').unwrap_or((path, ""));
            fields.get_mut(field).into_iter().for_each(|below| edit_each(below, rest, edit));
        }
        _ => {}
    }
}

/// The value at a path, to write to. Whatever is in the way and is no map is replaced.
pub fn entry<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Value {
    path.iter().fold(value, |value, field| {
        if !value.is_object() {
            *value = Value::Null;
        }
        &mut value[*field]
    })
}

/// Adds to a list that may be absent.
pub fn push(value: &mut Value, path: &[&str], item: Value) {
    match entry(value, path) {
        Value::Array(items) => items.push(item),
        other => *other = Value::Array(vec![item]),
    }
}
