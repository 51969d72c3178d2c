//! The errors of SQL, each with the SQLSTATE that PostgreSQL gives for the same fault.

use std::fmt::Display;

use sillage_proto::{Error, Reason};

/// Malformed text.
pub fn syntax(message: impl Into<String>) -> Error {
    Error::new(Reason::InvalidSql, message)
}

/// Text that is well formed, but whose parts do not go together.
pub fn misuse(sqlstate: &str, message: impl Into<String>) -> Error {
    syntax(message).with("sqlstate", sqlstate)
}

/// A value that cannot be worked out.
pub fn bad_value(sqlstate: &str, message: impl Into<String>) -> Error {
    Error::new(Reason::InvalidValue, message).with("sqlstate", sqlstate)
}

/// Refuses `what`.
pub fn unsupported(what: impl Display) -> Error {
    instead(what, "see the SQL reference for what is")
}

/// Refuses `what`, and says what to do.
pub fn instead(what: impl Display, advice: &str) -> Error {
    let mut what = what.to_string();
    what.truncate(what.floor_char_boundary(120));
    Error::new(Reason::Unsupported, format!("{what} is not supported; {advice}"))
}

/// Refuses the first clause that is present.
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
