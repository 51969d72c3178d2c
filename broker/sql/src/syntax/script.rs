//! Reads statements one by one, and holds the small steps that every kind of them is read with.

use std::ops::Range;

use sillage_proto::{Error, Result, excerpt, limits};
use sqlparser::{
    ast::{Expr, Query, Visit},
    keywords::Keyword,
    parser::{Parser, ParserError},
    tokenizer::{Location, Token, TokenWithSpan, Tokenizer},
};

use super::{
    Name, Statement, chunks,
    dialect::{Both, FUEL, STATEMENT_WORDS},
    height::Height,
    tokens,
};
use crate::error::{syntax, too_deep, unsupported};

/// What dropping one level of a tree takes, at most. A chain is as deep as it is long.
const STACK_BYTES_PER_TOKEN: usize = 256;

/// SQL text that is being read.
pub struct Script<'a> {
    pub(super) text: &'a str,
    pub(super) parser: Parser<'static>,
    /// Where each token of the current chunk lies in the text.
    spans: Vec<Range<usize>>,
    /// Where the last token of the chunks before it ends.
    passed: usize,
    next: usize,
    at: Location,
    ends_batch: bool,
    /// The tokens that the outermost open statement has had.
    tokens: usize,
    pub(super) depth: usize,
    /// The databases that the current statement names.
    pub(super) databases: Vec<String>,
}

impl<'a> Script<'a> {
    pub fn new(text: &'a str) -> Script<'a> {
        Script {
            text,
            parser: Parser::new(&Both),
            spans: Vec::new(),
            passed: 0,
            next: if text.starts_with('\u{feff}') { 3 } else { 0 },
            at: Location::new(1, 1),
            ends_batch: false,
            tokens: 0,
            depth: 0,
            databases: Vec::new(),
        }
    }

    /// The next statement, or `None` at the end.
    pub fn next_statement(&mut self) -> Result<Option<Statement>> {
        self.read_next().map_err(|error| match error.facts.contains_key("line") {
            true => error,
            false => error.with("line", self.line()),
        })
    }

    fn read_next(&mut self) -> Result<Option<Statement>> {
        loop {
            self.tokens = 0;
            if self.has_statement()? {
                return self.statement().map(Some);
            }
            if self.next == self.text.len() {
                return Ok(None);
            }
            self.ends_batch = false;
        }
    }

    /// Passes over what is left of the batch, for RETURN.
    pub fn leave_batch(&mut self) {
        while !self.ends_batch {
            let chunk = chunks::next(self.text, self.next);
            self.at.line += self.text[self.next..chunk.next].matches('\n').count() as u64;
            (self.next, self.ends_batch) = (chunk.next, chunk.ends_batch);
        }
        (self.parser, self.spans) = (Parser::new(&Both), Vec::new());
    }

    /// Reads all of `text` as one expression.
    pub fn parse_expression(text: &str) -> Result<Expr> {
        Script::whole(text, Script::expression)
    }

    /// Reads all of `text` as one query.
    pub fn parse_query(text: &str) -> Result<Box<Query>> {
        Script::whole(text, Script::query)
    }

    /// Reads all of `text` as statements.
    pub fn parse_all(text: &str) -> Result<Vec<Statement>> {
        let mut script = Script::new(text);
        std::iter::from_fn(|| script.next_statement().transpose()).collect()
    }

    /// Reads all of `text` as a list of names, such as `a, [b c]`.
    pub fn parse_names(text: &str) -> Result<Vec<String>> {
        Script::whole(text, |script| script.list(Script::identifier))
    }

    /// Reads all of `text` as one name with its parts.
    pub fn parse_name(text: &str) -> Result<Name> {
        Script::whole(text, Script::name)
    }

    /// Gives `text` with each name of the column `from` changed to `to`. Names after that of another
    /// table, as in `other.from`, stay.
    pub fn rename(text: &str, table: &str, from: &str, to: &str) -> Result<String> {
        use sillage_proto::name::matches;
        let (mut script, mut renamed, mut copied) = (Script::new(text), String::new(), 0);
        script.has_statement()?;
        let token = |n: usize| &script.parser.token_at(n).token;
        let is = |n, name| matches!(token(n), Token::Word(word) if matches(&word.value, name));
        for (n, span) in script.spans.iter().enumerate() {
            let is_foreign = n >= 2 && *token(n - 1) == Token::Period && !is(n - 2, table);
            if is(n, from) && !is_foreign && !matches!(token(n + 1), Token::LParen | Token::Period)
            {
                renamed += &format!("{}\"{}\"", &text[copied..span.start], to.replace('"', "\"\""));
                copied = span.end;
            }
        }
        Ok(renamed + &text[copied..])
    }

    fn whole<T>(text: &'a str, read: impl FnOnce(&mut Script<'a>) -> Result<T>) -> Result<T> {
        let mut script = Script::new(text);
        script.has_statement()?;
        let value = read(&mut script)?;
        if script.has_statement()? || script.next < text.len() {
            return Err(script.expected("the end"));
        }
        Ok(value)
    }

    /// Passes over semicolons, and says whether the batch has more.
    pub(super) fn has_statement(&mut self) -> Result<bool> {
        loop {
            while self.sign(Token::SemiColon) {}
            if *self.peek() != Token::EOF || self.ends_batch {
                return Ok(*self.peek() != Token::EOF);
            }
            self.load()?;
        }
    }

    /// Whether `word` comes next in the batch. Text that does not read is left for its own turn.
    pub(super) fn continues_with(&mut self, word: &str) -> bool {
        self.has_statement().is_ok_and(|more| more) && self.words(word)
    }

    fn load(&mut self) -> Result<()> {
        let chunk = chunks::next(self.text, self.next);
        if self.tokens + chunk.tokens > limits::SQL_TOKENS {
            let message = "a statement has over a million words, signs and spaces; split it, and \
                           end each part with a semicolon";
            return Err(Error::limit(limits::SQL_TOKENS, message));
        }
        let (text, base) = (&self.text[chunk.span.clone()], self.at);
        let shift = |at: Location| match at.line {
            0 | 1 => Location::new(base.line, base.column + at.column.saturating_sub(1)),
            line => Location::new(base.line + line - 1, at.column),
        };
        let mut tokens = Tokenizer::new(&Both, text).tokenize_with_location().map_err(|error| {
            let at = shift(error.location);
            syntax(format!("{}{at}; correct the text", error.message)).with("line", at.line)
        })?;
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        tokens::mend(&mut tokens)?;

        let (mut characters, mut at) = (text.chars(), Location::new(1, 1));
        let mut offset = |to: Location| {
            while at < to
                && let Some(character) = characters.next()
            {
                at = step(at, character);
            }
            chunk.span.end - characters.as_str().len()
        };
        self.passed = self.end();
        self.spans.clear();
        for TokenWithSpan { span, .. } in &mut tokens {
            self.spans.push(offset(span.start)..offset(span.end));
            (span.start, span.end) = (shift(span.start), shift(span.end));
        }
        self.tokens += chunk.tokens;
        self.at = self.text[self.next..chunk.next].chars().fold(base, step);
        (self.next, self.ends_batch) = (chunk.next, chunk.ends_batch);
        self.parser = Parser::new(&Both)
            .with_recursion_limit(limits::SQL_NESTING)
            .with_tokens_with_locations(tokens);
        Ok(())
    }

    pub(super) fn line(&self) -> u64 {
        let last = self.parser.index().min(self.spans.len().saturating_sub(1));
        Some(self.parser.token_at(last).span.start.line).filter(|&n| n > 0).unwrap_or(self.at.line)
    }

    /// Where the next token starts.
    pub(super) fn start(&self) -> usize {
        self.spans.get(self.parser.index()).map_or_else(|| self.end(), |span| span.start)
    }

    /// Where the last token ended.
    pub(super) fn end(&self) -> usize {
        let taken = &self.spans[..self.parser.index().min(self.spans.len())];
        taken.last().map_or(self.passed, |span| span.end)
    }

    /// The text that `read` passes over.
    pub(super) fn source<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<String> {
        let start = self.start();
        read(self)?;
        Ok(self.text[start..self.end().max(start)].to_owned())
    }

    /// Has sqlparser read a tree, which is given only if it is shallow enough to walk and to drop.
    pub(super) fn tree<T: Visit>(
        &mut self,
        read: impl FnOnce(&mut Parser<'static>) -> Result<T, ParserError>,
    ) -> Result<T> {
        let left = self.spans.len().saturating_sub(self.parser.index());
        let stack = (256 << 10) + STACK_BYTES_PER_TOKEN * left;
        FUEL.set(10_000 + 16 * left);
        stacker::maybe_grow(stack, 2 * stack, || {
            let tree = read(&mut self.parser).map_err(|error| match error {
                ParserError::RecursionLimitExceeded => too_deep(),
                ParserError::ParserError(text) | ParserError::TokenizerError(text) => {
                    let text = &text[..text.floor_char_boundary(300)];
                    syntax(format!("syntax error: {text}; correct the statement"))
                }
            })?;
            if tree.visit(&mut Height::default()).is_break() { Err(too_deep()) } else { Ok(tree) }
        })
    }

    pub(super) fn expression(&mut self) -> Result<Expr> {
        self.tree(Parser::parse_expr)
    }

    pub(super) fn query(&mut self) -> Result<Box<Query>> {
        self.tree(Parser::parse_query)
    }

    pub(super) fn peek(&self) -> &Token {
        &self.parser.peek_token_ref().token
    }

    /// Whether these words, apart by spaces, come next.
    pub(super) fn sees(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(n, wanted)| {
            matches!(&self.parser.peek_nth_token_ref(n).token, Token::Word(word)
                if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
        })
    }

    /// Takes these words if they come next.
    pub(super) fn words(&mut self, words: &str) -> bool {
        self.sees(words) && {
            words.split(' ').for_each(|_| self.parser.advance_token());
            true
        }
    }

    /// Takes the first of these that comes next.
    pub(super) fn any<'w>(&mut self, choices: &[&'w str]) -> Option<&'w str> {
        choices.iter().copied().find(|words| self.words(words))
    }

    pub(super) fn expect(&mut self, words: &str) -> Result<()> {
        if self.words(words) { Ok(()) } else { Err(self.expected(words)) }
    }

    /// Refuses any of these clauses by name.
    pub(super) fn refuse(&mut self, clauses: &[&str]) -> Result<()> {
        self.any(clauses).map_or(Ok(()), |clause| Err(unsupported(clause)))
    }

    pub(super) fn sign(&mut self, sign: Token) -> bool {
        self.parser.consume_token(&sign)
    }

    pub(super) fn expect_sign(&mut self, sign: Token) -> Result<()> {
        if self.parser.consume_token(&sign) {
            Ok(())
        } else {
            Err(self.expected(&sign.to_string()))
        }
    }

    pub(super) fn expected(&self, what: &str) -> Error {
        let next = self.parser.peek_token_ref();
        let found = match &next.token {
            Token::EOF => "the end".to_owned(),
            token => excerpt(&token.to_string()),
        };
        let at = next.span.start;
        syntax(format!("syntax error: expected {what}, found {found}{at}; correct the statement"))
    }

    /// Whether what comes next cannot be more of the same statement.
    pub(super) fn is_over(&self) -> bool {
        match self.peek() {
            Token::Word(word) => STATEMENT_WORDS.contains(&word.keyword),
            token => matches!(token, Token::EOF | Token::SemiColon | Token::Backslash),
        }
    }

    pub(super) fn identifier(&mut self) -> Result<String> {
        let Token::Word(word) = self.peek() else { return Err(self.expected("a name")) };
        let name = word.value.clone();
        self.parser.advance_token();
        Ok(name)
    }

    /// A name of a variable, if one comes next.
    pub(super) fn variable(&mut self) -> Option<String> {
        let is_next = matches!(self.peek(), Token::Word(word)
            if word.quote_style.is_none() && word.value.starts_with('@'));
        is_next.then(|| self.identifier().ok())?
    }

    pub(super) fn string(&mut self) -> Result<String> {
        let text = match self.peek() {
            Token::SingleQuotedString(text) => text.clone(),
            _ => return Err(self.expected("text in single quotes")),
        };
        self.parser.advance_token();
        Ok(text)
    }

    pub(super) fn integer(&mut self) -> Result<i64> {
        let sign = if self.sign(Token::Minus) { "-" } else { "" };
        let value = format!("{sign}{}", self.peek()).parse();
        let value = value.map_err(|_| self.expected("a whole number"))?;
        self.parser.advance_token();
        Ok(value)
    }

    pub(super) fn name(&mut self) -> Result<Name> {
        if !matches!(self.peek(), Token::Word(_)) {
            return Err(self.expected("a name"));
        }
        Name::of(&self.tree(|parser| parser.parse_object_name(false))?)
    }

    /// The name of a table, as an operation gives it.
    pub(super) fn table_name(&mut self) -> Result<String> {
        let name = self.name()?;
        self.databases.extend(name.database.clone());
        Ok(name.table().to_string())
    }

    pub(super) fn list<T>(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = vec![read(self)?];
        while self.sign(Token::Comma) {
            items.push(read(self)?);
        }
        Ok(items)
    }

    pub(super) fn enclosed<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect_sign(Token::LParen)?;
        let value = read(self)?;
        self.expect_sign(Token::RParen).map(|()| value)
    }

    /// Names in parentheses, or none if no parenthesis comes next.
    pub(super) fn optional_names(&mut self) -> Result<Vec<String>> {
        let is_query = matches!(&self.parser.peek_nth_token_ref(1).token, Token::Word(word)
            if matches!(word.keyword, Keyword::SELECT | Keyword::WITH | Keyword::VALUES));
        if *self.peek() != Token::LParen || is_query {
            return Ok(Vec::new());
        }
        self.enclosed(|script| script.list(Script::identifier))
    }
}

fn step(at: Location, character: char) -> Location {
    match character {
        '\n' => Location::new(at.line + 1, 1),
        _ => Location::new(at.line, at.column + 1),
    }
}
