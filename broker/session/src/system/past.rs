//! `FOR SYSTEM_TIME`: a table as of a moment, or all the versions of its rows, as a relation.
//!
//! A statement asks once which commit a time means for each source, so its joins see one commit. A moment is
//! a settled fact, so a transaction may read one that is later than its snapshot.

use std::sync::Arc;

use prost::Message;
use sillage_core::state::{
    Rights, Table,
    past::{self, Edge, History, Moment, Tick},
};
use sillage_proto::{
    Error, Reason,
    types::Variant,
    v1::{Column, ColumnType, ReadMode, Row, TypeKind},
};
use sillage_sql::{
    Datum, Flow, Key, Relation, Scan, Sink, When,
    value::{Casting, cast},
};
use sillage_storage::fault::Result;

use super::{builtins::Builtins, capture::all_columns, change_rows::meet_gap};

/// The handle of a relation of this module.
pub struct PastRows {
    history: History,
    /// For all versions, whether each of the table's columns has had another type.
    retyped: Option<Vec<bool>>,
}

const INSTANT: (TypeKind, Variant) = (TypeKind::TimestampTz, Variant::Digits(6));

fn period() -> [Column; 4] {
    let instant = ColumnType::from(INSTANT.0).with(INSTANT.1);
    [
        Column::new("__$start_lsn", TypeKind::Bytes),
        Column::new("__$end_lsn", TypeKind::Bytes),
        Column::new("__$start_time", instant),
        Column::new("__$end_time", instant),
    ]
}

pub fn relation(
    sys: &Builtins<'_>,
    table: &Table,
    when: When,
    rights: &Rights,
) -> Result<Relation> {
    past::check_readable(&sys.database, table, rights)?;
    let (name, source) = (&sys.database.name, table.def.source);
    let (view, moment) = match when {
        When::Undecided => {
            let (columns, handle) = (table.def.columns.clone(), Arc::new(()));
            return Ok(Relation { columns, keys: Vec::new(), parameters: None, handle });
        }
        When::All => {
            sys.check_no_writes()?;
            (sys.view.clone(), None)
        }
        When::Lsn(lsn) if lsn <= sys.view.lsn => {
            (sys.view.clone(), Some(Moment { lsn, time: None }))
        }
        When::Lsn(lsn) => (sys.cluster.latest()?, Some(Moment { lsn, time: None })),
        When::Time(time) => {
            let known = sys.moments.borrow().get(&(source, time)).cloned();
            let (view, lsn) =
                known.map_or_else(|| sys.cluster.commit_at(name, source, time), Ok)?;
            sys.moments.borrow_mut().insert((source, time), (view.clone(), lsn));
            (view, Some(Moment { lsn, time: Some(time) }))
        }
    };
    let (changes, database) =
        (sys.cluster.changes(name, view.lsn.index())?, view.catalog.database(name)?);
    let committed = database.table_by_id(table.def.id).ok_or_else(|| {
        let message = format!(
            "table {} has not been committed, so it has no past; commit first",
            table.quoted()
        );
        Error::new(Reason::UnknownTable, message)
    })?;
    let history = History::open(
        &view,
        changes,
        (database, committed),
        moment,
        (rights, sys.cluster.memory()),
    )?;
    let (mut columns, mut retyped) = (history.schema().columns.clone(), None);
    if moment.is_none() {
        history.gap()?.map(|gap| meet_gap(sys, &gap, ReadMode::All)).transpose()?;
        let mut all = all_columns(sys.instance(&history.schema().instance, rights)?);
        all.retain(|(own, _)| columns.iter().any(|column| column.id == own.id));
        let flags;
        (columns, flags) = all.into_iter().unzip();
        columns.extend(period());
        retyped = Some(flags);
    }
    let key = Vec::from_iter(history.key().iter().map(|&place| place as usize));
    key.iter().for_each(|&place| columns[place].not_null = true);
    let keys = (!key.is_empty()).then(|| Key {
        columns: key,
        unique: moment.is_some(),
        skips_nulls: false,
    });
    let handle = Arc::new(PastRows { history, retyped });
    Ok(Relation { columns, keys: keys.into_iter().collect(), parameters: None, handle })
}

pub fn scan(rows: &PastRows, scan: &Scan<'_>, tick: Tick<'_>, sink: &mut Sink<'_>) -> Result<Flow> {
    let columns = &scan.relation.columns;
    rows.history.scan(scan.seek.as_ref(), scan.used, tick, &mut |version| {
        let row = Row::decode(version.image)
            .map_err(|error| Error::new(Reason::Internal, error.to_string()))?;
        let Some(retyped) = &rows.retyped else { return sink(Datum::from_row(row, columns)) };
        let values =
            row.values.into_iter().zip(columns).zip(retyped).map(|((value, column), &retyped)| {
                (if retyped { Datum::from_any } else { Datum::from_stored })(
                    value,
                    column.column_type(),
                )
            });
        let edges = [version.start, version.end];
        let mut row =
            Vec::from_iter(values.chain(edges.map(|edge| edge.map(|edge| edge.lsn).into())));
        for time in edges.map(|edge| edge.and_then(|edge: Edge| edge.time).map(Datum::from_micros))
        {
            row.push(cast(time.into(), INSTANT.0.into(), Casting::Explicit)?);
        }
        sink(row)
    })
}
