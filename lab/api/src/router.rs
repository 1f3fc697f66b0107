// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Builds the router and the OpenAPI document from one table of operations.

use std::sync::Arc;

use aide::axum::routing::ApiMethodRouter;
use aide::axum::ApiRouter;
use aide::openapi::{Components, Info, OpenApi, ReferenceOr, SecurityScheme, StatusCode, Tag};
use aide::transform::TransformOperation;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, Uri};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{json, Value};

use crate::error::{ApiError, Refusal};
use crate::pages::{self, Assets};
use crate::routes;
use crate::server::Server;

/// What the paths of the REST API start with.
pub const PREFIX: &str = "/api/v1";

pub type Routes = ApiRouter<Arc<Server>>;

/// What the document says of an operation, beyond what follows from its handler's types.
pub struct About<'a> {
    pub id: &'a str,
    /// The words after `cnuas` of each command that does the same, or does it among other things.
    pub commands: &'a [&'a str],
    /// The summary, and then a description if there are more lines.
    pub text: &'a str,
}

impl About<'_> {
    pub fn describe<'t>(&self, operation: TransformOperation<'t>) -> TransformOperation<'t> {
        let mut lines = self.text.lines().map(str::trim);
        let summary = lines.next().unwrap_or_default().trim_end_matches('.');
        let mut description = Vec::from_iter(lines).join(" ").trim().to_owned();
        if !self.commands.is_empty() {
            description += &format!(
                "\n\nOn the command line: `cnuas {}`.",
                self.commands.join("`, `cnuas ")
            );
        }
        let mut operation = operation
            .id(self.id)
            .summary(summary)
            .description(description.trim());
        for (status, description) in [
            (4, "The request is refused."),
            (5, "The lab or the host has failed."),
        ] {
            let response = aide::generate::in_context(|context| {
                let schema = context.schema.subschema_for::<ApiError>();
                let content = crate::reply::content(&["application/json"], &schema).collect();
                aide::openapi::Response {
                    description: description.into(),
                    content,
                    ..Default::default()
                }
            });
            let responses = &mut operation
                .inner_mut()
                .responses
                .get_or_insert_default()
                .responses;
            responses.insert(StatusCode::Range(status), ReferenceOr::Item(response));
        }
        let inner = operation.inner_mut();
        for response in inner
            .responses
            .iter_mut()
            .flat_map(|it| it.responses.values_mut())
        {
            if let ReferenceOr::Item(response) = response
                && response.description.is_empty()
            {
                response.description = "The answer.".into();
            }
        }
        inner
            .extensions
            .insert("x-cnuas-commands".into(), json!(self.commands));
        operation
    }
}

/// Adds an operation below [`PREFIX`], under the heading `tag`.
pub fn add(
    routes: Routes,
    tag: &str,
    path: &str,
    operation: ApiMethodRouter<Arc<Server>>,
) -> Routes {
    routes.api_route_with(&format!("{PREFIX}{path}"), operation, |item| item.tag(tag))
}

/// Makes [`Routes`] from a tag and a table. Each row has its documentation, its method, its path, its
/// handler, and the commands that do the same.
macro_rules! operations {
    ($tag:literal: $($(#[doc = $text:literal])+ $method:ident $path:literal $handler:ident $commands:expr;)*) => {{
        let routes = $crate::router::Routes::new();
        $(
            let about = $crate::router::About { id: stringify!($handler), commands: &$commands, text: concat!($($text, "\n"),+) };
            let operation = $crate::router::with_docs::$method($handler, |it| about.describe(it));
            let routes = $crate::router::add(routes, $tag, $path, operation);
        )*
        routes
    }};
}
pub(crate) use operations;

/// aide's constructors, under the names of their methods.
pub mod with_docs {
    pub use aide::axum::routing::{
        delete_with as delete, get_with as get, patch_with as patch, post_with as post,
        put_with as put,
    };
}

fn documented_api() -> (Router<Arc<Server>>, Value) {
    let bearer = SecurityScheme::Http {
        scheme: "bearer".into(),
        bearer_format: None,
        description: Some("The token that `cnuas api` prints.".into()),
        extensions: Default::default(),
    };
    let mut document = OpenApi {
        info: Info {
            title: "Cnuas".into(),
            description: Some(
                "Starts, drives, watches and breaks labs of RDMA guests and switches.".into(),
            ),
            version: env!("CARGO_PKG_VERSION").into(),
            ..Info::default()
        },
        components: Some(Components {
            security_schemes: [("token".into(), ReferenceOr::Item(bearer))].into(),
            ..Components::default()
        }),
        security: vec![[("token".into(), Vec::new())].into()],
        ..OpenApi::default()
    };
    let router = routes::all().finish_api(&mut document);
    // Swagger UI shows the headings in this order, which is that of the tables.
    let tags = Vec::from_iter(document.operations().flat_map(|(_, _, it)| it.tags.clone()));
    for name in tags {
        if document.tags.iter().all(|it| it.name != name) {
            document.tags.push(Tag {
                name,
                ..Tag::default()
            });
        }
    }
    // The types of paths and queries have become parameters, so nothing refers to their schemas.
    let text = json!(document).to_string();
    if let Some(components) = &mut document.components {
        components
            .schemas
            .retain(|name, _| text.contains(&format!("/schemas/{name}\"")));
    }
    (router, json!(document))
}

/// The OpenAPI document.
pub fn openapi() -> Value {
    documented_api().1
}

/// The API, its document and the pages.
pub fn application(assets: Assets) -> Router<Arc<Server>> {
    let (api, document) = documented_api();
    let document = ([(CONTENT_TYPE, "application/json")], document.to_string());
    let no_path = |uri: Uri| async move {
        ApiError::not_found(format_args!(
            "there is no {}; /docs lists the paths",
            uri.path()
        ))
    };
    let no_method = |method: Method| async move {
        ApiError::new(
            Refusal::MethodNotAllowed,
            format_args!("this path does not take {method}"),
        )
    };
    api.route("/openapi.json", get(document))
        .merge(pages::router(assets))
        .fallback(no_path)
        .method_not_allowed_fallback(no_method)
}

/// An answer in JSON, or an error.
pub type Answer<T> = crate::error::Result<Json<T>>;
