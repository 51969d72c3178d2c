//! Works out which columns a Relation message describes.
//!
//! The message has column names in attnum order, but no attnums. It describes the table at some
//! moment between two known states: the mirror's record, and the catalog as it is now.
//!
//! Attnums are never reused or reordered. So a column that both states have is in the message, a
//! dropped column may be, and new columns appear in the order in which they were added. Where that
//! leaves a choice, the names decide. If they do not, the reading is a guess, which a heal corrects.
//!
//! Names can mislead, so one name never clears a cell that may be that of a secret column. It also
//! takes every secret column's being in the message under its own name, or the cell's being the key's.

use sillage_source::Record;

use crate::source::catalog::columns::Attribute;

type Attnum = i32;

pub struct Reading {
    /// The table's columns, each with its place in the message, if it has one.
    pub columns: Vec<(Attnum, Option<usize>)>,
    pub is_sure: bool,
    /// The places that may be those of a secret column.
    pub unsafe_cells: Vec<usize>,
}

struct Candidate<'a> {
    attnum: Attnum,
    /// The column's name in the stored state, if it is there.
    was: Option<&'a str>,
    /// The column's name in the catalog, unless it has been dropped.
    is: Option<&'a str>,
    is_secret: bool,
    is_key: bool,
}

/// None, one or many ways to read the message so far.
#[derive(Clone)]
enum Readings {
    None,
    One(Vec<Attnum>),
    Many,
}

impl Readings {
    fn or(self, other: Readings) -> Readings {
        match (self, other) {
            (Readings::None, only) | (only, Readings::None) => only,
            _ => Readings::Many,
        }
    }

    fn then(mut self, attnum: Attnum) -> Readings {
        if let Readings::One(attnums) = &mut self {
            attnums.push(attnum);
        }
        self
    }
}

/// Reads the message's `names`. `now` has the columns that the server sends, and those that it has
/// dropped. It is `None` if the table is gone.
pub fn read(known: Option<&Record>, now: Option<&[Attribute]>, names: &[&str]) -> Reading {
    let (fields, last) = known.map_or((&[][..], 0), |known| (&known.fields, known.last_field));
    let candidate = |attnum, is| {
        let was = fields.iter().find(|old| old.id == attnum);
        let is_secret = was.is_some_and(|old| old.is_secret());
        let is_key = known.is_some_and(|known| known.key.contains(&attnum));
        let own = Candidate { attnum, was: was.map(|old| &*old.name), is, is_secret, is_key };
        Some(own).filter(|_| was.is_some() || attnum > last)
    };
    let candidates: Vec<_> = match now {
        Some(now) => {
            let name = |own| Some(own).filter(|own: &&Attribute| !own.is_dropped);
            now.iter()
                .filter_map(|own| candidate(own.field.id, name(own).map(|own| &*own.field.name)))
                .collect()
        }
        // Of a table that is gone, only a message that differs from the record is doubted.
        None => {
            let is_same = fields.iter().map(|old| &*old.name).eq(names.iter().copied());
            let old = fields
                .iter()
                .filter_map(|old| candidate(old.id, Some(&*old.name).filter(|_| is_same)));
            let new = (last + 1..).take(if is_same { 0 } else { names.len() });
            old.chain(new.filter_map(|attnum| candidate(attnum, None))).collect()
        }
    };
    let is_named = |own: &Candidate, name: &str| {
        [own.was, own.is].contains(&Some(name)) || (own.was.is_none() && own.is.is_none())
    };
    let mut readings = count(&candidates, names, is_named);
    if let Readings::None = readings {
        readings = count(&candidates, names, |_, _| true);
    }
    let unsafe_cells = unsafe_cells(&candidates, names);
    match readings {
        Readings::One(attnums) => {
            let columns = attnums.into_iter().zip((0..).map(Some)).collect();
            Reading { columns, is_sure: true, unsafe_cells }
        }
        _ => Reading {
            columns: guess(&candidates, names, &unsafe_cells),
            is_sure: false,
            unsafe_cells,
        },
    }
}

fn unsafe_cells(candidates: &[Candidate], names: &[&str]) -> Vec<usize> {
    let certain =
        |some: &[Candidate]| some.iter().filter(|own| own.was.and(own.is).is_some()).count();
    let secrets = candidates.iter().enumerate().filter(|(_, own)| own.is_secret);
    let places = secrets.map(|(n, _)| {
        let room = names.len().saturating_sub(certain(&candidates[n + 1..]));
        certain(&candidates[..n])..room.min(n + 1)
    });
    let bearers =
        |name| candidates.iter().filter(move |own| [own.was, own.is].contains(&Some(name)));
    let is_seen = |secret: &Candidate| {
        let is_own = |name| bearers(name).map(|own| own.attnum).eq([secret.attnum]);
        names.iter().copied().any(is_own)
    };
    let are_seen = candidates.iter().filter(|own| own.is_secret).all(is_seen);
    let is_cleared = |name| {
        bearers(name).all(|own| !own.is_secret) && bearers(name).any(|own| are_seen || own.is_key)
    };
    places.flatten().filter(|&at| !is_cleared(names[at])).collect()
}

/// Matches by name, and then by place. A known column is taken to be dropped only if it is by now, as
/// that cannot be undone.
fn guess(
    candidates: &[Candidate],
    names: &[&str],
    unsafe_cells: &[usize],
) -> Vec<(Attnum, Option<usize>)> {
    let mut free = Vec::from_iter((0..names.len()).filter(|at| !unsafe_cells.contains(at)));
    let mut take = |name: Option<&str>| {
        let found = free.iter().position(|&at| Some(names[at]) == name)?;
        Some(free.remove(found))
    };
    let (known, new): (Vec<_>, Vec<_>) = candidates.iter().partition(|own| own.was.is_some());
    let mut columns = Vec::from_iter(
        known.iter().map(|own| (own.attnum, take(own.was).filter(|_| !own.is_secret))),
    );
    for (own, (_, cell)) in known.iter().zip(&mut columns).filter(|(own, _)| !own.is_secret) {
        *cell = cell.or_else(|| take(own.is));
    }
    let is_taken = |name: Option<&str>| known.iter().any(|own| own.was == name);
    let new = new.iter().filter(|own| !is_taken(own.is));
    columns.extend(new.filter_map(|own| Some((own.attnum, Some(take(own.is)?)))));
    let is_gone = candidates.iter().all(|own| own.is.is_none());
    for at in free {
        let placed = || columns.iter().filter_map(|(attnum, cell)| Some((*attnum, (*cell)?)));
        let is_unused = |own: &&Candidate| {
            placed().all(|(attnum, _)| attnum != own.attnum)
                && (own.was.is_none() || (!own.is_secret && unsafe_cells.is_empty()))
        };
        let is_in_order =
            |own: &&Candidate| placed().all(|(attnum, cell)| (attnum < own.attnum) == (cell < at));
        let mut unused = candidates.iter().filter(is_unused);
        // A table that is gone has no catalog to contradict a new id.
        let found = unused.clone().find(is_in_order);
        if let Some(own) = found.or_else(|| unused.find(|own| is_gone && own.was.is_none())) {
            columns.retain(|(attnum, _)| *attnum != own.attnum);
            columns.push((own.attnum, Some(at)));
        }
    }
    let is_dropped = |own: &&Candidate| {
        own.is.is_none() && !own.is_secret && own.was.is_some_and(|was| !names.contains(&was))
    };
    for own in candidates.iter().filter(is_dropped) {
        columns.retain(|column| *column != (own.attnum, None));
    }
    columns.sort_unstable();
    columns
}

/// Counts, by dynamic programming, the ways to match `names` to `candidates` in order.
fn count(
    candidates: &[Candidate],
    names: &[&str],
    fits: impl Fn(&Candidate, &str) -> bool,
) -> Readings {
    // `ways[n]` reads the first n names from the candidates so far.
    let mut ways = vec![Readings::None; names.len() + 1];
    ways[0] = Readings::One(Vec::new());
    for own in candidates {
        for n in (0..=names.len()).rev() {
            let before = std::mem::replace(&mut ways[n], Readings::None);
            let is_later = own.was.is_none() && n == names.len();
            if own.is.is_none() || is_later {
                ways[n] = before.clone();
            }
            if names.get(n).is_some_and(|name| fits(own, name)) {
                let other = std::mem::replace(&mut ways[n + 1], Readings::None);
                ways[n + 1] = other.or(before.then(own.attnum));
            }
        }
    }
    ways.swap_remove(names.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use sillage_source::{Field, LeftOut};

    /// Each letter is a column, `-` one that was dropped, and `s` a secret one. A table with
    /// no column is gone.
    fn reading(was: &str, message: &str, is: &str) -> Reading {
        let fields = |letters: &str| -> Vec<Field> {
            let field = |(id, name): (_, char)| {
                let left_out = if name == 's' { LeftOut::Excluded } else { LeftOut::No };
                Field { id, name: name.into(), left_out: left_out.into(), ..Field::default() }
            };
            (1..).zip(letters.chars()).map(field).collect()
        };
        let mut record = Record::default();
        (record.fields, record.last_field) = (fields(was), was.len() as i32);
        record.fields.retain(|field| field.name != "-");
        let attribute = |field: Field| Attribute {
            is_dropped: field.name == "-",
            field,
            ..Attribute::default()
        };
        let now = Vec::from_iter(fields(is).into_iter().map(attribute));
        let now = Some(&now[..]).filter(|now| !now.is_empty());
        read(Some(&record), now, &Vec::from_iter(message.split_inclusive(|_| true)))
    }

    fn find(was: &str, message: &str, is: &str) -> Option<Vec<Attnum>> {
        let reading = Some(reading(was, message, is)).filter(|reading| reading.is_sure);
        reading.map(|reading| reading.columns.iter().map(|(attnum, _)| *attnum).collect())
    }

    #[test]
    fn every_cell_that_a_secret_column_may_have_is_unsafe() {
        assert_eq!(reading("asb", "asb", "asb").unsafe_cells, [1]);
        assert_eq!(reading("absc", "asc", "a-sc").unsafe_cells, [1]);
        assert_eq!(reading("absc", "scd", "--scd").unsafe_cells, [0]);
        // b was dropped, s took its name for a while, and the message lacks the name s.
        assert_eq!(reading("abs", "ab", "a--").unsafe_cells, [1]);
        // b was dropped, s took its name, and a new column took that of s.
        assert_eq!(reading("abs", "abs", "a-bs").unsafe_cells, [1, 2]);
    }

    #[test]
    fn a_message_is_placed_between_the_shape_and_the_catalog() {
        for (was, message, is, attnums) in [
            ("ab", "ab", "abc", &[1, 2][..]),
            ("ab", "abc", "abcd", &[1, 2, 3]),
            ("ab", "ba", "ba", &[1, 2]),
            ("ab", "ax", "ay", &[1, 2]),
            ("ab", "ab", "a-c", &[1, 2]),
            ("ab", "ac", "a-c", &[1, 3]),
            ("a-c", "acx", "a-c-", &[1, 3, 4]),
            ("abc", "ac", "a--", &[1, 3]),
        ] {
            assert_eq!(find(was, message, is).as_deref(), Some(attnums), "{was} {message} {is}");
        }
    }

    #[test]
    fn each_column_of_a_table_that_is_gone_has_a_cell_unless_that_may_be_secret() {
        let columns = |was, message| reading(was, message, "").columns;
        assert_eq!(columns("abc", "axc"), [(1, Some(0)), (2, Some(1)), (3, Some(2))]);
        assert_eq!(columns("abc", "acx"), [(1, Some(0)), (3, Some(1)), (4, Some(2))]);
        assert_eq!(columns("abs", "ax"), [(1, None), (3, None)]);
    }

    #[test]
    fn a_cell_whose_name_no_column_has_is_placed_by_its_neighbours() {
        assert_eq!(reading("", "ab", "-xy").columns, [(1, Some(0)), (2, Some(1))]);
        assert_eq!(reading("sbc", "sb", "s--b").columns, [(1, None), (2, Some(1))]);
        assert_eq!(reading("a", "ax", "a--").columns, [(1, Some(0)), (2, Some(1))]);
    }

    #[test]
    fn a_message_with_two_readings_or_none_is_not_sure() {
        assert_eq!(find("ab", "ab", "a-b"), None);
        assert_eq!(find("a", "ax", "a--"), None);
        assert_eq!(find("ab", "a", "ab"), None);
        assert_eq!(find("ab", "abc", "ab"), None);
    }
}
