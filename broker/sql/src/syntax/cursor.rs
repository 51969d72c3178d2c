//! The token cursor that every parsing function takes. `peek` and `sees` look ahead, `take`
//! consumes tokens only if they match, and `expect` fails if they do not.
//!
//! The cursor holds the tokens of one chunk, inside sqlparser's own parser, so hand-written parsing
//! and sqlparser advance the same position. Only [`Cursor::has_statement`] loads the next chunk.

use std::{collections::BTreeMap, ops::Range};

use sillage_proto::{Error, Result, excerpt, limits, name::TableName};
use sqlparser::{keywords::Keyword, parser::Parser, tokenizer::Token};

use super::{
    BareName, Reading,
    aliases::STATEMENT_WORDS,
    dialect::HybridDialect,
    findings::Findings,
    lexer::Lexer,
    tokens::{self, is_word},
};
use crate::error::{syntax, unsupported};

/// A position in SQL text, and what has been noted on the way there.
pub struct Cursor<'a> {
    pub text: &'a str,
    pub lexer: Lexer<'a>,
    /// Holds the tokens of the current chunk, and the position among them.
    pub parser: Parser<'static>,
    /// The range of bytes in `text` of each token of the current chunk.
    pub spans: Vec<Range<usize>>,
    /// The offset at which the last token of the earlier chunks ends.
    passed: usize,
    /// How many statements are open: blocks, IFs and triggers nest.
    pub depth: usize,
    pub reading: Reading,
    pub findings: Findings,
    pub notes: Notes,
}

/// What parsing notes about the current statement.
#[derive(Default)]
pub struct Notes {
    /// The databases that the statement names.
    pub databases: Vec<String>,
    /// The tables that it names in double quotes. Noted only in the PostgreSQL reading.
    pub quoted: Vec<TableName>,
    /// Its labels and relations as PostgreSQL reads them, by their case-folded forms. Noted only in
    /// the PostgreSQL reading.
    pub names: BTreeMap<(Namespace, String), String>,
    /// Replacements for ranges of the text, to apply when the statement is stored or sent on.
    pub edits: Vec<(Range<usize>, String)>,
    /// The names of tables that it gives with no schema, if the caller has asked for them.
    pub bare: Option<Vec<BareName>>,
    /// The offset of the last word that could have been an alias, but was not taken as one.
    pub doubted: Option<usize>,
}

/// A set of names within a statement, no two of which may differ only in case.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Namespace {
    /// The aliases and table names that can qualify a column.
    Labels,
    /// Tables, and the queries of WITH.
    Relations,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str, reading: Reading) -> Cursor<'a> {
        let (lexer, parser) = (Lexer::new(text, reading), Parser::new(&HybridDialect));
        let (spans, findings, notes) = Default::default();
        Cursor { text, lexer, parser, spans, passed: 0, depth: 0, reading, findings, notes }
    }

    /// Skips the rest of the batch, and drops the current tokens.
    pub fn leave_batch(&mut self) {
        self.lexer.leave_batch();
        (self.parser, self.spans) = (Parser::new(&HybridDialect), Vec::new());
    }

    fn load(&mut self) -> Result<()> {
        let passed = self.end();
        let tokens = self.lexer.next_chunk(&mut self.spans, &mut self.findings)?;
        self.passed = passed;
        self.parser = Parser::new(&HybridDialect)
            .with_recursion_limit(limits::SQL_NESTING)
            .with_tokens_with_locations(tokens);
        if self.reading == Reading::Postgres
            && let Some((token, what, advice)) =
                tokens::find_divergence(self.text, &self.parser, &self.spans)
        {
            self.note_divergence(token, what, advice);
        }
        Ok(())
    }

    /// Skips semicolons, loading chunks as needed, and returns whether the batch has more tokens.
    pub fn has_statement(&mut self) -> Result<bool> {
        loop {
            while self.take_token(Token::SemiColon) {}
            if *self.peek() != Token::EOF || self.lexer.ends_batch {
                return Ok(*self.peek() != Token::EOF);
            }
            self.load()?;
        }
    }

    /// Takes `word` if it comes next in the batch, even after a semicolon. If the next chunk does
    /// not tokenize, that error is left for the statement that it belongs to.
    pub fn continues_with(&mut self, word: &str) -> bool {
        self.has_statement().is_ok_and(|more| more) && self.take(word)
    }

    /// The line of the next token, or of the last one at the end of a chunk.
    pub fn line(&self) -> u64 {
        let last = self.parser.index().min(self.spans.len().saturating_sub(1));
        let line = self.parser.token_at(last).span.start.line;
        if line > 0 { line } else { self.lexer.at.line }
    }

    /// The offset at which the next token starts.
    pub fn start(&self) -> usize {
        self.spans.get(self.parser.index()).map_or_else(|| self.end(), |span| span.start)
    }

    /// The offset at which the last consumed token ends.
    pub fn end(&self) -> usize {
        let taken = &self.spans[..self.parser.index().min(self.spans.len())];
        taken.last().map_or(self.passed, |span| span.end)
    }

    pub fn peek(&self) -> &Token {
        &self.parser.peek_token_ref().token
    }

    pub fn peek_nth(&self, n: usize) -> &Token {
        &self.parser.peek_nth_token_ref(n).token
    }

    /// Whether the space-separated `words` come next, unquoted and in any case.
    pub fn sees(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(n, wanted)| is_word(self.peek_nth(n), wanted))
    }

    /// Consumes the space-separated `words` if they come next.
    pub fn take(&mut self, words: &str) -> bool {
        self.sees(words) && {
            words.split(' ').for_each(|_| self.parser.advance_token());
            true
        }
    }

    /// Consumes and returns the first of `choices` that comes next.
    pub fn take_any<'w>(&mut self, choices: &[&'w str]) -> Option<&'w str> {
        choices.iter().copied().find(|words| self.take(words))
    }

    pub fn expect(&mut self, words: &str) -> Result<()> {
        if self.take(words) { Ok(()) } else { Err(self.expected(words)) }
    }

    /// Takes the first of `choices` that comes next, or fails as `what` was expected.
    pub fn expect_any<'w>(&mut self, choices: &[&'w str], what: &str) -> Result<&'w str> {
        self.take_any(choices).ok_or_else(|| self.expected(what))
    }

    /// Fails as unsupported if any of `clauses` comes next.
    pub fn refuse(&mut self, clauses: &[&str]) -> Result<()> {
        self.take_any(clauses).map_or(Ok(()), |clause| Err(unsupported(clause)))
    }

    pub fn take_token(&mut self, token: Token) -> bool {
        self.parser.consume_token(&token)
    }

    pub fn expect_token(&mut self, token: Token) -> Result<()> {
        if self.take_token(token.clone()) { Ok(()) } else { Err(self.expected(&token.to_string())) }
    }

    /// A syntax error which says that `what` should have come next.
    pub fn expected(&self, what: &str) -> Error {
        let next = self.parser.peek_token_ref();
        let found = match &next.token {
            Token::EOF => "the end".to_owned(),
            token => excerpt(&token.to_string()),
        };
        let at = next.span.start;
        syntax(format!("syntax error: expected {what}, found {found}{at}; correct the statement"))
    }

    /// The error for an unsupported next word after `verb`, as in CREATE SEQUENCE.
    pub fn unsupported_word(&self, verb: &str) -> Error {
        match self.peek() {
            Token::Word(word) => unsupported(format!("{verb} {}", word.value.to_uppercase())),
            _ => self.expected(&format!("what to {verb}")),
        }
    }

    /// Whether the next token ends the statement, or starts another.
    pub fn is_at_end(&self) -> bool {
        match self.peek() {
            Token::Word(word) => STATEMENT_WORDS.contains(&word.keyword),
            token => matches!(token, Token::EOF | Token::SemiColon | Token::Backslash),
        }
    }

    pub fn identifier(&mut self) -> Result<String> {
        let Token::Word(word) = self.peek() else { return Err(self.expected("a name")) };
        let name = word.value.clone();
        self.parser.advance_token();
        Ok(name)
    }

    /// Consumes the name of a variable, if one comes next.
    pub fn variable(&mut self) -> Option<String> {
        let is_next = matches!(self.peek(), Token::Word(word)
            if word.quote_style.is_none() && word.value.starts_with('@'));
        is_next.then(|| self.identifier().ok())?
    }

    pub fn string(&mut self) -> Result<String> {
        let text = match self.peek() {
            Token::SingleQuotedString(text) => text.clone(),
            _ => return Err(self.expected("text in single quotes")),
        };
        self.parser.advance_token();
        Ok(text)
    }

    pub fn integer(&mut self) -> Result<i64> {
        let sign = if self.take_token(Token::Minus) { "-" } else { "" };
        let value = format!("{sign}{}", self.peek()).parse();
        let value = value.map_err(|_| self.expected("a whole number"))?;
        self.parser.advance_token();
        Ok(value)
    }

    /// Parses one or more items, separated by commas.
    pub fn list<T>(&mut self, mut read: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![read(self)?];
        while self.take_token(Token::Comma) {
            items.push(read(self)?);
        }
        Ok(items)
    }

    /// Parses an item in parentheses.
    pub fn enclosed<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect_token(Token::LParen)?;
        let value = read(self)?;
        self.expect_token(Token::RParen).map(|()| value)
    }

    /// Parses a list of names in parentheses. Empty if no parenthesis comes next, or a query in
    /// one.
    pub fn optional_names(&mut self) -> Result<Vec<String>> {
        let is_query = matches!(self.peek_nth(1), Token::Word(word)
            if matches!(word.keyword, Keyword::SELECT | Keyword::WITH | Keyword::VALUES));
        if *self.peek() != Token::LParen || is_query {
            return Ok(Vec::new());
        }
        self.enclosed(|cursor| cursor.list(Cursor::identifier))
    }

    /// In the PostgreSQL reading, notes that PostgreSQL would read `what`, at the token with this
    /// index, differently than a script does. Only the first such note is kept.
    pub fn note_divergence(&mut self, token: usize, what: &str, advice: &str) {
        if self.reading == Reading::Postgres && self.findings.divergence.is_none() {
            let (at, what) =
                (self.parser.token_at(token).span.start, &what[..what.floor_char_boundary(120)]);
            let message = format!("{what}{at} is read otherwise by PostgreSQL; {advice}");
            self.findings.divergence = Some(syntax(message).with("line", at.line));
        }
    }
}
