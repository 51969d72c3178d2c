//! Detects whether a sync would feed itself through any chain of this cluster's jobs. Jobs of other
//! clusters cannot be seen from here.

use sillage_connector::{OtherJob, Patterns, RemoteTables};
use sillage_proto::{
    name,
    v1::{Job, job::Kind},
};

/// The [`RemoteTables::identity`] of a database of a Sillage cluster.
pub fn cluster_identity(cluster: &str, database: &str) -> String {
    format!("sillage:{cluster}:{}", name::fold(name::database_or_default(database)))
}

/// Tables of one database.
struct TableSet {
    identity: String,
    listed: Vec<String>,
    /// If it also has all other tables, later ones too, the exceptions.
    all_but: Option<Patterns>,
}

impl TableSet {
    fn has(&self, table: &str) -> bool {
        let is_meant = |except: &Patterns| !table.parse().is_ok_and(|name| except.matches(&name));
        self.listed.iter().any(|own| name::matches(own, table))
            || self.all_but.as_ref().is_some_and(is_meant)
    }

    fn overlaps(&self, other: &TableSet) -> bool {
        self.identity == other.identity
            && ((self.all_but.is_some() && other.all_but.is_some())
                || self.listed.iter().any(|table| other.has(table))
                || other.listed.iter().any(|table| self.has(table)))
    }
}

/// What a job reads, and what it writes.
fn flow(cluster: &str, job: &Job, remote: &RemoteTables) -> (TableSet, TableSet) {
    let identity = cluster_identity(cluster, &job.database);
    let mut there = TableSet {
        identity: remote.identity.clone(),
        listed: remote.tables.clone(),
        all_but: None,
    };
    match &job.kind {
        Some(Kind::Sync(sync)) => {
            let listed = sync.tables.iter().map(|rules| rules.table.clone()).collect();
            let all_but = sync.all.then(|| Patterns::new(&sync.except));
            (TableSet { identity, listed, all_but }, there)
        }
        kind => {
            if let Some(Kind::Source(source)) = kind {
                there.all_but = source.all.then(|| Patterns::new(&source.except));
            }
            (there, TableSet { identity, listed: Vec::new(), all_but: Some(Patterns::new(&[])) })
        }
    }
}

/// The job through which the writes of `job` would return to the tables that it reads. `relatives`
/// are the tables that share rows with those that it writes, such as partitions.
pub fn closing_job<'a>(
    cluster: &str,
    job: &Job,
    remote: &RemoteTables,
    relatives: Vec<String>,
    others: &'a [OtherJob],
) -> Option<&'a Job> {
    let (read, mut written) = flow(cluster, job, remote);
    // A source lists the relatives that it had when it was added, so a later partition is found
    // only from this side. Two tables that merely have a relative in common share no rows.
    for other in others.iter().filter(|other| other.remote.identity == remote.identity) {
        if let Some(Kind::Source(source)) = &other.job.kind {
            let mirrored = TableSet {
                identity: remote.identity.clone(),
                listed: source.tables.iter().map(|own| own.table.clone()).collect(),
                all_but: source.all.then(|| Patterns::new(&source.except)),
            };
            written.listed.extend(relatives.iter().filter(|own| mirrored.has(own)).cloned());
        }
    }
    let (mut reached, mut seen) = (vec![written], Vec::new());
    while let Some(tables) = reached.pop() {
        for other in others {
            let (reads, mut written) = flow(cluster, &other.job, &other.remote);
            if !tables.overlaps(&reads) {
                continue;
            }
            let is_known =
                |table: &String| reads.listed.iter().any(|own| name::matches(own, table));
            let is_source = matches!(other.job.kind, Some(Kind::Source(_)));
            if is_source && tables.all_but.is_none() && !tables.listed.iter().any(is_known) {
                // A table that a source has yet to find will get a mirror of its own name.
                (written.listed, written.all_but) = (tables.listed.clone(), None);
            }
            if written.overlaps(&read) {
                return Some(&other.job);
            }
            let step = (&other.job, written.listed.clone());
            if !seen.contains(&step) {
                seen.push(step);
                reached.push(written);
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use sillage_proto::v1::{SourceSettings, SyncSettings, SyncTable};

    use super::*;

    fn job(name: &str, database: &str, kind: Kind, other: &str, table: &str) -> OtherJob {
        let (name, database) = (name.into(), database.into());
        let remote = RemoteTables { identity: other.into(), tables: vec![table.into()] };
        OtherJob { job: Job { name, database, kind: Some(kind), connection: None }, remote }
    }

    #[test]
    fn a_loop_is_found_through_any_chain_and_only_through_shared_tables() {
        let tables = vec![SyncTable { table: "public.t".into(), ..Default::default() }];
        let sync = || Kind::Sync(SyncSettings { tables: tables.clone(), ..Default::default() });
        let others = [
            job("in", "a", Kind::Source(SourceSettings::default()), "postgres:1:shop", "public.t"),
            job("on", "a", sync(), &cluster_identity("c", "B"), "public.t"),
        ];
        for (database, table, expected) in
            [("a", "public.t", Some("in")), ("b", "public.t", Some("on")), ("a", "copy.t", None)]
        {
            let OtherJob { job, remote } = job("new", database, sync(), "postgres:1:shop", table);
            assert_eq!(
                closing_job("c", &job, &remote, Vec::new(), &others).map(|job| &*job.name),
                expected
            );
        }
    }

    #[test]
    fn a_table_that_a_source_will_find_closes_a_loop_only_if_the_sync_would_too() {
        let source = Kind::Source(SourceSettings { all: true, ..Default::default() });
        let others = [job("in", "a", source, "postgres:1:shop", "public.t")];
        for (except, is_loop) in [("audit.*", true), ("copy.*", false)] {
            let sync =
                SyncSettings { all: true, except: vec![except.into()], ..Default::default() };
            let OtherJob { job, remote } =
                job("new", "a", Kind::Sync(sync), "postgres:1:shop", "copy.t");
            assert_eq!(closing_job("c", &job, &remote, Vec::new(), &others).is_some(), is_loop);
        }
    }
}
