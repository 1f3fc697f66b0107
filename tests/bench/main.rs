// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Measures CnuasNIC, Soft-RoCE and SoftiWARP with the same commands, in the same two guests.
//!
//! Each round gives each contender a turn, so that a change in the host's speed affects them all.
//! RoCE and InfiniBand differ by less than the host's speed varies, so those two run back to back
//! for every measure. The GPU's measures follow, in a lab of their own.

mod contender;
mod figures;
mod gpu;
mod measures;
mod plot;
mod report;

use std::path::PathBuf;
use std::{fs, io, thread};

use anyhow::{ensure, Context, Result};
use clap::{value_parser, Parser};
use cnuas_tests::suite::application_packages;
use cnuas_tests::{built, Lab};
use serde_json::{json, Value};

use contender::Contender;
use figures::Figures;
use gpu::{Comparison, OpenBlas};
use measures::Measure;

/// Measures CnuasNIC and CnuasGPU against their peers, and writes tables and JSON.
#[derive(Parser)]
struct Options {
    /// Run only the measures with one of these words in their name; `gpu` picks the GPU's
    only: Vec<String>,
    /// How many times to run each measure
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u8).range(1..))]
    rounds: u8,
    /// Leave out Soft-RoCE and SoftiWARP
    #[arg(long)]
    no_peers: bool,
    /// Measure more sizes of message, keep each peer on both its links, and draw the plots
    #[arg(long)]
    plots: bool,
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
            let is_outdone = figures.is_on_its_worse_link(&measure.name, contender);
            if (options.no_peers && contender.is_peer()) || (is_outdone && !options.plots) {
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

/// Starts two guests with the test programs, these options, and those of the command line.
fn lab_with(words: &[&str], options: &Options) -> Result<Lab> {
    let share = built("tests/share");
    let mut all = vec!["--share", share.to_str().context("the path is not UTF-8")?];
    // Do not clear new pages, which would nearly halve Soft-RoCE's bandwidth.
    all.extend(["--kernel-arguments", "init_on_alloc=0"]);
    all.extend(words);
    all.extend(options.lab.iter().map(String::as_str));
    Lab::up(2, &all)
}

fn conditions(lab: &Lab, options: &Options) -> Result<Value> {
    let labs = lab.host().list("lab list")?;
    let processors = fs::read_to_string("/proc/cpuinfo")?;
    let model = processors.lines().find(|it| it.starts_with("model name"));
    Ok(json!({
        "rounds": options.rounds,
        "accel": labs.first().and_then(|lab| lab.get("accel")),
        "lab_options": options.lab,
        "cores": thread::available_parallelism()?,
        "processor": model.and_then(|line| Some(line.split_once(": ")?.1)),
    }))
}

fn compare_adapters(measures: &[Measure], options: &Options) -> Result<()> {
    let lab = lab_with(
        &["--virtio-link", "--packages", &application_packages()],
        options,
    )?;
    let figures = lab.watch(|lab| measure(lab, measures, options))?;

    let conditions = conditions(&lab, options)?;
    println!("Medians, with {conditions}:");
    report::table(&figures, io::stdout())?;
    report::table(
        &figures,
        fs::File::create(options.output.join("table.txt"))?,
    )?;
    let json = report::json(&figures, conditions);
    fs::write(options.output.join("figures.json"), format!("{json:#}\n"))?;
    if options.plots {
        plot::draw_all(&figures, &options.output)?;
    }
    Ok(())
}

/// The GPU has a lab of its own, so that it cannot affect the adapter's figures.
fn compare_gpu(comparisons: &[&'static Comparison], options: &Options) -> Result<()> {
    let openblas = OpenBlas::fetch()?;
    let lab = lab_with(
        &["--gpus", "1", "--packages", &application_packages()],
        options,
    )?;
    let outcomes = lab.watch(|lab| gpu::measure(lab, &openblas, comparisons, options.rounds))?;

    let mut conditions = conditions(&lab, options)?;
    let fields = conditions.as_object_mut().context("they are no object")?;
    fields.insert("openblas_kernel".into(), openblas.kernel()?.into());
    println!("The GPU's medians, with {conditions}:");
    gpu::table(&outcomes, io::stdout())?;
    gpu::table(&outcomes, fs::File::create(options.output.join("gpu.txt"))?)?;
    let json = gpu::json(&outcomes, conditions);
    Ok(fs::write(
        options.output.join("gpu.json"),
        format!("{json:#}\n"),
    )?)
}

fn main() -> Result<()> {
    let options = Options::parse();
    let is_wanted =
        |name: &str| options.only.is_empty() || options.only.iter().any(|word| name.contains(word));
    let mut measures = measures::all(options.plots);
    measures.retain(|measure| is_wanted(&measure.name));
    let comparisons: Vec<_> = gpu::ALL.iter().filter(|it| is_wanted(it.name)).collect();
    ensure!(
        !(measures.is_empty() && comparisons.is_empty()),
        "no measure has such a name"
    );
    fs::create_dir_all(&options.output)?;
    if !measures.is_empty() {
        compare_adapters(&measures, &options)?;
    }
    if !comparisons.is_empty() {
        compare_gpu(&comparisons, &options)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_contender_has_one_turn_and_the_layers_go_first_by_turns() {
        let measures = measures::all(false);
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
