//! Members that got a node from somebody else. Every Binding that Muster sends for a member leaves an annotation.

use super::{Finding, Findings, NAMES_SHOWN};
use crate::decode;
use crate::human::abridged;
use crate::k8s::{Api, Pages, Resource};

pub async fn check(api: &Api, scheduler: &str) -> Findings {
    let path = format!("{}?fieldSelector=spec.schedulerName%3D{scheduler}", Resource::POD.collection(None));
    let mut pages = Pages::new(api, &path);
    let mut strays = Vec::new();
    while let Some(pods) = pages.next_page().await? {
        for pod in pods.iter().filter_map(|pod| decode::pod_body(pod.get().as_bytes())) {
            let is_member = pod.declared.as_ref().is_some_and(|declared| declared.group.is_some());
            if is_member && pod.is_live() && pod.node.is_some() && pod.stamp.is_none() {
                strays.push(pod.id.to_string());
            }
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
