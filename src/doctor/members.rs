//! Members that got a node from somebody else. Every Binding that Muster sends for a member leaves an annotation.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Finding, Findings, NAMES_SHOWN};
use crate::cluster::api::Api;
use crate::cluster::decode;
use crate::human::abridged;
use crate::json::text;

#[derive(Deserialize)]
struct Page {
    metadata: Value,
    items: Vec<Box<RawValue>>,
}

pub async fn check(api: &Api, scheduler: &str) -> Findings {
    let (mut strays, mut position) = (Vec::new(), String::new());
    loop {
        let query = format!("fieldSelector=spec.schedulerName%3D{scheduler}&limit=500&continue={position}");
        let page: Page = serde_json::from_slice(&api.list(&format!("/api/v1/pods?{query}")).await?)?;
        for pod in page.items.iter().filter_map(|pod| decode::pod_body(pod.get().as_bytes())) {
            let is_member = pod.declared.as_ref().is_some_and(|declared| declared.group.is_some());
            if is_member && pod.is_live() && pod.node.is_some() && pod.stamp.is_none() {
                strays.push(pod.id.to_string());
            }
        }
        position = text(&page.metadata["continue"]).to_owned();
        if position.is_empty() {
            break;
        }
    }
    Ok(vec![match strays.is_empty() {
        true => Finding::ok("none was bound without Muster"),
        false => Finding::warning(
            format!("bound without Muster's consent: {}", abridged(&strays, NAMES_SHOWN)),
            "unless they set nodeName or are older than the install, look for ignorable or managedResources",
        ),
    }])
}
