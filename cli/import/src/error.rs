//! The error of an import: where in the file it is, its cause, and what to do about it.

use std::fmt;

use sillage_proto::excerpt;

/// The result of a pass over a file.
pub type Result<T> = std::result::Result<T, Error>;

/// A fault of the file, or of the options that it is read with.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Error {
    /// The line, counted from 1 as an editor does. For a row that spans several lines, it is the
    /// row's first line.
    pub line: Option<u64>,
    /// The name of the column.
    pub column: Option<String>,
    /// The cause and the next step.
    pub message: String,
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Error {
        Error { line: None, column: None, message: message.into() }
    }

    pub(crate) fn at(line: u64, message: impl Into<String>) -> Error {
        Error { line: Some(line), ..Error::new(message) }
    }

    pub(crate) fn in_column(self, name: &str) -> Error {
        Error { column: Some(name.to_owned()), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.line, self.column.as_deref().map(excerpt)) {
            (Some(line), Some(column)) => write!(f, "line {line}, column {column}: ")?,
            (Some(line), None) => write!(f, "line {line}: ")?,
            (None, Some(column)) => write!(f, "column {column}: ")?,
            (None, None) => {}
        }
        f.write_str(&self.message)
    }
}

/// Quotes the first few of `names` for a message.
pub(crate) fn list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names = names.into_iter();
    let shown = names.by_ref().take(30).map(excerpt).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
