//! The catalog in the schema `cdc`. It lists only the instances that the user may read.

use sillage_capture::InstanceHistory;
use sillage_core::state::Rights;
use sillage_proto::v1::{ChangeSchema, Column, TypeKind as T};
use sillage_sql::{Datum, Relation};
use sillage_storage::fault::Result;

use super::{Builtins, NULL, Rows, datums, flag, listing, optional};

/// The columns that [`column_types`] gives.
pub const COLUMN_TYPES: &str = "data_type character_maximum_length:int numeric_precision:int \
    numeric_precision_radix:int numeric_scale:int datetime_precision:int";

fn type_name(column: &Column) -> String {
    column.column_type().sql_name().split('(').next().unwrap_or_default().into()
}

pub fn column_types(column: &Column) -> Vec<Datum> {
    let of = column.column_type();
    let (precision, radix, scale) = match of.kind() {
        T::Int16 => (Some(5), Some(10), Some(0)),
        T::Int32 => (Some(10), Some(10), Some(0)),
        T::Int64 => (Some(19), Some(10), Some(0)),
        T::Float64 => (Some(53), Some(2), None),
        T::Decimal => (of.precision, Some(10), of.scale),
        _ => (None, None, None),
    };
    let length = matches!(of.kind(), T::Text | T::Bytes)
        .then(|| of.max_length.map_or(-1, |most| i64::from(most).min(i32::MAX.into())));
    let fraction = matches!(of.kind(), T::Time | T::Timestamp | T::TimestampTz).then_some(9);
    datums![type_name(column), length, precision, radix, scale, fraction]
}

fn is_retyped(old: &ChangeSchema, new: &ChangeSchema) -> bool {
    old.columns
        .iter()
        .zip(&new.columns)
        .any(|(old, new)| old.id == new.id && old.r#type != new.r#type)
}

impl Builtins<'_> {
    /// The values from `start_lsn` to `create_date`, which two listings share.
    pub fn instance_facts(&self, instance: &InstanceHistory) -> Vec<Datum> {
        let def = &instance.def;
        let primary = self
            .database
            .table_by_id(def.table)
            .filter(|_| !def.key.is_empty())
            .map(|table| &*table.def.primary_key_name);
        let (role, index, group) =
            (optional(&def.role), optional(&def.index).or(primary), optional(&def.filegroup));
        let created = Datum::from_micros(instance.versions[0].time);
        datums![
            instance.min_lsn,
            NULL,
            flag(def.supports_net_changes()),
            NULL,
            role,
            index,
            group,
            created
        ]
    }

    /// For each alteration: `required_column_update`, `ddl_command`, `ddl_lsn` and `ddl_time`.
    pub fn alterations(instance: &InstanceHistory) -> impl Iterator<Item = Vec<Datum>> {
        instance.versions.windows(2).map(|pair| {
            let (retyped, new) = (is_retyped(&pair[0].schema, &pair[1].schema), &pair[1]);
            datums![flag(retyped), &*new.statement, new.since.lsn(), Datum::from_micros(new.time)]
        })
    }

    pub(super) fn capture_catalog(&self, name: &str, rights: &Rights) -> Result<Option<Relation>> {
        let each = |rows: &dyn Fn(&InstanceHistory) -> Rows| {
            Ok::<_, sillage_storage::fault::Fault>(
                self.readable(rights)?.into_iter().flat_map(rows).collect(),
            )
        };
        Ok(Some(match name {
            "change_tables" => listing(
                "object_id:long version:int source_object_id:long capture_instance start_lsn:lsn end_lsn:lsn \
                 supports_net_changes:flag has_drop_pending:flag role_name index_name filegroup_name create_date:time \
                 partition_switch:flag",
                each(&|it| {
                    vec![
                        [
                            datums![it.def.id, 0, it.def.table, &*it.def.schema.instance],
                            self.instance_facts(it),
                            datums![1],
                        ]
                        .concat(),
                    ]
                })?,
            ),
            "captured_columns" => listing(
                "object_id:long column_name column_id:int column_type column_ordinal:int is_computed:flag",
                each(&|it| {
                    (1..)
                        .zip(super::all_columns(it))
                        .map(|(n, (column, _))| {
                            datums![it.def.id, &*column.name, column.id, type_name(&column), n, 0]
                        })
                        .collect()
                })?,
            ),
            "index_columns" => listing(
                "object_id:long column_name index_ordinal:int column_id:int",
                each(&|it| {
                    let key = it.schema().key.iter().filter_map(|name| {
                        it.schema().columns.iter().find(|column| column.name == *name)
                    });
                    (1..)
                        .zip(key)
                        .map(|(n, column)| datums![it.def.id, &*column.name, n, column.id])
                        .collect()
                })?,
            ),
            "ddl_history" => listing(
                "source_object_id:long object_id:long required_column_update:flag ddl_command ddl_lsn:lsn ddl_time:time",
                each(&|it| {
                    Builtins::alterations(it)
                        .map(|row| [datums![it.def.table, it.def.id], row].concat())
                        .collect()
                })?,
            ),
            _ => return Ok(None),
        }))
    }
}
