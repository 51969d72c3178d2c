//! The search path. Everywhere else a name with no schema means one in `dbo`. So a session with another path
//! writes the schemas into a statement's text before it runs that. What is then stored, as a view is, or sent to
//! the leader, has one meaning for everybody.

use sillage_proto::{
    Result,
    name::{matches, quote},
};

use super::{Bare, BareName, Reading, cursor::Cursor, grammar};

/// The text of one statement, with a schema before each name that `schema_of` gives one for. `None` if it
/// gives none.
pub fn qualify<E: From<sillage_proto::Error>>(
    text: &str,
    reading: Reading,
    mut schema_of: impl FnMut(&str, Bare) -> Result<Option<String>, E>,
) -> Result<Option<String>, E> {
    let mut cursor = Cursor::new(text, reading);
    cursor.notes.bare = Some(Vec::new());
    cursor.has_statement()?;
    grammar::statement(&mut cursor)?;
    let mut names = cursor.notes.bare.unwrap_or_default();
    names.sort_by_key(|name| name.0);
    let (mut qualified, mut copied, mut new) = (String::new(), 0, Vec::new());
    for BareName(start, name, role) in &names {
        new.extend((*role == Bare::New).then_some(name));
        let is_new = *role == Bare::Relation && new.iter().any(|own| matches(own, name));
        if let Some(schema) = schema_of(name, if is_new { Bare::New } else { *role })? {
            qualified.extend([&text[copied..*start], " ", &quote(&schema), "."]);
            copied = *start;
        }
    }
    Ok((copied > 0).then(|| qualified + &text[copied..]))
}
