//! Determines the layout of a file: JSON, or delimited text of some shape. An option overrides
//! Excel's `sep=` line, which overrides what the rows show. If two layouts fit equally well, that
//! is an error.

use std::path::Path;

use sillage_proto::v1::Table;

use super::{
    backslash, sample,
    shape::{Shape, TextFile, plain_shape},
    text::Text,
};
use crate::{InputFormat, Result};

pub enum Layout {
    Json,
    Delimited(Shape),
}

/// Determines the layout of `file`. `table` is the table to load into, if it exists already.
/// Choices that the user may not expect are added to `notes`.
pub fn layout(
    name: &Path,
    mut file: TextFile,
    table: Option<&Table>,
    notes: &mut Vec<String>,
) -> Result<Layout> {
    let options = file.options;
    let (mut text, declared) = file.open()?;
    let extension = name.extension().map(|extension| extension.to_ascii_lowercase());
    let extension = extension.as_ref().and_then(|extension| extension.to_str());
    let json = match options.input_format {
        Some(format) => format == InputFormat::Jsonl,
        None if options.delimiter.is_some() => false,
        None => matches!(extension, Some("json" | "jsonl" | "ndjson")) || starts_json(&mut text)?,
    };
    if json {
        return Ok(Layout::Json);
    }
    let tab = (options.input_format == Some(InputFormat::Tsv)).then_some(b'\t');
    let given = options.delimiter.or(tab).or(declared);
    let named_tsv = matches!(extension, Some("tsv" | "tab"));
    let may_escape = backslash::may_escape(file)?;
    let (delimiter, title) = sample::find_table(file, given, named_tsv, may_escape, table)?;
    if let Some(title) = title {
        file.skip = title.header_line - 1;
        notes.push(title.note());
    }
    let shape = match may_escape {
        true => backslash::shape(file, delimiter, notes)?,
        false => plain_shape(file, delimiter)?,
    };
    Ok(Layout::Delimited(shape))
}

/// Whether the text starts like JSON. A bracket alone is not enough, as `[id],[name]` is a header.
fn starts_json(text: &mut Text) -> Result<bool> {
    text.skip_while(|byte| byte.is_ascii_whitespace())?;
    let array = text.eat(b'[')?;
    let next = text.skip_while(|byte| byte.is_ascii_whitespace())?;
    Ok(next == Some(b'{') || (array && matches!(next, Some(b']' | b'['))))
}
