//! One of our tables, bound to its table in the target. Rows enter through [`Bound::pick`] and
//! [`Bound::fit`], and from there on have the layout's columns in the target's form.

use std::mem::take;

use sillage_proto::{
    Error, Reason, Result, excerpt,
    v1::{Column, Row, Value, job_report::Problem},
};

use crate::{
    again,
    state::Known,
    stop,
    target::{Layout, Name, Op, Shape, Target, problem},
    value::{Dialect, Share},
};

pub struct Bound {
    /// Our name for it.
    pub listed: String,
    pub layout: Layout,
    /// Our column for each slot, under its own name.
    ours: Vec<Column>,
    dialect: Dialect,
    /// The places outside the key at which two rows can collide.
    pub unique: Vec<usize>,
    /// The places of each foreign key that is enforced on us, and its parent.
    pub references: Vec<(Vec<usize>, Name)>,
    pub is_referenced: bool,
    /// Whether the target can tell the order of its changes, or a delete and an insert from an
    /// update. If not, they are collapsed.
    pub is_ordered: bool,
    /// Whether its rows can collide, and [`Target::exchange`] would do it no harm.
    pub can_exchange: bool,
}

/// What keeps a table of the target from taking ours, and what is only worth knowing.
pub fn findings(known: &Known, shape: &Shape) -> (Vec<Problem>, Vec<Problem>) {
    let (name, mut problems, mut warnings) = (&known.target, shape.problems.clone(), Vec::new());
    let mut key = Vec::new();
    for column in &known.columns {
        let (ours, theirs) = (column.column(), excerpt(&column.target));
        let of = ours.column_type();
        let Some(slot) = shape.slot(&column.target) else {
            let fix = "add it there, or use --exclude or --rename-column";
            problems.push(problem(format!("{name} lacks the column {theirs} ({of})"), fix));
            continue;
        };
        let cause = |share| format!("column {theirs} of {name} is {}, {share} {of}", slot.declared);
        match slot.holds.share(&ours) {
            _ if slot.is_generated => {}
            Share::None => problems.push(problem(
                cause("which cannot be trusted to hold"),
                "give it a type of the same kind or a text type, or use --exclude",
            )),
            Share::Some => warnings.push(problem(
                cause("which may not hold every"),
                "widen it, or the sync will stop at a value that does not fit",
            )),
            Share::All => {}
        }
        if known.key.contains(&column.id) {
            key.push(&slot.name);
            if let Some(fix) = &slot.merges {
                let cause =
                    format!("key column {theirs} of {name} takes different texts for equal");
                problems.push(problem(cause, fix));
            }
            if slot.is_generated {
                let cause = format!("key column {theirs} of {name} is generated");
                problems.push(problem(cause, "make it an ordinary column"));
            }
        }
    }
    let is_it = |own: &Vec<String>| own.len() == key.len() && own.iter().all(|c| key.contains(&c));
    if !key.is_empty() && !shape.keys.iter().any(is_it) {
        let columns = Vec::from_iter(key.iter().map(|name| name.as_str())).join(", ");
        let cause = format!("{name} has no primary key or unique index on ({columns})");
        problems.push(problem(cause, "create one"));
    }
    let is_written = |own: &str| {
        known.columns.iter().any(|column| shape.slot(&column.target).is_some_and(|s| s.name == own))
    };
    for slot in shape.slots.iter().filter(|slot| !is_written(&slot.name)) {
        if slot.not_null && !slot.has_default && !slot.is_generated {
            let cause =
                format!("column {} of {name} needs a value, and gets none", excerpt(&slot.name));
            problems.push(problem(cause, "give it a default, or let it take NULL"));
        }
    }
    for trigger in &shape.triggers {
        let cause =
            format!("trigger {} of {name} will fire for the sync's writes", excerpt(trigger));
        warnings
            .push(problem(cause, "drop it if the source has it too, as its effects arrive anyway"));
    }
    (problems, warnings)
}

pub fn missing(name: &Name) -> Error {
    stop(format!("the target no longer has {name}; run `sillage sync recopy` to make it anew"))
}

pub async fn shape(target: &mut dyn Target, name: &Name) -> Result<Shape> {
    target.describe(name).await?.ok_or_else(|| missing(name))
}

impl Bound {
    pub async fn new(target: &mut dyn Target, known: &Known) -> Result<Bound> {
        let shape = shape(target, &known.target).await?;
        if let Some(Problem { cause, fix }) = findings(known, &shape).0.first() {
            return Err(stop(format!("{cause}; mend that ({fix}), and resume the sync")));
        }
        let pairs = known.columns.iter().filter_map(|column| {
            let slot = shape.slot(&column.target).filter(|slot| !slot.is_generated)?;
            Some((Column { name: column.name.clone(), ..column.column() }, slot.clone()))
        });
        let (ours, slots): (Vec<_>, Vec<_>) = pairs.unzip();
        let place = |id: &u32| ours.iter().position(|column| column.id == *id);
        let key = Vec::from_iter(known.key.iter().filter_map(place));
        let places = |names: &[String]| {
            Vec::from_iter((0..slots.len()).filter(|&at| names.contains(&slots[at].name)))
        };
        let mut unique = places(&shape.unique);
        // A generated column can depend on any other.
        if shape.slots.iter().any(|slot| slot.is_generated && shape.unique.contains(&slot.name)) {
            unique = Vec::from_iter(0..slots.len());
        }
        unique.retain(|at| !key.contains(at));
        let has_own_values = shape.slots.iter().filter(|s| !s.is_generated).count() > slots.len();
        let is_ordered = shape.is_referenced
            || !shape.references.is_empty()
            || !shape.triggers.is_empty()
            || (has_own_values && !unique.is_empty());
        let can_exchange = is_ordered
            && shape.allows_exchange
            && shape.triggers.is_empty()
            && !(has_own_values || unique.is_empty() || key.is_empty());
        let references =
            shape.references.iter().map(|own| (places(&own.columns), own.parent.clone()));
        Ok(Bound {
            listed: known.listed.clone(),
            references: references.collect(),
            layout: Layout { name: known.target.clone(), slots, key },
            ours,
            dialect: target.about().dialect,
            unique,
            is_referenced: shape.is_referenced,
            is_ordered,
            can_exchange,
        })
    }

    /// Where each slot's value is in a row with these columns.
    pub fn places(&self, columns: &[Column]) -> Result<Vec<usize>> {
        let place = |ours: &Column| {
            columns.iter().position(|column| column.id == ours.id).ok_or_else(|| {
                again(format!(
                    "{} was altered while it was read; the sync starts anew",
                    self.listed
                ))
            })
        };
        self.ours.iter().map(place).collect()
    }

    pub fn pick(places: &[usize], mut row: Row) -> Row {
        if places.iter().copied().eq(0..row.values.len()) {
            return row;
        }
        places.iter().map(|&at| row.values.get_mut(at).map(take).unwrap_or_default()).collect()
    }

    /// Puts one of our rows in the target's form, or stops at a value that it cannot hold.
    pub fn fit(&self, mut row: Row) -> Result<Row> {
        // The key comes last, so that an error names the row as its origin has it.
        let others = (0..self.ours.len()).filter(|at| !self.layout.key.contains(at));
        others
            .chain(self.layout.key.iter().copied())
            .try_for_each(|at| self.fit_value(&mut row, at))?;
        Ok(row)
    }

    /// As [`Bound::fit`], for the row of a delete.
    pub fn fit_key(&self, mut row: Row) -> Result<Row> {
        if self.layout.key.is_empty() {
            return self.fit(row);
        }
        self.layout.key.iter().try_for_each(|&at| self.fit_value(&mut row, at))?;
        Ok(self.key(&row))
    }

    fn fit_value(&self, row: &mut Row, at: usize) -> Result<()> {
        let (slot, ours, value) = (&self.layout.slots[at], &self.ours[at], &mut row.values[at]);
        let fitted = match value.is_null() && slot.not_null {
            true => Err("it takes no NULL".into()),
            false => slot.holds.fit(self.dialect, ours, value),
        };
        fitted.map_err(|why| {
            stop(format!(
                "the target cannot hold column {} of {}, as that is {} there and {why}; change the \
                 column in the target and resume the sync, or mend the row at its origin (for a \
                 mirror, in the source's database) and run `sillage sync recopy`",
                excerpt(&ours.name),
                self.describe(&self.key(row)),
                slot.declared
            ))
        })
    }

    /// As [`Bound::fit`], for a row that is to go. A value with no such form stays as it is.
    pub fn fit_former(&self, mut row: Row) -> Row {
        for ((value, slot), ours) in row.values.iter_mut().zip(&self.layout.slots).zip(&self.ours) {
            let _ = slot.holds.fit(self.dialect, ours, value);
        }
        row
    }

    /// Puts a row that was read from the target in the same form.
    pub fn normalize(&self, row: Row) -> Row {
        match self.dialect {
            Dialect::Postgres | Dialect::Mysql => self.fit_former(row),
            // These give typed values, which must not be made to look right.
            Dialect::Sqlite | Dialect::Sillage => row,
        }
    }

    /// A row's key or, if there is none, all of it.
    pub fn key(&self, row: &Row) -> Row {
        match &*self.layout.key {
            [] => row.clone(),
            key => key.iter().filter_map(|&at| row.values.get(at).cloned()).collect(),
        }
    }

    /// Whether an update can collide with another row for a moment.
    pub fn moves(&self, before: &Row, after: &Row) -> bool {
        self.unique.iter().any(|&at| before.values.get(at) != after.values.get(at))
    }

    pub fn describe(&self, key: &Row) -> String {
        let show = |value: &Value| match value.as_text() {
            Some(text) => excerpt(text),
            None => value.to_string().chars().take(100).collect(),
        };
        let key = Vec::from_iter(key.values.iter().take(8).map(show)).join(", ");
        format!("the row ({key}) of {}", self.listed)
    }

    /// Writes changes in the source's order.
    pub async fn write(&self, target: &mut dyn Target, op: Op, rows: &[Row]) -> Result<()> {
        let remedy = "mend the target and resume the sync, or run `sillage sync recopy` to go on \
                      from the tables as they are now";
        self.write_or_advise(target, op, rows, remedy).await
    }

    /// Writes differences, which a recopy would only find again.
    pub async fn mend(&self, target: &mut dyn Target, op: Op, rows: &[Row]) -> Result<()> {
        let mut remedy = "in the target, lift that constraint or delete the rows in the way and \
                          those that refer to them, and run `sillage sync recopy`"
            .to_owned();
        if self.dialect == Dialect::Postgres && (self.is_referenced || !self.references.is_empty())
        {
            remedy += ", or GRANT SET ON PARAMETER session_replication_role to the sync's user, \
                       and resume the sync";
        }
        self.write_or_advise(target, op, rows, &remedy).await
    }

    /// If the target refuses the rows, it halves them until it can name the row.
    async fn write_or_advise(
        &self,
        target: &mut dyn Target,
        op: Op,
        rows: &[Row],
        remedy: &str,
    ) -> Result<()> {
        let mut parts = vec![rows];
        while let Some(part) = parts.pop().filter(|part| !part.is_empty()) {
            match (target.write(&self.layout, op, part).await, part) {
                (Err(Error { reason: Reason::ConstraintViolated, message, .. }), [row]) => {
                    let key = if op == Op::Delete { row.clone() } else { self.key(row) };
                    let row = self.describe(&key);
                    return Err(stop(format!("the target refuses {row}: {message}; {remedy}")));
                }
                (Err(error), _) if error.reason == Reason::ConstraintViolated => {
                    let (first, second) = part.split_at(part.len() / 2);
                    parts.extend([second, first]);
                }
                (result, _) => result?,
            }
        }
        Ok(())
    }
}
