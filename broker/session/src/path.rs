//! Applies `search_path`, by writing a schema before each name of a statement that has none.
//!
//! Names are resolved as the outermost statement begins, so the path cannot be set inside a block.

use sillage_core::state::Database;
use sillage_proto::{
    excerpt,
    name::{TableName, fold, matches},
};
use sillage_sql::{
    error::{instead, misuse},
    syntax::{self, Bare, Control, Kind, Reading, Script, Statement},
};
use sillage_storage::fault::Result;

use crate::{outbox::Outbox, session::Session, settings::SEARCH_PATH};

/// The statement with its schemas, and its new text. `None` if it can run as it is.
pub fn apply(
    session: &mut Session,
    outbox: &Outbox<'_>,
    (sql, reading): (&str, Reading),
    statement: &Statement,
) -> Result<Option<(String, Statement)>> {
    let sets_path = |inner: &&Statement| matches!(&inner.kind, Kind::Set { name, .. } | Kind::Reset(name) if name == SEARCH_PATH);
    if matches!(statement.kind, Kind::Control(Control::Block(_) | Control::If { .. }))
        && statement.flatten().iter().any(sets_path)
    {
        return Err(instead("SET search_path inside IF or a block", "put it before").into());
    } else if session.settings.has_default_path() {
        return Ok(None);
    }
    // A statement with no bare name must not take the transaction's snapshot.
    let mut known = None;
    let qualified = syntax::qualify(&sql[statement.span.clone()], reading, |name, role| {
        let (database, path) = match &known {
            Some(known) => known,
            None => known.insert(session.with_transaction(outbox, |txn, driver, _| {
                Ok((
                    driver.system.database.clone(),
                    driver.system.settings.search_path(&txn.rights().user().name),
                ))
            })?),
        };
        schema_of(database, path, name, role)
    })?;
    let Some(sql) = qualified else { return Ok(None) };
    let statement = Script::reading(&sql, reading).next_statement()?;
    Ok(statement.map(|statement| (sql, statement)))
}

fn schema_of(
    database: &Database,
    path: &[String],
    name: &str,
    role: Bare,
) -> Result<Option<String>> {
    let has_it = |schema: &&String| {
        let full = TableName::new(*schema, name);
        let mut tables =
            database.tables().map(|table| &table.def).filter(|def| matches(&def.schema, schema));
        match role {
            Bare::Relation => database.has_relation(&full),
            Bare::New => false,
            Bare::Index => {
                tables.any(|def| def.indexes.iter().any(|index| matches(&index.name, name)))
            }
            Bare::Trigger => {
                tables.any(|def| def.triggers.iter().any(|own| matches(&own.trigger.name, name)))
            }
        }
    };
    let (found, folded) = (path.iter().find(has_it), fold(name));
    let is_built_in = folded.starts_with("pg_") || ["inserted", "deleted"].contains(&&*folded);
    // Left bare, the name would mean a table of that name in the default schema.
    if found.is_none()
        && role == Bare::Relation
        && is_built_in
        && !database.has_relation(&syntax::Name::bare(name).table())
    {
        return Ok(None);
    }
    let first = path.iter().find(|schema| database.has_schema(schema));
    let schema = found.or(first).or(path.last()).ok_or_else(|| {
        misuse(
            "3F000",
            format!(
                "search_path is empty, so {} needs a schema; write one before it",
                excerpt(name)
            ),
        )
    })?;
    Ok(Some(schema.clone()))
}
