// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The installation, and all labs at once.

use std::sync::Arc;

use axum::extract::State;
use axum::Json;
use cnuas_lab::{HealthCheck, Host, InventoryItem, LabName, PartVersion};
use cnuas_switch_settings::Text;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::Result;
use crate::extract::Query;
use crate::metrics;
use crate::reply::Metrics;
use crate::router::{operations, with_docs, About, Answer, Routes};
use crate::server::Server;

pub fn routes() -> Routes {
    let routes = operations! { "System":
        /// Say what runs, what is wrong and what to do about it.
        get "/system/health" check_health ["system health"];
        /// List the switches, adapters and GPUs.
        get "/system/inventory" list_inventory ["system inventory"];
        /// List the releases of all parts.
        get "/system/versions" list_versions ["system versions"];
    };
    let about = About {
        id: "scrape_metrics",
        commands: &["switch ports", "vm counters", "gpu list"],
        text: "Show all labs' counters, for Prometheus.",
    };
    routes.api_route_with(
        "/metrics",
        with_docs::get(scrape_metrics, |it| about.describe(it)),
        |item| item.tag("System"),
    )
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct LabChoice {
    /// Only this lab.
    lab: Option<Text<LabName>>,
}

impl LabChoice {
    /// These calls ask every switch, and may wait for a guest.
    async fn ask<T: Send + 'static>(
        self,
        server: Arc<Server>,
        call: fn(&Host, Option<&LabName>) -> cnuas_lab::Result<T>,
    ) -> Answer<T> {
        server
            .long_call(move |server, _| {
                Ok(Json(call(&server.host, self.lab.as_ref().map(|it| &it.0))?))
            })
            .await
    }
}

async fn check_health(
    State(server): State<Arc<Server>>,
    Query(choice): Query<LabChoice>,
) -> Answer<Vec<HealthCheck>> {
    choice.ask(server, Host::health).await
}

async fn list_inventory(
    State(server): State<Arc<Server>>,
    Query(choice): Query<LabChoice>,
) -> Answer<Vec<InventoryItem>> {
    choice
        .ask(server, |host, lab| host.inventory(lab, &|_| {}))
        .await
}

async fn list_versions(
    State(server): State<Arc<Server>>,
    Query(choice): Query<LabChoice>,
) -> Answer<Vec<PartVersion>> {
    choice
        .ask(server, |host, lab| host.versions(lab, &|_| {}))
        .await
}

async fn scrape_metrics(State(server): State<Arc<Server>>) -> Result<Metrics> {
    let text = server
        .call(|server| Ok(metrics::scrape(&server.host)?))
        .await?;
    Ok(axum::body::Body::from(text).into())
}
