//! Edits to pods and templates held as JSON. They expect what `Checks::template` has passed.

use serde_json::{Value, json};

use crate::json::{items, non_empty};

/// Appends to a list that may be absent.
pub fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        absent => *absent = json!([item]),
    }
}

/// Appends an item in place of any that has its name.
pub fn put(list: &mut Value, item: Value) {
    if let Value::Array(items) = list {
        items.retain(|old| old["name"] != item["name"]);
    }
    push(list, item);
}

/// A variable that is there keeps its place, since `$(NAME)` is expanded only in those after it.
pub fn set_env(container: &mut Value, name: &str, value: &str) {
    let (env, variable) = (&mut container["env"], json!({"name": name, "value": value}));
    let place = items(env).iter().position(|old| old["name"] == name);
    put(env, variable);
    if let Some((place, variables)) = place.zip(env.as_array_mut()) {
        variables[place..].rotate_right(1);
    }
}

/// Adds to a map that may be absent.
pub fn extend(map: &mut Value, more: &Value) {
    for (key, value) in more.as_object().into_iter().flatten() {
        map[key] = value.clone();
    }
}

/// The class that the templates agree on. Where they differ the scheduler takes the highest of the members'.
pub fn priority_class<'a>(templates: impl Iterator<Item = &'a Value>) -> Option<String> {
    let mut named = templates.filter_map(|template| non_empty(&template["spec"]["priorityClassName"]));
    let first = named.next()?;
    named.all(|class| class == first).then(|| first.to_owned())
}

/// A Service port for each of a container's ports. A Service needs names, and takes each number once, so the port
/// named `foremost`, which others refer to, goes first.
pub fn service_ports(container: &Value, foremost: &str) -> Vec<Value> {
    let mut written: Vec<_> = items(&container["ports"]).iter().collect();
    written.sort_by_key(|port| (port["name"] != foremost, non_empty(&port["name"]).is_none()));
    let mut ports: Vec<Value> = Vec::new();
    for port in written {
        let (number, protocol) = (&port["containerPort"], non_empty(&port["protocol"]).unwrap_or("TCP"));
        if ports.iter().any(|taken| taken["port"] == *number && taken["protocol"] == protocol) {
            continue;
        }
        let (name, target) = match non_empty(&port["name"]) {
            Some(name) => (name.to_owned(), json!(name)),
            None => (format!("{}-{number}", protocol.to_lowercase()), number.clone()),
        };
        ports.push(json!({"name": name, "port": number, "protocol": protocol, "targetPort": target}));
    }
    ports
}
