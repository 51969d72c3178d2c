//! Whether a sync would feed itself, through any chain of this cluster's jobs. Jobs of other
//! clusters cannot be seen from here.

use sillage_connector::{End, Neighbour};
use sillage_proto::{
    name,
    v1::{Job, SourceTable, job::Kind},
};

/// The identity of a database of a Sillage cluster.
pub fn identity(cluster: &str, database: &str) -> String {
    format!("sillage:{cluster}:{}", name::fold(name::database_or_default(database)))
}

/// Tables of one database. `None` stands for any of them.
type Place = (String, Option<Vec<String>>);

fn overlap(a: &Place, b: &Place) -> bool {
    let share = |(a, b): (&Vec<String>, &Vec<String>)| {
        a.iter().any(|table| b.iter().any(|other| name::matches(table, other)))
    };
    a.0 == b.0 && a.1.as_ref().zip(b.1.as_ref()).is_none_or(share)
}

/// What a job reads, and what it writes.
fn flow(cluster: &str, job: &Job, end: &End) -> (Place, Place) {
    let (here, there) =
        (identity(cluster, &job.database), (end.identity.clone(), Some(end.tables.clone())));
    match &job.kind {
        Some(Kind::Sync(sync)) => {
            ((here, Some(sync.tables.iter().map(|rules| rules.table.clone()).collect())), there)
        }
        _ => (there, (here, None)),
    }
}

/// The job through which what this one writes would come back to it. `relatives` are the tables
/// that share rows with those that it writes, as partitions do.
pub fn closer<'a>(
    cluster: &str,
    job: &Job,
    (end, relatives): (&End, Vec<String>),
    others: &'a [Neighbour],
) -> Option<&'a Job> {
    let (read, mut written) = flow(cluster, job, end);
    // A source's end has the relatives that it had when it was added, so a later partition is found
    // only from this side. Two tables that merely have a relative in common share no rows.
    let is_relative = |own: &SourceTable| relatives.iter().any(|r| name::matches(r, &own.table));
    for other in others.iter().filter(|other| other.end.identity == end.identity) {
        if let (Some(Kind::Source(source)), Some(tables)) = (&other.job.kind, &mut written.1) {
            let shared = source.tables.iter().filter(|own| is_relative(own));
            tables.extend(shared.map(|own| own.table.clone()));
        }
    }
    let (mut reached, mut left) = (vec![written], Vec::from_iter(others));
    while let Some(place) = reached.pop() {
        let reads_it =
            |other: &mut &Neighbour| overlap(&place, &flow(cluster, &other.job, &other.end).0);
        for other in left.extract_if(.., reads_it) {
            let written = flow(cluster, &other.job, &other.end).1;
            if overlap(&written, &read) {
                return Some(&other.job);
            }
            reached.push(written);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use sillage_proto::v1::{SourceSettings, SyncSettings, SyncTable};

    use super::*;

    fn job(name: &str, database: &str, kind: Kind, other: &str, table: &str) -> Neighbour {
        let (name, database) = (name.into(), database.into());
        let end = End { identity: other.into(), tables: vec![table.into()] };
        Neighbour { job: Job { name, database, kind: Some(kind), connection: None }, end }
    }

    #[test]
    fn a_loop_is_found_through_any_chain_and_only_through_shared_tables() {
        let tables = vec![SyncTable { table: "public.t".into(), ..Default::default() }];
        let sync = || Kind::Sync(SyncSettings { tables: tables.clone(), ..Default::default() });
        let others = [
            job("in", "a", Kind::Source(SourceSettings::default()), "postgres:1:shop", "public.t"),
            job("on", "a", sync(), &identity("c", "B"), "public.t"),
        ];
        for (database, table, expected) in
            [("a", "public.t", Some("in")), ("b", "public.t", Some("on")), ("a", "copy.t", None)]
        {
            let Neighbour { job, end } = job("new", database, sync(), "postgres:1:shop", table);
            assert_eq!(
                closer("c", &job, (&end, Vec::new()), &others).map(|job| &*job.name),
                expected
            );
        }
    }
}
