// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Measures CnuasNIC, Soft-RoCE and SoftiWARP with the same commands, in the same two guests.
//!
//! Each round gives each contender a turn, so that a change in the host's speed affects them all.
//! RoCE and InfiniBand differ by less than the host's speed varies, so those two run back to back
//! for every measure.

mod contender;
mod figures;
mod measures;
mod plot;
mod report;

use std::path::PathBuf;
use std::{fs, io, thread};

use anyhow::{ensure, Context, Result};
use clap::{value_parser, Parser};
use cnuas_tests::suite::application_packages;
use cnuas_tests::{built, Lab};
use serde_json::json;

use contender::Contender;
use figures::Figures;
use measures::Measure;

/// Measures CnuasNIC against its peers, and writes a table, JSON and plots.
#[derive(Parser)]
struct Options {
    /// Run only the measures with one of these words in their name
    only: Vec<String>,
    /// How many times to run each measure
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u8).range(1..))]
    rounds: u8,
    /// Leave out Soft-RoCE and SoftiWARP
    #[arg(long)]
    no_peers: bool,
    /// The folder for the results
    #[arg(long, value_name = "DIR", default_value = "build/bench")]
    output: PathBuf,
    /// More options for `cnuas lab up`
    #[arg(last = true)]
    lab: Vec<String>,
}

/// The pairs of measure and contender, in the order in which this round runs them.
fn schedule(measures: &[Measure], round: u8) -> Vec<(&Measure, Contender)> {
    let mut layers = [Contender::Roce, Contender::InfiniBand];
    layers.rotate_left(usize::from(round % 2));
    let mut turns = Vec::new();
    for measure in measures {
        turns.extend(layers.map(|layer| (measure, layer)));
        layers.reverse();
    }
    for peer in Contender::ALL.into_iter().filter(|it| it.is_peer()) {
        turns.extend(measures.iter().map(|measure| (measure, peer)));
    }
    turns.retain(|(measure, contender)| measure.contenders.contains(contender));
    turns
}

fn measure(lab: &Lab, measures: &[Measure], options: &Options) -> Result<Figures> {
    let (mut figures, mut installed) = (Figures::default(), Contender::Roce);
    for round in 1..=options.rounds {
        for (measure, contender) in schedule(measures, round) {
            if options.no_peers && contender.is_peer() {
                continue;
            }
            if contender != installed {
                contender.replace(installed, lab)?;
                installed = contender;
            }
            let turn = format!("round {round}: {}: {}", contender.name(), measure.name);
            for (unit, figure) in (measure.take)(lab, contender).context(turn.clone())? {
                eprintln!("{turn}: {figure:.2} {}", unit.label());
                figures.add(&measure.name, unit, contender, figure);
            }
        }
    }
    Ok(figures)
}

fn main() -> Result<()> {
    let options = Options::parse();
    let mut measures = measures::all();
    let is_named = |name: &str| options.only.iter().any(|word| name.contains(word));
    measures.retain(|measure| options.only.is_empty() || is_named(&measure.name));
    ensure!(!measures.is_empty(), "no measure has such a name");
    fs::create_dir_all(&options.output)?;

    let (share, packages) = (built("tests/share"), application_packages());
    let share = share.to_str().context("the path is not UTF-8")?;
    let mut words = vec!["--virtio-link", "--share", share, "--packages", &packages];
    // Do not clear new pages, which would nearly halve Soft-RoCE's bandwidth.
    words.extend(["--kernel-arguments", "init_on_alloc=0"]);
    words.extend(options.lab.iter().map(String::as_str));
    let lab = Lab::up(2, &words)?;
    let figures = lab.watch(|lab| measure(lab, &measures, &options))?;

    let labs = lab.host().list("lab list")?;
    let processors = fs::read_to_string("/proc/cpuinfo")?;
    let model = processors.lines().find(|it| it.starts_with("model name"));
    let conditions = json!({
        "rounds": options.rounds,
        "accel": labs.first().and_then(|lab| lab.get("accel")),
        "lab_options": options.lab,
        "cores": thread::available_parallelism()?,
        "processor": model.and_then(|line| Some(line.split_once(": ")?.1)),
    });
    println!("Medians, with {conditions}:");
    report::table(&figures, io::stdout())?;
    report::table(
        &figures,
        fs::File::create(options.output.join("table.txt"))?,
    )?;
    let json = report::json(&figures, conditions);
    fs::write(options.output.join("figures.json"), format!("{json:#}\n"))?;
    plot::draw_all(&figures, &options.output)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_contender_has_one_turn_and_the_layers_go_first_by_turns() {
        let measures = measures::all();
        let orders = [1, 2].map(|round| {
            let turns = schedule(&measures, round).into_iter();
            let turns = turns.filter(|(it, _)| it.name == measures::WRITE);
            turns.map(|(_, contender)| contender).collect::<Vec<_>>()
        });
        assert!(orders[0][0] != orders[1][0]);
        for mut order in orders {
            order.sort();
            assert!(order == Contender::ALL);
        }
    }
}
