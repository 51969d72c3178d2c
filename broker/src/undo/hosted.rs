//! The script for hosted tables, in Sillage's own SQL. Their triggers are off in it, as the commit has what those did.

use std::sync::Arc;

use sillage_connector::{
    escaped_literal, join,
    undo::{self, BY_HAND, Dialect, Link, Step, Target, differ, refusal},
};
use sillage_core::state::{Database, Table};

use sillage_proto::{
    Result, excerpt,
    name::quote,
    types::{Collation, Variant},
    v1::{Column, TypeKind, Value, value::Kind},
};
use sillage_sql::{
    Datum,
    value::{Casting, cast},
};

struct Hosted {
    has_triggers: bool,
}

pub fn target(database: &Database, changed: &[Arc<Table>], mut tables: Vec<undo::Table>) -> Target {
    let places = |all: &[u32]| Vec::from_iter(all.iter().map(|&place| place as usize));
    for (own, table) in tables.iter_mut().zip(changed) {
        let keys = [&table.def.primary_key]
            .into_iter()
            .chain(table.unique_indexes().map(|index| &index.columns));
        own.uniques = keys.filter(|key| !key.is_empty()).map(|key| (places(key), false)).collect();
        own.fixed.extend(table.identity().map(|(place, _)| place));
    }
    let mut links = Vec::new();
    for child in database.tables() {
        for (index, reference) in child.references() {
            links.extend(database.table_by_id(reference.table).map(|parent| Link {
                child: (child.name(), child.names(&index.columns)),
                parent: (
                    parent.name(),
                    parent.names(parent.key_places(parent.referred(reference))),
                ),
                on_delete: reference.on_delete(),
                on_update: reference.on_update(),
                is_deferred: false,
            }));
        }
    }
    let has_triggers = changed.iter().any(|table| !table.def.triggers.is_empty());
    let notes = has_triggers
        .then(|| "Triggers do not fire for it. That takes CONTROL on their tables.".into());
    Target {
        tables,
        links,
        notes: notes.into_iter().collect(),
        dialect: Box::new(Hosted { has_triggers }),
    }
}

fn literal(value: &Value) -> String {
    match &value.kind {
        Some(Kind::TextValue(text)) => escaped_literal(text),
        Some(Kind::DoubleValue(_)) => format!("'{value}'"),
        Some(Kind::BytesValue(bytes)) => format!("'\\x{}'", hex::encode(bytes)),
        _ => value.to_string(),
    }
}

/// The literal for a value that is to be stored, if SQL would store just that.
fn assigned(value: &Value, column: &Column) -> Result<String> {
    let of = column.column_type();
    let given = if let Some(Kind::DoubleValue(_)) = value.kind {
        value.to_string().into()
    } else {
        Datum::from_stored(value.clone(), TypeKind::Unspecified)
    };
    let stored = cast(given, of, Casting::Assignment).and_then(|datum| datum.to_stored(column));
    if stored.is_ok_and(|stored| !differ(&[stored], std::slice::from_ref(value), [0])) {
        return Ok(literal(value));
    }
    let (value, column) = (excerpt(&value.to_string()), excerpt(&column.name));
    Err(refusal(&format!("SQL would not store {value} in column {column} as it was; {BY_HAND}")))
}

/// A test that a column has just this value. For some types, `=` also holds for other spellings of it.
fn test(value: &Value, column: &Column) -> Result<String> {
    use TypeKind::*;
    let (name, of) = (quote(&column.name), column.column_type());
    let is_plain = (of.variant, of.collation) == (Variant::Plain, Collation::CodePoint);
    Ok(match of.kind() {
        _ if value.is_null() => format!("{name} IS NULL"),
        Bool | Int16 | Int32 | Int64 | Text | Bytes | Date | Uuid if is_plain => {
            format!("{name} = {}", literal(value))
        }
        _ => {
            let text = cast(Datum::from_stored(value.clone(), of), Text.into(), Casting::Explicit)?;
            format!("CAST({name} AS text) COLLATE \"C\" = {}", escaped_literal(&text.to_string()))
        }
    })
}

fn condition(table: &undo::Table, row: &[Value]) -> Result<String> {
    let mut tests = Vec::new();
    for (place, (value, column)) in row.iter().zip(&table.columns).enumerate() {
        let (exact, equal) =
            (test(value, column)?, format!("{} = {}", quote(&column.name), literal(value)));
        // The key is what finds the row.
        let is_comparable = column.column_type().collation == Collation::CodePoint;
        tests.extend(
            (table.key.contains(&place) && is_comparable && exact != equal).then_some(equal),
        );
        tests.push(exact);
    }
    Ok(tests.join(" AND "))
}

impl Dialect for Hosted {
    fn name(&self) -> &'static str {
        "Sillage"
    }

    fn begin(&self) -> String {
        format!(
            "BEGIN;\n{}",
            if self.has_triggers { "SET LOCAL skip_triggers = on;\n" } else { "" }
        )
    }

    fn step(
        &mut self,
        (_, table): (usize, &undo::Table),
        row: &[Value],
        step: Step<'_>,
        failure: &str,
    ) -> Result<String> {
        let (name, fail) =
            (table.name.to_sql(), format!("THROW 50000, {}, 1;\n", escaped_literal(failure)));
        let insert = |copies: u64| -> Result<String> {
            let values =
                row.iter().zip(&table.columns).map(|(value, column)| assigned(value, column));
            let (names, values) = (
                join(&table.columns, ", ", |own| quote(&own.name)),
                values.collect::<Result<Vec<_>>>()?.join(", "),
            );
            let overriding = if table.fixed.is_empty() { "" } else { " OVERRIDING SYSTEM VALUE" };
            Ok(format!("INSERT INTO {name} ({names}){overriding} VALUES ({values});\n")
                .repeat(copies as usize))
        };
        Ok(match step {
            Step::Insert(copies) => insert(copies)?,
            Step::Update(new) => {
                let changed = table.written().filter(|&place| differ(row, new, [place]));
                let set = |place: usize| {
                    Ok(format!(
                        "{} = {}",
                        quote(&table.columns[place].name),
                        assigned(&new[place], &table.columns[place])?
                    ))
                };
                let set = changed.map(set).collect::<Result<Vec<_>>>()?.join(", ");
                format!(
                    "UPDATE {name} SET {set} WHERE {};\nIF @@ROWCOUNT <> 1 {fail}",
                    condition(table, row)?
                )
            }
            // No statement deletes only some of equal rows.
            Step::Delete(copies, others) => {
                let back = if others > 0 { insert(others)? } else { String::new() };
                format!(
                    "DELETE FROM {name} WHERE {};\nIF @@ROWCOUNT <> {} {fail}{back}",
                    condition(table, row)?,
                    copies + others
                )
            }
            Step::Count(count) => format!(
                "IF (SELECT count(*) FROM {name} WHERE {}) <> {count} {fail}",
                condition(table, row)?
            ),
            Step::Children(link, key, count) => {
                let refers = join(link.child.1.iter().zip(key), " AND ", |(column, &place)| {
                    format!("{} = {}", quote(column), literal(&row[place]))
                });
                format!(
                    "IF (SELECT count(*) FROM {} WHERE {refers}) <> {count} {fail}",
                    link.child.0.to_sql()
                )
            }
        })
    }

    fn end(&self) -> String {
        "COMMIT;\n".into()
    }
}
