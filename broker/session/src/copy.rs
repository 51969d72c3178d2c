//! COPY FROM STDIN. Its rows are inserts of about a megabyte each, in one transaction. Outside an
//! open one that is a streamed transaction, so its size has no limit.

use prost::Message;
use sillage_core::Part;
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

use crate::{session::Runner, transactions::lsn_of};

const PART_BYTES: usize = 1 << 20;

/// Says which row failed, where the error has its place after `before` others.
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

fn convert(row: Row, columns: &[Column]) -> Result<Row, Error> {
    if row.values.len() != columns.len() {
        return Err(bad_value(
            "22P04",
            format!(
                "it has {} values for {} columns; give one for each",
                row.values.len(),
                columns.len()
            ),
        ));
    }
    let convert = |(value, column): (_, &Column)| {
        let converted = cast(
            Datum::from_stored(value, TypeKind::Unspecified),
            column.column_type(),
            Casting::Assignment,
        );
        converted.map(|datum| datum.to_value()).map_err(|mut error| {
            error.message = format!("column {}: {}", excerpt(&column.name), error.message);
            error.with("column", &column.name)
        })
    };
    row.values.into_iter().zip(columns).map(convert).collect()
}

impl Runner<'_> {
    pub fn copy(
        &mut self,
        name: &Name,
        names: &[String],
        options: &[(String, Option<String>)],
    ) -> Result<()> {
        self.session.check_writable()?;
        name.check_database(&self.session.database)?;
        let table = name.table().to_string();
        let columns = self.session.with_work(self.client, |work, driver, _| {
            let table = driver.system.database.table(&table)?;
            work.rights().on_table(Privilege::Insert, table)?;
            let named = names.iter().map(|name| Ok(table.def.columns[table.place(name)?].clone()));
            if names.is_empty() { Ok(table.def.columns.clone()) } else { named.collect() }
        })?;
        self.client.start_copy(columns.clone(), options.to_vec())?;
        let mut stream = (!self.session.is_in_transaction()).then(|| self.session.cluster.stream());
        let (mut rows, mut bytes, mut sent) = (Vec::new(), 0, 0);
        loop {
            let given = self.client.copied()?;
            self.client.check()?;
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
            let (count, names) =
                (rows.len() as u64, columns.iter().map(|column| column.name.clone()).collect());
            let insert =
                Insert { table: table.clone(), columns: names, rows: std::mem::take(&mut rows) };
            let operations = vec![Operation { kind: Some(Kind::Insert(insert)) }];
            let lsn = match &mut stream {
                Some(stream) => {
                    let part = Part {
                        operations: sillage_core::operations::encode(operations),
                        commit,
                        ..Part::default()
                    };
                    stream
                        .send(self.session.request(None), part)
                        .map(|outcome| lsn_of(&outcome))
                        .map_err(Fault::from)
                }
                None => self.operations(operations),
            };
            let lsn = lsn.map_err(at_row(sent))?;
            (bytes, sent) = (0, sent + count);
            if commit {
                return self.done("COPY", Some(sent), lsn);
            }
        }
    }
}
