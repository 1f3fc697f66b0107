// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Draws the incast of `docs/lessons.md` from the simulation, into the SVG file that is its argument.

use std::error::Error;
use std::time::Duration;

use cnuas_simulation::incast::{self, Remedy};
use plotters::coord::Shift;
use plotters::prelude::*;

const RATE: u64 = 1_000_000_000;
const STEP: Duration = Duration::from_millis(1);
const STEPS: u32 = 400;
/// Colours that stay apart for readers who confuse red and green.
const COLOURS: [RGBColor; 3] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
];
const FONT: &str = "sans-serif";

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Outcome = Result<(), Box<dyn Error>>;

fn main() -> Outcome {
    let path = std::env::args_os().nth(1).ok_or("usage: plot FILE.svg")?;
    let page = SVGBackend::new(&path, (960, 500)).into_drawing_area();
    page.fill(&WHITE)?;
    let remedies = [
        (Remedy::None, "Neither"),
        (Remedy::Pfc, "PFC"),
        (Remedy::Ecn, "ECN and DCQCN"),
    ];
    for (column, (remedy, name)) in page.split_evenly((1, 3)).iter().zip(remedies) {
        draw_incast(column, remedy, name)?;
    }
    Ok(page.present()?)
}

fn draw_incast(area: &Area, remedy: Remedy, name: &str) -> Outcome {
    let mut streams = incast::start(RATE, remedy);
    let (mut queue, mut delivered) = (vec![0.0], [(); 3].map(|()| vec![0.0]));
    for _ in 0..STEPS {
        let start = streams.fabric.now();
        let rates = streams.measure(STEP);
        let seconds = (streams.fabric.now() - start).as_secs_f64();
        queue.push(incast::queue(&streams.fabric).queue_bytes as f64 / 1024.0);
        for (megabytes, rate) in delivered.iter_mut().zip(rates) {
            megabytes.push(megabytes.last().unwrap_or(&0.0) + rate * seconds / 8e6);
        }
    }
    let title = format!("{name}: {} drops", streams.drops());
    let (upper, lower) = area.titled(&title, (FONT, 20))?.split_vertically(230);
    draw_chart(
        &upper,
        "Queue (KiB)",
        300.0,
        &[queue],
        &[RGBColor(70, 70, 70)],
    )?;
    draw_chart(
        &lower,
        "Delivered by each sender (MB)",
        30.0,
        &delivered,
        &COLOURS,
    )
}

fn draw_chart(
    area: &Area,
    label: &str,
    top: f64,
    lines: &[Vec<f64>],
    colours: &[RGBColor],
) -> Outcome {
    let mut chart = ChartBuilder::on(area)
        .margin(12)
        .x_label_area_size(36)
        .y_label_area_size(48)
        .build_cartesian_2d(0.0..f64::from(STEPS), 0.0..top)?;
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .max_light_lines(1)
        .x_labels(5)
        .y_labels(4)
        .x_label_formatter(&|value| format!("{value:.0}"))
        .y_label_formatter(&|value| format!("{value:.0}"))
        .label_style((FONT, 14))
        .x_desc("Time (ms)")
        .y_desc(label)
        .draw()?;
    for (line, colour) in lines.iter().zip(colours) {
        let points = (0..STEPS).map(f64::from).zip(line.iter().copied());
        chart.draw_series(LineSeries::new(points, colour.stroke_width(2)))?;
    }
    Ok(())
}
