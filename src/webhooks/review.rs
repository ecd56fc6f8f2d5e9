//! AdmissionReviews over HTTP: decoding one, and encoding a hook's decision.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::routing::{MethodRouter, post};
use axum::{Json, Router};
use base64::prelude::*;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::hooks::{GATE_PATH, SCHEDULER_PATH, VALIDATE_PATH};
use super::{pods, validation};
use crate::server::Replica;
use crate::workloads;

/// An update carries two objects, and the API server takes 3 MiB for each.
const BODY_LIMIT: usize = 8 << 20;

pub struct Context {
    pub replica: Arc<Replica>,
    pub workloads: workloads::Options,
}

#[derive(Deserialize)]
struct Review<'a> {
    #[serde(borrow)]
    request: Request<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request<'a> {
    uid: String,
    pub kind: Kind,
    #[serde(default)]
    pub namespace: String,
    /// Absent for a delete.
    #[serde(borrow)]
    object: Option<&'a RawValue>,
    #[serde(borrow)]
    pub old_object: Option<&'a RawValue>,
}

#[derive(Deserialize)]
pub struct Kind {
    pub kind: String,
}

/// The default lets the request through as it is.
#[derive(Default)]
pub struct Decision {
    pub refusal: Option<String>,
    /// One JSON Patch operation.
    pub change: Option<Value>,
    pub warnings: Vec<String>,
}

/// A hook's logic. The text is the new object's JSON.
type Decide = fn(&Context, &Request, &str) -> Decision;

pub fn router(context: Arc<Context>) -> Router {
    Router::new()
        .route(SCHEDULER_PATH, handler(pods::set_scheduler))
        .route(GATE_PATH, handler(pods::gate))
        .route(VALIDATE_PATH, handler(validation::validate))
        .layer(DefaultBodyLimit::max(BODY_LIMIT))
        .with_state(context)
}

fn handler(decide: Decide) -> MethodRouter<Arc<Context>> {
    post(async move |State(context): State<Arc<Context>>, body: Bytes| match serde_json::from_slice(&body) {
        Ok(Review { request }) => {
            let decision = request.object.map(|object| decide(&context, &request, object.get()));
            (StatusCode::OK, Json(answer(&request.uid, decision.unwrap_or_default())))
        }
        Err(error) => (StatusCode::BAD_REQUEST, Json(json!({ "message": format!("not an AdmissionReview: {error}") }))),
    })
}

fn answer(uid: &str, Decision { refusal, change, warnings }: Decision) -> Value {
    let mut response = json!({ "uid": uid, "allowed": refusal.is_none(), "warnings": warnings });
    if let Some(message) = refusal {
        // With the code for Invalid, kubectl would print only a list of causes.
        response["status"] = json!({ "code": 400, "message": message });
    }
    if let Some(change) = change {
        response["patchType"] = "JSONPatch".into();
        response["patch"] = BASE64_STANDARD.encode(json!([change]).to_string()).into();
    }
    json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response })
}
