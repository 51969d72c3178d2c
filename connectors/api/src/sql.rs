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

/// As [`string_literal`], but with PostgreSQL's escapes for backslashes and control characters. No setting, terminal
/// or editor then changes what it means.
pub fn escaped_literal(text: &str) -> String {
    let is_special = |c: char| (c.is_control() && c != '\0') || c == '\\';
    if !text.contains(is_special) {
        return string_literal(text);
    }
    let escape = |c: char| match c {
        '\n' => "\\n".into(),
        '\\' => "\\\\".into(),
        _ if is_special(c) => format!("\\u{:04X}", c as u32),
        _ => c.to_string(),
    };
    format!("E{}", string_literal(&String::from_iter(text.chars().map(escape))))
}
