//! Writes CSV that `import` reads back as the same rows. NULL is an empty field, and any text that
//! a reader could take for NULL, or could trim or split, is quoted. The `csv` crate is not used
//! because it cannot write both `""` and an unquoted empty field.

use std::io::{self, Write};

use super::{Cell, CsvOptions};

pub(super) fn write_record<'a>(
    out: &mut impl Write,
    cells: impl IntoIterator<Item = Cell<'a>>,
    options: CsvOptions,
) -> io::Result<()> {
    for (index, cell) in cells.into_iter().enumerate() {
        if index > 0 {
            out.write_all(b",")?;
        }
        match cell.text() {
            None => {}
            Some(text) if options.spreadsheet && is_formula(&text) => quoted(out, "'", &text)?,
            Some(text) if needs_quotes(&text) => quoted(out, "", &text)?,
            Some(text) => out.write_all(text.as_bytes())?,
        }
    }
    out.write_all(b"\n")
}

fn quoted(out: &mut impl Write, prefix: &str, text: &str) -> io::Result<()> {
    write!(out, "\"{prefix}{}\"", text.replace('"', "\"\""))
}

fn needs_quotes(text: &str) -> bool {
    let padding = |c: char| c.is_whitespace() || c == '\u{FEFF}';
    matches!(text, "" | "\\N")
        || text.eq_ignore_ascii_case("null")
        || text.starts_with(padding)
        || text.ends_with(padding)
        || text.bytes().any(|byte| matches!(byte, b'"' | b',' | b';' | b'|' | ..b' '))
}

/// Whether a spreadsheet would run `text` as a formula. A negative number starts like a formula,
/// but must stay a number.
fn is_formula(text: &str) -> bool {
    let negative_number = text.starts_with('-') && text.parse().is_ok_and(f64::is_finite);
    let marked =
        text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    marked && !negative_number
}
