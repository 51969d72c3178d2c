//! Finds everything that would keep a source from running, each with its fix, and changes nothing.
//!
//! A table that the source has already is held to less: what is wrong with it is only a warning, as
//! the engine copes with that, and it must not stand in the way of other settings.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use sillage_connector::{CheckOutcome, JobContext, RemoteTables, join, problem, problem_from};
use sillage_proto::{
    Reason, Result, excerpt,
    name::{self, TableName, fold, quote},
    v1::{JobReport, SourceSettings, SourceTable, Table, job, job_report::Problem},
};

use crate::{
    engine::name_problem,
    plan::{
        columns,
        secrets::Rules,
        selection::{Selection, settings_of},
    },
    stored::{Field, LeftOut},
    upstream::Shape,
};

/// What a check needs of a database.
#[async_trait]
pub trait Examiner: Send {
    /// The schema of a name that has none.
    fn default_schema(&self) -> &str;

    /// Adds the problems and warnings of the server and the login.
    async fn server(&mut self, report: &mut JobReport) -> Result<()>;

    /// Every table, with its id, and whether `all` means it.
    async fn tables(&mut self) -> Result<Vec<(TableName, u64, bool)>>;

    /// Examines those of `tables` that still exist.
    async fn examine(
        &mut self,
        settings: &SourceSettings,
        tables: Vec<u64>,
    ) -> Result<Vec<Examination>>;

    /// The database's identity, and the tables that share rows with `tables`.
    async fn remote(&mut self, tables: &[TableName]) -> Result<RemoteTables>;
}

/// What a check has found of one table.
pub struct Examination {
    /// Its columns and key.
    pub shape: Shape,
    /// The names of all its columns, those that the stream lacks too.
    pub columns: Vec<String>,
    /// What keeps it from being followed.
    pub problems: Vec<Problem>,
    /// What is worth knowing.
    pub warnings: Vec<Problem>,
    /// About how many rows it has.
    pub rows: u64,
    /// About how much disk its mirror takes.
    pub bytes: u64,
}

/// Checks a source's settings, and spells out their names.
pub async fn check(context: &JobContext, examiner: &mut dyn Examiner) -> Result<CheckOutcome> {
    let mut settings = settings_of(&context.job)?.clone();
    let stored = context.stored.as_ref().and_then(|job| settings_of(job).ok());
    let ours = match context.client.list_tables().await {
        Err(error) if error.reason == Reason::UnknownDatabase => Vec::new(),
        tables => tables?,
    };
    let ours =
        ours.into_iter().map(|table| (fold(&table.full_name().to_string()), table)).collect();
    let stored = stored.map(Selection::new).unwrap_or_default();
    let mut check = Check { context, stored, ours, report: JobReport::default() };
    examiner.server(&mut check.report).await?;
    if settings.drift_percent.is_some_and(|percent| !(0.0..=100.0).contains(&percent)) {
        check.refuse("the share for drift is not from 0 to 100", "give a percentage");
    }
    let known = examiner.tables().await?;
    check.spell_tables(&mut settings, &known, examiner.default_schema())?;

    let selection = Selection::new(&settings);
    let selected =
        known.iter().filter(|(name, _, is_ordinary)| selection.selects(name, *is_ordinary));
    let examined = examiner.examine(&settings, selected.map(|(_, id, _)| *id).collect()).await?;
    if examined.is_empty() && context.stored.is_none() && settings.tables.is_empty() {
        check.refuse("there is no table to mirror", "name one, or check the URL's database");
    }
    let by_name = BTreeMap::from_iter(examined.iter().map(|own| (own.shape.name.to_string(), own)));
    for listed in &mut settings.tables {
        check.spell_columns(listed, by_name.get(&listed.table).copied());
    }
    let (selection, mut names) = (Selection::new(&settings), BTreeSet::new());
    let tables = Vec::from_iter(examined.iter().map(|own| own.shape.name.clone()));
    for table in examined {
        let is_second = !names.insert(fold(&table.shape.name.to_string()));
        check.table(table, &selection, is_second);
    }
    check.warn_of_drops(&selection);
    let mut remote = examiner.remote(&tables).await?;
    remote.tables.extend(tables.iter().map(TableName::to_string));
    let mut job = context.job.clone();
    job.kind = Some(job::Kind::Source(settings));
    Ok(CheckOutcome { report: check.report, job, remote })
}

struct Check<'a> {
    context: &'a JobContext,
    /// What the source selects now.
    stored: Selection,
    /// The tables of the database that the mirrors go into, by folded name.
    ours: BTreeMap<String, Table>,
    report: JobReport,
}

impl Check<'_> {
    fn refuse(&mut self, cause: impl Into<String>, fix: impl Into<String>) {
        self.report.problems.push(problem(cause, fix));
    }

    fn mirror(&self, name: &str) -> Option<&Table> {
        self.ours.get(&fold(name)).filter(|own| name::matches(&own.source, &self.context.job.name))
    }

    /// Gives each listed table its exact name, and lists it once.
    fn spell_tables(
        &mut self,
        settings: &mut SourceSettings,
        known: &[(TableName, u64, bool)],
        schema: &str,
    ) -> Result<()> {
        let names = Vec::from_iter(known.iter().map(|(name, ..)| name.to_string()));
        let mut tables = Vec::<SourceTable>::new();
        for mut listed in std::mem::take(&mut settings.tables) {
            let name = format!("{schema}.{}", listed.table)
                .parse()
                .or_else(|_| listed.table.parse::<TableName>())?;
            let (wanted, is_stored) =
                (name.to_string(), self.stored.listed(&name.to_string()).is_some());
            listed.table = match name::position(names.iter().map(String::as_str), &wanted) {
                Some(n) if !is_stored => names[n].clone(),
                None if !is_stored && self.mirror(&wanted).is_none() => {
                    self.refuse(
                        format!("there is no table {wanted}"),
                        "check the name, and that the user may see it; a view cannot be mirrored",
                    );
                    wanted
                }
                _ => wanted,
            };
            match tables.iter_mut().find(|other| other.table == listed.table) {
                Some(other) => {
                    other.excluded_columns.extend(listed.excluded_columns);
                    other.included_columns.extend(listed.included_columns);
                }
                None => tables.push(listed),
            }
        }
        settings.tables = tables;
        for pattern in settings.except.iter_mut().filter(|pattern| !pattern.contains('.')) {
            *pattern = format!("{schema}.{pattern}");
        }
        Ok(())
    }

    /// A name that the source has already may have been renamed or dropped since. A new one must exist.
    fn spell_columns(&mut self, listed: &mut SourceTable, examined: Option<&Examination>) {
        let stored = self.stored.listed(&listed.table).cloned().unwrap_or_default();
        // A mirror keeps its name when its table is renamed.
        let mirrored = self
            .mirror(&listed.table)
            .map(|own| own.columns.iter().map(|own| own.name.clone()).collect());
        let Some(columns) = examined.map(|own| own.columns.clone()).or(mirrored) else { return };
        for (names, known, verb) in [
            (&mut listed.excluded_columns, stored.excluded_columns, "exclude"),
            (&mut listed.included_columns, stored.included_columns, "include"),
        ] {
            for wanted in names.iter_mut().filter(|wanted| !known.contains(wanted)) {
                match name::position(columns.iter().map(String::as_str), wanted) {
                    Some(n) => wanted.clone_from(&columns[n]),
                    None if examined.is_none() && verb == "include" => {}
                    None => self.refuse(
                        format!("{} has no column {} to {verb}", listed.table, excerpt(wanted)),
                        "check the name",
                    ),
                }
            }
            let mut seen = BTreeSet::new();
            names.retain(|name| seen.insert(name.clone()));
        }
    }

    fn table(&mut self, examined: Examination, selection: &Selection, is_second: bool) {
        let Examination { shape, mut problems, mut warnings, rows, bytes, .. } = examined;
        let table = shape.name.to_string();
        let about =
            |message: &str| problem_from(&format!("table {table}: {message}"), "leave it out");
        problems.extend(name_problem(&shape.name).map(|message| about(&message)));
        if is_second {
            problems
                .push(about("another table has its name, apart from case; leave one of them out"));
        } else if self.mirror(&table).is_none() {
            problems.extend(self.in_the_way(&table));
        }
        let is_new = |name: &String| {
            self.stored.listed(&table).is_none_or(|own| !own.excluded_columns.contains(name))
        };
        let mut keys = Vec::new();
        match columns::create(
            &shape.name,
            &shape,
            &Rules::new(&table, &shape, selection, &[], false),
        ) {
            Ok((record, _)) => {
                for (field, why) in columns::left_out(&record) {
                    let cause = format!("the column {} of {table} {why}", quote(&field.name));
                    let fix =
                        if field.is_secret() { "name it with --include" } else { "rename it" };
                    problems.push(problem(cause, format!("exclude it, or {fix}")));
                }
                let is_excluded = |own: &&Field| own.left_out() == LeftOut::Excluded;
                for field in
                    record.fields.iter().filter(is_excluded).filter(|own| is_new(&own.name))
                {
                    let column = format!("the column {} of {table}", quote(&field.name));
                    let has = |own: &Table| own.columns.iter().any(|own| own.name == field.name);
                    if shape.key.contains(&field.id) {
                        keys.push(problem(
                            format!("{column} is part of its key"),
                            "do not exclude it",
                        ));
                    } else if self.mirror(&table).is_some_and(has) {
                        warnings.push(problem(
                            format!("the changes that are captured already keep the values of {column}"),
                            "remove those with `sillage cleanup --before now` and the table's instance",
                        ));
                    }
                }
            }
            Err(_) if shape.columns.is_empty() && !problems.is_empty() => {}
            Err(message) => problems.push(about(&message)),
        }
        let report = &mut self.report;
        report.problems.extend(keys);
        report.warnings.extend(warnings);
        match self.stored.selects(&shape.name, true) {
            true => report.warnings.extend(problems),
            false => report.problems.extend(problems),
        }
        let add = |sum: Option<u64>, more| Some(sum.unwrap_or(0).saturating_add(more));
        (report.rows, report.bytes) = (add(report.rows, rows), add(report.bytes, bytes));
        report.tables.push(table);
    }

    fn warn_of_drops(&mut self, selection: &Selection) {
        let mirrors = self.ours.keys().filter_map(|name| self.mirror(name)).map(Table::full_name);
        let dropped = Vec::from_iter(mirrors.filter(|name| !selection.selects(name, true)));
        if !dropped.is_empty() {
            let names = join(&dropped, ", ", TableName::to_string);
            self.report.warnings.push(problem(
                format!("these mirrors are dropped, with their changes: {names}"),
                "to copy one again, name it with --table",
            ));
        }
    }

    /// The problem if one of our tables already has the name that a mirror needs.
    fn in_the_way(&self, table: &str) -> Option<Problem> {
        let other = self.ours.get(&fold(table))?;
        let (name, database) = (other.full_name(), &self.context.job.database);
        if !other.source.is_empty() {
            let cause = format!("{name} is a mirror of the source {} already", other.source);
            return Some(problem(cause, "leave it out, or mirror it into another database"));
        }
        let drop = format!("DROP TABLE {}.{}", quote(&name.schema), quote(&name.table));
        Some(problem(
            format!(
                "the table {name} of database {database} is in the way, as the mirror that a \
                 dropped source has left would be"
            ),
            format!(
                "if its rows can go: sillage --database {database} sql -c {}",
                name::shell_word(&drop)
            ),
        ))
    }
}
