//! How our rows lie in a table's schema. Our columns are found there by name. Any other is *foreign*: the
//! owner's, or one that was kept when ours was dropped.

use sillage_connector::{key_of, problem};
use sillage_parquet::{Cell, Field, Type};
use sillage_proto::{
    Borrowed, EncodedRow, Result, excerpt,
    v1::{Row, job_report::Problem},
};
use sillage_sink::{SyncedTable, TableRef, decode_row, unfit};

use crate::{options::text_option, spec::metadata::Schema};

pub struct Layout {
    name: TableRef,
    /// All columns of the table.
    pub fields: Vec<Field>,
    /// For each, its place in our rows. `None` for a foreign one.
    pub sources: Vec<Option<usize>>,
    /// The places in `fields` of what identifies a row, and of the foreign columns.
    pub identity: Vec<usize>,
    pub foreign: Vec<usize>,
    /// The places of the key in our rows.
    pub key: Vec<usize>,
}

/// What of a layout an index depends on. Columns are given by their ids.
#[derive(PartialEq)]
pub struct Indexed {
    identity: Vec<i32>,
    foreign: Vec<i32>,
    has_key: bool,
}

/// A schema's columns, if we can read and write each.
pub fn fields(name: &TableRef, schema: &Schema) -> Result<Vec<Field>, Problem> {
    let one = |own: &crate::spec::metadata::Field| {
        let cause = || {
            format!(
                "the column {} of {name} is of type {}, which a sync cannot write",
                excerpt(&own.name),
                own.declared
            )
        };
        let of =
            own.of().ok_or_else(|| problem(cause(), "drop that column, or use --rename-table"))?;
        Ok(Field { id: own.id, name: own.name.clone(), of, is_required: own.required })
    };
    schema.fields.iter().map(one).collect()
}

impl Layout {
    pub fn new(synced: &SyncedTable, schema: &Schema) -> Result<Layout, Problem> {
        let (name, columns) = (synced.target.clone(), &synced.columns);
        let fields = fields(&name, schema)?;
        let sources = Vec::from_iter(
            fields.iter().map(|field| columns.iter().position(|own| own.target == field.name)),
        );
        let mut places = Vec::new();
        for (at, column) in columns.iter().enumerate() {
            let (shown, ours) = (excerpt(&column.target), Type::of(column.column().column_type()));
            let Some(place) = sources.iter().position(|own| *own == Some(at)) else {
                return Err(problem(
                    format!("{name} has no column {shown}"),
                    format!("add it, as {ours}"),
                ));
            };
            let is_number = |of| matches!(of, Type::Int | Type::Long);
            match (fields[place].of, ours) {
                (Type::String, _)
                | (Type::Decimal { .. }, Type::Decimal { .. } | Type::Int | Type::Long) => {}
                (theirs, _) if theirs == ours || (is_number(theirs) && is_number(ours)) => {}
                (theirs, _) => {
                    let cause =
                        format!("the column {shown} of {name} is {theirs}, and ours is {ours}");
                    return Err(problem(cause, "drop that table, or use --rename-table"));
                }
            }
            places.push(place);
        }
        let foreign = Vec::from_iter((0..fields.len()).filter(|&at| sources[at].is_none()));
        if let Some(&at) = foreign.iter().find(|&&at| fields[at].is_required) {
            let cause = format!(
                "the column {} of {name} is required, and is not ours",
                excerpt(&fields[at].name)
            );
            return Err(problem(cause, "make it optional"));
        }
        let key = Vec::from_iter(synced.key_places());
        let identity =
            if key.is_empty() { places } else { key.iter().map(|&at| places[at]).collect() };
        Ok(Layout { name, fields, sources, identity, foreign, key })
    }

    pub fn indexed(&self) -> Indexed {
        let [identity, foreign] = [&self.identity, &self.foreign]
            .map(|all| all.iter().map(|&at| self.fields[at].id).collect());
        Indexed { identity, foreign, has_key: !self.key.is_empty() }
    }

    fn cell<'a>(&self, at: usize, row: &'a Row) -> Result<Cell<'a>> {
        let field = &self.fields[at];
        let Some(value) = self.sources[at].and_then(|source| row.values.get(source)) else {
            return Ok(Cell::Null);
        };
        let (why, fix) = match field.of.cell(value) {
            Ok(Cell::Null) if field.is_required => {
                ("it takes no NULL", "make it optional in the lake".into())
            }
            Ok(cell) => return Ok(cell),
            Err(why) => {
                let option = text_option(&self.name, &field.name);
                let option =
                    String::from_iter(url::form_urlencoded::byte_serialize(option.as_bytes()));
                (
                    why,
                    format!(
                        "have it written as text, by adding text={option} to the URL's options with `sillage sync alter --url`"
                    ),
                )
            }
        };
        Err(unfit(
            &self.name,
            format!(
                "the lake cannot hold column {} of {}, as that is {} there and {why}; {fix}, or mend the row at its \
             origin and run `sillage sync recopy --table`",
                excerpt(&field.name),
                self.describe(row),
                field.of,
            ),
        ))
    }

    /// The cells of an identity that is given alone. `None` if no row can have it.
    pub fn of_key<'a>(&self, key: &'a Row) -> Option<Vec<Cell<'a>>> {
        self.identity
            .iter()
            .zip(&key.values)
            .map(|(&at, value)| self.fields[at].of.cell(value).ok())
            .collect()
    }

    /// Names a row for an error.
    pub fn describe(&self, row: &Row) -> String {
        let values = Vec::from_iter(
            key_of(&self.key, row).values.iter().take(8).map(|own| excerpt(&own.to_string())),
        );
        format!("the row ({}) of {}", values.join(", "), self.name)
    }

    /// Puts the cells of a row's fields in `cells`: those `of` its identity, or else all. Foreign ones are NULL.
    pub fn read<'a>(
        &self,
        row: &Split<'a>,
        of: Option<&[usize]>,
        cells: &mut Vec<Cell<'a>>,
    ) -> Result<()> {
        cells.clear();
        for place in 0..of.map_or(self.fields.len(), <[_]>::len) {
            let at = of.map_or(place, |of| of[place]);
            let field = &self.fields[at];
            let value = self.sources[at].map_or(EncodedRow::NULL, |source| row.value(source));
            if field.of == Type::String
                && let Some(text) = EncodedRow::text_bytes(value)
            {
                cells.push(Cell::Bytes(text.into()));
                continue;
            }
            let cell = match value {
                EncodedRow::NULL => Some(Cell::Null).filter(|_| !field.is_required),
                value => Borrowed::read(value).and_then(|value| field.of.fit(value).ok()),
            };
            cells.push(match cell {
                Some(cell) => cell,
                None => self.cell(at, &row.decode()?)?.into_owned(),
            });
        }
        Ok(())
    }

    /// A row's key, encoded as a row.
    pub fn key_of(&self, row: &Split) -> Vec<u8> {
        self.key.iter().flat_map(|&at| row.value(at)).copied().collect()
    }
}

/// One of our rows, whose values stay encoded. It is used again for each next row.
#[derive(Default)]
pub struct Split<'a> {
    encoded: &'a [u8],
    places: &'a [usize],
    values: Vec<&'a [u8]>,
}

impl<'a> Split<'a> {
    /// `places` says where the row has each of the table's columns.
    pub fn take(&mut self, encoded: &'a [u8], places: &'a [usize]) -> &Self {
        (self.encoded, self.places) = (encoded, places);
        self.values.clear();
        self.values.extend(EncodedRow::fields(encoded));
        self
    }

    fn value(&self, column: usize) -> &'a [u8] {
        self.values.get(self.places[column]).unwrap_or(&EncodedRow::NULL)
    }

    pub fn decode(&self) -> Result<Row> {
        decode_row(self.encoded, self.places)
    }
}
