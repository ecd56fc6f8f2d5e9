//! What users write and read: custom resources, well-known names, and the formats of their fields.

pub mod autoscalers;
pub(crate) mod daily_usage;
pub mod duration;
pub(crate) mod flapp;
pub(crate) mod flavor;
pub(crate) mod gang_run;
pub(crate) mod hyperqueue;
pub(crate) mod kind_description;
pub(crate) mod kubeflow;
pub mod layout;
pub mod limits;
pub mod names;
pub(crate) mod node_booking;
pub mod owners;
pub mod pod_failure;
pub(crate) mod podgroup;
pub mod quantity;
pub(crate) mod queue;
pub mod resources;
pub(crate) mod template;
pub(crate) mod usage;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResourceExt, ResourceExt};

/// Every CRD that Muster defines, labelled as its own.
pub fn crds() -> Vec<CustomResourceDefinition> {
    let mut all = vec![
        podgroup::PodGroup::crd(),
        queue::Queue::crd(),
        flavor::Flavor::crd(),
        node_booking::NodeBooking::crd(),
        gang_run::GangRun::crd(),
        daily_usage::DailyUsage::crd(),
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
