//! Helpers for building SQL text.

/// Quotes an identifier as standard SQL does.
pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Prints each item with `show`, and puts `by` between them.
pub fn join<T>(
    all: impl IntoIterator<Item = T>,
    by: &str,
    show: impl FnMut(T) -> String,
) -> String {
    Vec::from_iter(all.into_iter().map(show)).join(by)
}
