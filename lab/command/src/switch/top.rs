// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `switch top`: a live table of the ports, and graphs of the one that is selected.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::{ensure, Result};
use cnuas_lab::{CancelToken, Switch};
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Axis, Block, Chart, Dataset, GraphType, Row, Table, TableState};
use ratatui::{symbols, DefaultTerminal, Frame};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::rates::{in_units, PortHistory, Sample, SPAN};
use crate::interrupt;
use crate::listing::word;

const INTERVAL: Duration = Duration::from_millis(500);

pub(super) fn run(switch: &Switch) -> Result<()> {
    ensure!(
        io::stdout().is_terminal(),
        "top needs a terminal; a script can use `cnuas switch ports --json`"
    );
    let view = TopView::new(switch.status()?.name);
    // Let SIGHUP end the process: `event::poll` never returns once the terminal has gone.
    let cancel = interrupt::catch_only(&[SIGINT, SIGTERM])?;
    let result = ratatui::try_init().map_err(Into::into);
    let result = result.and_then(|terminal| watch(switch, view, terminal, &cancel));
    // This fails only if the terminal has gone.
    let _ = ratatui::try_restore();
    result
}

fn watch(
    switch: &Switch,
    mut view: TopView,
    mut terminal: DefaultTerminal,
    cancel: &CancelToken,
) -> Result<()> {
    let start = Instant::now();
    let mut due = start;
    while cancel.check().is_ok() {
        if Instant::now() >= due {
            let ports = switch.ports()?;
            view.ports.resize_with(ports.len(), PortHistory::default);
            for (history, port) in view.ports.iter_mut().zip(&ports) {
                history.record(port, start.elapsed());
                history.peer = switch.plugged_in(port.port).or(port.target.clone());
            }
            due = Instant::now() + INTERVAL;
        }
        terminal.draw(|frame| view.draw(frame))?;
        if !event::poll(due.saturating_duration_since(Instant::now()))? {
            continue;
        }
        if let Event::Key(key) = event::read()? {
            match key.code {
                KeyCode::Up | KeyCode::Char('k') => view.table.select_previous(),
                KeyCode::Down | KeyCode::Char('j') => view.table.select_next(),
                KeyCode::Esc | KeyCode::Char('q' | 'Q') => break,
                KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => break,
                _ => {}
            }
        }
    }
    Ok(())
}

struct TopView {
    name: String,
    ports: Vec<PortHistory>,
    table: TableState,
}

/// One line of a graph.
type Curve = (&'static str, Color, fn(&Sample) -> f64);

impl TopView {
    fn new(name: String) -> Self {
        let (ports, table) = (Vec::new(), TableState::new().with_selected(0));
        Self { name, ports, table }
    }

    fn draw(&mut self, frame: &mut Frame) {
        let rows = u16::try_from(self.ports.len() + 1).unwrap_or(u16::MAX);
        let heights = [
            Constraint::Length(1),
            Constraint::Length(rows.min(frame.area().height / 2)),
            Constraint::Fill(1),
        ];
        let [title, table, graphs] = Layout::vertical(heights).areas(frame.area());
        let keys = "  ↑↓ port  q quit  (rates per second; RX enters the switch)";
        frame.render_widget(
            Line::from(vec![self.name.as_str().bold(), keys.dim()]),
            title,
        );
        frame.render_stateful_widget(port_table(&self.ports, table.width), table, &mut self.table);

        let Some(port) = self
            .table
            .selected()
            .and_then(|index| self.ports.get(index))
        else {
            return;
        };
        let [left, right] = Layout::horizontal([3, 2].map(Constraint::Fill)).areas(graphs);
        let rates: [Curve; 2] = [
            ("RX", Color::Green, |it| it.rx_bits),
            ("TX", Color::Cyan, |it| it.tx_bits),
        ];
        graph(frame, left, port, &rates, "bit/s");
        graph(
            frame,
            right,
            port,
            &[("queue", Color::Yellow, |it| it.queued)],
            "B",
        );
    }
}

fn port_table(ports: &[PortHistory], width: u16) -> Table<'static> {
    let columns = [
        ("PORT", 4),
        ("PEER", 10),
        ("LINK", 7),
        ("RX BITS", 7),
        ("TX BITS", 7),
        ("QUEUE", 7),
        ("PAUSES", 7),
        ("MARKS", 7),
        ("DROPS", 7),
    ];
    let trend_width = width.saturating_sub(columns.iter().map(|(_, width)| width + 1).sum());
    // One scale for all, so that ports can be compared.
    let busier = |sample: &Sample| sample.rx_bits.max(sample.tx_bits);
    let peak = ports
        .iter()
        .map(|port| port.peak(busier))
        .fold(0.0, f64::max);
    let rows = ports.iter().map(|port| {
        let now = port.latest();
        let names = [word(port.port), word(&port.peer), port.link.clone()];
        let figures = [
            now.rx_bits,
            now.tx_bits,
            now.queued,
            now.pauses,
            now.marks,
            now.drops,
        ];
        let recent = port.samples.iter().rev().take(trend_width.into());
        let trend = recent
            .rev()
            .map(|sample| bar(busier(sample), peak))
            .collect();
        let figures = figures.map(|figure| in_units(figure, "").replace(' ', ""));
        let row = Row::new(names.into_iter().chain(figures).chain([trend]));
        match port.link.as_str() {
            "down" => row.dim(),
            _ if now.drops > 0.0 => row.red(),
            _ => row,
        }
    });
    let headings = columns
        .map(|(heading, _)| heading)
        .into_iter()
        .chain(["TREND"]);
    let widths = columns.map(|(_, width)| Constraint::Length(width));
    Table::new(rows, widths.into_iter().chain([Constraint::Fill(1)]))
        .header(Row::new(headings).bold())
        .row_highlight_style(Style::new().reversed())
}

/// The block character that shows `value`, rounded up, on a scale where a full block is `peak`.
fn bar(value: f64, peak: f64) -> char {
    let mut bars = (0..).zip(" ▁▂▃▄▅▆▇".chars());
    let fits = bars.find(|&(eighths, _)| value <= peak * f64::from(eighths) / 8.0);
    fits.map_or('█', |(_, bar)| bar)
}

fn graph(frame: &mut Frame, area: Rect, port: &PortHistory, curves: &[Curve], unit: &str) {
    let now = port.latest().time;
    let points = |&(.., value): &Curve| -> Vec<_> {
        let point = |sample: &Sample| (-(now - sample.time).as_secs_f64(), value(sample));
        port.samples.iter().map(point).collect()
    };
    let points: Vec<_> = curves.iter().map(points).collect();
    let datasets = curves.iter().zip(&points).map(|(&(_, colour, _), points)| {
        let line = Dataset::default().graph_type(GraphType::Line);
        line.marker(symbols::Marker::Braille)
            .fg(colour)
            .data(points)
    });
    let top = curves
        .iter()
        .map(|&(.., value)| port.peak(value))
        .fold(1000.0, f64::max);
    let legend = curves
        .iter()
        .map(|&(name, colour, _)| format!("{name} ").fg(colour));
    let title: Line = [Span::from(format!(" port {}: ", port.port))]
        .into_iter()
        .chain(legend)
        .collect();
    let ages = [format!("-{} s", SPAN.as_secs()), "now".into()];
    let chart = Chart::new(datasets.collect())
        .block(Block::bordered().title(title))
        .x_axis(
            Axis::default()
                .bounds([-SPAN.as_secs_f64(), 0.0])
                .labels(ages),
        )
        .y_axis(
            Axis::default()
                .bounds([0.0, top])
                .labels([0.0, top].map(|it| in_units(it, unit))),
        );
    frame.render_widget(chart, area);
}

#[cfg(test)]
mod tests {
    use ratatui::backend::TestBackend;
    use ratatui::Terminal;

    use super::*;

    /// Port 0 is idle, and port 1 receives more each second, up to 1 Gbit/s.
    fn view() -> TopView {
        let mut view = TopView::new("rack1".into());
        for (number, step) in [(0, 0), (1, 125_000_000 / 8)] {
            let mut port = PortHistory::default();
            (port.port, port.link) = (number, "up".into());
            port.peer = (number == 1).then(|| "vm-b".into());
            for second in 0..=8 {
                let bytes = step * second * (second + 1) / 2;
                let drops = second * u64::from(number) * 3;
                port.add(
                    Duration::from_secs(second),
                    [bytes, 0, 0, 0, drops],
                    step / 100,
                );
            }
            view.ports.push(port);
        }
        view
    }

    /// The screen, with one space between words.
    fn screen(view: &mut TopView, width: u16, height: u16) -> String {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| view.draw(frame)).unwrap();
        let text = terminal.backend().to_string();
        text.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn the_table_has_every_port_and_the_graphs_follow_the_selection() {
        let mut view = view();
        let idle = screen(&mut view, 90, 24);
        for text in [
            "0 - up 0 0 0 0 0 0",
            "1 vm-b up 1.00G 0 156.25k 0 0 3 ▁▂▃▄▅▆▇█",
            "port 0: RX TX",
        ] {
            assert!(idle.contains(text), "{text} in {idle}");
        }
        // The selection stops at the last port.
        (0..5).for_each(|_| view.table.select_next());
        let busy = screen(&mut view, 90, 24);
        for text in ["port 1: RX TX", "1.00 Gbit/s", "port 1: queue", "156.25 kB"] {
            assert!(busy.contains(text), "{text} in {busy}");
        }
    }

    #[test]
    fn a_window_may_have_any_size() {
        for (width, height) in [(1, 1), (3, 40), (20, 5), (80, 2), (200, 60)] {
            let shows_name = screen(&mut view(), width, height).contains("rack1");
            assert_eq!(shows_name, width >= 5, "{width} by {height}");
        }
    }
}
