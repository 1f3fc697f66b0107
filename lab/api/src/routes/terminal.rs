// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A guest's login shell, over a WebSocket.

use std::sync::Arc;

use aide::OperationInput;
use axum::extract::ws::{close_code, CloseFrame, Message, WebSocket, WebSocketUpgrade};
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use cnuas_lab::{
    CancelToken, Job, JobEnvironment, JobEvent, JobInput, Program, RunningJob, WindowSize,
};
use futures_util::{SinkExt, Stream, StreamExt};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use crate::error::{ApiError, Result};
use crate::extract::{At, GuestPath, Query};
use crate::limits::{STREAM_BACKLOG, TERMINAL_MESSAGE_BYTES};
use crate::reply::Upgraded;
use crate::router::{operations, Routes};
use crate::server::{CancelOnDrop, Server};

/// A WebSocket's reason for closing has at most this many bytes.
const CLOSE_REASON_BYTES: usize = 123;

pub fn routes() -> Routes {
    operations! { "Commands":
        /// Open a terminal, as a WebSocket.
        /// Binary messages carry the terminal's bytes both ways. A text message such as
        /// `{"rows": 40, "columns": 120}` resizes it. The server closes with the reason `exit STATUS`.
        /// A browser offers the subprotocols `cnuas`, and `bearer.` with the token in hexadecimal.
        get "/labs/{lab}/guests/{guest}/terminal" open_terminal ["vm shell"];
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Size {
    /// The terminal's height.
    rows: u16,
    /// The terminal's width.
    columns: u16,
}

impl Default for Size {
    fn default() -> Self {
        Self {
            rows: 24,
            columns: 80,
        }
    }
}

impl From<Size> for WindowSize {
    fn from(Size { rows, columns }: Size) -> Self {
        Self { rows, columns }
    }
}

/// A request for a WebSocket.
struct Upgrade(WebSocketUpgrade);

impl OperationInput for Upgrade {}

impl FromRequestParts<Arc<Server>> for Upgrade {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, server: &Arc<Server>) -> Result<Self> {
        let upgrade = WebSocketUpgrade::from_request_parts(parts, server).await;
        upgrade
            .map(Self)
            .map_err(|it| ApiError::invalid(format_args!("a terminal is a WebSocket: {it}")))
    }
}

async fn open_terminal(
    at: At<GuestPath>,
    Query(size): Query<Size>,
    Upgrade(upgrade): Upgrade,
) -> Result<Upgraded> {
    let job = Job {
        environment: JobEnvironment {
            variables: vec![("TERM".into(), "xterm-256color".into())],
            ..JobEnvironment::default()
        },
        terminal: Some(size.into()),
        // The shell gets SIGHUP, as from any terminal, and so leaves what `nohup` has started.
        outlives_client: true,
        ..Program::Words(Vec::new()).into()
    };
    let server = at.server.clone();
    let job = at
        .long_call(|guest, cancel| Ok(guest.start_job(job, cancel)?))
        .await?;
    let slot = server.stream_slot()?;
    let upgrade = upgrade
        .protocols(["cnuas"])
        .max_message_size(TERMINAL_MESSAGE_BYTES)
        .max_frame_size(TERMINAL_MESSAGE_BYTES);
    Ok(Upgraded(upgrade.on_upgrade(|socket| async move {
        carry(socket, job).await;
        drop(slot);
    })))
}

/// Carries both directions until the shell or the client ends.
async fn carry(socket: WebSocket, job: RunningJob) {
    let (mut to_client, from_client) = socket.split();
    let ((sender, mut output), input, guard) = (
        mpsc::channel(STREAM_BACKLOG),
        job.input(),
        CancelOnDrop::default(),
    );
    let cancel = guard.0.clone();
    spawn_blocking(move || read_output(job, &sender, &cancel));
    let send_output = async {
        while let Some(message) = output.recv().await
            && to_client.send(message).await.is_ok()
        {}
    };
    tokio::select! {
        () = send_output => {}
        _ = send_input(from_client, input) => {}
    }
}

fn read_output(mut job: RunningJob, sender: &mpsc::Sender<Message>, cancel: &CancelToken) {
    let (code, mut reason) = loop {
        match job.next_event(cancel) {
            Ok(JobEvent::Stdout(data) | JobEvent::Stderr(data)) => {
                if sender.blocking_send(Message::Binary(data.into())).is_err() {
                    return;
                }
            }
            Ok(JobEvent::Exit(status)) => break (close_code::NORMAL, format!("exit {status}")),
            Err(error) => break (close_code::ERROR, format!("{error:#}")),
        }
    };
    reason.truncate(reason.floor_char_boundary(CLOSE_REASON_BYTES));
    let _ = sender.blocking_send(Message::Close(Some(CloseFrame {
        code,
        reason: reason.into(),
    })));
}

/// Returns when the client has gone, or has sent nonsense.
async fn send_input(
    mut messages: impl Stream<Item = Result<Message, axum::Error>> + Unpin,
    input: JobInput,
) -> Option<()> {
    loop {
        let input = input.clone();
        // After the shell's end these calls fail, and its last output must still be sent.
        let call = match messages.next().await?.ok()? {
            Message::Binary(data) => spawn_blocking(move || _ = input.write(&data)),
            Message::Text(text) => {
                let size: Size = serde_json::from_str(&text).ok()?;
                spawn_blocking(move || input.resize(size.into()))
            }
            Message::Ping(_) | Message::Pong(_) | Message::Close(_) => continue,
        };
        call.await.ok()?;
    }
}
