//! The catalog views in the schema `cdc`, and the descriptions of an instance that they share with
//! the help procedures. The views list only the instances that the user may read.

use std::collections::{BTreeMap, BTreeSet};

use sillage_capture::{InstanceHistory, Selection};
use sillage_core::state::Rights;
use sillage_proto::{
    Lsn, name,
    types::Variant,
    v1::{ChangeSchema, Column, ColumnType, TypeKind as T},
};
use sillage_sql::{Datum, Relation, wider};
use sillage_storage::fault::Result;

use super::{
    builtins::Builtins,
    rows::{NULL, Rows, datums, flag, listing, optional, time},
};

/// The columns whose values [`column_types`] returns.
pub const COLUMN_TYPES: &str = "data_type character_maximum_length:int numeric_precision:int \
    numeric_precision_radix:int numeric_scale:int datetime_precision:int";

/// Every column that an instance has ever captured, in order of id, each with whether its type has
/// changed. A column has its latest name, and a type that holds all its values. A dropped column
/// whose name was reused gets its id as a suffix. Update masks have one bit for each.
pub fn all_columns(instance: &InstanceHistory) -> Vec<(Column, bool)> {
    let mut columns = BTreeMap::<u32, (Column, bool)>::new();
    for column in instance.versions.iter().flat_map(|version| &version.schema.columns) {
        let (known, retyped) =
            columns.entry(column.id).or_insert((Column::new("", column.column_type()), false));
        (known.id, known.name) = (column.id, column.name.clone());
        let (old, new) = (known.column_type(), column.column_type());
        if old != new {
            let (a, b) = (old.kind(), new.kind());
            // A float would round what was exact.
            let common = wider(a, b).filter(|&kind| a == b || kind != T::Float64);
            let of = match common.unwrap_or(T::Text) {
                // The latest type says how values compare, unless older ones would lose digits.
                kind if new.variant == Variant::Real => kind.into(),
                _ if old.plain() == new.plain() => new,
                _ if a == b => {
                    ColumnType { variant: new.variant, collation: new.collation, ..a.into() }
                }
                kind => kind.into(),
            };
            known.set_type(of);
            *retyped = true;
        }
    }
    let current = &instance.schema().columns;
    let mut names: BTreeSet<_> = current.iter().map(|column| name::fold(&column.name)).collect();
    let is_dropped = |column: &Column| current.iter().all(|kept| kept.id != column.id);
    for (column, _) in columns.values_mut().rev().filter(|(column, _)| is_dropped(column)) {
        while !names.insert(name::fold(&column.name)) {
            column.name += &format!("_{}", column.id);
        }
    }
    columns.into_values().collect()
}

fn type_name(column: &Column) -> String {
    column.column_type().sql_name().split('(').next().unwrap_or_default().into()
}

/// Describes a column's type as `information_schema` does.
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
    let mut pairs = old.columns.iter().zip(&new.columns);
    pairs.any(|(old, new)| old.id == new.id && old.r#type != new.r#type)
}

/// An instance's values from `start_lsn` to `create_date`, which `cdc.change_tables` and
/// `sp_cdc_help_change_data_capture` share.
pub fn instance_facts(sys: &Builtins<'_>, instance: &InstanceHistory) -> Vec<Datum> {
    let def = &instance.def;
    let table = sys.database.table_by_id(def.table).filter(|_| !def.key.is_empty());
    let primary = table.map(|table| &*table.def.primary_key_name);
    let (role, index, group) =
        (optional(&def.role), optional(&def.index).or(primary), optional(&def.filegroup));
    let created = Datum::from_micros(instance.versions[0].time);
    let supports_net = flag(def.supports_net_changes());
    datums![instance.min_lsn, NULL, supports_net, NULL, role, index, group, created]
}

/// A row for each schema change of an instance: `required_column_update`, `ddl_command`,
/// `ddl_lsn` and `ddl_time`.
pub fn alterations(instance: &InstanceHistory) -> impl Iterator<Item = Vec<Datum>> {
    instance.versions.windows(2).map(|pair| {
        let (retyped, new) = (is_retyped(&pair[0].schema, &pair[1].schema), &pair[1]);
        datums![flag(retyped), &*new.statement, new.since.lsn(), Datum::from_micros(new.time)]
    })
}

/// A row for each gap event that the readable instances keep.
fn gaps(sys: &Builtins<'_>, rights: &Rights) -> Result<Rows> {
    let (captured, mut rows) = (sys.captured()?, Rows::new());
    for instance in sys.readable(rights)? {
        let instances = vec![instance.def.schema.instance.clone()];
        let selection = Selection { database: sys.database.name.clone(), instances };
        for event in captured.changes.gaps(&selection, captured.max_lsn)? {
            let gap = event.gap.unwrap_or_default();
            rows.push(datums![
                &*event.instance,
                event.lsn.parse::<Lsn>()?,
                &*gap.cause,
                optional(&gap.from_position),
                optional(&gap.to_position),
                time(gap.from_time),
                time(gap.to_time),
            ]);
        }
    }
    Ok(rows)
}

/// Finds a catalog view of `cdc` by its lower-case name.
pub fn view(sys: &Builtins<'_>, name: &str, rights: &Rights) -> Result<Option<Relation>> {
    let each = |rows: &dyn Fn(&InstanceHistory) -> Rows| -> Result<Rows> {
        Ok(sys.readable(rights)?.into_iter().flat_map(rows).collect())
    };
    Ok(Some(match name {
        "change_tables" => listing(
            "object_id:long version:int source_object_id:long capture_instance start_lsn:lsn end_lsn:lsn \
                 supports_net_changes:flag has_drop_pending:flag role_name index_name filegroup_name create_date:time \
                 partition_switch:flag",
            each(&|it| {
                let names = datums![it.def.id, 0, it.def.table, &*it.def.schema.instance];
                vec![[names, instance_facts(sys, it), datums![1]].concat()]
            })?,
        ),
        "captured_columns" => listing(
            "object_id:long column_name column_id:int column_type column_ordinal:int is_computed:flag",
            each(&|it| {
                let rows = (1..).zip(all_columns(it)).map(|(n, (column, _))| {
                    datums![it.def.id, &*column.name, column.id, type_name(&column), n, 0]
                });
                rows.collect()
            })?,
        ),
        "index_columns" => listing(
            "object_id:long column_name index_ordinal:int column_id:int",
            each(&|it| {
                let key = it.schema().key.iter().filter_map(|name| {
                    it.schema().columns.iter().find(|column| column.name == *name)
                });
                let row =
                    |(n, column): (i32, &Column)| datums![it.def.id, &*column.name, n, column.id];
                (1..).zip(key).map(row).collect()
            })?,
        ),
        "ddl_history" => listing(
            "source_object_id:long object_id:long required_column_update:flag ddl_command ddl_lsn:lsn ddl_time:time",
            each(&|it| {
                let ids = || datums![it.def.table, it.def.id];
                alterations(it).map(|row| [ids(), row].concat()).collect()
            })?,
        ),
        "gaps" => listing(
            "capture_instance start_lsn:lsn cause from_position to_position from_time:time to_time:time",
            gaps(sys, rights)?,
        ),
        _ => return Ok(None),
    }))
}
