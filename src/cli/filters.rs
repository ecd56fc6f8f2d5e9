//! The flags that choose work for `queue`, `hold`, `release`, `priority` and `cancel`.

use crate::inspect::{LabelSelector, Selection};

#[derive(clap::Args)]
pub struct Filters {
    /// Only work with these labels on its PodGroup, its pods or its workload, as for kubectl
    #[arg(long, short = 'l', value_name = "SELECTOR")]
    selector: Option<LabelSelector>,
    /// Only work in these queues, or below them
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = clap::builder::NonEmptyStringValueParser::new())]
    queue: Vec<String>,
    /// Only this user's, or namespace:NAME for a namespace's unknown users. May be repeated
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    user: Vec<String>,
    /// Look in every namespace
    #[arg(long, short = 'A')]
    all_namespaces: bool,
}

impl Filters {
    pub fn selection(&self) -> Selection {
        Selection { labels: self.selector.clone(), queues: self.queue.clone(), users: self.user.clone() }
    }

    /// The namespace to look in. Absent for all.
    pub fn scope<'a>(&self, namespace: &'a str) -> Option<&'a str> {
        (!self.all_namespaces).then_some(namespace)
    }
}
