//! Infers, from all the rows of a file, each column's decimal mark and its order of day and month.
//!
//! A value that has only one reading, such as `19,90` or `30/11/2026`, is a *proof* of its column's
//! notation. A column whose values are all ambiguous follows the proofs of the other columns, if
//! those agree. Contradictory proofs settle nothing. An option overrides all proofs.

use std::net::Ipv4Addr;

use sillage_proto::{excerpt, v1::TypeKind};

use crate::{
    DateOrder, DecimalMark, Error, Input, Result, advice, bind,
    notation::{self, Notation, is_date_type, is_number_type},
    read::{Field, Record, Syntax},
};

/// The two readings of a number. A reading is an index into this array or [`ORDERS`], and into
/// [`Clues::proofs`].
const MARKS: [DecimalMark; 2] = [DecimalMark::Point, DecimalMark::Comma];
const POINT: usize = 0;
const COMMA: usize = 1;
const MARK_WORDS: [&str; 2] = ["a decimal point", "a decimal comma"];
const ORDERS: [DateOrder; 2] = [DateOrder::Dmy, DateOrder::Mdy];
const ORDER_WORDS: [&str; 2] = ["the day first", "the month first"];

/// The notation that was inferred for one slot of the file.
#[derive(Default)]
pub struct Finding {
    pub notation: Notation,
    /// A note for the user, if another column settled the notation.
    pub note: Option<String>,
    /// Two contradictory proofs in this column, which keep a new column from getting a type.
    pub conflict: Option<Error>,
}

/// Reads the whole file, and returns a finding for each slot. `kind_of` gives the type of a column
/// by its name, or `None` if the type is still to be inferred.
pub fn find(input: &Input, kind_of: impl Fn(&str) -> Option<TypeKind>) -> Result<Vec<Finding>> {
    let options = &input.options;
    let (mut reader, mut record) = (input.reader()?, Record::default());
    let mut slots: Vec<FileColumn> = Vec::new();
    while reader.next(&mut record)? {
        for name in &reader.names()[slots.len()..] {
            let kind =
                if bind::is_ignored(name, options) { Some(TypeKind::Text) } else { kind_of(name) };
            let clues = |wanted: fn(TypeKind) -> bool, given: bool| {
                (!given && kind.is_none_or(wanted)).then(Clues::default)
            };
            slots.push(FileColumn {
                name: name.clone(),
                typed: kind.is_some(),
                numbers: clues(is_number_type, options.decimal_mark.is_some()),
                dates: clues(is_date_type, options.date_order.is_some()),
            });
        }
        // JSON's own numbers have one notation, and say nothing of the strings beside them.
        let is_written = |field: &Field| matches!(field.syntax, Syntax::Plain | Syntax::String);
        for field in record.fields().filter(is_written) {
            slots[field.slot].see(field.text.trim(), record.line);
        }
    }
    let delimiter = input.delimiter();
    // Among commas and decimal points, "1,2" is as likely a list as a number.
    if delimiter == b',' && slots.iter().any(|slot| proved(&slot.numbers) == Some(POINT)) {
        for slot in slots.iter_mut().filter(|slot| !slot.typed) {
            slot.numbers.take_if(|clues| clues.proved() == Some(COMMA));
        }
    }
    let settle = |slot: &FileColumn| {
        let mut finding = Finding::default();
        finding.notation = Notation {
            mark: options.decimal_mark.or(slot.mark(&slots, delimiter, &mut finding)?),
            order: options.date_order.or(slot.order(&slots, &mut finding)),
        };
        match finding.conflict {
            Some(conflict) if slot.typed => Err(conflict),
            _ => Ok(finding),
        }
    };
    slots.iter().map(settle).collect()
}

/// The clues that one slot of the file has given so far.
struct FileColumn {
    name: String,
    /// Whether the column's type is known. If it is not, a single value that is not a number
    /// discards `numbers`, and likewise for `dates`.
    typed: bool,
    /// The clues to the decimal mark. Like `dates`, it is `None` if there is nothing to learn.
    numbers: Option<Clues>,
    dates: Option<Clues>,
}

/// The values of a column that bear on one question with two readings.
#[derive(Default)]
struct Clues {
    /// For each reading, the first value that has only that reading.
    proofs: [Option<Clue>; 2],
    /// The first value that has both readings, with different results.
    open: Option<Clue>,
    /// Whether a value groups its digits with no-break spaces. Plain spaces do not count, as phone
    /// numbers have those too.
    grouped: bool,
}

struct Clue {
    line: u64,
    /// The value, quoted for a message.
    shown: String,
    /// The first character that is not a digit, such as the separator of a date.
    mark: Option<char>,
}

impl Clues {
    /// Records a value, given which readings it has. Returns whether it has any.
    fn add(&mut self, text: &str, line: u64, reads: [bool; 2]) -> bool {
        let first = match reads {
            [false, false] => return false,
            [true, false] => &mut self.proofs[0],
            [false, true] => &mut self.proofs[1],
            [true, true] => &mut self.open,
        };
        let mark = || text.chars().find(|c| !c.is_ascii_digit());
        first.get_or_insert_with(|| Clue { line, shown: excerpt(text), mark: mark() });
        true
    }

    /// The reading that is proved, unless both or neither are.
    fn proved(&self) -> Option<usize> {
        match self.proofs {
            [Some(_), None] => Some(0),
            [None, Some(_)] => Some(1),
            _ => None,
        }
    }

    /// The error for a column that proves both readings, which `words` describe.
    fn conflict(&self, words: [&str; 2]) -> Option<Error> {
        let mut both = [(self.proofs[0].as_ref()?, words[0]), (self.proofs[1].as_ref()?, words[1])];
        both.sort_by_key(|(clue, _)| clue.line);
        let [(early, one), (late, other)] = both;
        let message = format!(
            "{} is written with {other}, but {} on line {} with {one}; write them all one way",
            late.shown, early.shown, early.line
        );
        Some(Error::at(late.line, message))
    }
}

fn proved(clues: &Option<Clues>) -> Option<usize> {
    clues.as_ref()?.proved()
}

/// A column that proves a reading.
struct Witness<'a> {
    slot: &'a FileColumn,
    reading: usize,
    clue: &'a Clue,
}

fn witnesses<'a>(
    slots: &'a [FileColumn],
    clues: fn(&FileColumn) -> &Option<Clues>,
) -> impl Iterator<Item = Witness<'a>> {
    slots.iter().flat_map(move |slot| {
        let proofs = clues(slot).iter().flat_map(|clues| clues.proofs.iter().enumerate());
        proofs.filter_map(move |(reading, clue)| {
            Some(Witness { slot, reading, clue: clue.as_ref()? })
        })
    })
}

/// The first witness, if all agree.
fn agreed<'a>(mut witnesses: impl Iterator<Item = Witness<'a>>) -> Option<Witness<'a>> {
    let first = witnesses.next()?;
    witnesses.all(|other| other.reading == first.reading).then_some(first)
}

impl FileColumn {
    fn see(&mut self, text: &str, line: u64) {
        if text.is_empty() {
            return;
        }
        let typed = self.typed;
        self.numbers.take_if(|clues| {
            let is_number = if notation::digits(text)
                || (clues.proofs[POINT].is_some() && notation::is_plain_number(text))
            {
                true
            } else if !text.contains(['.', ',']) {
                clues.grouped |= text.contains(['\u{A0}', '\u{202F}']);
                notation::number(text, DecimalMark::Point).is_some()
            } else {
                let reads = |mark| notation::number(text, mark).is_some();
                // 192.168.100.200 has groups of three digits too.
                (typed || text.parse::<Ipv4Addr>().is_err())
                    && clues.add(text, line, MARKS.map(reads))
            };
            !is_number && !typed
        });
        self.dates.take_if(|clues| {
            let is_date = (text.len() >= 10 && text.get(..4).is_some_and(notation::digits))
                || notation::date(text, None).is_some()
                || clues.add(text, line, ORDERS.map(|order| notation::is_date(text, order)));
            !is_date && !typed
        });
    }

    /// Settles the order of day and month, from this column's proofs or else from those of `all`.
    fn order(&self, all: &[FileColumn], finding: &mut Finding) -> Option<DateOrder> {
        let clues = self.dates.as_ref()?;
        if let Some(conflict) = clues.conflict(ORDER_WORDS) {
            finding.conflict = Some(conflict.in_column(&self.name));
            return None;
        }
        let reading = clues.proved().or_else(|| {
            // 30.11.2026 and 05/01/2026 may well come from two writers.
            let open = clues.open.as_ref()?;
            let alike = witnesses(all, |slot| &slot.dates).filter(|w| w.clue.mark == open.mark);
            Some(self.follow(&agreed(alike)?, ORDER_WORDS, finding))
        });
        reading.map(|reading| ORDERS[reading])
    }

    /// Settles the decimal mark, from this column's proofs or else from those of `all`. Fails where
    /// `1.234` may be a thousand times what the default would read.
    fn mark(
        &self,
        all: &[FileColumn],
        delimiter: u8,
        finding: &mut Finding,
    ) -> Result<Option<DecimalMark>> {
        let Some(clues) = &self.numbers else { return Ok(None) };
        if let Some(conflict) = clues.conflict(MARK_WORDS) {
            finding.conflict = Some(conflict.in_column(&self.name));
            return Ok(None);
        }
        let Some(open) = clues.open.as_ref().filter(|_| clues.proved().is_none()) else {
            let reading = clues.proved().or(clues.grouped.then_some(POINT));
            return Ok(reading.map(|reading| MARKS[reading]));
        };
        let others = || witnesses(all, |slot| &slot.numbers);
        let can_lead = |w: &Witness| w.reading == POINT || w.slot.typed || delimiter != b',';
        match agreed(others()) {
            // A point is the default, and needs no note where it is read as one.
            Some(Witness { reading: POINT, .. }) if !open.shown.contains(',') => {
                Ok(Some(DecimalMark::Point))
            }
            Some(witness) if can_lead(&witness) => {
                Ok(Some(MARKS[self.follow(&witness, MARK_WORDS, finding)]))
            }
            // Semicolons separate fields where the comma is the decimal mark.
            _ if delimiter == b';' || others().any(|witness| witness.reading == COMMA) => {
                let text = if self.typed { "" } else { ", or make it text with --type" };
                let message =
                    format!("{} is in doubt: {}{text}", open.shown, advice::MARK_IN_DOUBT);
                Err(Error::at(open.line, message).in_column(&self.name))
            }
            _ => Ok(None),
        }
    }

    /// Adopts the reading of another column, and notes that for the user.
    fn follow(&self, witness: &Witness, words: [&str; 2], finding: &mut Finding) -> usize {
        finding.note = Some(format!(
            "column {} is read with {}, like {} on line {} in column {}",
            excerpt(&self.name),
            words[witness.reading],
            witness.clue.shown,
            witness.clue.line,
            excerpt(&witness.slot.name)
        ));
        witness.reading
    }
}
