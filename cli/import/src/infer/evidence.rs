//! What all the values of a column show: a count and a first example of each class. A column gets a
//! type only if every value has it. Otherwise it is text, which holds anything as written.

use sillage_proto::{excerpt, v1::TypeKind};

use super::class::{Class, classify};
use crate::{DecimalMark, Error, Input, Result, advice, notation, read::Field};

/// No advice depends on more of a value than this.
const EXAMPLE_BYTES: usize = 512;

#[derive(Default)]
pub struct Evidence {
    /// In the order of their first lines.
    tallies: Vec<Tally>,
    /// How many values are numbers if the decimal mark is a comma.
    comma_numbers: u64,
    /// The first of those that the mark matters to.
    first_marked: Option<(u64, String)>,
}

struct Tally {
    class: Class,
    count: u64,
    line: u64,
    example: String,
}

impl Evidence {
    pub fn add(&mut self, field: Field, line: u64, input: &Input) {
        let Some(class) = classify(field, &input.options) else { return };
        let example = || field.text[..field.text.floor_char_boundary(EXAMPLE_BYTES)].to_owned();
        match self.tallies.iter_mut().find(|tally| tally.class == class) {
            Some(tally) => tally.count += 1,
            None => self.tallies.push(Tally { class, count: 1, line, example: example() }),
        }
        if input.has_semicolons()
            && input.options.decimal_mark.is_none()
            && notation::number(field.text, DecimalMark::Comma).is_some()
        {
            self.comma_numbers += 1;
            if field.text.contains([',', '.']) {
                self.first_marked.get_or_insert_with(|| (line, example()));
            }
        }
    }

    pub fn kind(&self) -> TypeKind {
        common(self.tallies.iter().map(|tally| tally.class)).unwrap_or(TypeKind::Text)
    }

    fn values(&self) -> u64 {
        self.tallies.iter().map(|tally| tally.count).sum()
    }

    /// Fails where any type would be a guess that spoils more than this column: a decimal comma
    /// changes what 1.234 means everywhere, and a row of totals is no row.
    pub fn check(&self, name: &str, input: &Input) -> Result<()> {
        let stop = |line, text: &str, advice: &str| {
            let message =
                format!("{} is in doubt: {advice}, or set the type with --type", excerpt(text));
            Err(Error::at(line, message).in_column(name))
        };
        if let Some((line, text)) = self.first_marked.as_ref()
            && self.comma_numbers == self.values()
            && let Some(advice) = advice::number(text, &input.options)
        {
            return stop(*line, text, advice);
        }
        if let [typed @ .., last] = self.tallies.as_slice()
            && last.count == 1
            && advice::is_total(&last.example)
            && common(typed.iter().map(|tally| tally.class)).is_some()
            && let Some(advice) = advice::not_a_value(&last.example, last.line)
        {
            return stop(last.line, &last.example, &advice);
        }
        Ok(())
    }

    /// Why the column is text, if at least half of it looks like something else.
    pub fn note(&self, name: &str, input: &Input) -> Option<String> {
        let name = excerpt(name);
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
            Class::OtherNumber => advice::number(&odd.example, &input.options).map(str::to_owned),
            Class::OtherDate => advice::date(&odd.example).map(str::to_owned),
            Class::Text | Class::Typed(_) => advice::not_a_value(&odd.example, odd.line),
        };
        let why = why.unwrap_or_else(|| {
            format!("it is not of one type with {} on line {}", excerpt(&most.example), most.line)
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
