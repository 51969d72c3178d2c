//! The scalar functions of capture and of the catalog. NULL gives NULL.

use std::sync::Arc;

use sillage_core::state::Rights;
use sillage_log::time;
use sillage_proto::{
    Error, Lsn, Timestamp, excerpt, mask, name,
    v1::{Privilege, TimeRelation, TypeKind as T},
};
use sillage_sql::{Datum, Function, Handle, syntax::Name};
use sillage_storage::fault::Result;

use super::{Builtins, catalog::schema_id, lsn};

type Body = fn(&Builtins<'_>, &Rights, &[Datum]) -> Result<Datum>;

pub fn find(name: &Name, rights: &Rights) -> Option<Function> {
    let schema = name.schema.as_deref().map(str::to_lowercase);
    let (parameters, result, body): (&[T], T, Body) =
        match (schema.as_deref().unwrap_or("sys"), &*name.name.to_lowercase()) {
            ("sys", "fn_cdc_get_min_lsn") => (&[T::Text], T::Bytes, |it, rights, given| {
                Ok(it.instance(text(&given[0]), rights)?.min_lsn.into())
            }),
            ("sys", "fn_cdc_get_max_lsn") => {
                (&[], T::Bytes, |it, _, _| Ok(it.captured()?.max_lsn.into()))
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
            ("sys", "fn_cdc_map_lsn_to_time") => (&[T::Bytes], T::Timestamp, |it, _, given| {
                let at = it
                    .captured()?
                    .changes
                    .lsn_to_time(&it.database.name, lsn(&given[0])?.unwrap_or_default())?;
                Ok(at.map(|at| Datum::from_micros(time::floor(at))).into())
            }),
            ("sys", "fn_cdc_get_column_ordinal") => (&[T::Text, T::Text], T::Int32, ordinal),
            ("sys", "fn_cdc_is_bit_set" | "change_tracking_is_column_in_mask") => {
                (&[T::Int64, T::Bytes], T::Bool, |_, _, given| Ok(is_set(&given[0], &given[1])))
            }
            ("sys", "fn_cdc_has_column_changed") => {
                (&[T::Text, T::Text, T::Bytes], T::Bool, |it, rights, given| {
                    Ok(is_set(&ordinal(it, rights, given)?, &given[2]))
                })
            }
            ("sys", "change_tracking_current_version") => (&[], T::Bytes, |it, _, _| {
                it.check_running()?;
                Ok(it.captured()?.max_lsn.into())
            }),
            ("sys", "change_tracking_min_valid_version") => {
                (&[T::Int64], T::Bytes, |it, rights, given| {
                    let tracking = table(it, rights, &given[0])
                        .map(|table| it.tracking(table, rights))
                        .transpose()?;
                    Ok(tracking.map(|instance| instance.min_lsn.previous()).into())
                })
            }
            ("sys", "schema_id") => (&[T::Text], T::Int64, |it, _, given| {
                Ok(it
                    .database
                    .schemas
                    .get(&name::fold(text(&given[0])))
                    .map(|name| schema_id(name))
                    .into())
            }),
            ("sys", "schema_name") => (&[T::Int64], T::Text, |it, _, given| {
                let wanted =
                    given.first().map_or(Some(schema_id(name::DEFAULT_SCHEMA)), Datum::as_int);
                Ok(it
                    .database
                    .schemas
                    .values()
                    .find(|name| Some(schema_id(name)) == wanted)
                    .cloned()
                    .into())
            }),
            ("sys", "object_id") => (&[T::Text, T::Text], T::Int64, object_id),
            ("sys", "object_name") => (&[T::Int64], T::Text, |it, rights, given| {
                Ok(table(it, rights, &given[0]).map(|table| &*table.def.name).into())
            }),
            ("sys", "object_schema_name") => (&[T::Int64], T::Text, |it, rights, given| {
                Ok(table(it, rights, &given[0]).map(|table| &*table.def.schema).into())
            }),
            ("sys", "db_id") => (&[T::Text], T::Int64, |it, _, given| {
                Ok(it
                    .catalog
                    .database(given.first().map_or(&it.database.name, text))
                    .ok()
                    .map(|found| found.id)
                    .into())
            }),
            ("sys", "version") => (&[], T::Text, |_, _, _| Ok(crate::settings::version().into())),
            _ => return None,
        };
    let last_optional =
        ["schema_name", "object_id", "db_id"].iter().any(|known| name::matches(known, &name.name));
    Some(Function {
        parameters: parameters.to_vec(),
        last_optional,
        result,
        handle: Arc::new((body, rights.clone())),
    })
}

pub fn call(builtins: &Builtins<'_>, function: &Handle, arguments: &[Datum]) -> Result<Datum> {
    let found =
        function.downcast_ref::<(Body, Rights)>().filter(|_| !arguments.iter().any(Datum::is_null));
    found.map_or(Ok(Datum::Null), |(body, rights)| body(builtins, rights, arguments))
}

fn text(value: &Datum) -> &str {
    value.as_text().unwrap_or_default()
}

fn table<'a>(
    it: &'a Builtins<'_>,
    rights: &Rights,
    id: &Datum,
) -> Option<&'a Arc<sillage_core::state::Table>> {
    it.database
        .table_by_id(id.as_int()?.try_into().ok()?)
        .filter(|table| rights.sees(table).is_ok())
}

fn object_id(it: &Builtins<'_>, rights: &Rights, given: &[Datum]) -> Result<Datum> {
    let Ok(name) = text(&given[0]).parse() else { return Ok(Datum::Null) };
    let table = it
        .database
        .find_table(&name)
        .filter(|table| rights.sees(table).is_ok())
        .map(|table| table.def.id);
    let view = it
        .database
        .find_view(&name)
        .filter(|view| rights.on_view(Privilege::Select, view).is_ok())
        .map(|view| view.id);
    // The second argument is SQL Server's letter for the kind of object.
    Ok(match given.get(1).map(|kind| text(kind).trim().to_uppercase()).as_deref() {
        None => table.or(view),
        Some("U") => table,
        Some("V") => view,
        Some(kind) => {
            return Err(sillage_sql::error::instead(
                format!("OBJECT_ID of the kind {kind}"),
                "write 'U' or 'V'",
            )
            .into());
        }
    }
    .into())
}

fn ordinal(it: &Builtins<'_>, rights: &Rights, given: &[Datum]) -> Result<Datum> {
    let columns = super::all_columns(it.instance(text(&given[0]), rights)?);
    let names = columns.iter().map(|(column, _)| &*column.name);
    Ok(name::position(names, text(&given[1])).map(|place| place as i64 + 1).into())
}

fn is_set(ordinal: &Datum, bits: &Datum) -> Datum {
    let bits = bits.as_bytes().unwrap_or_default();
    ordinal.as_int().map(|ordinal| ordinal > 0 && mask::is_set(bits, ordinal as usize - 1)).into()
}

fn time_to_lsn(it: &Builtins<'_>, _: &Rights, given: &[Datum]) -> Result<Datum> {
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
    let (captured, looks_back) = (it.captured()?, name.contains("LARGEST"));
    let found = captured.changes.time_to_lsn(&it.database.name, relation, at)?;
    // What was committed after the snapshot is not there.
    Ok(found
        .filter(|&lsn| looks_back || lsn <= captured.max_lsn)
        .map(|lsn| lsn.min(captured.max_lsn))
        .into())
}
