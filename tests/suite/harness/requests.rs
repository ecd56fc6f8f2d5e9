//! Requests to the API server in the terms of RBAC, and patterns over them.

use http::request::Parts;
use serde_json::Value;
use tokio::time::Instant;

#[derive(Clone, Debug)]
pub struct Seen {
    pub at: Instant,
    /// get, list, watch, create, update, patch, delete or deletecollection.
    pub verb: &'static str,
    /// Such as `pods` or `pods/binding`. For what is not a resource, the path.
    pub resource: String,
    pub namespace: String,
    /// From the path, or for a create from the body.
    pub name: String,
    pub dry_run: bool,
    /// It is only for objects with certain labels.
    pub by_label: bool,
    /// `null` unless it was JSON.
    pub body: Value,
}

impl Seen {
    pub(super) fn read(head: &Parts, body: &[u8]) -> Self {
        let query: Vec<&str> = head.uri.query().unwrap_or_default().split('&').collect();
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let path: Vec<&str> = head.uri.path().split('/').skip(1).collect();
        let (namespace, rest) = match &path[..] {
            ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] => match rest {
                ["namespaces", _, "status" | "finalize"] => ("", rest),
                ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
                _ => ("", rest),
            },
            _ => ("", &[][..]),
        };
        let (resource, name) = match rest {
            [] => (head.uri.path().to_owned(), None),
            [resource] => (resource.to_string(), None),
            [resource, name] => (resource.to_string(), Some(*name)),
            [resource, name, subresource, ..] => (format!("{resource}/{subresource}"), Some(*name)),
        };
        let verb = match (head.method.as_str(), rest.len() == 1) {
            ("POST", _) => "create",
            ("PUT", _) => "update",
            ("PATCH", _) => "patch",
            ("DELETE", true) => "deletecollection",
            ("DELETE", false) => "delete",
            _ if query.contains(&"watch=true") || query.contains(&"watch=1") => "watch",
            (_, true) => "list",
            (_, false) => "get",
        };
        let name = name.or(body["metadata"]["name"].as_str()).unwrap_or_default().to_owned();
        let dry_run = query.contains(&"dryRun=All") || body["dryRun"].is_array();
        let by_label = query.iter().any(|pair| pair.starts_with("labelSelector="));
        Self { at: Instant::now(), verb, resource, namespace: namespace.to_owned(), name, dry_run, by_label, body }
    }

    pub fn is_write(&self) -> bool {
        !matches!(self.verb, "get" | "list" | "watch")
    }
}

type Test = Box<dyn Fn(&Seen) -> bool + Send + Sync>;

/// A pattern over requests.
pub struct Match {
    tests: Vec<Test>,
    pub(super) skip: usize,
    pub(super) times: usize,
}

/// Requests with this verb and resource, as in `requests("create", "pods/binding")`.
///
/// Either may be `*`, and the verb may be `write`.
pub fn requests(verb: &'static str, resource: &str) -> Match {
    let resource = resource.to_owned();
    Match { tests: Vec::new(), skip: 0, times: usize::MAX }
        .when(move |seen| verb == "*" || verb == seen.verb || (verb == "write" && seen.is_write()))
        .when(move |seen| resource == "*" || resource == seen.resource)
}

impl Match {
    pub fn named(self, name: &str) -> Self {
        let name = name.to_owned();
        self.when(move |seen| seen.name == name)
    }

    pub fn when(mut self, test: impl Fn(&Seen) -> bool + Send + Sync + 'static) -> Self {
        self.tests.push(Box::new(test));
        self
    }

    /// For a fault: lets this many matching requests through first.
    pub fn after(mut self, count: usize) -> Self {
        self.skip = count;
        self
    }

    /// For a fault: affects only this many requests.
    pub fn times(mut self, count: usize) -> Self {
        self.times = count;
        self
    }

    pub(super) fn matches(&self, seen: &Seen) -> bool {
        self.tests.iter().all(|test| test(seen))
    }
}
