//! Passes over a chunk's tokens before parsing. No dialect of sqlparser covers both T-SQL and
//! PostgreSQL, so the tokens that it would misread are rewritten, refused or reported.

use std::ops::Range;

use sillage_proto::Result;
use sqlparser::{
    ast::DollarQuotedString,
    keywords::Keyword,
    parser::Parser,
    tokenizer::{Location, Token, TokenWithSpan, Whitespace},
};

use crate::error::{instead, unsupported};

/// Whether `token` is the unquoted word `wanted`, in any case.
pub fn is_word(token: &Token, wanted: &str) -> bool {
    matches!(token, Token::Word(word)
        if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
}

/// Rewrites or refuses the tokens that sqlparser would misread.
pub fn mend(tokens: &mut Vec<TokenWithSpan>) -> Result<()> {
    for TokenWithSpan { token, .. } in tokens.iter_mut() {
        // sqlparser accepts these forms of string only in some dialects.
        if let Token::EscapedStringLiteral(text)
        | Token::NationalStringLiteral(text)
        | Token::DollarQuotedString(DollarQuotedString { value: text, .. }) = token
        {
            *token = Token::SingleQuotedString(std::mem::take(text));
        }
    }
    part_variables(tokens);
    refuse_misread(tokens)?;
    rewrite_changetable(tokens);
    rewrite_versions(tokens);
    unwrap_operators(tokens);
    Ok(())
}

/// The start of the first `--` comment that runs past a carriage return. PostgreSQL ends a comment
/// there, and so would run the rest of the line.
pub fn hidden_line(tokens: &[TokenWithSpan]) -> Option<Location> {
    let hides = |token: &&TokenWithSpan| {
        matches!(&token.token, Token::Whitespace(Whitespace::SingleLineComment { comment, .. })
            if comment.trim_end().contains('\r'))
    };
    tokens.iter().find(hides).map(|token| token.span.start)
}

/// Makes `a<@b` a comparison with a variable, and not PostgreSQL's operator `<@`.
fn part_variables(tokens: &mut [TokenWithSpan]) {
    for n in 1..tokens.len() {
        if let [
            sign @ TokenWithSpan { token: Token::ArrowAt, .. },
            TokenWithSpan { token: Token::Word(name), span },
        ] = &mut tokens[n - 1..=n]
            && sign.span.end == span.start
        {
            (sign.token, name.keyword) = (Token::Lt, Keyword::NoKeyword);
            name.value.insert(0, '@');
        }
    }
}

/// Refuses what would be read as something else.
fn refuse_misread(tokens: &[TokenWithSpan]) -> Result<()> {
    let is = |n: usize, wanted| tokens.get(n).is_some_and(|at| is_word(&at.token, wanted));
    for (n, next) in tokens.iter().skip(1).enumerate() {
        match &next.token {
            Token::LParen if is(n, "changetable") && is(n + 2, "version") => {
                return Err(unsupported("CHANGETABLE(VERSION)"));
            }
            Token::Word(_)
                if is(n, "for")
                    && is(n + 1, "system_time")
                    && !is(n + 2, "as")
                    && !is(n + 2, "all") =>
            {
                return Err(instead(
                    "this FOR SYSTEM_TIME",
                    "write AS OF, or ALL with a condition on the period",
                ));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Makes `CHANGETABLE(CHANGES t, v)` read as the call `CHANGETABLE(t, v)`.
fn rewrite_changetable(tokens: &mut Vec<TokenWithSpan>) {
    let mut matched = 0;
    tokens.retain(|token| {
        let is = |wanted: &str| {
            matches!(&token.token, Token::Word(word) if word.value.eq_ignore_ascii_case(wanted))
        };
        matched = match matched {
            1 if token.token == Token::LParen => 2,
            2 if is("changes") => 3,
            _ => usize::from(is("changetable")),
        };
        matched != 3
    });
}

/// Makes `FOR SYSTEM_TIME ALL` read as `AT()`, which sqlparser takes for a table's version. The words with which
/// other dialects start a version stay ordinary names.
fn rewrite_versions(tokens: &mut [TokenWithSpan]) {
    for n in 0..tokens.len() {
        let is = |ahead: usize, wanted| {
            tokens.get(n + ahead).is_some_and(|at| is_word(&at.token, wanted))
        };
        let (is_all, has_time) =
            (is(0, "for") && is(1, "system_time") && is(2, "all"), is(1, "time"));
        if is_all {
            let new = [Token::make_keyword("AT"), Token::LParen, Token::RParen];
            tokens[n..].iter_mut().zip(new).for_each(|(own, new)| own.token = new);
        } else if let Token::Word(word) = &mut tokens[n].token
            && (matches!(word.keyword, Keyword::BEFORE | Keyword::CHANGES)
                || (word.keyword == Keyword::AT && !has_time))
        {
            word.keyword = Keyword::NoKeyword;
        }
    }
}

/// Makes `OPERATOR(pg_catalog.~)` read as `~`.
fn unwrap_operators(tokens: &mut Vec<TokenWithSpan>) {
    let is_it = |six: &[TokenWithSpan]| {
        let signs = [&six[1].token, &six[3].token, &six[5].token]
            == [&Token::LParen, &Token::Period, &Token::RParen];
        signs && is_word(&six[0].token, "operator") && is_word(&six[2].token, "pg_catalog")
    };
    if !tokens.windows(6).any(is_it) {
        return;
    }
    for token in std::mem::take(tokens) {
        tokens.push(token);
        if let Some(start) = tokens.len().checked_sub(6).filter(|&start| is_it(&tokens[start..])) {
            let sign = tokens.swap_remove(start + 4);
            tokens.truncate(start);
            tokens.push(sign);
        }
    }
}

/// Finds the first token that PostgreSQL would join with the next, or read as another literal.
/// Returns its index, a description and advice.
pub fn find_divergence(
    text: &str,
    parser: &Parser,
    spans: &[Range<usize>],
) -> Option<(usize, &'static str, &'static str)> {
    for n in 0..spans.len() {
        let token = |ahead: usize| &parser.token_at(n + ahead).token;
        let touches = spans.get(n + 1).is_some_and(|next| next.start == spans[n].end);
        let source = &text[spans[n].clone()];
        let (what, advice) = match (token(0), token(1)) {
            (Token::Number(_, true), _) => ("a number with a letter", "write digits alone"),
            (Token::Number(..) | Token::HexStringLiteral(_), Token::Word(word))
                if touches && word.quote_style.is_none() =>
            {
                ("a number with a letter", "write digits alone, and a space before a word")
            }
            (Token::HexStringLiteral(_), _) if !source.starts_with('0') => {
                ("X'...'", "write bytes as '\\x2a00'::bytea")
            }
            (word, Token::Ampersand)
                if touches
                    && is_word(word, "u")
                    && text[spans[n + 1].end..].starts_with(['\'', '"']) =>
            {
                ("U&", "write the characters themselves")
            }
            _ => continue,
        };
        return Some((n, what, advice));
    }
    None
}
