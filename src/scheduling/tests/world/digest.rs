//! A hash of all that the core says in one run, to show that a refactoring changes no behaviour.
//!
//! With `MUSTER_DIGESTS=FILE`, every world adds a line to that file when it is dropped. The hash covers values and
//! messages, and none of the names in the source.

use std::fmt::Write as _;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write as _;

use crate::scheduling::model::{GangKey, Time};
use crate::scheduling::{Effect, Estimate, GangView, Verdict};

pub struct Digest {
    /// Absent unless the digests were asked for.
    file: Option<std::ffi::OsString>,
    hasher: DefaultHasher,
    entries: usize,
}

impl Default for Digest {
    fn default() -> Self {
        Self { file: std::env::var_os("MUSTER_DIGESTS"), hasher: DefaultHasher::new(), entries: 0 }
    }
}

impl Digest {
    fn add(&mut self, now: Time, entry: impl FnOnce() -> String) {
        if self.file.is_some() {
            (now, entry()).hash(&mut self.hasher);
            self.entries += 1;
        }
    }

    pub fn effect(&mut self, now: Time, effect: &Effect) {
        self.add(now, || match effect {
            Effect::Bind { pod, node, stamp, .. } => {
                format!("bind {pod} {node} {:?}", stamp.as_ref().map(ToString::to_string))
            }
            Effect::Verify { pod } => format!("verify {pod}"),
            Effect::Reply { call, result } => format!("reply {} {result:?}", call.0),
            Effect::Confirm { gang, ticket, dry_runs } => {
                dry_runs.iter().fold(format!("confirm {gang} {ticket}"), |mut text, (pod, node)| {
                    write!(text, " {pod} {node}").unwrap();
                    text
                })
            }
            Effect::Wake { pod, gated } => format!("wake {pod} {gated}"),
            Effect::Nominate { pod, node } => format!("nominate {pod} {node:?}"),
            Effect::Release { pod, cause, why } => format!("release {pod} {} {}", cause.code(), why.message),
            Effect::Mark { pod, why } => format!("mark {pod} {}", why.message),
            Effect::Delete { pod, .. } => format!("delete {pod}"),
            Effect::Notice { gang, code, message } => format!("notice {gang} {code} {message}"),
            Effect::Deallocate { name, version, .. } => format!("deallocate {name} {version}"),
            Effect::Repair { pod } => format!("repair {pod}"),
            Effect::Warn { pod, reason } => format!("warn {pod} {reason}"),
            Effect::Declare { gang, draft, .. } => format!("declare {gang} {}", draft.min_member),
            Effect::Retire { gang, .. } => format!("retire {gang}"),
            Effect::LookUp { owner, .. } => format!("look up {}", owner.name),
            Effect::Attempted { gang, queue, outcome, waited, .. } => {
                format!("attempted {gang} {queue} {} {waited}", outcome.name())
            }
        });
    }

    pub fn verdict(&mut self, now: Time, verdict: &Verdict) {
        self.add(now, || match verdict {
            Verdict::All => "all".to_owned(),
            Verdict::Only(index) => format!("only {index}"),
            Verdict::Except(closed) => format!("except {closed:?}"),
            Verdict::Refuse(reason) => format!("refuse {reason}"),
        });
    }

    pub fn status(&mut self, now: Time, key: &GangKey, view: &GangView) {
        self.add(now, || {
            let reason = view.reason.as_ref().map(|reason| (reason.code(), reason.to_string()));
            let estimate = view.estimate.as_ref().map(|estimate| (estimate.code(), Estimate::time(estimate)));
            let history = &view.history;
            let counts = (view.bound, view.running, view.waiting, history.failures, history.successes.len());
            let run = (history.started, history.committed, history.closed, history.backfilled);
            format!("{key} {} {reason:?} {:?} {estimate:?} {counts:?} {run:?}", view.phase.name(), view.position)
        });
    }
}

impl Drop for Digest {
    fn drop(&mut self) {
        let Some(path) = &self.file else { return };
        let thread = std::thread::current();
        let test = thread.name().and_then(|name| name.rsplit("::").next()).unwrap_or_default();
        let line = format!("{test} {} {:016x}\n", self.entries, self.hasher.finish());
        let mut file = std::fs::File::options().create(true).append(true).open(path).expect("MUSTER_DIGESTS opens");
        file.write_all(line.as_bytes()).expect("MUSTER_DIGESTS is writable");
    }
}
