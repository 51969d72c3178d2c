//! Whether a table's rows may have changed behind the stream's back, between two surveys.

use crate::{
    stored::{Coverage, Record},
    upstream::{IfNew, Mark},
};

/// What a table needs, now that it has `marks`. They replace those of its record.
pub fn compare(record: &mut Record, marks: &[Mark]) -> IfNew {
    let new = marks.iter().filter(|mark| record.marks.binary_search(&mark.hash).is_err());
    let verdict = new.map(|mark| mark.if_new).max().unwrap_or(IfNew::Harmless);
    let mut hashes = Vec::from_iter(marks.iter().map(|mark| mark.hash));
    hashes.sort_unstable();
    hashes.dedup();
    let has_lost = record.marks.iter().any(|old| hashes.binary_search(old).is_err());
    record.marks = hashes;
    if has_lost { verdict.max(IfNew::Heal) } else { verdict }
}

/// Whether the stream may have missed changes that it used to bring. An edit that has left no trace may
/// have turned some off, and on again.
pub fn has_gap(old: &Coverage, new: &Coverage) -> bool {
    let keeps_inserts = old.inserts.iter().any(|one| new.inserts.contains(one));
    let keeps_updates = old.updates == new.updates || old.identity != new.identity;
    let is_edited = old.edition != new.edition && old.other_terms == new.other_terms;
    (!old.inserts.is_empty() && !keeps_inserts)
        || (old.updates != 0 && !keeps_updates)
        || (old.edition != 0 && is_edited)
}
