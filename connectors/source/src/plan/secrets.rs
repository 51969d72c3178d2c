//! Which columns stay out of a mirror.
//!
//! An exclusion follows its column through renames. It also *withholds* each column that may hold the
//! same values, until the settings include that by name:
//!
//! - a column that takes an excluded name, or has the name of one in a related table;
//! - a column that is generated from one that stays out;
//! - a column that appears just as an excluded one vanishes, as in a swapped table;
//! - in a table that appears later, a column with any excluded name or, if the table looks like a
//!   new version of one with exclusions, any column that the old version's mirror lacks.
//!
//! A mirror that is dropped leaves its record, whose secrets pass to the next mirror of its table or of
//! its name.

use std::collections::BTreeSet;

use sillage_proto::{
    limits,
    name::{RESERVED_PREFIX, check_name, fold, matches},
};

use super::selection::Selection;
use crate::{
    stored::{Field, LeftOut, Record},
    upstream::Shape,
};

/// What the settings, and the other tables, say of one table's columns.
#[derive(Default)]
pub struct Rules {
    excluded: Vec<String>,
    included: Vec<String>,
    /// The names that are withheld.
    suspect: Vec<String>,
}

fn secrets(record: &Record) -> impl Iterator<Item = &String> {
    record.fields.iter().filter(|field| field.is_secret()).map(|field| &field.name)
}

/// Has a record's secrets go by other names too, as its table may have renamed them since the record
/// was made. `now` has that table's columns at some moment. `twins` pairs the name that each column
/// of another table had at that moment with its name in the shape that is to be decided on.
pub fn add_aliases(record: &mut Record, now: &[Field], twins: &[(&String, &String)]) {
    let is_secret = |own: &&Field| record.field(own.id).is_some_and(Field::is_secret);
    let mut names = Vec::from_iter(now.iter().filter(is_secret).map(|own| own.name.clone()));
    let twins = twins.iter().filter(|(then, _)| names.contains(then));
    names.extend(Vec::from_iter(twins.map(|(_, name)| (*name).clone())));
    suspect(record, names.into_iter());
}

/// Has `names` count as those of a record's secrets.
pub fn suspect(record: &mut Record, names: impl Iterator<Item = String>) {
    let alias = |name| Field { name, left_out: LeftOut::Withheld.into(), ..Field::default() };
    record.fields.extend(names.map(alias));
}

impl Rules {
    /// The rules for the mirror `mirror` of `shape`. `guarded` has the records that have secrets.
    /// `is_late` says that the table has appeared since the settings were given.
    pub fn new(
        mirror: &str,
        shape: &Shape,
        selection: &Selection,
        guarded: &[Record],
        is_late: bool,
    ) -> Rules {
        let listed = selection.listed(mirror).cloned().unwrap_or_default();
        let names = || shape.columns.iter().map(|own| &own.field.name);
        let has = |name: &String| names().any(|own| matches(own, name));
        let mut suspect = Vec::new();
        for other in guarded {
            let is_late = match (other.is_former, other.mirror == mirror) {
                (false, true) => continue,
                (false, false) => is_late,
                (true, is_namesake) => is_namesake,
            };
            if is_late || other.id == shape.id || shape.relatives.contains(&other.id) {
                suspect.extend(secrets(other).cloned());
            }
            let mirrored = || other.columns.iter().map(|own| &own.column.name);
            // Most tables have a column `id`, so a key alone takes a like name, or as many columns.
            let stem = other.mirror.rsplit('.').next().unwrap_or_default();
            let is_telling = other.columns.len() > other.key.len()
                || fold(&shape.name.table).contains(&*fold(stem))
                || shape.columns.len() == other.fields.iter().filter(|own| own.id != 0).count();
            if is_late && is_telling && mirrored().all(has) && !secrets(other).all(has) {
                suspect.extend(names().filter(|name| mirrored().all(|own| own != *name)).cloned());
            }
        }
        if is_late {
            suspect.extend(selection.all_listed().flat_map(|own| own.excluded_columns.clone()));
        }
        Rules { excluded: listed.excluded_columns, included: listed.included_columns, suspect }
    }

    /// The fields of `shape`, each with what is decided of it. `before` has what each of them was, and
    /// `has_lost` says that a secret column has gone.
    pub fn apply(&self, shape: &Shape, before: &[Option<&Field>], has_lost: bool) -> Vec<Field> {
        let mut fields = Vec::from_iter(shape.columns.iter().map(|own| own.field.clone()));
        let is_mirrored =
            |was: &Option<&Field>| was.is_some_and(|was| was.left_out() == LeftOut::No);
        for (field, was) in fields.iter_mut().zip(before) {
            let (name, state) = (&field.name, was.map(Field::left_out));
            let is_near = |names: &[String]| names.iter().any(|other| matches(other, name));
            let has_name = was.is_none_or(|was| was.name == *name);
            let is_doubtful = state == Some(LeftOut::Withheld)
                || is_near(&self.suspect)
                || (!has_name && is_near(&self.excluded))
                || (was.is_none() && has_lost);
            let is_excluded = self.excluded.contains(name) && has_name;
            field.set_left_out(match state {
                Some(LeftOut::Excluded) => LeftOut::Excluded,
                _ if is_excluded && state != Some(LeftOut::Withheld) => LeftOut::Excluded,
                _ if is_doubtful && !self.included.contains(name) => LeftOut::Withheld,
                _ => LeftOut::No,
            });
        }
        for (n, own) in shape.columns.iter().enumerate() {
            let is_secret = |id: &i32| fields.iter().any(|own| own.id == *id && own.is_secret());
            if own.inputs.iter().any(is_secret)
                && !(fields[n].is_secret() || self.included.contains(&own.field.name))
            {
                fields[n].set_left_out(LeftOut::Withheld);
            }
        }
        // Of two names that clash, the one that the mirror has already wins.
        let mut order = Vec::from_iter(0..fields.len());
        order.sort_by_key(|&n| {
            !(is_mirrored(&before[n]) && before[n].is_some_and(|was| was.name == fields[n].name))
        });
        let mut taken = BTreeSet::new();
        for n in order {
            let name = &fields[n].name;
            let is_valid = check_name("column", name).is_ok() && !name.starts_with(RESERVED_PREFIX);
            if fields[n].left_out() == LeftOut::No
                && !(is_valid && taken.len() < limits::COLUMNS && taken.insert(fold(name)))
            {
                fields[n].set_left_out(LeftOut::Unfit);
            }
        }
        fields
    }
}
