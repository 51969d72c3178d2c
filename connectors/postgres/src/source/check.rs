//! Finds everything that would keep a source from running, each with its fix, and changes nothing.
//! Above all, a table is never published if PostgreSQL would then refuse the application's updates
//! of it.

use std::collections::HashSet;

use sillage_connector::{CheckOutcome, JobContext, RemoteTables, fatal, problem, problem_from};
use sillage_proto::{
    Reason, Result, excerpt, limits,
    name::{self, TableName, fold, quote},
    v1::{JobReport, SourceSettings, SourceTable, Table, job, job_report::Problem},
};

use super::{
    catalog::{Catalog, CatalogEntry, STREAMS_GENERATED},
    estimate::estimate,
    replication::Walsender,
    run::{self, JobTable},
};
use crate::connection::{Server, get};

const OLDEST_VERSION: i32 = 140_000;
const RESERVED_SCHEMAS: [&str; 2] = ["cdc", "sys"];

const SERVER: &str = "
SELECT current_setting('wal_level'), pg_is_in_recovery(),
    has_database_privilege(current_database(), 'CREATE'),
    current_setting('max_replication_slots')::int8,
    (SELECT count(*) FROM pg_replication_slots
        WHERE NOT starts_with(slot_name::text, $1) OR $1 = 'sillage_'),
    current_setting('max_slot_wal_keep_size') = '-1', current_setting('max_wal_senders')::int8";

/// All user tables. The last column says whether `all` includes the table.
const TABLES: &str = "
SELECT c.oid, nspname::text, relname::text, relpersistence = 'p' AND NOT relispartition
    AND NOT EXISTS (SELECT FROM pg_depend
        WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p') AND nspname !~ '^pg_' AND nspname <> 'information_schema' ORDER BY 2, 3";

const RIGHTS: &str = "
SELECT pg_has_role(relowner, 'USAGE'), pg_get_userbyid(relowner)::text, has_table_privilege(oid, 'SELECT'),
    has_schema_privilege(relnamespace, 'USAGE'), row_security_active(oid), relpersistence = 'p'
FROM pg_class WHERE oid = $1";

/// Stops a running source at the first of `problems`, if there is any.
pub fn stop_at_first(problems: &[Problem]) -> Result<()> {
    let Some(Problem { cause, fix }) = problems.first() else { return Ok(()) };
    Err(fatal(format!("{cause}; mend that, and resume: {fix}")))
}

/// What would make PostgreSQL refuse updates of the table once it is published, or stream too
/// little of them.
pub fn unpublishable(entry: &CatalogEntry, version: i32) -> Vec<Problem> {
    let (mut problems, table) = (Vec::new(), &entry.name);
    for leaf in entry.leaves_without(&entry.key) {
        let name = &leaf.name;
        if leaf.is_foreign {
            let cause = format!("{name} is a foreign table, whose changes are not logged");
            problems.push(problem(cause, format!("ALTER TABLE {table} DETACH PARTITION {name};")));
            continue;
        }
        let cause = match entry.key.is_empty() {
            true => format!(
                "{name} has no key, or only a deferrable one, so its updates and deletes \
                 fail while it is published"
            ),
            false => format!("the replica identity of {name} lacks the key of {table}"),
        };
        problems.push(problem(cause, format!("ALTER TABLE {name} REPLICA IDENTITY FULL;")));
    }
    let needs_all = version >= STREAMS_GENERATED
        && (entry.key.is_empty() || entry.leaves.iter().any(|leaf| leaf.is_full));
    for own in entry.attributes.iter().filter(|own| !own.is_sent && !own.is_dropped) {
        let column = quote(&own.field.name);
        if entry.key.contains(&own.field.attnum) {
            problems.push(problem(
                format!(
                    "the key of {table} has the generated column {column}, which this server \
                     does not stream"
                ),
                format!("ALTER TABLE {table} ALTER {column} DROP EXPRESSION;"),
            ));
        } else if needs_all {
            problems.push(problem(
                format!(
                    "{table} has the virtual column {column}, so under FULL replica identity its \
                     updates fail while it is published"
                ),
                format!(
                    "give it a primary key, and then: ALTER TABLE {table} REPLICA IDENTITY DEFAULT;"
                ),
            ));
        }
    }
    problems
}

/// The problems of [`unpublishable`], and those that keep the table's columns from being mirrored.
pub fn unfit(entry: &CatalogEntry, excluded: &[String], version: i32) -> Vec<Problem> {
    let mut problems = unpublishable(entry, version);
    let (table, mut names) = (&entry.name, HashSet::new());
    for field in entry.sent().into_iter().map(|own| own.field) {
        let column = quote(&field.name);
        if excluded.contains(&field.name) {
            if entry.key.contains(&field.attnum) {
                let cause = format!("the column {column} of {table} is part of its key");
                problems.push(problem(cause, "do not exclude it"));
            }
        } else if !names.insert(fold(&field.name)) || field.name.starts_with("__$") {
            problems.push(problem(
                format!(
                    "the column {column} of {table} differs from another only in case, or starts \
                     with __$"
                ),
                format!("exclude it, or: ALTER TABLE {table} RENAME {column} TO ...;"),
            ));
        }
    }
    if !(1..=limits::COLUMNS).contains(&names.len()) {
        let cause =
            format!("{table} has {} columns to mirror, and a mirror has 1 to 1,024", names.len());
        problems.push(problem(cause, "exclude other columns, or leave the table out"));
    }
    problems
}

pub async fn check(context: &JobContext) -> Result<CheckOutcome> {
    let (server, wanted) = (Server::new(&context.address)?, run::job_tables(&context.job)?);
    let ours = match context.client.list_tables().await {
        Err(error) if error.reason == Reason::UnknownDatabase => Vec::new(),
        tables => tables?,
    };
    let mut outcome = CheckOutcome { job: context.job.clone(), ..CheckOutcome::default() };
    let look = async {
        let catalog = Catalog::connect(&server, context).await?;
        let mut check =
            Check { context, server: &server, catalog, ours, report: &mut outcome.report };
        if check.catalog.version < OLDEST_VERSION {
            check.refuse("the server is older than PostgreSQL 14", "upgrade it");
            return Ok(());
        }
        check.server().await?;
        let tables = check.tables(wanted).await?;
        let mut names = Vec::from_iter(tables.iter().map(|table| table.table.clone()));
        let parsed = names.iter().map(|name| name.parse()).collect::<Result<Vec<_>>>()?;
        names.extend(check.catalog.sql.relatives(&parsed).await?);
        outcome.remote =
            RemoteTables { identity: check.catalog.sql.identity().await?, tables: names };
        outcome.job.kind = Some(job::Kind::Source(SourceSettings { tables, all: false }));
        Ok::<_, sillage_proto::Error>(())
    };
    if let Err(error) = look.await {
        let fix = "check the URL, the password and pg_hba.conf";
        outcome.report.problems.push(problem_from(&error.message, fix));
    }
    Ok(outcome)
}

struct Check<'a> {
    context: &'a JobContext,
    server: &'a Server,
    catalog: Catalog,
    /// The tables of the database that the mirrors go into.
    ours: Vec<Table>,
    report: &'a mut JobReport,
}

impl Check<'_> {
    fn refuse(&mut self, cause: impl Into<String>, fix: impl Into<String>) {
        self.report.problems.push(problem(cause, fix));
    }

    fn warn(&mut self, cause: impl Into<String>, fix: impl Into<String>) {
        self.report.warnings.push(problem(cause, fix));
    }

    fn is_mirrored(&self, name: &TableName) -> bool {
        let is_own = |table: &Table| name::matches(&table.source, &self.context.job.name);
        self.ours.iter().any(|table| is_own(table) && table.full_name() == *name)
    }

    /// The problem if one of our tables already has the name that a mirror needs.
    fn in_the_way(&self, table: &str) -> Option<Problem> {
        let other =
            self.ours.iter().find(|own| name::matches(&own.full_name().to_string(), table))?;
        let (name, database) = (other.full_name(), &self.context.job.database);
        if !other.source.is_empty() {
            let cause = format!("{name} is a mirror of the source {} already", other.source);
            return Some(problem(cause, "leave it out, or mirror it into another database"));
        }
        Some(problem(
            format!(
                "the table {name} of database {database} is in the way, as the mirror that a \
                 dropped source has left would be"
            ),
            format!(
                "if its rows can go: sillage --database {database} sql -c 'DROP TABLE {}.{}'",
                quote(&name.schema),
                quote(&name.table)
            ),
        ))
    }

    async fn server(&mut self) -> Result<()> {
        let row = self.catalog.row(SERVER, &[&self.catalog.own_name]).await?;
        let (user, database) = (quote(&self.server.user), quote(&self.server.database));
        let restart = |change: String| format!("ALTER SYSTEM SET {change}; and restart PostgreSQL");
        let level: &str = get(&row, 0)?;
        if level != "logical" {
            self.refuse(format!("wal_level is {level}"), restart("wal_level = logical".into()));
        }
        if get(&row, 1)? {
            self.refuse("the server is a standby", "give the URL of its primary");
        }
        if !get::<bool>(&row, 2)? {
            let fix = format!("GRANT CREATE ON DATABASE {database} TO {user};");
            self.refuse(format!("{user} cannot create a publication"), fix);
        }
        let (slots, used, senders): (i64, i64, i64) = (get(&row, 3)?, get(&row, 4)?, get(&row, 6)?);
        let more_slots = restart(format!("max_replication_slots = {}", used + 4));
        let more_senders = restart(format!("max_wal_senders = {}", senders + 4));
        match slots - used {
            ..=0 => self.refuse("no replication slot is free", more_slots),
            1 => self
                .warn("no second replication slot is free, to verify or to add tables", more_slots),
            _ => {}
        }
        if get(&row, 5)? {
            self.warn(
                "nothing limits the WAL that PostgreSQL keeps while the source is paused or \
                 stopped",
                "ALTER SYSTEM SET max_slot_wal_keep_size = '50GB'; SELECT pg_reload_conf();",
            );
        }
        // Hosted services grant replication in ways of their own, so it is simply tried.
        if let Err(error) = Walsender::connect(self.server).await {
            let fix = match error.sqlstate() {
                "42501" => format!("ALTER ROLE {user} REPLICATION;"),
                "53300" => more_senders,
                _ => "give the URL of the server itself, not of a pooler, and check pg_hba.conf"
                    .into(),
            };
            self.refuse(format!("{user} cannot open a replication connection: {error}"), fix);
        }
        Ok(())
    }

    /// The tables that the job means, under their exact names, each with its OID if it exists.
    async fn resolve(&mut self, wanted: Vec<JobTable>) -> Result<Vec<(JobTable, Option<u32>)>> {
        let mut known = Vec::new();
        for row in self.catalog.rows(TABLES, &[]).await? {
            let name = TableName::new(get::<&str>(&row, 1)?, get::<&str>(&row, 2)?);
            known.push((name.to_string(), name, get::<u32>(&row, 0)?, get::<bool>(&row, 3)?));
        }
        let mut tables = Vec::<(JobTable, Option<u32>)>::new();
        for JobTable { name, excluded } in wanted {
            let found = name::position(known.iter().map(|table| &*table.0), &name.to_string());
            let (name, oid) =
                found.map_or((name, None), |n| (known[n].1.clone(), Some(known[n].2)));
            match tables.iter_mut().find(|(other, _)| other.name == name) {
                Some((other, _)) => other.excluded.extend(excluded),
                None => tables.push((JobTable { name, excluded }, oid)),
            }
        }
        if matches!(&self.context.job.kind, Some(job::Kind::Source(source)) if source.all) {
            for (_, name, oid, is_meant) in known {
                if is_meant && tables.iter().all(|(_, other)| *other != Some(oid)) {
                    tables.push((JobTable { name, excluded: Vec::new() }, Some(oid)));
                }
            }
        }
        Ok(tables)
    }

    async fn tables(&mut self, wanted: Vec<JobTable>) -> Result<Vec<SourceTable>> {
        let tables = self.resolve(wanted).await?;
        if tables.is_empty() {
            self.refuse("there is no table to mirror", "name one, or check the URL's database");
        }
        let oids = Vec::from_iter(tables.iter().filter_map(|(_, oid)| *oid));
        let entries = self.catalog.entries(&oids).await?;
        let (mut stored, mut names) = (Vec::new(), HashSet::new());
        for (mut wanted, oid) in tables {
            let (table, is_mirrored) = (wanted.name.to_string(), self.is_mirrored(&wanted.name));
            if !names.insert(fold(&table)) {
                let cause = format!("another table has the name {table}, apart from case");
                self.refuse(cause, "leave one of them out");
            } else if !is_mirrored {
                self.report.problems.extend(self.in_the_way(&table));
            }
            if RESERVED_SCHEMAS.contains(&&*fold(&wanted.name.schema)) {
                let cause = format!("the schema of {table} has a name that is reserved here");
                self.refuse(cause, "leave it out");
            }
            match oid.and_then(|oid| entries.get(&oid)) {
                Some(entry) => {
                    let first = entry.leaves.first();
                    let has_it = |other: &&CatalogEntry| {
                        other.oid != entry.oid
                            && other.leaves.len() >= entry.leaves.len()
                            && other.is_partitioned
                            && first.is_some_and(|leaf| other.files().contains(&leaf.file))
                    };
                    if let Some(root) = entries.values().find(has_it) {
                        let cause = format!("{table} is a partition of {}", root.name);
                        self.refuse(cause, "name only one of them");
                    }
                    self.columns(&mut wanted, entry);
                    self.rights(&wanted.name, entry).await?;
                    let size = estimate(&self.catalog, entry, &wanted.excluded).await?;
                    let add = |sum: Option<u64>, more| Some(sum.unwrap_or(0).saturating_add(more));
                    self.report.bytes = add(self.report.bytes, size.bytes);
                    self.report.rows = add(self.report.rows, size.rows);
                    self.report.tables.push(table.clone());
                }
                None if is_mirrored => self.warn(
                    format!("no table has the name {table} any more"),
                    "nothing, if it was renamed or dropped on purpose",
                ),
                None => self.refuse(
                    format!("there is no table {table}"),
                    "check the name; a view cannot be mirrored",
                ),
            }
            stored.push(SourceTable { table, excluded_columns: wanted.excluded });
        }
        Ok(stored)
    }

    fn columns(&mut self, wanted: &mut JobTable, entry: &CatalogEntry) {
        let table = &wanted.name;
        let columns = entry.attributes.iter().filter(|own| !own.is_dropped);
        let names = Vec::from_iter(columns.clone().map(|own| &*own.field.name));
        for excluded in &mut wanted.excluded {
            match name::position(names.iter().copied(), excluded) {
                Some(index) => *excluded = names[index].into(),
                // It may have been renamed or dropped since.
                None if self.is_mirrored(table) => {}
                None => self.refuse(
                    format!("{table} has no column {} to exclude", excerpt(excluded)),
                    "check the name",
                ),
            }
        }
        for own in columns.filter(|own| !own.is_sent && !wanted.excluded.contains(&own.field.name))
        {
            self.warn(
                format!(
                    "the generated column {} of {table} is left out, as this server does not \
                     stream it",
                    quote(&own.field.name)
                ),
                "compute it downstream; PostgreSQL 18 streams stored ones",
            );
        }
        if entry.key.is_empty() && entry.is_partitioned {
            self.warn(
                format!(
                    "{table} has no key, so updates of a later partition fail until it has FULL \
                     replica identity"
                ),
                "set that in the transaction that creates the partition",
            );
        }
        self.report.problems.extend(unfit(entry, &wanted.excluded, self.catalog.version));
    }

    async fn rights(&mut self, name: &TableName, entry: &CatalogEntry) -> Result<()> {
        let row = self.catalog.row(RIGHTS, &[&entry.oid]).await?;
        let (table, user, owner) = (&entry.name, quote(&self.server.user), quote(get(&row, 1)?));
        if !get::<bool>(&row, 0)? && entry.membership == 0 {
            let fix = format!("ALTER TABLE {table} OWNER TO {user}; or: GRANT {owner} TO {user};");
            self.refuse(format!("only the owner of {table} can publish it"), fix);
        }
        if !get::<bool>(&row, 2)? {
            let fix = format!("GRANT SELECT ON {table} TO {user};");
            self.refuse(format!("{user} cannot read {table}"), fix);
        }
        if !get::<bool>(&row, 3)? {
            let fix = format!("GRANT USAGE ON SCHEMA {} TO {user};", quote(&name.schema));
            self.refuse(format!("{user} cannot use the schema of {table}"), fix);
        }
        if get(&row, 4)? {
            let fix = format!("ALTER ROLE {user} BYPASSRLS;");
            self.refuse(format!("row security hides rows of {table}"), fix);
        }
        if !get::<bool>(&row, 5)? {
            self.refuse(format!("{table} is unlogged"), format!("ALTER TABLE {table} SET LOGGED;"));
        }
        Ok(())
    }
}
