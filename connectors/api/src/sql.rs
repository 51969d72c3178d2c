//! Helpers for building SQL text.

/// Prints each item with `show`, and puts `by` between them.
pub fn join<T>(
    all: impl IntoIterator<Item = T>,
    by: &str,
    show: impl FnMut(T) -> String,
) -> String {
    Vec::from_iter(all.into_iter().map(show)).join(by)
}

/// Text as a string literal of standard SQL, in which a backslash is no escape.
pub fn string_literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
