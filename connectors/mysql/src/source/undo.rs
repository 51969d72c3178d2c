//! The script that takes a transaction back, in MySQL's SQL. The catalog is read as it is now.
//!
//! MySQL has no statement that raises an error outside a stored program, and a client may go on after one. So a check
//! fails by setting a switch to its message, which the error then quotes, and counts itself only if it passes. The
//! script commits only if every check has been counted. Triggers cannot be turned off, and need not even be visible.

use std::collections::BTreeSet;

use sillage_connector::{
    join, retry, string_literal,
    undo::{BY_HAND, Dialect, Link, Step, Table, Target, differ, refusal},
};
use sillage_proto::{
    Result, excerpt,
    name::TableName,
    v1::{ReferentialAction, Value},
};

use super::{
    schema::{
        catalog::{self, Shown},
        table::{self as defined, Base, Column},
    },
    server::Server,
    value::{charset::Charset, query},
};
use crate::connection::{qualified, quote};

const SYSTEM_DATABASES: [&str; 4] = ["information_schema", "mysql", "performance_schema", "sys"];

/// The session's variables that the script sets, and puts back at its end.
const SETTINGS: [(&str, &str); 9] = [
    ("character_set_client", "utf8mb4"),
    ("collation_connection", "utf8mb4_bin"),
    ("sql_mode", "'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES'"),
    ("time_zone", "'+00:00'"),
    ("foreign_key_checks", "1"),
    ("unique_checks", "1"),
    ("sql_safe_updates", "0"),
    ("sql_auto_is_null", "0"),
    ("autocommit", "0"),
];

struct Field {
    column: Column,
    charset: Charset,
    /// The characters that several of the character set's own stand for.
    unsure: BTreeSet<char>,
}

struct Mysql {
    /// The columns of each table, in the mirror's order.
    fields: Vec<Vec<Field>>,
    checks: u64,
}

/// Every table that the user can see. Any of them may refer to one of the commit's.
async fn definitions(server: &Server) -> Result<Vec<defined::Table>> {
    let (mut wire, mut all) = (server.connect().await?, Vec::new());
    for [database] in wire
        .rows("SHOW DATABASES")
        .await?
        .into_iter()
        .filter(|[own]| !SYSTEM_DATABASES.contains(&&**own))
    {
        for name in catalog::list(&mut wire, &database).await?.into_iter().flat_map(|own| own.1) {
            match catalog::show(&mut wire, &server.collations, &database, &name).await? {
                Shown::Table(table) => all.push(*table),
                Shown::Locked => {
                    return Err(retry(format!(
                        "table {} is being altered; try again",
                        excerpt(&name)
                    )));
                }
                Shown::Nothing | Shown::Denied | Shown::Unknown(_) => {}
            }
        }
    }
    Ok(all)
}

fn names(table: &defined::Table, ids: &[i32]) -> Option<Vec<String>> {
    ids.iter().map(|&id| Some(table.column(id)?.name.clone())).collect()
}

pub async fn target(server: &Server, mut tables: Vec<Table>) -> Result<Target> {
    let (all, mut fields) = (definitions(server).await?, Vec::new());
    for table in &mut tables {
        let found =
            all.iter().find(|own| own.full_name() == table.name).cloned().unwrap_or_default();
        let places = table.match_columns(&Vec::from_iter(
            found.columns.iter().map(|own| (&*own.name, own.is_generated)),
        ))?;
        if found.engine != "innodb" {
            return Err(refusal(&format!(
                "the engine of {} has no transactions; {BY_HAND}",
                excerpt(&table.name.to_string())
            )));
        }
        let uniques = found.indexes.iter().filter(|index| index.is_unique);
        table.uniques = uniques
            .filter_map(|index| Some((table.places(&names(&found, &index.columns())?)?, false)))
            .collect();
        let mut own = Vec::new();
        for column in places.into_iter().map(|place| found.columns[place].clone()) {
            let charset = server.charset(column.charset()).await?;
            own.push(Field { unsure: charset.ambiguous(), column, charset });
        }
        fields.push(own);
    }
    let link = |child: &defined::Table, own: &defined::Reference| {
        let parent = all
            .iter()
            .map(defined::Table::full_name)
            .filter(|name| server.casing() != 0 && defined::same(&name.schema, &own.database));
        let parent = parent
            .into_iter()
            .find(|name| defined::same(&name.table, &own.table))
            .unwrap_or(TableName::new(&own.database, &own.table));
        // InnoDB cascades no update into the table that it came from.
        let on_update =
            if parent == child.full_name() { ReferentialAction::Restrict } else { own.on_update() };
        let child = (child.full_name(), names(child, &own.columns)?);
        Some(Link {
            child,
            parent: (parent, own.referred.clone()),
            on_delete: own.on_delete(),
            on_update,
            is_deferred: false,
        })
    };
    let links = all
        .iter()
        .flat_map(|child| child.references.iter().filter_map(|own| link(child, own)))
        .collect();
    let notes = vec!["Triggers fire for it. If one changes a row of the commit, it fails.".into()];
    Ok(Target { tables, links, notes, dialect: Box::new(Mysql { fields, checks: 0 }) })
}

/// Whether text means the same in quotes under every character set and SQL mode.
fn is_plain(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'\\')
}

fn string(text: &str) -> String {
    if is_plain(text) { string_literal(text) } else { format!("_utf8mb4 X'{}'", hex::encode(text)) }
}

impl Field {
    fn inexact(&self, value: &Value) -> sillage_proto::Error {
        let (value, name) = (excerpt(&value.to_string()), excerpt(&self.column.name));
        refusal(&format!(
            "the mirror's {value} does not tell the bytes that column {name} had; {BY_HAND}"
        ))
    }

    /// The value's text, if other bytes would read as that too.
    fn unsure_text<'a>(&self, value: &'a Value) -> Option<&'a str> {
        value.as_text().filter(|text| text.contains(|c| self.unsure.contains(&c)))
    }

    fn literal(&self, value: &Value) -> Result<String> {
        Ok(match value.as_text() {
            _ if value.is_null() => "NULL".into(),
            Some(text) if self.column.base() == Base::Json => {
                format!("CAST({} AS JSON)", string(text))
            }
            Some(text)
                if !self.column.collation.is_empty()
                    && is_plain(text)
                    && self.charset.encode(text).is_some_and(|own| own == text.as_bytes()) =>
            {
                string_literal(text)
            }
            _ => query::literal(value, &self.column, &self.charset)
                .ok_or_else(|| self.inexact(value))?,
        })
    }

    /// The literal of a value that is to be stored.
    fn assigned(&self, value: &Value) -> Result<String> {
        let is_opaque =
            |text: &str| self.column.base() == Base::Json && text.contains("\"base64:type");
        match value.as_text() {
            Some(text) if is_opaque(text) || self.unsure_text(value).is_some() => {
                Err(self.inexact(value))
            }
            _ => self.literal(value),
        }
    }

    /// A test for just this value. `=` alone would take text in another case for it.
    fn test(&self, value: &Value, is_key: bool) -> Result<String> {
        let (name, literal) = (quote(&self.column.name), self.literal(value)?);
        let has_bytes = !self.column.collation.is_empty()
            || matches!(self.column.base(), Base::Geometry | Base::Vector);
        Ok(match is_key {
            _ if value.is_null() => format!("{name} IS NULL"),
            _ if let Some(text) = self.unsure_text(value) => {
                format!("HEX(CONVERT({name} USING utf8mb4)) = HEX({})", string(text))
            }
            _ if !has_bytes => format!("{name} = {literal}"),
            true => format!("{name} = {literal} AND HEX({name}) = HEX({literal})"),
            false => format!("HEX({name}) = HEX({literal})"),
        })
    }
}

impl Dialect for Mysql {
    fn name(&self) -> &'static str {
        "MySQL"
    }

    fn is_own_child(&self) -> bool {
        true
    }

    fn has_triggers(&self) -> bool {
        true
    }

    fn begin(&self) -> String {
        let save = join(SETTINGS, "", |(name, value)| {
            format!("SET @sillage_{name} = @@{name}, {name} = {value};\n")
        });
        format!(
            "{save}SET @sillage_checks = 0;\nSET TRANSACTION ISOLATION LEVEL REPEATABLE READ;\nSTART TRANSACTION;\n"
        )
    }

    fn step(
        &mut self,
        (place, table): (usize, &Table),
        row: &[Value],
        step: Step<'_>,
        failure: &str,
    ) -> Result<String> {
        let (fields, name) =
            (&self.fields[place], qualified(&table.name.schema, &table.name.table));
        let list = |places: &mut dyn Iterator<Item = usize>,
                    by,
                    show: &dyn Fn(usize) -> Result<String>|
         -> Result<String> {
            Ok(places.map(show).collect::<Result<Vec<_>>>()?.join(by))
        };
        let compared =
            || (0..row.len()).filter(|at| table.key.contains(at) || !table.generated.contains(at));
        let condition = || {
            list(&mut compared(), " AND ", &|at| fields[at].test(&row[at], table.key.contains(&at)))
        };
        // A locking read keeps others from adding such a row.
        let counted = |from: &str, test: String| {
            format!(
                "SET @sillage_rows = NULL;\nSELECT COUNT(*) INTO @sillage_rows FROM {from} WHERE {test} FOR UPDATE"
            )
        };
        let (statement, count) = match step {
            Step::Insert(copies) => {
                let values = list(&mut table.written(), ", ", &|at| fields[at].assigned(&row[at]))?;
                let names = join(table.written(), ", ", |at| quote(&fields[at].column.name));
                (
                    format!(
                        "INSERT INTO {name} ({names}) VALUES {}",
                        join(0..copies, ", ", |_| format!("({values})"))
                    ),
                    copies,
                )
            }
            Step::Update(new) => {
                // A time that is not set may be one that an update moves by itself.
                let is_time = |at: usize| {
                    matches!(fields[at].column.base(), Base::Datetime | Base::Timestamp)
                };
                let set = |at: usize| {
                    Ok(format!(
                        "{} = {}",
                        quote(&fields[at].column.name),
                        fields[at].assigned(&new[at])?
                    ))
                };
                let set = list(
                    &mut table.written().filter(|&at| differ(row, new, [at]) || is_time(at)),
                    ", ",
                    &set,
                )?;
                (format!("UPDATE {name} SET {set} WHERE {}", condition()?), 1)
            }
            Step::Delete(copies, 0) => {
                (format!("DELETE FROM {name} WHERE {}", condition()?), copies)
            }
            Step::Delete(copies, _) => {
                (format!("DELETE FROM {name} WHERE {} LIMIT {copies}", condition()?), copies)
            }
            Step::Count(count) => (counted(&name, condition()?), count),
            Step::Children(link, key, count) => {
                let refers = |at: usize| {
                    Ok(format!(
                        "{} = {}",
                        quote(&link.child.1[at]),
                        fields[key[at]].literal(&row[key[at]])?
                    ))
                };
                (
                    counted(
                        &qualified(&link.child.0.schema, &link.child.0.table),
                        list(&mut (0..key.len()), " AND ", &refers)?,
                    ),
                    count,
                )
            }
        };
        let found = if matches!(step, Step::Count(_) | Step::Children(..)) {
            "@sillage_rows"
        } else {
            "ROW_COUNT()"
        };
        self.checks += 1;
        Ok(format!(
            "{statement};\nSET foreign_key_checks = IF({found} = {count}, 'ON', {}), @sillage_checks = @sillage_checks + 1;\n",
            string(failure)
        ))
    }

    fn end(&self) -> String {
        let restore =
            join(SETTINGS.iter().rev(), "", |(name, _)| format!("SET {name} = @sillage_{name};\n"));
        format!(
            "SET @sillage_end = IF(@sillage_checks = {}, 'COMMIT', 'DO 0');\nPREPARE sillage_end FROM @sillage_end;\n\
             EXECUTE sillage_end;\nDEALLOCATE PREPARE sillage_end;\nROLLBACK;\n{restore}",
            self.checks
        )
    }
}
