//! What a step does to a table's schema. A column keeps its id through a rename and through the promotions
//! that Iceberg has. For any other type it gets a new id, and the rows are written again.

use sillage_parquet::Type;
use sillage_proto::v1::{Column, Value};
use sillage_sink::{Retype, Step, SyncedTable};

use crate::{
    options::Options,
    spec::metadata::{Field, Schema},
};

/// A column whose values must be written, by its place in the schema.
pub enum Rewrite {
    /// Each row gets this value.
    Fill(usize, Value),
    /// Each gets the value that it had in the field, as one of our column's.
    Convert(usize, Field, Box<Column>),
}

pub struct Evolution<'a> {
    pub schema: &'a mut Schema,
    /// The highest id that the table has ever had.
    pub last_id: &'a mut i32,
    pub options: &'a Options,
    pub table: &'a SyncedTable,
}

fn type_of(options: &Options, table: &SyncedTable, column: &Column) -> Type {
    if options.is_text(&table.target, &column.name) {
        Type::String
    } else {
        Type::of(column.column_type())
    }
}

/// The key's ids, if Iceberg allows those columns to identify a row.
fn identifiers(schema: &Schema, key: &[String]) -> Vec<i32> {
    let allowed = |name: &String| {
        schema
            .fields
            .iter()
            .find(|own| own.name == *name && own.required && own.of() != Some(Type::Double))
    };
    key.iter().map(|name| Some(allowed(name)?.id)).collect::<Option<_>>().unwrap_or_default()
}

/// The schema of a new table.
pub fn first_schema(options: &Options, table: &SyncedTable) -> Schema {
    let field = |(id, own): (i32, Column)| {
        Field::new(id, &own.name, type_of(options, table, &own), own.not_null)
    };
    let schema = Schema {
        fields: (1..).zip(table.columns.iter().map(|own| own.column())).map(field).collect(),
        ..Schema::default()
    };
    Schema { identifier_field_ids: identifiers(&schema, &table.key_names()), ..schema }
}

impl Evolution<'_> {
    fn find(&self, name: &str) -> Option<usize> {
        self.schema.fields.iter().position(|own| own.name == name)
    }

    fn next_id(&mut self) -> i32 {
        *self.last_id += 1;
        *self.last_id
    }

    fn loosen(&mut self, at: usize) {
        self.schema.fields[at].required = false;
        if self.schema.identifier_field_ids.contains(&self.schema.fields[at].id) {
            self.schema.identifier_field_ids.clear();
        }
    }

    fn replace(&mut self, at: usize, column: Column) -> Rewrite {
        self.loosen(at);
        let (id, of) = (self.next_id(), type_of(self.options, self.table, &column));
        let field = &mut self.schema.fields[at];
        let old = std::mem::replace(
            field,
            Field { rest: field.rest.clone(), ..Field::new(id, &column.name, of, false) },
        );
        Rewrite::Convert(at, old, column.into())
    }

    /// Takes a step. One that is taken already does nothing.
    pub fn take(&mut self, step: &Step) -> Option<Rewrite> {
        match step {
            Step::DropKey(_) => self.schema.identifier_field_ids.clear(),
            Step::AddKey(key) => self.schema.identifier_field_ids = identifiers(self.schema, key),
            Step::Release(name) => self.loosen(self.find(name)?),
            Step::Drop(name) => {
                let at = self.find(name)?;
                self.loosen(at);
                self.schema.fields.remove(at);
            }
            Step::Rename(from, to) => {
                let at = self.find(from).filter(|_| self.find(to).is_none())?;
                self.schema.fields[at].name.clone_from(to);
            }
            Step::Add(column, fill) => {
                if self.find(&column.target).is_none() {
                    let (id, of) =
                        (self.next_id(), type_of(self.options, self.table, &column.column()));
                    self.schema.fields.push(Field::new(id, &column.target, of, false));
                }
                return self
                    .find(&column.target)
                    .filter(|_| !fill.is_null())
                    .map(|at| Rewrite::Fill(at, fill.clone()));
            }
            Step::Redefine { now, retype, .. } => {
                let (at, column) = (self.find(&now.target)?, now.column());
                if !column.not_null {
                    self.loosen(at);
                }
                let (has, wanted) =
                    (self.schema.fields[at].of()?, type_of(self.options, self.table, &column));
                match retype {
                    _ if wanted.promotes_to(has) => {}
                    Retype::Keep => {}
                    _ if has.promotes_to(wanted) => {
                        self.schema.fields[at].declared = wanted.to_string().into()
                    }
                    Retype::Widen if has == Type::String => {}
                    Retype::Widen | Retype::Replace => return Some(self.replace(at, column)),
                }
            }
        }
        None
    }

    /// Makes a column text that is not yet, and that the URL now wants so.
    pub fn make_text(&mut self) -> Option<Rewrite> {
        let wanted = self
            .table
            .columns
            .iter()
            .filter(|own| self.options.is_text(&self.table.target, &own.target));
        let mut found = wanted.filter_map(|own| Some((self.find(&own.target)?, own.column())));
        let (at, column) =
            found.find(|(at, _)| self.schema.fields[*at].of() != Some(Type::String))?;
        Some(self.replace(at, column))
    }
}
