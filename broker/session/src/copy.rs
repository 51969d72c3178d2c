//! COPY FROM STDIN. The rows are inserted about a megabyte at a time, all in one transaction.
//!
//! Outside an open transaction, the inserts are the parts of a streamed transaction, so the size of
//! the COPY has no limit.

use prost::Message;
use sillage_core::Part;
use sillage_frontend::{Copying, Event};
use sillage_proto::{
    Error, excerpt,
    v1::{Column, Insert, Operation, Privilege, Row, TypeKind, operation::Kind},
};
use sillage_sql::{
    Datum,
    error::bad_value,
    syntax::Name,
    value::{Casting, cast},
};
use sillage_storage::fault::{Fault, Result};

use crate::{cluster::lsn_of, context::Context, write};

const PART_BYTES: usize = 1 << 20;

/// Makes an error's row number count from the start of the COPY, given that `before` rows preceded
/// the insert that failed.
fn at_row(before: u64) -> impl Fn(Fault) -> Fault {
    move |fault| match fault {
        Fault::Refused(mut error) => {
            if let Some(row) = error.fact::<u64>("row").map(|row| before + row) {
                error.message = format!("row {} of the copy: {}", row + 1, error.message);
                error = error.with("row", row);
            }
            error.into()
        }
        other => other,
    }
}

/// Casts a row's values to the types of their columns.
fn convert(row: Row, columns: &[Column]) -> Result<Row, Error> {
    if row.values.len() != columns.len() {
        let (given, needed) = (row.values.len(), columns.len());
        let message = format!("it has {given} values for {needed} columns; give one for each");
        return Err(bad_value("22P04", message));
    }
    let convert = |(value, column): (_, &Column)| {
        let datum = Datum::from_stored(value, TypeKind::Unspecified);
        let converted = cast(datum, column.column_type(), Casting::Assignment);
        converted.map(|datum| datum.to_value()).map_err(|mut error| {
            error.message = format!("column {}: {}", excerpt(&column.name), error.message);
            error.with("column", &column.name)
        })
    };
    row.values.into_iter().zip(columns).map(convert).collect()
}

/// Runs a COPY into the columns `names` of a table, or into all of them if none is named.
pub fn run(
    cx: &mut Context<'_>,
    name: &Name,
    names: &[String],
    options: &[(String, Option<String>)],
) -> Result<()> {
    cx.session.check_writable()?;
    name.check_database(&cx.session.database)?;
    let table = name.table().to_string();
    let columns = cx.with_transaction(|txn, driver, _| {
        let table = driver.system.database.table(&table)?;
        txn.rights().on_table(Privilege::Insert, table)?;
        let named = names.iter().map(|name| Ok(table.def.columns[table.place(name)?].clone()));
        if names.is_empty() { Ok(table.def.columns.clone()) } else { named.collect() }
    })?;
    cx.outbox.client.start_copy(Event::CopyIn(Copying {
        columns: columns.clone(),
        options: options.to_vec(),
    }))?;
    let mut stream = (!cx.session.is_in_transaction()).then(|| cx.session.cluster.stream());
    let (mut rows, mut bytes, mut sent) = (Vec::new(), 0, 0);
    loop {
        let given = cx.outbox.client.copy_rows()?;
        cx.outbox.check_canceled()?;
        let commit = given.is_none();
        for row in given.into_iter().flatten() {
            let row = convert(row, &columns)
                .map_err(|error| at_row(sent)(error.with("row", rows.len()).into()))?;
            bytes += 8 + row.encoded_len();
            rows.push(row);
        }
        if !commit && bytes < PART_BYTES {
            continue;
        }
        let count = rows.len() as u64;
        let names = columns.iter().map(|column| column.name.clone()).collect();
        let insert =
            Insert { table: table.clone(), columns: names, rows: std::mem::take(&mut rows) };
        let operations = vec![Operation { kind: Some(Kind::Insert(insert)) }];
        let lsn = match &mut stream {
            Some(stream) => {
                let operations = sillage_core::operations::encode(operations);
                let part = Part { operations, commit, ..Part::default() };
                let outcome = stream.send(cx.session.request(None), part);
                outcome.map(|outcome| lsn_of(&outcome)).map_err(Fault::from)
            }
            None => write::operations(cx, operations),
        };
        let lsn = lsn.map_err(at_row(sent))?;
        (bytes, sent) = (0, sent + count);
        if commit {
            return cx.done("COPY", Some(sent), lsn);
        }
    }
}
