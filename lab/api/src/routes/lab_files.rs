// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Checking, drawing and generating lab files. Nothing here starts anything.

use std::sync::Arc;

use axum::extract::State;
use axum::Json;
use clap::Args;
use cnuas_lab::{Options, Plan, PlanReport};
use cnuas_lab_file::generate::{self, FatTree, GenerateOptions, LeafSpine, RailOptimised, Shape};
use cnuas_lab_file::graph::{DrawingFormat, Graph};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::arguments::Arguments;
use crate::error::{ApiError, Result};
use crate::examples::{self, Example};
use crate::extract::{Body, Query};
use crate::lab_source::LabSource;
use crate::reply::PlainText;
use crate::router::{operations, Answer, Routes};
use crate::server::Server;

pub fn routes() -> Routes {
    operations! { "Lab files":
        /// List the examples.
        get "/examples" list_examples [];
        /// Check a lab file, and show its plan.
        post "/lab-files/check" check_lab_file ["lab check"];
        /// Show a lab file's topology.
        post "/lab-files/graph" graph_lab_file ["lab graph"];
        /// Draw a lab file's topology.
        post "/lab-files/drawing" draw_lab_file ["lab graph"];
        /// Write the lab file of a leaf-spine fabric.
        post "/lab-files/generate/leaf-spine" generate_leaf_spine ["lab generate leaf-spine"];
        /// Write the lab file of a fat tree.
        post "/lab-files/generate/fat-tree" generate_fat_tree ["lab generate fat-tree"];
        /// Write the lab file of a rail-optimised fabric.
        post "/lab-files/generate/rail-optimised" generate_rail_optimised ["lab generate rail-optimised"];
    }
}

async fn list_examples(State(server): State<Arc<Server>>) -> Answer<Vec<Example>> {
    server
        .call(|server| examples::all(&server.examples_folder()).map(Json))
        .await
}

async fn with_plan<T: Send + 'static>(
    server: Arc<Server>,
    source: LabSource,
    describe: impl FnOnce(&Plan) -> T + Send + 'static,
) -> Result<T> {
    server
        .call(move |server| {
            Ok(describe(
                &source.required()?.plan(server, Options::default())?,
            ))
        })
        .await
}

async fn check_lab_file(
    State(server): State<Arc<Server>>,
    Body(source): Body<LabSource>,
) -> Answer<PlanReport> {
    with_plan(server, source, PlanReport::of).await.map(Json)
}

async fn graph_lab_file(
    State(server): State<Arc<Server>>,
    Body(source): Body<LabSource>,
) -> Answer<Graph> {
    with_plan(server, source, Graph::of).await.map(Json)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DrawingQuery {
    /// The language of the drawing, which defaults to `svg`.
    format: Option<DrawingFormat>,
}

impl DrawingQuery {
    pub fn draw(&self, plan: &Plan) -> PlainText {
        axum::body::Body::from(Graph::of(plan).draw(self.format.unwrap_or_default()) + "\n").into()
    }
}

async fn draw_lab_file(
    State(server): State<Arc<Server>>,
    Query(query): Query<DrawingQuery>,
    Body(source): Body<LabSource>,
) -> Result<PlainText> {
    with_plan(server, source, move |plan| query.draw(plan)).await
}

/// Defines the handler for one shape, and the type of its options.
macro_rules! generators {
    ($($handler:ident: $shape:ident, $options:ident;)*) => {$(
        #[derive(Args)]
        struct $options {
            #[command(flatten)]
            size: $shape,
            #[command(flatten)]
            options: GenerateOptions,
        }

        async fn $handler(State(server): State<Arc<Server>>, Body(Arguments(body)): Body<Arguments<$options>>) -> Result<PlainText> {
            let write = move |_: &Server| generate::generate(Shape::$shape(body.size), &body.options).map_err(ApiError::invalid);
            Ok(axum::body::Body::from(server.call(write).await?).into())
        }
    )*};
}

generators! {
    generate_leaf_spine: LeafSpine, LeafSpineOptions;
    generate_fat_tree: FatTree, FatTreeOptions;
    generate_rail_optimised: RailOptimised, RailOptimisedOptions;
}
