//! Tokenizes a text one chunk at a time, and enforces the limits on a statement's tokens and memory
//! before it allocates them. Token locations are relative to the whole text.

use std::{borrow::Cow, ops::Range};

use sillage_memory::Lease;
use sillage_proto::{Error, Result, limits};
use sqlparser::{
    keywords::Keyword,
    tokenizer::{Location, Token, TokenWithSpan, Tokenizer},
};

use super::{Reading, chunks, dialect::HybridDialect, findings::Findings, tokens};
use crate::error::syntax;

/// The memory that is reserved for a token, with its share of the syntax tree and of the plan.
const TOKEN_BYTES: usize = 640;
/// The memory that is reserved in addition for each SELECT, VALUES or JOIN.
const QUERY_BYTES: usize = 16 << 10;

/// A position between two chunks of a text.
pub struct Lexer<'a> {
    text: &'a str,
    reading: Reading,
    /// Whether the last chunk has a subscript.
    pub has_subscript: bool,
    /// The offset at which the next chunk starts.
    pub next: usize,
    /// The line and column of `next`.
    pub at: Location,
    /// Whether a GO, or the end of the text, follows the last chunk.
    pub ends_batch: bool,
    /// How many tokens the outermost open statement has had. A block can span many chunks.
    pub tokens: usize,
    /// How many of those tokens are SELECT, VALUES or JOIN.
    pub queries: usize,
    /// Grows to cover the largest statement so far.
    pub lease: Option<&'a Lease>,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str, reading: Reading) -> Lexer<'a> {
        let (next, at) = (if text.starts_with('\u{feff}') { 3 } else { 0 }, Location::new(1, 1));
        Lexer {
            text,
            reading,
            has_subscript: false,
            next,
            at,
            ends_batch: false,
            tokens: 0,
            queries: 0,
            lease: None,
        }
    }

    /// Skips the remaining chunks of the batch, and does not tokenize them.
    pub fn leave_batch(&mut self) {
        while !self.ends_batch {
            let chunk = chunks::next(self.text, self.next, self.reading);
            self.at.line += self.text[self.next..chunk.next].matches('\n').count() as u64;
            (self.next, self.ends_batch) = (chunk.next, chunk.ends_batch);
        }
    }

    fn make_room(&self, more_tokens: usize) -> Result<()> {
        let bytes = (self.tokens + more_tokens) * TOKEN_BYTES + self.queries * QUERY_BYTES;
        self.lease.map_or(Ok(()), |lease| lease.cover(bytes))
    }

    /// Returns the next chunk's tokens, without whitespace, and fills `spans` with their ranges of
    /// bytes. On an error, the position and `spans` are unchanged.
    pub fn next_chunk(
        &mut self,
        spans: &mut Vec<Range<usize>>,
        findings: &mut Findings,
    ) -> Result<Vec<TokenWithSpan>> {
        let chunk = chunks::next(self.text, self.next, self.reading);
        if self.tokens + chunk.tokens > limits::SQL_TOKENS {
            let message = "a statement has over a million words, signs and spaces; split it, and \
                           end each part with a semicolon";
            return Err(Error::limit(limits::SQL_TOKENS, message));
        }
        self.make_room(chunk.tokens)?;
        let (text, base) = (&self.text[chunk.span.clone()], self.at);
        let shift = |at: Location| match at.line {
            0 | 1 => Location::new(base.line, base.column + at.column.saturating_sub(1)),
            line => Location::new(base.line + line - 1, at.column),
        };
        // To the tokenizer every `[` starts a name, so the others pass through it as `{`.
        let mut braced = Cow::Borrowed(text);
        for at in chunk.brackets.iter().map(|at| at - chunk.span.start) {
            braced.to_mut().replace_range(at..=at, "{");
        }
        self.has_subscript = chunk.has_subscript;
        let mut tokens =
            Tokenizer::new(&HybridDialect, &braced).tokenize_with_location().map_err(|error| {
                let at = shift(error.location);
                syntax(format!("{}{at}; correct the text", error.message)).with("line", at.line)
            })?;
        if let Some(line) = tokens::hidden_line(&tokens).map(|at| shift(at).line) {
            let message = "a carriage return with no line feed stands in a -- comment, and may be \
                           meant to end it; end the lines with line feeds";
            findings.refusal.get_or_insert_with(|| syntax(message).with("line", line));
        }
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        tokens::mend(&mut tokens)?;
        let opens_query = |token: &&TokenWithSpan| {
            matches!(&token.token, Token::Word(word)
                if matches!(word.keyword, Keyword::SELECT | Keyword::VALUES | Keyword::JOIN))
        };
        self.queries += tokens.iter().filter(opens_query).count();
        self.make_room(chunk.tokens)?;

        let (mut characters, mut at) = (text.chars(), Location::new(1, 1));
        let mut offset = |to: Location| {
            while at < to
                && let Some(character) = characters.next()
            {
                at = step(at, character);
            }
            chunk.span.end - characters.as_str().len()
        };

        spans.clear();
        for TokenWithSpan { span, token } in &mut tokens {
            let bytes = offset(span.start)..offset(span.end);
            if *token == Token::LBrace && &self.text[bytes.clone()] == "[" {
                *token = Token::LBracket;
            }
            spans.push(bytes);
            (span.start, span.end) = (shift(span.start), shift(span.end));
        }
        self.tokens += chunk.tokens;
        self.at = self.text[self.next..chunk.next].chars().fold(base, step);
        (self.next, self.ends_batch) = (chunk.next, chunk.ends_batch);
        // Only a GO line lies between two chunks.
        findings.is_script |= chunk.next > chunk.span.end;
        Ok(tokens)
    }
}

fn step(at: Location, character: char) -> Location {
    match character {
        '\n' => Location::new(at.line + 1, 1),
        _ => Location::new(at.line, at.column + 1),
    }
}
