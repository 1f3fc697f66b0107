// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Line charts as SVG.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

/// Colours that stay apart for readers who confuse red and green (Okabe and Ito).
const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(213, 94, 0),
    RGBColor(86, 180, 233),
    RGBColor(204, 121, 167),
    RGBColor(0, 0, 0),
    RGBColor(153, 153, 153),
];
const FONT: &str = "sans-serif";
const WIDTH: u32 = 960;
const CHART_HEIGHT: u32 = 360;
const LEGEND_WIDTH: u32 = 230;

/// A chart whose axes start at zero.
pub struct Chart {
    /// The heading.
    pub title: String,
    /// The label of the horizontal axis.
    pub x_label: String,
    /// The label of the vertical axis.
    pub y_label: String,
    /// Up to [`Chart::MAX_LINES`] lines. Further ones are left out.
    pub lines: Vec<Line>,
}

/// One line of a chart.
pub struct Line {
    /// Its name in the legend.
    pub name: String,
    /// Its points, from left to right.
    pub points: Vec<(f64, f64)>,
}

impl Chart {
    /// The most lines that a reader can tell apart.
    pub const MAX_LINES: usize = COLOURS.len();

    fn draw(&self, area: &DrawingArea<SVGBackend, Shift>) -> Result<()> {
        let (area, legend) = area.split_horizontally(WIDTH - LEGEND_WIDTH);
        let points = || self.lines.iter().flat_map(|line| &line.points);
        let [right, top] = [
            points().map(|it| it.0).fold(0.0, f64::max),
            points().map(|it| it.1).fold(0.0, f64::max),
        ];
        let [right, top] = [right, 1.05 * top].map(|end| if end > 0.0 { end } else { 1.0 });
        let mut chart = ChartBuilder::on(&area)
            .caption(&self.title, (FONT, 20))
            .margin(14)
            .x_label_area_size(44)
            .y_label_area_size(64)
            .build_cartesian_2d(0.0..right, 0.0..top)?;
        let tick = |value: &f64| format!("{}", (value * 1e6).round() / 1e6);
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(RGBColor(225, 225, 225))
            .x_labels(8)
            .y_labels(6)
            .x_label_formatter(&tick)
            .y_label_formatter(&tick)
            .label_style((FONT, 16))
            .x_desc(&self.x_label)
            .y_desc(&self.y_label)
            .draw()?;
        for ((line, colour), y) in self.lines.iter().zip(COLOURS).zip((56..).step_by(24)) {
            chart.draw_series(LineSeries::new(
                line.points.iter().copied(),
                colour.stroke_width(2),
            ))?;
            legend.draw(&PathElement::new(
                [(0, y + 6), (22, y + 6)],
                colour.stroke_width(3),
            ))?;
            legend.draw(&Text::new(line.name.as_str(), (28, y), (FONT, 16)))?;
        }
        Ok(())
    }
}

/// Returns an SVG image of `charts`, one below the other.
pub fn draw(charts: &[Chart]) -> Result<String> {
    let mut svg = String::new();
    let page = SVGBackend::with_string(
        &mut svg,
        (WIDTH, CHART_HEIGHT * u32::try_from(charts.len())?),
    )
    .into_drawing_area();
    page.fill(&WHITE)?;
    for (chart, area) in charts.iter().zip(page.split_evenly((charts.len(), 1))) {
        chart.draw(&area)?;
    }
    page.present()?;
    drop(page);
    Ok(svg)
}
