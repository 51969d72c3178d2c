//! Reads table definitions from PostgreSQL's catalog, without locking the tables. The definitions
//! are as of now, or of an imported snapshot, and so are in general ahead of the stream.

use std::collections::HashMap;

use sillage_connector::JobContext;
use sillage_proto::{
    Result,
    name::{TableName, quote},
    types::Collation,
    v1::TypeKind,
};
use tokio_postgres::{
    Row,
    types::{FromSqlOwned, PgLsn, ToSql},
};

use super::{
    stored::{Attnum, Field, File, WalLsn},
    types::{self, MirrorType},
};
use crate::connection::{Connection, Server, error, get};

/// From this version on, the stream can carry stored generated columns.
pub const STREAMS_GENERATED: i32 = 180_000;

/// With `row_security` off, a policy fails a copy instead of hiding rows. JIT is off because the
/// cost estimates of catalog queries can trigger a compilation far longer than the query. Not every
/// version has both timeouts.
const SESSION: &str = "
SET search_path = pg_catalog; SET row_security = off; SET jit = off;
SELECT set_config(name, '0', false) FROM pg_settings
WHERE name IN ('idle_session_timeout', 'transaction_timeout')";

/// Each table and all its partitions, with the key that each logs for an old row.
const TREES: &str = "
WITH RECURSIVE tree(root, oid, attached) AS (
    SELECT oid, oid, NULL::xid FROM pg_class WHERE oid = ANY($1)
    UNION ALL
    SELECT root, inhrelid,
        CASE WHEN age(attached) < age(i.xmin) THEN attached ELSE i.xmin END
    FROM tree JOIN pg_class p ON p.oid = tree.oid AND p.relkind = 'p'
        JOIN pg_inherits i ON inhparent = p.oid)
SELECT root, c.oid, nspname::text, relname::text, relkind::text, relreplident::text, relfilenode,
    coalesce(attached::text, ''), greatest(reltuples, 0)::int8,
    ARRAY(SELECT attname::text
        FROM pg_index, unnest(indkey::int2[]) WITH ORDINALITY k(number, place), pg_attribute
        WHERE indrelid = c.oid AND indimmediate AND indisvalid AND place <= indnkeyatts
            AND CASE relreplident WHEN 'i' THEN indisreplident ELSE indisprimary END
            AND attrelid = c.oid AND attnum = number ORDER BY place),
    coalesce((SELECT r.oid FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid
        WHERE prrelid = c.oid AND pubname::text = $2), 0)
FROM tree JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
ORDER BY root, c.oid <> root, c.oid";

/// The tables' columns. A partitioned table keeps an added column's missing value only in its
/// partitions.
const ATTRIBUTES: &str = "
SELECT attrelid, attnum::int4, attname::text, atttypid, atttypmod, attisdropped, attgenerated::text,
    attnotnull AND NOT EXISTS (SELECT FROM pg_constraint
        WHERE conrelid = attrelid AND contype = 'n' AND NOT convalidated AND attnum = ANY(conkey)),
    atthasdef OR attidentity <> '', a.xmin::text::int8,
    (SELECT array_to_string(m.attmissingval, '')
        FROM unnest($2::oid[], $3::oid[]) f(root, leaf), pg_attribute m
        WHERE a.attrelid = ANY($2) AND root = a.attrelid AND m.attrelid = leaf
            AND m.attname = a.attname AND m.atthasmissing LIMIT 1),
    CASE WHEN atthasmissing THEN array_to_string(attmissingval, '') END, attcollation
FROM pg_attribute a WHERE attrelid = ANY($1) AND attnum > 0 ORDER BY attrelid, attnum";

/// Resolves domains and arrays to their base type. Other servers lack this server's domains and
/// enums, so those are named by the type that holds their values.
const BASE_TYPE: &str = "
WITH RECURSIVE chain(oid, typmod, is_array, is_domain, depth) AS (
    SELECT $1::oid, $2::int4, false, false, 0
    UNION ALL
    SELECT CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
        CASE typtype WHEN 'd' THEN typtypmod ELSE typmod END,
        is_array OR typtype <> 'd', is_domain OR typtype = 'd', depth + 1
    FROM chain JOIN pg_type USING (oid) WHERE typtype = 'd' OR typoutput = 'array_out'::regproc)
SELECT oid, typmod, is_array, is_domain,
    CASE WHEN typtype <> 'e' THEN format_type(oid, typmod) ELSE 'text' END, coalesce(typtype = 'e', false)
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

/// Tables by OID.
pub type Entries = HashMap<u32, CatalogEntry>;
type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

/// A table as the catalog describes it.
#[derive(Clone, Default)]
pub struct CatalogEntry {
    pub oid: u32,
    /// Quoted for SQL.
    pub name: String,
    pub is_partitioned: bool,
    /// The OID of the table's `pg_publication_rel` row for our publication, or zero.
    pub membership: u32,
    /// Every column that the table has had, dropped columns included, in attnum order.
    pub attributes: Vec<Attribute>,
    /// The columns of the replica identity index or else the primary key, unless that is
    /// deferrable.
    pub key: Vec<Attnum>,
    /// The tables that hold the rows: the table itself, or its leaf partitions.
    pub leaves: Vec<Leaf>,
}

/// A column as the catalog describes it.
#[derive(Clone, Default, PartialEq)]
pub struct Attribute {
    pub field: Field,
    pub of: MirrorType,
    pub collation: Collation,
    pub is_dropped: bool,
    /// False for a generated column that this server does not send.
    pub is_sent: bool,
    pub not_null: bool,
    /// Whether rows get a value without being given one.
    pub has_default: bool,
    /// PostgreSQL's "missing value": what rows older than the column read, until the table is
    /// rewritten.
    pub fill: Option<String>,
    /// The transaction that last altered the column.
    pub xmin: i64,
}

/// A table that holds rows of its own.
#[derive(Clone)]
pub struct Leaf {
    pub file: File,
    /// Quoted for SQL.
    pub name: String,
    pub is_foreign: bool,
    /// Whether its replica identity is FULL.
    pub is_full: bool,
    /// The columns that it logs of an old row, unless `is_full`.
    pub identity: Vec<String>,
    /// The transaction that made it a partition of the table.
    pub attached: String,
    /// The planner's estimate of the number of rows.
    pub rows: u64,
}

impl CatalogEntry {
    /// The columns of the stream's rows.
    pub fn sent(&self) -> Vec<Attribute> {
        self.attributes.iter().filter(|own| own.is_sent && !own.is_dropped).cloned().collect()
    }

    pub fn attribute(&self, attnum: Attnum) -> Option<&Attribute> {
        self.attributes.iter().find(|own| own.field.attnum == attnum)
    }

    pub fn files(&self) -> Vec<File> {
        self.leaves.iter().map(|leaf| leaf.file.clone()).collect()
    }

    /// As [`TrackedTable::touched`](super::stored::TrackedTable::touched).
    pub fn touched(&self) -> u64 {
        self.attributes.iter().map(|own| own.xmin.unsigned_abs()).sum()
    }

    /// The leaves whose old rows cannot be found by `key`.
    pub fn leaves_without(&self, key: &[Attnum]) -> Vec<&Leaf> {
        let logs = |leaf: &Leaf, attnum| {
            self.attribute(attnum).is_some_and(|own| leaf.identity.contains(&own.field.name))
        };
        let logs_key = |leaf| !key.is_empty() && key.iter().all(|&attnum| logs(leaf, attnum));
        self.leaves.iter().filter(|leaf| !leaf.is_full && !logs_key(leaf)).collect()
    }

    /// The table in a FROM clause, without the tables that merely inherit from it.
    pub fn only(&self) -> String {
        if self.is_partitioned { self.name.clone() } else { format!("ONLY {}", self.name) }
    }

    pub fn rows(&self) -> u64 {
        self.leaves.iter().map(|leaf| leaf.rows).fold(0, u64::saturating_add)
    }
}

/// The name of both the slot and the publication. It needs no quotes.
pub fn own_name(context: &JobContext) -> String {
    format!("sillage_{}", context.uid.to_lowercase())
}

/// An ordinary SQL connection to the source's database, which caches types and collations.
pub struct Catalog {
    pub sql: Connection,
    /// As `server_version_num`.
    pub version: i32,
    /// As [`own_name`].
    pub own_name: String,
    types: HashMap<(u32, i32), MirrorType>,
    collations: HashMap<u32, Collation>,
}

impl Catalog {
    pub async fn connect(server: &Server, context: &JobContext) -> Result<Catalog> {
        let own_name = own_name(context);
        let sql = server.connect().await?;
        let (types, collations) = Default::default();
        let mut catalog = Catalog { sql, version: 0, own_name, types, collations };
        catalog.execute(SESSION).await?;
        catalog.version =
            catalog.value("SELECT current_setting('server_version_num')::int4", &[]).await?;
        Ok(catalog)
    }

    pub async fn execute(&self, statements: &str) -> Result<()> {
        self.sql.batch_execute(statements).await.map_err(error)
    }

    pub async fn rows(&self, query: &str, values: Params<'_>) -> Result<Vec<Row>> {
        self.sql.query(query, values).await.map_err(error)
    }

    pub async fn row(&self, query: &str, values: Params<'_>) -> Result<Row> {
        self.sql.query_one(query, values).await.map_err(error)
    }

    pub async fn value<T: FromSqlOwned>(&self, query: &str, values: Params<'_>) -> Result<T> {
        get(&self.row(query, values).await?, 0)
    }

    pub async fn end_of_wal(&self) -> Result<WalLsn> {
        self.value::<PgLsn>("SELECT pg_current_wal_flush_lsn()", &[]).await.map(WalLsn::from)
    }

    /// For each name, the OID of the table that has it now, if any does.
    pub async fn resolve(&self, names: &[TableName]) -> Result<Vec<Option<u32>>> {
        let (schemas, tables): (Vec<_>, Vec<_>) =
            names.iter().map(|name| (&name.schema, &name.table)).unzip();
        let query = "
            SELECT (SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                WHERE nspname = s::name AND relname = t::name AND relkind IN ('r', 'p'))
            FROM unnest($1::text[], $2::text[]) WITH ORDINALITY w(s, t, place) ORDER BY place";
        self.rows(query, &[&schemas, &tables]).await?.iter().map(|row| get(row, 0)).collect()
    }

    /// Orders tables so that each comes before the tables that it refers to, as far as cycles
    /// allow.
    pub async fn children_first(&self, tables: &[u32]) -> Result<Vec<u32>> {
        let query = "
            SELECT child, parent FROM pg_constraint,
                LATERAL (SELECT conrelid UNION SELECT pg_partition_ancestors(conrelid)) c(child),
                LATERAL (SELECT confrelid UNION SELECT pg_partition_ancestors(confrelid)) p(parent)
            WHERE contype = 'f' AND child <> parent AND child = ANY($1) AND parent = ANY($1)";
        let (mut left, mut order, mut links) = (tables.to_vec(), Vec::new(), Vec::new());
        if tables.len() > 1 {
            for row in self.rows(query, &[&tables]).await? {
                links.push((get::<u32>(&row, 0)?, get::<u32>(&row, 1)?));
            }
        }
        while !left.is_empty() {
            let is_free = |table: &u32| links.iter().all(|(_, parent)| parent != table);
            let next = left.remove(left.iter().position(is_free).unwrap_or(0));
            links.retain(|(child, _)| *child != next);
            order.push(next);
        }
        Ok(order)
    }

    /// The entries of those `oids` that exist, all read in one snapshot.
    pub async fn entries(&mut self, oids: &[u32]) -> Result<Entries> {
        self.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
        let entries = self.entries_in_transaction(oids).await;
        self.execute("ROLLBACK").await.and(entries)
    }

    pub async fn entries_in_transaction(&mut self, oids: &[u32]) -> Result<Entries> {
        let (mut entries, mut keys) = (Entries::new(), HashMap::new());
        let (mut roots, mut partitions) = (Vec::new(), Vec::new());
        for row in self.rows(TREES, &[&oids, &self.own_name]).await? {
            let (root, oid, kind): (u32, u32, &str) = (get(&row, 0)?, get(&row, 1)?, get(&row, 4)?);
            let name = format!("{}.{}", quote(get(&row, 2)?), quote(get(&row, 3)?));
            let (identity, index): (&str, Vec<String>) = (get(&row, 5)?, get(&row, 9)?);
            let entry = entries.entry(root).or_default();
            if oid == root {
                (entry.oid, entry.name, entry.is_partitioned) = (oid, name.clone(), kind == "p");
                entry.membership = get(&row, 10)?;
                keys.insert(oid, index.clone());
            } else {
                roots.push(root);
                partitions.push(oid);
            }
            if kind != "p" {
                entry.leaves.push(Leaf {
                    file: File { table: oid, node: get(&row, 6)? },
                    name,
                    is_foreign: kind == "f",
                    is_full: identity == "f",
                    identity: if identity == "n" { Vec::new() } else { index },
                    attached: get(&row, 7)?,
                    rows: get::<i64>(&row, 8)?.unsigned_abs(),
                });
            }
        }
        for row in self.rows(ATTRIBUTES, &[&oids, &roots, &partitions]).await? {
            let attribute = self.attribute(&row).await?;
            entries.entry(get(&row, 0)?).or_default().attributes.push(attribute);
        }
        for (oid, key) in keys {
            let entry = entries.entry(oid).or_default();
            let named = |name| entry.attributes.iter().find(|own| own.field.name == name);
            entry.key = key.into_iter().filter_map(named).map(|own| own.field.attnum).collect();
        }
        Ok(entries)
    }

    async fn attribute(&mut self, row: &Row) -> Result<Attribute> {
        let (attnum, name) = (get(row, 1)?, get(row, 2)?);
        let field = Field { attnum, name, type_oid: get(row, 3)?, typmod: get(row, 4)? };
        let (of, generated) = (self.type_of(&field).await?, get::<&str>(row, 6)?);
        Ok(Attribute {
            collation: self.collation(get(row, 12)?).await?,
            is_dropped: get(row, 5)?,
            is_sent: generated.is_empty()
                || (generated == "s" && self.version >= STREAMS_GENERATED),
            not_null: get(row, 7)?,
            has_default: get::<bool>(row, 8)? || of.is_domain,
            xmin: get(row, 9)?,
            fill: get::<Option<_>>(row, 10)?.or(get(row, 11)?),
            field,
            of,
        })
    }

    async fn collation(&mut self, oid: u32) -> Result<Collation> {
        if let Some(known) = self.collations.get(&oid) {
            return Ok(*known);
        }
        // A type with no collation has the OID 0, and so no row.
        let collation = match self.rows(COLLATION, &[&oid]).await?.first() {
            Some(row) if !get::<bool>(row, 0)? => Collation::Nondeterministic,
            Some(row) if !get::<bool>(row, 1)? => Collation::Locale,
            _ => Collation::CodePoint,
        };
        self.collations.insert(oid, collation);
        Ok(collation)
    }

    pub async fn type_of(&mut self, field: &Field) -> Result<MirrorType> {
        let key = (field.type_oid, field.typmod);
        if let Some(known) = self.types.get(&key) {
            return Ok(known.clone());
        }
        let row = self.row(BASE_TYPE, &[&key.0, &key.1]).await?;
        let (is_array, name): (bool, &str) = (get(&row, 2)?, get(&row, 4)?);
        let base = types::ours(get(&row, 0)?, get(&row, 1)?);
        let of = MirrorType {
            ours: if is_array { TypeKind::Text.into() } else { base },
            theirs: format!("postgres:{name}{}", if is_array { "[]" } else { "" }),
            is_domain: get(&row, 3)?,
            is_enum: !is_array && get(&row, 5)?,
        };
        self.types.insert(key, of.clone());
        Ok(of)
    }
}
