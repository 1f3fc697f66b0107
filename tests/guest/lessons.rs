// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Runs the commands in `docs/lessons.md` exactly as printed, and checks that they show what the
//! page says.

use std::os::unix::fs::symlink;
use std::{env, fs};

use anyhow::{anyhow, ensure, Context, Result};
use cnuas_tests::{checkout, Host, Process};

use crate::checks::shows;
use crate::suite::Suite;

pub fn add(suite: &mut Suite) {
    suite.add_alone(slow::those_with_guests_show_what_the_page_says);
    suite.add_alone(those_in_virtual_time_show_what_the_page_says);
}

/// The text of the lessons with these numbers, and the output of each of their blocks of commands.
fn run_lessons<const BLOCKS: usize>(
    host: &Host,
    numbers: &[usize],
) -> Result<(String, [String; BLOCKS])> {
    let page = fs::read_to_string(checkout("docs/lessons.md"))?;
    let lessons = page
        .split("\n## ")
        .enumerate()
        .filter(|(number, _)| numbers.contains(number));
    let text = String::from_iter(lessons.map(|(_, text)| text));
    let folder = host.scratch("lessons")?;
    symlink(checkout("examples"), folder.join("examples"))?;
    let path = format!("{}:{}", checkout("build/bin").display(), env::var("PATH")?);
    let run = |(commands, _)| {
        let mut bash = host.command("bash");
        bash.args(["-e", "-o", "pipefail", "-c", commands]);
        Process::start(bash.current_dir(&folder).env("PATH", &path))?.succeed()
    };
    let blocks = text
        .split("```sh\n")
        .skip(1)
        .filter_map(|it| it.split_once("```"));
    let outputs = blocks.map(run).collect::<Result<Vec<_>>>()?;
    let outputs = outputs
        .try_into()
        .map_err(|it: Vec<_>| anyhow!("there are {} blocks", it.len()))?;
    Ok((text, outputs))
}

/// The first cell under `heading`, in each table of `text` that has such a column.
fn cells<'a>(text: &'a str, heading: &str) -> Vec<&'a str> {
    let cell = |(headings, row): (&str, &'a str)| {
        row.get(headings.find(heading)?..)?
            .split_whitespace()
            .next()
    };
    text.lines()
        .zip(text.lines().skip(1))
        .filter_map(cell)
        .collect()
}

fn those_in_virtual_time_show_what_the_page_says() -> Result<()> {
    let (page, [collisions, seeds, remedies, first, settings, eight]) =
        run_lessons(&Host::new()?, &[4, 5])?;
    ensure!(
        [",689.", ",13"].map(|time| collisions.matches(time).count()) == [4, 4],
        "{collisions}"
    );
    ensure!(
        seeds
            .lines()
            .filter(|line| line.ends_with("2.051ms"))
            .count()
            == 2,
        "{seeds}"
    );
    shows(&remedies, &["512 512 0 826.", "8 8 0 684."])?;

    let runs = first + &settings;
    let rows = Vec::from_iter(
        cells(&runs, "GBIT/S")
            .into_iter()
            .zip(cells(&runs, "PEAK QUEUE")),
    );
    ensure!(rows.len() == 5, "{runs}");
    for (rate, queue) in rows {
        shows(
            &page,
            &[&format!("| {:.1} | {queue} |", rate.parse::<f64>()?)],
        )?;
    }
    let is_zero = |heading| Vec::from_iter(cells(&eight, heading).into_iter().map(|it| it == "0"));
    ensure!(
        is_zero("DROPS") == [false, true] && is_zero("PAUSES") == [true, false],
        "{eight}"
    );
    Ok(())
}

mod slow {
    use super::*;
    use crate::life_cycle::check_nothing_is_left;

    pub fn those_with_guests_show_what_the_page_says() -> Result<()> {
        let host = Host::new()?;
        let (_, [writes, lost_data, lost_ack, incasts @ ..]) = run_lessons::<7>(&host, &[1, 2, 3])?;
        ensure!(
            packets(&writes).len() == 5 * 4,
            "not five writes:\n{writes}"
        );
        shows(
            &story(&writes),
            &["n+0 First, n+1 Middle, n+2 Last, n+2 ACK, n+3 First"],
        )?;
        shows(
            &story(&lost_data),
            &["n+0 First, n+2 Last, n+1 NAK, n+1 Middle"],
        )?;
        shows(
            &story(&lost_ack),
            &["n+0 First, n+1 Middle, n+2 Last, n+2 ACK, n+0 First"],
        )?;
        // The packets that are sent again may be acknowledged one by one, or together.
        let data = |trace| {
            packets(trace)
                .iter()
                .filter(|it| !it.1.ends_with("ACK") && !it.1.ends_with("NAK"))
                .count()
        };
        ensure!(
            [data(&lost_data), data(&lost_ack)] == [16, 18],
            "{lost_data}{lost_ack}"
        );
        let wait: f64 = packets(&lost_ack)
            .iter()
            .skip(1)
            .take(4)
            .map(|it| it.0)
            .sum();
        ensure!(wait > 60.0, "the timeout was {wait} ms:\n{lost_ack}");
        check_incasts(&incasts)?;
        check_nothing_is_left(&host)
    }

    /// Each packet that `trace` has listed: its wait, and then its PSN and its name.
    fn packets(trace: &str) -> Vec<(f64, &str)> {
        let lines = trace
            .lines()
            .filter_map(|line| line.trim().split_once("  "));
        lines
            .filter_map(|(wait, rest)| {
                Some((wait.parse().ok()?, rest)).filter(|_| rest.starts_with("n+"))
            })
            .collect()
    }

    fn story(trace: &str) -> String {
        Vec::from_iter(packets(trace).into_iter().map(|it| it.1)).join(", ")
    }

    /// The count under `heading` for one port, in the output of `cnuas switch ports`.
    fn count(text: &str, heading: &str, port: usize) -> Result<u64> {
        let mut lines = text.lines().skip_while(|line| !line.starts_with("PORT"));
        let start = lines.next().and_then(|line| line.find(heading));
        let cell = start.and_then(|start| {
            lines
                .nth(port)?
                .get(start..)?
                .split_whitespace()
                .next()?
                .parse()
                .ok()
        });
        cell.with_context(|| format!("no count under {heading} in:\n{text}"))
    }

    fn check_incasts(texts: &[String; 4]) -> Result<()> {
        let counts = |heading, port| {
            texts
                .iter()
                .map(|text| count(text, heading, port))
                .collect::<Result<Vec<_>>>()
        };
        let (drops, pauses, marks) = (
            counts("DROPS", 0)?,
            counts("PAUSES", 1)?,
            counts("MARKS", 0)?,
        );
        println!("drops {drops:?}, pauses {pauses:?}, marks {marks:?}");
        let has_drops =
            matches!(drops[..], [0, three, pfc, ecn] if three > 0 && pfc == three && ecn == three);
        let has_pauses = matches!(pauses[..], [0, 0, pfc, _] if pfc > 0);
        let has_marks = matches!(marks[..], [0, 0, 0, ecn] if ecn > 0);
        ensure!(
            has_drops && has_pauses && has_marks,
            "not as the page says:\n{}",
            texts.concat()
        );
        Ok(())
    }
}
