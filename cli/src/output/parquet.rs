//! Prints a table or changes as one Parquet file. Its columns are fixed before its first row, and it is whole
//! only once it is finished. A value is never rounded: it fits its column, or it is refused.

use std::io::{self, IsTerminal, Stdout};

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::json;
use sillage_client::v1::{Change, ChangeKind, ChangeSchema, Column, Page, Row, Value};
use sillage_parquet::{Cell, Field, Type, WriteError, Writer};
use sillage_proto::{excerpt, name};

use super::{
    changes::{Changed, op, schema_index},
    provenance::{self, ORIGIN_FIELDS},
};

/// The options of commands that write Parquet.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct ParquetOptions {
    /// In Parquet, write these columns as text, as one with infinite dates must be
    #[arg(long, value_name = "COL,...", value_delimiter = ',')]
    text: Vec<String>,
}

impl ParquetOptions {
    /// Refuses what cannot work, or would do nothing.
    pub fn check(&self, is_parquet: bool) -> Result<()> {
        ensure!(is_parquet || self.text.is_empty(), "--text is for Parquet; add --format parquet");
        ensure!(
            !is_parquet || !io::stdout().is_terminal(),
            "Parquet is binary; redirect stdout to a file"
        );
        Ok(())
    }

    /// The name and the type of each distinct column. One that has several types gets one that holds them all.
    fn types<'a>(&self, columns: impl Iterator<Item = &'a Column>) -> Result<Vec<(String, Type)>> {
        let mut all = Vec::<(String, Type)>::new();
        for column in columns {
            let of = Type::of(column.column_type());
            match all.iter_mut().find(|own| name::matches(&own.0, &column.name)) {
                Some((_, known)) if of.promotes_to(*known) => {}
                Some((_, known)) => *known = if known.promotes_to(of) { of } else { Type::String },
                None => all.push((column.name.clone(), of)),
            }
        }
        for wanted in &self.text {
            let found = all.iter_mut().find(|own| name::matches(&own.0, wanted));
            found
                .ok_or_else(|| {
                    anyhow!(
                        "--text names {}, which is no column; check its spelling",
                        excerpt(wanted)
                    )
                })?
                .1 = Type::String;
        }
        Ok(all)
    }
}

/// Prints rows.
pub struct ParquetPrinter {
    writer: Writer<Stdout>,
    fields: Vec<Field>,
}

/// Not kept as an `io::Error`, or a closed pipe would pass for success with half a file.
fn unwritten(error: WriteError) -> anyhow::Error {
    anyhow!("cannot write the file: {error}")
}

impl ParquetPrinter {
    fn start(columns: impl IntoIterator<Item = (String, Type)>) -> Result<ParquetPrinter> {
        let fields = Vec::from_iter((1..).zip(columns).map(|(id, (name, of))| Field {
            id,
            name,
            of,
            is_required: false,
        }));
        Ok(ParquetPrinter {
            writer: Writer::new(io::stdout(), fields.clone()).map_err(unwritten)?,
            fields,
        })
    }

    pub fn new(columns: &[Column], options: &ParquetOptions) -> Result<ParquetPrinter> {
        ParquetPrinter::start(options.types(columns.iter())?)
    }

    /// Adds all of the rows, or none. `blame` names a row and a column for an error.
    pub fn rows(
        &mut self,
        rows: &[Row],
        blame: impl Fn(usize, usize) -> (String, String),
    ) -> Result<()> {
        let mut cells = Vec::<Cell>::new();
        for (number, row) in rows.iter().enumerate() {
            for (at, (field, value)) in self.fields.iter().zip(&row.values).enumerate() {
                cells.push(field.of.cell(value).map_err(|why| {
                    let ((row, column), value) = (blame(number, at), excerpt(&value.to_string()));
                    anyhow!(
                        "Parquet's {} cannot hold {value} in {row}, as {why}; add --text {}",
                        field.of,
                        name::shell_word(&column)
                    )
                })?);
            }
        }
        cells.chunks(self.fields.len()).try_for_each(|row| self.writer.push(row)).map_err(unwritten)
    }

    pub fn finish(mut self) -> Result<()> {
        self.writer.finish().map(drop).map_err(unwritten)
    }
}

/// Prints changes, with the columns of CSV. Those of the two images start with `before_` and `after_`.
pub struct ChangeFile {
    printer: ParquetPrinter,
    /// The columns of an image.
    columns: Vec<String>,
    audit: bool,
    has_origin: bool,
}

impl ChangeFile {
    pub fn new(
        schemas: &[ChangeSchema],
        audit: bool,
        options: &ParquetOptions,
    ) -> Result<ChangeFile> {
        let images = options.types(schemas.iter().flat_map(|own| &own.columns))?;
        let has_origin = audit && schemas.iter().any(provenance::is_mirrored);
        let text = |name: &str| (name.to_owned(), Type::String);
        let mut all =
            vec![text("lsn"), ("seqval".into(), Type::Long), ("time".into(), Type::TimestampTz)];
        all.extend(["instance", "op"].map(text));
        all.extend(["user", "context"].map(text).into_iter().filter(|_| audit));
        all.push(text("changed"));
        let origin = ORIGIN_FIELDS.iter().zip([
            Type::TimestampTz,
            Type::String,
            Type::String,
            Type::Boolean,
        ]);
        all.extend(origin.filter(|_| has_origin).map(|(name, of)| (format!("source_{name}"), of)));
        for side in ["before", "after"] {
            all.extend(images.iter().map(|(name, of)| (format!("{side}_{name}"), *of)));
        }
        let columns = images.into_iter().map(|own| own.0).collect();
        Ok(ChangeFile { printer: ParquetPrinter::start(all)?, columns, audit, has_origin })
    }

    /// Adds all changes of a page, or none.
    pub fn page(&mut self, page: &Page) -> Result<()> {
        let Some(first) = page.changes.first() else { return Ok(()) };
        let is_new =
            |own: &&Column| self.columns.iter().all(|known| !name::matches(known, &own.name));
        if let Some(new) = page.schemas.iter().flat_map(|own| &own.columns).find(is_new) {
            let (column, lsn) = (excerpt(&new.name), &first.lsn);
            bail!(
                "some changes from {lsn} on have the column {column}, which the file lacks; write them to another, \
                 with --from {lsn} or by running the consumer again"
            );
        }
        let places =
            |schema: &ChangeSchema| {
                Vec::from_iter(self.columns.iter().map(|known| {
                    schema.columns.iter().position(|own| name::matches(known, &own.name))
                }))
            };
        let places = Vec::from_iter(page.schemas.iter().map(places));
        let row = |change| {
            schema_index(page, change).map(|at| self.row(change, &page.schemas[at], &places[at]))
        };
        let rows = page.changes.iter().map(row).collect::<Result<Vec<_>>>()?;
        let (columns, width) = (&self.columns, self.printer.fields.len());
        self.printer.rows(&rows, |row, at| {
            let column =
                columns.iter().rev().cycle().nth(width - 1 - at).cloned().unwrap_or_default();
            (format!("a change of {}", page.changes[row].lsn), column)
        })
    }

    fn row(&self, change: &Change, schema: &ChangeSchema, places: &[Option<usize>]) -> Row {
        let text = |text: &str| super::unless_empty(text).map_or(Value::NULL, Value::from);
        let mut values =
            vec![text(&change.lsn), (change.seqval as i64).into(), text(&super::time(change.time))];
        values.extend([&schema.instance, op(change.kind())].map(text));
        values
            .extend([&*change.user, &change.context].map(text).into_iter().filter(|_| self.audit));
        values.push(match (&change.gap, Changed::of(change, schema)) {
            (Some(gap), _) => gap.to_string().into(),
            _ if change.kind() == ChangeKind::Schema => text(&change.statement),
            (None, changed) => changed.map_or(Value::NULL, |own| json!(own).to_string().into()),
        });
        let origin = change.origin.as_ref().map(|own| {
            [
                text(&super::time(own.time)),
                text(&own.position),
                text(&own.transaction),
                own.resync.into(),
            ]
        });
        values.extend(origin.unwrap_or_default().into_iter().filter(|_| self.has_origin));
        for image in [&change.before, &change.after] {
            values.extend(places.iter().map(|at| {
                image
                    .as_ref()
                    .zip(*at)
                    .and_then(|(row, at)| row.values.get(at))
                    .cloned()
                    .unwrap_or_default()
            }));
        }
        Row { values }
    }

    pub fn finish(self) -> Result<()> {
        self.printer.finish()
    }
}
