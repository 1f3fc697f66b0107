// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reads a request's path, query and body. A mistake in any of them is an [`ApiError`].

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use aide::generate::GenContext;
use aide::openapi::Operation;
use aide::OperationInput;
use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, RawPathParams, Request};
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::Json;
use cnuas_lab::{CancelToken, Fabric, Guest, Lab, LabName, Name, PortName};
use cnuas_switch_settings::{Period, Text};
use futures_util::StreamExt;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::Deserialize;

use crate::error::{ApiError, Refusal, Result};
use crate::limits::{JSON_BYTES, LONGEST_WAIT, STALL_TIMEOUT};
use crate::reply::Done;
use crate::server::{Server, Sink};

/// Documents `$ours` like axum's own extractor `$theirs`.
macro_rules! documented_like {
    ($ours:ident, $($theirs:tt)+) => {
        impl<T: JsonSchema> OperationInput for $ours<T> {
            fn operation_input(context: &mut GenContext, operation: &mut Operation) {
                $($theirs)+::<T>::operation_input(context, operation);
            }
        }
    };
}

/// The cause of one of axum's rejections, without their words about deserializing.
fn rejected(rejection: impl Error) -> ApiError {
    ApiError::invalid(rejection.source().unwrap_or(&rejection))
}

/// The parameters of the query.
pub struct Query<T>(pub T);
documented_like!(Query, axum::extract::Query);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        Ok(Self(query.map_err(rejected)?.0))
    }
}

/// A JSON body. An empty one reads as `{}`.
pub struct Body<T>(pub T);
documented_like!(Body, Json);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let media_type = request
            .headers()
            .get(CONTENT_TYPE)
            .and_then(|it| it.to_str().ok()?.split(';').next());
        let is_json =
            media_type.is_some_and(|it| it.trim().eq_ignore_ascii_case("application/json"));
        let mut bytes = Vec::new();
        let keep = |piece: Bytes| {
            bytes.extend(piece);
            Ok(())
        };
        let read = tokio::time::timeout(STALL_TIMEOUT, read_body(request, JSON_BYTES, keep));
        read.await.map_err(|_| stalled())??;
        if !is_json && !bytes.is_empty() {
            return Err(ApiError::new(
                Refusal::UnsupportedMediaType,
                "send the body with `Content-Type: application/json`",
            ));
        }
        // Windows' tools put a byte order mark before a file.
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let json = Json::from_bytes(if text.is_empty() { b"{}" } else { text });
        Ok(Self(json.map_err(rejected)?.0))
    }
}

/// Passes each piece of a body of up to `limit` bytes to `take`.
pub async fn read_body(
    request: Request,
    limit: usize,
    mut take: impl FnMut(Bytes) -> Result<()>,
) -> Result<()> {
    let announced = request
        .headers()
        .get(CONTENT_LENGTH)
        .and_then(|it| it.to_str().ok()?.parse().ok());
    let check = |length: usize| match length <= limit {
        true => Ok(()),
        false => Err(ApiError::new(
            Refusal::TooLarge,
            format_args!("the body is over {} MiB, which is its limit", limit >> 20),
        )),
    };
    check(announced.unwrap_or(0))?;
    let (mut pieces, mut length) = (request.into_body().into_data_stream(), 0);
    while let Some(piece) = tokio::time::timeout(STALL_TIMEOUT, pieces.next())
        .await
        .map_err(|_| stalled())?
    {
        let piece = piece.map_err(ApiError::invalid)?;
        length += piece.len();
        check(length)?;
        take(piece)?;
    }
    Ok(())
}

fn stalled() -> ApiError {
    ApiError::new(
        Refusal::RequestTimeout,
        format_args!("the body has not arrived within {STALL_TIMEOUT:?}"),
    )
}

/// A time for which a request may keep its thread.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "Period")]
#[schemars(inline, description = "")]
pub struct Wait(#[schemars(with = "Period")] pub Duration);

impl TryFrom<Period> for Wait {
    type Error = String;

    fn try_from(time: Period) -> Result<Self, String> {
        match time.get() <= LONGEST_WAIT {
            true => Ok(Self(time.get())),
            false => Err(format!("{time} is over an hour, which is the limit")),
        }
    }
}

/// The parameters of a path, which name something.
pub trait Target: DeserializeOwned + JsonSchema + Send + 'static {
    type Found;

    fn find(self, server: &Server) -> Result<Self::Found>;
}

/// The thing that a request's path names. Its methods are those of [`Server`], and look the thing up
/// on the call's thread.
pub struct At<T> {
    pub server: Arc<Server>,
    pub path: T,
}
documented_like!(At, axum::extract::Path);

impl<T: Target> FromRequestParts<Arc<Server>> for At<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, server: &Arc<Server>) -> Result<Self> {
        // A blank lab would read as the default one, and is more likely a script's unset variable.
        let raw = RawPathParams::from_request_parts(parts, server)
            .await
            .map_err(ApiError::invalid)?;
        if let Some((name, _)) = raw.iter().find(|(_, value)| value.trim().is_empty()) {
            return Err(ApiError::invalid(format_args!(
                "the path's {name} is blank"
            )));
        }
        let path = axum::extract::Path::from_request_parts(parts, server).await;
        Ok(Self {
            server: server.clone(),
            path: path.map_err(|it| ApiError::invalid(it.body_text()))?.0,
        })
    }
}

impl<T: Target> At<T> {
    pub async fn call<R: Send + 'static>(
        self,
        call: impl FnOnce(T::Found) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        self.server
            .call(move |server| call(self.path.find(server)?))
            .await
    }

    /// Like [`At::call`], for an answer in JSON.
    pub async fn json<R: Send + 'static>(
        self,
        call: impl FnOnce(T::Found) -> cnuas_lab::Result<R> + Send + 'static,
    ) -> Result<Json<R>> {
        self.call(|found| Ok(Json(call(found)?))).await
    }

    /// Like [`At::call`], for a change that has no answer.
    pub async fn act(
        self,
        call: impl FnOnce(T::Found) -> cnuas_lab::Result<()> + Send + 'static,
    ) -> Result<Done> {
        self.call(|found| Ok(call(found).map(|()| Done)?)).await
    }

    pub async fn long_call<R: Send + 'static>(
        self,
        call: impl FnOnce(T::Found, &CancelToken) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        self.server
            .long_call(move |server, cancel| call(self.path.find(server)?, cancel))
            .await
    }

    pub async fn stream<R: From<axum::body::Body>>(
        self,
        produce: impl FnOnce(T::Found, &mut Sink, &CancelToken) -> Result<()> + Send + 'static,
    ) -> Result<R> {
        let body = self
            .server
            .stream(move |server, sink, cancel| produce(self.path.find(server)?, sink, cancel));
        Ok(body.await?.into())
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct LabPath {
    /// The lab's name.
    #[schemars(example = &"default")]
    pub lab: Text<LabName>,
}

impl Target for LabPath {
    type Found = Lab;

    fn find(self, server: &Server) -> Result<Lab> {
        Ok(server.host.lab(&self.lab.0)?)
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct GuestPath {
    #[serde(flatten)]
    lab: LabPath,
    /// The guest's name.
    #[schemars(example = &"vm-a")]
    guest: Text<Name>,
}

impl Target for GuestPath {
    type Found = Guest;

    fn find(self, server: &Server) -> Result<Guest> {
        Ok(self.lab.find(server)?.guest(&self.guest.0)?)
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct SwitchPath {
    #[serde(flatten)]
    lab: LabPath,
    /// The switch's name.
    #[schemars(example = &"switch")]
    switch: Text<Name>,
}

impl Target for SwitchPath {
    /// The fabric, narrowed to the switch.
    type Found = Fabric;

    fn find(self, server: &Server) -> Result<Fabric> {
        Ok(self
            .lab
            .find(server)?
            .fabric()?
            .narrowed_to(&self.switch.0)?)
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct PortPath {
    #[serde(flatten)]
    lab: LabPath,
    /// One or more ports: `all`, `SWITCH:NUMBER`, `SWITCH:all`, `GUEST`, `GUEST:ADAPTER`, or a number
    /// of the first switch.
    #[schemars(example = &"vm-a")]
    port: Text<PortName>,
}

impl Target for PortPath {
    type Found = (Lab, PortName);

    fn find(self, server: &Server) -> Result<Self::Found> {
        Ok((self.lab.find(server)?, self.port.0))
    }
}
