//! The options of a COPY, with PostgreSQL's defaults. An option that is not implemented is refused
//! rather than ignored.

use sillage_frontend::Copying;
use sillage_proto::{Error, Result, excerpt, v1::Column};

use crate::{error::unsupported, value::is_utf8_name};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Text,
    Csv,
    Binary,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Header {
    Absent,
    Present,
    /// The header must name the columns, in order.
    Matched,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    In,
    Out,
}

pub struct Options {
    pub layout: Layout,
    pub header: Header,
    pub delimiter: u8,
    pub null: Vec<u8>,
    pub quote: u8,
    /// `None` if a quote is escaped by doubling it.
    pub escape: Option<u8>,
    /// The positions of the columns where the NULL text is NULL even in quotes.
    pub force_null: Vec<usize>,
    /// The positions of the columns where the NULL text is ordinary text even without quotes.
    pub force_not_null: Vec<usize>,
    /// The positions of the columns whose every value is written in quotes.
    pub force_quote: Vec<usize>,
}

impl Options {
    pub fn new(copy: &Copying, direction: Direction) -> Result<Options> {
        let format = copy.options.iter().find(|(name, _)| name == "format");
        let format = format.map(|(_, value)| value.as_deref().unwrap_or("").to_ascii_lowercase());
        let (layout, delimiter, null) = match format.as_deref() {
            None | Some("text") => (Layout::Text, b'\t', "\\N"),
            Some("csv") => (Layout::Csv, b',', ""),
            Some("binary") => (Layout::Binary, b'\t', ""),
            Some(_) => return Err(Error::invalid("COPY's FORMAT must be text, csv or binary")),
        };
        let mut options = Options {
            layout,
            header: Header::Absent,
            delimiter,
            null: null.into(),
            quote: b'"',
            escape: None,
            force_null: Vec::new(),
            force_not_null: Vec::new(),
            force_quote: Vec::new(),
        };
        for (index, (name, value)) in copy.options.iter().enumerate() {
            if copy.options[..index].iter().any(|(earlier, _)| earlier == name) {
                return Err(Error::invalid(format!("COPY has the option {} twice", excerpt(name))));
            }
            match (name.as_str(), direction) {
                ("force_quote", Direction::In) => {
                    return Err(Error::invalid("FORCE_QUOTE goes with COPY TO; leave it out"));
                }
                ("force_null" | "force_not_null", Direction::Out) => {
                    return Err(Error::invalid(format!(
                        "{} goes with COPY FROM; leave it out",
                        name.to_uppercase()
                    )));
                }
                _ => {}
            }
            options.set(name, value.as_deref(), &copy.columns)?;
        }
        options.escape = options.escape.filter(|&escape| escape != options.quote);
        if (options.header, direction) == (Header::Matched, Direction::Out) {
            return Err(Error::invalid("HEADER match goes with COPY FROM; write HEADER"));
        }
        options.check()?;
        Ok(options)
    }

    fn set(&mut self, name: &str, value: Option<&str>, columns: &[Column]) -> Result<()> {
        let must = |what| Error::invalid(format!("COPY's {} must {what}", name.to_uppercase()));
        let text = || value.ok_or_else(|| must("have a value"));
        let byte = || match text()?.as_bytes() {
            &[byte] if !b"\r\n".contains(&byte) => Ok(byte),
            _ => Err(must("be one ASCII character, and not a line end")),
        };
        match (name, self.layout) {
            ("format", _) => {}
            ("encoding", _) if is_utf8_name(text()?) => {}
            ("encoding", _) => return Err(unsupported("COPY knows only UTF8; convert the data")),
            ("delimiter" | "null" | "header", Layout::Binary) => {
                return Err(must("go with the text or csv format"));
            }
            ("delimiter", _) => self.delimiter = byte()?,
            ("null", _) => self.null = text()?.into(),
            ("header", _) => {
                self.header = match value.unwrap_or("true").to_ascii_lowercase().as_str() {
                    "true" | "on" | "1" => Header::Present,
                    "false" | "off" | "0" => Header::Absent,
                    "match" => Header::Matched,
                    _ => return Err(must("be true, false or match")),
                }
            }
            ("quote", Layout::Csv) => self.quote = byte()?,
            ("escape", Layout::Csv) => self.escape = Some(byte()?),
            ("force_null", Layout::Csv) => self.force_null = places(text()?, columns)?,
            ("force_not_null", Layout::Csv) => self.force_not_null = places(text()?, columns)?,
            ("force_quote", Layout::Csv) => self.force_quote = places(text()?, columns)?,
            ("quote" | "escape" | "force_null" | "force_not_null" | "force_quote", _) => {
                return Err(must("go with the csv format"));
            }
            _ => {
                let name = excerpt(name);
                return Err(unsupported(format!("COPY does not take {name}; leave it out")));
            }
        }
        Ok(())
    }

    /// Refuses the choices that would let data be read in two ways.
    fn check(&self) -> Result<()> {
        let (csv, delimiter) = (self.layout == Layout::Csv, self.delimiter);
        let special =
            |byte: &u8| [b'\r', b'\n', delimiter].contains(byte) || (csv && *byte == self.quote);
        let problem = if csv && delimiter == self.quote {
            "COPY's DELIMITER and QUOTE must differ"
        } else if !csv && matches!(delimiter, b'\\' | b'.' | b'a'..=b'z' | b'0'..=b'9') {
            "in the text format, COPY's DELIMITER cannot be a character that escapes use"
        } else if self.null.iter().any(special) {
            "COPY's NULL cannot hold a line end, the delimiter or the quote"
        } else {
            return Ok(());
        };
        Err(Error::invalid(problem))
    }
}

/// The positions of the columns in a comma-separated list, or of all columns for `*`.
fn places(list: &str, columns: &[Column]) -> Result<Vec<usize>> {
    if list == "*" {
        return Ok((0..columns.len()).collect());
    }
    let place = |name: &str| {
        let alike = |column: &Column| column.name.to_lowercase() == name.to_lowercase();
        (columns.iter().position(|column| column.name == name))
            .or_else(|| columns.iter().position(alike))
            .ok_or_else(|| Error::invalid(format!("the copy has no column {}", excerpt(name))))
    };
    list.split(',').map(str::trim).map(place).collect()
}
