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

use super::derived::{self, Chains};
use super::hooks::{DERIVED_PATH, GATE_PATH, MARKS_PATH, SCHEDULER_PATH, USER_PATH, VALIDATE_PATH, WARN_PATH};
use super::user::Users;
use super::{marks, pods, validation, warnings};
use crate::api::owners::OperatorKind;
use crate::k8s::Api;
use crate::runtime::Replica;
use crate::workloads;

/// An update carries two objects, and the API server takes 3 MiB for each.
const BODY_LIMIT: usize = 8 << 20;

pub struct Context {
    pub api: Api,
    pub replica: Arc<Replica>,
    pub workloads: workloads::Options,
    pub users: Users,
    pub chains: Chains,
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
    pub kind: RequestKind,
    #[serde(default)]
    pub namespace: String,
    #[serde(default)]
    pub user_info: UserInfo,
    /// Absent for a delete.
    #[serde(borrow)]
    object: Option<&'a RawValue>,
    #[serde(borrow)]
    pub old_object: Option<&'a RawValue>,
}

#[derive(Deserialize)]
pub struct RequestKind {
    #[serde(default)]
    pub group: String,
    #[serde(default)]
    pub version: String,
    pub kind: String,
}

impl RequestKind {
    pub fn operators(&self) -> Option<&'static OperatorKind> {
        OperatorKind::find(&format!("{}/{}", self.group, self.version), &self.kind)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct UserInfo {
    pub username: String,
    pub groups: Vec<String>,
    pub extra: Value,
}

/// The default lets the request through as it is.
#[derive(Default)]
pub struct Decision {
    pub refusal: Option<String>,
    /// One JSON Patch operation.
    pub change: Option<Value>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy)]
enum Task {
    SetScheduler,
    SetSchedulerIfDerived,
    Gate,
    SetUser,
    Validate,
    Warn,
    GuardMarks,
}

pub fn router(context: Arc<Context>) -> Router {
    Router::new()
        .route(SCHEDULER_PATH, handler(Task::SetScheduler))
        .route(DERIVED_PATH, handler(Task::SetSchedulerIfDerived))
        .route(GATE_PATH, handler(Task::Gate))
        .route(USER_PATH, handler(Task::SetUser))
        .route(VALIDATE_PATH, handler(Task::Validate))
        .route(WARN_PATH, handler(Task::Warn))
        .route(MARKS_PATH, handler(Task::GuardMarks))
        .layer(DefaultBodyLimit::max(BODY_LIMIT))
        .with_state(context)
}

fn handler(task: Task) -> MethodRouter<Arc<Context>> {
    post(async move |State(context): State<Arc<Context>>, body: Bytes| match serde_json::from_slice(&body) {
        Ok(Review { request }) => (StatusCode::OK, Json(answer(&request.uid, decide(task, &context, &request).await))),
        Err(error) => (StatusCode::BAD_REQUEST, Json(json!({ "message": format!("not an AdmissionReview: {error}") }))),
    })
}

async fn decide(task: Task, context: &Context, request: &Request<'_>) -> Decision {
    let Some(object) = request.object.map(RawValue::get) else { return Decision::default() };
    match task {
        Task::SetScheduler => pods::set_scheduler(context, request),
        Task::SetSchedulerIfDerived => derived::set_scheduler(context, request, object).await,
        Task::Gate => pods::gate(context, request, object).await,
        Task::SetUser => context.users.stamp(context, request, object).await,
        Task::Validate => validation::validate(context, request, object),
        Task::Warn => warnings::of_settings(context, request, object).await,
        Task::GuardMarks => marks::guard(request, object),
    }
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
