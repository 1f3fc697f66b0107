// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The HTTP server behind `cnuas api`. It parses requests, calls the `cnuas-lab` library, and
//! writes the answers. `docs/api.md` is its manual.
//!
//! A request passes these modules in order:
//!
//! | Module | Does |
//! |---|---|
//! | `listener` | Accepts connections, and drops those that stall. |
//! | [`access`] | Refuses a request without the token, or from another site. |
//! | `routes` | Names each operation, with the command that does the same. The OpenAPI document follows from that table and the handlers' types. |
//! | `extract`, [`arguments`] | Read the path, the query and the body. |
//! | `server`, `jobs` | Run the library's blocking calls on threads, within `limits`. |
//! | `reply`, `error` | Write the answer. |

pub mod access;
pub mod arguments;
mod error;
mod examples;
mod extract;
mod jobs;
mod lab_source;
mod limits;
mod listener;
mod metrics;
mod pages;
mod reply;
mod router;
mod routes;
mod server;

use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::middleware;
use cnuas_lab::{ApiSettings, Host};
use serde_json::json;
use tokio::signal::unix::{signal, SignalKind};

use access::{Gate, Token};
pub use pages::Assets;
pub use router::openapi;
use server::Server;

/// Runs the program.
pub fn main(assets: Assets) -> ExitCode {
    match run(assets) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(assets: Assets) -> Result<()> {
    let settings: ApiSettings = serde_json::from_reader(io::stdin().lock())
        .context("start this program with `cnuas api`")?;
    if settings.print_openapi {
        return Ok(writeln!(io::stdout(), "{:#}", openapi())?);
    }
    let token = Token::new(settings.token.as_deref())?;
    let (name, port) = (settings.host.trim().trim_matches(['[', ']']), settings.port);
    let socket = TcpListener::bind((name, port)).map_err(|error| {
        let remedy = if error.kind() == io::ErrorKind::AddrInUse {
            "; choose another --port, or 0 for a free one"
        } else {
            ""
        };
        anyhow::anyhow!("cannot listen on port {port} of {name}: {error}{remedy}")
    })?;
    let address = socket.local_addr()?;

    let server = Arc::new(Server::new(Host::from_environment(&settings.prefix)?)?);
    let own_name = rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned();
    let names = [
        Some(name.to_owned()),
        (!address.ip().is_loopback()).then_some(own_name),
    ];
    let gate = Arc::new(Gate::new(token.clone(), names.into_iter().flatten()));
    let application = router::application(assets)
        .with_state(server.clone())
        .layer(middleware::from_fn_with_state((gate, assets), pages::admit));

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(async {
        let [interrupt, terminate, hangup] = [
            SignalKind::interrupt(),
            SignalKind::terminate(),
            SignalKind::hangup(),
        ]
        .map(signal);
        let (mut interrupt, mut terminate, mut hangup) = (interrupt?, terminate?, hangup?);
        announce(address, &token, &settings)?;
        tokio::select! {
            error = listener::serve(socket, application) => Ok(error?),
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
            _ = hangup.recv() => Ok(()),
        }
    });
    runtime.shutdown_background();
    server.finish();
    outcome
}

/// Prints the link. Its token is in the fragment, which a browser neither sends nor passes on.
fn announce(mut address: SocketAddr, token: &Token, settings: &ApiSettings) -> Result<()> {
    if !address.ip().is_loopback() {
        writeln!(
            io::stderr(),
            "warning: other machines can reach {address}, and there is no TLS. Whoever can watch the \
             network can read the token, and with it use your labs and your files."
        )?;
    }
    if address.ip().is_unspecified() {
        address.set_ip(match address.ip() {
            IpAddr::V4(_) => std::net::Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(_) => std::net::Ipv6Addr::LOCALHOST.into(),
        });
    }
    let fragment = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(settings.lab.iter().map(|lab| ("lab", lab)))
        .append_pair("token", token.text())
        .finish();
    let (url, link) = (
        format!("http://{address}"),
        format!("http://{address}/#{fragment}"),
    );
    match settings.json {
        true => writeln!(
            io::stdout(),
            "{}",
            json!({ "url": url, "token": token.text(), "link": link })
        )?,
        false => writeln!(io::stdout(), "{link}")?,
    }
    let _ = writeln!(
        io::stderr(),
        "That link opens the dashboard. Ctrl-C ends the server, and leaves the labs running."
    );
    Ok(())
}
