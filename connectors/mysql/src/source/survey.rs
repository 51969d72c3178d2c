//! Describes the tables as the stream has them, after an *audit* against the catalog.
//!
//! The catalog is read once the stream has caught up, and counts only if the stream, having passed that read,
//! has not changed the table meanwhile. A table is audited after each change. All are audited in turn, for
//! about 1% of the time, to find what was done without the log.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use sillage_connector::retry;
use sillage_proto::{Result, name::TableName, v1::SourceSettings};
use sillage_source::{Coverage, Description, Selection, Survey, Watermark};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout},
};

use super::{
    progress::{Progress, Sample},
    schema::{
        Name, Schema,
        catalog::{self, Shown},
        collations::spelled,
        shape::shape,
        table::Table,
    },
    server::{self, Server},
    stream::{Finding, Verdict},
};
use crate::connection::{Wire, code, string};

/// The least pause between two audits of all tables, and that pause in audits' durations.
const PACE: (Duration, u32) = (Duration::from_secs(2), 100);
/// How often the end of the log is asked for while the stream lags.
const LAG_POLL: Duration = Duration::from_secs(1);

/// What a source's settings ask for.
#[derive(Clone)]
pub struct Scope {
    /// The URL's, and those of the listed tables.
    pub databases: Vec<String>,
    selection: Selection,
}

impl Scope {
    pub fn new(database: &str, settings: &SourceSettings) -> Scope {
        let listed = settings.tables.iter().filter_map(|own| own.table.parse::<TableName>().ok());
        let mut databases = Vec::from_iter(BTreeSet::from_iter(listed.map(|name| name.schema)));
        databases.retain(|other| other != database);
        databases.insert(0, database.into());
        Scope { databases, selection: Selection::new(settings) }
    }
}

pub struct Surveyor {
    server: Arc<Server>,
    scope: Scope,
    progress: Arc<Progress>,
    verdicts: mpsc::Sender<Verdict>,
    /// `None` after a survey that did not end.
    wire: Option<Wire>,
    /// By id, the definitions that the catalog has been asked about.
    audited: HashMap<u64, Arc<Table>>,
    next_round: Instant,
    /// About how many rows each table had when it was first described.
    rows: HashMap<u64, Option<u64>>,
    last: Option<Described>,
}

/// A survey's tables, after the schema and the followed ids that they came of.
type Described = (Arc<Schema>, Vec<u64>, Arc<Vec<Description>>);

impl Surveyor {
    pub fn new(
        server: Arc<Server>,
        scope: Scope,
        progress: Arc<Progress>,
        verdicts: mpsc::Sender<Verdict>,
    ) -> Surveyor {
        let (wire, audited, rows, last) = Default::default();
        Surveyor {
            server,
            scope,
            progress,
            verdicts,
            wire,
            audited,
            next_round: Instant::now(),
            rows,
            last,
        }
    }

    pub async fn survey(&mut self, followed: Vec<u64>) -> Result<Survey> {
        let mut wire = match self.wire.take() {
            Some(wire) => wire,
            None => self.server.connect().await?,
        };
        let (mut lost, mut visible) = (None, self.catch_up(&mut wire).await?);
        // An audit can bring foreign keys into more databases, or be overtaken by a change.
        for _ in 0..3 {
            let (began, schema) = (Instant::now(), self.progress.now().1);
            let wanted = self.wanted(&schema);
            let is_new = |own: &&Arc<Table>| !self.is_audited(own);
            let is_whole = began >= self.next_round
                || wanted.iter().any(|name| schema.database(name).is_none())
                || schema.tables().filter(is_new).any(|own| !own.doubt.is_empty());
            let tables = schema.tables().filter(|own| is_whole || is_new(own));
            let names =
                BTreeSet::from_iter(tables.map(|own| (own.database.clone(), own.name.clone())));
            let verdict =
                self.audit(&mut wire, &schema, names, if is_whole { &wanted } else { &[] }).await?;
            if is_whole {
                lost = self.server.omissions(&mut wire, &wanted).await?.pop().map(|own| own.cause);
                self.next_round = Instant::now() + PACE.0.max(began.elapsed() * PACE.1);
            }
            if verdict.findings.is_empty() && verdict.databases.is_empty() {
                break;
            }
            visible = self.catch_up(&mut wire).await?;
            self.hand_in(verdict).await?;
        }
        let (offset, schema) = self.progress.now();
        let tables = self.describe(&mut wire, schema, followed).await?;
        self.wire = Some(wire);
        let watermark =
            Watermark { offset, next_txid: visible.min(offset), ..Watermark::default() };
        Ok(Survey { watermark, tables, unselected: Vec::new(), lost })
    }

    /// Waits until the stream has all that is in the log now, and returns how far that is visible.
    async fn catch_up(&self, wire: &mut Wire) -> Result<u64> {
        let (_, end) = server::end_of_log(wire).await?;
        loop {
            let sample = Sample::take(&self.server, wire).await?;
            self.progress.visible(sample.clone());
            if self.progress.bytes_between(self.progress.now().0, end) > 0 {
                self.progress
                    .set_ends(server::files(wire).await?.into_iter().map(|own| own.1).collect());
            }
            if timeout(LAG_POLL, self.progress.reach(end)).await.is_ok() {
                return Ok(self.progress.visible(sample));
            }
        }
    }

    fn is_audited(&self, table: &Arc<Table>) -> bool {
        self.audited.get(&table.id).is_some_and(|old| Arc::ptr_eq(old, table))
    }

    fn wanted(&self, schema: &Schema) -> Vec<String> {
        let references =
            schema.tables().flat_map(|table| &table.references).filter(|own| own.acts());
        let all = references.map(|own| &own.database).chain(&self.scope.databases);
        BTreeSet::from_iter(all.map(|name| schema.stored(name))).into_iter().collect()
    }

    /// Compares the tables of these names, and all others of `databases`.
    async fn audit(
        &mut self,
        wire: &mut Wire,
        schema: &Schema,
        mut names: BTreeSet<Name>,
        databases: &[String],
    ) -> Result<Verdict> {
        let mut verdict = Verdict::default();
        for database in databases {
            let (old, listed) = (schema.database(database), catalog::list(wire, database).await?);
            let absent = || {
                (
                    old.cloned().unwrap_or(spelled(self.server.variable("collation_server"))),
                    Vec::new(),
                )
            };
            let (collation, tables) = listed.unwrap_or_else(absent);
            names.extend(tables.into_iter().map(|name| (database.clone(), name)));
            verdict
                .databases
                .extend((old != Some(&collation)).then(|| (database.clone(), collation)));
        }
        for name in names {
            let old = schema.get(&name.0, &name.1).cloned();
            let (new, meaning) =
                match catalog::show(wire, &self.server.collations, &name.0, &name.1).await? {
                    Shown::Table(found) => {
                        let (new, meaning) = catalog::adopt(old.as_deref(), *found);
                        (Some(new), meaning)
                    }
                    Shown::Nothing => (None, None),
                    Shown::Denied => {
                        (old.as_deref().filter(|own| !own.columns.is_empty()).cloned(), None)
                    }
                    Shown::Locked => {
                        self.next_round = self.next_round.min(Instant::now());
                        continue;
                    }
                    Shown::Unknown(doubt) => {
                        let named = || Table {
                            database: name.0.clone(),
                            name: name.1.clone(),
                            ..Table::default()
                        };
                        (
                            Some(Table { doubt, ..old.as_deref().cloned().unwrap_or_else(named) }),
                            None,
                        )
                    }
                };
            match old {
                Some(old) if new.as_ref() == Some(&old) => drop(self.audited.insert(old.id, old)),
                None if new.is_none() => {}
                old => verdict.findings.push(Finding { name, old, new, meaning }),
            }
        }
        if !databases.is_empty() {
            self.audited.retain(|_, own| {
                schema.get(&own.database, &own.name).is_some_and(|now| now.id == own.id)
            });
        }
        // A tool's table is known by the table that it was made of.
        verdict.findings.sort_by_key(|own| own.name.1.starts_with('_'));
        Ok(verdict)
    }

    /// Returns when the engine has been given what the verdict changes.
    async fn hand_in(&self, verdict: Verdict) -> Result<()> {
        let (done, is_done) = oneshot::channel();
        let _ = self.verdicts.send(Verdict { done: Some(done), ..verdict }).await;
        is_done.await.map_err(|_| retry("the stream has ended"))
    }

    async fn describe(
        &mut self,
        wire: &mut Wire,
        schema: Arc<Schema>,
        followed: Vec<u64>,
    ) -> Result<Arc<Vec<Description>>> {
        if let Some((.., tables)) =
            self.last.as_ref().filter(|own| Arc::ptr_eq(&own.0, &schema) && own.1 == followed)
        {
            return Ok(tables.clone());
        }
        let (mut tables, mut rows, home) =
            (Vec::new(), HashMap::new(), schema.stored(&self.scope.databases[0]));
        // A table of which only the name is known waits for the catalog's word.
        for table in schema.tables().filter(|own| !own.columns.is_empty() || self.is_audited(own)) {
            let is_ordinary = table.database == home && !table.is_scratch;
            let is_followed = followed.binary_search(&table.id).is_ok();
            if !is_followed && !self.scope.selection.selects(&table.full_name(), is_ordinary) {
                continue;
            }
            let count = match self.rows.get(&table.id) {
                Some(count) => *count,
                None => estimate(wire, table).await?.map(|(rows, _)| rows),
            };
            rows.insert(table.id, count);
            tables.push(Description {
                shape: shape(table),
                is_ordinary,
                marks: Vec::new(),
                coverage: Coverage { inserts: vec![1], ..Coverage::default() },
                unstreamed: Some(table.doubt.clone())
                    .filter(|own| !own.is_empty())
                    .or(table.unstreamed()),
                writers: Vec::new(),
                rows: count,
                notes: table.notes(),
            });
        }
        let tables = Arc::new(tables);
        (self.rows, self.last) = (rows, Some((schema, followed, tables.clone())));
        Ok(tables)
    }
}

/// About how many rows a table has, and how many bytes those take. MySQL would store what it has counted,
/// unless told that it expires at once.
pub async fn estimate(wire: &mut Wire, table: &Table) -> Result<Option<(u64, u64)>> {
    let sql = format!(
        "{} SELECT table_rows, data_length FROM information_schema.tables WHERE table_schema = {} AND table_name = {}",
        if wire.is_mariadb { "" } else { "SET information_schema_stats_expiry = 0;" },
        string(&table.database),
        string(&table.name)
    );
    match wire.rows(&sql).await {
        Err(error) if code(&error) != 0 => Ok(None),
        found => {
            Ok(found?.pop().and_then(|[rows, bytes]| rows.parse().ok().zip(bytes.parse().ok())))
        }
    }
}
