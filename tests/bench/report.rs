//! The table of results: for each measure, each system's median and range over its runs, and the
//! ratio of Sillage's median to each peer's.

use std::time::Duration;

/// One measure of one run.
pub struct Figure {
    name: String,
    value: f64,
    decimals: usize,
    /// Whether a ratio between systems says something.
    compared: bool,
}

impl Figure {
    /// A figure that is shown without a ratio.
    pub fn detail(name: impl Into<String>, value: f64, decimals: usize) -> Figure {
        Figure { name: name.into(), value, decimals, compared: false }
    }

    pub fn rate(unit: &str, count: u64, time: Duration) -> Figure {
        let value = count as f64 / time.as_secs_f64();
        Figure { name: format!("{unit}/s"), value, decimals: 0, compared: true }
    }

    pub fn size(name: &str, value: f64) -> Figure {
        Figure { name: name.into(), value, decimals: 0, compared: true }
    }

    pub fn millis(name: &str, time: Duration) -> Figure {
        let value = time.as_secs_f64() * 1000.0;
        Figure { name: format!("{name}, ms"), value, decimals: 2, compared: true }
    }
}

/// The runs of one system. Each gives the same measures in the same order.
struct Series {
    system: String,
    runs: Vec<Vec<Figure>>,
}

impl Series {
    /// The least, the median and the greatest value of a measure.
    fn spread(&self, measure: usize) -> [f64; 3] {
        let mut values: Vec<f64> = self.runs.iter().map(|run| run[measure].value).collect();
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        [values[0], values[last / 2].midpoint(values[last.div_ceil(2)]), values[last]]
    }
}

/// The runs of all systems at one piece of work. The first system is compared with the others.
#[derive(Default)]
pub struct Table(Vec<Series>);

impl Table {
    pub fn add(&mut self, system: &str, run: Vec<Figure>) {
        match self.0.iter_mut().find(|series| series.system == system) {
            Some(series) => series.runs.push(run),
            None => self.0.push(Series { system: system.into(), runs: vec![run] }),
        }
    }

    /// Adds a run that has measured two systems.
    pub fn add_both(&mut self, systems: [&str; 2], runs: [Vec<Figure>; 2]) {
        systems.into_iter().zip(runs).for_each(|(system, run)| self.add(system, run));
    }

    /// How many times as good as the system `b` the system `a` is, if both ran.
    pub fn merit(&self, measure: usize, [a, b]: [&str; 2]) -> Option<f64> {
        let find = |system| self.0.iter().find(|series| series.system == system);
        let ratio = find(a)?.spread(measure)[1] / find(b)?.spread(measure)[1];
        Some(if self.0[0].runs[0][measure].name.ends_with("/s") { ratio } else { 1.0 / ratio })
    }

    pub fn print(&self, title: &str) {
        let [ours, peers @ ..] = &self.0[..] else { return };
        let runs = ours.runs.len();
        let corner = if runs > 1 { format!("median (range) of {runs}") } else { "one run".into() };
        let mut header = vec![corner, ours.system.clone()];
        for peer in peers {
            header.extend([peer.system.clone(), format!("{} / {}", ours.system, peer.system)]);
        }
        let mut lines = vec![header];
        for (measure, Figure { name, decimals, compared, .. }) in ours.runs[0].iter().enumerate() {
            let cell = |[least, median, greatest]: [f64; 3]| match runs {
                1 => format!("{median:.decimals$}"),
                _ => format!("{median:.decimals$} ({least:.decimals$}-{greatest:.decimals$})"),
            };
            let our = ours.spread(measure);
            let mut line = vec![name.clone(), cell(our)];
            for their in peers.iter().map(|peer| peer.spread(measure)) {
                let ratio = compared.then(|| format!("{:.2}", our[1] / their[1]));
                line.extend([cell(their), ratio.unwrap_or_default()]);
            }
            lines.push(line);
        }
        println!("\n{title}");
        print_aligned(&lines);
    }
}

pub fn print_aligned(lines: &[Vec<String>]) {
    let width = |column: usize| lines.iter().map(|line| line[column].len()).max().unwrap_or(0);
    for line in lines {
        let mut text = format!("  {:<1$}", line[0], width(0));
        for (column, cell) in line.iter().enumerate().skip(1) {
            text += &format!("   {cell:>0$}", width(column));
        }
        println!("{}", text.trim_end());
    }
}
