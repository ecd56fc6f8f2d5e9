//! The flags of `muster serve` that concern node autoscalers.

use std::collections::BTreeMap;

use crate::k8s::syntax::is_object_name;
use crate::scheduling::AutoscalerSettings;

/// What a ProvisioningRequest allows.
const LONGEST_PARAMETER: usize = 255;

#[derive(Clone, clap::Args)]
#[group(skip)]
pub struct Options {
    /// Have a gang that lacks only nodes ask for them in one ProvisioningRequest of this class, such as
    /// best-effort-atomic-scale-up.autoscaling.x-k8s.io
    #[arg(long, value_name = "NAME", value_parser = Options::class)]
    pub provisioning_class: Option<String>,
    /// A parameter of those requests, such as maxRunDurationSeconds=86400. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parameter, requires = "provisioning_class")]
    provisioning_parameter: Vec<(String, String)>,
    /// Keep pods that wait for quota or their turn from showing as Unschedulable. For Karpenter, and for
    /// cluster-autoscaler without --provisioning-class
    #[arg(long)]
    hide_waiting_pods: bool,
    /// Put no annotations on members and nodes to keep autoscalers from removing them
    #[arg(long)]
    no_autoscaler_marks: bool,
}

impl Options {
    pub fn class(name: &str) -> Result<String, &'static str> {
        is_object_name(name).then(|| name.to_owned()).ok_or("a class's name has only lower case, digits, - and .")
    }

    pub fn settings(&self) -> AutoscalerSettings {
        AutoscalerSettings {
            class: self.provisioning_class.as_deref().map(Into::into),
            hides_pods: self.hide_waiting_pods,
            marks: !self.no_autoscaler_marks,
        }
    }

    pub(super) fn parameters(&self) -> BTreeMap<String, String> {
        self.provisioning_parameter.iter().cloned().collect()
    }
}

fn parameter(text: &str) -> Result<(String, String), String> {
    match text.split_once('=').filter(|(key, _)| !key.is_empty()) {
        None => Err("write it as KEY=VALUE".to_owned()),
        Some((_, value)) if value.len() > LONGEST_PARAMETER => {
            Err(format!("a value has at most {LONGEST_PARAMETER} characters"))
        }
        Some((key, value)) => Ok((key.to_owned(), value.to_owned())),
    }
}
