// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The one form of every error.

use std::fmt::Display;
use std::io;

use aide::OperationOutput;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::StatusCode;
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::Json;
use cnuas_lab::ErrorKind;
use schemars::JsonSchema;
use serde::Serialize;

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

/// Why a request or a job has failed.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "Error")]
pub struct ApiError {
    /// What sort of thing went wrong. Each kind has one HTTP status.
    pub kind: Kind,
    /// What was being done, and the cause.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub enum Kind {
    Lab(ErrorKind),
    Http(Refusal),
}

/// Why the server has not passed a request on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    /// The token is missing or wrong (401).
    Unauthorized,
    /// The request comes from another site's page, or by a name that is not the server's (403).
    Forbidden,
    /// The path does not take this method (405).
    MethodNotAllowed,
    /// The body did not arrive in time (408).
    RequestTimeout,
    /// The body is over its limit (413).
    TooLarge,
    /// The body is not marked as JSON (415).
    UnsupportedMediaType,
    /// Too many connections, streams or jobs are open (429).
    Busy,
}

impl From<ErrorKind> for Kind {
    fn from(kind: ErrorKind) -> Self {
        Self::Lab(kind)
    }
}

impl From<Refusal> for Kind {
    fn from(refusal: Refusal) -> Self {
        Self::Http(refusal)
    }
}

impl ApiError {
    pub fn new(kind: impl Into<Kind>, message: impl Display) -> Self {
        Self {
            kind: kind.into(),
            message: format!("{message:#}"),
        }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub fn not_found(message: impl Display) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    pub fn status(&self) -> StatusCode {
        match self.kind {
            Kind::Lab(ErrorKind::InvalidInput) => StatusCode::BAD_REQUEST,
            Kind::Lab(ErrorKind::NotFound) => StatusCode::NOT_FOUND,
            Kind::Lab(ErrorKind::Conflict | ErrorKind::Cancelled) => StatusCode::CONFLICT,
            Kind::Lab(ErrorKind::Installation | ErrorKind::Internal) => {
                StatusCode::INTERNAL_SERVER_ERROR
            }
            Kind::Lab(ErrorKind::JobLost) => StatusCode::BAD_GATEWAY,
            Kind::Lab(ErrorKind::Unavailable) => StatusCode::SERVICE_UNAVAILABLE,
            Kind::Lab(ErrorKind::TimedOut) => StatusCode::GATEWAY_TIMEOUT,
            Kind::Lab(ErrorKind::OutOfResources) => StatusCode::INSUFFICIENT_STORAGE,
            Kind::Http(Refusal::Unauthorized) => StatusCode::UNAUTHORIZED,
            Kind::Http(Refusal::Forbidden) => StatusCode::FORBIDDEN,
            Kind::Http(Refusal::MethodNotAllowed) => StatusCode::METHOD_NOT_ALLOWED,
            Kind::Http(Refusal::RequestTimeout) => StatusCode::REQUEST_TIMEOUT,
            Kind::Http(Refusal::TooLarge) => StatusCode::PAYLOAD_TOO_LARGE,
            Kind::Http(Refusal::UnsupportedMediaType) => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Kind::Http(Refusal::Busy) => StatusCode::TOO_MANY_REQUESTS,
        }
    }
}

impl From<cnuas_lab::Error> for ApiError {
    fn from(error: cnuas_lab::Error) -> Self {
        Self::new(error.kind(), error)
    }
}

impl From<io::Error> for ApiError {
    fn from(error: io::Error) -> Self {
        cnuas_lab::Error::from(error).into()
    }
}

impl From<serde_json::Error> for ApiError {
    fn from(error: serde_json::Error) -> Self {
        Self::internal(error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let header = match self.kind {
            Kind::Http(Refusal::Unauthorized) => Some((WWW_AUTHENTICATE, "Bearer")),
            Kind::Http(Refusal::Busy) => Some((RETRY_AFTER, "1")),
            _ => None,
        };
        (self.status(), AppendHeaders(header), Json(self)).into_response()
    }
}

/// The router documents errors once, for all operations.
impl OperationOutput for ApiError {
    type Inner = Self;
}
