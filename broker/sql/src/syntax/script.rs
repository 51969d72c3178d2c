//! The parser's entry points: a stream of statements, a check of a whole text, and parsers for
//! stored fragments such as a view's query.
//!
//! Only one statement is held in memory at a time. So a caller first checks a text whole, which
//! finds every syntax error and settles the [`Reading`], and then parses it again as it runs.

use sillage_memory::Lease;
use sillage_proto::{
    Result,
    name::{matches, quote},
};
use sqlparser::{
    ast::{Expr, Query},
    tokenizer::{Location, Token},
};

use super::{Kind, Name, Reading, Statement, cursor::Cursor, findings::Findings, grammar, parse};

/// A parser that yields the statements of a text one by one.
pub struct Script<'a> {
    cursor: Cursor<'a>,
}

/// A position between two statements of the PostgreSQL reading, from which parsing can resume.
#[derive(Clone, Copy)]
pub struct Mark(usize, Location);

/// The outcome of [`Script::check`], for a text that can be run.
pub struct Checked {
    pub reading: Reading,
    pub statements: usize,
    /// The parsed statement, if the text has just one and the reading is the one that was wanted.
    pub only: Option<Statement>,
}

impl<'a> Script<'a> {
    /// A parser for `text` in [`Reading::Script`].
    pub fn new(text: &'a str) -> Script<'a> {
        Script::reading(text, Reading::Script)
    }

    /// A parser for `text` in the reading that [`Script::check`] has settled.
    pub fn reading(text: &'a str, reading: Reading) -> Script<'a> {
        Script { cursor: Cursor::new(text, reading) }
    }

    /// Parses all of `text`, and settles its reading: `wanted`, or [`Reading::Script`] if the text
    /// has a statement that only T-SQL has. That can be its last, so findings are weighed at the
    /// end.
    ///
    /// `each` sees every statement, and can refuse it. `lease` is left covering the memory of the
    /// largest statement, and so of any later parse of the text.
    pub fn check(
        text: &str,
        wanted: Reading,
        lease: &Lease,
        mut each: impl FnMut(&Statement) -> Result<()>,
    ) -> Result<Checked> {
        let (mut script, mut statements, mut only) = (Script::reading(text, wanted), 0, None);
        script.cursor.lexer.lease = Some(lease);
        let (mut has_database, mut has_write) = (false, false);
        loop {
            let next = script.next_statement();
            script.cursor.findings.refusal.take().map_or(Ok(()), Err)?;
            let Some(statement) = next? else { break };
            each(&statement).map_err(|error| error.with("line", statement.line))?;
            statements += 1;
            has_database |=
                matches!(statement.kind, Kind::CreateDatabase { .. } | Kind::DropDatabase { .. });
            has_write |= matches!(statement.kind, Kind::Write(_) | Kind::Copy { .. });
            only = (statements == 1).then_some(statement);
        }
        let Findings { is_script, divergence, unended, doubt, namesake, has_transact_type, .. } =
            script.cursor.findings;
        let divergence = divergence.or(namesake.filter(|_| !has_transact_type));
        // PostgreSQL runs CREATE and DROP DATABASE only alone, so a longer text with one is a
        // script. A text that also writes rows is not, as a script could leave them written in
        // part.
        let is_setup = has_database && statements > 1 && !has_write && unended.is_none();
        let is_script = is_script || (is_setup && doubt.is_none());
        let reading = if is_script { Reading::Script } else { wanted };
        let refusal = match reading {
            Reading::Postgres => doubt.or(unended).or(divergence),
            Reading::Script => doubt.filter(|_| !is_script && unended.is_none()),
        };
        let only = only.filter(|_| reading == wanted);
        refusal.map_or(Ok(Checked { reading, statements, only }), Err)
    }

    /// The position after the last statement. Exact only in the PostgreSQL reading, where each
    /// statement is a chunk of its own.
    pub fn mark(&self) -> Mark {
        Mark(self.cursor.lexer.next, self.cursor.lexer.at)
    }

    /// A parser that continues from a mark that was made in the same text.
    pub fn resume(text: &'a str, Mark(next, at): Mark) -> Script<'a> {
        let mut cursor = Cursor::new(text, Reading::Postgres);
        (cursor.lexer.next, cursor.lexer.at) = (next, at);
        Script { cursor }
    }

    /// Skips the rest of the batch, up to the next GO, as RETURN does.
    pub fn leave_batch(&mut self) {
        self.cursor.leave_batch();
    }

    /// The next statement, or `None` at the end.
    pub fn next_statement(&mut self) -> Result<Option<Statement>> {
        self.read_next().map_err(|error| match error.facts.contains_key("line") {
            true => error,
            false => error.with("line", self.cursor.line()),
        })
    }

    fn read_next(&mut self) -> Result<Option<Statement>> {
        let cursor = &mut self.cursor;
        loop {
            (cursor.lexer.tokens, cursor.lexer.queries) = (0, 0);
            cursor.notes.names.clear();
            cursor.notes.edits.clear();
            if cursor.has_statement()? {
                return grammar::statement(cursor).map(Some);
            }
            if cursor.lexer.next == cursor.text.len() {
                return Ok(None);
            }
            cursor.lexer.ends_batch = false;
        }
    }

    /// Reads all of `text` as one expression.
    pub fn parse_expression(text: &str) -> Result<Expr> {
        parse::whole(text, parse::expression)
    }

    /// Reads all of `text` as one query.
    pub fn parse_query(text: &str) -> Result<Box<Query>> {
        parse::whole(text, parse::query)
    }

    /// Reads all of `text` as statements.
    pub fn parse_all(text: &str) -> Result<Vec<Statement>> {
        let mut script = Script::new(text);
        std::iter::from_fn(|| script.next_statement().transpose()).collect()
    }

    /// Reads all of `text` as a list of names, such as `a, [b c]`.
    pub fn parse_names(text: &str) -> Result<Vec<String>> {
        parse::whole(text, |cursor| cursor.list(Cursor::identifier))
    }

    /// Reads all of `text` as one name with its parts.
    pub fn parse_name(text: &str) -> Result<Name> {
        parse::whole(text, parse::name)
    }

    /// Returns the expression `text` with each reference to the column `from` changed to `to`. A
    /// reference that is qualified by anything but `table` is left alone.
    pub fn rename(text: &str, table: &str, from: &str, to: &str) -> Result<String> {
        let mut cursor = Cursor::new(text, Reading::Script);
        cursor.has_statement()?;
        let (mut renamed, mut copied) = (String::new(), 0);
        let token = |n: usize| &cursor.parser.token_at(n).token;
        let is = |n, name| matches!(token(n), Token::Word(word) if matches(&word.value, name));
        for (n, span) in cursor.spans.iter().enumerate() {
            let is_of_other = n >= 2 && *token(n - 1) == Token::Period && !is(n - 2, table);
            if is(n, from) && !is_of_other && !matches!(token(n + 1), Token::LParen | Token::Period)
            {
                renamed += &format!("{}{}", &text[copied..span.start], quote(to));
                copied = span.end;
            }
        }
        Ok(renamed + &text[copied..])
    }
}
