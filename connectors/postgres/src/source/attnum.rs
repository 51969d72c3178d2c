//! Works out which columns a Relation message describes.
//!
//! The message has column names in attnum order, but no attnums. It describes the table at some
//! moment between two known states: the stored [`TrackedTable`], and the catalog as it is now.
//!
//! Attnums are never reused or reordered. So a column that both states have is in the message, a
//! dropped column may be, and new columns appear in the order in which they were added. Where that
//! leaves a choice, the names decide. If they do not, there is no answer.

use super::{
    catalog::CatalogEntry,
    stored::{Attnum, TrackedTable},
};

struct Candidate<'a> {
    attnum: Attnum,
    /// The column's name in the stored state, if it is there.
    was: Option<&'a str>,
    /// The column's name in the catalog, unless it has been dropped.
    is: Option<&'a str>,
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

/// The attnum of each of `names`, if only one reading is possible.
pub fn attnums(
    tracked: &TrackedTable,
    entry: &CatalogEntry,
    names: &[&str],
) -> Option<Vec<Attnum>> {
    let mut candidates = Vec::new();
    for now in entry.attributes.iter().filter(|own| own.is_sent || own.is_dropped) {
        let attnum = now.field.attnum;
        let was = tracked.fields.iter().find(|old| old.attnum == attnum).map(|old| &*old.name);
        let is = (!now.is_dropped).then_some(&*now.field.name);
        if was.is_some() || attnum > tracked.last_attnum {
            candidates.push(Candidate { attnum, was, is });
        }
    }
    let is_named = |own: &Candidate, name: &str| {
        [own.was, own.is].contains(&Some(name)) || (own.was.is_none() && own.is.is_none())
    };
    let mut readings = read(&candidates, names, is_named);
    if let Readings::None = readings {
        readings = read(&candidates, names, |_, _| true);
    }
    if let Readings::One(attnums) = readings { Some(attnums) } else { None }
}

/// Counts, by dynamic programming, the ways to match `names` to `candidates` in order.
fn read(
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
    use crate::source::{catalog::Attribute, stored::Field};

    /// Each letter is a column, and `-` one that was dropped.
    fn find(was: &str, message: &str, is: &str) -> Option<Vec<Attnum>> {
        let fields = |letters: &str| -> Vec<Field> {
            let field =
                |(attnum, name): (_, char)| Field { attnum, name: name.into(), ..Field::default() };
            (1..).zip(letters.chars()).map(field).collect()
        };
        let mut tracked = TrackedTable {
            fields: fields(was),
            last_attnum: was.len() as i32,
            ..TrackedTable::default()
        };
        tracked.fields.retain(|field| field.name != "-");
        let attribute = |field: Field| Attribute {
            is_dropped: field.name == "-",
            is_sent: true,
            field,
            ..Attribute::default()
        };
        let entry = CatalogEntry {
            attributes: fields(is).into_iter().map(attribute).collect(),
            ..CatalogEntry::default()
        };
        attnums(&tracked, &entry, &Vec::from_iter(message.split_inclusive(|_| true)))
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
    fn a_message_with_two_readings_or_none_has_no_answer() {
        assert_eq!(find("ab", "ab", "a-b"), None);
        assert_eq!(find("a", "ax", "a--"), None);
        assert_eq!(find("ab", "a", "ab"), None);
        assert_eq!(find("ab", "abc", "ab"), None);
    }
}
