//! Reading a request's body, and turning down a bad one with a JSON error that names the cause.

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::json;

/// About twice a request with 5,000 whole nodes of 25 KiB, which is what long image lists come to.
const BODY_LIMIT: usize = 256 << 20;

pub struct Rejection(pub StatusCode, pub String);

impl Rejection {
    pub fn malformed(cause: impl std::fmt::Display) -> Self {
        Self(StatusCode::BAD_REQUEST, format!("malformed request: {cause}"))
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        (self.0, axum::Json(json!({ "Error": self.1 }))).into_response()
    }
}

pub async fn read(body: Body) -> Result<Bytes, Rejection> {
    let too_large = || {
        let advice = "set nodeCacheCapable: true, so that nodes are sent by name";
        Rejection(StatusCode::PAYLOAD_TOO_LARGE, format!("the request is over {} MiB; {advice}", BODY_LIMIT >> 20))
    };
    if body.size_hint().lower() > BODY_LIMIT as u64 {
        return Err(too_large());
    }
    axum::body::to_bytes(body, BODY_LIMIT).await.map_err(|error| {
        let error = error.into_inner();
        if error.is::<http_body_util::LengthLimitError>() { too_large() } else { Rejection::malformed(error) }
    })
}

pub fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Rejection> {
    serde_json::from_slice(body).map_err(|error| {
        // Keeping track of the path is slow, so it is done only for a request that has failed.
        let traced = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(body));
        match traced.err().filter(|traced| traced.path().iter().next().is_some() && traced.inner().is_data()) {
            Some(traced) => Rejection::malformed(traced),
            None => Rejection::malformed(error),
        }
    })
}
