// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Who may use the server.
//!
//! Every request must carry the token in a header. There is no cookie, so a browser never adds the
//! token by itself, and another site's form, script or WebSocket arrives without it. The checks of
//! `Origin` and `Host` refuse those once more, and keep a name that was rebound to this machine from
//! getting even the sign-in page.

use std::net::IpAddr;

use anyhow::ensure;
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN, SEC_WEBSOCKET_PROTOCOL};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName};
use cnuas_lab::API_TOKEN_VARIABLE;
use subtle::ConstantTimeEq;

use crate::error::{ApiError, Refusal, Result};

/// A browser cannot set a WebSocket's headers, so it offers a subprotocol of this prefix and the
/// token in hexadecimal.
const TOKEN_PROTOCOL_PREFIX: &str = "bearer.";

/// The secret that opens the server.
#[derive(Clone)]
pub struct Token(String);

impl Token {
    /// The `chosen` token, or a random one if that is missing or blank.
    pub fn new(chosen: Option<&str>) -> anyhow::Result<Self> {
        let Some(text) = chosen.map(str::trim).filter(|it| !it.is_empty()) else {
            return Ok(Self(random_text()?));
        };
        ensure!(
            text.len() <= 512 && text.bytes().all(|it| it.is_ascii_graphic()),
            "{API_TOKEN_VARIABLE} must be up to 512 printable ASCII characters, with no space"
        );
        Ok(Self(text.into()))
    }

    pub(crate) fn text(&self) -> &str {
        &self.0
    }
}

/// 128 random bits, in hexadecimal.
pub(crate) fn random_text() -> std::io::Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| std::io::Error::other(error.to_string()))?;
    Ok(hex::encode(bytes))
}

/// Judges requests by their headers.
pub struct Gate {
    token: Token,
    /// The server's names, in lower case.
    names: Vec<String>,
}

impl Gate {
    /// A gate for a server that is reached by its addresses, as `localhost`, or by one of `names`.
    pub fn new(token: Token, names: impl IntoIterator<Item = String>) -> Self {
        let names = names.into_iter().chain(["localhost".into()]);
        Self {
            token,
            names: names.map(|it| it.to_ascii_lowercase()).collect(),
        }
    }

    /// Fails unless the request may be served.
    pub fn check(&self, headers: &HeaderMap) -> Result<()> {
        let host = text(headers, HOST).unwrap_or_default();
        if !self.is_own(host) {
            let cause = "this server does not go by the name in the Host header; use its address, or start it with --host NAME";
            return Err(ApiError::new(Refusal::Forbidden, cause));
        }
        // A proxy in front of the server may add TLS.
        let is_same_origin = |origin: &[u8]| {
            let authority = origin
                .strip_prefix(b"http://")
                .or(origin.strip_prefix(b"https://"));
            authority.is_some_and(|it| it.eq_ignore_ascii_case(host.as_bytes()))
        };
        if !headers
            .get_all(ORIGIN)
            .iter()
            .all(|it| is_same_origin(it.as_bytes()))
        {
            return Err(ApiError::new(
                Refusal::Forbidden,
                "another site's page may not use this server",
            ));
        }
        let cause = match offered_token(headers) {
            Some(offered) if bool::from(offered.ct_eq(self.token.0.as_bytes())) => return Ok(()),
            Some(_) => "the token is wrong; `cnuas api` prints a new one each time it starts",
            None => "give the token that `cnuas api` printed, in the header `Authorization: Bearer TOKEN`",
        };
        Err(ApiError::new(Refusal::Unauthorized, cause))
    }

    /// An address cannot be rebound, so any is accepted. So is any port, which `ssh -L` may change.
    fn is_own(&self, host: &str) -> bool {
        let authority = host
            .parse::<Authority>()
            .ok()
            .filter(|_| !host.contains('@'));
        authority.is_some_and(|authority| {
            let name = authority
                .host()
                .trim_matches(['[', ']'])
                .to_ascii_lowercase();
            name.parse::<IpAddr>().is_ok() || self.names.contains(&name)
        })
    }
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

fn offered_token(headers: &HeaderMap) -> Option<Vec<u8>> {
    if let Some(value) = text(headers, AUTHORIZATION) {
        let (scheme, token) = value.split_once(' ')?;
        return scheme
            .eq_ignore_ascii_case("bearer")
            .then(|| token.trim().into());
    }
    let mut protocols = text(headers, SEC_WEBSOCKET_PROTOCOL)?.split(',');
    hex::decode(protocols.find_map(|it| it.trim().strip_prefix(TOKEN_PROTOCOL_PREFIX))?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(headers: &[(&'static str, &str)]) -> u16 {
        let gate = Gate::new(
            Token::new(Some(" s3cret\r\n")).unwrap(),
            ["Lab.example".to_owned()],
        );
        let headers = headers
            .iter()
            .map(|&(name, value)| (HeaderName::from_static(name), value.parse().unwrap()));
        gate.check(&headers.collect())
            .map_or_else(|error| error.status().as_u16(), |()| 200)
    }

    const TOKEN: (&str, &str) = ("authorization", "Bearer s3cret");
    const LOCAL: (&str, &str) = ("host", "127.0.0.1:8470");

    #[test]
    fn only_the_servers_own_names_pass() {
        for host in [
            "localhost",
            "LOCALHOST:9",
            "[::1]:80",
            "192.0.2.1",
            "lab.example:1",
        ] {
            assert_eq!(status(&[TOKEN, ("host", host)]), 200, "{host}");
        }
        for host in [
            "",
            "evil.test",
            "localhost.evil.test",
            "127.0.0.1.evil.test",
            "evil.test@localhost",
        ] {
            assert_eq!(status(&[TOKEN, ("host", host)]), 403, "{host}");
        }
        assert_eq!(status(&[TOKEN]), 403);
    }

    #[test]
    fn only_the_servers_own_pages_pass() {
        assert_eq!(
            status(&[TOKEN, LOCAL, ("origin", "http://127.0.0.1:8470")]),
            200
        );
        for origin in [
            "null",
            "http://127.0.0.1:8471",
            "http://127.0.0.1",
            "http://evil.test",
            "",
        ] {
            assert_eq!(status(&[TOKEN, LOCAL, ("origin", origin)]), 403, "{origin}");
        }
    }

    #[test]
    fn a_websocket_offers_the_token_as_a_subprotocol() {
        let offer = |token| format!("cnuas, bearer.{}", hex::encode(token));
        assert_eq!(
            status(&[LOCAL, ("sec-websocket-protocol", &offer("s3cret"))]),
            200
        );
        assert_eq!(
            status(&[LOCAL, ("sec-websocket-protocol", &offer("s3cre"))]),
            401
        );
    }

    #[test]
    fn no_edit_of_the_token_passes() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut token = String::from("s3cret");
            let place = random.usize(..token.len());
            match random.bool() {
                true => token.insert(place, random.alphanumeric()),
                false => token.truncate(place),
            }
            assert_eq!(
                status(&[LOCAL, ("authorization", &format!("Bearer {token}"))]),
                401,
                "{token}"
            );
        }
    }

    #[test]
    fn a_blank_token_is_replaced_and_an_unusable_one_refused() {
        let [one, other] = [None, Some(" ")].map(|it| Token::new(it).unwrap().0);
        assert!(one.len() == 32 && other.len() == 32 && one != other);
        assert!(Token::new(Some("two words")).is_err());
    }
}
