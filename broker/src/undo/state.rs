//! The commit's rows as the script so far leaves them, and what a next statement would do to them.
//!
//! Only these rows are modelled. All others are the same before and after the commit, so a parent that is not
//! among them is always there. A child that was added since is what the script's checks are for.

use std::collections::{BTreeMap, BTreeSet};

use sillage_connector::undo::differ;
use sillage_proto::{
    Result,
    v1::{ReferentialAction, Value},
};

use super::{
    net::{ENTRY_BYTES, Entry, Net},
    rules::{Rules, Token, acts},
};

/// The number of an entry.
pub type Number = u32;

/// The entries that have each token.
#[derive(Default)]
struct Listing(BTreeSet<(Token, Number)>);

impl Listing {
    fn of(&self, token: Option<Token>) -> impl Iterator<Item = Number> {
        token
            .into_iter()
            .flat_map(|token| self.0.range((token, 0)..=(token, Number::MAX)))
            .map(|own| own.1)
    }

    fn set(&mut self, token: Option<Token>, entry: Number, has_it: bool) {
        if let Some(token) = token {
            _ = if has_it { self.0.insert((token, entry)) } else { self.0.remove(&(token, entry)) };
        }
    }
}

/// Why a statement must wait for another entry.
#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    /// That one has the value of this unique index.
    Taken(usize),
    /// That one is to be the parent, by this foreign key.
    NoParent(usize),
    /// That one is still a child, by this foreign key.
    HasChild(usize),
}

pub type Wait = (Number, Cause);

/// What a statement rests on, and what it does beside its own row.
#[derive(Default)]
pub struct Effects {
    /// For each foreign key that would act: the parent's row, and how many children are known.
    pub parents: Vec<(usize, Vec<Value>, u64)>,
    /// The rows that ON UPDATE CASCADE changes, with their new values.
    pub cascaded: BTreeMap<Number, Vec<Value>>,
}

pub struct State<'a> {
    pub rules: &'a Rules,
    pub net: Net,
    holders: Listing,
    children: Listing,
    /// For each key that is referred to, the entry that must have it in the end.
    heirs: Listing,
    /// The tokens of such keys that rows have had only within the commit, or after it.
    passing: BTreeSet<Token>,
}

impl<'a> State<'a> {
    pub fn new(rules: &'a Rules, net: Net) -> State<'a> {
        let (holders, children, heirs, passing) = Default::default();
        State { rules, net, holders, children, heirs, passing }
    }

    pub fn bytes(&self) -> usize {
        let listed =
            self.holders.0.len() + self.children.0.len() + self.heirs.0.len() + self.passing.len();
        self.net.entries.len() * ENTRY_BYTES + self.net.between_bytes + 32 * listed
    }

    pub fn entry(&self, entry: Number) -> &Entry {
        &self.net.entries[entry as usize]
    }

    pub fn now(&self, entry: Number) -> Result<Option<Vec<Value>>> {
        self.net.images.row(self.entry(entry).now)
    }

    pub fn wanted(&self, entry: Number) -> Result<Option<Vec<Value>>> {
        self.net.images.row(self.entry(entry).wanted)
    }

    /// Whether two states of an entry are the same, in all that a statement writes.
    pub fn is_same(&self, entry: Number, a: Option<&[Value]>, b: Option<&[Value]>) -> bool {
        let table = &self.rules.tables[self.entry(entry).table as usize];
        a.is_some() == b.is_some() && a.zip(b).is_none_or(|(a, b)| !differ(a, b, table.written()))
    }

    /// Lists an entry under its tokens, or takes it off. Nothing else may change between the two.
    pub fn list(&mut self, entry: Number, is_listed: bool) -> Result<()> {
        let (rules, table) = (self.rules, self.entry(entry).table as usize);
        let (now, wanted) = (self.now(entry)?, self.wanted(entry)?);
        for (number, unique) in rules.uniques_of(table) {
            let [held, inherited] =
                [&now, &wanted].map(|row| rules.token(number, row.as_ref()?, &unique.places));
            self.holders.set(held, entry, is_listed);
            if unique.is_referred {
                self.heirs.set(inherited, entry, is_listed);
                self.passing.extend(held.filter(|_| held != inherited));
            }
        }
        for (number, _, places) in rules.references_from(table) {
            self.children.set(
                now.as_ref().and_then(|row| rules.child_token(number, row, places)),
                entry,
                is_listed,
            );
        }
        Ok(())
    }

    /// Notes the keys that a row has had within the commit.
    pub fn note_passing(&mut self, entry: Number, row: &[Value]) {
        let referred =
            self.rules.uniques_of(self.entry(entry).table as usize).filter(|own| own.1.is_referred);
        self.passing.extend(
            referred.filter_map(|(number, unique)| self.rules.token(number, row, &unique.places)),
        );
    }

    /// What it would take to turn an entry into `target` now. With `defers`, a constraint that is checked only at
    /// the commit may be broken.
    pub fn consider(
        &self,
        entry: Number,
        target: Option<&[Value]>,
        defers: bool,
    ) -> Result<Result<Effects, Wait>> {
        let now = self.now(entry)?;
        let wait = target.and_then(|target| self.lacks(entry, now.as_deref(), target, defers));

        match (wait, now) {
            (Some(wait), _) => Ok(Err(wait)),
            (None, Some(now)) => self.effects(entry, now, target, defers),
            (None, None) => Ok(Ok(Effects::default())),
        }
    }

    /// A unique value that is not free, or a parent that is not there to stay.
    fn lacks(
        &self,
        entry: Number,
        now: Option<&[Value]>,
        target: &[Value],
        defers: bool,
    ) -> Option<Wait> {
        let (rules, table) = (self.rules, self.entry(entry).table as usize);
        let changes =
            |places: &[usize]| now.is_none_or(|now| differ(now, target, places.iter().copied()));
        for (number, unique) in rules
            .uniques_of(table)
            .filter(|(_, own)| !(defers && own.is_deferred) && changes(&own.places))
        {
            if let Some(holder) = self
                .holders
                .of(rules.token(number, target, &unique.places))
                .find(|&other| other != entry)
            {
                return Some((holder, Cause::Taken(number)));
            }
        }
        for (number, reference, places) in rules.references_from(table) {
            let (token, key) =
                (rules.token(reference.unique, target, places), &rules.uniques[reference.unique]);
            let is_own =
                key.table == table && token == rules.token(reference.unique, target, &key.places);
            if is_own || !changes(places) || (defers && reference.link.is_deferred) {
                continue;
            }
            let mut holders = self.holders.of(token).filter(|&other| other != entry);
            match self.heirs.of(token).next() {
                Some(heir) if !holders.any(|holder| holder == heir) => {
                    return Some((heir, Cause::NoParent(number)));
                }
                None if token.is_some_and(|token| self.passing.contains(&token))
                    && holders.next().is_none() =>
                {
                    return Some((entry, Cause::NoParent(number)));
                }
                _ => {}
            }
        }
        None
    }

    /// For a row that is to be deleted, one that is to be inserted with a key of it that others may refer to. A key
    /// other than the primary one comes first, as a change of that is what makes a delete and an insert.
    pub fn successor(&self, entry: Number, is_primary: bool) -> Result<Option<Number>> {
        let (own, table) =
            (self.entry(entry), &self.rules.tables[self.entry(entry).table as usize]);
        let Some(now) = self.now(entry)?.filter(|_| own.wanted.is_none()) else { return Ok(None) };
        let uniques = self
            .rules
            .uniques_of(own.table as usize)
            .filter(|(_, own)| own.is_referred && (own.places == table.key) == is_primary);
        for heir in uniques.flat_map(|(number, unique)| {
            self.heirs.of(self.rules.token(number, &now, &unique.places))
        }) {
            if self.can_join(entry, heir)? {
                return Ok(Some(heir));
            }
        }
        Ok(None)
    }

    /// Whether one entry is a delete and the other an insert, which one UPDATE can stand for.
    pub fn can_join(&self, gone: Number, new: Number) -> Result<bool> {
        let fixed = self.rules.tables[self.entry(new).table as usize].fixed.iter().copied();
        let are_halves = self.entry(gone).wanted.is_none() && self.entry(new).now.is_none();
        Ok(are_halves
            && self
                .now(gone)?
                .zip(self.wanted(new)?)
                .is_some_and(|(old, row)| !differ(&old, &row, fixed)))
    }

    /// Makes an update of the insert `new`, and nothing of the delete `gone`.
    pub fn join(&mut self, gone: Number, new: Number) -> Result<()> {
        [gone, new].into_iter().try_for_each(|entry| self.list(entry, false))?;
        let Net { entries, between, .. } = &mut self.net;
        entries[new as usize].now = entries[gone as usize].now.take();
        entries[gone as usize].copies = 0;
        between.remove(&new);
        self.list(new, true)
    }

    /// Follows the foreign keys to the keys that a row gives up.
    fn effects(
        &self,
        entry: Number,
        now: Vec<Value>,
        target: Option<&[Value]>,
        defers: bool,
    ) -> Result<Result<Effects, Wait>> {
        let (rules, mut effects) = (self.rules, Effects::default());
        let mut open = vec![(entry, now, target.map(Vec::from))];
        while let Some((parent, old, new)) = open.pop() {
            for (number, reference, key) in rules.references_to(self.entry(parent).table as usize) {
                let token = rules.child_token(number, &old, key);
                if token.is_none()
                    || new.as_ref().is_some_and(|new| !differ(&old, new, key.iter().copied()))
                {
                    continue;
                }
                let action = reference.action(new.is_none());
                let moved = new.as_ref().filter(|new| {
                    action == ReferentialAction::Cascade
                        && rules.child_token(number, new, key).is_some()
                });
                let may_dangle = defers
                    && reference.link.is_deferred
                    && action == ReferentialAction::Unspecified;
                let mut count = 0;
                for child in self.children.of(token).take_while(|_| !may_dangle) {
                    count += u64::from(self.entry(child).copies + self.entry(child).others);
                    match (moved, &reference.child) {
                        (_, Some((_, places)))
                            if child == entry
                                && match target {
                                    Some(target) => {
                                        !rules.is_own_child
                                            && rules.child_token(number, target, places) != token
                                    }
                                    None => !rules.is_own_child || acts(action),
                                } => {}
                        (Some(new), Some((_, places))) if child != entry => {
                            let before = effects
                                .cascaded
                                .get(&child)
                                .cloned()
                                .or(self.now(child)?)
                                .unwrap_or_default();
                            let mut after = before.clone();
                            places
                                .iter()
                                .zip(key)
                                .for_each(|(&own, &theirs)| after[own] = new[theirs].clone());
                            if differ(&before, &after, places.iter().copied()) {
                                effects.cascaded.insert(child, after.clone());
                                open.push((child, before, Some(after)));
                            }
                        }
                        _ => return Ok(Err((child, Cause::HasChild(number)))),
                    }
                }
                effects.parents.extend(acts(action).then(|| (number, old.clone(), count)));
            }
        }
        Ok(Ok(effects))
    }
}
