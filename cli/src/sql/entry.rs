//! Decides whether the text typed at the prompt is complete, with a rough lexer. This only picks
//! the moment to send: the node does the parsing, and a line `GO` sends the text even if a block
//! seems to be open.

/// How complete the text typed so far is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// The text has only whitespace and comments.
    Blank,
    Unfinished,
    /// The text defines a trigger, whose body continues past semicolons up to a `GO`.
    Trigger,
    Finished,
}

/// `BEGIN` followed by one of these starts a transaction, and not a block that `END` closes.
const TRANSACTION_WORDS: [&str; 9] =
    [";", "TRAN", "TRANSACTION", "WORK", "DISTRIBUTED", "ISOLATION", "READ", "DEFERRABLE", GO];
/// The token of a line that holds only `GO`. Its line break keeps it distinct from every word.
const GO: &str = "GO\n";

pub fn classify(text: &str) -> Entry {
    let Some(tokens) = tokens(text) else { return Entry::Unfinished };
    let is =
        |token: &str, words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(token));
    let (mut depth, mut trigger, mut last) = (0usize, false, "");
    for (index, &token) in tokens.iter().enumerate() {
        let next = tokens.get(index + 1).copied().unwrap_or_default();
        if token == GO {
            (depth, trigger) = (0, false);
        } else if is(token, &["CASE"]) || is(token, &["BEGIN"]) && !is(next, &TRANSACTION_WORDS) {
            depth += 1;
        } else if is(token, &["END"]) {
            depth = depth.saturating_sub(1);
        } else if is(token, &["TRIGGER"]) && is(last, &["CREATE", "ALTER", "REPLACE"]) {
            trigger = true;
        }
        last = token;
    }
    match last {
        "" => Entry::Blank,
        GO => Entry::Finished,
        _ if trigger => Entry::Trigger,
        ";" if depth == 0 => Entry::Finished,
        _ => Entry::Unfinished,
    }
}

/// The words, quoted parts and signs of a text, or `None` if it ends inside quotes or a comment.
fn tokens(text: &str) -> Option<Vec<&str>> {
    // A word includes dots and @, so that t.end and @end are not keywords.
    let in_word = |c: char| c.is_alphanumeric() || "_@#$.".contains(c);
    let (mut tokens, mut rest, mut line_start) = (Vec::new(), text, true);
    while let Some(first) = rest.chars().next() {
        let line = || rest.split('\n').next().unwrap_or_default();
        let (length, kept) = match first {
            _ if line_start && line().trim().eq_ignore_ascii_case("GO") => {
                tokens.push(GO);
                (line().len(), false)
            }
            '-' if rest.starts_with("--") => (line().len(), false),
            '/' if rest.starts_with("/*") => (comment(rest)?, false),
            '\'' | '"' => (quoted(rest, first as u8, false)?, true),
            '[' => (quoted(rest, b']', false)?, true),
            'E' | 'e' if rest[1..].starts_with('\'') => {
                (1 + quoted(&rest[1..], b'\'', true)?, true)
            }
            _ => match dollar_tag(rest) {
                Some(tag) => (rest[tag.len()..].find(tag)? + 2 * tag.len(), true),
                None if in_word(first) => (rest.find(|c| !in_word(c)).unwrap_or(rest.len()), true),
                None => (first.len_utf8(), !first.is_whitespace()),
            },
        };
        tokens.extend(kept.then(|| &rest[..length]));
        (rest, line_start) = (&rest[length..], first == '\n');
    }
    Some(tokens)
}

/// The length of the quoted part that starts `text`. A doubled `close` is part of it.
fn quoted(text: &str, close: u8, backslashes: bool) -> Option<usize> {
    let (bytes, mut index) = (text.as_bytes(), 1);
    loop {
        index += match *bytes.get(index)? {
            b'\\' if backslashes => 2,
            byte if byte != close => 1,
            _ if bytes.get(index + 1) == Some(&close) => 2,
            _ => return Some(index + 1),
        };
    }
}

/// The length of the comment that starts `text`. Comments nest.
fn comment(text: &str) -> Option<usize> {
    let (mut depth, mut index) = (1, 2);
    while depth > 0 {
        match text.as_bytes().get(index..index + 2)? {
            b"/*" => (depth, index) = (depth + 1, index + 2),
            b"*/" => (depth, index) = (depth - 1, index + 2),
            _ => index += 1,
        }
    }
    Some(index)
}

/// The `$$` or `$tag$` that starts `text`.
fn dollar_tag(text: &str) -> Option<&str> {
    let after = text.strip_prefix('$')?.trim_start_matches(|c: char| c.is_alphabetic() || c == '_');
    after.starts_with('$').then(|| &text[..=text.len() - after.len()])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn all(expected: Entry, texts: &[&str]) {
        texts.iter().for_each(|text| assert_eq!(classify(text), expected, "{text}"));
    }

    #[test]
    fn a_semicolon_or_a_go_sends() {
        all(
            Entry::Finished,
            &[
                "SELECT 'it''s', [a]]'], \"é'\", E'\\'', 'c:\\', $x$'$x$, $1; -- why's that\n",
                "SELECT __$operation, t.case, @begin /* /* ' */ */ FROM t;",
                "BEGIN;",
                "begin tran; UPDATE t SET a = CASE WHEN b THEN 1 END;",
                "IF 1 = 1 BEGIN\nBEGIN TRANSACTION; PRINT 1;\nEND;",
                "IF 1 = 1 BEGIN\r\n go \r\n",
                "CREATE TRIGGER x ON t AFTER INSERT AS PRINT 1;\nGO\nDROP TRIGGER x;",
            ],
        );
    }

    #[test]
    fn nothing_is_sent_from_inside_quotes_comments_or_blocks() {
        all(
            Entry::Unfinished,
            &[
                "SELECT 1; SELECT 2",
                "SELECT 1 -- ;",
                "SELECT 1 AS go",
                "SELECT 'a;\nGO",
                "SELECT E'\\",
                "SELECT $$a;",
                "/* /* */ ;",
                "IF 1 = 1 BEGIN PRINT CASE WHEN a THEN 1 END;",
            ],
        );
        all(
            Entry::Trigger,
            &["create or alter trigger x ON t AFTER INSERT AS BEGIN PRINT 1; END;"],
        );
        all(Entry::Blank, &["", " \n", "-- a;\n/* b */"]);
    }
}
