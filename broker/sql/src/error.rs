//! The errors of SQL, each with the SQLSTATE that PostgreSQL gives for the same fault.

use std::fmt::Display;

use sillage_proto::{Error, Reason};

/// An error for malformed text.
pub fn syntax(message: impl Into<String>) -> Error {
    Error::new(Reason::InvalidSql, message)
}

/// An error for a well-formed statement whose parts do not go together, such as a type mismatch.
pub fn misuse(sqlstate: &str, message: impl Into<String>) -> Error {
    syntax(message).with("sqlstate", sqlstate)
}

/// An error for a value that cannot be computed or converted.
pub fn bad_value(sqlstate: &str, message: impl Into<String>) -> Error {
    Error::new(Reason::InvalidValue, message).with("sqlstate", sqlstate)
}

/// Refuses the feature `what`, and points to the SQL reference.
pub fn unsupported(what: impl Display) -> Error {
    instead(what, "see the SQL reference for what is")
}

/// Refuses the feature `what`, with advice on what to write instead.
pub fn instead(what: impl Display, advice: &str) -> Error {
    let mut what = what.to_string();
    what.truncate(what.floor_char_boundary(120));
    Error::new(Reason::Unsupported, format!("{what} is not supported; {advice}"))
}

/// Refuses, by name, the first clause whose flag is set.
pub(crate) fn refuse_any(clauses: &[(bool, &str)]) -> Result<(), Error> {
    clauses.iter().find(|(present, _)| *present).map_or(Ok(()), |(_, name)| Err(unsupported(name)))
}

pub(crate) fn out_of_range(what: impl Display) -> Error {
    bad_value("22003", format!("the result is out of range for {what}; cast to a wider type"))
}

pub(crate) fn too_deep() -> Error {
    use sillage_proto::limits::{SQL_CHAIN, SQL_NESTING};
    let message = format!(
        "the statement is too deep: it can nest {SQL_NESTING} levels and chain {SQL_CHAIN} \
         operators; split it, or use IN for a long list"
    );
    Error::limit(SQL_NESTING, message).with("sqlstate", "54001")
}
