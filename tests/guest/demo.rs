// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Tests `scripts/demo`, which `make demo` runs.

use anyhow::{ensure, Context, Result};
use cnuas_tests::{checkout, Host, Process};

use crate::checks::shows;
use crate::life_cycle::check_nothing_is_left;
use crate::suite::Suite;

pub fn add(suite: &mut Suite) {
    suite.add_alone(prints_its_table_and_cleans_up);
}

fn prints_its_table_and_cleans_up() -> Result<()> {
    let host = Host::new()?;
    let text = Process::start(&mut host.command(checkout("scripts/demo")))?.succeed()?;
    shows(&text, &["link cnuas0/1 state ACTIVE", "hca_id: cnuas0"])?;

    let (_, table) = text.split_once("Operation").context(text.clone())?;
    let rows: Vec<_> = table.lines().skip(1).collect();
    ensure!(rows.len() == 3, "the table is: {table}");
    let is_figure = |word: &str| word.parse::<f64>().is_ok_and(|figure| figure > 0.0);
    for (row, operation) in rows.into_iter().zip(["send", "write", "read"]) {
        shows(row, &[operation, "MiB/s", "us"])?;
        let figures = row.split_whitespace().filter(|word| is_figure(word));
        ensure!(figures.count() == 2, "a row is: {row}");
    }
    check_nothing_is_left(&host)
}
