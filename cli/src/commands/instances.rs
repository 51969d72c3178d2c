//! Lookups in the list of a database's capture instances.

use sillage_client::v1::{ChangeSchema, Instance};
use sillage_proto::name::{self, TableName};

/// The instance whose name matches `wanted`.
pub fn find<'a>(instances: &'a [Instance], wanted: &str) -> Option<&'a Instance> {
    let names = instances.iter().map(|one| one.schema.as_ref().map_or("", |s| &s.instance));
    instances.get(name::position(names, wanted)?)
}

/// The table that an instance captures.
pub fn table_of(schema: &ChangeSchema) -> TableName {
    TableName::new(&schema.table_schema, &schema.table_name)
}
