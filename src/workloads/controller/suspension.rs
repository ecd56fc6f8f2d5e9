//! Telling the scheduler of a suspended workload, which has no PodGroup by which the dashboard could list it.

use super::{Context, Key};
use crate::api::names::POD_GROUP_API;
use crate::k8s::Resource;
use crate::k8s::time::from_api;
use crate::scheduling::Event;
use crate::scheduling::model::{GangKey, Owner, Standstill, Text, Uid};
use crate::workloads::adapter::Workload;
use crate::workloads::engine::render::group_name;

/// `suspended` is absent once the workload has been resumed or deleted.
pub fn report(context: &Context, kind: Resource, key: &Key, suspended: Option<&Workload>) {
    // Its own UID is not known once it has gone.
    let uid = Uid::from(format!("{}/{}/{}", kind.kind, key.namespace, key.name));
    let standstill = suspended.map(|workload| {
        let (namespace, name) = (Text::from(workload.namespace()), Text::from(workload.name()));
        let created = workload.metadata.creation_timestamp.as_ref().map(from_api);
        let group = group_name(kind.kind, &name).into();
        Box::new(Standstill {
            gang: Some(GangKey { namespace: namespace.clone(), name: group, api: POD_GROUP_API }),
            workload: Owner {
                uid: uid.clone(),
                api_version: kind.api_version.into(),
                kind: kind.kind.into(),
                name,
                controller: true,
            },
            namespace,
            created: created.unwrap_or_default(),
            labels: Standstill::labels(|key| Some(workload.metadata.labels.as_ref()?.get(key)?)),
            ending: None,
        })
    });
    context.core.submit(vec![Event::Standstill(uid, standstill)]);
}
