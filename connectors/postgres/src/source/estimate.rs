//! Estimates the size of a table's mirror. The catalog knows neither the row count of a table that
//! was never analyzed nor the uncompressed size of values, so a sample of pages is read.

use sillage_proto::{Result, name::quote, v1::TypeKind};

use sillage_source::Shape;

use super::{catalog::tables::Table, describe::Look, session::Session};
use crate::connection::{error, get};

const SAMPLE_BYTES: f64 = (1 << 20) as f64;
/// Some values have to be decompressed to be measured, so fewer rows are measured than counted.
const MEASURED_ROWS: usize = 200;

const SIZES: &str = "
SELECT coalesce(sum(pg_relation_size(leaf)), 0)::float8, coalesce(sum(pg_table_size(leaf)), 0)::float8
FROM unnest($1::oid[]) leaf";

/// About how many rows a table has, and how many bytes those take.
pub async fn estimate(
    session: &mut Session,
    look: &Look<'_>,
    root: &Table,
    shape: &Shape,
) -> Result<(u64, u64)> {
    let leaves = look.tables.leaves(root);
    let planned = leaves.iter().filter_map(|leaf| leaf.rows).fold(0, u64::saturating_add);
    let measured = async {
        let sizes =
            session.row(SIZES, &[&Vec::from_iter(leaves.iter().map(|leaf| leaf.oid))]).await?;
        let (heap, stored): (f64, f64) = (get(&sizes, 0)?, get(&sizes, 1)?);
        if heap == 0.0 {
            return Ok((0, 0));
        }
        let share = (SAMPLE_BYTES / heap).min(1.0);
        let sample = format!("{} TABLESAMPLE SYSTEM ({})", root.only(), 100.0 * share);
        let query = format!(
            "SELECT (SELECT count(*)::float8 FROM {sample}), coalesce(avg(saved), 0)::float8 \
             FROM (SELECT {} FROM {sample} LIMIT {MEASURED_ROWS}) s(saved)",
            saved_bytes(look, shape)
        );
        let (counted, saved): (f64, f64) =
            match session.sql.query_one(&query, &[]).await.map_err(error) {
                Ok(row) => (get(&row, 0)?, get(&row, 1)?),
                // The check says elsewhere why the table cannot be read.
                Err(_) => (0.0, 0.0),
            };
        let rows = if counted > 0.0 { (counted / share) as u64 } else { planned };
        Ok::<_, sillage_proto::Error>((rows, (stored + rows as f64 * saved) as u64))
    };
    match measured.await {
        Err(error) if error.sqlstate() == "55P03" => Ok((planned, 0)),
        measured => measured,
    }
}

/// SQL for the bytes that compression saves in a row.
fn saved_bytes(look: &Look, shape: &Shape) -> String {
    let mut sum = "0::int8".to_owned();
    for own in shape
        .columns
        .iter()
        .filter(|own| !look.site.selection.excludes(&shape.name, &own.field.name))
    {
        let cast = match own.column.column_type().kind() {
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
