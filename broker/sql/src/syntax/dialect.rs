//! T-SQL's names and optional semicolons, with PostgreSQL's expressions.

use std::cell::Cell;

use sqlparser::{
    ast::Expr,
    dialect::{Dialect, MsSqlDialect, Precedence},
    keywords::Keyword,
    parser::{Parser, ParserError},
    tokenizer::Token,
};

/// With no semicolon before it, each of these would read as an alias.
pub const STATEMENT_WORDS: &[Keyword] = {
    use Keyword::*;
    &[
        ALTER, BEGIN, CALL, COMMIT, COPY, CREATE, DECLARE, DELETE, DENY, DROP, ELSE, END, EXEC,
        EXECUTE, GRANT, IF, INSERT, MERGE, OPTION, OUTPUT, PRINT, RAISERROR, RETURN, RETURNING,
        REVOKE, ROLLBACK, SELECT, SET, SHOW, THROW, TRUNCATE, UPDATE, USE, WHILE, WITH,
    ]
};

thread_local! {
    /// How many more operands may be tried. The parser backtracks, so this bounds its time.
    pub static FUEL: Cell<usize> = const { Cell::new(0) };
}

#[derive(Debug)]
pub struct Both;

macro_rules! supported {
    ($($feature:ident),*) => {$(
        fn $feature(&self) -> bool {
            true
        }
    )*};
}

impl Dialect for Both {
    supported!(
        convert_type_before_value,
        supports_try_convert,
        supports_nested_comments,
        supports_filter_during_aggregation,
        supports_string_escape_constant,
        supports_object_name_double_dot_notation,
        supports_group_by_expr,
        supports_notnull_operator,
        allow_extract_custom,
        allow_extract_single_quotes
    );

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        MsSqlDialect {}.is_delimited_identifier_start(character)
    }

    fn is_identifier_start(&self, character: char) -> bool {
        MsSqlDialect {}.is_identifier_start(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        MsSqlDialect {}.is_identifier_part(character)
    }

    fn is_select_item_alias(&self, explicit: bool, word: &Keyword, parser: &mut Parser) -> bool {
        let ends_query = STATEMENT_WORDS.contains(word)
            || matches!(word, Keyword::ON | Keyword::FOR | Keyword::WHERE);
        explicit || (!ends_query && self.is_column_alias(word, parser))
    }

    fn is_table_factor_alias(&self, explicit: bool, word: &Keyword, parser: &mut Parser) -> bool {
        explicit || (!STATEMENT_WORDS.contains(word) && self.is_table_alias(word, parser))
    }

    /// sqlparser tries any other word as a name once it has failed as what it is, and so hides why.
    fn is_reserved_for_identifier(&self, word: Keyword) -> bool {
        matches!(word, Keyword::CASE | Keyword::CAST | Keyword::NOT)
            || MsSqlDialect {}.is_reserved_for_identifier(word)
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        let is_other =
            matches!(parser.peek_token_ref().token, Token::StringConcat | Token::Ampersand);
        is_other.then(|| Ok(self.prec_value(Precedence::Pipe)))
    }

    fn parse_prefix(&self, _: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let left = FUEL.replace(FUEL.get().saturating_sub(1));
        (left == 0).then_some(Err(ParserError::RecursionLimitExceeded))
    }
}
