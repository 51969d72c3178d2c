//! Compares a mirror with its table. The server itself converts each value to text, so nothing here shares
//! any code with the connector.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;

use crate::support::{Client, MysqlSession, Scan, Table, TypeKind, Value};

/// SQL for a column's text as a mirror's value prints, and the kind that the docs give its type.
fn expected(name: &str, base: &str, declared: &str) -> (String, TypeKind) {
    use TypeKind::*;
    let (name, is_unsigned) =
        (format!("`{}`", name.replace('`', "``")), declared.contains("unsigned"));
    let number = |kind| (format!("{name} + 0"), kind);
    match base {
        "tinyint" | "year" => number(Int16),
        "smallint" => number(if is_unsigned { Int32 } else { Int16 }),
        "mediumint" => number(Int32),
        "int" => number(if is_unsigned { Int64 } else { Int32 }),
        "bigint" => number(if is_unsigned { Decimal } else { Int64 }),
        "decimal" => number(Decimal),
        "bit" if declared == "bit(1)" => (format!("ELT({name} + 1, 'false', 'true')"), Bool),
        "bit" => (
            format!("CAST({name} AS UNSIGNED)"),
            if declared == "bit(64)" { Decimal } else { Int64 },
        ),
        "float" | "double" => (format!("CAST({name} AS DOUBLE)"), Float64),
        "date" => (name, Date),
        "time" => (name, Time),
        "datetime" => (name, Timestamp),
        "timestamp" => (name, TimestampTz),
        "json" => (format!("REPLACE(CAST({name} AS CHAR), CHAR(10 USING utf8mb4), '\\\\n')"), Json),
        "uuid" => (name, Uuid),
        "char" | "varchar" | "enum" | "set" | "inet4" | "inet6" => {
            (format!("CONVERT({name} USING utf8mb4)"), Text)
        }
        _ if base.ends_with("text") => (format!("CONVERT({name} USING utf8mb4)"), Text),
        _ => (format!("CONCAT('0x', HEX({name}))"), Bytes),
    }
}

/// The one text of a value, which the mirror and the server spell in two ways.
fn spelled(base: &str, text: &str) -> String {
    match base {
        "float" => (text.parse::<f64>().unwrap() as f32).to_string(),
        "double" => text.parse::<f64>().unwrap().to_string(),
        "time" | "datetime" | "timestamp" => {
            let text = text.replace('T', " ").replace('Z', "");
            if text.contains('.') {
                text.trim_end_matches('0').trim_end_matches('.').into()
            } else {
                text
            }
        }
        _ => text.into(),
    }
}

/// `table` is the name that the mirror's table has now. A column whose name starts with `secret` may be left out.
pub async fn compare(
    session: &MysqlSession,
    client: &Client,
    mirror: &Table,
    table: &str,
) -> Result<()> {
    let sql = format!(
        "SELECT column_name, data_type, column_type FROM information_schema.columns \
         WHERE table_schema = '{}' AND table_name = '{table}' AND extra NOT LIKE '%VIRTUAL%'",
        mirror.schema
    );
    let columns = session
        .try_run(&sql)
        .await?
        .into_iter()
        .map(|row| Vec::from_iter(row.into_iter().flatten()));
    let mut columns = BTreeMap::from_iter(columns.map(|row| (row[0].clone(), row)));
    let (mut selected, mut bases) = (Vec::new(), Vec::new());
    for own in &mirror.columns {
        let theirs =
            columns.remove(&own.name).with_context(|| format!("{table} has no {}", own.name))?;
        let (sql, kind) = expected(&own.name, &theirs[1], &theirs[2]);
        ensure!(own.column_type().kind() == kind, "{theirs:?} of {table} is {}", own.column_type());
        selected.push(sql);
        bases.push(theirs[1].clone());
    }
    ensure!(
        columns.keys().all(|name| name.starts_with("secret")),
        "the mirror of {table} lacks {columns:?}"
    );

    let sql = format!(
        "SET @zone = @@time_zone, time_zone = '+00:00'; SELECT {} FROM {}.`{table}`; SET time_zone = @zone",
        selected.join(", "),
        mirror.schema
    );
    let spell = |row: Vec<Option<String>>| {
        Vec::from_iter(row.into_iter().zip(&bases).map(|(text, base)| Some(spelled(base, &text?))))
    };
    let mut theirs = Vec::from_iter(session.try_run(&sql).await?.into_iter().map(spell));
    let pages: Vec<_> =
        client.scan(Scan::new(&mirror.full_name().to_string())).try_collect().await?;
    let text = |value: Value| (!value.is_null()).then(|| value.to_string());
    let rows = pages.into_iter().flat_map(|page| page.rows).filter_map(|stored| stored.row);
    let mut ours =
        Vec::from_iter(rows.map(|row| spell(row.values.into_iter().map(text).collect())));
    theirs.sort();
    ours.sort();
    for (theirs, ours) in theirs.iter().zip(&ours) {
        for ((column, a), b) in mirror.columns.iter().zip(theirs).zip(ours) {
            let same = a
                .iter()
                .zip(b)
                .flat_map(|(a, b)| a.chars().zip(b.chars()))
                .take_while(|(a, b)| a == b);
            let from = same.count().saturating_sub(40);
            let show = |text: &Option<String>| {
                text.as_ref().map(|own| String::from_iter(own.chars().skip(from).take(120)))
            };
            ensure!(
                a == b,
                "{table}.{} is {:?}, and {:?} in its mirror, in the row {:?}",
                column.name,
                show(a),
                show(b),
                theirs[0]
            );
        }
    }
    ensure!(
        theirs.len() == ours.len(),
        "{table} has {} rows, and its mirror {}",
        theirs.len(),
        ours.len()
    );
    Ok(())
}
