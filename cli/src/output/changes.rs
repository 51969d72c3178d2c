//! Changes, one to a line. JSON nests the two images. CSV has one header for all instances, with a
//! `before.` and an `after.` column for each of their columns. A table shows the key, and then only
//! the values that tell what happened.

use std::io::Write;

use anyhow::{Context, Result};
use serde::{Serialize, Serializer};
use serde_json::json;
use sillage_client::{
    mask,
    v1::{Change, ChangeKind, ChangeSchema, Page, Row, Value},
};
use sillage_proto::excerpt;

use super::{Cell, CsvOptions, Format, Printer};

/// Prints pages of changes.
pub struct ChangePrinter<W: Write> {
    printer: Printer<W>,
    format: Format,
    audit: bool,
    /// The columns that each image has in CSV.
    columns: Vec<String>,
}

impl<W: Write> ChangePrinter<W> {
    /// Starts a list of the changes of the instances that have these `schemas`, which only CSV
    /// needs. With `audit`, each change also shows its user and its context.
    pub fn new(
        out: W,
        format: Format,
        csv: CsvOptions,
        audit: bool,
        schemas: &[&ChangeSchema],
    ) -> Result<Self> {
        let mut columns = Vec::new();
        for column in schemas.iter().flat_map(|schema| &schema.columns) {
            if !columns.contains(&column.name) {
                columns.push(column.name.clone());
            }
        }
        let image = |side| columns.iter().map(move |name| format!("{side}.{name}"));
        let images = Vec::from_iter(image("before").chain(image("after")));
        let mut names = vec!["lsn", "seqval", "time", "instance", "op"];
        if audit {
            names.extend(["user", "context"]);
        }
        match format {
            Format::Table => names.extend(["key", "values"]),
            Format::Json => {}
            Format::Csv => names.extend(["changed"].into_iter().chain(images.iter().map(|s| &**s))),
        }
        let printer = Printer::new(out, format, csv, &names)?;
        Ok(ChangePrinter { printer, format, audit, columns })
    }

    /// Prints a page. An empty one prints nothing, so that a table's first rows size its header.
    pub fn page(&mut self, page: &Page) -> Result<()> {
        let places = page.schemas.iter().map(|schema| self.places(schema));
        let places = places.collect::<Result<Vec<_>>>()?;
        for change in &page.changes {
            let (schema, places) = (page.schemas.iter().zip(&places))
                .find(|(schema, _)| schema.id == change.schema_id)
                .context("the node sent a change without its schema; see the node's log")?;
            self.change(change, schema, places)?;
        }
        if page.changes.is_empty() { Ok(()) } else { self.flush() }
    }

    /// Hands all that was printed to the operating system, the header at least.
    pub fn flush(&mut self) -> Result<()> {
        Ok(self.printer.flush()?)
    }

    /// For each column of a CSV image, its place in the images of `schema`.
    fn places(&self, schema: &ChangeSchema) -> Result<Vec<Option<usize>>> {
        if self.format != Format::Csv {
            return Ok(Vec::new());
        }
        if let Some(column) = schema.columns.iter().find(|c| !self.columns.contains(&c.name)) {
            anyhow::bail!(
                "some changes of {} have the column {}, which the CSV header lacks; use --format json",
                excerpt(&schema.instance),
                excerpt(&column.name)
            );
        }
        let place = |name: &String| schema.columns.iter().position(|column| column.name == *name);
        Ok(self.columns.iter().map(place).collect())
    }

    fn change(
        &mut self,
        change: &Change,
        schema: &ChangeSchema,
        places: &[Option<usize>],
    ) -> Result<()> {
        let seqval = match self.format {
            Format::Table => change.seqval.to_string(),
            Format::Json | Format::Csv => format!("0x{:020X}", change.seqval),
        };
        let time = super::time(change.time);
        let head = [&change.lsn, &seqval, &time, &schema.instance, op(change.kind())];
        let audit = self.audit.then_some([&*change.user, &*change.context]);
        let head = || head.into_iter().chain(audit.into_iter().flatten()).map(Cell::Text);
        match self.format {
            Format::Table => {
                let (key, values) = summary(change, schema);
                self.printer.record(head().chain([Cell::Text(&key), Cell::Text(&values)]))?;
            }
            Format::Csv => {
                let changed = json!(Changed::of(change, schema));
                let images = [&change.before, &change.after].into_iter().flat_map(|image| {
                    let value = |place: &Option<usize>| image.as_ref()?.values.get((*place)?);
                    places.iter().map(move |place| value(place).map_or(Cell::NULL, Cell::Value))
                });
                self.printer.record(head().chain([Cell::Json(&changed)]).chain(images))?;
            }
            Format::Json => {
                let image = |row| Image { row, schema };
                let line = Line {
                    lsn: &change.lsn,
                    seqval: &seqval,
                    time: &time,
                    instance: &schema.instance,
                    op: op(change.kind()),
                    user: audit.map(|[user, _]| user),
                    context: audit.map(|[_, context]| context),
                    changed: Changed::of(change, schema),
                    before: change.before.as_ref().map(image),
                    after: change.after.as_ref().map(image),
                };
                let out = &mut self.printer.out;
                serde_json::to_writer(&mut *out, &line).map_err(std::io::Error::from)?;
                out.write_all(b"\n")?;
            }
        }
        Ok(())
    }
}

fn op(kind: ChangeKind) -> &'static str {
    match kind {
        ChangeKind::Insert => "insert",
        ChangeKind::Update => "update",
        ChangeKind::Delete => "delete",
        ChangeKind::Upsert => "upsert",
        ChangeKind::Schema => "schema",
        ChangeKind::Unspecified => "unknown",
    }
}

/// The key, and the other values: `a=1, b=2`, or for an update those that differ, as `a: 1 -> 2`.
fn summary(change: &Change, schema: &ChangeSchema) -> (String, String) {
    let (mut key, mut values) = (Vec::new(), Vec::new());
    let shown = change.after.as_ref().or(change.before.as_ref());
    let before = change.before.as_ref().filter(|_| change.after.is_some());
    let cells = schema.columns.iter().zip(shown.into_iter().flat_map(|row| &row.values));
    for (place, (column, value)) in cells.enumerate() {
        let name = &column.name;
        match before.and_then(|row| row.values.get(place)).map(Value::to_string) {
            _ if schema.key.contains(name) => key.push(format!("{name}={value}")),
            None => values.push(format!("{name}={value}")),
            // Compared as text, since NaN is not equal to itself.
            Some(old) if old != value.to_string() || mask::is_set(&change.update_mask, place) => {
                values.push(format!("{name}: {old} -> {value}"));
            }
            Some(_) => {}
        }
    }
    (key.join(", "), values.join(", "))
}

#[derive(Serialize)]
struct Line<'a> {
    lsn: &'a str,
    seqval: &'a str,
    time: &'a str,
    instance: &'a str,
    op: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    context: Option<&'a str>,
    changed: Option<Changed<'a>>,
    before: Option<Image<'a>>,
    after: Option<Image<'a>>,
}

/// The names of the columns in an update mask.
struct Changed<'a> {
    mask: &'a [u8],
    schema: &'a ChangeSchema,
}

impl<'a> Changed<'a> {
    fn of(change: &'a Change, schema: &'a ChangeSchema) -> Option<Changed<'a>> {
        (!change.update_mask.is_empty()).then_some(Changed { mask: &change.update_mask, schema })
    }
}

impl Serialize for Changed<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let columns = self.schema.columns.iter().enumerate();
        let set = columns.filter(|(place, _)| mask::is_set(self.mask, *place));
        out.collect_seq(set.map(|(_, column)| &column.name))
    }
}

struct Image<'a> {
    row: &'a Row,
    schema: &'a ChangeSchema,
}

impl Serialize for Image<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let names = self.schema.columns.iter().map(|column| &column.name);
        out.collect_map(names.zip(self.row.values.iter().map(Cell::Value)))
    }
}
