//! Reads a table's definition from SQLite's pragmas.

use rusqlite::Connection;
use sillage_sink::{Child, ColumnDef, TableDef, TableRef};

use crate::{affinity::Affinity, ddl::ROW_INDEX};

fn all<T>(
    db: &Connection,
    sql: &str,
    name: &str,
    read: impl FnMut(&rusqlite::Row<'_>) -> rusqlite::Result<T>,
) -> rusqlite::Result<Vec<T>> {
    db.prepare(sql)?.query_map([name], read)?.collect()
}

pub fn table_def(db: &Connection, table: &str) -> rusqlite::Result<Option<TableDef>> {
    let sql = "SELECT name, type, \"notnull\", dflt_value IS NOT NULL, hidden > 1 \
               FROM pragma_table_xinfo(?1)";
    let columns = all(db, sql, table, |row| {
        let declared: String = row.get(1)?;
        let plain =
            ColumnDef::new(row.get(0)?, Affinity::of(&declared).data_type(), declared, row.get(2)?);
        Ok(ColumnDef { has_default: row.get(3)?, is_generated: row.get(4)?, ..plain })
    })?;
    if columns.is_empty() {
        return Ok(None);
    }
    let sql = "SELECT name FROM pragma_table_xinfo(?1) WHERE pk";
    let keys = vec![all(db, sql, table, |row| row.get(0))?];
    let mut def = TableDef { columns, unique: keys.concat(), keys, ..TableDef::default() };
    let sql = "SELECT name, partial FROM pragma_index_list(?1) WHERE \"unique\"";
    for (index, is_partial) in all(db, sql, table, |row| <(String, bool)>::try_from(row))? {
        let sql = "SELECT name, coll FROM pragma_index_xinfo(?1) WHERE key";
        let parts = all(db, sql, &index, |row| <(Option<String>, String)>::try_from(row))?;
        for (name, _) in parts.iter().filter(|part| !part.1.eq_ignore_ascii_case("BINARY")) {
            for own in def.columns.iter_mut().filter(|own| Some(&own.name) == name.as_ref()) {
                let fix = "create the table anew, with no COLLATE on that column";
                own.collation_fix = Some(fix.into());
            }
        }
        // An expression or a condition can depend on any column.
        match Option::<Vec<_>>::from_iter(parts.into_iter().map(|part| part.0)) {
            Some(columns) if !is_partial => {
                def.unique.extend(columns.clone());
                def.keys.push(columns);
            }
            _ => def.unique.extend(def.columns.iter().map(|column| column.name.clone())),
        }
    }
    let sql = "SELECT name FROM pragma_index_list(?1)";
    def.finds_rows = all(db, sql, table, |row| row.get::<_, String>(0))?
        .iter()
        .any(|own| own.starts_with(ROW_INDEX));
    // A key that names no columns of its parent refers to the primary key.
    let sql = "SELECT t.name, k.id, k.\"from\", p.name, k.on_update = 'CASCADE' \
               FROM sqlite_schema t, pragma_foreign_key_list(t.name) k, pragma_table_xinfo(?1) p \
               WHERE t.type = 'table' AND k.\"table\" = ?1 COLLATE NOCASE \
               AND ifnull(p.name = k.\"to\" COLLATE NOCASE, p.pk = k.seq + 1) ORDER BY 1, 2, k.seq";
    let parts = all(db, sql, table, |row| <(String, i64, String, String, bool)>::try_from(row))?;
    for key in parts.chunk_by(|a, b| (&a.0, a.1) == (&b.0, b.1)) {
        let follows = key.iter().filter(|own| own.4).map(|own| (own.2.clone(), own.3.clone()));
        let table = TableRef { schema: String::new(), table: key[0].0.clone() };
        def.unguarded_children.push(Child { table, follows: follows.collect() });
    }
    Ok(Some(def))
}
