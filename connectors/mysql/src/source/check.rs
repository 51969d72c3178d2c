//! What a check asks of MySQL: its settings, the user's privileges, and its tables.

use std::collections::BTreeSet;

use async_trait::async_trait;
use sillage_connector::{JobContext, RemoteTables, problem, problem_from};
use sillage_proto::{
    Result, excerpt,
    name::{TableName, shell_word},
    v1::{JobReport, SourceSettings, job_report::Problem},
};
use sillage_source::{Examination, Selection, settings_of};

use super::{
    resume,
    schema::{
        Schema,
        catalog::{self, Shown},
        shape::shape,
        table::Table,
    },
    server::Server,
    survey::{Scope, estimate},
};
use crate::connection::{self, Wire, code, qualified, quote, string};

/// The user lacks a global privilege.
const DENIED: [u16; 2] = [1045, 1227];
const HOUR_SECONDS: u64 = 3600;

pub struct Examiner {
    server: Server,
    wire: Wire,
    databases: Vec<String>,
    has_publication: bool,
    /// The user, as `GRANT` takes it.
    user: String,
    /// Each table by name alone, until it is examined.
    schema: Schema,
}

impl Examiner {
    pub async fn connect(server: Server, context: &JobContext) -> Result<Examiner> {
        let mut wire = server.connect().await?;
        let [user] = wire.values("SELECT CURRENT_USER()").await?;
        let (name, host) = user.rsplit_once('@').unwrap_or((&user, "%"));
        let (user, mut settings) =
            (format!("{}@{}", string(name), string(host)), settings_of(&context.job)?.clone());
        // A name with no database is of the URL's.
        settings.tables.retain(|own| format!("_.{}", own.table).parse::<TableName>().is_err());
        let schema = Schema::recall(&Default::default(), server.casing())?;
        let databases = Scope::new(&server.endpoint.database, &settings).databases;
        let databases = databases.iter().map(|name| schema.stored(name)).collect();
        let has_publication = !settings.publication.is_empty();
        Ok(Examiner { server, wire, databases, has_publication, user, schema })
    }

    fn grant(&self, what: &str, on: &str) -> String {
        format!("GRANT {what} ON {on} TO {};", self.user)
    }

    fn setting(&self, name: &str, wanted: &str) -> Option<Problem> {
        let (found, scope) =
            (self.server.variable(name), if self.server.is_mariadb { "GLOBAL" } else { "PERSIST" });
        let lasting =
            if self.server.is_mariadb { ", and put that in its configuration" } else { "" };
        let cause = format!("{name} is {found}, so the binlog can lack rows or their columns");
        let fix = format!(
            "SET {scope} {name} = '{wanted}'; -- then let the applications reconnect{lasting}"
        );
        (found != wanted).then(|| problem(cause, fix))
    }

    /// What keeps the user from following the log.
    async fn log_problems(&mut self) -> Result<Vec<Problem>> {
        let problems = self.server.omissions(&mut self.wire, &self.databases).await?;
        if problems.is_empty() {
            resume::probe(&self.server).await?;
        }
        Ok(problems)
    }

    async fn table(&mut self, table: &Table, selection: &Selection) -> Result<Examination> {
        let (name, quoted) = (table.full_name(), qualified(&table.database, &table.name));
        let (mut problems, mut warnings) = (Vec::new(), table.notes());
        match self.wire.run(&format!("SELECT * FROM {quoted} LIMIT 0")).await {
            Err(error) if [1142, 1143].contains(&code(&error)) => problems.push(problem(
                format!("the user cannot read {name}"),
                self.grant("SELECT", &quoted),
            )),
            Err(error) if code(&error) == 0 => return Err(error),
            _ => {}
        }
        let cause = Some(table.doubt.clone()).filter(|own| !own.is_empty() && problems.is_empty());
        let cause = cause.or(table.unstreamed());
        problems.extend(
            cause.map(|cause| problem_from(&format!("table {name}: {cause}"), "leave it out")),
        );
        if !table.columns.is_empty() && table.engine != "innodb" {
            let cause = format!("the engine of {name} makes a write wait while the table is read");
            warnings.push(problem(cause, format!("ALTER TABLE {quoted} ENGINE = InnoDB;")));
        }
        let logs_cascades = self.server.variable("innodb_native_foreign_keys") == "OFF";
        for reference in table.references.iter().filter(|own| own.acts() && !logs_cascades) {
            let parent = TableName::new(&reference.database, &reference.table);
            let (collations, wire) = (&self.server.collations, &mut self.wire);
            let is_mirrored = selection.selects(&parent, parent.schema == self.databases[0]);
            let fix = match catalog::show(wire, collations, &parent.schema, &parent.table).await? {
                Shown::Denied => self.grant("SELECT", &qualified(&parent.schema, &parent.table)),
                Shown::Table(own)
                    if !is_mirrored && own.references.iter().any(|own| own.acts()) =>
                {
                    format!("mirror that too, with --table {}", shell_word(&parent.to_string()))
                }
                _ => continue,
            };
            warnings.push(problem(
                format!("a cascade from {parent} can reach {name} only by a heal"),
                fix,
            ));
        }
        let (rows, bytes) = estimate(&mut self.wire, table).await?.unwrap_or_default();
        let columns = table.columns.iter().map(|own| own.name.clone()).collect();
        Ok(Examination { shape: shape(table), columns, problems, warnings, rows, bytes })
    }
}

#[async_trait]
impl sillage_source::Examiner for Examiner {
    fn default_schema(&self) -> &str {
        &self.databases[0]
    }

    async fn server(&mut self, report: &mut JobReport) -> Result<()> {
        if self.server.version < if self.server.is_mariadb { (10, 5, 0) } else { (8, 0, 0) } {
            let cause = format!("the server's release is {}", self.server.variable("version"));
            report
                .problems
                .push(problem(cause, "upgrade it to MySQL 8.0 or MariaDB 10.5, or later"));
        }
        if self.has_publication {
            report
                .problems
                .push(problem("only PostgreSQL has publications", "leave out --publication"));
        }
        match self.log_problems().await {
            Err(error) if DENIED.contains(&code(&error)) => {
                let fix = self.grant("REPLICATION SLAVE, REPLICATION CLIENT", "*.*");
                report.problems.push(problem("the user cannot read the binlog", fix))
            }
            problems => report.problems.extend(problems?),
        }
        let settings = [("binlog_format", "ROW"), ("binlog_row_image", "FULL")];
        report
            .problems
            .extend(settings.iter().filter_map(|(name, wanted)| self.setting(name, wanted)));
        if let Ok(seconds @ 1..HOUR_SECONDS) =
            self.server.variable("binlog_expire_logs_seconds").parse()
        {
            let cause = format!(
                "the binlog is kept for {seconds} s, so a longer pause of the source is a gap"
            );
            report.warnings.push(problem(cause, "SET GLOBAL binlog_expire_logs_seconds = 604800;"));
        }
        for (at, database) in self.databases.clone().into_iter().enumerate() {
            let Some((_, tables)) = catalog::list(&mut self.wire, &database).await? else {
                let cause = format!("the user sees no database {}", excerpt(&database));
                let fix = format!(
                    "check its name, or {}",
                    self.grant("SELECT", &format!("{}.*", quote(&database)))
                );
                report.problems.extend((at == 0).then(|| problem(cause, fix)));
                continue;
            };
            let (tools, others): (Vec<_>, Vec<_>) =
                tables.into_iter().partition(|name| name.starts_with('_'));
            for name in others.into_iter().chain(tools) {
                self.schema.put(Table { database: database.clone(), name, ..Table::default() });
            }
        }
        Ok(())
    }

    async fn tables(&mut self) -> Result<Vec<(TableName, u64, bool)>> {
        let is_ordinary = |table: &Table| table.database == self.databases[0] && !table.is_scratch;
        Ok(self
            .schema
            .tables()
            .map(|table| (table.full_name(), table.id, is_ordinary(table)))
            .collect())
    }

    async fn examine(
        &mut self,
        settings: &SourceSettings,
        tables: Vec<u64>,
    ) -> Result<Vec<Examination>> {
        let (ids, selection, mut examined) =
            (BTreeSet::from_iter(tables), Selection::new(settings), Vec::new());
        for named in
            Vec::from_iter(self.schema.tables().filter(|own| ids.contains(&own.id)).cloned())
        {
            let doubted = |doubt: &str| Table { doubt: doubt.into(), ..(*named).clone() };
            let table = match catalog::show(
                &mut self.wire,
                &self.server.collations,
                &named.database,
                &named.name,
            )
            .await?
            {
                Shown::Table(table) => Table { id: named.id, ..*table },
                Shown::Nothing => continue,
                Shown::Denied => doubted("the user cannot see its definition"),
                Shown::Locked => doubted("another session has it locked; try again"),
                Shown::Unknown(cause) => doubted(&cause),
            };
            examined.push(self.table(&table, &selection).await?);
        }
        Ok(examined)
    }

    /// A sync names its tables without their database.
    async fn remote(&mut self, tables: &[TableName]) -> Result<RemoteTables> {
        let home = &self.databases[0];
        let tables = tables
            .iter()
            .filter(|name| name.schema == *home)
            .map(|name| name.table.clone())
            .collect();
        Ok(RemoteTables { identity: connection::identity(&mut self.wire, home).await?, tables })
    }
}
