//! Random migrations under traffic, with a source that nobody attends, held to the promises that PostgreSQL's
//! is.
//!
//! A seed draws each statement from what the server has by then, and one that the server refuses counts for
//! nothing. Beside that a second session writes tables that never change, with cascades and an outbox, and
//! those must get every change by the stream. `SILLAGE_TEST_SEEDS` seeds run on each server, from
//! `SILLAGE_TEST_FIRST_SEED` on.

use std::{panic::AssertUnwindSafe, time::Duration};

use fastrand::Rng;
use futures_util::FutureExt;

use super::{
    cascades::{FAMILY, household},
    types::literal,
    *,
};
use crate::source::generated::{
    promises::{self, mirror::Mirror, replay},
    script::{MARK, OUTBOX},
    seeds::setting,
};

on!(mariadb mysql_8_0 mysql_8_4 mysql_9: [a_source_keeps_its_promises]);

const STEPS: usize = 70;
/// With several threads, MySQL 9 can crash as a unique index rebuilds a table that has no key.
const FLAGS: [&str; 4] = [
    "--sql-mode=",
    "--sync-binlog=1",
    "--loose-innodb-ddl-threads=1",
    "--loose-innodb-parallel-read-threads=1",
];
const TABLES: [&str; 5] = ["t0", "t1", "t2", "t3", "t4"];
const STEADY: [&str; 7] = ["parent", "child", "grandchild", "coded", "heap", "tree", "notes"];
const TYPES: [&str; 24] = [
    "tinyint",
    "int",
    "int unsigned",
    "bigint",
    "bigint unsigned",
    "decimal(12,2)",
    "decimal(30,10)",
    "double",
    "float",
    "bit(5)",
    "year",
    "date",
    "time(2)",
    "datetime",
    "timestamp(3)",
    "char(3)",
    "varchar(4)",
    "varchar(70) CHARACTER SET latin1",
    "varbinary(30)",
    "text",
    "enum('a', 'b', 'c')",
    "enum('c', 'a', 'b', 'd')",
    "set('a', 'b')",
    "json",
];
const DEFAULTS: [&str; 8] = [
    "",
    "",
    "NULL",
    "NOT NULL",
    "DEFAULT 1",
    "NOT NULL DEFAULT 'a'",
    "DEFAULT 1.005",
    "DEFAULT '2020-01-02'",
];

async fn a_source_keeps_its_promises(brand: Brand) {
    let (first, count) = (setting("SILLAGE_TEST_FIRST_SEED", 0), setting("SILLAGE_TEST_SEEDS", 1));
    let mut failed = Vec::new();
    for seed in first..first + count {
        let gtids = if seed % 2 == 1 && brand != Brand::MariaDb { &GTIDS[..] } else { &[] };
        let rig = Rig::new(brand, 1, &[gtids, &FLAGS].concat()).await;
        let mut script =
            Script { rig, random: Rng::with_seed(seed), played: Vec::new(), names: 0, events: 0 };
        if AssertUnwindSafe(script.play()).catch_unwind().await.is_err() {
            let played = script.played.join(";\n");
            eprintln!(
                "=== seed {seed} ===\n{played}\n{:.4000}\n{}",
                format!("{:?}", script.rig.status().await),
                script.rig.cluster[0].log()
            );
            failed.push(seed);
        }
    }
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

struct Script {
    rig: Rig,
    random: Rng,
    played: Vec<String>,
    /// How many names have been made up, and how many events the outbox has had.
    names: usize,
    events: usize,
}

impl Script {
    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.random.usize(..choices.len())]
    }

    fn name(&mut self) -> String {
        self.names += 1;
        format!("c{}", self.names)
    }

    fn definition(&mut self) -> String {
        format!("{} {}", self.pick(&TYPES), self.pick(&DEFAULTS))
    }

    async fn attempt(&mut self, sql: String) -> bool {
        let is_done = self.rig.session.try_run(&sql).await.is_ok();
        self.played.push(if is_done { sql } else { format!("-- failed: {sql}") });
        is_done
    }

    /// Each as its name and its type.
    async fn columns(&self, table: &str) -> Vec<(String, String)> {
        let sql = format!(
            "SELECT column_name, column_type FROM information_schema.columns WHERE table_schema = 'shop' \
             AND table_name = '{table}' AND extra NOT LIKE '% GENERATED%' ORDER BY ordinal_position"
        );
        let split = |line: &String| line.split_once(',').map(|(name, of)| (name.into(), of.into()));
        self.rig.run(&sql).await.iter().filter_map(split).collect()
    }

    async fn create(&mut self, table: &str) {
        let key = self.pick(&["PRIMARY KEY", "PRIMARY KEY", "NOT NULL UNIQUE", ""]);
        let more =
            String::from_iter((0..3).map(|_| format!(", {} {}", self.name(), self.pick(&TYPES))));
        self.attempt(format!("CREATE TABLE IF NOT EXISTS {table} (id int {key}{more})")).await;
        self.write(table).await;
    }

    async fn write(&mut self, table: &str) {
        let columns = self.columns(table).await;
        for _ in 0..if columns.is_empty() { 0 } else { self.random.usize(1..6) } {
            let values = Vec::from_iter(columns.iter().map(|(name, of)| match &**name {
                "id" => self.random.u8(..30).to_string(),
                _ if self.random.u8(..6) == 0 => "DEFAULT".into(),
                _ => literal(&mut self.random, of),
            }));
            let (at, names) = (
                self.random.usize(..columns.len()),
                Vec::from_iter(columns.iter().map(|own| &*own.0)),
            );
            let sql = match self.random.u8(..6) {
                0 => format!("DELETE FROM {table} ORDER BY 1 + 0 LIMIT 1"),
                1 | 2 => {
                    format!("UPDATE IGNORE {table} SET {} = {} LIMIT 3", names[at], values[at])
                }
                _ => format!(
                    "REPLACE INTO {table} ({}) VALUES ({})",
                    names.join(", "),
                    values.join(", ")
                ),
            };
            self.attempt(sql).await;
        }
    }

    fn clause(&mut self, columns: &[(String, String)]) -> String {
        let [(a, _), (b, of)] = [(); 2].map(|()| &columns[self.random.usize(..columns.len())]);
        let (new, definition, after) = (self.name(), self.definition(), format!("AFTER {b}"));
        let place = self.pick(&["", "", "FIRST", &after]);
        match self.random.u8(..22) {
            0..4 => format!("ADD {new} {definition} {place}"),
            4 | 5 => format!("DROP COLUMN {a}"),
            6 => format!("RENAME COLUMN {a} TO {new}"),
            7 => format!("RENAME COLUMN {a} TO {b}, RENAME COLUMN {b} TO {a}"),
            8 | 9 => format!("MODIFY {a} {definition} {place}"),
            10 => format!("CHANGE {b} {new} {of} AFTER {a}"),
            11 => format!("DROP {a}, ADD {a} {definition}"),
            12 => "DROP PRIMARY KEY".into(),
            13 => format!("ADD PRIMARY KEY ({a})"),
            14 => format!("ADD UNIQUE ({a}, {b})"),
            15 => format!("DROP INDEX {a}"),
            16 => format!(
                "CONVERT TO CHARACTER SET {}",
                self.pick(&["latin1", "utf8mb4", "utf8", "sjis"])
            ),
            17 => format!("DEFAULT CHARSET = {}", self.pick(&["latin1", "utf8mb4", "ucs2"])),
            18 => {
                format!("ADD {new} bigint AS (length({a})) {}", self.pick(&["STORED", "VIRTUAL"]))
            }
            19 => format!("ALTER {a} SET DEFAULT 2"),
            20 => format!("ADD INDEX ({a})"),
            _ => "FORCE".into(),
        }
    }

    async fn migrate(&mut self) {
        let (table, other) = (self.pick(&TABLES), self.pick(&TABLES));
        let columns = self.columns(table).await;
        if columns.is_empty() {
            return self.create(table).await;
        }
        let clauses =
            Vec::from_iter((0..self.random.usize(1..3)).map(|_| self.clause(&columns))).join(", ");
        let statements = match self.random.u8(..24) {
            0 => vec![format!("TRUNCATE {table}")],
            1 => vec![format!("DROP TABLE {table}")],
            2 => {
                vec![format!("RENAME TABLE {table} TO spare, {other} TO {table}, spare TO {other}")]
            }
            3 => vec![
                format!("CREATE TABLE {other} LIKE {table}"),
                format!("INSERT INTO {other} SELECT * FROM {table}"),
            ],
            4 => vec![
                format!("CREATE TABLE _{table}_gho LIKE {table}"),
                format!("INSERT INTO _{table}_gho SELECT * FROM {table}"),
                format!("ALTER TABLE _{table}_gho {clauses}"),
                format!("RENAME TABLE {table} TO _{table}_del, _{table}_gho TO {table}"),
                format!("DROP TABLE _{table}_del"),
            ],
            5 => {
                let secret = self.columns("private").await.pop().unwrap().0;
                let rename =
                    format!("ALTER TABLE private RENAME COLUMN {secret} TO secret_{}", self.name());
                vec![rename, format!("INSERT INTO private VALUES ({}, '{MARK}')", self.names)]
            }
            _ => vec![format!("ALTER TABLE {table} {clauses}")],
        };
        for sql in statements {
            self.attempt(sql).await;
        }
        self.write(table).await;
    }

    /// Transactions on the tables that never change.
    fn traffic(&mut self) -> String {
        String::from_iter((0..self.random.usize(..4)).map(|_| {
            self.events += 1;
            let (event, old) = (self.events, self.random.usize(..self.events));
            let change = match self.random.u8(..6) {
                0 => format!("DELETE FROM parent WHERE id = {old};"),
                // MySQL 9.6 refuses to cascade an update through two keys.
                1 => format!("UPDATE IGNORE parent SET id = -id, code = CONCAT('d', id) WHERE id = {old};"),
                2 => format!("DELETE FROM tree WHERE id = {old}; DELETE FROM notes LIMIT 1;"),
                3 => format!("INSERT INTO tree SELECT {event}, max(id) FROM (SELECT * FROM tree) t WHERE id % 3 = 0;"),
                _ => household(event),
            };
            let [outbox, column] = OUTBOX;
            format!("BEGIN; INSERT INTO {outbox} ({column}) VALUES ({event}); DELETE FROM {outbox}; {change} INSERT INTO notes VALUES ({}); COMMIT;", event % 3)
        })) + "DO 0"
    }

    async fn play(&mut self) {
        let [outbox, column] = OUTBOX;
        self.rig
            .run(&format!(
                "{FAMILY} CREATE TABLE {outbox} ({column} int PRIMARY KEY); CREATE TABLE notes (v int); \
                 CREATE TABLE private (person int PRIMARY KEY, secret text); INSERT INTO private VALUES (0, '{MARK}')"
            ))
            .await;
        for table in &TABLES[..3] {
            self.create(table).await;
        }
        self.rig.add(&["--all", "--exclude", "private.secret"]).run().await.success();
        let (mut writer, mut is_paused) = (self.rig.mysql.session("shop").await, false);
        for _ in 0..STEPS {
            let (traffic, harm) = (self.traffic(), self.random.u8(..60));
            self.played.extend((harm < 9).then(|| format!("-- harm {harm}")));
            match harm {
                0..4 => {
                    self.rig.source(if is_paused { "resume" } else { "pause" }).await;
                    is_paused = !is_paused;
                }
                4 | 5 => {
                    promises::never_stopped(&self.rig.status().await).unwrap();
                    self.rig.cluster[0].kill();
                    self.rig.cluster[0].start().await;
                }
                6 => {
                    self.rig.restart_mysql().await;
                    writer = self.rig.mysql.session("shop").await;
                }
                7 if !is_paused => drop(tokio::join!(self.rig.settle(), writer.run(&traffic))),
                8 if !is_paused => {
                    drop(self.rig.client.control_job("shop", JobAction::Recopy).await)
                }
                _ => {}
            }
            let traffic = if harm == 7 && !is_paused { "DO 0" } else { &traffic };
            tokio::join!(self.migrate(), writer.run(traffic));
            tokio::time::sleep(Duration::from_millis(self.random.choice([0, 0, 20, 150]).unwrap()))
                .await;
        }
        self.rig.source("resume").await;
        self.check().await;
    }

    async fn check(&self) {
        self.rig.assert_equal().await;
        self.rig.assert_understood();
        let (mirrors, status) =
            (Mirror::read_all(&self.rig.client, "shop").await.unwrap(), self.rig.status().await);
        let mut names = Vec::from_iter(mirrors.iter().map(|own| own.name.clone()));
        let mut tables = self.rig.run("SHOW TABLES").await;
        names.sort();
        tables.sort();
        assert_eq!(names, tables);
        promises::unattended(&status, &mirrors, self.events as u32).unwrap();
        for mirror in &mirrors {
            assert!(!mirror.mentions(MARK), "the excluded column has flowed into {}", mirror.name);
            replay::check(mirror).expect(&mirror.name);
            let healed = mirror.events.iter().map(|event| &event.change).find(|own| is_resync(own));
            assert!(
                healed.is_none() || !STEADY.contains(&&*mirror.name),
                "{} has {healed:?}",
                mirror.name
            );
        }
    }
}
