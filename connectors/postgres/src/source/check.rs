//! What a source's check asks of PostgreSQL: its settings, the user's rights, and each table's fitness.

use std::collections::BTreeMap;

use async_trait::async_trait;
use sillage_connector::{RemoteTables, fatal, problem};
use sillage_proto::{
    Result, excerpt,
    name::{TableName, quote},
    v1::{JobReport, job_report::Problem},
};
use sillage_source::Examination;

use super::{
    catalog::{
        columns::Types,
        tables::{Table, Tables},
    },
    describe::Look,
    estimate::estimate,
    publication::Publications,
    session::{Session, Site},
    walsender::Walsender,
};
use crate::connection::get;

const OLDEST_VERSION: i32 = 140_000;

const SERVER: &str = "
SELECT current_setting('wal_level'), has_database_privilege(current_database(), 'CREATE'),
    current_setting('max_replication_slots')::int8,
    (SELECT count(*) FROM pg_replication_slots WHERE slot_name::text <> $1),
    current_setting('max_slot_wal_keep_size') = '-1', current_setting('max_wal_senders')::int8";

const RIGHTS: &str = "
SELECT oid, pg_get_userbyid(relowner)::text, has_table_privilege(oid, 'SELECT'),
    has_schema_privilege(relnamespace, 'USAGE'), row_security_active(oid)
FROM pg_class WHERE oid = ANY($1)";

pub struct Examiner {
    site: Site,
    session: Session,
}

impl Examiner {
    pub async fn connect(site: Site) -> Result<Examiner> {
        let session = Session::connect(&site, "").await?;
        if session.version < OLDEST_VERSION {
            return Err(fatal("the server is older than PostgreSQL 14; upgrade it"));
        }
        Ok(Examiner { site, session })
    }
}

async fn look<'a>(session: &mut Session, site: &'a Site) -> Result<Look<'a>> {
    let (tables, publications) =
        (Tables::read(session).await?, Publications::read(session, site).await?);
    Ok(Look { site, version: session.version, tables, publications })
}

/// What our user lacks to publish a table and to read it. `row` is of [`RIGHTS`].
fn rights(look: &Look, root: &Table, row: &tokio_postgres::Row) -> Result<Vec<Problem>> {
    let (table, user, mut problems) = (root.quoted(), quote(&look.site.server.user), Vec::new());
    let mut add = |cause, fix| problems.push(problem(cause, fix));
    if !look.site.settings.publication.is_empty() {
        look.unpublished(root).into_iter().for_each(|(cause, fix)| add(cause, fix + ";"));
    } else if !root.is_owned && look.unpublished(root).is_some() {
        let owner = quote(get(row, 1)?);
        add(
            format!("only the owner of {table} can publish it"),
            format!(
                "ALTER TABLE {table} OWNER TO {user}; or: GRANT {owner} TO {user}; or have its owner make a publication, and give --publication"
            ),
        );
    }
    if !get::<bool>(row, 2)? {
        add(format!("{user} cannot read {table}"), format!("GRANT SELECT ON {table} TO {user};"));
    }
    if !get::<bool>(row, 3)? {
        let fix = format!("GRANT USAGE ON SCHEMA {} TO {user};", quote(&root.name.schema));
        add(format!("{user} cannot use the schema of {table}"), fix);
    }
    if get(row, 4)? {
        add(format!("row security hides rows of {table}"), format!("ALTER ROLE {user} BYPASSRLS;"));
    }
    Ok(problems)
}

#[async_trait]
impl sillage_source::Examiner for Examiner {
    fn default_schema(&self) -> &str {
        "public"
    }

    async fn server(&mut self, report: &mut JobReport) -> Result<()> {
        let (site, row) = (&self.site, self.session.row(SERVER, &[&self.site.name]).await?);
        let (user, database) = (quote(&site.server.user), quote(&site.server.database));
        let restart = |change: String| format!("ALTER SYSTEM SET {change}; and restart PostgreSQL");
        let mut refuse = |cause: String, fix: String| report.problems.push(problem(cause, fix));
        let level: &str = get(&row, 0)?;
        if level != "logical" {
            refuse(format!("wal_level is {level}"), restart("wal_level = logical".into()));
        }
        match &*site.settings.publication {
            "" if !get::<bool>(&row, 1)? => refuse(
                format!("{user} cannot create a publication"),
                format!("GRANT CREATE ON DATABASE {database} TO {user}; or give --publication"),
            ),
            "" => {}
            name if Publications::read(&mut self.session, site).await?.changes.is_none() => refuse(
                format!("there is no publication {}", excerpt(name)),
                format!(
                    "CREATE PUBLICATION {} FOR TABLE ... WITH (publish_via_partition_root = true);",
                    quote(name)
                ),
            ),
            _ => {}
        }
        let (slots, used, senders): (i64, i64, i64) = (get(&row, 2)?, get(&row, 3)?, get(&row, 5)?);
        if slots <= used {
            refuse(
                "no replication slot is free".into(),
                restart(format!("max_replication_slots = {}", used + 4)),
            );
        }
        // Hosted services grant replication in ways of their own, so it is simply tried.
        if let Err(error) = Walsender::connect(&site.server).await {
            let fix = match error.sqlstate() {
                "42501" => format!("ALTER ROLE {user} REPLICATION;"),
                "53300" => restart(format!("max_wal_senders = {}", senders + 4)),
                _ => "give the URL of the server itself, not of a pooler, and check pg_hba.conf"
                    .into(),
            };
            refuse(format!("{user} cannot open a replication connection: {error}"), fix);
        }
        if get(&row, 4)? {
            report.warnings.push(problem(
                "nothing limits the WAL that PostgreSQL keeps while the source is paused or stopped",
                "ALTER SYSTEM SET max_slot_wal_keep_size = '50GB'; SELECT pg_reload_conf();",
            ));
        }
        Ok(())
    }

    async fn tables(&mut self) -> Result<Vec<(TableName, u64, bool)>> {
        let look = look(&mut self.session, &self.site).await?;
        let listed = |own: &Table| {
            (own.name.clone(), own.oid.into(), look.publications.is_ordinary(own, look.site))
        };
        let mut tables =
            Vec::from_iter(look.tables.all.values().filter(|own| !own.is_foreign).map(listed));
        tables.sort_by_cached_key(|(name, ..)| name.to_string());
        Ok(tables)
    }

    async fn examine(
        &mut self,
        settings: &sillage_proto::v1::SourceSettings,
        tables: Vec<u64>,
    ) -> Result<Vec<Examination>> {
        self.site.selection = sillage_source::Selection::new(settings);
        let (session, oids) =
            (&mut self.session, Vec::from_iter(tables.iter().map(|&id| id as u32)));
        let look = look(session, &self.site).await?;
        let roots = Vec::from_iter(oids.iter().filter_map(|oid| look.tables.all.get(oid)));
        let rows = session.rows(RIGHTS, &[&oids]).await?;
        let rows =
            rows.iter().map(|row| Ok((get(row, 0)?, row))).collect::<Result<BTreeMap<u32, _>>>()?;
        let (shapes, mut examined) =
            (look.shapes(session, &mut Types::default(), &roots).await?, Vec::new());
        for (root, shape) in roots.into_iter().zip(shapes) {
            let Some(row) = rows.get(&root.oid) else { continue };
            let unfit = look.unfit(root).into_iter().map(|(cause, fix)| problem(cause, fix + ";"));
            let mut problems = Vec::from_iter(rights(&look, root, row)?.into_iter().chain(unfit));
            let mut above = look
                .tables
                .ancestors(root)
                .into_iter()
                .filter(|own| root.is_partition && oids.contains(&own.oid));
            problems.extend(above.next().map(|own| {
                problem(
                    format!("{} is a partition of {}", root.name, own.name),
                    "name only one of them",
                )
            }));
            let (rows, bytes) = estimate(session, &look, root, &shape).await?;
            let sent = shape.columns.iter().map(|own| own.field.name.clone());
            let columns = sent.chain(root.generated.iter().map(|(name, _)| name.clone())).collect();
            examined.push(Examination {
                shape,
                columns,
                problems,
                warnings: look.notes(root),
                rows,
                bytes,
            });
        }
        Ok(examined)
    }

    async fn remote(&mut self, tables: &[TableName]) -> Result<RemoteTables> {
        let sql = &self.session.sql;
        Ok(RemoteTables { identity: sql.identity().await?, tables: sql.relatives(tables).await? })
    }
}
