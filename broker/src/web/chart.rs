//! Draws the console's charts as SVG. The colours are only markers for the parts of a chart: the
//! console's style sheet replaces them.

use std::collections::HashMap;

use jiff::{Timestamp, tz::Offset};
use plotters::prelude::*;
use sillage_proto::{Error, Reason, Result, v1::Sample};

const LINE: RGBColor = BLUE;
const GRID: RGBColor = GREEN;
/// The least time that a chart spans, in seconds.
const LEAST_SPAN: i64 = 120;

/// Draws one series of the samples. The URL query names the `series`, and may give `width`,
/// `height`, and the viewer's UTC `offset` in minutes.
pub fn draw(query: &str, samples: &[Sample]) -> Result<String> {
    let query: HashMap<_, _> = url::form_urlencoded::parse(query.as_bytes()).collect();
    let number =
        |name: &str, default: i32| query.get(name).and_then(|n| n.parse().ok()).unwrap_or(default);
    let (value, unit): (fn(&Sample) -> f64, _) = match query.get("series").map(|name| &**name) {
        Some("changes") => (|sample| sample.changes_per_second, ""),
        Some("lag_changes") => (|sample| sample.lag_changes as f64, ""),
        Some("lag_time") => (|sample| crate::monitor::seconds(sample.lag_time), "s"),
        _ => return Err(Error::invalid("set `series` to changes, lag_changes or lag_time")),
    };
    let size = (number("width", 480).clamp(160, 4000), number("height", 160).clamp(80, 2000));
    let offset =
        Offset::from_seconds(number("offset", 0).saturating_mul(60)).unwrap_or(Offset::UTC);
    let point = |sample: &Sample| (sample.time.unwrap_or_default().seconds, value(sample));
    let points: Vec<_> = samples.iter().map(point).collect();
    plot(&points, (size.0 as u32, size.1 as u32), offset, unit)
        .map_err(|cause| Error::new(Reason::Internal, format!("cannot draw the chart: {cause}")))
}

fn plot(
    points: &[(i64, f64)],
    size: (u32, u32),
    offset: Offset,
    unit: &str,
) -> Result<String, Box<dyn std::error::Error>> {
    let end = points.last().map_or(Timestamp::now().as_second(), |point| point.0);
    let start = points.first().map_or(end, |point| point.0).min(end - LEAST_SPAN);
    let most = points.iter().map(|point| point.1).fold(4.0, f64::max);
    let (scale, unit) = scale(most, unit);
    let top = 1.1 * most / scale;
    let clock = |minute: &f64| {
        let time = Timestamp::from_second(minute.round() as i64 * 60).unwrap_or_default();
        offset.to_datetime(time).strftime("%H:%M").to_string()
    };
    let minutes = |second: i64| second as f64 / 60.0;
    // More labels than minutes would put two in one.
    let labels = (size.0 / 90).clamp(2, ((end - start) / 60) as u32 + 1) as usize;
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        let mut chart = (ChartBuilder::on(&area).margin_top(8).margin_right(18))
            .x_label_area_size(22)
            .y_label_area_size(46)
            .build_cartesian_2d(minutes(start)..minutes(end), 0.0..top)?;
        (chart.configure_mesh().disable_x_mesh().max_light_lines(0))
            .bold_line_style(GRID)
            .axis_style(GRID)
            .label_style(("sans-serif", 14))
            .x_labels(labels)
            .y_labels(5)
            .x_label_formatter(&clock)
            .y_label_formatter(&|value| format!("{}{unit}", (value * 10.0).round() / 10.0))
            .draw()?;
        let points = points.iter().map(|&(second, value)| (minutes(second), value / scale));
        chart.draw_series(
            AreaSeries::new(points, 0.0, LINE.mix(0.15)).border_style(LINE.stroke_width(2)),
        )?;
        area.present()?;
    }
    Ok(svg)
}

/// The divisor and the unit for an axis that reaches `most`, in seconds if `unit` is "s" and
/// otherwise as a count.
fn scale(most: f64, unit: &str) -> (f64, &str) {
    let scales = match unit {
        "s" => [(86_400.0, "d"), (3600.0, "h"), (60.0, "m")],
        _ => [(1e9, "G"), (1e6, "M"), (1e3, "k")],
    };
    scales.into_iter().find(|(size, _)| most >= 2.0 * size).unwrap_or((1.0, unit))
}
