//! Prints changes, one to a line. JSON nests the before and after images. CSV has one header for
//! all instances, with a `before.` and an `after.` column for each of their columns. The table
//! format shows the key, and then only the values that tell what happened.
//!
//! A value is always printed under the name that its column had at the time of the change. So the
//! CSV header has the current columns and those of the first page. A later page with yet another
//! column is never printed under that header: it gets a new header, or is an error.
//!
//! JSON always has a mirrored change's origin. For an audit of a mirror, the other formats have it in
//! their last columns, so that every other column keeps its place.

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use serde::{Serialize, Serializer};
use serde_json::json;
use sillage_client::{
    mask,
    v1::{Change, ChangeKind, ChangeSchema, Page, Row, Value},
};
use sillage_proto::excerpt;

use super::{
    Cell, CsvOptions, Format, Layout, note,
    provenance::{self, ORIGIN_FIELDS},
};

/// Prints pages of changes.
pub struct ChangePrinter<W: Write> {
    out: W,
    /// `None` until the header has been started.
    layout: Option<Layout>,
    format: Format,
    csv: CsvOptions,
    audit: bool,
    /// The columns of each row image in CSV: the union of all schemas so far.
    columns: Vec<String>,
    repeats_header: bool,
    /// Whether the header has the columns of an origin.
    has_origin: bool,
}

impl<W: Write> ChangePrinter<W> {
    /// Starts a list of changes. With `audit`, each also shows its user and its context.
    pub fn new(out: W, format: Format, csv: CsvOptions, audit: bool) -> Self {
        let (layout, columns, repeats_header, has_origin) = Default::default();
        ChangePrinter { out, layout, format, csv, audit, columns, repeats_header, has_origin }
    }

    /// Adds the columns of `schemas` to the CSV header. With `repeats_header`, a column that first
    /// appears after the header was printed causes a new header instead of an error.
    pub fn expect(&mut self, schemas: &[ChangeSchema], repeats_header: bool) {
        self.add_columns(schemas);
        self.repeats_header = repeats_header;
        self.has_origin = self.audit && schemas.iter().any(provenance::is_mirrored);
    }

    /// Prints a page. An empty page prints nothing, so that the first changes determine the header.
    pub fn page(&mut self, page: &Page) -> Result<()> {
        let Some(first) = page.changes.first() else { return Ok(()) };
        if self.format == Format::Csv
            && let Some(column) = self.add_columns(&page.schemas)
            && self.layout.take().is_some()
        {
            let (column, lsn) = (excerpt(&column), &first.lsn);
            ensure!(
                self.repeats_header,
                "some changes from {lsn} on have the column {column}, which the CSV header lacks; \
                 print them to another file, with --from {lsn} or by running the consumer again, \
                 or use --format json"
            );
            note(format_args!("A new CSV header, with the column {column}, precedes {lsn}."));
        }
        let indexes = Vec::from_iter(page.schemas.iter().map(|schema| self.indexes(schema)));
        for change in &page.changes {
            let at = schema_index(page, change)?;
            self.change(change, &page.schemas[at], &indexes[at])?;
        }
        self.flush()
    }

    /// Flushes the output, and prints the header first if that has not been done.
    pub fn flush(&mut self) -> Result<()> {
        let (layout, out) = self.started()?;
        Ok(layout.flush(out)?)
    }

    /// Adds the columns of `schemas` that are new, and returns the first of them.
    fn add_columns(&mut self, schemas: &[ChangeSchema]) -> Option<String> {
        let known = self.columns.len();
        for column in schemas.iter().flat_map(|schema| &schema.columns) {
            if !self.columns.contains(&column.name) {
                self.columns.push(column.name.clone());
            }
        }
        self.columns.get(known).cloned()
    }

    /// The layout and the output, after starting the header if necessary.
    fn started(&mut self) -> io::Result<(&mut Layout, &mut W)> {
        let layout = match self.layout.take() {
            Some(layout) => layout,
            None => self.header()?,
        };
        Ok((self.layout.insert(layout), &mut self.out))
    }

    fn header(&mut self) -> io::Result<Layout> {
        let image = |side| self.columns.iter().map(move |name| format!("{side}.{name}"));
        let images = Vec::from_iter(image("before").chain(image("after")));
        let mut names = vec!["lsn", "seqval", "time", "instance", "op"];
        if self.audit {
            names.extend(["user", "context"]);
        }
        match self.format {
            Format::Table => names.extend(["key", "values"]),
            Format::Json => {}
            Format::Csv => names.extend(["changed"].into_iter().chain(images.iter().map(|s| &**s))),
        }
        let origin = ORIGIN_FIELDS.map(|field| format!("source_{field}"));
        names.extend(origin.iter().filter(|_| self.has_origin).map(String::as_str));
        Layout::start(&mut self.out, self.format, self.csv, &names)
    }

    /// For each CSV column, its index in the row images of `schema`, if `schema` has it.
    fn indexes(&self, schema: &ChangeSchema) -> Vec<Option<usize>> {
        let index = |name: &String| schema.columns.iter().position(|column| column.name == *name);
        self.columns.iter().map(index).collect()
    }

    fn change(
        &mut self,
        change: &Change,
        schema: &ChangeSchema,
        indexes: &[Option<usize>],
    ) -> Result<()> {
        let seqval = match self.format {
            Format::Table => change.seqval.to_string(),
            Format::Json | Format::Csv => format!("0x{:020X}", change.seqval),
        };
        let time = super::time(change.time);
        let head = [&change.lsn, &seqval, &time, &schema.instance, op(change.kind())];
        let audit = self.audit.then_some([&*change.user, &*change.context]);
        let head = || head.into_iter().chain(audit.into_iter().flatten()).map(Cell::Text);
        let statement = (change.kind() == ChangeKind::Schema).then_some(&*change.statement);
        let event = change.gap.as_ref().map(ToString::to_string).or(statement.map(Into::into));
        let origin =
            change.origin.as_ref().filter(|_| self.has_origin || self.format == Format::Json);
        let origin = origin.map(provenance::origin).unwrap_or_default();
        let fields = if self.has_origin { &ORIGIN_FIELDS[..] } else { &[] };
        let tail = fields.iter().map(|field| Cell::Json(&origin[field]));
        let format = self.format;
        let (layout, out) = self.started()?;
        match format {
            Format::Table => {
                let (key, values) = match event {
                    Some(text) => (String::new(), text),
                    None => summary(change, schema),
                };
                layout.record(
                    out,
                    head().chain([Cell::Text(&key), Cell::Text(&values)]).chain(tail),
                )?;
            }
            Format::Csv => {
                let changed = match event {
                    Some(text) => json!(text),
                    None => json!(Changed::of(change, schema)),
                };
                let images = [&change.before, &change.after].into_iter().flat_map(|image| {
                    let value = |index: &Option<usize>| image.as_ref()?.values.get((*index)?);
                    indexes.iter().map(move |index| value(index).map_or(Cell::NULL, Cell::Value))
                });
                layout
                    .record(out, head().chain([Cell::Json(&changed)]).chain(images).chain(tail))?;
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
                    statement,
                    columns: statement.map(|_| NewColumn::all(schema)),
                    gap: change.gap.as_ref().map(provenance::gap),
                    origin: change.origin.as_ref().map(|_| &origin),
                };
                serde_json::to_writer(&mut *out, &line).map_err(io::Error::from)?;
                out.write_all(b"\n")?;
            }
        }
        Ok(())
    }
}

/// The index of a change's schema among the schemas of its page.
pub(super) fn schema_index(page: &Page, change: &Change) -> Result<usize> {
    let index = page.schemas.iter().position(|schema| schema.id == change.schema_id);
    index.context("the node sent a change without its schema; see the node's log")
}

pub(super) fn op(kind: ChangeKind) -> &'static str {
    match kind {
        ChangeKind::Insert => "insert",
        ChangeKind::Update => "update",
        ChangeKind::Delete => "delete",
        ChangeKind::Upsert => "upsert",
        ChangeKind::Schema => "schema",
        ChangeKind::Gap => "gap",
        ChangeKind::Unspecified => "unknown",
    }
}

/// The `key` and `values` cells of the table format. Values are listed as `a=1, b=2`; for an
/// update, only those that differ, as `a: 1 -> 2`.
fn summary(change: &Change, schema: &ChangeSchema) -> (String, String) {
    let (mut key, mut values) = (Vec::new(), Vec::new());
    let shown = change.after.as_ref().or(change.before.as_ref());
    let before = change.before.as_ref().filter(|_| change.after.is_some());
    let cells = schema.columns.iter().zip(shown.into_iter().flat_map(|row| &row.values));
    for (index, (column, value)) in cells.enumerate() {
        let name = &column.name;
        match before.and_then(|row| row.values.get(index)).map(Value::to_string) {
            _ if schema.key.contains(name) => key.push(format!("{name}={value}")),
            // A keys-only instance has NULLs in place of the other values, so show only names.
            _ if schema.keys_only => {
                let changed = before.is_some() && mask::is_set(&change.update_mask, index);
                values.extend(changed.then(|| name.clone()));
            }
            None => values.push(format!("{name}={value}")),
            // Compared as text, since NaN is not equal to itself.
            Some(old) if old != value.to_string() || mask::is_set(&change.update_mask, index) => {
                values.push(format!("{name}: {old} -> {value}"));
            }
            Some(_) => {}
        }
    }
    (key.join(", "), values.join(", "))
}

/// A change as one line of JSON.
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
    #[serde(skip_serializing_if = "Option::is_none")]
    statement: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    columns: Option<Vec<NewColumn<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gap: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    origin: Option<&'a serde_json::Value>,
}

/// A column of the new schema in a schema event.
#[derive(Serialize)]
struct NewColumn<'a> {
    name: &'a str,
    r#type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fill: Option<Cell<'a>>,
}

impl<'a> NewColumn<'a> {
    fn all(schema: &'a ChangeSchema) -> Vec<NewColumn<'a>> {
        let columns = schema.columns.iter().map(|column| NewColumn {
            name: &column.name,
            r#type: column.column_type().to_string(),
            fill: schema.fills.get(&column.id).map(Cell::Value),
        });
        columns.collect()
    }
}

/// The names of the columns in an update mask.
pub(super) struct Changed<'a> {
    mask: &'a [u8],
    schema: &'a ChangeSchema,
}

impl<'a> Changed<'a> {
    pub fn of(change: &'a Change, schema: &'a ChangeSchema) -> Option<Changed<'a>> {
        (!change.update_mask.is_empty()).then_some(Changed { mask: &change.update_mask, schema })
    }
}

impl Serialize for Changed<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let columns = self.schema.columns.iter().enumerate();
        let set = columns.filter(|(index, _)| mask::is_set(self.mask, *index));
        out.collect_seq(set.map(|(_, column)| &column.name))
    }
}

/// A before or after image, which serializes as an object of its columns.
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
