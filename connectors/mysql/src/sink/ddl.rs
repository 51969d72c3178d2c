//! Creates and alters a target's tables. Each statement commits by itself.

use sillage_connector::{join, problem};
use sillage_proto::{
    Result,
    v1::{Column, job_report::Problem},
};
use sillage_sink::{Alter, ColumnDef, DataType, TableRef, unsupported};

use super::{
    catalog::{LONG_KEY, ROW_ID, ROW_INDEX},
    columns::{self, Shown},
    journal,
    session::Connection,
    types::{KEY_COLUMNS, key_lengths, literal, type_for, unit_bytes},
};
use crate::connection::{code, quote, string};

/// How many units of each text the row index has, so that 16 of them fit.
const ROW_INDEX_UNITS: u64 = 47;
const MOST_COLUMNS: usize = 1017;

const ROW_TOO_LARGE: u16 = 1118;
/// A key, or a value in it, is too long for an index.
const TOO_LONG_FOR_KEY: [u16; 5] = [1071, 1170, 1265, 1406, 1709];
const UNDER_FOREIGN_KEY: [u16; 4] = [1025, 1832, 1833, 3780];

/// Runs a statement that defines columns. If they do not fit a row, it is tried with their text outside the
/// row, and then without InnoDB's check that the longest row would fit.
async fn define(db: &mut Connection, statement: impl Fn(bool) -> String) -> Result<()> {
    for is_wide in [false, true] {
        match db.run_ddl(&statement(is_wide)).await {
            Err(error) if code(&error) == ROW_TOO_LARGE => {}
            done => return done,
        }
    }
    db.run("SET innodb_strict_mode = OFF").await?;
    db.run_ddl(&statement(true)).await.and(db.run("SET innodb_strict_mode = DEFAULT").await)
}

/// What takes the place of a primary key, with a comma before it.
fn row_id(db: &Connection, verb: &str) -> String {
    let column = format!(", {verb} {ROW_ID} BIGINT UNSIGNED AUTO_INCREMENT INVISIBLE PRIMARY KEY");
    if db.requires_key { column } else { String::new() }
}

fn long_key(key: &[Column]) -> String {
    let indexed = &key[..key.len().min(KEY_COLUMNS)];
    let part = |(column, length): (&Column, u32)| match unit_bytes(column) {
        Some(_) => format!("{}({length})", quote(&column.name)),
        None => quote(&column.name),
    };
    format!("INDEX {LONG_KEY} ({})", join(indexed.iter().zip(key_lengths(indexed)), ", ", part))
}

pub fn rehearse(db: &Connection, name: &TableRef, columns: &[Column]) -> Vec<Problem> {
    // The row id can be needed at any time.
    let (count, most) = (columns.len(), MOST_COLUMNS - usize::from(db.requires_key));
    let cause = format!("{name} would have {count} columns, and this server has room for {most}");
    Vec::from_iter((count > most).then(|| problem(cause, "leave some out with --exclude")))
}

pub async fn create(
    db: &mut Connection,
    name: &TableRef,
    columns: &[Column],
    key: &[String],
) -> Result<()> {
    let key = Vec::from_iter(
        key.iter().filter_map(|name| columns.iter().find(|own| own.name == *name).cloned()),
    );
    let (primary, rest) = match key.len() {
        0 => (&[][..], row_id(db, "")),
        1..=KEY_COLUMNS => {
            (&key[..], format!(", PRIMARY KEY ({})", join(&key, ", ", |own| quote(&own.name))))
        }
        _ => (&[][..], format!(", {}{}", long_key(&key), row_id(db, ""))),
    };
    let (name, collation) = (quote(&name.table), db.collation);
    define(db, |is_wide| {
        let parts = join(columns, ", ", |column| {
            let rule = if column.not_null { " NOT NULL" } else { "" };
            format!(
                "{} {}{rule}",
                quote(&column.name),
                type_for(column, primary, is_wide, collation)
            )
        });
        format!(
            "CREATE TABLE IF NOT EXISTS {name} ({parts}{rest}) ENGINE = InnoDB ROW_FORMAT = DYNAMIC"
        )
    })
    .await
}

/// The names of the columns of one of a table's indexes.
async fn index(db: &mut Connection, table: &TableRef, index: &str) -> Result<Vec<String>> {
    let sql = format!(
        "SELECT column_name FROM information_schema.statistics \
         WHERE table_schema = DATABASE() AND table_name = {} AND index_name = '{index}'",
        string(&table.table)
    );
    Ok(db.query(&sql).await?.concat())
}

/// The clauses that give a key's text columns the types for `primary`.
async fn retype_key(
    db: &mut Connection,
    table: &TableRef,
    key: &[Column],
    primary: &[Column],
) -> Result<String> {
    let (def, mut clauses) = (db.table_def(table).await?.unwrap_or_default(), String::new());
    for column in key.iter().filter(|own| unit_bytes(own).is_some()) {
        let Some(theirs) = def.column(&column.name) else { continue };
        let to = type_for(column, primary, false, db.collation);
        clauses += &(Shown::read(db, &table.table).await?.modify(theirs, &to, true)? + ", ");
    }
    Ok(clauses)
}

pub async fn alter(
    db: &mut Connection,
    uid: &str,
    table: &TableRef,
    alter: Alter<'_>,
) -> Result<()> {
    let (name, collation) = (quote(&table.table), db.collation);
    let action = match alter {
        Alter::Add(column, _) => {
            let (own, to) =
                (quote(&column.name), |is_wide| type_for(column, &[], is_wide, collation));
            return define(db, |is_wide| format!("ALTER TABLE {name} ADD {own} {}", to(is_wide)))
                .await;
        }
        Alter::Fill(column, value) => {
            // A column that is set, if only to itself, is not stamped with the time.
            let stamped = format!(
                "SELECT column_name FROM information_schema.columns WHERE table_schema = DATABASE() \
                 AND table_name = {} AND extra LIKE '%on update%'",
                string(&table.table)
            );
            let kept =
                db.query(&stamped).await?.concat().into_iter().filter(|own| *own != column.name);
            let kept = String::from_iter(kept.map(|own| format!(", {0} = {0}", quote(&own))));
            let (own, value) = (quote(&column.name), literal(column, value));
            return db.run(&format!("UPDATE {name} SET {own} = {value}{kept}")).await;
        }
        Alter::Rename(column, to) => {
            format!("RENAME COLUMN {} TO {}", quote(&column.name), quote(to))
        }
        Alter::Retype { theirs, ours, key, synced } => {
            let key = if index(db, table, LONG_KEY).await?.is_empty() { key } else { &[] };
            let shown = Shown::read(db, &table.table).await?;
            let [narrow, wide] =
                [false, true].map(|is_wide| type_for(ours, key, is_wide, collation));
            let modify = |to| shown.modify(theirs, to, theirs.not_null);
            let clauses = [modify(&narrow)?, modify(&wide)?];
            let statement =
                |is_wide| format!("ALTER TABLE {name} {}", clauses[usize::from(is_wide)]);
            return match define(db, statement).await {
                Err(error) if UNDER_FOREIGN_KEY.contains(&code(&error)) => {
                    let column = (table.table.clone(), theirs.name.clone());
                    let statements = columns::retype_linked(db, column, &narrow, synced).await?;
                    journal::run(db, uid, &statements.ok_or(error)?).await
                }
                retyped => retyped,
            };
        }
        Alter::AllowNull(column) => {
            Shown::read(db, &table.table).await?.modify(column, &column.declared, false)?
        }
        Alter::Drop(column) => format!("DROP COLUMN {}", quote(&column.name)),
        Alter::DropKey(_) if !index(db, table, LONG_KEY).await?.is_empty() => {
            format!("DROP INDEX {LONG_KEY}")
        }
        Alter::DropKey(columns) => {
            let own = index(db, table, "PRIMARY").await?;
            if own.len() != columns.len() || own.iter().any(|it| !columns.contains(it)) {
                return Ok(());
            }
            format!("DROP PRIMARY KEY{}", row_id(db, "ADD"))
        }
        Alter::AddKey(key) => {
            let is_free = index(db, table, "PRIMARY").await?.is_empty() && key.len() <= KEY_COLUMNS;
            let names = join(key, ", ", |own| quote(&own.name));
            let primary = format!(
                "ALTER TABLE {name} {}ADD PRIMARY KEY ({names})",
                retype_key(db, table, key, key).await?
            );
            if is_free {
                match define(db, |_| primary.clone()).await {
                    Err(error) if TOO_LONG_FOR_KEY.contains(&code(&error)) => {}
                    added => return added,
                }
            }
            format!("{}ADD {}", retype_key(db, table, key, &[]).await?, long_key(key))
        }
        Alter::LengthenKey(key) => {
            let def = db.table_def(table).await?.unwrap_or_default();
            let is_shortened = |(column, length): (&Column, u32)| {
                let theirs = def.column(&column.name).map(|own| &own.data_type);
                let most = Some(u64::from(length));
                column.column_type().max_length != Some(length)
                    && match theirs {
                        Some(DataType::Text { chars, .. }) => {
                            *chars <= most && chars.is_some_and(|own| own >= 48)
                        }
                        Some(DataType::Bytes { most: own, .. }) => Some(*own) <= most,
                        _ => false,
                    }
            };
            let is_ours = def.unguarded_children.is_empty()
                && index(db, table, "PRIMARY").await?.len() == key.len();
            if !(is_ours
                && index(db, table, LONG_KEY).await?.is_empty()
                && key.iter().zip(key_lengths(key)).any(is_shortened))
            {
                return Err(unsupported("its key is as long as it was meant to be"));
            }
            // The statement would commit what has been written so far.
            db.run("ROLLBACK").await?;
            format!(
                "DROP PRIMARY KEY, {}ADD {}{}",
                retype_key(db, table, key, &[]).await?,
                long_key(key),
                row_id(db, "ADD")
            )
        }
        Alter::IndexRows(layout) => {
            let part = |column: &ColumnDef| match column.data_type {
                DataType::Text { chars: length, .. }
                    if length.is_none_or(|own| own > ROW_INDEX_UNITS) =>
                {
                    Some(format!("{}({ROW_INDEX_UNITS})", quote(&column.name)))
                }
                DataType::Bytes { most, .. } => {
                    Some(format!("{}({})", quote(&column.name), most.min(4 * ROW_INDEX_UNITS)))
                }
                _ => column.is_indexable.then(|| quote(&column.name)),
            };
            format!(
                "ADD INDEX {ROW_INDEX} ({})",
                join(layout.columns.iter().filter_map(part).take(KEY_COLUMNS), ", ", String::from)
            )
        }
        Alter::UnindexRows if index(db, table, ROW_INDEX).await?.is_empty() => return Ok(()),
        Alter::UnindexRows => format!("DROP INDEX {ROW_INDEX}"),
        Alter::DropTable => return db.run_ddl(&format!("DROP TABLE IF EXISTS {name}")).await,
    };
    define(db, |_| format!("ALTER TABLE {name} {action}")).await
}
