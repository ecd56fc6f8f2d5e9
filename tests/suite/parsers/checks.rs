//! What must hold for any input to a parser. The targets in `fuzz/` run these too. Each says whether the input was read.

use muster::api::duration;
use muster::api::quantity::Quantity;
use muster::decode::{self, RawPod};
use muster::extender::wire::{Args, BindArgs, Identified, PreemptArgs};
use muster::scheduling::model::Time;
use muster::scheduling::{Core, Event, Settings, Verdict};

pub fn quantity(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let Ok(quantity) = text.parse::<Quantity>() else { return false };
    assert_eq!(quantity.to_string().parse(), Ok(quantity), "{text:?} is spelled as another value");
    assert!(quantity.millis() >= quantity.units() && quantity.units() >= 0, "{text:?}");
    assert_eq!(quantity + quantity, quantity.times(2), "{text:?}");
    // Floats are a second opinion on the spellings that they share.
    if let Some(float) = text.trim().parse::<f64>().ok().filter(|float| *float < 1e20) {
        let error = quantity.millis() as f64 / 1000.0 - float;
        assert!(error.abs() <= 0.0011 + float * 1e-12, "{text:?} was read as {quantity}");
    }
    true
}

pub fn duration(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let Ok(read) = duration::parse(&text) else { return false };
    assert!(!read.is_zero() && read.as_nanos() <= i64::MAX as u128, "{text:?}");
    assert_eq!(duration::parse(&format!("{read:?}")), Ok(read), "{text:?}");
    let twice = duration::parse(&format!("{text}{}", text.trim_start_matches('+')));
    assert!(twice == Ok(read * 2) || (read * 2).as_nanos() > i64::MAX as u128, "{text:?} twice is {twice:?}");
    true
}

/// The body of any extender verb. A pod that can be read goes on to the core.
pub fn request(input: &[u8]) -> bool {
    let bind = serde_json::from_slice::<BindArgs>(input).is_ok();
    let preempt = serde_json::from_slice::<PreemptArgs>(input).map(|args| filter(&args.pod)).is_ok();
    let nodes = serde_json::from_slice::<Args>(input).ok().and_then(|args| args.nodes?.items);
    nodes.into_iter().flatten().for_each(|node| drop(serde_json::from_str::<Identified>(node.get())));
    bind || preempt
}

fn filter(pod: &RawPod) {
    const NODE: &str = r#"{
        "metadata": {"name": "a", "labels": {"zone": "1"}},
        "status": {"allocatable": {"cpu": "8", "memory": "1Gi", "pods": "8"}}
    }"#;
    let (mut core, now) = (Core::new(Settings::default()), Time::default());
    core.handle([decode::node(NODE).unwrap().2, Event::Synced], now);
    match core.filter(&pod.info(), &["a", "b"], now) {
        Verdict::Only(index) => assert!(index < 2),
        Verdict::Except(indices) => assert!(indices.iter().all(|index| *index < 2)),
        _ => {}
    }
}
