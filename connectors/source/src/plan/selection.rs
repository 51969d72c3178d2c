//! The tables and columns that a source's settings name. The check has spelled each name out, as its
//! table had it then.

use std::collections::BTreeMap;

use sillage_connector::Patterns;
use sillage_proto::{
    Error, Result,
    name::TableName,
    v1::{Job, SourceSettings, SourceTable, job},
};

/// The settings of a job that is a source.
pub fn settings_of(job: &Job) -> Result<&SourceSettings> {
    match &job.kind {
        Some(job::Kind::Source(settings)) => Ok(settings),
        _ => Err(Error::invalid("the job is no source; set its `source`")),
    }
}

/// Says which tables a source's settings select.
#[derive(Clone, Default)]
pub struct Selection {
    listed: BTreeMap<String, SourceTable>,
    all: bool,
    except: Patterns,
}

impl Selection {
    /// Reads settings that have been checked.
    pub fn new(settings: &SourceSettings) -> Selection {
        Selection {
            listed: settings.tables.iter().map(|own| (own.table.clone(), own.clone())).collect(),
            all: settings.all,
            except: Patterns::new(&settings.except),
        }
    }

    /// Whether the settings select a table of this name. `all` selects only an ordinary table.
    pub fn selects(&self, name: &TableName, is_ordinary: bool) -> bool {
        self.listed.contains_key(&name.to_string())
            || (self.all && is_ordinary && !self.excepts(name))
    }

    /// Whether a pattern keeps `all` from this table.
    pub fn excepts(&self, name: &TableName) -> bool {
        self.except.matches(name)
    }

    /// Whether the settings exclude this column by name.
    pub fn excludes(&self, table: &TableName, column: &String) -> bool {
        self.listed(&table.to_string()).is_some_and(|own| own.excluded_columns.contains(column))
    }

    /// What the settings say of a table, if they list it.
    pub(crate) fn listed(&self, name: &str) -> Option<&SourceTable> {
        self.listed.get(name)
    }

    pub(crate) fn all_listed(&self) -> impl Iterator<Item = &SourceTable> {
        self.listed.values()
    }
}
