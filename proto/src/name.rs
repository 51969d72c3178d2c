//! Names of databases, tables and other objects. Names match without regard to case, and where
//! several match, an exact match wins.

use std::{borrow::Cow, fmt, str::FromStr};

use crate::{Error, Result, excerpt, limits};

/// The database that always exists.
pub const DEFAULT_DATABASE: &str = "main";
/// The schema that every database has.
pub const DEFAULT_SCHEMA: &str = "dbo";

/// The schemas that are kept for what SQL shows of the cluster itself.
pub const RESERVED_SCHEMAS: [&str; 4] = ["cdc", "sys", "pg_catalog", "information_schema"];
/// Starts the names of the columns that a change table adds.
pub const RESERVED_PREFIX: &str = "__$";

/// Checks the name of a new object, which is a `what`.
pub fn check_name(what: &str, name: &str) -> Result<()> {
    if name.chars().count() > limits::NAME_CHARS {
        let message =
            format!("the {what} name {} is over 128 characters; shorten it", excerpt(name));
        return Err(Error::limit(limits::NAME_CHARS, message));
    }
    if name.is_empty() || name.trim() != name || name.contains(char::is_control) {
        return Err(Error::invalid(format!(
            "{} cannot name a {what}; give a name with no control characters, and no spaces at its ends",
            excerpt(name)
        )));
    }
    Ok(())
}

/// The database that a request's `database` field names.
pub fn database_or_default(field: &str) -> &str {
    if field.is_empty() { DEFAULT_DATABASE } else { field }
}

/// Folds a name's case, so that names that match are equal.
pub fn fold(name: &str) -> String {
    name.chars().flat_map(char::to_lowercase).collect()
}

/// Whether two names match.
pub fn matches(a: &str, b: &str) -> bool {
    a == b || a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}

/// The position in `names` of the name that `wanted` matches, preferring an exact match.
pub fn position<'a>(names: impl Iterator<Item = &'a str> + Clone, wanted: &str) -> Option<usize> {
    (names.clone().position(|name| name == wanted))
        .or_else(|| names.into_iter().position(|name| matches(name, wanted)))
}

/// A table's name with its schema. It parses from `table` or `schema.table`, where a part can be
/// in `[brackets]` or `"quotes"`, and prints in a form that parses back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableName {
    /// The schema, unquoted.
    pub schema: String,
    /// The table, unquoted.
    pub table: String,
}

impl TableName {
    /// Joins two unquoted parts.
    pub fn new(schema: impl Into<String>, table: impl Into<String>) -> TableName {
        TableName { schema: schema.into(), table: table.into() }
    }

    /// The name with both parts quoted as standard SQL does.
    pub fn to_sql(&self) -> String {
        format!("{}.{}", quote(&self.schema), quote(&self.table))
    }
}

impl FromStr for TableName {
    type Err = Error;

    fn from_str(text: &str) -> Result<TableName> {
        let parsed = part(text).and_then(|(first, rest)| match rest.strip_prefix('.') {
            Some(rest) => part(rest).map(|(table, rest)| (TableName::new(first, table), rest)),
            None => Some((TableName::new(DEFAULT_SCHEMA, first), rest)),
        });
        match parsed {
            Some((name, "")) => Ok(name),
            _ => Err(Error::invalid(format!(
                "{} is not a table name; write table or schema.table, with [brackets] around a \
                 part that holds a dot",
                excerpt(text)
            ))),
        }
    }
}

/// Parses `[schema.]table.column` into the text of the table, and the column. Any part can be in
/// brackets or quotes.
pub fn split_column(text: &str) -> Result<(&str, String)> {
    let (mut rest, mut last) = (text, None);
    while let Some((name, after)) = part(rest) {
        match after.strip_prefix('.') {
            Some(after) => (rest, last) = (after, Some(text.len() - after.len() - 1)),
            None if after.is_empty() && last.is_some() => {
                return Ok((&text[..last.unwrap_or_default()], name));
            }
            None => break,
        }
    }
    Err(Error::invalid(format!(
        "{} names no column; write table.column, with [brackets] around a part that holds a dot",
        excerpt(text)
    )))
}

/// Splits off one non-empty part of a name. Inside quotes or brackets, a doubled closing character
/// stands for itself.
fn part(text: &str) -> Option<(String, &str)> {
    let close = match text.chars().next()? {
        '[' => ']',
        '"' => '"',
        '.' => return None,
        _ => {
            let (name, rest) = text.split_at(text.find('.').unwrap_or(text.len()));
            return Some((name.to_owned(), rest));
        }
    };
    let (mut name, mut rest) = (String::new(), &text[1..]);
    loop {
        let (run, after) = rest.split_once(close)?;
        name.push_str(run);
        match after.strip_prefix(close) {
            Some(after) => rest = after,
            None => return (!name.is_empty()).then_some((name, after)),
        }
        name.push(close);
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", bracket(&self.schema), bracket(&self.table))
    }
}

fn bracket(part: &str) -> Cow<'_, str> {
    if part.contains('.') || part.starts_with(['[', '"']) {
        format!("[{}]", part.replace(']', "]]")).into()
    } else {
        part.into()
    }
}

impl crate::v1::Table {
    /// The name by which calls refer to this table.
    pub fn full_name(&self) -> TableName {
        TableName::new(&self.schema, &self.name)
    }
}

/// Quotes an identifier as standard SQL does.
pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A name as one word of a shell command, quoted if it must be.
pub fn shell_word(text: &str) -> Cow<'_, str> {
    if text.chars().all(|c| c.is_alphanumeric() || "_.,-/".contains(c)) {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''")).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn table_names_parse_and_print_back() {
        for (text, schema, table) in [
            ("orders", "dbo", "orders"),
            ("Sales.Order Lines", "Sales", "Order Lines"),
            ("[a.b].\"c\"\"d\"", "a.b", "c\"d"),
            ("[[x]]]", "dbo", "[x]"),
        ] {
            let name: TableName = text.parse().unwrap();
            assert_eq!(name, TableName::new(schema, table));
            assert_eq!(name.to_string().parse(), Ok(name));
        }
        for text in ["", ".", "a.", ".a", "a.b.c", "[a", "[]", "[a]b"] {
            assert!(text.parse::<TableName>().is_err(), "{text}");
        }
    }

    #[test]
    fn an_exact_match_wins() {
        let names = ["Été", "été", "other"];
        assert_eq!(position(names.into_iter(), "été"), Some(1));
        assert_eq!(position(names.into_iter(), "ÉTÉ"), Some(0));
        assert_eq!(position(names.into_iter(), "ete"), None);
    }
}
