// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Accepts connections, and keeps a client that stalls from holding one.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::net::sockopt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use crate::error::{ApiError, Refusal};
use crate::limits::{CONNECTIONS, HEAD_BYTES, HEAD_TIMEOUT, STALL_TIMEOUT};

/// How long to wait after `accept` has failed, as it does while the process has no free descriptor.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub async fn serve(socket: std::net::TcpListener, application: Router) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    let (socket, slots) = (
        TcpListener::from_std(socket)?,
        Arc::new(Semaphore::new(CONNECTIONS)),
    );
    loop {
        let Ok((stream, _)) = socket.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let Ok(slot) = slots.clone().try_acquire_owned() else {
            let _ = refuse(stream);
            continue;
        };
        let application = application.clone();
        tokio::spawn(async move {
            // A connection's failure concerns only its client.
            let _ = converse(stream, application).await;
            drop(slot);
        });
    }
}

async fn converse(stream: TcpStream, application: Router) -> anyhow::Result<()> {
    stream.set_nodelay(true)?;
    // The kernel closes a connection whose client has vanished, or has stopped reading.
    sockopt::set_socket_keepalive(&stream, true)?;
    sockopt::set_tcp_keepidle(&stream, STALL_TIMEOUT)?;
    sockopt::set_tcp_user_timeout(&stream, STALL_TIMEOUT.as_millis().try_into()?)?;
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(application));
    Ok(connection.with_upgrades().await?)
}

/// Answers without reading the request. A new socket always has room for so few bytes.
fn refuse(stream: TcpStream) -> anyhow::Result<()> {
    let error = ApiError::new(
        Refusal::Busy,
        format_args!("the server has {CONNECTIONS} connections, which is its limit"),
    );
    let body = serde_json::to_string(&error)?;
    let answer = format!(
        "HTTP/1.1 {}\r\nconnection: close\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
        error.status(),
        body.len()
    );
    Ok(io::Write::write_all(
        &mut stream.into_std()?,
        answer.as_bytes(),
    )?)
}
