//! Compares a mirror with its table. What the mirror should hold is worked out here from the docs'
//! table of types, with none of the connector's code.

use anyhow::{Context, Result, bail, ensure};
use tokio_postgres::{Client, SimpleQueryMessage};

use super::{
    super::script::{EXCLUDED, ExpectedMirror},
    mirror::Mirror,
};
use crate::support::{ColumnType, TypeKind, job_report::Problem};

/// The columns that a mirror can have, with a domain as its base type.
const COLUMNS: &str = "
    SELECT attname::text, CASE typtype WHEN 'd' THEN format_type(typbasetype, typtypmod)
        ELSE format_type(atttypid, atttypmod) END, relkind = 'p'
    FROM pg_attribute JOIN pg_type t ON t.oid = atttypid JOIN pg_class c ON c.oid = attrelid
    WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped AND (attgenerated = ''
        OR attgenerated = 's' AND current_setting('server_version_num')::int >= 180000)";

type Cells = Vec<Option<String>>;

pub async fn compare(
    session: &Client,
    expected: &ExpectedMirror,
    mirror: &Mirror,
    notes: &[Problem],
) -> Result<()> {
    let mut columns = session.query(COLUMNS, &[&expected.table]).await?;
    let only = if columns.first().context("no columns")?.get(2) { "" } else { "ONLY" };
    columns.retain(|column| Some(column.get(0)) != expected.excluded.as_deref());
    for name in columns.iter().map(|column| column.get::<_, &str>(0)) {
        let is_noted =
            notes.iter().any(|note| note.cause.contains(name) || note.fix.contains(name));
        // One that has come to the excluded name needs no note.
        let may_lack = expected.excluded.is_some() && (is_noted || name == EXCLUDED[1]);
        let is_there = mirror.columns.iter().any(|column| column.name == name);
        ensure!(is_there || may_lack, "it lacks the column {name}");
    }
    for own in &mirror.columns {
        let column = columns.iter().find(|column| column.get::<_, &str>(0) == own.name);
        let theirs = column.with_context(|| format!("it should not have {}", own.name))?.get(1);
        let size = |of: ColumnType| (of.kind(), of.precision, of.scale, of.max_length);
        let of = own.column_type();
        ensure!(size(of) == size(mirrored(theirs)), "{} is {of}, for {theirs}", own.name);
    }

    let names = Vec::from_iter(mirror.columns.iter().map(|column| format!("\"{}\"", column.name)));
    let query = format!("SELECT {} FROM {only} {}", names.join(", "), expected.table);
    let mut missing: Vec<Cells> = Vec::new();
    for message in session.simple_query(&query).await? {
        let SimpleQueryMessage::Row(row) = message else { continue };
        let kinds = mirror.columns.iter().map(|column| column.column_type().kind()).enumerate();
        missing.push(kinds.map(|(at, kind)| Some(spelled(kind, row.get(at)?))).collect());
    }
    let mut extra = Vec::new();
    for row in &mirror.rows {
        let cells = row.values.iter().map(|value| (!value.is_null()).then(|| value.to_string()));
        let cells = Cells::from_iter(cells);
        match missing.iter().position(|other| *other == cells) {
            Some(at) => drop(missing.swap_remove(at)),
            None => extra.push(cells),
        }
    }
    if missing.is_empty() && extra.is_empty() {
        return Ok(());
    }
    bail!(
        "in {}\nit lacks:\n{}it should not have:\n{}",
        names.join(", "),
        list(&missing),
        list(&extra)
    )
}

fn mirrored(theirs: &str) -> ColumnType {
    let (name, sizes) = theirs.split_once('(').unwrap_or((theirs, ""));
    let mut sizes = sizes.split([',', ')']).map_while(|size| size.parse().ok());
    let kind = match name {
        "boolean" => TypeKind::Bool,
        "smallint" => TypeKind::Int16,
        "integer" => TypeKind::Int32,
        "bigint" => TypeKind::Int64,
        "double precision" => TypeKind::Float64,
        "bytea" => TypeKind::Bytes,
        "date" => TypeKind::Date,
        "timestamp with time zone" => TypeKind::TimestampTz,
        "uuid" => TypeKind::Uuid,
        "jsonb" => TypeKind::Json,
        "numeric" => {
            let (precision, scale) = (sizes.next(), sizes.next());
            return ColumnType { precision, scale, ..TypeKind::Decimal.into() };
        }
        _ => return ColumnType { max_length: sizes.next(), ..TypeKind::Text.into() },
    };
    kind.into()
}

/// What PostgreSQL prints, as a mirror's value prints.
fn spelled(kind: TypeKind, printed: &str) -> String {
    match kind {
        TypeKind::Bool => (printed == "t").to_string(),
        TypeKind::Float64 => format!("{:?}", printed.parse::<f64>().unwrap()),
        TypeKind::Bytes => format!("0x{}", printed[2..].to_uppercase()),
        TypeKind::TimestampTz => printed.replace(' ', "T").replace("+00", "Z"),
        _ => printed.into(),
    }
}

fn list(rows: &[Cells]) -> String {
    let cell = |cell: &Option<String>| format!("{:.40}", cell.as_deref().unwrap_or("NULL"));
    let line = |row: &Cells| format!("  {}\n", Vec::from_iter(row.iter().map(cell)).join(" | "));
    rows.iter().map(line).collect()
}
