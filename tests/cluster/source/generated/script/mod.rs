//! Makes the steps of one seed, with no server. A seed always gives the same steps, though not the
//! same timing.
//!
//! Every statement is one that PostgreSQL accepts where there is no source. Before a check, the
//! script ends what it has begun, and gives every table a replica identity.

mod columns;
mod ddl;
mod definitions;
mod dice;
mod keys;
mod relatives;
mod schema;
mod step;
mod tables;
mod types;
mod writes;

use std::{collections::BTreeSet, time::Duration};

pub use self::{
    dice::Dice,
    schema::MARK,
    step::{Action, Expected, ExpectedMirror, Step},
};
use self::{
    schema::{Column, Family, Purpose, Role, Schema},
    types::Type,
};

/// The first names of a table and of its column.
pub const EXCLUDED: [&str; 2] = ["people", "ssn"];
/// The same. The column keeps its name and its type.
pub const OUTBOX: [&str; 2] = ["outbox", "event"];

const DRAWS: u32 = 30;

pub fn generate(seed: u64, has_virtual_columns: bool) -> Vec<Step> {
    let mut dice = Dice::new(seed);
    let mut author = Author {
        longest_rest: dice.pick([10, 100, 250]).unwrap(),
        dice,
        schema: Schema::new(has_virtual_columns),
        steps: Vec::new(),
        events: None,
        is_paused: false,
        is_down: false,
    };
    author.begin();
    // A check hides nothing, but it lets the source catch up, so most seeds have only the last.
    let early_check = author.dice.below(3 * DRAWS);
    for draw in 0..DRAWS {
        author.draw();
        if draw == early_check {
            author.check(true);
        }
    }
    author.check(false);
    author.steps
}

struct Author {
    dice: Dice,
    schema: Schema,
    steps: Vec<Step>,
    /// `None` until the first copy is done, as that puts nothing in the change tables.
    events: Option<u32>,
    longest_rest: u32,
    is_paused: bool,
    is_down: bool,
}

impl Author {
    fn begin(&mut self) {
        let (dice, schema) = (&mut self.dice, &mut self.schema);
        let mut statements = vec![types::PRELUDE.to_owned()];
        let private = Purpose::Private { can_swap: true, can_move: true };
        for ([table, column], purpose, of, role) in [
            (OUTBOX, Purpose::Outbox, Type::Big, Role::Event),
            (EXCLUDED, private, Type::Text, Role::Excluded),
        ] {
            let mut family = Family { purpose, ..tables::design(dice, true) };
            family.tables[0].name = table.into();
            family.columns.insert(1, Column { name: column.into(), ..Column::new(dice, of, role) });
            statements.push(tables::create_root(dice, &family));
            if purpose == private {
                statements.push(tables::furnish(dice, &mut family, 0));
            }
            schema.families.push(family);
        }
        for create in [tables::create, tables::create, relatives::create_partitioned] {
            statements.extend(create(dice, schema, 0));
        }
        for family in &mut schema.families {
            statements.extend(keys::mend(family));
            family.tables[0].keeps_mirror = true;
        }
        self.push(Action::Run { sql: statements.join(";\n"), probes: Vec::new() }, 0);
        self.push(Action::AddSource, 6);
        self.events = Some(0);
    }

    fn draw(&mut self) {
        // A pause or a death lasts about four draws.
        if self.is_down && self.dice.one_in(3) {
            return self.start_node();
        }
        if self.is_paused && !self.is_down && self.dice.one_in(4) {
            return self.resume();
        }
        if self.is_holding() && self.dice.one_in(4) {
            return self.end_lingering();
        }
        match self.dice.below(60) {
            0..3 if !self.is_paused && !self.is_down => {
                self.is_paused = true;
                self.push(Action::Pause, 2);
            }
            3 | 4 if !self.is_down => {
                self.is_down = true;
                self.push(Action::KillNode, 2);
            }
            // Nothing commits meanwhile, so the fate of every event is known.
            5 => {
                self.schema.families.iter_mut().for_each(|family| family.is_held = false);
                self.push(Action::CrashPostgres, 0);
            }
            6..10 if !self.is_holding() => self.linger(),
            10..14 => {
                let sql = ddl::draw(&mut self.dice, &mut self.schema, ddl::SOLITARY, false);
                self.push(Action::Run { sql, probes: Vec::new() }, 2);
            }
            _ => self.migrate(),
        }
    }

    /// One transaction of DDL, which can have writes before, between and after.
    fn migrate(&mut self) {
        let before = (self.schema.clone(), self.events);
        let (has_writes, mut statements) = (self.dice.one_in(2), Vec::new());
        if has_writes {
            let at = self.dice.pick(self.schema.free()).unwrap();
            statements.extend(self.write(at));
        }
        let mut probes = Vec::new();
        for _ in 0..self.dice.pick([1, 1, 2, 3]).unwrap() {
            statements.push(ddl::draw(&mut self.dice, &mut self.schema, ddl::ORDINARY, true));
            probes = probes_after(&before.0, &self.schema);
            if !probes.is_empty() {
                break;
            }
            for at in 0..self.schema.families.len() {
                if has_writes && self.schema.families[at].is_busy {
                    statements.extend(self.write(at));
                }
            }
        }
        // A dead node cannot stop publishing a table.
        if self.is_down && !probes.is_empty() {
            (self.schema, self.events) = before;
            return self.migrate();
        }
        self.push(Action::Run { sql: statements.join("; "), probes }, 2);
    }

    /// Statements for one transaction.
    fn write(&mut self, at: usize) -> Vec<String> {
        let family = &mut self.schema.families[at];
        family.is_busy = true;
        match (family.purpose, &mut self.events) {
            (Purpose::Outbox, None) => Vec::new(),
            (Purpose::Outbox, Some(events)) => {
                *events += 1;
                writes::event(family, *events).into()
            }
            _ => Vec::from_iter((0..2).filter_map(|_| writes::any(&mut self.dice, family))),
        }
    }

    fn is_holding(&self) -> bool {
        self.schema.families.iter().any(|family| family.is_held)
    }

    fn linger(&mut self) {
        let families = &self.schema.families;
        let others = self.schema.free().filter(|&at| families[at].purpose != Purpose::Outbox);
        let at = self.dice.pick(others).unwrap();
        let statements = [vec!["BEGIN".into()], self.write(at)].concat();
        self.schema.families[at].is_held = true;
        self.push(Action::Linger(statements.join("; ")), 2);
    }

    fn end_lingering(&mut self) {
        let end = if self.dice.one_in(4) { "ROLLBACK" } else { "COMMIT" };
        self.push(Action::Linger(end.into()), 2);
        self.schema.families.iter_mut().for_each(|family| family.is_held = false);
    }

    fn start_node(&mut self) {
        self.is_down = false;
        self.push(Action::StartNode, 4);
    }

    fn resume(&mut self) {
        self.is_paused = false;
        self.push(Action::Resume, 4);
    }

    fn check(&mut self, verifies_under_writes: bool) {
        if self.is_holding() {
            self.end_lingering();
        }
        let mends = Vec::from_iter(self.schema.families.iter_mut().flat_map(keys::mend));
        if !mends.is_empty() {
            self.push(Action::Run { sql: mends.join("; "), probes: Vec::new() }, 0);
        }
        if self.is_down {
            self.start_node();
        }
        if self.is_paused {
            self.resume();
        }
        if verifies_under_writes {
            self.push(Action::Verify, 8);
        }
        let mirrors = self.schema.families.iter().flat_map(expected_mirrors).collect();
        let action = Action::Check(Expected { mirrors, events: self.events.unwrap() });
        self.steps.push(Step { action, beside: Vec::new(), rest: Duration::ZERO });
    }

    /// Adds a step, with writes beside it to as many idle families, and to an idle outbox.
    fn push(&mut self, action: Action, writes: u32) {
        let families = &self.schema.families;
        let idle = Vec::from_iter(self.schema.free().filter(|&at| !families[at].is_busy));
        let outbox = idle.iter().find(|&&at| families[at].purpose == Purpose::Outbox).copied();
        let mut beside = Vec::new();
        for count in 0..writes {
            let Some(at) = outbox.filter(|_| count == 0).or(self.dice.pick(idle.clone())) else {
                break;
            };
            match self.write(at) {
                statements if self.dice.one_in(2) => beside.extend(statements),
                statements => beside.push(statements.join("; ")),
            }
        }
        beside.retain(|sql| !sql.is_empty());
        self.schema.families.iter_mut().for_each(|family| family.is_busy = false);
        // The long one outlasts a poll of the catalog.
        let rest = if self.dice.one_in(25) { 1200 } else { self.dice.below(self.longest_rest) };
        self.steps.push(Step { action, beside, rest: Duration::from_millis(rest.into()) });
    }
}

/// An update of no row, for each table that has lost its replica identity.
fn probes_after(before: &Schema, after: &Schema) -> Vec<String> {
    let mut had = BTreeSet::new();
    for family in &before.families {
        let tables = family.leaves().iter().filter(|table| family.has_identity(table));
        had.extend(tables.map(|table| table.id));
    }
    let mut probes = Vec::new();
    for family in &after.families {
        let column = &family.writable().next().unwrap().name;
        for table in family.leaves() {
            if had.contains(&table.id) && !family.has_identity(table) {
                probes.push(format!(
                    "UPDATE ONLY {} SET {column} = {column} WHERE false",
                    table.name
                ));
            }
        }
    }
    probes
}

fn expected_mirrors(family: &Family) -> impl Iterator<Item = ExpectedMirror> {
    let mirrored = if family.is_partitioned { &family.tables[..1] } else { &family.tables };
    mirrored.iter().map(|table| {
        let names = table.former_names.iter().chain([&table.name]).cloned();
        let excluded = family.with_role(Role::Excluded).next();
        ExpectedMirror {
            table: table.name.clone(),
            names: names.take(if table.keeps_mirror { 1 } else { usize::MAX }).collect(),
            excluded: excluded.map(|column| column.name.trim_matches('"').into()),
        }
    })
}
