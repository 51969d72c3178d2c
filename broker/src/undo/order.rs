//! Puts a commit's rows back in an order that unique indexes and foreign keys accept.
//!
//! Rows are tried in the reverse of the commit's order, which also suits the constraints that are not modelled,
//! such as an index on an expression. A row that must wait is tried again when the row that it waits for has moved.
//! Rows that wait for each other in a ring are freed by a [`detour`](super::detour).

use std::collections::{BTreeMap, BTreeSet};

use sillage_connector::undo::{BY_HAND, Step, refusal};
use sillage_memory::Lease;
use sillage_proto::{Error, Result, v1::Value};

use super::{
    detour::{self, Detour},
    script::Writer,
    state::{Effects, Number, State, Wait},
};

/// A bound on the statements for each row, which only detours that lead nowhere reach.
const MOST_MOVES: usize = 16;

struct Order<'a, 'r> {
    state: State<'r>,
    writer: &'a mut Writer<'r>,
    /// The entries to try, the next one last.
    ready: Vec<Number>,
    /// What each entry waits for, and the same by the entry that is waited for.
    waits: BTreeMap<Number, Wait>,
    waiters: BTreeSet<(Number, Number)>,
    moves_left: usize,
}

/// Writes the statements, and returns how many rows they put back.
pub fn run<'r>(mut state: State<'r>, writer: &mut Writer<'r>, lease: &Lease) -> Result<u64> {
    let (mut ready, mut rows) = (Vec::new(), 0);
    let all = 0..state.net.entries.len() as Number;
    for entry in all.clone() {
        state.list(entry, true)?;
        for span in state.net.between.get(&entry).cloned().unwrap_or_default() {
            state.note_passing(entry, &state.net.images.row(Some(span))?.unwrap_or_default());
        }
        lease.cover(state.bytes())?;
    }
    // Children that the commit has not touched may refer to a key that has only passed from one row to another.
    for (is_primary, entry) in
        [false, true].into_iter().flat_map(|pass| all.clone().map(move |entry| (pass, entry)))
    {
        state.successor(entry, is_primary)?.map(|heir| state.join(entry, heir)).transpose()?;
    }
    for entry in all {
        if !state.is_same(entry, state.now(entry)?.as_deref(), state.wanted(entry)?.as_deref()) {
            ready.push(entry);
            rows += u64::from(state.entry(entry).copies);
        }
    }
    ready.sort_by_key(|&entry| state.entry(entry).last);
    // No key keeps a row from being added twice, so the copies are counted before any is written.
    for &entry in ready
        .iter()
        .filter(|&&entry| state.rules.tables[state.entry(entry).table as usize].key.is_empty())
    {
        count(&state, writer, entry, state.wanted(entry)?)?;
    }
    let left = Vec::from_iter(
        ready
            .iter()
            .map(|&entry| (entry, state.entry(entry).now))
            .filter(|_| writer.has_triggers()),
    );
    let moves_left = MOST_MOVES * state.net.entries.len();
    let mut order = Order {
        state,
        writer,
        ready,
        waits: BTreeMap::new(),
        waiters: BTreeSet::new(),
        moves_left,
    };
    loop {
        lease.cover(order.state.bytes() + 64 * order.waits.len() + 32 * left.len())?;
        match (order.ready.pop(), order.waits.keys().next()) {
            (Some(entry), _) => order.attempt(entry)?,
            (None, Some(&entry)) => order.break_ring(entry)?,
            (None, None) => break,
        }
    }
    for (entry, was) in left {
        let gone = order.state.net.images.row(was)?;
        // Two entries that have become one are checked as that one.
        if order.state.entry(entry).copies > 0 {
            order.writer.is_ending = true;
            count(&order.state, order.writer, entry, gone)?;
        }
    }
    Ok(rows)
}

/// Checks the copies of an entry's row or, if it has none now, of `absent`.
fn count(
    state: &State<'_>,
    writer: &mut Writer<'_>,
    entry: Number,
    absent: Option<Vec<Value>>,
) -> Result<()> {
    let (own, now) = (state.entry(entry), state.now(entry)?);
    let copies = u64::from(own.others) + if now.is_some() { own.copies.into() } else { 0 };
    now.or(absent).map_or(Ok(()), |row| writer.step(own.table as usize, &row, Step::Count(copies)))
}

impl Order<'_, '_> {
    fn attempt(&mut self, entry: Number) -> Result<()> {
        self.waits.remove(&entry).inspect(|(other, _)| _ = self.waiters.remove(&(*other, entry)));
        let wanted = self.state.wanted(entry)?;
        if self.state.is_same(entry, self.state.now(entry)?.as_deref(), wanted.as_deref()) {
            return Ok(());
        }
        match self.state.consider(entry, wanted.as_deref(), false)? {
            Ok(effects) => self.shift(entry, wanted, effects)?,
            Err(wait) => {
                self.waits.insert(entry, wait);
                self.waiters.insert((wait.0, entry));
            }
        }
        Ok(())
    }

    /// Follows the waits from an entry into a ring, or to a row that is as it should be, and takes a detour there.
    fn break_ring(&mut self, mut entry: Number) -> Result<()> {
        let (mut path, mut places) = (Vec::new(), BTreeMap::new());
        while let Some(&wait) = self.waits.get(&entry).filter(|_| !places.contains_key(&entry)) {
            places.insert(entry, path.len());
            path.push((entry, wait));
            entry = wait.0;
        }
        let ring = &path[places.get(&entry).copied().unwrap_or(path.len() - 1)..];
        match detour::find(&mut self.state, ring)? {
            Some(Detour::Shift(entry, target, effects)) => self.shift(entry, target, effects),
            Some(Detour::Join { gone, new }) => {
                [gone, new].into_iter().for_each(|entry| self.wake(entry));
                self.state.join(gone, new)
            }
            None => Err(self.no_order(entry)),
        }
    }

    fn no_order(&self, entry: Number) -> Error {
        let row = self
            .state
            .now(entry)
            .ok()
            .flatten()
            .or(self.state.wanted(entry).ok().flatten())
            .unwrap_or_default();
        let row = self.writer.name(self.state.entry(entry).table as usize, &row);
        refusal(&format!(
            "no order of statements for single rows satisfies the keys around {row}; {BY_HAND}"
        ))
    }

    /// Writes the statement that turns an entry into `target`, after the checks that it rests on.
    fn shift(&mut self, entry: Number, target: Option<Vec<Value>>, effects: Effects) -> Result<()> {
        self.moves_left = self.moves_left.checked_sub(1).ok_or_else(|| self.no_order(entry))?;
        let (rules, own) = (self.state.rules, self.state.entry(entry));
        for (reference, row, children) in &effects.parents {
            let reference = &rules.references[*reference];
            let key = &rules.uniques[reference.unique];
            self.writer.step(
                key.table,
                row,
                Step::Children(&reference.link, &key.places, *children),
            )?;
        }
        effects
            .cascaded
            .keys()
            .try_for_each(|&child| count(&self.state, self.writer, child, None))?;
        let table = own.table as usize;
        match (self.state.now(entry)?, &target) {
            (Some(now), Some(target)) => self.writer.step(table, &now, Step::Update(target))?,
            (Some(now), None) => {
                self.writer.step(table, &now, Step::Delete(own.copies.into(), own.others.into()))?
            }
            (None, Some(target)) => {
                self.writer.step(table, target, Step::Insert(own.copies.into()))?
            }
            (None, None) => {}
        }
        for (entry, row) in effects
            .cascaded
            .into_iter()
            .map(|(child, row)| (child, Some(row)))
            .chain([(entry, target)])
        {
            self.state.list(entry, false)?;
            let is_back =
                self.state.is_same(entry, row.as_deref(), self.state.wanted(entry)?.as_deref());
            let net = &mut self.state.net;
            let own = &mut net.entries[entry as usize];
            own.now = if is_back {
                own.wanted
            } else {
                row.map(|row| net.images.add_row(&row)).transpose()?
            };
            self.state.list(entry, true)?;
            self.wake(entry);
        }
        Ok(())
    }

    /// Has an entry that has moved tried again, after those that waited for it.
    fn wake(&mut self, entry: Number) {
        self.ready.push(entry);
        self.ready.extend(
            self.waiters.extract_if((entry, 0)..=(entry, Number::MAX), |_| true).map(|own| own.1),
        );
    }
}
