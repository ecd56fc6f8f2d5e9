//! What remains when a workload is gone.

use std::sync::Arc;

use super::queue::Key;
use super::{Context, write_all};
use crate::k8s::{ApiError, Resource};
use crate::workloads::adapter::OBJECT_KINDS;
use crate::workloads::client::Objects;
use crate::workloads::engine::member::Member;

/// Deletes what belonged to earlier workloads of this name, and lets their pods go.
///
/// The garbage collector would delete it too, but takes up to 30 s to notice a new CRD, and until then the pods keep
/// their nodes. Each deletion names the version seen, so that what has just been orphaned on purpose is spared.
pub async fn sweep(context: &Context, key: &Key, current: Option<&str>) -> Result<(), ApiError> {
    let is_former = |owner: &str| Some(owner) != current;
    let (mut to_delete, mut pods) = (Vec::new(), Vec::new());
    {
        let mut state = context.state();
        for pod in state.pods.of(key).into_iter().filter(|pod| pod.owner.as_deref().is_none_or(is_former)) {
            if pod.owner.is_some() && pod.deletion.is_none() {
                to_delete.push((Resource::POD, pod.name.clone(), pod.uid.clone(), state.pods.version(&pod.uid)));
            }
            pods.push(pod);
        }
        for resource in OBJECT_KINDS {
            let cache = state.objects(resource.kind);
            for object in cache.of(key).iter().filter(|object| !object.is_shared && !object.is_terminating) {
                if !object.owners.is_empty() && object.owners.iter().all(|owner| is_former(owner)) {
                    to_delete.push((resource, object.name.clone(), object.uid.clone(), cache.version(&object.uid)));
                }
            }
        }
    }
    let delete = async |(resource, name, uid, version): (Resource, String, String, Option<String>)| {
        Objects::within(&context.api, resource, &key.namespace).delete(&name, &uid, version.as_deref()).await.map(drop)
    };
    let deleted = write_all(to_delete.into_iter().map(&delete).collect()).await;
    release(context, key, pods.iter().map(Arc::as_ref).filter(|pod| pod.held).collect()).await.and(deleted)
}

pub async fn release(context: &Context, key: &Key, pods: Vec<&Member>) -> Result<(), ApiError> {
    let mut releases = Vec::new();
    for pod in pods {
        releases.push(async {
            if !Objects::within(&context.api, Resource::POD, &key.namespace).release(&pod.name, &pod.uid).await? {
                context.update(|state| state.pods.remove(&pod.uid));
            }
            Ok(())
        });
    }
    write_all(releases).await
}
