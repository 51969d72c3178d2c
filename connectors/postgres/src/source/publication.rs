//! A source's publications, and how they are kept from harming the application.
//!
//! PostgreSQL refuses the updates of a table that has no replica identity, if those are published. So
//! a source has two publications. One has only inserts and truncations, which are never refused, of
//! all the source's tables. The other has all changes, of the tables that can take that now. It lists
//! a partitioned table only if every later partition will inherit an identity, and else its partitions.
//!
//! Taking a table out needs a lock that an index build or a VACUUM can hold for hours, while the
//! application's updates fail. Turning a publication's updates off needs none, so that is the last resort.
//!
//! Under `all`, a superuser's first publication is of all tables, so that it has a table's inserts from
//! its creation on. A publication that the source is given stands for both, and is never altered.
//!
//! Decoding reads a publication as of each change, so a stream can name only those that are older than
//! all the changes it decodes.

use std::{
    collections::{BTreeMap, BTreeSet},
    slice,
};

use sillage_connector::join;
use sillage_proto::Result;

use super::{
    catalog::{
        STREAMS_GENERATED,
        tables::{Table, Tables},
    },
    session::{Session, Site},
};
use crate::connection::get;

const PUBLICATION: &str = "
SELECT oid, xmin::text::int8, puballtables, pubinsert AND pubtruncate, pubupdate AND pubdelete,
    pubviaroot, coalesce(to_jsonb(p) ->> 'pubgencols' = 's', false),
    coalesce((SELECT age(p.xmin) > age(catalog_xmin) FROM pg_replication_slots WHERE slot_name::text = $2), false),
    (to_jsonb(p) - '{pubinsert,pubupdate,pubdelete,pubtruncate}'::text[])::text
FROM pg_publication p WHERE pubname::text = $1";

/// Not every version has row filters and column lists.
const MEMBERS: &str = "
SELECT prrelid, oid FROM pg_publication_rel r
WHERE prpubid = $1 AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NULL";

/// Whether another session keeps one of these tables from being unpublished, and not from being written.
const IS_HELD_OPEN: &str = "
SELECT EXISTS (SELECT FROM pg_locks
    WHERE granted AND relation = ANY($1) AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
    GROUP BY relation HAVING bool_or(mode = 'ShareUpdateExclusiveLock')
        AND NOT bool_or(mode IN ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')))";

/// Whether tables still have these versions of their rows in `pg_class`, and these key indexes.
const IS_UNALTERED: &str = "
SELECT NOT EXISTS (SELECT FROM unnest($1::oid[], $2::int8[], $3::oid[]) own(id, version, key)
    WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = id AND xmin::text::int8 = version)
        OR key <> 0 AND NOT EXISTS (SELECT FROM pg_index WHERE indexrelid = key AND indisvalid))";

pub const ALL_CHANGES: &str = "insert, update, delete, truncate";
const INSERTS: &str = "insert, truncate";
pub const PUBLISHES_SCHEMAS: i32 = 150_000;
const TABLES_IN_A_STATEMENT: usize = 64;
/// A lock that we wait for holds up no write. Past `deadlock_timeout`, autovacuum gives way to it.
const SHORT_WAIT: &str = "20ms";
const LONG_WAIT: &str = "1500ms";

#[derive(Clone, Default)]
pub struct Publication {
    pub oid: u32,
    /// The transaction that last altered it, other than by adding or dropping tables.
    pub xmin: i64,
    pub is_of_all: bool,
    pub has_inserts: bool,
    pub has_updates: bool,
    pub is_via_root: bool,
    pub has_generated: bool,
    /// Whether it is older than any change that our slot can still decode.
    pub is_decodable: bool,
    /// All that its definition says, but for the kinds of change.
    pub other_terms: String,
    /// For each table and each schema that it has whole, the OID of that membership.
    members: BTreeMap<u32, u32>,
    schemas: BTreeMap<u32, u32>,
}

/// `None` for one that does not exist.
#[derive(Clone, Default)]
pub struct Publications {
    pub changes: Option<Publication>,
    pub inserts: Option<Publication>,
}

/// The names of the publication of changes, and of that of inserts.
pub fn names(site: &Site) -> [String; 2] {
    match &*site.settings.publication {
        "" => [site.name.clone(), format!("{}_inserts", site.name)],
        given => [given.into(), String::new()],
    }
}

impl Publication {
    async fn read(session: &mut Session, name: &str, slot: &str) -> Result<Option<Publication>> {
        let Some(row) = session.rows(PUBLICATION, &[&name, &slot]).await?.pop() else {
            return Ok(None);
        };
        let (oid, has_schemas): (u32, _) = (get(&row, 0)?, session.version >= PUBLISHES_SCHEMAS);
        let mut pairs = async |query| {
            let rows = session.rows(query, &[&oid]).await?;
            rows.iter().map(|row| Ok((get(row, 0)?, get(row, 1)?))).collect::<Result<_>>()
        };
        let schemas = "SELECT pnnspid, oid FROM pg_publication_namespace WHERE pnpubid = $1";
        Ok(Some(Publication {
            oid,
            xmin: get(&row, 1)?,
            is_of_all: get(&row, 2)?,
            has_inserts: get(&row, 3)?,
            has_updates: get(&row, 4)?,
            is_via_root: get(&row, 5)?,
            has_generated: get(&row, 6)?,
            is_decodable: get(&row, 7)?,
            other_terms: get(&row, 8)?,
            members: pairs(MEMBERS).await?,
            schemas: if has_schemas { pairs(schemas).await? } else { BTreeMap::new() },
        }))
    }

    /// The OID of what makes it publish the table itself, if anything does.
    pub fn membership(&self, table: &Table) -> Option<u32> {
        let own = self.members.get(&table.oid).or(self.schemas.get(&table.schema)).copied();
        own.or(self.is_of_all.then_some(self.oid)).filter(|_| table.has_log())
    }
}

impl Publications {
    pub async fn read(session: &mut Session, site: &Site) -> Result<Publications> {
        let [changes, inserts] = names(site);
        let changes = Publication::read(session, &changes, &site.name).await?;
        Ok(Publications {
            changes,
            inserts: Publication::read(session, &inserts, &site.name).await?,
        })
    }

    /// Those of the two that exist, that of changes first.
    pub fn iter(&self) -> impl Iterator<Item = &Publication> {
        self.changes.iter().chain(&self.inserts)
    }

    /// Whether they have every table's inserts from its creation on.
    pub fn covers_all(&self) -> bool {
        self.iter().any(|own| own.is_of_all && own.has_inserts)
    }

    /// Whether `all` means this table.
    pub fn is_ordinary(&self, table: &Table, site: &Site) -> bool {
        let is_given = self.changes.as_ref().is_some_and(|own| own.membership(table).is_some());
        table.is_ordinary() && (site.settings.publication.is_empty() || is_given)
    }
}

fn create(session: &Session, name: &str, tables: &str, publish: &str) -> String {
    let has_generated = session.version >= STREAMS_GENERATED;
    let more = if has_generated { ", publish_generated_columns = stored" } else { "" };
    format!(
        "DROP PUBLICATION IF EXISTS {name}; CREATE PUBLICATION {name} {tables} \
         WITH (publish = '{publish}', publish_via_partition_root = true{more})"
    )
}

/// Makes our publication of changes anew, with no tables.
pub async fn create_changes(session: &mut Session, site: &Site) -> Result<()> {
    session.execute(&create(session, &site.name, "", ALL_CHANGES)).await
}

/// Makes our publication of inserts anew.
pub async fn create_inserts(session: &mut Session, site: &Site) -> Result<()> {
    let is_superuser = session.value("SELECT current_setting('is_superuser')::bool", &[]).await?;
    let tables = if is_superuser && site.settings.all { "FOR ALL TABLES" } else { "" };
    session.execute(&create(session, &names(site)[1], tables, INSERTS)).await
}

/// Whether the stream can find a leaf's old rows by the key of `root`.
pub fn logs_key(leaf: &Table, root: &Table, streams_generated: bool) -> bool {
    let key = root.sent_key(streams_generated);
    leaf.identity == 'f' || (!key.is_empty() && key.iter().all(|name| leaf.key.contains(name)))
}

/// Changes to one publication that are made together.
#[derive(Clone)]
struct Edit {
    publication: String,
    add: Vec<String>,
    drop: Vec<String>,
    /// The tables among `drop` whose updates fail until it is made.
    harmed: Vec<u32>,
    /// The `xmin` and the key index that each of its tables, and their partitions, had when it was planned.
    seen: Vec<(u32, i64, u32)>,
}

impl Edit {
    fn statements(&self) -> String {
        let statement = |(verb, tables): (&str, &Vec<String>)| {
            format!(
                "ALTER PUBLICATION {} {verb} TABLE ONLY {}",
                self.publication,
                tables.join(", ONLY ")
            )
        };
        let parts = [("DROP", &self.drop), ("ADD", &self.add)].into_iter();
        join(parts.filter(|(_, tables)| !tables.is_empty()), "; ", statement)
    }
}

/// What our publications lack, or have too much. `roots` are the tables to publish. Others are dropped
/// only if the application's writes fail for them, or with `prunes`.
fn plan(
    site: &Site,
    own: &Publications,
    tables: &Tables,
    roots: &[&Table],
    version: i32,
    prunes: bool,
) -> Vec<Edit> {
    let ([changes_name, inserts_name], mut edits) = (names(site), Vec::new());
    let Some(changes) = own.changes.as_ref().filter(|_| site.settings.publication.is_empty())
    else {
        return edits;
    };
    let is_harmed = |table| tables.leaves(table).iter().any(|leaf| leaf.refusal(version).is_some());
    let mut edit = |publication: &String, add: Vec<&Table>, drop: Vec<&Table>| {
        let harmed = drop.iter().map(|table| table.oid);
        let harmed = harmed
            .filter(|oid| *publication == changes_name && is_harmed(&tables.all[oid]))
            .collect();
        let added = add.iter().flat_map(|table| tables.tree(&tables.all[&table.oid]));
        let seen = added
            .chain(drop.iter().copied())
            .map(|own| (own.oid, own.xmin, own.key_index))
            .collect();
        let names = |tables: Vec<&Table>| Vec::from_iter(tables.into_iter().map(Table::quoted));
        if !(add.is_empty() && drop.is_empty()) {
            edits.push(Edit {
                publication: publication.clone(),
                add: names(add),
                drop: names(drop),
                harmed,
                seen,
            });
        }
    };
    let (inserts, mut planned) =
        (own.inserts.as_ref().filter(|own| !own.is_of_all), BTreeSet::new());
    for &root in roots {
        let is_member = |table: &&Table| changes.members.contains_key(&table.oid);
        if inserts.is_some_and(|own| !own.members.contains_key(&root.oid))
            && root.has_log()
            && root.is_owned
        {
            edit(&inserts_name, vec![root], Vec::new());
        }
        let (fit, unfit): (Vec<_>, Vec<_>) =
            (tables.leaves(root).into_iter().filter(|leaf| leaf.has_log())).partition(|leaf| {
                leaf.refusal(version).is_none() && logs_key(leaf, root, changes.has_generated)
            });
        // A partition's changes bear its root's name only once the stream names our other publication.
        let must_stay =
            is_member(&root) && !own.inserts.as_ref().is_some_and(|own| own.is_decodable);
        let is_whole = root.has_log() && unfit.is_empty() && (root.is_key_primary || must_stay);
        let wanted =
            BTreeSet::from_iter(if is_whole { vec![root] } else { fit }.iter().map(|own| own.oid));
        let tree = tables.tree(root);
        let add = tree
            .iter()
            .copied()
            .filter(|own| wanted.contains(&own.oid) && own.is_owned && !is_member(own));
        let drop = tree.iter().copied().filter(|own| !wanted.contains(&own.oid) && is_member(own));
        edit(&changes_name, add.collect(), drop.collect());
        planned.extend(tree.iter().map(|own| own.oid));
    }
    for table in changes
        .members
        .keys()
        .filter(|oid| !planned.contains(oid))
        .filter_map(|oid| tables.all.get(oid))
    {
        if prunes || is_harmed(table) {
            edit(&changes_name, Vec::new(), vec![table]);
        }
    }
    let unwanted = inserts
        .iter()
        .flat_map(|own| own.members.keys())
        .filter(|oid| prunes && !planned.contains(oid));
    unwanted
        .filter_map(|oid| tables.all.get(oid))
        .for_each(|table| edit(&inserts_name, Vec::new(), vec![table]));
    edits
}

/// Returns false, having changed nothing, if PostgreSQL refuses, if a lock takes longer than `wait`, or
/// if a table turns out, under its lock, to have been altered or replaced since the plan was made.
async fn make(session: &mut Session, wait: &str, edits: &[Edit]) -> Result<bool> {
    let statements = join(edits, "; ", Edit::statements);
    let (oids, versions, keys): (Vec<_>, Vec<_>, Vec<_>) =
        edits.iter().flat_map(|edit| edit.seen.iter().copied()).collect();
    let begin = format!("BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '{wait}'");
    let is_made = match session.execute(&format!("{begin}; {statements}")).await {
        Ok(()) => session.value(IS_UNALTERED, &[&oids, &versions, &keys]).await?,
        Err(error) if error.facts.contains_key("sqlstate") => {
            tracing::debug!("a publication is not altered yet: {error}");
            false
        }
        Err(error) => return Err(error),
    };
    session.execute(if is_made { "COMMIT" } else { "ROLLBACK" }).await.map(|()| is_made)
}

/// Brings our publications to the tables that the settings select. With `followed`, it also keeps
/// those, and drops all others. `is_patient` lets one table wait out an autovacuum. Returns whether
/// nothing is left to do.
pub async fn mend(
    session: &mut Session,
    site: &Site,
    followed: Option<&[u64]>,
    mut is_patient: bool,
) -> Result<bool> {
    if !site.settings.publication.is_empty() {
        return Ok(true);
    }
    // The guard and a survey take turns.
    let lock = format!("(hashtext('sillage'), hashtext('{}'))", site.name);
    session.execute(&format!("SET LOCAL lock_timeout = 0; SELECT pg_advisory_lock{lock}")).await?;
    let (tables, own) = (Tables::read(session).await?, Publications::read(session, site).await?);
    let roots = tables.roots(|table| {
        site.selection.selects(&table.name, table.is_ordinary())
            || followed.is_some_and(|ids| ids.binary_search(&table.oid.into()).is_ok())
    });
    let edits = plan(site, &own, &tables, &roots, session.version, followed.is_some());
    let (urgent, others): (Vec<_>, Vec<_>) =
        edits.into_iter().partition(|edit| !edit.harmed.is_empty());
    let mut harmed = Vec::new();
    for edit in urgent {
        let mut alone = Edit { add: Vec::new(), ..edit.clone() };
        alone.seen.retain(|(oid, ..)| edit.harmed.contains(oid));
        if !(make(session, SHORT_WAIT, &[edit]).await?
            || make(session, LONG_WAIT, slice::from_ref(&alone)).await?)
        {
            harmed.extend(alone.harmed);
        }
    }
    let mut is_done = harmed.is_empty();
    let publish = match own.changes.as_ref().filter(|own| own.has_inserts) {
        Some(own) if !own.has_updates => is_done.then_some(ALL_CHANGES),
        Some(_) if !is_done && session.value(IS_HELD_OPEN, &[&harmed]).await? => Some(INSERTS),
        _ => None,
    };
    if let Some(kinds) = publish {
        let statement = format!("ALTER PUBLICATION {} SET (publish = '{kinds}')", site.name);
        session.execute(&statement).await?;
    }
    for some in others.chunks(TABLES_IN_A_STATEMENT) {
        if !make(session, SHORT_WAIT, some).await? {
            for one in some.chunks(1) {
                is_done &= make(session, SHORT_WAIT, one).await?
                    || (std::mem::take(&mut is_patient) && make(session, LONG_WAIT, one).await?);
            }
        }
    }
    session.execute(&format!("SELECT pg_advisory_unlock{lock}")).await.map(|()| is_done)
}
