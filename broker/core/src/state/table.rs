//! A table's definition, and what is looked up in it.

use std::{collections::BTreeMap, sync::OnceLock};

use sillage_log::{IndexDef, Reference, TableDef};
use sillage_proto::{
    Error, Reason, Result, excerpt,
    name::{self, TableName},
    v1,
};
use sillage_sql::syntax::{Expr, Script, Statement};

use super::Database;

/// A table.
pub struct Table {
    /// Its definition.
    pub def: TableDef,
    /// The places of its columns, by folded name.
    places: BTreeMap<String, usize>,
    parsed: OnceLock<Result<Parsed>>,
}

/// The SQL in a definition, each part in the place of what it belongs to.
pub(crate) struct Parsed {
    pub defaults: Vec<Option<Expr>>,
    pub checks: Vec<Expr>,
    pub triggers: Vec<Vec<Statement>>,
}

impl Table {
    pub(crate) fn new(def: TableDef) -> Table {
        let places =
            def.columns.iter().enumerate().map(|(n, column)| (name::fold(&column.name), n));
        Table { places: places.collect(), def, parsed: OnceLock::new() }
    }

    pub(crate) fn parsed(&self) -> Result<&Parsed> {
        let TableDef { columns, checks, triggers, .. } = &self.def;
        let default = |column: &v1::Column| {
            let text = Some(&*column.default_expression).filter(|text| !text.is_empty());
            text.map(Script::parse_expression).transpose()
        };
        let parse = || {
            Ok(Parsed {
                defaults: columns.iter().map(default).collect::<Result<_>>()?,
                checks: checks
                    .iter()
                    .map(|check| Script::parse_expression(&check.condition))
                    .collect::<Result<_>>()?,
                triggers: triggers
                    .iter()
                    .map(|def| Script::parse_all(&def.trigger.body))
                    .collect::<Result<_>>()?,
            })
        };
        self.parsed.get_or_init(parse).as_ref().map_err(Error::clone)
    }

    /// Its definition, to be changed into the next.
    pub(crate) fn next_version(&self) -> TableDef {
        TableDef { version: self.def.version + 1, ..self.def.clone() }
    }

    /// Its unique indexes.
    pub fn unique_indexes(&self) -> impl Iterator<Item = &IndexDef> {
        self.def.indexes.iter().filter(|index| !index.shared)
    }

    /// Its foreign keys.
    pub(crate) fn references(&self) -> impl Iterator<Item = (&IndexDef, Reference)> {
        self.def.indexes.iter().filter_map(|index| Some((index, index.reference?)))
    }

    /// The unique index that a foreign key refers to, or `None` for the primary key.
    pub(crate) fn referred(&self, reference: Reference) -> Option<&IndexDef> {
        self.unique_indexes().find(|index| Some(index.id) == reference.index)
    }

    /// The places of the columns of an index or, with none, of the primary key.
    pub(crate) fn key_places<'a>(&'a self, index: Option<&'a IndexDef>) -> &'a [u32] {
        index.map_or(&self.def.primary_key, |index| &index.columns)
    }

    /// The place of its identity column, and how that numbers.
    pub(crate) fn identity(&self) -> Option<(usize, v1::Identity)> {
        self.def
            .columns
            .iter()
            .enumerate()
            .find_map(|(place, column)| Some((place, column.identity?)))
    }

    /// Its name with its schema.
    pub fn name(&self) -> TableName {
        TableName::new(&self.def.schema, &self.def.name)
    }

    /// Its name, for a message.
    pub fn quoted(&self) -> String {
        excerpt(&self.name().to_string())
    }

    /// The place of a column.
    pub fn place(&self, column: &str) -> Result<usize> {
        let place = self.places.get(column).or_else(|| self.places.get(&name::fold(column)));
        place.copied().ok_or_else(|| {
            let message = format!(
                "table {} has no column {}; describe the table to see its columns",
                self.quoted(),
                excerpt(column)
            );
            Error::new(Reason::UnknownColumn, message)
        })
    }

    /// The places of some columns, none of which may come twice.
    pub(crate) fn places(&self, columns: &[String]) -> Result<Vec<u32>> {
        let mut seen = vec![false; self.def.columns.len()];
        let place = |column: &String| match self.place(column)? {
            place if std::mem::replace(&mut seen[place], true) => Err(Error::invalid(format!(
                "column {} is named twice; name it once",
                excerpt(column)
            ))),
            place => Ok(place as u32),
        };
        columns.iter().map(place).collect()
    }

    pub(crate) fn names(&self, places: &[u32]) -> Vec<String> {
        places.iter().map(|&place| self.def.columns[place as usize].name.clone()).collect()
    }

    pub(crate) fn index(&self, wanted: &str) -> Result<&IndexDef> {
        self.unique_indexes().find(|index| name::matches(&index.name, wanted)).ok_or_else(|| {
            let message = format!(
                "table {} has no unique index {}; describe the table to see its indexes",
                self.quoted(),
                excerpt(wanted)
            );
            Error::new(Reason::UnknownIndex, message)
        })
    }

    /// For the API.
    pub fn describe(&self, database: &Database) -> v1::Table {
        let foreign_key = |(index, reference): (&IndexDef, Reference)| {
            let parent = database.table_by_id(reference.table)?;
            Some(v1::ForeignKey {
                name: index.name.clone(),
                columns: self.names(&index.columns),
                parent_table: parent.name().to_string(),
                parent_columns: parent.names(parent.key_places(parent.referred(reference))),
                on_delete: reference.on_delete,
                on_update: reference.on_update,
            })
        };
        let plain =
            self.def.indexes.iter().filter(|index| index.shared && index.reference.is_none());
        let index = |index: &IndexDef| v1::UniqueIndex {
            name: index.name.clone(),
            columns: self.names(&index.columns),
        };
        v1::Table {
            schema: self.def.schema.clone(),
            name: self.def.name.clone(),
            columns: self.def.columns.clone(),
            primary_key: self.names(&self.def.primary_key),
            unique_indexes: self.unique_indexes().map(index).collect(),
            id: self.def.id.into(),
            version: self.def.version,
            indexes: plain
                .map(index)
                .map(|v1::UniqueIndex { name, columns }| v1::Index { name, columns })
                .collect(),
            checks: self.def.checks.clone(),
            foreign_keys: self.references().filter_map(foreign_key).collect(),
            triggers: self.def.triggers.iter().map(|def| def.trigger.clone()).collect(),
            primary_key_name: self.def.primary_key_name.clone(),
            source: self
                .def
                .source
                .and_then(|id| database.job(id))
                .map(|def| def.job.name.clone())
                .unwrap_or_default(),
        }
    }
}
