//! The table format: aligned columns, printed page by page under one header. A column only ever
//! widens, so a long list settles after its first page. All text passes through [`printable`]
//! before it reaches the terminal.

use std::{
    borrow::Cow,
    io::{self, Write},
};

use unicode_width::UnicodeWidthStr;

use super::Cell;

/// A longer value is printed whole, but its column is not padded to match.
const WIDEST_COLUMN: usize = 60;

pub(super) struct Table {
    widths: Vec<usize>,
    /// The lines that have not been written yet. The first line of all is the header.
    lines: Vec<Vec<String>>,
    header_written: bool,
}

impl Table {
    pub(super) fn new(names: &[&str]) -> Table {
        let widths = vec![0; names.len()];
        let mut table = Table { widths, lines: Vec::new(), header_written: false };
        table.push(names.iter().map(|name| Cell::Text(name)));
        table
    }

    pub(super) fn push<'a>(&mut self, cells: impl IntoIterator<Item = Cell<'a>>) {
        let line = cells.into_iter().zip(&mut self.widths).map(|(cell, width)| {
            // A missing fact about the cluster is blank, unlike SQL's NULL.
            let absent = if matches!(cell, Cell::Json(_)) { "" } else { "NULL" };
            let text = printable(&cell.text().unwrap_or(absent.into())).into_owned();
            *width = text.width().min(WIDEST_COLUMN).max(*width);
            text
        });
        self.lines.push(line.collect());
    }

    pub(super) fn write_page(&mut self, out: &mut impl Write) -> io::Result<()> {
        for line in self.lines.drain(..) {
            write_line(out, &line, &self.widths)?;
            if !std::mem::replace(&mut self.header_written, true) {
                let rule = Vec::from_iter(self.widths.iter().map(|&width| "-".repeat(width)));
                write_line(out, &rule, &self.widths)?;
            }
        }
        Ok(())
    }
}

fn write_line(out: &mut impl Write, line: &[String], widths: &[usize]) -> io::Result<()> {
    let mut gap = 0;
    for (text, width) in line.iter().zip(widths) {
        if !text.is_empty() {
            write!(out, "{:gap$}{text}", "")?;
            gap = 0;
        }
        // A width in a format string must fit in 16 bits.
        gap = (gap + width.saturating_sub(text.width()) + 2).min(u16::MAX.into());
    }
    out.write_all(b"\n")
}

/// Escapes the characters that a terminal would act on: control characters, line breaks, and
/// bidirectional overrides.
pub fn printable(text: &str) -> Cow<'_, str> {
    let obeyed =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    if !text.contains(obeyed) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if obeyed(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe.into()
}
