//! Runs the engine between a model upstream and model mirrors, on a simulated clock.
//!
//! A seed gives writes, changes of schema, rewrites that the log does not show, an outbox, kills and
//! losses of the log. Then each mirror must equal its table as soon as the source says that it
//! follows, and the outbox must have had every row once, in order, or else a gap. All along, no secret
//! reaches a mirror, no heal writes a row that is there, and nothing is confirmed before it is stored.

mod database;
mod mirrors;

use std::{collections::BTreeMap, ops::Range, sync::Arc, time::Duration};

use parking_lot::Mutex;
use sillage_connector::{Address, JobContext, RunContext};
use sillage_proto::v1::{Job, JobState, JobStatus, SourceSettings, SourceTable, job};
use tokio::{
    sync::{mpsc, watch},
    task::JoinHandle,
    time::sleep,
};

use self::{
    database::{Database, KEY, Logged, Model, Table, Values, row},
    mirrors::Mirrors,
};

const SEEDS: u64 = 40;
const STEPS: usize = 120;
const KEYS: i64 = 16;
/// The kinds of transaction that [`transact`] draws from.
const ANY: Range<u8> = 0..30;
const REWRITES: Range<u8> = 3..5;
const WRITES: Range<u8> = 8..30;
/// The id of the excluded column of the table "t0". Only its values are negative.
const SECRET: i32 = 2;

fn create(database: &mut Database, name: &str) -> Table {
    let (id, has_key) = (database.random.u64(1..), database.random.u8(..4) > 0);
    let columns = (KEY..).zip(["id", "ssn", "v"].map(|name| (name.to_owned(), None)));
    let columns = columns.filter(|(id, _)| *id != SECRET || name == "t0").collect();
    Table { id, name: name.into(), columns, last_column: 3, has_key, file: id, ..Table::default() }
}

fn values(random: &mut fastrand::Rng, table: &Table, key: i64) -> Values {
    let value = |&id: &i32| match id {
        KEY => (id, key),
        SECRET => (id, -1),
        _ => (id, random.i64(0..4)),
    };
    table.columns.keys().map(value).collect()
}

/// Makes one random transaction on a table other than the outbox, which is the first.
fn transact(database: &mut Database, kinds: Range<u8>) -> Vec<Logged> {
    let at = database.random.usize(1..database.tables.len());
    let (successor, mut logged) = (create(database, &database.tables[at].name.clone()), Vec::new());
    let (random, table) = (&mut database.random, &mut database.tables[at]);
    let column = random.choice(Vec::from_iter(table.columns.keys().copied().skip(1)));
    let (name, shape) =
        (format!("c{}", random.u32(..)), Table { rows: BTreeMap::new(), ..table.clone() });
    match (random.u8(kinds), column) {
        (0, _) => {
            let (id, fill) = (table.last_column + 1, random.bool().then_some(7));
            table.last_column = id;
            table.columns.insert(id, (name, fill));
            table.rows.values_mut().for_each(|row| row.extend(fill.map(|fill| (id, fill))));
        }
        (1, Some(id)) if id != SECRET => drop(table.columns.remove(&id)),
        (2, Some(id)) => table.columns.get_mut(&id).unwrap().0 = name,
        (3 | 4, _) => {
            table.file += 1;
            let keys = Vec::from_iter((0..KEYS).filter(|_| random.bool()));
            table.rows = keys.into_iter().map(|key| (key, values(random, &shape, key))).collect();
        }
        (5, _) => (table.has_key, table.file) = (!table.has_key, table.file + 1),
        (6, _) => {
            table.rows.clear();
            logged.push((shape, None, None));
        }
        (7, _) if table.name != "t0" => *table = successor,
        _ => {
            for _ in 0..random.usize(1..4) {
                let key = random.i64(0..KEYS);
                let old = table.rows.remove(&key);
                let free = random
                    .choice(Vec::from_iter((0..KEYS).filter(|key| !table.rows.contains_key(key))));
                let key = free.filter(|_| random.u8(..4) == 0).unwrap_or(key);
                let new = (old.is_none() || random.u8(..4) > 0).then(|| values(random, table, key));
                table.rows.extend(new.clone().map(|new| (key, new)));
                logged.push((shape.clone(), old, new));
            }
        }
    }
    logged
}

struct Trial {
    model: Model,
    mirrors: Arc<Mirrors>,
    status: watch::Sender<JobStatus>,
}

impl Trial {
    fn run(&self) -> JoinHandle<()> {
        let secret = SourceTable {
            table: "public.t0".into(),
            excluded_columns: vec!["ssn".into()],
            ..Default::default()
        };
        // The search for drift would cover up a heal that is missing.
        let settings = SourceSettings {
            tables: vec![secret],
            all: true,
            drift_percent: Some(0.0),
            ..Default::default()
        };
        let context = JobContext {
            job: Job { kind: Some(job::Kind::Source(settings)), ..Job::default() },
            stored: None,
            address: Address::parse("model://upstream/db").unwrap(),
            uid: String::new(),
            // The engine never calls it.
            client: sillage_client::Client::builder(["127.0.0.1:1"]).build().unwrap(),
            temp: std::env::temp_dir(),
            pulse: Default::default(),
            store: None,
        };
        self.status.send_replace(JobStatus::default());
        let mut run = RunContext {
            skip: String::new(),
            replays: 0,
            status: self.status.clone(),
            recopies: 0,
            table_recopies: BTreeMap::new(),
            failures: 0,
            verifications: mpsc::channel(1).1,
            mirror: self.mirrors.clone(),
        };
        let upstream = Arc::new(self.model.clone());
        tokio::spawn(async move {
            let Err(error) = crate::run(&context, &mut run, upstream).await;
            panic!("the source has stopped: {error}");
        })
    }

    /// Waits until the source follows, with all of the log, and has had the time for a new survey.
    async fn settle(&self, run: &JoinHandle<()>) {
        let end = self.model.database.lock().log.len().to_string();
        sleep(Duration::from_secs(130)).await;
        for _ in 0..10_000 {
            let status = self.status.borrow().clone();
            assert!(!run.is_finished());
            if status.state() == JobState::Following && status.position == end {
                return;
            }
            sleep(Duration::from_millis(100)).await;
        }
        panic!("the source does not catch up: {:?}", *self.status.borrow());
    }

    fn assert_equal(&self) {
        let (database, stored) = (self.model.database.lock(), self.mirrors.stored.lock());
        assert_eq!(stored.tables.len(), database.tables.len());
        for table in &database.tables {
            let mirror = &stored.tables[&format!("public.{}", table.name)];
            let id =
                |name: &String| *table.columns.iter().find(|(_, own)| own.0 == *name).unwrap().0;
            let (ids, mut rows) =
                (Vec::from_iter(mirror.columns.iter().map(id)), mirror.rows.clone());
            assert_eq!(ids.len(), table.columns.keys().filter(|id| **id != SECRET).count());
            rows.sort_by_key(|row| row.values[0].as_integer());
            let expected = table.rows.values().map(|values| row(values, ids.iter().copied()));
            assert_eq!(rows, Vec::from_iter(expected), "{}", table.name);
        }
    }
}

async fn play(seed: u64) {
    let (mut random, (tables, log, visible)) = (fastrand::Rng::with_seed(seed), Default::default());
    let ([kept_from, confirmed, proven], is_vague) = ([0; 3], seed % 2 == 1);
    let mut database = Database {
        random: random.fork(),
        tables,
        log,
        visible,
        kept_from,
        confirmed,
        is_vague,
        proven,
    };
    database.tables = ["outbox", "t0", "t1", "t2"].map(|name| create(&mut database, name)).into();
    (0..40).for_each(|_| drop(transact(&mut database, ANY)));
    database.tables[1].columns.get_mut(&SECRET).unwrap().0 = "ssn".into();
    database.visible.0 = database.tables.clone();
    let model = Model { database: Arc::new(Mutex::new(database)) };
    let trial = Trial { model, mirrors: Arc::default(), status: Default::default() };
    let (mut run, mut sent, mut has_lost) = (trial.run(), Vec::new(), false);
    trial.settle(&run).await;
    trial.assert_equal();

    for step in 0..STEPS as i64 {
        if random.u8(..25) == 0 {
            run.abort();
            assert!(run.await.unwrap_err().is_cancelled());
            run = trial.run();
        }
        {
            let database = &mut *trial.model.database.lock();
            // No later heal covers up what the last ones do among the writes.
            let kinds = match STEPS as i64 - step {
                ..=12 => WRITES,
                13..=16 => REWRITES,
                _ => ANY,
            };
            let (mut logged, outbox) = (transact(database, kinds), database.tables[0].clone());
            let event = Some(Values::from([(KEY, step)]));
            logged.extend([(outbox.clone(), None, event.clone()), (outbox, event, None)]);
            database.log.push(logged);
            sent.push(step);
            if random.u8(..3) > 0 || step + 1 == STEPS as i64 {
                database.visible = (database.tables.clone(), database.log.len() as u64);
            }
            if seed.is_multiple_of(4) && random.u8(..40) == 0 {
                (database.kept_from, has_lost) = (database.log.len() as u64, true);
            }
            let stored =
                crate::stored::decode_position(&trial.mirrors.stored.lock().position).unwrap();
            assert!(database.confirmed <= stored.offset);
        }
        sleep(Duration::from_millis(random.choice([0, 5, 50, 200, 1000]).unwrap())).await;
    }
    trial.settle(&run).await;
    trial.assert_equal();
    let outbox = trial.mirrors.stored.lock().tables["public.outbox"].clone();
    assert!(outbox.inserted.is_sorted_by(|a, b| a < b) && (has_lost || !outbox.has_gap));
    assert!(outbox.has_gap || outbox.inserted == sent, "{:?}", outbox.inserted);
}

#[test]
fn mirrors_come_to_equal_their_tables_and_no_event_is_lost_unknowingly() {
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(play(seed));
    }
}
