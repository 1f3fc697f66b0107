// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The answers that are not plain JSON, each with its entry in the OpenAPI document.

use aide::generate::GenContext;
use aide::openapi::{self, MediaType, Operation, SchemaObject};
use aide::OperationOutput;
use axum::body::Body;
use axum::http::header::{CONTENT_TYPE, LOCATION};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::Json;
use cnuas_lab::Event;
use schemars::{json_schema, Schema};

use crate::jobs::JobReport;
use crate::router::PREFIX;

type Documented = Vec<(Option<u16>, openapi::Response)>;

pub fn content(media_types: &[&str], schema: &Schema) -> impl Iterator<Item = (String, MediaType)> {
    let schema = SchemaObject {
        json_schema: schema.clone(),
        example: None,
        external_docs: None,
    };
    media_types.iter().map(move |&it| {
        (
            it.into(),
            MediaType {
                schema: Some(schema.clone()),
                ..MediaType::default()
            },
        )
    })
}

pub fn binary() -> Schema {
    json_schema!({ "type": "string", "format": "binary" })
}

fn text() -> Schema {
    json_schema!({ "type": "string" })
}

/// Documents `$name` as an answer with this status, and with `$schema` for each of its media types.
macro_rules! document {
    ($name:ident, $status:literal, $description:literal, $media_types:expr, $schema:expr) => {
        impl OperationOutput for $name {
            type Inner = ();

            fn inferred_responses(context: &mut GenContext, _: &mut Operation) -> Documented {
                let schema: fn(&mut GenContext) -> Schema = $schema;
                let content = content($media_types, &schema(context)).collect();
                vec![(
                    Some($status),
                    openapi::Response {
                        description: $description.into(),
                        content,
                        ..Default::default()
                    },
                )]
            }
        }
    };
}

/// Defines an answer that is a body of one media type.
macro_rules! typed_bodies {
    ($($name:ident: $media_type:literal, $description:literal, $schema:expr;)*) => {$(
        #[doc = $description]
        pub struct $name(Body);
        document!($name, 200, $description, &[$media_type], $schema);

        impl From<Body> for $name {
            fn from(body: Body) -> Self {
                Self(body)
            }
        }

        impl IntoResponse for $name {
            fn into_response(self) -> Response {
                ([(CONTENT_TYPE, $media_type)], self.0).into_response()
            }
        }
    )*};
}

typed_bodies! {
    PlainText: "text/plain; charset=utf-8", "Text.", |_| text();
    Metrics: "text/plain; version=0.0.4; charset=utf-8", "Prometheus's text format.", |_| text();
    FileContent: "application/octet-stream", "The file's content.", |_| binary();
    TarArchive: "application/x-tar", "A tar archive.", |_| binary();
    Pcapng: "application/x-pcapng", "A capture, for Wireshark.", |_| binary();
    PerfettoTrace: "application/json", "A trace, for Perfetto's viewer.", |_| json_schema!({ "type": "object" });
    GraphFile: "application/json", "The topology.", |it| it.schema.subschema_for::<cnuas_lab_file::graph::Graph>();
    PortsFile: "application/json", "Each port over time.", |it| it.schema.subschema_for::<Vec<cnuas_results::PortHistory>>();
    EventStream: "text/event-stream", "Server-sent events. The schema is that of one event, whose `data` is an `Event` in JSON.", |it| {
        let event = it.schema.subschema_for::<Event>();
        let data = json_schema!({ "type": "string", "contentMediaType": "application/json", "contentSchema": event });
        json_schema!({ "type": "object", "properties": { "data": data }, "required": ["data"] })
    };
}

/// A change has been made, and there is nothing to say.
pub struct Done;
document!(Done, 204, "Done.", &[], |_| text());

impl IntoResponse for Done {
    fn into_response(self) -> Response {
        StatusCode::NO_CONTENT.into_response()
    }
}

/// A job has been started.
pub struct Started(pub JobReport);
document!(
    Started,
    202,
    "The job that does it. `Location` is its path.",
    &["application/json"],
    |it| it.schema.subschema_for::<JobReport>()
);

impl IntoResponse for Started {
    fn into_response(self) -> Response {
        let location = format!("{PREFIX}/jobs/{}", self.0.id);
        (StatusCode::ACCEPTED, [(LOCATION, location)], Json(self.0)).into_response()
    }
}

/// The connection has become a WebSocket.
pub struct Upgraded(pub Response);
document!(Upgraded, 101, "A WebSocket.", &[], |_| text());

impl IntoResponse for Upgraded {
    fn into_response(self) -> Response {
        self.0
    }
}
