//! Arrays, which a query can make but no column is declared with. An array has one dimension, and travels as
//! PostgreSQL's text for it, such as `{1,NULL,"a b"}`.

/// The type of an array's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Element {
    Bool,
    Int16,
    Int32,
    Int64,
    Real,
    Float64,
    Decimal,
    Text,
    Varchar,
    Char,
    Bytes,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    Uuid,
    Json,
    Jsonb,
    /// The integers of PostgreSQL's `int2vector` or `oidvector`, which counts from 0 and prints as `1 2`.
    Vector,
    /// The record `(x, n)` that `_pg_expandarray` gives.
    Pair,
}

/// The text of an array whose elements have these texts.
pub fn join<S: AsRef<str>>(elements: impl IntoIterator<Item = Option<S>>) -> String {
    let is_special = |c: char| c.is_ascii_whitespace() || "\x0B{},\"\\".contains(c);
    let each = elements.into_iter().map(|element| match element.as_ref().map(S::as_ref) {
        None => "NULL".into(),
        Some(text)
            if text.is_empty()
                || text.eq_ignore_ascii_case("null")
                || text.contains(is_special) =>
        {
            format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
        }
        Some(text) => text.to_owned(),
    });
    format!("{{{}}}", Vec::from_iter(each).join(","))
}

/// The texts of an array's elements. `None` unless `text` is an array of one dimension that counts from 1.
pub fn split(text: &str) -> Option<Vec<Option<String>>> {
    let mut rest = text.trim_ascii().strip_prefix('{')?.strip_suffix('}')?.trim_ascii();
    let mut elements = Vec::new();
    while !rest.is_empty() {
        let is_quoted = rest.starts_with('"');
        let (mut characters, mut element, mut kept) =
            (rest[is_quoted.into()..].chars(), String::new(), 0);
        let mut is_bare = !is_quoted;
        rest = loop {
            let before = characters.as_str();
            match characters.next() {
                Some('"') if is_quoted => break characters.as_str().trim_ascii_start(),
                None | Some(',') if !is_quoted && kept > 0 => break before,
                Some('{' | '}' | '"' | ',') if !is_quoted => return None,
                Some('\\') => {
                    element.push(characters.next()?);
                    (kept, is_bare) = (element.len(), false);
                }
                next => {
                    element.push(next?);
                    kept = if is_quoted || !next?.is_ascii_whitespace() {
                        element.len()
                    } else {
                        kept
                    };
                }
            }
        };
        element.truncate(kept);
        elements.push(Some(element).filter(|text| !is_bare || !text.eq_ignore_ascii_case("null")));
        if !rest.is_empty() {
            rest =
                Some(rest.strip_prefix(',')?.trim_ascii_start()).filter(|more| !more.is_empty())?;
        }
    }
    Some(elements)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_texts_are_split_as_they_were_joined() {
        let texts = ["", "null", " a ", "b\"\\", "{,}", "é"].map(|text| Some(text.to_owned()));
        let elements = [&texts[..], &[None]].concat();
        assert_eq!(split(&join(elements.clone())), Some(elements));
        assert_eq!(split(" { a b , NULL } "), Some(vec![Some("a b".into()), None]));
        for wrong in ["{a,}", "{,a}", "{{1}}", "{\"a}", "{\"a\"b}", "a", "[0:0]={1}"] {
            assert_eq!(split(wrong), None, "{wrong}");
        }
    }
}
