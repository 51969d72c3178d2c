//! Regular expressions, for `~` and `~*`. The `regex` crate matches in linear time. It agrees with PostgreSQL
//! on POSIX's extended syntax, and the few spellings on which they differ are refused.

use std::cell::RefCell;

use regex::{Regex, RegexBuilder};
use sillage_proto::{Result, excerpt};

use super::{BOOL, Builtin, Call, Shape::Padded, TEXT, builtin};
use crate::{
    Datum,
    error::{bad_value, instead},
};

/// The most memory of a compiled pattern, and of the cache of its states.
const PATTERN_BYTES: usize = 1 << 20;
/// How many compiled patterns a thread keeps, as each row of a statement brings the same few.
const KEPT: usize = 4;

thread_local! {
    static COMPILED: RefCell<Vec<(String, bool, Regex)>> = const { RefCell::new(Vec::new()) };
}

pub fn find(name: &str) -> Option<Builtin> {
    const TAKES: &[super::Shape] = &[Padded { or_bytes: false }, TEXT];
    Some(match name {
        "text ~" => builtin(TAKES, BOOL, |c| is_match(c, false)).comparing_text(),
        "text ~*" => builtin(TAKES, BOOL, |c| is_match(c, true)).comparing_text(),
        _ => return None,
    })
}

fn is_match(call: Call<'_>, ignores_case: bool) -> Result<Datum> {
    COMPILED.with_borrow_mut(|kept| {
        let pattern = call.text(1);
        let known = kept.iter().position(|own| own.0 == pattern && own.1 == ignores_case);
        if known.is_none() {
            kept.insert(0, (pattern.into(), ignores_case, compile(pattern, ignores_case)?));
            kept.truncate(KEPT);
        }
        Ok(kept[known.unwrap_or(0)].2.is_match(call.text(0)).into())
    })
}

/// The first spelling that the two would read differently.
fn divergence(pattern: &str) -> Option<&str> {
    let (mut characters, mut class) = (pattern.char_indices(), None);
    while let Some((at, character)) = characters.next() {
        let rest = &pattern[at..];
        let two = &rest[..rest.chars().take(2).map(char::len_utf8).sum()];
        match (character, class) {
            ('\\', _) => match characters.next() {
                Some((_, next))
                    if (next.is_alphanumeric() && !"dDsSwWnrt".contains(next))
                        || "<>".contains(next) =>
                {
                    return Some(two);
                }
                _ => {}
            },
            ('(', None) if two == "(?" && !rest.starts_with("(?:") => return Some(two),
            ('[', None) => class = Some(at + 1 + usize::from(two == "[^")),
            ('[', Some(_)) => return Some(two),
            (']', Some(first)) if at > first => class = None,
            (_, Some(_)) if ["&&", "--", "~~"].contains(&two) => return Some(two),
            _ => {}
        }
    }
    None
}

fn compile(pattern: &str, ignores_case: bool) -> Result<Regex> {
    if let Some(spelling) = divergence(pattern) {
        let what = format!("{} in a regular expression", excerpt(spelling));
        return Err(instead(what, "list the characters, as in [a-z], and use \\d, \\s or \\w"));
    }
    let mut builder = RegexBuilder::new(pattern);
    builder.dot_matches_new_line(true).case_insensitive(ignores_case);
    builder.size_limit(PATTERN_BYTES).dfa_size_limit(PATTERN_BYTES).build().map_err(|error| {
        let why = error.to_string();
        let why = why.lines().last().unwrap_or_default().trim_start_matches("error: ");
        bad_value(
            "2201B",
            format!("{} is no regular expression: {why}; correct it", excerpt(pattern)),
        )
    })
}
