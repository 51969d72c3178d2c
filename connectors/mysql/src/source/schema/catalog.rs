//! Reads definitions from the server, and holds the schema's against them.
//!
//! A definition is read as `SHOW CREATE TABLE` prints it, by the rules that read the log. That takes no lock
//! that a write would wait for.

use sillage_proto::Result;
use sillage_source::Unlogged;

use super::{
    collations::{Collations, spelled},
    statement::define,
    table::{Column, Fill, Label, Table, same},
    tokens::{Dialect, Tokens},
};
use crate::connection::{Wire, code, qualified, quote, string};

const NO_SUCH_TABLE: [u16; 2] = [1049, 1146];
const LOCKED: [u16; 4] = [1205, 1213, 1412, 1684];
const DENIED: [u16; 3] = [1044, 1142, 1143];
/// The character sets that have more than the catalog can show.
const WIDE: [&str; 6] = ["utf8mb4", "utf16", "utf16le", "utf32", "gb18030", "binary"];
const DIFFERS: &str = "its definition has changed in a way that the log does not show";

/// What the server says of one name.
pub enum Shown {
    Table(Box<Table>),
    /// It is no table, or a view.
    Nothing,
    /// The user may not see it.
    Denied,
    /// It is being altered.
    Locked,
    /// It cannot be had, for this cause.
    Unknown(String),
}

/// The collation of a database and the names of its tables, if the user can see it.
pub async fn list(wire: &mut Wire, database: &str) -> Result<Option<(String, Vec<String>)>> {
    let sql = format!(
        "SELECT default_collation_name FROM information_schema.schemata WHERE schema_name = {}",
        string(database)
    );
    let Some([collation]) = wire.rows(&sql).await?.pop() else { return Ok(None) };
    let tables = match wire.rows(&format!("SHOW FULL TABLES FROM {}", quote(database))).await {
        Err(error) if [&NO_SUCH_TABLE[..], &DENIED].concat().contains(&code(&error)) => {
            return Ok(None);
        }
        tables => tables?,
    };
    let tables =
        tables.into_iter().filter(|[_, kind]| kind == "BASE TABLE" || kind == "SYSTEM VERSIONED");
    Ok(Some((spelled(&collation), tables.map(|[name, _]| name).collect())))
}

pub async fn show(
    wire: &mut Wire,
    collations: &Collations,
    database: &str,
    name: &str,
) -> Result<Shown> {
    let sql = format!("SHOW CREATE TABLE {}", qualified(database, name));
    let [_, text] = match wire.values(&sql).await {
        Err(error) if NO_SUCH_TABLE.contains(&code(&error)) => return Ok(Shown::Nothing),
        Err(error) if DENIED.contains(&code(&error)) => return Ok(Shown::Denied),
        Err(error) if LOCKED.contains(&code(&error)) => return Ok(Shown::Locked),
        Err(error) if !error.is_retryable() => return Ok(Shown::Unknown(error.message)),
        shown => shown?,
    };
    let mut tokens =
        Tokens::new(&text, Dialect { is_mariadb: wire.is_mariadb, ..Dialect::default() });
    if !tokens.eat("CREATE TABLE") || text.contains(" SEQUENCE=1") {
        return Ok(Shown::Nothing);
    }
    let table = tokens.table("").and_then(|_| define(tokens, (database, name), collations, ""));
    let Some(mut table) = table else {
        return Ok(Shown::Unknown("its definition is not understood; report this".into()));
    };
    for column in table.columns.iter_mut().filter(|own| WIDE.contains(&own.charset())) {
        column.labels.iter_mut().for_each(|label| label.is_unsure |= label.text.contains('?'));
    }
    Ok(Shown::Table(Box::new(table)))
}

/// Whether the catalog would show `text` as `shown`.
pub fn is_shown_as(text: &str, shown: &Label) -> bool {
    let masked = text
        .chars()
        .map(|c| if c > '\u{FFFF}' || c == char::REPLACEMENT_CHARACTER { '?' } else { c });
    text == shown.text
        || (shown.is_unsure && (shown.text.is_empty() || masked.eq(shown.text.chars())))
}

/// Whether nothing is known of a label, as when a statement gave it in hex.
fn is_blank(label: &Label) -> bool {
    label.is_unsure && label.text.is_empty()
}

/// The catalog's definition with the ids of the schema's, and what that means for the table's mirror.
pub fn adopt(old: Option<&Table>, found: Table) -> (Table, Option<(Unlogged, &'static str)>) {
    let Some(old) = old else { return (found, None) };
    let Table { id, number, is_scratch, has_missed, last_column, .. } = *old;
    let mut table = Table { id, number, is_scratch, has_missed, last_column, ..found };
    let (mut ids, mut is_same) = (vec![0], old.columns.len() == table.columns.len());
    for (at, column) in table.columns.iter_mut().enumerate() {
        let Some(was) = old.named(&column.name) else {
            table.last_column += 1;
            (column.id, column.fill, is_same) =
                (table.last_column, Some(Fill { text: None }), false);
            ids.push(column.id);
            continue;
        };
        let pairs = was.labels.iter().zip(&column.labels);
        let has_labels = was.labels.len() == column.labels.len()
            && pairs.into_iter().all(|(was, shown)| is_blank(was) || is_shown_as(&was.text, shown));
        if has_labels && old.doubt.is_empty() {
            let known = column.labels.iter_mut().zip(&was.labels).filter(|own| !is_blank(own.1));
            known.for_each(|(shown, was)| shown.clone_from(was));
        }
        let is_in_place = old.columns.get(at).is_some_and(|own: &Column| own.id == was.id);
        is_same &= is_in_place && has_labels && was.reads_as(column);
        (column.id, column.fill) = (was.id, was.fill.clone());
        ids.push(column.id);
    }
    let renumber = |id: &mut i32| *id = ids[*id as usize];
    table.columns.iter_mut().flat_map(|own| &mut own.inputs).for_each(renumber);
    table
        .indexes
        .iter_mut()
        .flat_map(|own| &mut own.parts)
        .for_each(|own| renumber(&mut own.column));
    table.references.iter_mut().flat_map(|own| &mut own.columns).for_each(renumber);
    table.key.clone_from(&old.key);
    table.choose_key();
    let verdict = match old.doubt.is_empty() {
        true if is_same && acts_alike(old, &table) && acts_alike(&table, old) => None,
        true => Some((Unlogged::Suspected, DIFFERS)),
        false => Some((Unlogged::Rewritten, "its definition was in doubt")),
    };
    (table, verdict)
}

/// Whether `b` has each foreign key of `a` that acts, under whatever name.
fn acts_alike(a: &Table, b: &Table) -> bool {
    a.references.iter().filter(|own| own.acts()).all(|own| {
        b.references.iter().any(|other| {
            (own.on_delete, own.on_update, &own.columns)
                == (other.on_delete, other.on_update, &other.columns)
                && same(&own.table, &other.table)
                && own.referred.iter().zip(&other.referred).all(|(a, b)| same(a, b))
        })
    })
}
