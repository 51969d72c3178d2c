//! Accumulates the classes of all the values in a column, with a count and the first example of
//! each class. A column gets a type only if that type holds every value. Otherwise the column is
//! text, which holds anything as written.

use sillage_proto::{excerpt, v1::TypeKind};

use super::class::{Class, classify};
use crate::{Error, Result, advice, notation::Notation, proof::Finding, read::Field};

/// How much of an example is kept. No advice depends on more of a value.
const EXAMPLE_BYTES: usize = 512;

#[derive(Default)]
pub struct Evidence {
    /// One for each class, in the order in which the classes first appeared.
    tallies: Vec<Tally>,
}

/// The values of one class: how many there are, and the line and text of the first.
struct Tally {
    class: Class,
    count: u64,
    line: u64,
    example: String,
}

impl Evidence {
    pub fn add(&mut self, field: Field, line: u64, written: Notation) {
        let Some(class) = classify(field, written) else { return };
        let example = || field.text[..field.text.floor_char_boundary(EXAMPLE_BYTES)].to_owned();
        match self.tallies.iter_mut().find(|tally| tally.class == class) {
            Some(tally) => tally.count += 1,
            None => self.tallies.push(Tally { class, count: 1, line, example: example() }),
        }
    }

    /// The inferred type of the column.
    pub fn kind(&self) -> TypeKind {
        common(self.tallies.iter().map(|tally| tally.class)).unwrap_or(TypeKind::Text)
    }

    fn values(&self) -> u64 {
        self.tallies.iter().map(|tally| tally.count).sum()
    }

    /// Fails if the column has what looks like the label of a row of totals, which is not data and
    /// would turn the column into text.
    pub fn check(&self, name: &str) -> Result<()> {
        if let [typed @ .., last] = self.tallies.as_slice()
            && last.count == 1
            && advice::is_total(&last.example)
            && common(typed.iter().map(|tally| tally.class)).is_some()
            && let Some(advice) = advice::not_a_value(&last.example, last.line)
        {
            let text = excerpt(&last.example);
            let message = format!("{text} is in doubt: {advice}, or set the type with --type");
            return Err(Error::at(last.line, message).in_column(name));
        }
        Ok(())
    }

    /// Explains why the column is text, if it has no values, has conflicting notations, or at least
    /// half of its values look like another type.
    pub fn note(&self, name: &str, finding: &Finding) -> Option<String> {
        let name = excerpt(name);
        if let Some(Error { line: Some(line), message, .. }) = &finding.conflict {
            return Some(format!("column {name} is text because on line {line} {message}"));
        }
        let Some(most) = self.tallies.iter().max_by_key(|t| (t.count, t.class != Class::Text))
        else {
            return Some(format!(
                "column {name} has no values, so it is text; --type sets another"
            ));
        };
        let text = self.tallies.iter().find(|tally| tally.class == Class::Text);
        if self.kind() != TypeKind::Text || text.is_some_and(|text| 2 * text.count > self.values())
        {
            return None;
        }
        let untyped = self.tallies.iter().find(|tally| !matches!(tally.class, Class::Typed(_)));
        let clashes = |tally: &&Tally| common([most.class, tally.class].into_iter()).is_none();
        let odd = text.or(untyped).or_else(|| self.tallies.iter().find(clashes))?;
        let why = match odd.class {
            Class::Spelled => Some("a number would lose its spelling; --type makes it one".into()),
            Class::Digits => Some("it may be a label; --type sets another type".into()),
            Class::OtherNumber => {
                advice::number(&odd.example, finding.notation.mark).map(str::to_owned)
            }
            Class::OtherDate => advice::date(&odd.example).map(str::to_owned),
            Class::Text | Class::Typed(_) => advice::not_a_value(&odd.example, odd.line),
        };
        let why = why.unwrap_or_else(|| {
            let header = match odd.class == Class::Text
                && odd.count == 1
                && odd.line == self.tallies[0].line
            {
                true => format!("; if it is the header, pass --skip {}", odd.line - 1),
                false => String::new(),
            };
            format!(
                "it is not of one type with {} on line {}{header}",
                excerpt(&most.example),
                most.line
            )
        });
        let (example, line) = (excerpt(&odd.example), odd.line);
        Some(format!("column {name} is text because of {example} on line {line}: {why}"))
    }
}

/// The type, other than text, that holds values of all these classes.
fn common(classes: impl Iterator<Item = Class> + Clone) -> Option<TypeKind> {
    use TypeKind as T;
    let holds = |kind, class| match (kind, class) {
        (T::Decimal, Class::Typed(T::Int64) | Class::Digits) => true,
        (T::Timestamp, Class::Typed(T::Date)) => true,
        _ => class == Class::Typed(kind),
    };
    classes.clone().find_map(|class| match class {
        Class::Typed(kind) if classes.clone().all(|class| holds(kind, class)) => Some(kind),
        _ => None,
    })
}
