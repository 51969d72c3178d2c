//! A *log* is a table of the target that gets a row for each change of ours. The engine sees it as an
//! ordinary table that only has inserts, so every sink can hold one.
//!
//! Its columns are the [`STAMPS`], and then ours, none of them required. Its key is the change's place.

use std::borrow::Cow;

use sillage_proto::{
    Timestamp, name,
    types::{Moment, Variant, after_partial_date, parse_nonfinite},
    v1::{
        Change, ChangeKind, ChangeSchema, Column, ColumnType, Row, Table, TypeKind, Value,
        value::Kind,
    },
};

/// The columns that say what happened. Their ids are the highest, and our names for them are reserved.
const STAMPS: [(&str, TypeKind); 6] = [
    ("lsn", TypeKind::Text),
    ("seqval", TypeKind::Int64),
    ("op", TypeKind::Text),
    ("time", TypeKind::TimestampTz),
    ("user", TypeKind::Text),
    ("source_time", TypeKind::TimestampTz),
];
const FIRST_ID: u32 = u32::MAX - STAMPS.len() as u32;
const RESERVED: &str = "__$";
const LSN_CHARS: u32 = 22;

/// The values of the [`STAMPS`].
pub type Stamp = [Value; STAMPS.len()];

/// A column's place among the stamps, if it is one.
pub fn stamp_at(id: u32) -> Option<usize> {
    id.checked_sub(FIRST_ID).map(|at| at as usize)
}

/// The target's name for a column that is a stamp.
fn stamp_name(column: &Column) -> Option<String> {
    stamp_at(column.id).map(|at| format!("_{}", STAMPS[at].0))
}

/// The target's name for one of the columns `all`, if no option names it. In a log, it makes way for a stamp.
pub fn default_name<'a>(all: &[Column], column: &'a Column) -> Cow<'a, str> {
    let is_taken = || {
        all.iter()
            .take(STAMPS.len())
            .filter_map(stamp_name)
            .any(|own| name::matches(&own, &column.name))
    };
    match stamp_name(column) {
        Some(stamp) => stamp.into(),
        None if column.name.starts_with('_') && is_taken() => format!("{}_", column.name).into(),
        None => column.name.as_str().into(),
    }
}

/// The ids of the stamps.
pub fn stamp_ids() -> impl Iterator<Item = u32> {
    (FIRST_ID..).take(STAMPS.len())
}

/// Our names of a log's key.
pub fn key() -> Vec<String> {
    STAMPS[..2].iter().map(|(name, _)| format!("{RESERVED}{name}")).collect()
}

/// The columns of the log of a table with these columns.
pub fn columns(ours: &[Column]) -> Vec<Column> {
    let stamp = |(id, (name, kind)): (u32, (&str, TypeKind))| {
        let of = ColumnType { max_length: (id == FIRST_ID).then_some(LSN_CHARS), ..kind.into() };
        Column { id, not_null: id < FIRST_ID + 3, ..Column::new(format!("{RESERVED}{name}"), of) }
    };
    // A type that we cannot check could refuse a value which the table once had.
    let optional = ours.iter().map(|own| match own.column_type().variant {
        Variant::Foreign(_) => Column { id: own.id, ..Column::new(&own.name, TypeKind::Text) },
        _ => Column { not_null: false, ..own.clone() },
    });
    stamp_ids().zip(STAMPS).map(stamp).chain(optional).collect()
}

/// A table as its log.
pub fn table(ours: &Table) -> Table {
    Table { columns: columns(&ours.columns), ..ours.clone() }
}

/// Makes a schema that of its log. An added column stays NULL in the earlier rows.
pub fn reshape(schema: &mut ChangeSchema) {
    (schema.columns, schema.key) = (columns(&schema.columns), key());
    schema.fills.clear();
}

fn time(time: Option<Timestamp>) -> Value {
    let time = time.and_then(|own| jiff::Timestamp::new(own.seconds, own.nanos / 1000 * 1000).ok());
    time.map_or(Value::NULL, |time| time.to_string().into())
}

/// The stamp of a row that a load at `lsn` adds. The first, with a `seqval` of 0, can be a gap.
pub fn of_load(lsn: &str, seqval: i64, at: Option<Timestamp>) -> Stamp {
    let op = if seqval == 0 { "gap" } else { "snapshot" };
    [lsn.into(), seqval.into(), op.into(), time(at), Value::NULL, Value::NULL]
}

/// While a mirror heals after a change of type, a row can still have a value of the old type. The log has
/// that in its kept column, and gets NULL for it in the new one.
fn conform(column: &Column, value: &mut Value) {
    let (of, is_mysql) = (column.column_type(), column.is_of_mysql());
    let is_sources_own = |text: &str| match of.kind() {
        TypeKind::Decimal => parse_nonfinite(text).is_some(),
        TypeKind::Time if is_mysql => Moment::parse_span(text).is_some(),
        kind => {
            Moment::parse(kind, text).is_some() || (is_mysql && after_partial_date(text).is_some())
        }
    };
    if column.is_open() && of.admit(&mut value.clone()).is_err() {
        value.kind.take_if(|kind| !matches!(kind, Kind::TextValue(text) if is_sources_own(text)));
    } else if !column.is_open() && of.admit(value).is_err() {
        *value = Value::NULL;
    }
}

/// Makes a change of a table with these columns the insert of its row in the log. A change of schema stays as it is.
pub fn record(change: &mut Change, columns: &[Column]) {
    let op = match change.kind() {
        ChangeKind::Insert => "insert",
        ChangeKind::Update | ChangeKind::Upsert => "update",
        ChangeKind::Delete => "delete",
        ChangeKind::Gap => "gap",
        ChangeKind::Schema | ChangeKind::Unspecified => return,
    };
    let stamp: Stamp = [
        change.lsn.as_str().into(),
        (change.seqval as i64).into(),
        op.into(),
        time(change.time),
        change.user.as_str().into(),
        time(change.origin.as_ref().filter(|own| !own.resync).and_then(|own| own.time)),
    ];
    let mut image = change.after.take().or(change.before.take()).unwrap_or_default();
    if change.origin.is_some() && change.kind() != ChangeKind::Insert {
        columns.iter().zip(&mut image.values).for_each(|(column, value)| conform(column, value));
    }
    (change.before, change.other_key) = (None, None);
    change.after = Some(Row::from_iter(stamp.into_iter().chain(image.values)));
    change.set_kind(ChangeKind::Insert);
}
