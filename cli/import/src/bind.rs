//! Matches the columns of a file to those of a table, by name. Every named column of the file is
//! either loaded or listed in `--ignore`, so none is dropped silently.

use sillage_proto::{excerpt, name, v1::Table};

use crate::{Error, Options, Result, error::list};

/// The index of `wanted` in `names`. If no name matches, spaces, hyphens, underscores and brackets
/// are disregarded, so that "Due Date" finds `due_date`; that match must be unique.
pub fn find<'a>(names: impl Iterator<Item = &'a str> + Clone, wanted: &str) -> Option<usize> {
    let letters = |name: &str| name::fold(name).replace([' ', '\u{A0}', '_', '-', '[', ']'], "");
    name::position(names.clone(), wanted.trim()).or_else(|| {
        let wanted = letters(wanted);
        let mut alike = names.enumerate().filter(|(_, name)| letters(name) == wanted);
        alike.next().filter(|_| alike.next().is_none()).map(|(index, _)| index)
    })
}

pub fn is_ignored(name: &str, options: &Options) -> bool {
    name.is_empty() || options.ignore.iter().any(|ignored| name::matches(ignored.trim(), name))
}

/// Refuses an `--ignore` that names no column, since the column that the user meant would be
/// loaded.
pub fn check_ignored(names: &[String], options: &Options) -> Result<()> {
    let known = |ignored: &&String| names.iter().any(|name| name::matches(name, ignored.trim()));
    let Some(ignored) = options.ignore.iter().find(|one| !known(one)) else { return Ok(()) };
    Err(unknown("--ignore", ignored, names.iter().map(String::as_str)))
}

/// The error for an option that names a column which the file does not have.
pub fn unknown<'a>(option: &str, name: &str, names: impl Iterator<Item = &'a str>) -> Error {
    let (name, names) = (excerpt(name), list(names.filter(|name| !name.is_empty())));
    Error::new(format!("{option} names {name}, but the file's columns are {names}"))
}

/// The mapping from the file's columns to the table's.
#[derive(Default)]
pub struct Binding {
    /// For each slot of the file, the index of the table's column, or `None` if the slot is
    /// ignored.
    pub columns: Vec<Option<usize>>,
}

impl Binding {
    /// Binds the names that are new since the last call. In JSON, any row can bring new names.
    pub fn extend(&mut self, names: &[String], table: &Table, options: &Options) -> Result<()> {
        let columns = table.columns.iter().map(|column| column.name.as_str());
        for name in names.iter().skip(self.columns.len()) {
            if is_ignored(name, options) {
                self.columns.push(None);
                continue;
            }
            let Some(index) = find(columns.clone(), name) else {
                let advice = if names.iter().any(|name| find(columns.clone(), name).is_some()) {
                    "leave it out with --ignore, or rename the file's columns with --columns"
                } else {
                    "if this line is not the header, pass --skip or --no-header"
                };
                let (table, columns) = (table.full_name(), list(columns));
                let message = format!("{table} has no such column, only {columns}; {advice}");
                return Err(Error::new(message).in_column(name));
            };
            if let Some(twin) = self.columns.iter().position(|&bound| bound == Some(index)) {
                let twin = excerpt(&names[twin]);
                let message =
                    format!("it names the same column as {twin}; rename one with --columns");
                return Err(Error::new(message).in_column(name));
            }
            self.columns.push(Some(index));
        }
        Ok(())
    }
}
