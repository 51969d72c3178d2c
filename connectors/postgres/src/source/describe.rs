//! Describes tables for the engine: their shapes, their fingerprints, and how far the stream has their
//! changes.
//!
//! A table's marks are its files, its partitions and when each was attached, its key's index, its
//! membership of the publications, and all that its columns' types are made of.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use sillage_connector::{join, problem};
use sillage_proto::{
    Result,
    name::{quote, shell_word},
    v1::job_report::Problem,
};
use sillage_source::{Coverage, Description, IfNew, Mark, Shape};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    catalog::{
        FIRST_USER_OID, STREAMS_GENERATED,
        columns::{self, Types},
        tables::{Table, Tables},
    },
    publication::{ALL_CHANGES, Publication, Publications, logs_key, names},
    session::{Session, Site, widen},
};
use crate::connection::get;

/// The enum labels and the composite types that each type is made of. Renaming a label, or altering a
/// composite, changes the text of stored values.
const TYPE_PARTS: &str = "
WITH RECURSIVE uses(root, oid) AS (
    SELECT oid, oid FROM unnest($1::oid[]) oid
    UNION
    SELECT root, part FROM uses JOIN pg_type t USING (oid), LATERAL (
        SELECT typbasetype UNION ALL SELECT typelem
        UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
        UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0) p(part)
    WHERE part >= 16384)
SELECT root, e.oid, e.xmin::text::int8 FROM uses JOIN pg_enum e ON enumtypid = uses.oid
UNION ALL
SELECT root, oid, (SELECT sum(xmin::text::int8) FROM pg_attribute WHERE attrelid = typrelid)::int8
FROM uses JOIN pg_type USING (oid) WHERE typtype = 'c'";

const WRITERS: &str = "
WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
SELECT DISTINCT r.relation, x.transactionid::text::int8 FROM locks r JOIN locks x USING (virtualtransaction)
WHERE r.mode = 'RowExclusiveLock' AND x.locktype = 'transactionid' AND x.mode = 'ExclusiveLock'
    AND r.database = (SELECT oid FROM pg_database WHERE datname = current_database())
    AND r.relation IS NOT NULL";

/// The kinds of mark. Their numbers are stored, within hashes.
#[derive(Clone, Copy)]
pub enum Fact {
    Leaf = 1,
    File = 2,
    Attached = 3,
    Key = 4,
    Membership = 5,
    Publication = 6,
    Type = 7,
}

pub fn hash(fact: Fact, oid: u32, detail: impl Into<i64>) -> u64 {
    let bytes = [fact as i64, oid.into(), detail.into()].map(i64::to_le_bytes);
    xxh3_64(bytes.as_flattened())
}

/// The catalog, as of one snapshot.
pub struct Look<'a> {
    pub site: &'a Site,
    pub version: i32,
    pub tables: Tables,
    /// Only those that the stream names.
    pub publications: Publications,
}

/// What surveys remember from one to the next.
#[derive(Default)]
pub struct Memory {
    pub types: Types,
    /// Whether a partition was empty when it was first seen with this attachment and membership.
    emptiness: HashMap<(u32, i64, Option<u32>), bool>,
}

/// Why the stream lacks some of a table's changes, with the fix.
type Lack = (String, String);

impl Look<'_> {
    fn streams_generated(&self) -> bool {
        let planned = self.version >= STREAMS_GENERATED;
        self.publications.changes.as_ref().map_or(planned, |own| own.has_generated)
    }

    /// What a table lacks however it is published.
    pub fn unfit(&self, root: &Table) -> Vec<Lack> {
        let (table, mut lacks) = (root.quoted(), Vec::new());
        for leaf in self.tables.leaves(root) {
            let name = leaf.quoted();
            lacks.extend(if leaf.is_foreign {
                let cause = format!("{name} is a foreign table, whose changes are not logged");
                Some((cause, format!("ALTER TABLE {table} DETACH PARTITION {name}")))
            } else if !leaf.is_logged {
                Some((format!("{name} is unlogged"), format!("ALTER TABLE {name} SET LOGGED")))
            } else {
                let cause = format!("the replica identity of {name} lacks the key of {table}, or has a generated column");
                let lack = (cause, format!("ALTER TABLE {name} REPLICA IDENTITY FULL"));
                let lack = (!logs_key(leaf, root, self.streams_generated())).then_some(lack);
                leaf.refusal(self.version).or(lack)
            });
        }
        lacks
    }

    /// What makes a publication send a table's inserts under the table's own name.
    fn brings_inserts(&self, publication: &Publication, root: &Table) -> Option<u32> {
        let is_named = !root.is_partitioned || publication.is_via_root;
        publication.membership(root).filter(|_| publication.has_inserts && is_named)
    }

    fn is_sent_as_ancestor(&self, root: &Table) -> bool {
        let sends = |own: &Publication| {
            let mut ancestors = self.tables.ancestors(root).into_iter();
            own.is_via_root && ancestors.any(|ancestor| own.membership(ancestor).is_some())
        };
        root.is_partition && self.publications.iter().any(sends)
    }

    /// What makes the publication of changes send a leaf's updates.
    fn brings_updates(&self, root: &Table, leaf: &Table) -> Option<u32> {
        let changes = self.publications.changes.as_ref().filter(|own| own.has_updates)?;
        changes.membership(root).or(changes.membership(leaf))
    }

    /// What the publications lack of a table.
    pub fn unpublished(&self, root: &Table) -> Option<Lack> {
        let (table, [name, _]) = (root.quoted(), names(self.site));
        let alter = format!("ALTER PUBLICATION {}", quote(&name));
        let is_whole = self.publications.iter().any(|own| self.brings_inserts(own, root).is_some())
            && self
                .tables
                .leaves(root)
                .iter()
                .all(|leaf| self.brings_updates(root, leaf).is_some());
        let (cause, fix) = match &self.publications.changes {
            _ if self.is_sent_as_ancestor(root) => {
                ("is published under the name of its root", "mirror that instead".into())
            }
            _ if is_whole => return None,
            Some(own) if self.site.settings.publication.is_empty() && !own.has_updates => (
                "has its updates unpublished for now, as PostgreSQL would refuse those of a busy \
                 table that has lost its replica identity",
                "wait for that table's index build or VACUUM".into(),
            ),
            _ if self.site.settings.publication.is_empty() && root.is_owned => {
                ("is not published yet, as it is locked", "wait for the lock's holder".into())
            }
            _ if self.site.settings.publication.is_empty() => {
                let fix = format!("ALTER TABLE {table} OWNER TO {}", quote(&self.site.server.user));
                ("can be published only by its owner", fix)
            }
            Some(own) if !(own.has_inserts && own.has_updates) => {
                let fix = format!("{alter} SET (publish = '{ALL_CHANGES}')");
                ("has only some kinds of change published", fix)
            }
            Some(own) if root.is_partitioned && !own.is_via_root => {
                let fix = format!("{alter} SET (publish_via_partition_root = true)");
                ("is published under the names of its partitions", fix)
            }
            _ => (
                "is not in the publication, or only with a row filter or a column list",
                format!("{alter} ADD TABLE {}", root.only()),
            ),
        };
        Some((format!("{table} {cause}"), fix))
    }

    /// What a mirror of the table lacks that a query of the table shows.
    pub fn notes(&self, root: &Table) -> Vec<Problem> {
        let (table, selection) = (&root.name, &self.site.selection);
        let unsent =
            root.unsent(self.streams_generated()).filter(|name| !selection.excludes(table, name));
        let mut notes = Vec::from_iter(unsent.map(|name| {
            problem(
                format!("the generated column {} of {table} is left out, as this server does not stream it", quote(name)),
                "compute it downstream, and exclude it to end this note. PostgreSQL 18 streams stored ones",
            )
        }));
        let is_lacking = |own: &&Table| {
            let is_ordinary = self.publications.is_ordinary(own, self.site);
            !own.is_partition
                && !selection.selects(&own.name, is_ordinary)
                && !selection.excepts(&own.name)
        };
        let heirs = root.children.iter().filter_map(|oid| self.tables.all.get(oid));
        let heirs = Vec::from_iter(heirs.filter(is_lacking).map(|heir| heir.name.to_string()));
        if let Some(first) = heirs.first() {
            notes.push(problem(
                format!(
                    "the mirror of {table} lacks the rows of the tables that inherit from it: {}",
                    join(&heirs, ", ", String::clone)
                ),
                format!(
                    "mirror those too, as with --table {}, or name them with --except",
                    shell_word(first)
                ),
            ));
        }
        notes
    }

    /// The shapes of `roots`, in order.
    pub async fn shapes(
        &self,
        session: &mut Session,
        types: &mut Types,
        roots: &[&Table],
    ) -> Result<Vec<Shape>> {
        let oids = Vec::from_iter(roots.iter().map(|root| root.oid));
        let mut attributes = columns::attributes(session, &oids).await?;
        columns::fill(session, &mut attributes).await?;
        types.refresh();
        let (mut shapes, generated) = (Vec::new(), self.streams_generated());
        for root in roots {
            let mut columns = Vec::new();
            for own in attributes
                .remove(&root.oid)
                .unwrap_or_default()
                .iter()
                .filter(|own| !own.is_dropped)
            {
                if root.unsent(generated).all(|name| *name != own.field.name) {
                    columns.push(types.column(session, own).await?);
                }
            }
            let id = |name: &String| {
                columns.iter().find(|own| own.field.name == *name).map(|own| own.field.id)
            };
            let relatives =
                self.tables.ancestors(root).into_iter().chain(self.tables.tree(root).split_off(1));
            shapes.push(Shape {
                id: root.oid.into(),
                name: root.name.clone(),
                key: root.sent_key(generated).iter().filter_map(id).collect(),
                columns,
                relatives: relatives.map(|own| own.oid.into()).collect(),
                is_covered: self.publications.covers_all(),
            });
        }
        Ok(shapes)
    }

    /// Describes `roots`. `next_txid` is that of the snapshot.
    pub async fn describe(
        &self,
        session: &mut Session,
        memory: &mut Memory,
        roots: &[&Table],
        next_txid: u64,
    ) -> Result<Vec<Description>> {
        let shapes = self.shapes(session, &mut memory.types, roots).await?;
        let used = shapes.iter().flat_map(|shape| &shape.columns).map(|own| own.field.type_id);
        let used = Vec::from_iter(BTreeSet::from_iter(used.filter(|oid| *oid >= FIRST_USER_OID)));
        let (mut parts, mut writers) =
            (BTreeMap::<u32, Vec<_>>::new(), BTreeMap::<u32, Vec<_>>::new());
        for row in session.rows(TYPE_PARTS, &[&used]).await? {
            // A label can have been added, used and renamed since the last survey.
            let mark = Mark {
                hash: hash(Fact::Type, get(&row, 1)?, get::<i64>(&row, 2)?),
                if_new: IfNew::Heal,
            };
            parts.entry(get(&row, 0)?).or_default().push(mark);
        }
        for row in session.rows(WRITERS, &[]).await? {
            writers
                .entry(get(&row, 0)?)
                .or_default()
                .push(widen(get::<i64>(&row, 1)? as u32, next_txid));
        }
        self.measure(session, memory, roots).await?;
        let describe = |(shape, root): (Shape, &&Table)| {
            let (leaves, lack) = (
                self.tables.leaves(root),
                self.unfit(root).into_iter().next().or_else(|| self.unpublished(root)),
            );
            let mut marks = self.marks(root, memory);
            marks.extend(
                shape.columns.iter().filter_map(|own| parts.get(&own.field.type_id)).flatten(),
            );
            Description {
                is_ordinary: self.publications.is_ordinary(root, self.site),
                marks,
                coverage: self.coverage(root, &leaves, lack.is_none()),
                unstreamed: lack
                    .map(|(cause, fix)| format!("{cause}, so it is kept by comparison; {fix}")),
                writers: leaves
                    .iter()
                    .filter_map(|leaf| writers.get(&leaf.oid))
                    .flatten()
                    .copied()
                    .collect(),
                rows: leaves.iter().filter_map(|leaf| leaf.rows).reduce(u64::saturating_add),
                notes: self.notes(root),
                shape,
            }
        };
        Ok(shapes.into_iter().zip(roots).map(describe).collect())
    }

    fn emptiness_key(&self, root: &Table, leaf: &Table) -> (u32, i64, Option<u32>) {
        (leaf.oid, leaf.attached.0, self.brings_updates(root, leaf))
    }

    /// Finds out which of the new partitions are empty. A table that is locked counts as not empty.
    async fn measure(
        &self,
        session: &mut Session,
        memory: &mut Memory,
        roots: &[&Table],
    ) -> Result<()> {
        let partitioned = roots.iter().filter(|root| root.is_partitioned);
        let keys = partitioned.flat_map(|root| {
            self.tables.leaves(root).into_iter().map(|leaf| self.emptiness_key(root, leaf))
        });
        let keys = BTreeSet::from_iter(keys);
        memory.emptiness.retain(|key, _| keys.contains(key));
        let new =
            Vec::from_iter(keys.into_iter().filter(|key| !memory.emptiness.contains_key(key)));
        if new.is_empty() {
            return Ok(());
        }
        // A later TRUNCATE or rewrite shows as another file.
        let query =
            "SELECT ARRAY(SELECT oid FROM unnest($1::oid[]) oid WHERE pg_relation_size(oid) = 0)";
        session.execute("SAVEPOINT sizes").await?;
        let empty =
            session.value::<Vec<u32>>(query, &[&Vec::from_iter(new.iter().map(|key| key.0))]).await;
        session.execute("ROLLBACK TO sizes").await?;
        let empty = BTreeSet::from_iter(empty.unwrap_or_default());
        memory.emptiness.extend(new.into_iter().map(|key| (key, empty.contains(&key.0))));
        Ok(())
    }

    fn marks(&self, root: &Table, memory: &Memory) -> Vec<Mark> {
        let mut marks = Vec::new();
        let mut add = |fact, oid, detail: i64, if_new| {
            marks.push(Mark { hash: hash(fact, oid, detail), if_new })
        };
        for leaf in self.tables.leaves(root) {
            let is_first_file = leaf.is_partition && leaf.file == leaf.oid && leaf.has_log();
            let was_empty = is_first_file
                && memory.emptiness.get(&self.emptiness_key(root, leaf)) == Some(&true);
            let mut path = self.tables.ancestors(leaf);
            path.retain(|own| own.is_partition && own.oid != root.oid);
            let was_born = is_first_file
                && leaf.attached.1
                && path.iter().all(|own| own.attached.1 || own.attached.0 < leaf.attached.0);
            let if_new = if was_empty || was_born { IfNew::Harmless } else { IfNew::Heal };
            add(Fact::Leaf, leaf.oid, 0, IfNew::Harmless);
            add(Fact::File, leaf.oid, leaf.file.into(), if_new);
            add(
                Fact::Attached,
                leaf.oid,
                leaf.attached.0 + path.iter().map(|own| own.attached.0).sum::<i64>(),
                if_new,
            );
            if let Some(membership) = self.brings_updates(root, leaf) {
                let is_own = self
                    .publications
                    .changes
                    .as_ref()
                    .is_some_and(|own| own.membership(root).is_none());
                add(
                    Fact::Membership,
                    membership,
                    0,
                    if is_own && was_empty { IfNew::Harmless } else { IfNew::HealAfterWriters },
                );
            }
        }
        add(Fact::Key, root.key_index, 0, IfNew::Heal);
        for own in self.publications.iter() {
            let if_new = if own.has_updates { IfNew::HealAfterWriters } else { IfNew::Harmless };
            add(Fact::Publication, own.oid, own.xmin, if_new);
            // Without partitions, the table has no other mark of this.
            if let Some(membership) = own.membership(root) {
                add(Fact::Membership, membership, 0, if_new);
            }
        }
        marks
    }

    fn coverage(&self, root: &Table, leaves: &[&Table], is_streamed: bool) -> Coverage {
        let publications = &self.publications;
        let is_logged = leaves.iter().all(|leaf| leaf.has_log()) && !self.is_sent_as_ancestor(root);
        // We publish a partitioned table in one way or another, as its partitions change.
        let updates =
            self.brings_updates(root, root).filter(|_| is_streamed && !root.is_partitioned);
        let has_all_kinds =
            publications.changes.as_ref().is_some_and(|own| own.has_inserts && own.has_updates);
        let edition = publications.iter().map(|own| hash(Fact::Publication, own.oid, own.xmin));
        Coverage {
            edition: edition.filter(|_| has_all_kinds).fold(0, u64::wrapping_add),
            other_terms: xxh3_64(
                String::from_iter(publications.iter().map(|own| &*own.other_terms)).as_bytes(),
            ),
            inserts: publications
                .iter()
                .filter(|_| is_logged)
                .filter_map(|own| self.brings_inserts(own, root))
                .map(u64::from)
                .collect(),
            updates: updates.unwrap_or_default().into(),
            identity: hash(Fact::Key, root.key_index, root.xmin),
        }
    }
}
