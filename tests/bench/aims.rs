//! The headline ratios beside the aims that were set for them, as a table and as a plot.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

use crate::report;

const MET: RGBColor = RGBColor(46, 125, 110);
const SHORT: RGBColor = RGBColor(214, 140, 50);

/// How many times as good as a peer Sillage is, so that more is always better.
pub struct Standing {
    pub work: String,
    pub ratio: f64,
    pub aim: f64,
}

pub fn print(standings: &[Standing]) {
    let line = |Standing { work, ratio, aim }: &Standing| {
        let verdict = if ratio >= aim { "met" } else { "short" };
        vec![work.clone(), format!("{ratio:.2}"), format!("{aim:.2}"), verdict.into()]
    };
    let header = ["times as good", "measured", "aim", ""].map(String::from).to_vec();
    println!("\nThe aims");
    report::print_aligned(&Vec::from_iter([header].into_iter().chain(standings.iter().map(line))));
}

/// A bar for each ratio, with a stroke at its aim.
pub fn plot(standings: &[Standing], path: &Path) -> Result<()> {
    let (rows, font) = (standings.len() as u32, ("sans-serif", 16));
    let area = SVGBackend::new(path, (860, 60 + 26 * rows)).into_drawing_area();
    area.fill(&WHITE)?;
    let most = standings.iter().map(|one| one.ratio.max(one.aim)).fold(1.0, f64::max);
    let mut chart = (ChartBuilder::on(&area).margin(8).margin_left(360).x_label_area_size(44))
        .build_cartesian_2d(0.0..1.1 * most, f64::from(rows)..0.0)?;
    (chart.configure_mesh().disable_y_mesh().disable_y_axis().max_light_lines(0))
        .bold_line_style(BLACK.mix(0.12))
        .label_style(font)
        .x_desc("times as good as the peer; a black stroke is the aim")
        .draw()?;
    for (row, Standing { work, ratio, aim }) in (0..).zip(standings) {
        let (top, bottom) = (f64::from(row) + 0.25, f64::from(row) + 1.0);
        let colour = if ratio >= aim { MET } else { SHORT };
        let bar = Rectangle::new([(0.0, top), (*ratio, bottom)], colour.filled());
        let stroke = PathElement::new([(*aim, top), (*aim, bottom)], BLACK.stroke_width(2));
        chart.plotting_area().draw(&bar)?;
        chart.plotting_area().draw(&stroke)?;
        let (x, y) = chart.backend_coord(&(ratio.max(*aim), top));
        area.draw(&Text::new(format!("{ratio:.2}"), (x + 6, y + 4), font))?;
        area.draw(&Text::new(work.as_str(), (8, y + 4), font))?;
    }
    Ok(area.present()?)
}
