//! Splits text into chunks at semicolons and GO lines, so that a long script is never tokenized all
//! at once. The scan understands only what can hide a separator: quotes and comments.

use std::ops::Range;

use super::{Reading, aliases::is_reserved_text};

/// The text up to the next semicolon or GO line.
pub struct Chunk {
    pub span: Range<usize>,
    /// The offset at which the next chunk starts.
    pub next: usize,
    /// Whether a GO, or the end of the text, follows the chunk.
    pub ends_batch: bool,
    /// An estimate of the chunk's tokens, which errs on the high side.
    pub tokens: usize,
    /// The offsets of the `[` that open an array or a subscript, and no name.
    pub brackets: Vec<usize>,
    /// Whether one of those is a subscript, which a script would read as an alias.
    pub has_subscript: bool,
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte >= 0x80 || b"_@#$".contains(&byte)
}

/// The length of the line at the start of `text`, if it says GO and nothing else.
fn go_line(text: &str) -> Option<usize> {
    let word = text.trim_start_matches([' ', '\t']);
    word.get(..2).filter(|word| word.eq_ignore_ascii_case("go"))?;
    let line = text.split_inclusive('\n').next()?;
    let rest = line.trim_start()[2..].trim_start_matches([' ', '\t', ';']).trim_end();
    (rest.is_empty() || rest.starts_with("--")).then_some(line.len())
}

/// The length of the quoted token at the start of `text`. A doubled `close` does not end it.
fn quoted(text: &[u8], close: u8, has_escapes: bool) -> usize {
    let mut at = 1;
    while at < text.len() {
        match text[at] {
            b'\\' if has_escapes => at += 2,
            byte if byte == close && text.get(at + 1) == Some(&close) => at += 2,
            byte if byte == close => return at + 1,
            _ => at += 1,
        }
    }
    text.len()
}

fn comment(text: &[u8]) -> usize {
    let (mut at, mut depth) = (2, 1usize);
    while depth > 0 && at < text.len() {
        (at, depth) = match text[at..] {
            [b'/', b'*', ..] => (at + 2, depth + 1),
            [b'*', b'/', ..] => (at + 2, depth - 1),
            _ => (at + 1, depth),
        };
    }
    at
}

/// The length of a `$tag$` string at the start of `text`.
fn dollar_quoted(text: &str) -> Option<usize> {
    let length = text[1..].find(|c: char| !c.is_alphanumeric() && c != '_')?;
    let tag = text.get(..length + 2).filter(|tag| tag.ends_with('$'))?;
    Some(text[tag.len()..].find(tag).map_or(text.len(), |at| at + 2 * tag.len()))
}

/// Whether a `[` that touches the end of `before` is a subscript to PostgreSQL: it follows a value or a name.
fn is_subscript(before: &str) -> bool {
    let word = last_word(before);
    let takes_name = |word: &str| {
        let others = [
            "between", "by", "delete", "exists", "index", "insert", "key", "set", "update", "use",
            "view",
        ];
        is_reserved_text(word) || others.iter().any(|own| own.eq_ignore_ascii_case(word))
    };
    before.ends_with([')', '"']) || (!word.is_empty() && !takes_name(word))
}

fn last_word(text: &str) -> &str {
    &text[text.len() - text.bytes().rev().take_while(|&byte| is_word(byte)).count()..]
}

/// The chunk that starts at `start`.
pub fn next(text: &str, start: usize, reading: Reading) -> Chunk {
    let (mut brackets, mut has_subscript) = (Vec::new(), false);
    let (bytes, mut at, mut tokens) = (text.as_bytes(), start, 0);
    while at < bytes.len() {
        let rest = &bytes[at..];
        if (at == 0 || bytes[at - 1] == b'\n')
            && let Some(length) = go_line(&text[at..])
        {
            return Chunk {
                span: start..at,
                next: at + length,
                ends_batch: true,
                tokens,
                brackets,
                has_subscript,
            };
        }
        tokens += 1;
        at += match rest {
            [b';', ..] => {
                return Chunk {
                    span: start..at + 1,
                    next: at + 1,
                    ends_batch: false,
                    tokens,
                    brackets,
                    has_subscript,
                };
            }
            [b'\'' | b'"', ..] => quoted(rest, rest[0], false),
            [b'[', after @ ..] => {
                let before = &text[start..at];
                let is_array = last_word(before.trim_ascii_end()).eq_ignore_ascii_case("array")
                    || (after.starts_with(b"]") && !after.starts_with(b"]]"));
                let is_subscript =
                    !is_array && reading == Reading::Postgres && is_subscript(before);
                has_subscript |= is_subscript;
                brackets.extend((is_array || is_subscript).then_some(at));
                if is_array || is_subscript { 1 } else { quoted(rest, b']', false) }
            }
            [b'E' | b'e', b'\'', ..] => 1 + quoted(&rest[1..], b'\'', true),
            [b'-', b'-', ..] => rest.iter().take_while(|&&byte| byte != b'\n').count(),
            [b'/', b'*', ..] => comment(rest),
            [b'$', ..] => dollar_quoted(&text[at..]).unwrap_or(1),
            _ => {
                let word = &rest[..rest.iter().take_while(|&&byte| is_word(byte)).count()];
                // A character outside ASCII that is no letter is a token of its own.
                let characters = text[at..at + word.len()].chars();
                tokens += characters.filter(|c| !c.is_ascii() && !c.is_alphabetic()).count();
                word.len().max(1)
            }
        };
    }
    Chunk {
        span: start..bytes.len(),
        next: bytes.len(),
        ends_batch: true,
        tokens,
        brackets,
        has_subscript,
    }
}
