//! The tables of `pg_catalog`. Each has the columns that tools read, and is sorted by its first.

use std::sync::Arc;

use sillage_core::state::{ADMIN, PUBLIC, Rights};
use sillage_frontend::postgres::{self, TYPES};
use sillage_log::ViewDef;
use sillage_proto::{
    name::TableName,
    types::{Reg, Variant, array::Element},
    v1::{Column, ColumnType, TypeKind as T},
};
use sillage_sql::{
    Binder, Datum, Host, Key, Relation,
    syntax::Script,
    value::{Casting, cast},
};
use sillage_storage::fault::{Fault, Result};

use super::definitions::action;
use crate::system::{
    Builtins, Rows, datums,
    objects::{CATALOG, Class, Kind, Objects, Oid, Rule, full_name, oid, role_oid},
    rows::NULL,
};

/// The number of the function that receives every array.
pub const ARRAY_RECEIVER: Oid = 2400;

const BTREE: Oid = 403;

/// Each table's name, its number in PostgreSQL, and its columns as `name:type`. A column with no type is text. One
/// with `=value` has that value in every row, and `=` alone is NULL. Rows are built of the other columns only.
pub const CATALOGS: [(&str, Oid, &str); 29] = [
    ("pg_am", 2601, "oid:oid amname amtype=i"),
    ("pg_attrdef", 2604, "adrelid:oid adnum:small adbin"),
    (
        "pg_attribute",
        1249,
        "attrelid:oid attname attnum:small atttypid:oid attlen:small atttypmod:int attnotnull:bool \
        atthasdef:bool attidentity attstorage attgenerated='' attcompression='' attisdropped:bool=f attcollation:oid=0 \
        attndims:int=0 attislocal:bool=t attinhcount:int=0 attstattarget:int=-1 attacl:texts= attoptions:texts=",
    ),
    ("pg_auth_members", 1261, "roleid:oid member:oid grantor:oid=10 admin_option:bool=f"),
    (
        "pg_class",
        1259,
        "oid:oid relname relnamespace:oid relowner:oid relkind relam:oid relhasindex:bool relchecks:small \
        relhastriggers:bool relhasrules:bool=f relhassubclass:bool=f relrowsecurity:bool=f relforcerowsecurity:bool=f \
        relispartition:bool=f relisshared:bool=f relispopulated:bool=t relpersistence=p relreplident=d reltype:oid=0 \
        reloftype:oid=0 reltablespace:oid=0 reltoastrelid:oid=0 relpages:int=0 reltuples:real=-1 relacl:texts= \
        reloptions:texts= relpartbound=",
    ),
    ("pg_collation", 3456, "oid:oid collname collnamespace:oid"),
    (
        "pg_constraint",
        2606,
        "conrelid:oid oid:oid conname connamespace:oid contype conindid:oid conkey:smalls conbin \
        confrelid:oid confkey:smalls confupdtype confdeltype confmatchtype contypid:oid=0 conparentid:oid=0 \
        condeferrable:bool=f condeferred:bool=f convalidated:bool=t conislocal:bool=t coninhcount:int=0 connoinherit:bool=f",
    ),
    (
        "pg_database",
        1262,
        "oid:oid datname datdba:oid=10 encoding:int=6 datlocprovider=c datcollate=C datctype=C \
        daticulocale= daticurules= datistemplate:bool=f datallowconn:bool=t datconnlimit:int=-1 dattablespace:oid=0 datacl:texts=",
    ),
    (
        "pg_depend",
        2608,
        "objid:oid classid:oid objsubid:int refclassid:oid refobjid:oid refobjsubid:int deptype",
    ),
    ("pg_description", 2609, "objoid:oid classoid:oid objsubid:int description"),
    ("pg_enum", 3501, "enumtypid:oid oid:oid enumsortorder:real enumlabel"),
    ("pg_extension", 3079, "oid:oid extname extnamespace:oid extversion"),
    (
        "pg_index",
        2610,
        "indrelid:oid indexrelid:oid indnatts:small indnkeyatts:small indisunique:bool indisprimary:bool \
        indkey:vector indoption:vector indclass:vector indcollation:vector indnullsnotdistinct:bool=f indisexclusion:bool=f \
        indimmediate:bool=t indisclustered:bool=f indisvalid:bool=t indisready:bool=t indisreplident:bool=f indexprs= indpred=",
    ),
    ("pg_inherits", 2611, "inhrelid:oid inhparent:oid inhseqno:int inhdetachpending:bool"),
    ("pg_namespace", 2615, "oid:oid nspname nspowner:oid=10 nspacl:texts="),
    ("pg_opclass", 2616, "oid:oid opcname opcdefault:bool"),
    (
        "pg_policy",
        3256,
        "polrelid:oid oid:oid polname polcmd polpermissive:bool polroles:oids polqual polwithcheck",
    ),
    ("pg_publication", 6104, "oid:oid pubname puballtables:bool"),
    ("pg_publication_namespace", 6237, "oid:oid pnpubid:oid pnnspid:oid"),
    ("pg_publication_rel", 6106, "oid:oid prpubid:oid prrelid:oid prqual prattrs:vector"),
    (
        "pg_roles",
        12000,
        "oid:oid rolname rolsuper:bool rolcreaterole:bool rolcreatedb:bool rolcanlogin:bool rolinherit:bool=t \
        rolreplication:bool=f rolbypassrls:bool=f rolconnlimit:int=-1 rolvaliduntil=",
    ),
    (
        "pg_sequence",
        2224,
        "seqrelid:oid seqtypid:oid seqstart:oid seqincrement:oid seqmin:oid seqmax:oid seqcache:oid=1 seqcycle:bool=f",
    ),
    ("pg_settings", 12104, "name setting"),
    (
        "pg_statistic_ext",
        3381,
        "oid:oid stxrelid:oid stxname stxnamespace:oid stxstattarget:int stxkind:texts",
    ),
    ("pg_tables", 12033, "schemaname tablename tableowner"),
    ("pg_tablespace", 1213, "oid:oid spcname"),
    (
        "pg_trigger",
        2620,
        "tgrelid:oid oid:oid tgname tgenabled=O tgisinternal:bool=f tgparentid:oid=0 tgconstraint:oid=0",
    ),
    (
        "pg_type",
        1247,
        "oid:oid typname typlen:small typelem:oid typarray:oid typreceive:proc typsend:oid typnamespace:oid=11 \
        typowner:oid=10 typtype=b typdelim=, typrelid:oid=0 typbasetype:oid=0 typtypmod:int=-1 typnotnull:bool=f \
        typcollation:oid=0 typisdefined:bool=t typdefault=",
    ),
    ("pg_views", 12028, "schemaname viewname viewowner definition"),
];

/// A column, and its value if every row has the same.
fn column(item: &str) -> Result<(Column, Option<Datum>)> {
    let (item, value) =
        item.split_once('=').map_or((item, None), |(item, value)| (item, Some(value)));
    let (name, of) = item.split_once(':').unwrap_or((item, ""));
    let of: ColumnType = match of {
        "bool" => T::Bool.into(),
        "small" => T::Int16.into(),
        "int" => T::Int32.into(),
        "oid" => T::Int64.into(),
        "real" => Element::Real.column_type(),
        "proc" => ColumnType::from(T::Int64).with(Variant::Reg(Reg::Proc)),
        "smalls" => Element::Int16.array(),
        "oids" => Element::Int64.array(),
        "texts" => Element::Text.array(),
        "vector" => Element::Vector.array(),
        _ => T::Text.into(),
    };
    let value = value.map(|text| {
        cast((!text.is_empty()).then(|| text.trim_matches('\'')).into(), of, Casting::Explicit)
    });
    let mut column = Column::new(name, of.kind());
    column.set_type(of);
    Ok((column, value.transpose()?))
}

/// Finds a table by its lower-case name.
pub fn view(
    sys: &Builtins<'_>,
    name: &str,
    rights: &Rights,
    host: &dyn Host,
) -> Result<Option<Relation>> {
    let Some((.., list)) = CATALOGS.iter().find(|own| own.0 == name) else { return Ok(None) };
    let (mut columns, shared): (Vec<_>, Vec<_>) =
        list.split_whitespace().map(column).collect::<Result<_>>()?;
    let objects = sys.objects(rights);
    let mut rows = if name == "pg_attribute" {
        attributes(sys, &objects, host)?
    } else {
        rows(sys, &objects, name, rights)
    };
    rows.iter_mut().for_each(|row| row.extend(shared.iter().flatten().cloned()));
    rows.sort_by(|a, b| a[0].cmp(&b[0]));
    columns[0].not_null = true;
    let keys = vec![Key { columns: vec![0], unique: false, skips_nulls: false }];
    Ok(Some(Relation { columns, keys, parameters: None, handle: Arc::new(rows) }))
}

fn rows(sys: &Builtins<'_>, objects: &Objects, name: &str, rights: &Rights) -> Rows {
    let principals = &sys.catalog.principals;
    let roles = || {
        principals.all().filter(|def| {
            def.id != PUBLIC && (rights.is_admin() || def.id == ADMIN || rights.holds(def.id))
        })
    };
    let each = |row: &dyn Fn(Oid, &Class) -> Option<Vec<Datum>>| {
        objects.classes.iter().filter_map(|(&oid, class)| row(oid, class)).collect()
    };
    let named = |class: &Class| {
        datums![&*class.schema, &*class.name, principals.get(class.owner).map(|def| &*def.name)]
    };
    match name {
        "pg_am" => vec![datums![BTREE, "btree"]],
        "pg_attrdef" => defaults(objects),
        "pg_auth_members" => {
            let own = roles().filter(|def| rights.is_admin() || rights.holds(def.id));
            own.flat_map(|def| {
                def.roles.iter().map(|&role| datums![role_oid(role), role_oid(def.id)])
            })
            .collect()
        }
        "pg_class" => each(&|oid, class| Some(class_row(objects, oid, class))),
        "pg_constraint" => constraints(objects),
        "pg_database" => {
            sys.catalog.databases().map(|own| datums![oid(own.id), &*own.name]).collect()
        }
        "pg_index" => each(&index),
        "pg_namespace" => {
            objects.schemas.values().map(|(oid, name)| datums![*oid, &**name]).collect()
        }
        "pg_roles" => roles()
            .map(|def| {
                let is_admin = principals.rights_of(def.id).is_admin();
                datums![role_oid(def.id), &*def.name, is_admin, is_admin, is_admin, def.is_user]
            })
            .collect(),
        "pg_sequence" => each(&sequence),
        "pg_settings" => sys.settings.all().map(|(name, value)| datums![name, value]).collect(),
        "pg_tables" => each(&|_, class| matches!(class.kind, Kind::Table(_)).then(|| named(class))),
        "pg_trigger" => objects
            .triggers
            .iter()
            .map(|(&own, (table, place))| {
                datums![oid(table.def.id), own, &*table.def.triggers[*place].trigger.name]
            })
            .collect(),
        "pg_type" => TYPES
            .iter()
            .flat_map(|of| {
                [
                    datums![of.oid, of.name, i32::from(of.size), 0, of.array, of.oid, of.oid],
                    datums![
                        of.array,
                        format!("_{}", of.name),
                        -1,
                        of.oid,
                        0,
                        ARRAY_RECEIVER,
                        ARRAY_RECEIVER
                    ],
                ]
            })
            .collect(),
        "pg_views" => each(&|_, class| match &class.kind {
            Kind::View(def) => Some([named(class), datums![&*def.view.query]].concat()),
            _ => None,
        }),
        _ => Rows::new(),
    }
}

fn class_row(objects: &Objects, oid: Oid, class: &Class) -> Vec<Datum> {
    let own = match &class.kind {
        Kind::Table(table) => {
            let def = &table.def;
            // PostgreSQL keeps foreign keys with triggers, and psql looks for them only where there are some.
            datums![
                "r",
                0,
                !(def.primary_key.is_empty() && def.indexes.is_empty()),
                def.checks.len() as i64,
                true
            ]
        }
        Kind::View(_) => datums!["v", 0, false, 0, false],
        Kind::Index { .. } => datums!["i", BTREE, false, 0, false],
        Kind::Sequence(..) => datums!["S", 0, false, 0, false],
    };
    let schema = objects.schema_oid(&class.schema).unwrap_or(CATALOG);
    [datums![oid, &*class.name, schema, role_oid(class.owner)], own].concat()
}

/// Columns are numbered from 1.
fn numbers(of: Element, places: &[u32]) -> Datum {
    Datum::array(of, places.iter().map(|place| place + 1))
}

fn index(own: Oid, class: &Class) -> Option<Vec<Datum>> {
    let Kind::Index { table, columns, is_unique, is_primary } = &class.kind else { return None };
    let (count, zeros) =
        (columns.len() as i64, || Datum::array(Element::Vector, columns.iter().map(|_| 0)));
    Some(datums![
        oid(table.def.id),
        own,
        count,
        count,
        *is_unique,
        *is_primary,
        numbers(Element::Vector, columns),
        zeros(),
        zeros(),
        zeros()
    ])
}

fn sequence(own: Oid, class: &Class) -> Option<Vec<Datum>> {
    let Kind::Sequence(table, place) = &class.kind else { return None };
    let column = &table.def.columns[*place];
    let (identity, (of, size, _)) = (column.identity?, postgres::describe(column.column_type()));
    let (start, step) = (identity.start.unwrap_or(1), identity.step.unwrap_or(1));
    let most = i64::MAX >> if size > 0 { 64 - 8 * size } else { 0 };
    let (least, most) = if step > 0 { (start.min(1), most) } else { (-most - 1, start.max(-1)) };
    Some(datums![own, of, start, step, least, most])
}

fn defaults(objects: &Objects) -> Rows {
    let mut rows = Rows::new();
    for (&oid, class) in &objects.classes {
        let Kind::Table(table) = &class.kind else { continue };
        let columns = (1..)
            .zip(&table.def.columns)
            .filter(|(_, column)| !column.default_expression.is_empty());
        rows.extend(
            columns.map(|(number, column): (i32, _)| {
                datums![oid, number, &*column.default_expression]
            }),
        );
    }
    rows
}

fn constraints(objects: &Objects) -> Rows {
    let rows = objects.constraints.iter().map(|(&own, found)| {
        let (letter, condition) = match &found.rule {
            Rule::Primary => ("p", None),
            Rule::Unique => ("u", None),
            Rule::Check(condition) => ("c", Some(&**condition)),
            Rule::Foreign(_) => ("f", None),
        };
        let parent = match &found.rule {
            Rule::Foreign(to) => {
                let key = objects.key(found.index).map(|(_, key)| numbers(Element::Int16, key));
                datums![oid(to.table), key, action(to.on_update()).0, action(to.on_delete()).0, "s"]
            }
            _ => datums![0, NULL, " ", " ", " "],
        };
        let (def, key) = (
            &found.table.def,
            condition.is_none().then(|| numbers(Element::Int16, &found.columns)),
        );
        [
            datums![
                oid(def.id),
                own,
                &*found.name,
                objects.schema_oid(&def.schema),
                letter,
                found.index,
                key,
                condition
            ],
            parent,
        ]
        .concat()
    });
    rows.collect()
}

/// The columns of a view are those of its query today. One that no longer binds has none.
fn view_columns(sys: &Builtins<'_>, def: &ViewDef, host: &dyn Host) -> Result<Vec<Column>> {
    sys.is_binding_view.set(true);
    let sql =
        format!("SELECT * FROM {}", full_name(&TableName::new(&def.view.schema, &def.view.name)));
    let bound = Script::parse_query(&sql)
        .map_err(Fault::from)
        .and_then(|query| Binder::new(host).result(&query));
    sys.is_binding_view.set(false);
    host.tick()?;
    match bound {
        Err(Fault::Refused(error)) if !error.is_retryable() => Ok(Vec::new()),
        bound => Ok(bound?.columns),
    }
}

fn attributes(sys: &Builtins<'_>, objects: &Objects, host: &dyn Host) -> Result<Rows> {
    let mut rows = Rows::new();
    // A view that is being bound may read this table, whose rows do not matter to its columns.
    for (&oid, class) in objects.classes.iter().filter(|_| !sys.is_binding_view.get()) {
        let columns = match &class.kind {
            Kind::Table(table) => table.def.columns.clone(),
            Kind::View(def) => view_columns(sys, def, host)?,
            Kind::Index { table, columns, .. } => {
                columns.iter().map(|&place| table.def.columns[place as usize].clone()).collect()
            }
            Kind::Sequence(..) => continue,
        };
        for (number, column) in (1i32..).zip(columns) {
            let (of, size, modifier) = postgres::describe(column.column_type());
            let (name, storage) = (column.name.clone(), if size > 0 { "p" } else { "x" });
            let column =
                if matches!(class.kind, Kind::Table(_)) { column } else { Column::default() };
            let (has_default, identity) = (
                !column.default_expression.is_empty(),
                column.identity.map_or("", |own| if own.always { "a" } else { "d" }),
            );
            rows.push(datums![
                oid,
                name,
                number,
                of,
                i32::from(size),
                modifier,
                column.not_null,
                has_default,
                identity,
                storage
            ]);
        }
    }
    Ok(rows)
}
