//! A NodeBooking's spec as the core's `Booking`, or one sentence that names the bad field.

use serde_json::Value;

use super::custom::{RawCustom, node_selector, typed_spec};
use crate::api::limits::{self, brief};
use crate::api::node_booking::NodeBookingSpec;
use crate::k8s::syntax::is_object_name;
use crate::scheduling::Event;
use crate::scheduling::model::{Booking, Text};

impl RawCustom<'_> {
    pub fn booking(&self) -> Result<Booking, String> {
        booking_spec(&self.spec)
    }

    pub fn booking_event(&self) -> Event {
        Event::Booking(self.metadata.name.clone(), self.booking().ok())
    }
}

pub fn booking_spec(spec: &Value) -> Result<Booking, String> {
    read_spec(spec).map_err(brief)
}

fn read_spec(spec: &Value) -> Result<Booking, String> {
    let spec: NodeBookingSpec = typed_spec(spec)?;
    let selector = node_selector("spec.nodeSelector", &spec.node_selector)?;
    if spec.end <= spec.start {
        return Err(format!("spec.end: {} is not after spec.start", spec.end.to_rfc3339()));
    }
    let queue = spec.queue.filter(|name| !name.is_empty());
    if let Some(name) = queue.as_ref().filter(|name| !is_object_name(name)) {
        return Err(format!("spec.queue: {name:?} cannot be the name of a Queue"));
    }
    Ok(Booking { selector, start: limits::time(spec.start), end: limits::time(spec.end), queue: queue.map(Text::from) })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_bad_spec_names_its_field() {
        let good =
            json!({"nodeSelector": {"pool": "a"}, "start": "2027-01-01T02:00:00+02:00", "end": "2027-01-02T00:00:00Z"});
        let read = booking_spec(&good).unwrap();
        assert_eq!(read.end - read.start, chrono::TimeDelta::days(1));
        for (patch, start) in [
            (json!({"end": "2027-01-01T00:00:00Z"}), "spec.end: 2027-01-01T00:00:00+00:00 is not after spec.start"),
            (json!({"start": "tomorrow"}), "spec.start: "),
            (json!({"nodeSelector": null}), "spec: missing field `nodeSelector`"),
            (json!({"nodeSelector": {"a b": "c"}}), "spec.nodeSelector: \"a b\" is not"),
            (json!({"queue": "The Lab"}), "spec.queue: \"The Lab\" cannot be"),
        ] {
            let mut spec = good.clone();
            json_patch::merge(&mut spec, &patch);
            let fault = booking_spec(&spec).unwrap_err();
            assert!(fault.starts_with(start), "{fault}");
        }
    }
}
