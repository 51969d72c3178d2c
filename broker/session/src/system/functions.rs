//! The scalar functions of capture and of the catalog. Each returns NULL if any argument is NULL.

use std::sync::Arc;

use sillage_core::state::{Rights, Table};
use sillage_log::time;
use sillage_proto::{
    Error, Lsn, Timestamp, excerpt, mask, name,
    v1::{Privilege, TimeRelation, TypeKind as T},
};
use sillage_sql::{Datum, Function, Handle, error::instead, syntax::Name};
use sillage_storage::fault::Result;

use super::{
    builtins::Builtins,
    capture::all_columns,
    rows::{lsn, schema_id},
};

/// The value of `@@version`.
pub const VERSION: &str = concat!("Sillage ", env!("CARGO_PKG_VERSION"));

pub type Body = fn(&Builtins<'_>, &Rights, &[Datum]) -> Result<Datum>;

/// The handle of a function.
pub struct Callable {
    pub body: Body,
    pub rights: Rights,
    pub takes_nulls: bool,
}

/// Finds a function by name. Its handle carries the user's rights, for [`call`] to check.
pub fn find(name: &Name, rights: &Rights) -> Option<Function> {
    let schema = name.schema.as_deref().map(str::to_lowercase);
    let (parameters, result, body): (&[T], T, Body) =
        match (schema.as_deref().unwrap_or("sys"), &*name.name.to_lowercase()) {
            ("sys", "fn_cdc_get_min_lsn") => (&[T::Text], T::Bytes, |sys, rights, given| {
                Ok(sys.instance(text(&given[0]), rights)?.min_lsn.into())
            }),
            ("sys", "fn_cdc_get_max_lsn") => {
                (&[], T::Bytes, |sys, _, _| Ok(sys.captured()?.max_lsn.into()))
            }
            ("sys", "fn_cdc_increment_lsn") => {
                (&[T::Bytes], T::Bytes, |_, _, given| Ok(lsn(&given[0])?.map(Lsn::next).into()))
            }
            ("sys", "fn_cdc_decrement_lsn") => {
                (&[T::Bytes], T::Bytes, |_, _, given| Ok(lsn(&given[0])?.map(Lsn::previous).into()))
            }
            ("sys", "fn_cdc_map_time_to_lsn") => {
                (&[T::Text, T::TimestampTz], T::Bytes, time_to_lsn)
            }
            ("sys", "fn_cdc_map_lsn_to_time") => (&[T::Bytes], T::Timestamp, |sys, _, given| {
                let changes = sys.captured()?.changes;
                let at =
                    changes.lsn_to_time(&sys.database.name, lsn(&given[0])?.unwrap_or_default())?;
                Ok(at.map(|at| Datum::from_micros(time::floor(at))).into())
            }),
            ("sys", "fn_cdc_get_column_ordinal") => (&[T::Text, T::Text], T::Int32, ordinal),
            ("sys", "fn_cdc_is_bit_set" | "change_tracking_is_column_in_mask") => {
                (&[T::Int64, T::Bytes], T::Bool, |_, _, given| Ok(is_set(&given[0], &given[1])))
            }
            ("sys", "fn_cdc_has_column_changed") => {
                (&[T::Text, T::Text, T::Bytes], T::Bool, |sys, rights, given| {
                    Ok(is_set(&ordinal(sys, rights, given)?, &given[2]))
                })
            }
            ("sys", "change_tracking_current_version") => (&[], T::Bytes, |sys, _, _| {
                sys.check_running()?;
                Ok(sys.captured()?.max_lsn.into())
            }),
            ("sys", "change_tracking_min_valid_version") => {
                (&[T::Int64], T::Bytes, |sys, rights, given| {
                    let table = table(sys, rights, &given[0]);
                    let tracking = table.map(|table| sys.tracking(table, rights)).transpose()?;
                    Ok(tracking.map(|instance| instance.min_lsn.previous()).into())
                })
            }
            ("sys", "schema_id") => (&[T::Text], T::Int64, |sys, _, given| {
                let found = sys.database.schemas.get(&name::fold(text(&given[0])));
                Ok(found.map(|name| schema_id(name)).into())
            }),
            ("sys", "schema_name") => (&[T::Int64], T::Text, |sys, _, given| {
                let wanted =
                    given.first().map_or(Some(schema_id(name::DEFAULT_SCHEMA)), Datum::as_int);
                let mut names = sys.database.schemas.values();
                Ok(names.find(|name| Some(schema_id(name)) == wanted).cloned().into())
            }),
            ("sys", "object_id") => (&[T::Text, T::Text], T::Int64, object_id),
            ("sys", "object_name") => (&[T::Int64], T::Text, |sys, rights, given| {
                Ok(table(sys, rights, &given[0]).map(|table| &*table.def.name).into())
            }),
            ("sys", "object_schema_name") => (&[T::Int64], T::Text, |sys, rights, given| {
                Ok(table(sys, rights, &given[0]).map(|table| &*table.def.schema).into())
            }),
            ("sys", "db_id") => (&[T::Text], T::Int64, |sys, _, given| {
                let found = sys.catalog.database(given.first().map_or(&sys.database.name, text));
                Ok(found.ok().map(|found| found.id).into())
            }),

            _ => return None,
        };
    let last_optional =
        ["schema_name", "object_id", "db_id"].iter().any(|known| name::matches(known, &name.name));
    let handle = Arc::new(Callable { body, rights: rights.clone(), takes_nulls: false });
    Some(Function {
        parameters: parameters.to_vec(),
        optional: last_optional.into(),
        result: result.into(),
        handle,
    })
}

pub fn call(builtins: &Builtins<'_>, function: &Handle, arguments: &[Datum]) -> Result<Datum> {
    let found = function
        .downcast_ref::<Callable>()
        .filter(|own| own.takes_nulls || !arguments.iter().any(Datum::is_null));
    found.map_or(Ok(Datum::Null), |own| (own.body)(builtins, &own.rights, arguments))
}

pub fn text(value: &Datum) -> &str {
    value.as_text().unwrap_or_default()
}

/// The table with this object id, if the user may see it.
fn table<'a>(sys: &'a Builtins<'_>, rights: &Rights, id: &Datum) -> Option<&'a Arc<Table>> {
    let table = sys.database.table_by_id(id.as_int()?.try_into().ok()?);
    table.filter(|table| rights.sees(table).is_ok())
}

fn object_id(sys: &Builtins<'_>, rights: &Rights, given: &[Datum]) -> Result<Datum> {
    let Ok(name) = text(&given[0]).parse() else { return Ok(Datum::Null) };
    let table = sys.database.find_table(&name);
    let table = table.filter(|table| rights.sees(table).is_ok()).map(|table| table.def.id);
    let view = sys.database.find_view(&name);
    let view =
        view.filter(|view| rights.on_view(Privilege::Select, view).is_ok()).map(|view| view.id);
    // The second argument is SQL Server's letter for the kind of object.
    Ok(match given.get(1).map(|kind| text(kind).trim().to_uppercase()).as_deref() {
        None => table.or(view),
        Some("U") => table,
        Some("V") => view,
        Some(kind) => {
            let what = format!("OBJECT_ID of the kind {kind}");
            return Err(instead(what, "write 'U' or 'V'").into());
        }
    }
    .into())
}

/// The position, from 1, of a column in an instance's update masks.
fn ordinal(sys: &Builtins<'_>, rights: &Rights, given: &[Datum]) -> Result<Datum> {
    let columns = all_columns(sys.instance(text(&given[0]), rights)?);
    let names = columns.iter().map(|(column, _)| &*column.name);
    Ok(name::position(names, text(&given[1])).map(|place| place as i64 + 1).into())
}

fn is_set(ordinal: &Datum, bits: &Datum) -> Datum {
    let bits = bits.as_bytes().unwrap_or_default();
    ordinal.as_int().map(|ordinal| ordinal > 0 && mask::is_set(bits, ordinal as usize - 1)).into()
}

fn time_to_lsn(sys: &Builtins<'_>, _: &Rights, given: &[Datum]) -> Result<Datum> {
    let name = format!("TIME_RELATION_{}", text(&given[0]).trim().to_uppercase().replace(' ', "_"));
    let relation = TimeRelation::from_str_name(&name).ok_or_else(|| {
        let advice =
            "write 'largest less than' or 'smallest greater than', with or without 'or equal'";
        Error::invalid(format!("{} is no relation of times; {advice}", excerpt(text(&given[0]))))
    })?;
    let nanos = given[1].nanos().unwrap_or_default();
    let at = Timestamp {
        seconds: nanos.div_euclid(1_000_000_000) as i64,
        nanos: nanos.rem_euclid(1_000_000_000) as i32,
    };
    let (captured, looks_back) = (sys.captured()?, name.contains("LARGEST"));
    let found = captured.changes.time_to_lsn(&sys.database.name, relation, at)?;
    // Commits after the snapshot must not be visible.
    let visible = found.filter(|&lsn| looks_back || lsn <= captured.max_lsn);
    Ok(visible.map(|lsn| lsn.min(captured.max_lsn)).into())
}
