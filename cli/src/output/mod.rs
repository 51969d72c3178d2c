//! The output of commands. A result is a list of records, which goes to stdout as an aligned table
//! for people, or as JSON Lines or CSV for programs. Notes and progress go to stderr.
//!
//! Records are streamed. Only the table format holds records back, to size its columns, and only
//! until the next flush.

mod cell;
mod changes;
mod csv;
mod debezium;
mod parquet;
mod provenance;
mod results;
mod table;

use std::{
    fmt,
    io::{self, BufWriter, Stdout, Write},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serializer;

use self::table::Table;
pub use self::{
    cell::Cell,
    changes::ChangePrinter,
    debezium::DebeziumPrinter,
    parquet::{ChangeFile, ParquetOptions, ParquetPrinter},
    provenance::note_gaps,
    results::ResultPrinter,
    table::printable,
};

/// How a list of records is printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Table,
    Json,
    Csv,
}

/// What `--format` can be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum FormatName {
    /// Aligned columns, for people
    #[default]
    Table,
    /// One JSON object a line
    Json,
    /// Comma-separated values with a header
    Csv,
    /// For `changes` only: Debezium's JSON envelope
    Debezium,
    /// For `export` and `changes` only: one Parquet file
    Parquet,
}

impl FormatName {
    /// The format for records, or `None` for one that only some commands have.
    pub fn of_records(self) -> Option<Format> {
        match self {
            FormatName::Table => Some(Format::Table),
            FormatName::Json => Some(Format::Json),
            FormatName::Csv => Some(Format::Csv),
            FormatName::Debezium | FormatName::Parquet => None,
        }
    }
}

/// The options of commands that print users' rows.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct CsvOptions {
    /// In CSV, put ' before text that a spreadsheet would run as a formula
    #[arg(long)]
    spreadsheet: bool,
}

impl CsvOptions {
    /// Refuses an option that would do nothing.
    pub fn check(self, format: Format) -> anyhow::Result<CsvOptions> {
        let fits = !self.spreadsheet || format == Format::Csv;
        anyhow::ensure!(fits, "--spreadsheet is for CSV; add --format csv");
        Ok(self)
    }
}

/// Prints records that share their columns.
pub struct Printer<W: Write> {
    out: W,
    layout: Layout,
}

/// The state of one list in its format. It owns no writer, so that one writer can take several
/// lists.
enum Layout {
    Table(Table),
    Json { names: Vec<String> },
    Csv(CsvOptions),
}

impl<W: Write> Printer<W> {
    /// Starts a list with these column names.
    pub fn new(mut out: W, format: Format, csv: CsvOptions, names: &[&str]) -> io::Result<Self> {
        let layout = Layout::start(&mut out, format, csv, names)?;
        Ok(Printer { out, layout })
    }

    /// Adds a record, with a cell for each column.
    pub fn record<'a>(&mut self, cells: impl IntoIterator<Item = Cell<'a>>) -> io::Result<()> {
        self.layout.record(&mut self.out, cells)
    }

    /// Writes out every record so far, and flushes the writer.
    pub fn flush(&mut self) -> io::Result<()> {
        self.layout.flush(&mut self.out)
    }
}

impl Layout {
    fn start(
        out: &mut impl Write,
        format: Format,
        csv: CsvOptions,
        names: &[&str],
    ) -> io::Result<Layout> {
        Ok(match format {
            Format::Table => Layout::Table(Table::new(names)),
            Format::Json => Layout::Json { names: names.iter().map(|&name| name.into()).collect() },
            Format::Csv => {
                csv::write_record(out, names.iter().map(|name| Cell::Text(name)), csv)?;
                Layout::Csv(csv)
            }
        })
    }

    fn record<'a>(
        &mut self,
        out: &mut impl Write,
        cells: impl IntoIterator<Item = Cell<'a>>,
    ) -> io::Result<()> {
        match self {
            Layout::Table(table) => table.push(cells),
            Layout::Json { names } => {
                serde_json::Serializer::new(&mut *out).collect_map(names.iter().zip(cells))?;
                out.write_all(b"\n")?;
            }
            Layout::Csv(options) => csv::write_record(out, cells, *options)?,
        }
        Ok(())
    }

    fn flush(&mut self, out: &mut impl Write) -> io::Result<()> {
        if let Layout::Table(table) = self {
            table.write_page(out)?;
        }
        out.flush()
    }
}

/// Stdout, buffered for a [`Printer`].
pub fn stdout() -> BufWriter<Stdout> {
    BufWriter::with_capacity(64 << 10, io::stdout())
}

/// Prints a whole list, whose records are JSON arrays with an item for each name.
pub fn records(
    format: Format,
    names: &[&str],
    records: impl IntoIterator<Item = serde_json::Value>,
) -> io::Result<()> {
    let mut printer = Printer::new(stdout(), format, CsvOptions::default(), names)?;
    for record in records {
        printer.record(record.as_array().into_iter().flatten().map(Cell::Json))?;
    }
    printer.flush()
}

/// Like [`records`], for records that are JSON objects. It prints their fields `names`.
pub fn objects(
    format: Format,
    names: &[&str],
    objects: impl IntoIterator<Item = serde_json::Value>,
) -> io::Result<()> {
    let record =
        |object: serde_json::Value| names.iter().map(|name| object[name].clone()).collect();
    records(format, names, objects.into_iter().map(record))
}

/// Prints a message on stderr. Control characters are escaped, so it may contain users' text.
pub fn note(message: impl fmt::Display) {
    for line in message.to_string().lines() {
        // With stderr closed there is nobody left to tell.
        let _ = writeln!(io::stderr(), "{}", printable(line));
    }
}

/// A progress bar on stderr, which is hidden if stderr is not a terminal and is cleared when
/// dropped. It counts bytes if `total_bytes` is known, and otherwise rows.
pub fn progress(total_bytes: Option<u64>) -> ProgressBar {
    let (bar, template) = match total_bytes {
        Some(total) => (ProgressBar::new(total), "{wide_bar} {bytes}/{total_bytes} {eta} {msg}"),
        None => (ProgressBar::new_spinner(), "{spinner} {human_pos} rows {elapsed} {msg}"),
    };
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Like [`progress`], for work of unknown length. It ticks by itself, as the work can be silent for
/// long.
pub fn spinner(template: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    let bar = ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}

/// A time in UTC, to the microsecond. Empty if there is none.
pub fn time(time: Option<sillage_client::Timestamp>) -> String {
    let time = time.and_then(|time| jiff::Timestamp::new(time.seconds, time.nanos).ok());
    time.map(|time| format!("{time:.6}")).unwrap_or_default()
}

/// Turns an empty string into `None`, which a record shows as absent.
pub fn unless_empty(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

/// The last word of a protobuf enum value, in lower case: `leader` for `NODE_ROLE_LEADER`.
pub fn label(enum_value: &str) -> String {
    enum_value.rsplit('_').next().unwrap_or_default().to_lowercase()
}

/// A number with its noun, as `1 row` or `1,200 rows`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}

/// Whether a command ended because the reader of its output went away.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

#[cfg(test)]
mod tests;
