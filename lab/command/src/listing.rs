// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the command prints: tables for people, JSON for scripts.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use tabwriter::TabWriter;

/// Writes a line to standard error. Unlike `eprintln!`, this does not panic if the terminal has
/// gone.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Writes each of `warnings` to standard error.
pub fn warn(warnings: &[String]) {
    for warning in warnings {
        note(format_args!("warning: {warning}"));
    }
}

/// A simple value as JSON spells it, so that tables and JSON agree; `-` for none.
pub fn word(value: impl Serialize) -> String {
    match serde_json::to_value(value).unwrap_or_default() {
        Value::Null => "-".into(),
        Value::String(text) => text,
        other => other.to_string(),
    }
}

/// Numbers or names with commas between; `-` for none.
pub fn list(items: impl IntoIterator<Item: Serialize>) -> String {
    let words: Vec<_> = items.into_iter().map(word).collect();
    word((!words.is_empty()).then(|| words.join(",")))
}

/// Prints `rows` as JSON, or as a table with the `cells` of each.
pub fn print<T: Serialize, const N: usize>(
    json: bool,
    rows: &[T],
    headings: [&str; N],
    cells: impl Fn(&T) -> [String; N],
) -> Result<()> {
    if json {
        return line(serde_json::to_string_pretty(rows)?);
    }
    table(headings, rows.iter().map(cells))
}

fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let mut out = TabWriter::new(io::stdout());
    writeln!(out, "{}", headings.join("\t"))?;
    for row in rows {
        writeln!(out, "{}", row.join("\t"))?;
    }
    Ok(out.flush()?)
}

/// Prints a blank line and another table, unless that table has no rows.
pub fn appendix<const N: usize>(headings: [&str; N], rows: Vec<[String; N]>) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    line("")?;
    table(headings, rows)
}

/// Writes a line to standard output. Unlike `println!`, this does not panic if the pipe is closed.
pub fn line(text: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}
