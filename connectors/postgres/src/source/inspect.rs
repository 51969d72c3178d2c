//! Checks in the catalog that the stream still carries every change of the mirrored tables. A run
//! does this when it starts, at each poll, and before a comparison.

use sillage_proto::{Error, Result, name::TableName};

use super::{
    catalog::Entries, check, error::needs_recopy, run::SourceRun, slot, stored::TrackedTable,
};

pub fn dropped(tracked: &TrackedTable) -> Error {
    needs_recopy(format!("the table {} has been dropped", tracked.mirror))
}

/// Returns the tables' catalog entries. Fails if the publication was altered, or if a table was
/// dropped, replaced, unpublished, made unfit for publishing, or given another key.
pub async fn inspect(source: &mut SourceRun) -> Result<Entries> {
    let (catalog, tables) = (&mut source.catalog, &source.state.tables);
    if slot::publication(catalog).await? != source.state.publication {
        let name = &catalog.own_name;
        return Err(needs_recopy(format!("the publication {name} has been dropped or altered")));
    }
    let names =
        tables.iter().map(|tracked| tracked.mirror.parse()).collect::<Result<Vec<TableName>>>()?;
    let named = catalog.resolve(&names).await?;
    let entries =
        catalog.entries(&Vec::from_iter(tables.iter().map(|tracked| tracked.oid))).await?;
    for (tracked, named) in tables.iter().zip(named) {
        let table = &tracked.mirror;
        if named.is_some_and(|oid| oid != tracked.oid) {
            let cause = format!("the table {table} has been replaced by another of that name");
            return Err(needs_recopy(cause));
        }
        if tracked.is_gone() {
            continue;
        }
        let entry = entries.get(&tracked.oid).ok_or_else(|| dropped(tracked))?;
        if entry.membership != tracked.membership {
            let cause = format!("the table {table} has been taken out of the publication");
            return Err(needs_recopy(cause));
        }
        check::stop_at_first(&check::unpublishable(entry, catalog.version))?;
        if !tracked.keeps_key(entry) {
            return Err(needs_recopy(format!("the table {table} has another key now")));
        }
    }
    Ok(entries)
}
