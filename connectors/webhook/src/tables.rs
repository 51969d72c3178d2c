//! Which tables a webhook's settings mean.

use sillage_proto::{
    Error, Reason, Result, excerpt, name,
    v1::{SyncSettings, SyncTable, Table},
};

use crate::state::Tracked;

/// The ids of the columns that `rules` leave out. Fails if they name a column that the table lacks, or a part of its key.
pub fn excluded(rules: &SyncTable, table: &Table) -> Result<Vec<u32>> {
    let find = |wanted: &String| {
        let column = table.columns.iter().find(|column| name::matches(&column.name, wanted));
        let message =
            || format!("{} has no column {}; check the name", table.full_name(), excerpt(wanted));
        column.ok_or_else(|| Error::new(Reason::UnknownColumn, message()))
    };
    rules.column_names.keys().try_for_each(|wanted| find(wanted).map(drop))?;
    let columns = rules.excluded_columns.iter().map(find).collect::<Result<Vec<_>>>()?;
    match columns.iter().find(|column| table.primary_key.contains(&column.name)) {
        Some(column) => Err(Error::invalid(format!(
            "{} is part of the key of {}; keep it in",
            excerpt(&column.name),
            table.full_name()
        ))),
        None => Ok(columns.iter().map(|column| column.id).collect()),
    }
}

/// The tables that are meant and can be read, and that `tracked` lacks, each with its listed name. A table waits while
/// an earlier one of its name is tracked.
pub fn lacking<'a>(
    sync: &SyncSettings,
    tracked: &[Tracked],
    ours: &'a [Table],
) -> Vec<(String, &'a Table)> {
    let new = ours
        .iter()
        .filter(|table| !table.unreadable && tracked.iter().all(|own| own.id != table.id));
    let listed = |table: &'a Table| {
        let name = table.full_name().to_string();
        let name = sync
            .tables
            .iter()
            .find(|rules| name::matches(&rules.table, &name))
            .map_or(name, |rules| rules.table.clone());
        let is_free = tracked.iter().all(|own| own.listed != name);
        (is_free && sillage_sink::rules(sync, &name).is_some()).then_some((name, table))
    };
    new.filter_map(listed).collect()
}
