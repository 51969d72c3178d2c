//! The functions of `pg_catalog` that tell of the catalog or the session. One that is given the number of
//! nothing that the user may see returns NULL.

use std::sync::Arc;

use sillage_core::state::{ADMIN, Rights};
use sillage_frontend::postgres::{self, SERVER_VERSION, TYPES};
use sillage_proto::{
    Error, Reason, excerpt,
    name::{TableName, fold, matches},
    types::{Reg, Variant, array::Element},
    v1::{ColumnType, TypeKind as T},
};
use sillage_sql::{
    Datum, Function,
    syntax::{Name, Script, quote_ident},
};
use sillage_storage::fault::Result;

use super::{
    definitions,
    views::{ARRAY_RECEIVER, CATALOGS},
};
use crate::system::{
    Builtins,
    functions::{Body, Callable, text},
    objects::{Kind, Oid, full_name, role_oid},
};

const OID: T = T::Int64;

fn number(value: &Datum) -> Oid {
    value.as_int().unwrap_or_default()
}

pub fn function(name: &Name, rights: &Rights) -> Option<Function> {
    if name.schema.as_deref().is_some_and(|schema| !matches(schema, "pg_catalog")) {
        return None;
    }
    let word = &*name.name.to_lowercase();
    let (words, truth) = (ColumnType::from(T::Text), ColumnType::from(T::Bool));
    let reg = |reg| ColumnType::from(OID).with(Variant::Reg(reg));
    // With each: its parameters, how many of them are optional, and its result.
    let (parameters, optional, result, body): (&[T], usize, ColumnType, Body) = match word {
        "version" => (&[], 0, words, |_, _, _| Ok(format!("PostgreSQL {SERVER_VERSION}").into())),
        "current_schema" => (&[], 0, words, |sys, rights, _| Ok(path(sys, rights).next().into())),
        "current_schemas" => (&[T::Bool], 0, Element::Text.array(), |sys, rights, given| {
            let implicit = given[0].is_true().then(|| "pg_catalog".to_owned());
            Ok(Datum::array(Element::Text, implicit.into_iter().chain(path(sys, rights))))
        }),
        "current_setting" => (&[T::Text, T::Bool], 1, words, |sys, _, given| {
            match sys.settings.get(text(&given[0])) {
                Err(_) if given.get(1).is_some_and(Datum::is_true) => Ok(Datum::Null),
                found => Ok(found?.1.into()),
            }
        }),
        // No session can take such a lock, so none is left to release.
        "pg_advisory_unlock_all" => (&[], 0, words, |_, _, _| Ok("".into())),
        "pg_encoding_to_char" => (&[T::Int64], 0, words, |_, _, given| {
            Ok(if number(&given[0]) == 6 { "UTF8" } else { "" }.into())
        }),
        "format_type" => (&[OID, T::Int64], 0, words, |_, _, given| {
            let modifier = given[1].as_int().and_then(|own| own.try_into().ok());
            Ok(given[0]
                .as_int()
                .map(|oid| postgres::format(oid, modifier).unwrap_or("???".into()))
                .into())
        }),
        // Our catalog keeps an expression as its text.
        "pg_get_expr" => (&[T::Text, OID, T::Bool], 1, words, |_, _, given| Ok(given[0].clone())),
        "pg_get_constraintdef" => (&[OID, T::Bool], 1, words, |sys, rights, given| {
            Ok(definitions::constraint(&sys.objects(rights), number(&given[0])).into())
        }),
        "pg_get_indexdef" => (&[OID, T::Int64, T::Bool], 2, words, |sys, rights, given| {
            Ok(definitions::index(
                &sys.objects(rights),
                number(&given[0]),
                given.get(1).map_or(0, number),
            )
            .into())
        }),
        "pg_get_triggerdef" => (&[OID, T::Bool], 1, words, |sys, rights, given| {
            Ok(definitions::trigger(&sys.objects(rights), number(&given[0])).into())
        }),
        "pg_get_viewdef" => (&[OID, T::Bool], 1, words, |sys, rights, given| {
            Ok(match sys.objects(rights).classes.get(&number(&given[0])).map(|class| &class.kind) {
                Some(Kind::View(def)) => def.view.query.as_str().into(),
                _ => Datum::Null,
            })
        }),
        "pg_get_serial_sequence" => (&[T::Text, T::Text], 0, words, sequence),
        "pg_get_userbyid" => (&[OID], 0, words, user_name),
        "pg_table_is_visible" => (&[OID], 0, truth, |sys, rights, given| {
            let objects = sys.objects(rights);
            Ok(objects
                .classes
                .get(&number(&given[0]))
                .map(|class| objects.is_on_path(class))
                .into())
        }),
        "pg_type_is_visible" => (&[OID], 0, truth, |_, _, given| {
            Ok(postgres::format(number(&given[0]), None).map(|_| true).into())
        }),
        // Sillage has no comments, collations, statistics or publications, and does not size tables one by one.
        "obj_description" => (&[OID, T::Text], 1, words, nothing),
        "shobj_description" => (&[OID, T::Text], 0, words, nothing),
        "col_description" => (&[OID, T::Int64], 0, words, nothing),
        "pg_get_statisticsobjdef_columns" => (&[OID], 0, words, nothing),
        "pg_collation_is_visible" | "pg_relation_is_publishable" => (&[OID], 0, truth, nothing),
        "pg_table_size" => (&[OID], 0, T::Int64.into(), nothing),
        "pg_size_pretty" => {
            (&[T::Int64], 0, words, |_, _, given| Ok(pretty(number(&given[0])).into()))
        }
        "to_regclass" => (&[T::Text], 0, reg(Reg::Class), |sys, rights, given| {
            Ok(class_oid(sys, rights, text(&given[0])).into())
        }),
        "to_regtype" => {
            (&[T::Text], 0, reg(Reg::Type), |_, _, given| Ok(type_oid(text(&given[0])).into()))
        }
        // The casts between names and numbers.
        "regclass in" => (&[T::Text], 0, OID.into(), |sys, rights, given| {
            read(given, "42P01", |name| class_oid(sys, rights, name))
        }),
        "regtype in" => (&[T::Text], 0, OID.into(), |_, _, given| read(given, "42704", type_oid)),
        "regnamespace in" => (&[T::Text], 0, OID.into(), |sys, rights, given| {
            read(given, "3F000", |name| {
                sys.objects(rights).schema_oid(&Script::parse_name(name).ok()?.name)
            })
        }),
        "regproc in" => (&[T::Text], 0, OID.into(), |_, _, given| {
            read(given, "42883", |name| {
                receivers()
                    .find(|own| name.trim_start_matches("pg_catalog.") == own.1)
                    .map(|own| own.0)
            })
        }),
        "regclass out" => (&[OID], 0, words, |sys, rights, given| {
            let own = |oid| CATALOGS.iter().find(|own| own.1 == oid).map(|own| own.0.into());
            print(given, |oid| own(oid).or_else(|| sys.objects(rights).short_name(oid)))
        }),
        "regtype out" => {
            (&[OID], 0, words, |_, _, given| print(given, |oid| postgres::format(oid, None)))
        }
        "regnamespace out" => (&[OID], 0, words, |sys, rights, given| {
            print(given, |oid| {
                sys.objects(rights)
                    .schemas
                    .values()
                    .find(|own| own.0 == oid)
                    .map(|own| quote_ident(&own.1))
            })
        }),
        "regproc out" => (&[OID], 0, words, |_, _, given| {
            print(given, |oid| receivers().find(|own| own.0 == oid).map(|own| own.1.into()))
        }),
        _ => return None,
    };
    let handle =
        Arc::new(Callable { body, rights: rights.clone(), takes_nulls: word == "format_type" });
    Some(Function { parameters: parameters.into(), optional, result, handle })
}

fn nothing(_: &Builtins<'_>, _: &Rights, _: &[Datum]) -> Result<Datum> {
    Ok(Datum::Null)
}

fn path<'a>(sys: &'a Builtins<'_>, rights: &Rights) -> impl Iterator<Item = String> + use<'a> {
    let schemas = &sys.database.schemas;
    sys.settings
        .search_path(&rights.user().name)
        .into_iter()
        .filter_map(|name| schemas.get(&fold(&name)).cloned())
}

/// The only functions with numbers are the receivers of types. Each has the number of its type.
fn receivers() -> impl Iterator<Item = (Oid, &'static str)> {
    TYPES.iter().map(|own| (own.oid.into(), own.receive)).chain([(ARRAY_RECEIVER, "array_recv")])
}

fn read(given: &[Datum], sqlstate: &str, find: impl Fn(&str) -> Option<Oid>) -> Result<Datum> {
    let name = text(&given[0]);
    let unknown = || {
        Error::new(
            Reason::UnknownObject,
            format!("there is no {} here; check the name, and search_path", excerpt(name)),
        )
    };
    Ok(name
        .parse()
        .ok()
        .or_else(|| find(name))
        .ok_or_else(|| unknown().with("sqlstate", sqlstate))?
        .into())
}

fn print(given: &[Datum], find: impl Fn(Oid) -> Option<String>) -> Result<Datum> {
    let oid = number(&given[0]);
    Ok(if oid == 0 { "-".into() } else { find(oid).unwrap_or_else(|| oid.to_string()).into() })
}

fn class_oid(sys: &Builtins<'_>, rights: &Rights, name: &str) -> Option<Oid> {
    let name = Script::parse_name(name)
        .ok()
        .filter(|name| name.check_database(&sys.database.name).is_ok())?;
    let may_be_own = name.schema.as_deref().is_none_or(|schema| matches(schema, "pg_catalog"));
    let own =
        || CATALOGS.iter().find(|own| may_be_own && matches(own.0, &name.name)).map(|own| own.1);
    sys.objects(rights).find(&name).or_else(own)
}

fn type_oid(name: &str) -> Option<Oid> {
    let name = name.trim().to_lowercase();
    let stem = name.trim_start_matches("pg_catalog.").trim_end_matches("[]");
    let stem = match stem {
        "int" => "integer",
        "decimal" => "numeric",
        other => other,
    };
    let found = TYPES.iter().find(|own| [own.name, own.standard_name].contains(&stem))?;
    Some(if name.ends_with("[]") { found.array } else { found.oid }.into())
}

fn sequence(sys: &Builtins<'_>, rights: &Rights, given: &[Datum]) -> Result<Datum> {
    let table = read(given, "42P01", |name| class_oid(sys, rights, name))?;
    let objects = sys.objects(rights);
    let is_it = |kind: &Kind| matches!(kind, Kind::Sequence(table, place) if matches(&table.def.columns[*place].name, text(&given[1])));
    let found =
        objects.classes.get(&number(&table).saturating_add(2)).filter(|class| is_it(&class.kind));
    Ok(found.map(|class| full_name(&TableName::new(&class.schema, &class.name))).into())
}

/// Names the user's own roles, and the owners of what the user may see.
fn user_name(sys: &Builtins<'_>, rights: &Rights, given: &[Datum]) -> Result<Datum> {
    let wanted = number(&given[0]);
    let owns = |id| sys.objects(rights).classes.values().any(|class| class.owner == id);
    let found = sys.catalog.principals.all().find(|def| role_oid(def.id) == wanted);
    let known = found
        .filter(|def| def.id == ADMIN || rights.is_admin() || rights.holds(def.id) || owns(def.id));
    Ok(known.map_or_else(|| format!("unknown (OID={wanted})"), |def| def.name.clone()).into())
}

/// A size in the largest unit that leaves at least 10 of it.
fn pretty(bytes: i64) -> String {
    let (size, units) = (bytes.unsigned_abs(), ["bytes", "kB", "MB", "GB", "TB", "PB"]);
    let rounded = |power: usize| (size + (1 << (10 * power) >> 1)) >> (10 * power);
    let power = (0..5).find(|&power| rounded(power) < 10_240).unwrap_or(5);
    format!("{}{} {}", if bytes < 0 { "-" } else { "" }, rounded(power), units[power])
}
