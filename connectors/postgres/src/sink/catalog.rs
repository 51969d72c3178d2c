//! Reads a target table's definition from the catalog.

use futures_util::future::try_join_all;
use sillage_connector::problem;
use sillage_proto::{Result, name::quote};
use sillage_sink::{Child, ColumnDef, Reference, TableDef, TableRef};
use tokio_postgres::types::{ToSql, Type};

use super::{Postgres, ddl::ROW_INDEX, table, types::data_type};
use crate::connection::{error, get};

/// Whether it is partitioned; its kind, unless it is a table; a part of it that is unlogged; whether row
/// security applies; a rule that fires; whether the user lacks a right; whether it has our index;
/// the user; and the files of its rows.
const TABLE: &str = "
    SELECT relkind = 'p', CASE relkind WHEN 'r' THEN NULL WHEN 'p' THEN NULL
            WHEN 'f' THEN 'foreign table' WHEN 'v' THEN 'view' ELSE 'relation of another kind' END,
        (SELECT min(p.oid::regclass::text) FROM pg_class p WHERE (p.relpersistence <> 'p' OR p.relkind = 'f')
            AND p.oid = ANY (ARRAY(SELECT relid FROM pg_partition_tree(c.oid) WHERE isleaf)::oid[] || c.oid)),
        row_security_active(oid),
        (SELECT min(rulename::text) FROM pg_rewrite WHERE ev_class = c.oid AND ev_enabled::text IN ('A', $2)),
        EXISTS (SELECT FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) needed
            WHERE NOT has_table_privilege(c.oid, needed)),
        EXISTS (SELECT FROM pg_index JOIN pg_class i ON i.oid = indexrelid
            WHERE indrelid = c.oid AND starts_with(i.relname, $3)),
        quote_ident(current_user),
        ARRAY(SELECT relfilenode::text FROM pg_class WHERE relfilenode <> 0
            AND oid = ANY (ARRAY(SELECT relid FROM pg_partition_tree(c.oid))::oid[] || c.oid) ORDER BY 1)
    FROM pg_class c WHERE oid = to_regclass($1)";

/// A table's columns. A type is named as a source names it: by what its domains and arrays come down to,
/// and an enum as text. It is cast to without its domains.
const COLUMNS: &str = "
    SELECT attname::text, format_type(atttypid, atttypmod), casts[1], modifiers[1], attnotnull,
        atthasdef OR attidentity <> '', attgenerated <> '', attidentity = 'a',
        NOT coalesce(c.collisdeterministic, true),
        sized[cardinality(sized)] || CASE WHEN cardinality(sized) > 1 THEN '[]' ELSE '' END, owner,
        attnum::int, is_hashed
    FROM pg_attribute a LEFT JOIN pg_collation c ON c.oid = attcollation, LATERAL (
        WITH RECURSIVE chain(oid, typmod, depth) AS (
            SELECT atttypid, atttypmod, 0
            UNION ALL
            SELECT CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
                CASE typtype WHEN 'd' THEN typtypmod ELSE typmod END, depth + 1
            FROM chain JOIN pg_type USING (oid) WHERE typtype = 'd' OR typoutput = 'array_out'::regproc)
        SELECT array_agg(format_type(oid, -1) ORDER BY depth) casts, array_agg(typmod ORDER BY depth) modifiers,
            array_agg(CASE typtype WHEN 'e' THEN 'text' ELSE format_type(oid, typmod) END ORDER BY depth) sized,
            bool_and(typtype IN ('e', 'r') OR typoutput = 'array_out'::regproc OR oid IN ('varchar'::regtype, 'cidr'::regtype)
                OR oid IN (SELECT opcintype FROM pg_opclass JOIN pg_am m ON m.oid = opcmethod WHERE amname = 'hash' AND opcdefault)) is_hashed
        FROM chain JOIN pg_type USING (oid) WHERE typtype <> 'd') own, LATERAL (SELECT (
        WITH RECURSIVE up(oid, depth) AS (
            SELECT attrelid, 0 WHERE attinhcount > 0
            UNION ALL
            SELECT inhparent, depth + 1 FROM up JOIN pg_inherits ON inhrelid = oid
                JOIN pg_attribute p ON p.attrelid = inhparent AND p.attname = a.attname)
        SELECT ARRAY[nspname::text, relname::text] FROM up JOIN pg_class USING (oid)
            JOIN pg_namespace n ON n.oid = relnamespace ORDER BY depth DESC LIMIT 1) owner) inherited
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum";

/// For each unique or exclusion index: whether it can serve as a key, and the columns that it
/// depends on. An index with an expression or a predicate can depend on any column.
const INDEXES: &str = "
    SELECT i.indisunique AND i.indisvalid AND i.indexprs IS NULL AND i.indpred IS NULL,
        ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = i.indrelid AND attnum > 0
            AND (attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])
                OR i.indexprs IS NOT NULL OR i.indpred IS NOT NULL))
    FROM pg_index i WHERE i.indrelid = to_regclass($1) AND (i.indisunique OR i.indisexclusion)";

/// For each foreign key from or to the table or a partition of it: whether it is from the table, the root
/// of the other table, the referring columns, whether it is NO ACTION and, if it follows updates, the columns
/// that it refers to.
const REFERENCES: &str = "
    SELECT DISTINCT side.is_own, n.nspname::text, r.relname::text, ARRAY(SELECT attname::text FROM pg_attribute
            WHERE attrelid = k.conrelid AND attnum = ANY (k.conkey) ORDER BY array_position(k.conkey, attnum)),
        k.confdeltype = 'a' AND k.confupdtype = 'a', ARRAY(SELECT attname::text FROM pg_attribute
            WHERE attrelid = k.confrelid AND attnum = ANY (k.confkey) AND k.confupdtype = 'c' ORDER BY array_position(k.confkey, attnum))
    FROM pg_constraint k, LATERAL (VALUES (true, k.conrelid, k.confrelid),
        (false, k.confrelid, k.conrelid)) side(is_own, here, there)
    JOIN pg_class r ON r.oid = coalesce(pg_partition_root(side.there), side.there)
    JOIN pg_namespace n ON n.oid = r.relnamespace
    WHERE k.contype = 'f' AND side.here = ANY (ARRAY(SELECT relid FROM pg_partition_tree(to_regclass($1))) || to_regclass($1))";

const TRIGGERS: &str = "
    SELECT DISTINCT tgname::text FROM pg_trigger WHERE NOT tgisinternal AND tgenabled::text IN ('A', $2)
        AND tgrelid = ANY (ARRAY(SELECT relid FROM pg_partition_tree(to_regclass($1))) || to_regclass($1))";

/// They are prepared once for each connection, as they take far longer to plan than to run.
const QUERIES: [&str; 5] = [TABLE, COLUMNS, INDEXES, REFERENCES, TRIGGERS];

/// A table's definition, and whether it is partitioned.
pub async fn table_def(target: &Postgres, name: &TableRef) -> Result<Option<(TableDef, bool)>> {
    let quoted = table(name);
    let role = if target.is_replica { "R" } else { "O" };
    let of: [&(dyn ToSql + Sync); 3] = [&quoted, &role, &ROW_INDEX];
    let prepare =
        || try_join_all(QUERIES.map(|sql| target.connection.prepare_typed(sql, &[Type::TEXT; 3])));
    let statements = target.catalog.get_or_try_init(prepare).await.map_err(error)?;
    let run = |at: usize| target.connection.query(&statements[at], &of);
    let (own, columns, indexes, references, triggers) =
        tokio::try_join!(run(0), run(1), run(2), run(3), run(4)).map_err(error)?;
    let Some(own) = own.first() else { return Ok(None) };
    let mut def = TableDef {
        allows_exchange: true,
        finds_rows: get(own, 6)?,
        storage: get(own, 8)?,
        ..TableDef::default()
    };
    let (user, text) = (get::<&str>(own, 7)?, |at| get::<Option<&str>>(own, at));
    let mut refuse = |cause: String, fix: String| def.problems.push(problem(cause, fix));
    if let Some(kind) = text(1)? {
        refuse(format!("{name} is a {kind}"), "use --rename-table".into());
    } else if let Some(part) = text(2)? {
        let cause = format!("{part} is not logged, so a crash would empty it");
        refuse(cause, format!("ALTER TABLE {part} SET LOGGED;"));
    } else if let Some(rule) = text(4)? {
        let fix = format!("ALTER TABLE {quoted} DISABLE RULE {};", quote(rule));
        refuse(format!("a rule of {name} would rewrite the sync's writes"), fix);
    }
    if get(own, 3)? {
        let cause = format!("row security of {name} can hide rows from the sync");
        refuse(cause, format!("ALTER ROLE {user} BYPASSRLS;"));
    }
    if get(own, 5)? {
        refuse(
            format!("the user cannot read and write {name}"),
            format!("GRANT ALL ON {quoted} TO {user};"),
        );
    }
    for row in &columns {
        let (own, declared, cast): (String, String, String) =
            (get(row, 0)?, get(row, 1)?, get(row, 2)?);
        let collation_fix = get::<bool>(row, 8)?.then(|| {
            format!("ALTER TABLE {quoted} ALTER {} TYPE {declared} COLLATE \"C\";", quote(&own))
        });
        let data_type = data_type(&cast, get(row, 3)?, get(row, 9)?, &declared);
        let owner =
            get::<Option<Vec<String>>>(row, 10)?.and_then(|own| <[String; 2]>::try_from(own).ok());
        def.columns.push(ColumnDef {
            cast,
            number: get::<i32>(row, 11)?.unsigned_abs(),
            is_indexable: get(row, 12)?,
            has_default: get(row, 5)?,
            is_generated: get(row, 6)?,
            is_fixed: get(row, 7)?,
            collation_fix,
            owner: owner.map(|[schema, table]| TableRef { schema, table }),
            ..ColumnDef::new(own, data_type, declared, get(row, 4)?)
        });
    }
    for row in &indexes {
        let columns: Vec<String> = get(row, 1)?;
        def.unique.extend(columns.clone());
        def.keys.extend(get::<bool>(row, 0)?.then_some(columns));
    }
    for row in &references {
        let (other, only_checks) =
            (TableRef { schema: get(row, 1)?, table: get(row, 2)? }, get::<bool>(row, 4)?);
        match (get(row, 0)?, target.is_replica) {
            (true, true) => {}
            (true, false) => {
                def.references.push(Reference { parent: other, columns: get(row, 3)? });
                def.is_cascaded |= !only_checks;
            }
            (false, true) => {
                let [own, theirs] = [3, 5].map(|at| get::<Vec<String>>(row, at));
                let follows = own?.into_iter().zip(theirs?).collect();
                def.unguarded_children.push(Child { table: other, follows });
            }
            (false, false) => {
                (def.is_referenced, def.allows_exchange) =
                    (true, def.allows_exchange && only_checks)
            }
        }
    }
    def.triggers = triggers.iter().map(|row| get(row, 0)).collect::<Result<_>>()?;
    Ok(Some((def, get(own, 0)?)))
}
