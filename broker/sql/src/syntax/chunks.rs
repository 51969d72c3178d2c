//! Splits text into chunks at semicolons and GO lines, so that a long script is never tokenized all
//! at once. The scan understands only what can hide a separator: quotes and comments.

use std::ops::Range;

/// The text up to the next semicolon or GO line.
pub struct Chunk {
    pub span: Range<usize>,
    /// The offset at which the next chunk starts.
    pub next: usize,
    /// Whether a GO, or the end of the text, follows the chunk.
    pub ends_batch: bool,
    /// An estimate of the chunk's tokens, which errs on the high side.
    pub tokens: usize,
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

/// The chunk that starts at `start`.
pub fn next(text: &str, start: usize) -> Chunk {
    let (bytes, mut at, mut tokens) = (text.as_bytes(), start, 0);
    while at < bytes.len() {
        let rest = &bytes[at..];
        if (at == 0 || bytes[at - 1] == b'\n')
            && let Some(length) = go_line(&text[at..])
        {
            return Chunk { span: start..at, next: at + length, ends_batch: true, tokens };
        }
        tokens += 1;
        at += match rest {
            [b';', ..] => {
                return Chunk { span: start..at + 1, next: at + 1, ends_batch: false, tokens };
            }
            [b'\'' | b'"', ..] => quoted(rest, rest[0], false),
            [b'[', ..] => quoted(rest, b']', false),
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
    Chunk { span: start..bytes.len(), next: bytes.len(), ends_batch: true, tokens }
}
