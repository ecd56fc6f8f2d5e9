//! What `muster serve` writes for autoscalers, and an autoscaler that answers it.

use std::collections::BTreeMap;

use rand::Rng;

use super::World;
use crate::scheduling::Event;
use crate::scheduling::model::{NodeRequest, RequestDraft, RequestState, Text};
use crate::scheduling::tests::build::{node, seconds};

/// More would make the check of what fits slow.
const MOST_NEW_NODES: usize = 3;

#[derive(Default)]
pub struct Autoscaler {
    /// By name, each with what it was made from.
    pub requests: BTreeMap<Text, (NodeRequest, RequestDraft)>,
    /// It answers new requests by itself, at random.
    pub is_answering: bool,
    new_nodes: usize,
}

impl World {
    /// For a world whose settings have a class.
    pub fn serve_requests(&mut self) {
        self.put_policy(Event::NodeRequestsServed(true));
        self.write_requests();
    }

    /// The request of a job, of which there must be no second.
    pub fn request_of(&self, job: &str) -> Option<&RequestDraft> {
        let mut all = self.autoscaler.requests.values().map(|(_, draft)| draft).filter(|it| *it.gang.name == *job);
        let first = all.next();
        assert_eq!(all.next(), None, "{job} has two requests");
        first
    }

    pub fn answer(&mut self, name: &Text, state: RequestState) {
        if let Some((request, draft)) = self.autoscaler.requests.get_mut(name) {
            request.state = state;
            let event = Event::NodeRequest(draft.gang.namespace.clone(), name.clone(), Some(Box::new(request.clone())));
            self.put_policy(event);
        }
    }

    fn write_requests(&mut self) {
        self.after(seconds(1), Self::write_requests);
        let Some(changes) = self.replica.core.as_ref().and_then(|core| core.views().request_changes()) else { return };
        for ((namespace, name), _) in changes.delete {
            if !self.unlucky() && self.autoscaler.requests.remove(&name).is_some() {
                self.put_policy(Event::NodeRequest(namespace, name, None));
            }
        }
        for draft in changes.create {
            if self.unlucky() || self.autoscaler.requests.contains_key(&draft.name) {
                continue;
            }
            let (name, state) = (draft.name.clone(), RequestState::Pending { note: None, is_not_found: false });
            let request = NodeRequest {
                uid: name.clone().into(),
                group: Some(draft.group.clone()),
                class: "class".into(),
                terms: draft.terms.clone(),
                created: self.now,
                state: state.clone(),
            };
            self.autoscaler.requests.insert(name.clone(), (request, draft));
            self.answer(&name, state);
            if self.autoscaler.is_answering {
                let delay = seconds(self.rng.random_range(0..20));
                self.after(delay, move |world| world.answer_at_random(name));
            }
        }
    }

    fn answer_at_random(&mut self, name: Text) {
        if self.rng.random_bool(0.3) {
            return self.answer(&name, RequestState::Ended { at: self.now, how: "failed".into() });
        }
        self.answer(&name, RequestState::Provisioned(self.now));
        while self.autoscaler.new_nodes < MOST_NEW_NODES && self.rng.random_bool(0.6) {
            self.autoscaler.new_nodes += 1;
            let zone = if self.rng.random() { "z0" } else { "z1" };
            let new = node(&format!("new{}", self.autoscaler.new_nodes), 2).labelled("zone", zone);
            let delay = seconds(self.rng.random_range(0..20));
            self.after(delay, |world| world.put_node(new));
        }
        self.after(seconds(40), move |world| {
            world.answer(&name, RequestState::Ended { at: world.now, how: "expired".into() });
        });
    }
}
