// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A request to `cnuas api`: lines of headers, an empty line, and the options of a lab in JSON.
//!
//! No request passes the gate without the token, and no option is set unless the object names it.

use clap::parser::ValueSource;
use clap::{Args, Command};
use cnuas_api::access::{Gate, Token};
use cnuas_api::arguments;
use cnuas_lab_file::options::Options;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::RequestCounts;

const TOKEN: &str = "0123";
const TOKEN_IN_HEXADECIMAL: &str = "30313233";

fn header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(": ")?;
    Some((name.parse().ok()?, value.parse().ok()?))
}

pub fn run(input: &[u8]) -> RequestCounts {
    let (text, mut counts) = (String::from_utf8_lossy(input), RequestCounts::default());
    let (head, body) = text.split_once("\n\n").unwrap_or((&text, ""));

    let gate = Gate::new(Token::new(Some(TOKEN)).unwrap(), ["lab.test".into()]);
    let passes = gate
        .check(&HeaderMap::from_iter(head.lines().filter_map(header)))
        .is_ok();
    assert!(!passes || head.contains(TOKEN) || head.contains(TOKEN_IN_HEXADECIMAL));
    counts.count(passes);

    let command = Options::augment_args(Command::new("options"));
    let read = serde_json::from_str(body).ok().and_then(|object| {
        let matches = arguments::matches(command.clone(), &object).ok()?;
        for name in command.get_arguments().map(|it| it.get_id().as_str()) {
            assert!(
                object.contains_key(name)
                    || matches.value_source(name) != Some(ValueSource::CommandLine)
            );
        }
        Some(())
    });
    counts.count(read.is_some());
    counts
}

pub fn seeds() -> Vec<Vec<u8>> {
    vec![
        format!("host: [::1]:8470\nauthorization: Bearer {TOKEN}\n\n{}", r#"{"nodes": 3, "check": true, "packages": ["gdb"]}"#).into(),
        format!(
            "host: lab.test\norigin: https://lab.test\nsec-websocket-protocol: cnuas, bearer.{TOKEN_IN_HEXADECIMAL}\n\n{}",
            r#"{"memory": "1G", "link": null, "kernel_arguments": "--gdb"}"#
        )
        .into(),
    ]
}
