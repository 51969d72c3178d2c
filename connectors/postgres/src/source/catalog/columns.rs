//! The columns of tables, and the mirror's columns for them.

use std::collections::{HashMap, hash_map::Entry};

use sillage_proto::{
    Result,
    types::{Collation, ENUM_NOTE, Variant},
    v1::{Column, TypeKind},
};
use sillage_source::{Field, UpstreamColumn};

use super::{FIRST_USER_OID, types};
use crate::{connection::get, source::session::Session};

const ATTRIBUTES: &str = "
SELECT attrelid, attnum::int4, attname::text, atttypid, atttypmod, attisdropped, attcollation,
    attnotnull AND NOT EXISTS (SELECT FROM pg_constraint
        WHERE conrelid = attrelid AND contype = 'n' AND NOT convalidated AND attnum = ANY(conkey)),
    CASE attgenerated WHEN '' THEN '{}' ELSE ARRAY(
        SELECT refobjsubid FROM pg_attrdef d JOIN pg_depend ON classid = d.tableoid AND objid = d.oid
        WHERE (adrelid, adnum) = (attrelid, attnum) AND refobjid = attrelid AND refobjsubid <> attnum) END
FROM pg_attribute WHERE attrelid = ANY($1) AND attnum > 0 ORDER BY attrelid, attnum";

/// What rows older than a column read, until their table is rewritten. A partitioned table keeps that
/// only in its partitions.
const MISSING_VALUES: &str = "
WITH RECURSIVE tree(root, oid) AS (
    SELECT oid, oid FROM unnest($1::oid[]) oid
    UNION ALL
    SELECT root, inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid
        JOIN pg_class c ON c.oid = inhrelid AND relispartition)
SELECT DISTINCT ON (1, 2) root, attname::text, array_to_string(attmissingval, '')
FROM tree JOIN pg_attribute ON attrelid = oid WHERE atthasmissing AND NOT attisdropped";

/// Resolves domains and arrays to their base type. Other servers lack this server's domains and
/// enums, so those are named by the type that holds their values.
const BASE_TYPE: &str = "
WITH RECURSIVE chain(oid, typmod, is_array, depth) AS (
    SELECT $1::oid, $2::int4, false, 0
    UNION ALL
    SELECT CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
        CASE typtype WHEN 'd' THEN typtypmod ELSE typmod END, is_array OR typtype <> 'd', depth + 1
    FROM chain JOIN pg_type USING (oid) WHERE typtype = 'd' OR typoutput = 'array_out'::regproc)
SELECT oid, typmod, is_array, CASE WHEN typtype <> 'e' THEN format_type(oid, typmod) ELSE 'text' END,
    coalesce(typtype = 'e', false)
FROM chain LEFT JOIN pg_type USING (oid) ORDER BY depth DESC LIMIT 1";

/// Whether a collation is deterministic, and whether it sorts by code point. The default collation
/// is the database's, whose provider not every version names.
const COLLATION: &str = "
SELECT collisdeterministic, pg_encoding_to_char(encoding) IN ('UTF8', 'LATIN1', 'SQL_ASCII')
    AND (provider = 'b' OR provider = 'c' AND coalesce(locale ~* '^(C|POSIX|C[.]UTF-?8)$', false))
FROM pg_collation c, pg_database d, LATERAL (
    SELECT CASE collprovider WHEN 'd' THEN coalesce(to_jsonb(d) ->> 'datlocprovider', 'c')
            ELSE collprovider::text END,
        CASE collprovider WHEN 'd' THEN datcollate::text ELSE collcollate::text END
    ) own(provider, locale)
WHERE c.oid = $1 AND datname = current_database()";

/// A column as the catalog has it.
#[derive(Clone, Default)]
pub struct Attribute {
    /// Its form is not set.
    pub field: Field,
    pub is_dropped: bool,
    pub collation: u32,
    pub not_null: bool,
    /// PostgreSQL's "missing value", as text.
    pub fill: Option<String>,
    /// The attnums of the columns that it is generated from.
    pub inputs: Vec<i32>,
}

/// Every column that each table has had, dropped ones included, in attnum order.
pub type Attributes = HashMap<u32, Vec<Attribute>>;

pub async fn attributes(session: &mut Session, tables: &[u32]) -> Result<Attributes> {
    let mut all = Attributes::new();
    for row in session.rows(ATTRIBUTES, &[&tables]).await? {
        let (id, name, type_id, type_modifier) =
            (get(&row, 1)?, get(&row, 2)?, get(&row, 3)?, get(&row, 4)?);
        all.entry(get(&row, 0)?).or_default().push(Attribute {
            field: Field { id, name, type_id, type_modifier, ..Field::default() },
            is_dropped: get(&row, 5)?,
            collation: get(&row, 6)?,
            not_null: get(&row, 7)?,
            fill: None,
            inputs: get(&row, 8)?,
        });
    }
    Ok(all)
}

/// Gives attributes their missing values.
pub async fn fill(session: &mut Session, all: &mut Attributes) -> Result<()> {
    for row in session.rows(MISSING_VALUES, &[&Vec::from_iter(all.keys())]).await? {
        let (table, name) = (all.get_mut(&get(&row, 0)?), get::<&str>(&row, 1)?);
        if let Some(own) = table.into_iter().flatten().find(|own| own.field.name == name) {
            own.fill = get(&row, 2)?;
        }
    }
    Ok(())
}

/// Remembers the nameless column, and the form, for each type, typmod and collation.
#[derive(Default)]
pub struct Types {
    known: HashMap<(u32, i32, u32), (Column, u32)>,
}

impl Types {
    /// Forgets the types that users can alter.
    pub fn refresh(&mut self) {
        self.known.retain(|(oid, ..), _| *oid < FIRST_USER_OID);
    }

    pub async fn column(
        &mut self,
        session: &mut Session,
        of: &Attribute,
    ) -> Result<UpstreamColumn> {
        let key = (of.field.type_id, of.field.type_modifier, of.collation);
        let (column, form) = match self.known.entry(key) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(Box::pin(look_up(session, key)).await?).clone(),
        };
        let column = Column { name: of.field.name.clone(), not_null: of.not_null, ..column };
        let fill = of.fill.as_ref().map(|text| types::value(&column, text.as_bytes()));
        let (field, inputs) = (Field { form, ..of.field.clone() }, of.inputs.clone());
        Ok(UpstreamColumn { field, column, fill, inputs })
    }
}

async fn look_up(
    session: &mut Session,
    (oid, typmod, collation): (u32, i32, u32),
) -> Result<(Column, u32)> {
    // A type with no collation has the OID 0, and so no row.
    let collation = match session.rows(COLLATION, &[&collation]).await?.first() {
        Some(row) if !get::<bool>(row, 0)? => Collation::Nondeterministic,
        Some(row) if !get::<bool>(row, 1)? => Collation::Locale,
        _ => Collation::CodePoint,
    };
    let row = session.row(BASE_TYPE, &[&oid, &typmod]).await?;
    let (base, is_array, name): (u32, bool, &str) = (get(&row, 0)?, get(&row, 2)?, get(&row, 3)?);
    let ours = if is_array { TypeKind::Text.into() } else { types::ours(base, get(&row, 1)?) };
    let source_type = format!("postgres:{name}{}", if is_array { "[]" } else { "" });
    let mut column = Column { source_type, ..Column::new("", ours) };
    column.source_type += match (column.column_type().variant, collation) {
        _ if !is_array && get(&row, 4)? => ENUM_NOTE,
        // Such a type is never ordered here.
        (Variant::Foreign(_), Collation::Locale) => "",
        (_, collation) => collation.note(),
    };
    Ok((column, types::form(base)))
}
