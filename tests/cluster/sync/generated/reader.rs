//! Reads both ends with their own drivers, and compares them as text. The house's rows come from PostgreSQL.
//! The others come from their mirrors, which the source's checker has just compared with PostgreSQL.

use anyhow::{Context, Result};
use futures_util::TryStreamExt;

use super::super::server::{Cells, Db, wire_cells};
use crate::support::{Client, Column, Row, Scan, TypeKind, Value, value::Kind};

/// A table as a target should have it.
pub struct Expected {
    pub schema: String,
    pub name: String,
    pub columns: Vec<Column>,
    rows: Vec<String>,
}

pub async fn expected(client: &Client, source: &tokio_postgres::Client) -> Result<Vec<Expected>> {
    let mut tables = Vec::new();
    for table in client.list_tables().await? {
        let scan = Scan::new(&table.full_name().to_string());
        let (schema, name, columns) = (table.schema, table.name, table.columns);
        let mut table = Expected { schema, name, columns, rows: Vec::new() };
        let rows = if table.schema == "house" {
            wire_cells(source, &table.query('"', "house.")).await?
        } else {
            let cell = |value: Value| match value.kind {
                Some(Kind::BytesValue(bytes)) => Some(bytes.to_vec()),
                _ => (!value.is_null()).then(|| value.to_string().into()),
            };
            let pages: Vec<_> = client.scan(scan).try_collect().await?;
            let rows = pages.into_iter().flat_map(|page| page.rows).filter_map(|stored| stored.row);
            rows.map(|row: Row| row.values.into_iter().map(cell).collect()).collect()
        };
        table.rows = table.lines(rows);
        tables.push(table);
    }
    Ok(tables)
}

impl Expected {
    fn query(&self, mark: char, prefix: &str) -> String {
        let quote =
            |name: &str| format!("{mark}{}{mark}", name.replace(mark, &format!("{mark}{mark}")));
        let names =
            Vec::from_iter(self.columns.iter().map(|own| format!("t.{}", quote(&own.name))));
        format!("SELECT {} FROM {prefix}{} t", names.join(", "), quote(&self.name))
    }

    fn lines(&self, rows: Vec<Cells>) -> Vec<String> {
        let cell = |(column, cell): (&Column, Option<Vec<u8>>)| {
            cell.map_or("NULL".into(), |bytes| {
                format!("{:?}", normal(column.column_type().kind(), &bytes))
            })
        };
        let line = |row: Cells| Vec::from_iter(self.columns.iter().zip(row).map(cell)).join(" ");
        rows.into_iter().map(line).collect()
    }

    /// How a target's table differs, if it does.
    pub async fn difference(&self, db: &Db) -> Result<Option<String>> {
        let query = match db {
            Db::Wire(_) => self.query('"', &format!("ONLY {}.", self.schema)),
            _ => self.query('`', ""),
        };
        let rows = db.cells(&query).await.with_context(|| format!("{query:.300}"))?;
        Ok(self.compare(&query, rows))
    }

    /// How the rows that `query` has given differ, if they do.
    pub fn compare(&self, query: &str, rows: Vec<Cells>) -> Option<String> {
        let (mut missing, mut extra) = (self.rows.clone(), Vec::new());
        for row in self.lines(rows) {
            match missing.iter().position(|own| *own == row) {
                Some(at) => drop(missing.swap_remove(at)),
                None => extra.push(row),
            }
        }
        let list = |rows: &[String]| {
            String::from_iter(rows.iter().take(5).map(|row| format!("\n  {row:.600}")))
        };
        let differs = !(missing.is_empty() && extra.is_empty());
        differs.then(|| format!("{query:.300} lacks:{}\nand has:{}", list(&missing), list(&extra)))
    }
}

/// One spelling for all that the servers print for a value.
fn normal(kind: TypeKind, bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    let trimmed = |text: &str| match text.contains('.') {
        true => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => text.to_owned(),
    };
    match kind {
        TypeKind::Bool => {
            text.replace("true", "1").replace("false", "0").replace('t', "1").replace('f', "0")
        }
        TypeKind::Int16 | TypeKind::Int32 | TypeKind::Int64 | TypeKind::Decimal => {
            trimmed(&text.replace(['$', ','], ""))
        }
        TypeKind::Float64 => text.parse::<f64>().map_or(text.to_string(), |own| format!("{own:?}")),
        TypeKind::Bytes => match text.strip_prefix("\\x").or(text.strip_prefix("0x")) {
            Some(hex) => hex.to_lowercase(),
            None => bytes.iter().map(|byte| format!("{byte:02x}")).collect(),
        },
        TypeKind::Time | TypeKind::Timestamp | TypeKind::TimestampTz => {
            trimmed(text.replace('T', " ").trim_end_matches('Z').trim_end_matches("+00"))
        }
        TypeKind::Json => serde_json::from_str::<serde_json::Value>(&text)
            .map_or(text.to_string(), |own| own.to_string()),
        _ => text.into(),
    }
}
