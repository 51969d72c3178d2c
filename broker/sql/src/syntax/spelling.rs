//! Rewrites the text of a statement before it is stored or sent to the leader. That text is later
//! parsed as a script, perhaps by an older release, so it must have only one reading. AS is put
//! before an alias that is a keyword, and what the PostgreSQL reading has decided is written out.

use std::ops::Range;

use sillage_proto::Result;

use super::{
    aliases::{ALIAS_NOTES, AliasNote},
    cursor::Cursor,
};

/// Turns the notes that [`super::aliases`] has left into edits and findings.
pub fn take_alias_notes(cursor: &mut Cursor) {
    for (token, note) in ALIAS_NOTES.take() {
        let start = cursor.spans[token].start;
        match note {
            AliasNote::Taken => cursor.notes.edits.push((start..start, "AS ".into())),
            AliasNote::Doubtful => cursor.notes.doubted = Some(start),
            AliasNote::Divergent => {
                let alias = &cursor.parser.token_at(token).token;
                let what = format!("{alias} as an alias with no AS");
                cursor.note_divergence(token, &what, "write AS and the alias in double quotes");
            }
        }
    }
}

/// The text of `span` with the edits applied, apart from the first `known`. `None` if none applies.
pub fn respelled(cursor: &Cursor, span: Range<usize>, known: usize) -> Option<String> {
    let mut edits = Vec::from_iter(&cursor.notes.edits[known..]);
    edits.retain(|(range, _)| span.start <= range.start && range.end <= span.end);
    edits.sort_by_key(|(range, _)| (range.start, range.end));
    // The parser backtracks, and so can meet a word twice.
    edits.dedup_by_key(|(range, _)| range.clone());
    let (mut text, mut copied) = (String::new(), span.start);
    for (range, new) in &edits {
        text.extend([&cursor.text[copied..range.start], new]);
        copied = range.end;
    }
    (!edits.is_empty()).then(|| text + &cursor.text[copied..span.end])
}

/// Runs `read`, and returns the text that it consumed, respelled.
pub fn text_of<T>(
    cursor: &mut Cursor,
    read: impl FnOnce(&mut Cursor) -> Result<T>,
) -> Result<String> {
    let (start, known) = (cursor.start(), cursor.notes.edits.len());
    read(cursor)?;
    let span = start..cursor.end().max(start);
    Ok(respelled(cursor, span.clone(), known).unwrap_or_else(|| cursor.text[span].to_owned()))
}
