//! Turns catalog objects into the messages by which the API describes them.

use sillage_log::{Grant, IndexDef, PrincipalDef, Reference};
use sillage_proto::{name::TableName, v1};

use super::{Catalog, Database, Table};

impl Catalog {
    /// Describes a user or a role. Grants on objects that have been dropped are left out.
    pub fn describe_principal(&self, def: &PrincipalDef) -> v1::Principal {
        let role = |&id| Some(self.principals.get(id)?.name.clone());
        v1::Principal {
            name: def.name.clone(),
            is_user: def.is_user,
            has_password: !def.verifier.is_empty(),
            has_token: !def.token_hash.is_empty(),
            roles: def.roles.iter().filter_map(role).collect(),
            permissions: def.grants.iter().filter_map(|grant| self.permission(grant)).collect(),
        }
    }

    fn permission(&self, grant: &Grant) -> Option<v1::Permission> {
        let database = self.database_by_id(grant.database)?;
        let (schema, table) = match grant.object {
            None => {
                (database.schemas.get(&grant.schema).cloned().unwrap_or_default(), String::new())
            }
            Some(id) => {
                let view = || {
                    let view = &database.views().find(|def| def.id == id)?.view;
                    Some(TableName::new(&view.schema, &view.name))
                };
                let name = database.table_by_id(id).map(|table| table.name()).or_else(view)?;
                (name.schema, name.table)
            }
        };
        let privileges = (1..32).filter(|bit| grant.privileges & 1 << bit != 0).collect();
        Some(v1::Permission { database: database.name.clone(), schema, table, privileges })
    }
}

impl Database {
    /// Describes the database, with the defaults of its retention filled in.
    pub fn describe(&self) -> v1::Database {
        v1::Database {
            name: self.name.clone(),
            capture_enabled: self.capture_enabled,
            schemas: self.schemas.values().cloned().collect(),
            retention: Some(self.retention()),
            capture_job: Some(self.capture_job),
        }
    }
}

impl Table {
    /// Describes the table. `database` supplies the names of its parent tables and of its source.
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
        let is_plain = |own: &&IndexDef| own.shared && !own.is_link && own.reference.is_none();
        let plain = self.def.indexes.iter().filter(is_plain);
        let named = |index: &IndexDef| (index.name.clone(), self.names(&index.columns));
        let unique = self.unique_indexes().map(named);
        let source = self.def.source.and_then(|id| database.job(id));
        v1::Table {
            schema: self.def.schema.clone(),
            name: self.def.name.clone(),
            columns: self.def.columns.clone(),
            primary_key: self.names(&self.def.primary_key),
            unique_indexes: unique
                .map(|(name, columns)| v1::UniqueIndex { name, columns })
                .collect(),
            id: self.def.id.into(),
            version: self.def.version,
            indexes: plain.map(named).map(|(name, columns)| v1::Index { name, columns }).collect(),
            checks: self.def.checks.clone(),
            foreign_keys: self.references().filter_map(foreign_key).collect(),
            triggers: self.def.triggers.iter().map(|def| def.trigger.clone()).collect(),
            primary_key_name: self.def.primary_key_name.clone(),
            source: source.map(|def| def.job.name.clone()).unwrap_or_default(),
            unreadable: self.def.is_mistyped,
        }
    }
}
