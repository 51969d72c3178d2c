//! The options that describe a file. Error messages name these options by their flags, so the flags
//! are defined here too. For an option that is left out, the file's contents decide; if they
//! cannot, an error asks for the option.

use clap::ValueEnum;
use encoding_rs::Encoding;

/// How to read a file.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Reading the file")]
pub struct Options {
    /// The kind of file [default: from its name and its first line]
    #[arg(long, value_name = "KIND")]
    pub input_format: Option<InputFormat>,
    /// The encoding of a file with no byte-order mark, such as windows-1252 [default: utf-8]
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    pub encoding: Option<&'static Encoding>,
    /// What separates fields: one character, or "tab" [default: comma, semicolon, tab or bar]
    #[arg(long, value_name = "CHAR", value_parser = parse_delimiter)]
    pub delimiter: Option<u8>,
    /// Read quotes as ordinary characters
    #[arg(long)]
    pub no_quotes: bool,
    /// What backslashes are [default: escapes if the file shows that a database wrote it]
    #[arg(long, value_name = "WHAT")]
    pub backslashes: Option<Backslashes>,
    /// Keep the spaces around unquoted text
    #[arg(long)]
    pub keep_spaces: bool,
    /// Pass over this many lines at the top, such as a title [default: as the file shows]
    #[arg(long, value_name = "LINES")]
    pub skip: Option<u64>,
    /// Pass over the rows that start after this line, such as totals
    #[arg(long, value_name = "LINE")]
    pub last_line: Option<u64>,
    /// Names for the file's columns, in place of those in its header
    #[arg(long, value_name = "COL,...", value_delimiter = ',')]
    pub columns: Vec<String>,
    /// The first line is a row; the columns are those of --columns, or else the table's in order
    #[arg(long)]
    pub no_header: bool,
    /// Columns of the file to leave out
    #[arg(long, value_name = "COL,...", value_delimiter = ',')]
    pub ignore: Vec<String>,
    /// A word that means NULL; repeat it for several [default: '' and NULL, or \N in a file that has it]
    #[arg(long = "null", value_name = "WORD", allow_hyphen_values = true)]
    pub nulls: Vec<String>,
    /// The decimal mark of numbers; the other mark, or a space, may then group thousands [default: as the file shows]
    #[arg(long, value_name = "MARK")]
    pub decimal_mark: Option<DecimalMark>,
    /// How to read a date such as 01/02/2020 [default: as the file shows]
    #[arg(long, value_name = "ORDER")]
    pub date_order: Option<DateOrder>,
    /// What to do with a row whose fields are all empty
    #[arg(long, value_name = "WHAT")]
    pub empty_rows: Option<EmptyRows>,
}

/// The kind of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum InputFormat {
    /// Fields with a separator, under a header
    Csv,
    /// The same, separated by tabs
    Tsv,
    /// JSON objects, one after another or in an array
    #[value(alias = "json", alias = "ndjson")]
    Jsonl,
}

/// What the backslashes of delimited text are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Backslashes {
    /// Escapes, as in PostgreSQL's COPY and MySQL's OUTFILE
    Escape,
    /// Ordinary characters, in \N too
    Text,
}

/// What parts the whole of a number from its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum DecimalMark {
    /// 1,234.5
    #[value(alias = ".")]
    Point,
    /// 1.234,5
    #[value(alias = ",")]
    Comma,
}

/// The order of the day and the month in a date that ends with its year.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum DateOrder {
    /// Day first: 31/01/2020
    Dmy,
    /// Month first: 1/31/2020
    Mdy,
}

/// What a row with no values is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum EmptyRows {
    /// Load it as a row of NULLs
    Keep,
    /// Pass over it
    Skip,
}

/// Parses the value of an `--encoding` option.
pub fn parse_encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("name an encoding such as utf-8, utf-16le, windows-1252, latin1, shift_jis or gbk")
}

fn parse_delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !matches!(byte, b'"' | b'\r' | b'\n') => Ok(byte),
        _ => Err("give one ASCII character other than a quote, or the word tab"),
    }
}
