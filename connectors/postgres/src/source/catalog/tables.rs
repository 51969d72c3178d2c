//! Tables, their partitions and heirs, and what each of them logs of an old row.

use std::collections::BTreeMap;

use sillage_proto::{
    Result,
    name::{TableName, quote},
};

use super::STREAMS_GENERATED;
use crate::{connection::get, source::session::Session};

/// A partition was *born* as one if its user columns are still as its creation left them, in the
/// transaction that attached it. `ATTACH` and `DETACH` update every one of them.
macro_rules! tables {
    ($which:literal) => {
        concat!(
            "SELECT c.oid, relnamespace, nspname::text, relname::text, relkind::text,
                relpersistence = 'p', relreplident::text, relfilenode, c.xmin::text::int8,
                reltuples::int8, relispartition, pg_has_role(relowner, 'USAGE'),
                EXISTS (SELECT FROM pg_depend
                    WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e'),
                coalesce(indexrelid, 0), coalesce(indisprimary, false),
                ARRAY(SELECT attname::text
                    FROM unnest(indkey::int2[]) WITH ORDINALITY k(number, place), pg_attribute
                    WHERE place <= indnkeyatts AND attrelid = c.oid AND attnum = number ORDER BY place),
                ARRAY(SELECT attgenerated::text || attname FROM pg_attribute
                    WHERE attrelid = c.oid AND attnum > 0 AND attgenerated <> '' AND NOT attisdropped),
                ARRAY(SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid),
                coalesce(attached.xmin::text::int8, 0),
                relispartition AND EXISTS (SELECT FROM pg_attribute a JOIN pg_attribute s USING (attrelid)
                    WHERE attrelid = c.oid AND a.attnum > 0 AND s.attnum = -1 AND NOT a.attisdropped
                        AND a.xmin = attached.xmin AND a.xmin = s.xmin AND a.cmin = s.cmin)
            FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                LEFT JOIN pg_index ON indrelid = c.oid AND indimmediate AND indisvalid
                    AND CASE relreplident WHEN 'i' THEN indisreplident ELSE indisprimary END
                LEFT JOIN pg_inherits attached ON relispartition AND inhrelid = c.oid
            WHERE relkind IN ('r', 'p', 'f') AND ",
            $which
        )
    };
}

/// A table as the catalog has it.
#[derive(Clone)]
pub struct Table {
    pub oid: u32,
    pub schema: u32,
    pub name: TableName,
    pub is_partitioned: bool,
    pub is_foreign: bool,
    pub is_logged: bool,
    /// As `relreplident`.
    pub identity: char,
    /// The `relfilenode`, which every rewrite changes.
    pub file: u32,
    /// The transaction that last altered it.
    pub xmin: i64,
    /// The planner's estimate, if it has one.
    pub rows: Option<u64>,
    pub is_partition: bool,
    /// Whether our user may publish it.
    pub is_owned: bool,
    pub is_of_extension: bool,
    /// Its replica identity index or else its primary key, unless that is deferrable. 0 for none.
    pub key_index: u32,
    pub is_key_primary: bool,
    pub key: Vec<String>,
    /// Its generated columns, each with whether it is stored.
    pub generated: Vec<(String, bool)>,
    pub parents: Vec<u32>,
    /// For a partition, the transaction that made it one, and whether that created it as one.
    pub attached: (i64, bool),
    pub children: Vec<u32>,
}

/// Every table of the users, by OID.
pub struct Tables {
    pub all: BTreeMap<u32, Table>,
}

fn table(row: &tokio_postgres::Row) -> Result<Table> {
    let generated =
        get::<Vec<&str>>(row, 16)?.into_iter().filter_map(|own| own.split_at_checked(1));
    Ok(Table {
        oid: get(row, 0)?,
        schema: get(row, 1)?,
        name: TableName::new(get::<&str>(row, 2)?, get::<&str>(row, 3)?),
        is_partitioned: get::<&str>(row, 4)? == "p",
        is_foreign: get::<&str>(row, 4)? == "f",
        is_logged: get(row, 5)?,
        identity: get::<&str>(row, 6)?.chars().next().unwrap_or_default(),
        file: get(row, 7)?,
        xmin: get(row, 8)?,
        rows: get::<i64>(row, 9)?.try_into().ok(),
        is_partition: get(row, 10)?,
        is_owned: get(row, 11)?,
        is_of_extension: get(row, 12)?,
        key_index: get(row, 13)?,
        is_key_primary: get(row, 14)?,
        key: get(row, 15)?,
        generated: generated.map(|(kind, name)| (name.into(), kind == "s")).collect(),
        parents: get(row, 17)?,
        attached: (get(row, 18)?, get(row, 19)?),
        children: Vec::new(),
    })
}

/// One table, without its children.
pub async fn one(session: &mut Session, oid: u32) -> Result<Option<Table>> {
    session.rows(tables!("c.oid = $1"), &[&oid]).await?.first().map(table).transpose()
}

impl Table {
    /// Its name, quoted for SQL.
    pub fn quoted(&self) -> String {
        self.name.to_sql()
    }

    /// The table in a FROM clause, without the tables that merely inherit from it.
    pub fn only(&self) -> String {
        if self.is_partitioned { self.quoted() } else { format!("ONLY {}", self.quoted()) }
    }

    /// Whether `all` means it.
    pub fn is_ordinary(&self) -> bool {
        self.has_log() && !self.is_partition && !self.is_of_extension
    }

    pub fn has_log(&self) -> bool {
        self.is_logged && !self.is_foreign
    }

    /// The generated columns that the stream lacks.
    pub fn unsent(&self, streams_generated: bool) -> impl Iterator<Item = &String> {
        let unsent =
            self.generated.iter().filter(move |(_, is_stored)| !(*is_stored && streams_generated));
        unsent.map(|(name, _)| name)
    }

    /// The names of the key's columns, if the stream has them all.
    pub fn sent_key(&self, streams_generated: bool) -> &[String] {
        let lacks = self.unsent(streams_generated).any(|name| self.key.contains(name));
        if lacks { &[] } else { &self.key }
    }

    /// Why PostgreSQL would refuse this table's updates if they were published, with the fix.
    pub fn refusal(&self, version: i32) -> Option<(String, String)> {
        let name = self.quoted();
        let virtual_column = self.generated.iter().find(|(_, is_stored)| !is_stored);
        match (self.identity, virtual_column) {
            _ if self.is_partitioned || !self.has_log() => None,
            ('f', Some((column, _))) if version >= STREAMS_GENERATED => Some((
                format!(
                    "{name} has the virtual column {}, so under FULL replica identity its updates \
                     cannot be published",
                    quote(column)
                ),
                format!(
                    "give it a primary key, and then: ALTER TABLE {name} REPLICA IDENTITY DEFAULT"
                ),
            )),
            ('f', _) => None,
            ('d' | 'i', _) if self.key_index != 0 => None,
            _ => Some((
                format!(
                    "{name} has no replica identity, so its updates and deletes cannot be published"
                ),
                format!("ALTER TABLE {name} REPLICA IDENTITY FULL"),
            )),
        }
    }
}

impl Tables {
    pub async fn read(session: &mut Session) -> Result<Tables> {
        let query = tables!("c.oid >= 16384 AND relpersistence <> 't'");
        let tables =
            session.rows(query, &[]).await?.iter().map(table).collect::<Result<Vec<_>>>()?;
        let links =
            tables.iter().flat_map(|own| own.parents.iter().map(|parent| (*parent, own.oid)));
        let links = Vec::from_iter(links);
        let mut all = BTreeMap::from_iter(tables.into_iter().map(|table| (table.oid, table)));
        for (parent, child) in links {
            all.entry(parent).and_modify(|parent| parent.children.push(child));
        }
        Ok(Tables { all })
    }

    fn closure<'a>(&'a self, table: &'a Table, next: fn(&Table) -> &[u32]) -> Vec<&'a Table> {
        let (mut found, mut done) = (vec![table], 0);
        while let Some(table) = found.get(done) {
            found.extend(next(table).iter().filter_map(|oid| self.all.get(oid)));
            done += 1;
        }
        found
    }

    /// A table, and its partitions at every depth.
    pub fn tree<'a>(&'a self, table: &'a Table) -> Vec<&'a Table> {
        self.closure(table, |own| if own.is_partitioned { &own.children } else { &[] })
    }

    /// The tables that hold its rows: itself, or its leaf partitions.
    pub fn leaves<'a>(&'a self, table: &'a Table) -> Vec<&'a Table> {
        self.tree(table).into_iter().filter(|own| !own.is_partitioned).collect()
    }

    /// The tables that it is a partition or an heir of, at every depth.
    pub fn ancestors<'a>(&'a self, table: &'a Table) -> Vec<&'a Table> {
        self.closure(table, |own| &own.parents).split_off(1)
    }

    /// Those tables of which `is_wanted` holds, but for the partitions of another of them.
    pub fn roots(&self, is_wanted: impl Fn(&Table) -> bool) -> Vec<&Table> {
        let is_inside = |own| self.ancestors(own).into_iter().any(&is_wanted);
        let wanted = self.all.values().filter(|own| !own.is_foreign && is_wanted(own));
        wanted.filter(|own| !(own.is_partition && is_inside(own))).collect()
    }
}
