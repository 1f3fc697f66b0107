// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The pages, and the middleware that checks access to them and to the API.
//!
//! `/` and `/docs` are both the sign-in page, the only thing that is served without the token. Its
//! script takes the token from the link, and fetches the dashboard or Swagger UI with it.

use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::http::header::{self, HeaderValue};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::Router;

use crate::access::{random_text, Gate};
use crate::error::{ApiError, Result};

/// The names and the texts of the dashboard's built files.
pub type Assets = &'static [(&'static str, &'static str)];

const PAGES: [&str; 2] = ["/", "/docs"];
const SIGN_IN_PAGE: &str = include_str!("../../dashboard/src/sign-in/page.html");

pub fn router<S: Clone + Send + Sync + 'static>(assets: Assets) -> Router<S> {
    let asset = move |Path(name): Path<String>| async move {
        let media_type = if name.ends_with(".css") {
            "text/css; charset=utf-8"
        } else {
            "text/javascript; charset=utf-8"
        };
        find(assets, &name).map(|text| ([(header::CONTENT_TYPE, media_type)], text))
    };
    let router = Router::new().route("/assets/{name}", get(asset));
    PAGES.into_iter().fold(router, |router, path| {
        router.route(path, get(move || async move { sign_in_page(assets) }))
    })
}

fn find(assets: Assets, name: &str) -> Result<&'static str> {
    let found = assets.iter().find(|it| it.0 == name);
    Ok(found
        .ok_or_else(|| ApiError::not_found("there is no such file"))?
        .1)
}

/// The policy lets only this page's own script run, and what that script has fetched. So even text
/// that a fault had turned into markup could neither run nor load anything.
fn sign_in_page(assets: Assets) -> Result<Response> {
    let nonce = random_text()?;
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'unsafe-inline'; img-src data:; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    );
    let head = format!(
        "<style>{}</style><script type=\"module\" nonce=\"{nonce}\">{}</script></head>",
        find(assets, "sign-in.css")?,
        find(assets, "sign-in.js")?
    );
    let page = Html(SIGN_IN_PAGE.replacen("</head>", &head, 1));
    Ok(([(header::CONTENT_SECURITY_POLICY, policy)], page).into_response())
}

/// Passes on a request that the gate accepts, and marks every answer as private.
pub async fn admit(
    State((gate, assets)): State<(Arc<Gate>, Assets)>,
    request: Request,
    next: Next,
) -> Response {
    let wants_page = request.method() == Method::GET && PAGES.contains(&request.uri().path());
    let mut response = match gate.check(request.headers()) {
        Ok(()) => next.run(request).await,
        Err(error) if wants_page && error.status() == StatusCode::UNAUTHORIZED => (
            error.status(),
            [(header::WWW_AUTHENTICATE, "Bearer")],
            sign_in_page(assets),
        )
            .into_response(),
        Err(error) => error.into_response(),
    };
    for (name, value) in [
        ("cache-control", "no-store"),
        // What a guest has chosen must not run, even if a browser is made to show it.
        (
            "content-security-policy",
            "default-src 'none'; frame-ancestors 'none'; sandbox",
        ),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        ("referrer-policy", "same-origin"),
        ("x-content-type-options", "nosniff"),
    ] {
        response
            .headers_mut()
            .entry(name)
            .or_insert(HeaderValue::from_static(value));
    }
    response
}
