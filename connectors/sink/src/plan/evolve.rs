//! Schema evolution: the steps that carry a change of a table over to the target. Columns are matched
//! by id.
//!
//! Nothing is altered until the whole change is known to be allowed. Each step comes with the table's
//! state after it, so a target whose DDL commits by itself can be interrupted between any two.

use std::collections::{BTreeMap, BTreeSet};

use sillage_connector::fatal;
use sillage_proto::{
    Error, Result, excerpt, name,
    types::Variant,
    v1::{Column, ColumnType, OnDestructive, SyncTable, TypeKind, Value},
};

use super::{log, names};
use crate::{
    sink::SinkInfo,
    stored::{Retype, Step, SyncedColumn, SyncedTable},
    value::widens,
};

/// A table's new definition.
pub struct Definition<'a> {
    pub columns: &'a [Column],
    /// By column id, the value that an added column got in the existing rows.
    pub fills: &'a BTreeMap<u32, Value>,
    /// Our names of the key's columns.
    pub key: &'a [String],
    /// Whether all rows are compared with ours afterwards.
    pub is_load: bool,
}

/// A change of a table, and the settings that decide what becomes of it.
pub struct Evolution<'a> {
    pub to: &'a Definition<'a>,
    pub rules: &'a SyncTable,
    pub on_destructive: OnDestructive,
    /// The ids of the retyped columns whose values in the target all have the new type too.
    pub lossless: &'a BTreeSet<u32>,
    /// Whether the table is a log, whose values are never converted.
    pub is_log: bool,
}

/// Whether a destructive change stops the sync.
pub fn is_stop(policy: OnDestructive) -> bool {
    matches!(policy, OnDestructive::Unspecified | OnDestructive::Stop)
}

/// The error with which a destructive change stops the sync.
pub fn destructive(what: String) -> Error {
    fatal(format!(
        "{what}, which would lose data in the target; run `sillage sync alter` with \
         --on-destructive apply or keep, and resume the sync"
    ))
}

/// The columns of a table that the sync has, each as it was and as it is now.
pub fn kept<'a>(
    old: &'a SyncedTable,
    columns: &'a [Column],
) -> impl Iterator<Item = (&'a SyncedColumn, &'a Column)> {
    let now = |was: &SyncedColumn| columns.iter().find(|column| column.id == was.id);
    old.columns.iter().filter_map(move |was| Some((was, now(was)?)))
}

/// Whether each value of a column stays as it is under a new definition.
pub fn keeps_values(from: &Column, to: &Column) -> bool {
    let (old, new) = (from.column_type(), to.column_type());
    let is_integer =
        |of: ColumnType| matches!(of.kind(), TypeKind::Int16 | TypeKind::Int32 | TypeKind::Int64);
    let is_same_form = match (old.variant, new.variant) {
        (Variant::Foreign(_), _) | (_, Variant::Foreign(_)) => {
            from.source_name() == to.source_name()
        }
        (old, new) => (old == Variant::Char) == (new == Variant::Char),
    };
    let is_same_kind = old.kind() == new.kind() || (is_integer(old) && is_integer(new));
    widens(old, new) && is_same_kind && is_same_form
}

/// Whether the target's column may be unable to hold the values of a new definition, though it is left as
/// it is.
fn outgrows(from: &Column, to: &Column) -> bool {
    let old = from.column_type();
    let is_any_text = old.kind() == TypeKind::Text
        && old.max_length.is_none()
        && !matches!(old.variant, Variant::Foreign(_) | Variant::Char);
    !(widens(old, to.column_type()) || keeps_values(to, from) || is_any_text)
}

/// Why a change of a table cannot be followed row by row, if it cannot. No change is captured for a value
/// that a new type converts, and the target could convert it in another way.
pub fn needs_load(old: &SyncedTable, columns: &[Column]) -> Option<String> {
    let retyped = kept(old, columns).find(|(was, now)| !keeps_values(&was.column(), now));
    retyped.map(|(_, now)| format!("its column {} has another type", excerpt(&now.name)))
}

impl Evolution<'_> {
    /// The table's state after the change, with its old key. Fails if the change is not allowed.
    fn outcome(&self, info: &SinkInfo, old: &SyncedTable) -> Result<SyncedTable> {
        let mut new = SyncedTable { columns: Vec::new(), ..old.clone() };
        for column in self.to.columns {
            let is_left_out = old.excluded.contains(&column.id);
            let was = old.columns.iter().find(|was| was.id == column.id);
            let is_namesake = |own: &String| name::matches(own, &column.name);
            let target = match was {
                Some(was) if was.target != was.name && !is_parked(was) => {
                    Some(was.target.as_str().into())
                }
                Some(_) => Some(log::default_name(self.to.columns, column)),
                None if is_left_out || old.excluded_names.values().any(is_namesake) => None,
                None => names::column_name(self.rules, self.to.columns, column),
            };
            let Some(target) = target.as_deref() else {
                new.excluded.extend((!is_left_out).then_some(column.id));
                new.excluded_names.insert(column.id, column.name.clone());
                continue;
            };
            let remedy = "another name at its origin, and run `sillage sync recopy`";
            names::check_name(info, target, remedy)?;
            let (name, to) = (excerpt(&column.name), column.column_type());
            if new.columns.iter().any(|other| other.target == target) {
                return Err(fatal(format!(
                    "two columns of {} would be called {} in the target; rename {name} at its \
                     origin, and run `sillage sync recopy`",
                    old.listed,
                    excerpt(target)
                )));
            }
            if let Some(from) = was.map(|was| was.column().column_type())
                && !(widens(from, to) || self.lossless.contains(&column.id))
                && is_stop(self.on_destructive)
            {
                let what = format!("column {name} of {} went from {from} to {to}", old.listed);
                return Err(destructive(what));
            }
            new.columns.push(SyncedColumn::new(column, target));
        }
        Ok(new)
    }

    /// Whether a column stays in the target with its old values, beside a new one for the new. One of the
    /// key stays only if it must, as its values name the rows.
    fn keeps_beside(&self, was: &SyncedColumn, now: &SyncedColumn, is_in_key: bool) -> bool {
        let (from, to) = (was.column(), now.column());
        if self.is_log {
            return !keeps_values(&from, &to) && !keeps_values(&to, &from);
        }
        self.on_destructive == OnDestructive::Keep
            && !self.lossless.contains(&was.id)
            && !widens(from.column_type(), to.column_type())
            && (!is_in_key || outgrows(&from, &to))
    }

    /// The steps from `old` to the new definition, each with the state after it, and the state at the
    /// end. A load leaves a table that needs another key with none, as its rows have yet to be compared.
    /// A key with a column that is left out is no key.
    pub fn steps(
        &self,
        info: &SinkInfo,
        old: &SyncedTable,
    ) -> Result<(Vec<(Step, SyncedTable)>, SyncedTable)> {
        let new = self.outcome(info, old)?;
        let (mut now, mut steps) =
            (SyncedTable { columns: old.columns.clone(), ..new.clone() }, Vec::new());
        let key = names::key_ids(&new.columns, self.to.key).unwrap_or_default();
        let is_other_kind = |(was, now): (&SyncedColumn, &Column)| {
            let from = was.column();
            key.contains(&was.id) && !keeps_values(&from, now) && !keeps_values(now, &from)
        };
        let is_rekeyed = BTreeSet::from_iter(&key) != BTreeSet::from_iter(&old.key)
            || (self.to.is_load && kept(old, self.to.columns).any(is_other_kind));
        if !is_rekeyed {
            now.key.clone_from(&key);
        } else if !old.key.is_empty() {
            now.key.clear();
            steps.push((Step::DropKey(old.key_names()), now.clone()));
        }
        let is_gone = |was: &&SyncedColumn| {
            new.columns
                .iter()
                .all(|own| own.id != was.id || self.keeps_beside(was, own, key.contains(&own.id)))
        };
        let mut last = None;
        for gone in old.columns.iter().filter(is_gone) {
            if now.columns.len() == 1 && self.on_destructive == OnDestructive::Apply {
                // A table needs a column at all times.
                last = Some(gone.id);
                break;
            }
            now.columns.retain(|own| own.id != gone.id);
            let step = match self.on_destructive {
                OnDestructive::Apply => Step::Drop(gone.target.clone()),
                OnDestructive::Keep => {
                    now.kept.push(gone.target.clone());
                    Step::Release(gone.target.clone())
                }
                _ => {
                    let (name, table) = (excerpt(&gone.name), &old.listed);
                    return Err(destructive(format!("column {name} of {table} was dropped")));
                }
            };
            steps.push((step, now.clone()));
        }
        for column in &new.columns {
            let holder =
                now.columns.iter().position(|own| name::matches(&own.target, &column.target));
            if let Some(other) = holder.filter(|&at| now.columns[at].id != column.id) {
                let parked = format!("{PARKED}{}", now.columns[other].id);
                let from = std::mem::replace(&mut now.columns[other].target, parked.clone());
                steps.push((Step::Rename(from, parked), now.clone()));
            }
            if let Some(at) = now.kept.iter().position(|own| name::matches(own, &column.target)) {
                let aside = aside(&now.kept, &column.target);
                let from = std::mem::replace(&mut now.kept[at], aside.clone());
                steps.push((Step::Rename(from, aside), now.clone()));
            }
            let Some(at) = now.columns.iter().position(|own| own.id == column.id) else {
                now.columns.push(column.clone());
                let fill = self.to.fills.get(&column.id).cloned().unwrap_or_default();
                steps.push((Step::Add(column.clone(), fill), now.clone()));
                continue;
            };
            now.columns[at].name.clone_from(&column.name);
            if now.columns[at].target != column.target {
                let from = std::mem::replace(&mut now.columns[at].target, column.target.clone());
                steps.push((Step::Rename(from, column.target.clone()), now.clone()));
            }
            let was = std::mem::replace(&mut now.columns[at], column.clone());
            if was != *column {
                let retype = self.retype(&was.column(), &column.column());
                steps.push((Step::Redefine { was, now: column.clone(), retype }, now.clone()));
            }
        }
        if let Some(at) = now.columns.iter().position(|own| Some(own.id) == last) {
            steps.push((Step::Drop(now.columns.remove(at).target), now.clone()));
        }
        if is_rekeyed && !self.to.is_load && !key.is_empty() {
            now.key = key;
            steps.push((Step::AddKey(now.key_names()), now.clone()));
        }
        Ok((steps, now))
    }

    fn retype(&self, from: &Column, to: &Column) -> Retype {
        match () {
            () if keeps_values(from, to) => Retype::Widen,
            () if self.on_destructive == OnDestructive::Apply => Retype::Replace,
            // It is merely narrower here, and the target loses nothing by staying as it is.
            () if keeps_values(to, from) => Retype::Keep,
            () if widens(from.column_type(), to.column_type())
                || self.lossless.contains(&to.id) =>
            {
                Retype::Replace
            }
            () => Retype::Keep,
        }
    }
}

/// The name of a kept column once another column has taken its own. It fits every target.
fn aside(kept: &[String], name: &str) -> String {
    let start = &name[..name.floor_char_boundary(50)];
    let mut names = (1..).map(|number| format!("{start}_kept_{number}"));
    names.find(|name| !kept.contains(name)).unwrap_or_default()
}

/// How the name starts that a column has while another takes its own.
const PARKED: &str = "sillage_renamed_";

fn is_parked(column: &SyncedColumn) -> bool {
    column.target.starts_with(PARKED)
}
