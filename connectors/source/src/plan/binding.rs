//! Which table each mirror follows.
//!
//! A mirror follows the table that has its name, so it survives a swap. While no table has the name,
//! it follows its old table through renames, unless another mirror has a claim to the new name.

use std::collections::{BTreeMap, BTreeSet};

use sillage_proto::name::TableName;

use super::selection::Selection;
use crate::upstream::Description;

/// A mirror, as far as its binding goes.
pub struct Bound {
    pub name: TableName,
    /// The id of the table that it has followed.
    pub table: u64,
    /// Whether the stream has told more of it than the survey knows.
    pub is_ahead: bool,
}

/// What becomes of a mirror.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// The survey does not decide.
    Waits,
    /// It follows the table at this index.
    Follows(usize),
    /// It follows the table at this index, and takes its name.
    Renamed(usize),
    /// Its table is gone, or is another mirror's.
    Ends,
    /// The settings no longer select it.
    Removed,
}

/// The fate of each mirror, and the indexes of the tables that need a new one. `ended` has the names
/// of mirrors that have ended.
pub fn bind(
    mirrors: &[Bound],
    tables: &[Description],
    selection: &Selection,
    ended: &[String],
) -> (Vec<Fate>, Vec<usize>) {
    let shapes = || tables.iter().map(|table| &table.shape).enumerate();
    let by_name = BTreeMap::from_iter(shapes().map(|(n, shape)| (shape.name.to_string(), n)));
    let by_id = BTreeMap::from_iter(shapes().map(|(n, shape)| (shape.id, n)));
    let names = BTreeSet::from_iter(mirrors.iter().map(|mirror| mirror.name.to_string()));
    let ahead = mirrors.iter().filter(|mirror| mirror.is_ahead);
    let held = BTreeSet::from_iter(ahead.filter_map(|mirror| by_id.get(&mirror.table).copied()));
    let fate = |mirror: &Bound| {
        if !selection.selects(&mirror.name, true) {
            return Fate::Removed;
        }
        let namesake = by_name.get(&mirror.name.to_string()).copied();
        if mirror.is_ahead || namesake.is_some_and(|n| held.contains(&n)) {
            return Fate::Waits;
        }
        match (namesake, by_id.get(&mirror.table)) {
            (Some(n), _) => Fate::Follows(n),
            (None, None) => Fate::Ends,
            (None, Some(&n)) => {
                let new = &tables[n].shape.name;
                let (text, is_selected) = (new.to_string(), selection.selects(new, true));
                match selection.listed(&text) {
                    _ if is_selected && (names.contains(&text) || ended.contains(&text)) => {
                        Fate::Ends
                    }
                    Some(_) if new.schema == mirror.name.schema => Fate::Renamed(n),
                    Some(_) => Fate::Ends,
                    None => Fate::Follows(n),
                }
            }
        }
    };
    let fates = Vec::from_iter(mirrors.iter().map(fate));
    let mut taken = held;
    for (mirror, fate) in mirrors.iter().zip(&fates) {
        match fate {
            Fate::Follows(n) | Fate::Renamed(n) => taken.extend([*n]),
            Fate::Waits => {
                taken.extend(by_name.get(&mirror.name.to_string()));
                taken.extend(by_id.get(&mirror.table));
            }
            Fate::Ends | Fate::Removed => {}
        }
    }
    let is_new = |n: &usize| {
        !taken.contains(n) && selection.selects(&tables[*n].shape.name, tables[*n].is_ordinary)
    };
    (fates, (0..tables.len()).filter(is_new).collect())
}
