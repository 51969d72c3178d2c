//! A table in the catalog: its definition, and lookups of its columns, indexes and constraints. A
//! column's *place* is its position in the table's rows, from 0.

use std::{borrow::Borrow, collections::BTreeMap, sync::OnceLock};

use sillage_log::{IndexDef, Reference, TableDef};
use sillage_proto::{
    Error, Reason, Result, excerpt,
    name::{self, TableName},
    v1,
};
use sillage_sql::syntax::{Expr, Script, Statement};

/// One version of a table's definition.
pub struct Table {
    /// Its definition.
    pub def: TableDef,
    /// The places of its columns, by folded name.
    places: BTreeMap<String, usize>,
    /// The types of its columns, each of which takes some parsing.
    types: Vec<v1::ColumnType>,
    /// Boxed as `dyn`, or the compiler would walk all of sqlparser's tree to prove `Send` of each
    /// future that holds a catalog. That took half of the broker's build.
    parsed: OnceLock<Result<Box<dyn Borrow<Parsed> + Send + Sync>>>,
}

/// The parsed SQL of a definition. Each list is parallel to the columns, checks or triggers.
pub(crate) struct Parsed {
    pub defaults: Vec<Option<Expr>>,
    pub checks: Vec<Expr>,
    pub triggers: Vec<Vec<Statement>>,
}

impl Table {
    pub(crate) fn new(def: TableDef) -> Table {
        let places =
            def.columns.iter().enumerate().map(|(n, column)| (name::fold(&column.name), n));
        let types = def.columns.iter().map(v1::Column::column_type).collect();
        Table { places: places.collect(), types, def, parsed: OnceLock::new() }
    }

    /// The type of the column at `place`.
    pub(crate) fn type_at(&self, place: usize) -> &v1::ColumnType {
        &self.types[place]
    }

    /// The table's defaults, checks and trigger bodies, which are parsed at first use.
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
        let parsed = self.parsed.get_or_init(|| parse().map(|parsed| Box::new(parsed) as _));
        parsed.as_deref().map(Borrow::borrow).map_err(Error::clone)
    }

    /// A copy of the definition with the next version number, for the caller to alter.
    pub(crate) fn next_version(&self) -> TableDef {
        TableDef { version: self.def.version + 1, ..self.def.clone() }
    }

    /// Refuses a read of rows that may still have a column's old type.
    pub fn check_readable(&self) -> Result<()> {
        let table = || self.quoted();
        match (self.def.is_mistyped, self.def.source) {
            (false, _) => Ok(()),
            (true, Some(_)) => Err(Error::new(
                Reason::Unavailable,
                format!("the mirror {} is healing after a change of type; try again", table()),
            )),
            (true, None) => Err(Error::invalid(format!(
                "table {} lost its source while it healed after a change of type; drop it",
                table()
            ))),
        }
    }

    /// Its unique indexes.
    pub fn unique_indexes(&self) -> impl Iterator<Item = &IndexDef> {
        self.def.indexes.iter().filter(|index| !index.shared)
    }

    /// Its foreign keys, each with the index on its columns.
    pub fn references(&self) -> impl Iterator<Item = (&IndexDef, Reference)> {
        self.def.indexes.iter().filter_map(|index| Some((index, index.reference?)))
    }

    /// The unique index that a foreign key refers to, or `None` for the primary key.
    pub fn referred(&self, reference: Reference) -> Option<&IndexDef> {
        self.unique_indexes().find(|index| Some(index.id) == reference.index)
    }

    /// The places of the columns of `index` or, with no index, of the primary key.
    pub fn key_places<'a>(&'a self, index: Option<&'a IndexDef>) -> &'a [u32] {
        index.map_or(&self.def.primary_key, |index| &index.columns)
    }

    /// The place of its identity column, and how that column's values are generated.
    pub fn identity(&self) -> Option<(usize, v1::Identity)> {
        let mut columns = self.def.columns.iter().enumerate();
        columns.find_map(|(place, column)| Some((place, column.identity?)))
    }

    /// Its name with its schema.
    pub fn name(&self) -> TableName {
        TableName::new(&self.def.schema, &self.def.name)
    }

    /// Its name with its schema, as an error message shows it.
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

    /// The places of the named columns. Fails if a column is named twice.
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

    /// The names of the columns at these places.
    pub fn names(&self, places: &[u32]) -> Vec<String> {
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
}
