//! What users write and read: custom resources, well-known names, and the formats of their fields.

pub mod duration;
pub mod flapp;
pub mod hyperqueue;
pub mod kubeflow;
pub mod names;
pub(crate) mod owners;
pub mod podgroup;
pub mod quantity;
pub mod queue;
pub(crate) mod resources;
pub mod template;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResourceExt, ResourceExt};

/// Every CRD that Muster defines, labelled as its own.
pub fn crds() -> Vec<CustomResourceDefinition> {
    let mut all = vec![
        podgroup::PodGroup::crd(),
        queue::Queue::crd(),
        flapp::FLApp::crd(),
        hyperqueue::Hyperqueue::crd(),
        kubeflow::PyTorchJob::crd(),
        kubeflow::TFJob::crd(),
    ];
    for crd in &mut all {
        crd.labels_mut().insert(names::OWN_CRD.to_owned(), "true".to_owned());
    }
    all
}
