//! Gives columns other types. MODIFY drops whatever it is not told again, such as a default, a comment or
//! AUTO_INCREMENT, so those are taken from what the server shows of the table.

use sillage_proto::Result;
use sillage_sink::{ColumnDef, TableRef, unsupported};

use super::{catalog::ForeignKey, session::Connection};
use crate::connection::quote;

/// A table as SHOW CREATE TABLE gives it, with a line for each column and each constraint.
pub struct Shown(String);

impl Shown {
    pub async fn read(db: &mut Connection, table: &str) -> Result<Shown> {
        let shown = db.query(&format!("SHOW CREATE TABLE {}", quote(table))).await?;
        Ok(Shown(shown.concat().pop().unwrap_or_default()))
    }

    /// The rest of the line that has this start.
    fn after(&self, start: &str) -> Result<&str> {
        let line =
            self.0.split_once(&format!("\n  {start}")).and_then(|(_, rest)| rest.lines().next());
        let line =
            line.ok_or_else(|| unsupported("MySQL shows its definition in an unknown form"))?;
        Ok(line.strip_suffix(',').unwrap_or(line))
    }

    /// The clause that gives a column the type `to`, and this rule on NULL.
    pub fn modify(&self, column: &ColumnDef, to: &str, not_null: bool) -> Result<String> {
        let (name, plain) = (quote(&column.name), column.declared.split(" COLLATE ").next());
        let mut rest = self.after(&format!("{name} {}", plain.unwrap_or_default()))?;
        for word in [" CHARACTER SET ", " COLLATE "] {
            if let Some(named) = rest.strip_prefix(word) {
                rest = &named[named.find(' ').unwrap_or(named.len())..];
            }
        }
        for words in [" NOT NULL", " NULL", " DEFAULT NULL"] {
            rest = rest.strip_prefix(words).unwrap_or(rest);
        }
        // A long type takes only an expression for its default.
        let rest = match rest.strip_prefix(" DEFAULT ").and_then(split_string) {
            Some((text, rest)) if to.starts_with("LONG") => format!(" DEFAULT ({text}){rest}"),
            _ => rest.into(),
        };
        Ok(format!("MODIFY {name} {to} {}{rest}", if not_null { "NOT NULL" } else { "NULL" }))
    }
}

/// Splits text after the string literal that it starts with.
fn split_string(text: &str) -> Option<(&str, &str)> {
    let mut quotes = text.strip_prefix('\'')?.match_indices('\'').map(|(at, _)| at + 2);
    while let Some(end) = quotes.next() {
        if !text[end..].starts_with('\'') {
            return Some(text.split_at(end));
        }
        quotes.next();
    }
    None
}

/// The statements that give the type `to` to a column, named with its table, and to all that foreign keys
/// link it to. The keys are lifted meanwhile. `None` if one of those tables is not `synced`.
pub async fn retype_linked(
    db: &mut Connection,
    column: (String, String),
    to: &str,
    synced: &[TableRef],
) -> Result<Option<Vec<String>>> {
    let (mut others, mut keys, mut columns) =
        (db.foreign_keys("TRUE").await?, Vec::new(), vec![column]);
    let mut done = 0;
    while let Some(column) = columns.get(done).cloned() {
        let ends = |key: &ForeignKey| {
            let pair = |(own, theirs): &(String, String)| {
                [(key.table.clone(), own.clone()), (key.parent.clone(), theirs.clone())]
            };
            key.columns.iter().map(pair).find(|pair| pair.contains(&column))
        };
        keys.extend(others.extract_if(.., |key| ends(key).is_some()));
        for end in keys.iter().filter_map(ends).flatten() {
            columns.extend((!columns.contains(&end)).then_some(end));
        }
        done += 1;
    }
    let [mut drops, mut changes, mut adds] = [const { Vec::new() }; 3];
    for key in keys {
        let (table, name) = (quote(&key.table), quote(&key.name));
        let constraint = format!("CONSTRAINT {name} FOREIGN KEY");
        let rest = Shown::read(db, &key.table).await?.after(&constraint)?.to_owned();
        drops.push(format!("ALTER TABLE {table} DROP FOREIGN KEY {name}"));
        adds.push(format!("ALTER TABLE {table} ADD {constraint}{rest}"));
    }
    for (table, column) in columns {
        let Some(name) = synced.iter().find(|own| own.table == table) else { return Ok(None) };
        let def = db.table_def(name).await?.unwrap_or_default();
        let Some(column) = def.column(&column) else { return Ok(None) };
        let clause = Shown::read(db, &table).await?.modify(column, to, column.not_null)?;
        changes.push(format!("ALTER TABLE {} {clause}", quote(&table)));
    }
    Ok(Some([drops, changes, adds].concat()))
}
