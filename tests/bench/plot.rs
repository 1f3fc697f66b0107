// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Plots bandwidth and latency against the size of a message.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

use crate::contender::Contender;
use crate::figures::{Figures, Unit};
use crate::measures::{send_latency, write_bandwidth, SEND_SIZES, WRITE_SIZES};

/// A colour for each contender. Readers with red-green colour blindness can tell them apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(86, 180, 233),
    RGBColor(213, 94, 0),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
];
const FONT: &str = "sans-serif";

/// Writes `bandwidth.svg` and `latency.svg`. A plot with no figures is skipped.
pub fn draw_all(figures: &Figures, folder: &Path) -> Result<()> {
    let writes = WRITE_SIZES.map(|size| (size, write_bandwidth(size)));
    let (path, title) = (folder.join("bandwidth.svg"), "ib_write_bw");
    draw(figures, &path, title, &writes, Unit::Bandwidth)?;
    let sends = SEND_SIZES.map(|size| (size, send_latency(size)));
    let (path, title) = (folder.join("latency.svg"), "ib_send_lat");
    draw(figures, &path, title, &sends, Unit::MedianLatency)
}

fn draw(
    figures: &Figures,
    path: &Path,
    title: &str,
    measures: &[(u32, String)],
    unit: Unit,
) -> Result<()> {
    let lines = Contender::ALL.map(|contender| {
        let point = |(size, name): &(u32, String)| {
            let figure = figures.row(name, unit)?.median(contender)?;
            (figure > 0.0).then_some((f64::from(*size).log2(), figure))
        };
        measures.iter().filter_map(point).collect::<Vec<_>>()
    });
    let points = || lines.iter().flatten().copied();
    let lowest = points().reduce(|a, b| (a.0.min(b.0), a.1.min(b.1)));
    let highest = points().reduce(|a, b| (a.0.max(b.0), a.1.max(b.1)));
    let Some(((left, low), (right, high))) = lowest.zip(highest) else {
        return Ok(());
    };

    let page = SVGBackend::new(path, (720, 440)).into_drawing_area();
    page.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&page)
        .caption(title, (FONT, 20))
        .margin(12)
        .x_label_area_size(40)
        .y_label_area_size(60)
        .build_cartesian_2d(left - 0.5..right + 0.5, (low / 2.0..high * 2.0).log_scale())?;
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .max_light_lines(1)
        .x_labels(9)
        .x_label_formatter(&|bits| format!("{:.0}", bits.exp2()))
        .y_label_formatter(&|figure| format!("{figure}"))
        .label_style((FONT, 14))
        .x_desc("Bytes in a message")
        .y_desc(unit.label())
        .draw()?;
    for ((line, contender), colour) in lines.into_iter().zip(Contender::ALL).zip(COLOURS) {
        if !line.is_empty() {
            let style = colour.filled().stroke_width(2);
            chart
                .draw_series(LineSeries::new(line, style).point_size(3))?
                .label(contender.name())
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .background_style(WHITE.mix(0.8))
        .label_font((FONT, 13))
        .draw()?;
    Ok(page.present()?)
}
