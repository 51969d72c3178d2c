//! The dialect that sqlparser is given: T-SQL's identifiers and optional semicolons, with
//! PostgreSQL's expressions.

use std::cell::Cell;

use sqlparser::{
    ast::Expr,
    dialect::{Dialect, MsSqlDialect, Precedence},
    keywords::Keyword,
    parser::{Parser, ParserError},
    tokenizer::Token,
};

use super::aliases::{AliasOf, is_alias};

thread_local! {
    /// How many more operands the parser may try. It backtracks, so this bounds its running time.
    pub static FUEL: Cell<usize> = const { Cell::new(0) };
}

#[derive(Debug)]
pub struct HybridDialect;

macro_rules! supported {
    ($($feature:ident),*) => {$(
        fn $feature(&self) -> bool {
            true
        }
    )*};
}

impl Dialect for HybridDialect {
    supported!(
        convert_type_before_value,
        supports_try_convert,
        supports_nested_comments,
        supports_filter_during_aggregation,
        supports_string_escape_constant,
        supports_object_name_double_dot_notation,
        supports_group_by_expr,
        supports_table_versioning,
        supports_array_typedef_with_brackets,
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

    fn is_select_item_alias(&self, explicit: bool, _: &Keyword, parser: &mut Parser) -> bool {
        explicit || is_alias(parser, parser.index() - 1, AliasOf::Column)
    }

    fn is_table_factor_alias(&self, explicit: bool, _: &Keyword, parser: &mut Parser) -> bool {
        explicit || is_alias(parser, parser.index() - 1, AliasOf::Table)
    }

    /// sqlparser tries any other word as a name once it has failed as what it is, and so hides why.
    fn is_reserved_for_identifier(&self, word: Keyword) -> bool {
        matches!(word, Keyword::CASE | Keyword::CAST | Keyword::NOT)
            || MsSqlDialect {}.is_reserved_for_identifier(word)
    }

    /// In `a = b IN (c)`, the IN comes first. So do BETWEEN and LIKE.
    fn prec_value(&self, of: Precedence) -> u8 {
        MsSqlDialect {}.prec_value(match of {
            Precedence::Eq => Precedence::Like,
            Precedence::Like => Precedence::Between,
            other => other,
        })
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
