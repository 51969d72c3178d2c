//! Estimates the size of a table's mirror. The catalog knows neither the row count of a table that
//! was never analyzed nor the uncompressed size of values, so a sample of pages is read.

use sillage_proto::{Result, name::quote, v1::TypeKind};

use super::catalog::{Catalog, CatalogEntry};
use crate::connection::get;

const SAMPLE_BYTES: f64 = (1 << 20) as f64;
/// Some values have to be decompressed to be measured, so fewer rows are measured than counted.
const MEASURED_ROWS: usize = 200;

const SIZES: &str = "
SELECT coalesce(sum(pg_relation_size(leaf)), 0)::float8, coalesce(sum(pg_table_size(leaf)), 0)::float8
FROM unnest($1::oid[]) leaf";

pub struct Estimate {
    pub rows: u64,
    pub bytes: u64,
}

pub async fn estimate(
    catalog: &Catalog,
    entry: &CatalogEntry,
    excluded: &[String],
) -> Result<Estimate> {
    let leaves = Vec::from_iter(entry.leaves.iter().map(|leaf| leaf.file.table));
    let sizes = catalog.row(SIZES, &[&leaves]).await?;
    let (heap, stored): (f64, f64) = (get(&sizes, 0)?, get(&sizes, 1)?);
    let share = (SAMPLE_BYTES / heap.max(1.0)).min(1.0);
    let sample = format!("{} TABLESAMPLE SYSTEM ({})", entry.only(), 100.0 * share);
    let query = format!(
        "SELECT (SELECT count(*)::float8 FROM {sample}), coalesce(avg(saved), 0)::float8 \
         FROM (SELECT {} FROM {sample} LIMIT {MEASURED_ROWS}) s(saved)",
        saved_bytes(entry, excluded)
    );
    let (counted, saved): (f64, f64) = match catalog.row(&query, &[]).await {
        Ok(row) => (get(&row, 0)?, get(&row, 1)?),
        Err(error) if error.is_retryable() => return Err(error),
        // The check says elsewhere why the table cannot be read.
        Err(_) => (0.0, 0.0),
    };
    let rows = if counted > 0.0 { (counted / share) as u64 } else { entry.rows() };
    Ok(Estimate { rows, bytes: (stored + rows as f64 * saved) as u64 })
}

/// SQL for the bytes that compression saves in a row.
fn saved_bytes(entry: &CatalogEntry, excluded: &[String]) -> String {
    let mut sum = "0::int8".to_owned();
    for own in entry.sent().iter().filter(|own| !excluded.contains(&own.field.name)) {
        let cast = match own.of.ours.kind() {
            TypeKind::Bytes => "",
            TypeKind::Text | TypeKind::Json => "::text",
            _ => continue,
        };
        let column = quote(&own.field.name);
        sum += &format!(
            " + CASE WHEN pg_column_compression({column}) IS NULL THEN 0 \
             ELSE octet_length({column}{cast}) - pg_column_size({column}) END"
        );
    }
    sum
}
