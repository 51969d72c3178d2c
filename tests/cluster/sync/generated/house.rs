//! The source's tables that each target had before its sync, and what the application does with them.
//!
//! A host keeps its `born` for life, whatever its key. The founders are never deleted, so what a target has
//! of its own about them must stay.

use super::odd::Odd;
use crate::source::generated::script::Dice;

/// The highest `born` of a founder.
pub const FOUNDERS: u32 = 6;

const TABLES: &str = "\
CREATE SCHEMA house;
CREATE TYPE house.tide AS ENUM ('ebb', 'it''s flood');
CREATE TABLE house.host (id int PRIMARY KEY, born int NOT NULL, code int NOT NULL UNIQUE, n int,
    label varchar(20), doc jsonb, tide house.tide);
CREATE TABLE house.guest (id int PRIMARY KEY,
    host int REFERENCES house.host ON UPDATE CASCADE ON DELETE CASCADE);
CREATE TABLE house.diary (born int, line text);
ALTER TABLE house.diary REPLICA IDENTITY FULL";

/// Each is made once at most.
const MIGRATIONS: [&str; 7] = [
    "ALTER TABLE house.host ALTER n TYPE bigint; UPDATE house.host SET n = 1e12 WHERE born = 1",
    "ALTER TABLE house.host ALTER id TYPE bigint; ALTER TABLE house.guest ALTER host TYPE bigint",
    "ALTER TABLE house.host ALTER label TYPE text",
    "ALTER TABLE house.host ALTER born TYPE numeric(12,2)",
    "ALTER TABLE house.host ADD extra int DEFAULT 1",
    "ALTER TABLE house.host ADD since date DEFAULT '2020-02-29'; ALTER TABLE house.host RENAME since TO day",
    "ALTER TABLE house.diary ADD mood text DEFAULT 'it''s'",
];

pub struct House {
    dice: Dice,
    odd: Odd,
    migrations: Vec<&'static str>,
    /// Every transaction so far.
    pub script: Vec<String>,
}

fn hosts(numbers: &str) -> String {
    format!(
        "WITH new AS (INSERT INTO house.host SELECT x, x, x, x % 7, 'h' || x, jsonb_build_object('n', x, \
         'a', ARRAY[0.5, NULL]), (enum_range(NULL::house.tide))[1 + x % 3] FROM {numbers} x RETURNING id) \
         INSERT INTO house.guest SELECT fresh(), id FROM new"
    )
}

impl House {
    pub fn new(mut dice: Dice) -> House {
        House { odd: Odd::new(&mut dice), dice, migrations: MIGRATIONS.into(), script: Vec::new() }
    }

    /// The next transactions.
    pub fn draw(&mut self) -> Vec<String> {
        let drawn = match self.script.is_empty() {
            true => vec![TABLES.into(), hosts(&format!("generate_series(1, {FOUNDERS})"))],
            false => vec![self.change(), self.odd.change(&mut self.dice)],
        };
        self.script.extend(drawn.clone());
        drawn
    }

    fn change(&mut self) -> String {
        let dice = &mut self.dice;
        let (a, b) = (1 + dice.below(FOUNDERS / 2), FOUNDERS - dice.below(FOUNDERS / 2));
        let some = format!("born::int % 3 = {}", dice.below(3));
        match dice.below(12) {
            0 | 1 => hosts("fresh(2)"),
            2 => format!("DELETE FROM house.host WHERE born > {FOUNDERS} AND {some}"),
            3 | 4 => format!("UPDATE house.host SET id = fresh() WHERE {some}"),
            5 => format!("UPDATE house.host SET n = fresh(), code = fresh() WHERE {some}"),
            6 => format!(
                "UPDATE house.host SET code = -code WHERE born IN ({a}, {b}); \
                 UPDATE house.host h SET code = -o.code FROM house.host o \
                 WHERE h.code < 0 AND o.code < 0 AND h.id <> o.id"
            ),
            7 => {
                "INSERT INTO house.diary SELECT born, 'dear' FROM house.host, generate_series(1, 2)"
                    .into()
            }
            8 => format!("UPDATE house.diary SET line = upper(line) WHERE {some}"),
            9 => format!(
                "DELETE FROM house.diary WHERE ctid IN (SELECT ctid FROM house.diary WHERE {some} LIMIT 3)"
            ),
            // The syncs are added after the second draw.
            _ => match dice.pick(0..self.migrations.len()).filter(|_| self.script.len() > 2) {
                Some(at) => self.migrations.remove(at).into(),
                None => hosts("fresh(1)"),
            },
        }
    }
}
