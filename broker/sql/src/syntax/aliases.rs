//! Decides whether a word with no AS before it is an alias. T-SQL needs no semicolons, so it
//! reserves the words that start statements, while PostgreSQL accepts most of those as aliases.
//!
//! The token after such a word usually decides: in `FROM t call WHERE`, WHERE can follow an alias
//! but cannot continue a CALL. If the next token fits both, the word is not taken as an alias, and
//! the grammar's `end_statement` notes the ambiguity.

use std::cell::RefCell;

use sqlparser::{
    keywords::{Keyword, RESERVED_FOR_COLUMN_ALIAS, RESERVED_FOR_TABLE_ALIAS},
    parser::Parser,
    tokenizer::{Token, Word},
};

/// The keywords that end a statement even with no semicolon before them.
pub const STATEMENT_WORDS: &[Keyword] = {
    use Keyword::*;
    &[
        ALTER, BEGIN, CALL, COMMIT, COPY, CREATE, DECLARE, DELETE, DENY, DROP, ELSE, END, EXEC,
        EXECUTE, GRANT, IF, INSERT, MERGE, OPTION, OUTPUT, PRINT, RAISERROR, RETURN, RETURNING,
        REVOKE, ROLLBACK, SELECT, SET, SHOW, THROW, TRUNCATE, UPDATE, USE, WHILE, WITH,
    ]
};

/// The words that can follow any alias.
const CLAUSES: &str = "except fetch for from group having intersect into limit offset on order \
                       returning union where window";
/// The words that can also follow the alias of a table.
const JOINS: &str = "cross full inner join left natural right using";
/// With `CLAUSES` and `JOINS`, the words that PostgreSQL does not accept as a table's alias.
const RESERVED: &str = "all analyse analyze and any array as asc asymmetric authorization binary \
    both case cast check collate collation column concurrently constraint create current_catalog \
    current_date current_role current_schema current_time current_timestamp current_user default \
    deferrable desc distinct do else end false foreign freeze grant ilike in initially is isnull \
    lateral leading like localtime localtimestamp not notnull null only or outer overlaps placing \
    primary references select session_user similar some symmetric table tablesample then to \
    trailing true unique user variadic verbose when with";

/// What an alias would name.
#[derive(Clone, Copy, PartialEq)]
pub enum AliasOf {
    Column,
    Table,
}

/// What was decided about a contested word in the position of an alias.
#[derive(Clone, Copy, PartialEq)]
pub enum AliasNote {
    /// Taken as an alias, though it could start something else.
    Taken,
    /// Taken as an alias, which PostgreSQL would not do.
    Divergent,
    /// Not taken as an alias, though it could be one.
    Doubtful,
}

thread_local! {
    /// The notes so far, each with the index of its token. They are thread-local because sqlparser
    /// gives a dialect no other way to report to its caller.
    pub static ALIAS_NOTES: RefCell<Vec<(usize, AliasNote)>> = const { RefCell::new(Vec::new()) };
}

/// Whether `word` is unquoted, and one of the space-separated `words`.
pub fn is_among(word: &Word, words: &str) -> bool {
    word.quote_style.is_none() && words.split(' ').any(|one| one.eq_ignore_ascii_case(&word.value))
}

pub fn is_reserved(word: &Word) -> bool {
    word.quote_style.is_none() && is_reserved_text(&word.value)
}

/// A name as PostgreSQL prints it: in quotes, unless it reads the same without them.
pub fn quote_ident(name: &str) -> String {
    let is_plain =
        |(n, c): (usize, char)| c.is_ascii_lowercase() || c == '_' || (n > 0 && c.is_ascii_digit());
    match !name.is_empty() && name.char_indices().all(is_plain) && !is_reserved_text(name) {
        true => name.into(),
        false => format!("\"{}\"", name.replace('"', "\"\"")),
    }
}

pub fn is_reserved_text(text: &str) -> bool {
    [CLAUSES, JOINS, RESERVED]
        .iter()
        .flat_map(|words| words.split(' '))
        .any(|one| one.eq_ignore_ascii_case(text))
}

/// Whether the token with index `at` is an alias. Leaves a note if the word is contested.
pub fn is_alias(parser: &Parser, at: usize, place: AliasOf) -> bool {
    let Token::Word(word) = &parser.token_at(at).token else { return false };
    let record = |note| ALIAS_NOTES.with_borrow_mut(|notes| notes.push((at, note)));
    let (is_barred, contested) = match place {
        AliasOf::Column => (
            is_among(word, CLAUSES) || is_among(word, "create grant with"),
            RESERVED_FOR_COLUMN_ALIAS,
        ),
        AliasOf::Table => (is_reserved(word), RESERVED_FOR_TABLE_ALIAS),
    };
    if ![STATEMENT_WORDS, contested].iter().any(|words| words.contains(&word.keyword))
        && !is_among(word, CLAUSES)
    {
        // In PostgreSQL these are a subscript, an operator and a test.
        let goes_on = word.quote_style == Some('[')
            || (word.quote_style.is_none() && word.value.starts_with(['#', '@']))
            || is_among(word, "isnull");
        if is_barred || (goes_on && place == AliasOf::Column) {
            record(AliasNote::Divergent);
        }
        return true;
    }
    let next = &parser.token_at(at + 1).token;
    let is_last = matches!(next, Token::EOF | Token::SemiColon);
    let starts_statement = match next {
        Token::Word(next) => word.keyword == Keyword::DELETE && is_among(next, "from"),
        _ => is_last && is_among(word, "begin commit end return rollback"),
    };
    if is_barred || (starts_statement && !is_last && place == AliasOf::Table) {
        return false;
    }
    let is_taken = !starts_statement && (is_last || follows_alias(parser, at + 1, place));
    if is_taken || starts_statement {
        record(if is_taken { AliasNote::Taken } else { AliasNote::Doubtful });
    }
    is_taken
}

fn follows_alias(parser: &Parser, at: usize, place: AliasOf) -> bool {
    let token = |n: usize| &parser.token_at(at + n).token;
    match token(0) {
        Token::Comma | Token::RParen => true,
        Token::Word(word) if is_among(word, CLAUSES) => true,
        _ if place == AliasOf::Column => false,
        // Before a parenthesis, `left` and `right` are functions, while WITH starts a table hint.
        Token::Word(word) if *token(1) == Token::LParen => is_among(word, "with join using"),
        Token::Word(word) => is_among(word, JOINS),
        // The alias's list of columns. No statement takes a bare name in parentheses.
        Token::LParen => {
            matches!(token(1), Token::Word(word)
                if !is_reserved(word) && !word.value.starts_with('@'))
                && matches!(token(2), Token::Comma | Token::RParen)
        }
        _ => false,
    }
}
