//! Applies a read's filter to one instance's changes: selects rows, columns and kinds of change
//! and, in a net range, converts every change to one schema.
//!
//! Filters name columns, and an instance's schema changes over time. For each change, a name means
//! the column that had the name at that change, or else the last column that had it earlier, or
//! else the first that got it later. So a reader continues across a rename or a drop, and no later
//! ALTER changes what a range returns. Where a change's schema lacks a column, the column has the
//! value that it was filled with when added, or else NULL.
//!
//! A filter by key names no columns, so it has a meaning only in a range with one key throughout.

use std::{borrow::Cow, cell::OnceCell, collections::BTreeSet, sync::Arc};

use bytes::Bytes;
use sillage_log::{Mark, image};
use sillage_proto::{
    Error, Reason, excerpt, limits, mask, name,
    v1::{ChangeFilter, ChangeKind, ChangeSchema, Value},
};
use sillage_storage::fault::Result;

use super::Scope;
use crate::{
    Version,
    catalog::Instance,
    history::is_same_key,
    table::{RawChange, is_event},
};

/// A row filter that is bound to one schema.
pub trait Condition {
    /// Whether a row image of that schema passes. After a column's type has changed, the image can
    /// hold a value of another type than the schema's.
    fn holds(&self, image: &[u8]) -> Result<bool>;
}

/// The filters of a read.
#[derive(Clone)]
pub struct Filters {
    /// The filters as the caller gave them.
    pub list: Vec<ChangeFilter>,
    /// Compiles a filter's condition and key against one schema.
    pub bind: Bind,
}

type Bind = fn(&ChangeFilter, &ChangeSchema) -> Result<Box<dyn Condition>>;

/// What one read does to the changes of one instance.
pub struct Transform<'a> {
    pub instance: &'a Instance,
    condition: Option<(&'a ChangeFilter, Bind)>,
    /// The names of the columns to return. Empty means all.
    columns: &'a [String],
    /// The kinds of change to return. Empty means all.
    kinds: Vec<ChangeKind>,
    /// In a net range, the schema that every change is converted to.
    target: Option<&'a Version>,
    /// One binding for each version of the instance's schema. Empty if there is no filter.
    bindings: Vec<Binding>,
}

/// A filter resolved against one version of a schema, when a change first needs that.
#[derive(Default)]
struct Binding {
    /// `None` if the condition does not fit the version.
    condition: OnceCell<Option<Box<dyn Condition>>>,
    /// The ids of the columns to return.
    columns: OnceCell<BTreeSet<u32>>,
}

/// Converts a row image from one schema to another.
fn reshape(row: &[u8], from: &ChangeSchema, to: &ChangeSchema) -> Bytes {
    let (values, mut out) = (Vec::from_iter(image::values(row)), Vec::with_capacity(row.len()));
    for column in &to.columns {
        match from.columns.binary_search_by_key(&column.id, |column| column.id) {
            Ok(place) => out.extend(values.get(place).copied().unwrap_or(image::NULL)),
            Err(place) if place < from.columns.len() => out.extend(image::NULL),
            Err(_) => out.extend(image::encode(to.fills.get(&column.id).unwrap_or(&Value::NULL))),
        }
    }
    out.into()
}

impl<'a> Transform<'a> {
    /// One transform for each instance of `scope`. The range is the changes after `after`, up to `end`.
    pub fn all(
        scope: &'a Scope,
        filters: Option<&'a Filters>,
        (after, end): (Mark, Mark),
        is_net: bool,
    ) -> Result<Vec<Transform<'a>>> {
        let list = filters.map_or(&[][..], |filters| &filters.list);
        let (mut named, mut unnamed) = (vec![None; scope.instances.len()], None);
        for filter in list {
            let names = scope.instances.iter().map(|instance| &*instance.def.schema.instance);
            let slot = match name::position(names, &filter.instance) {
                Some(place) => Some(&mut named[place]),
                None => Some(&mut unnamed).filter(|_| filter.instance.is_empty()),
            };
            if slot.is_none_or(|slot| slot.replace(filter).is_some()) {
                return Err(Error::invalid(format!(
                    "a filter is for {}, which the read does not name or another filter does; give each \
                     instance one at most",
                    excerpt(&filter.instance)
                ))
                .into());
            }
        }
        let of_instance = |(instance, filter): (&'a Arc<Instance>, Option<&'a ChangeFilter>)| {
            let target = is_net.then(|| instance.version_at(end));
            let (condition, columns, kinds, bindings) = Default::default();
            let plain = Transform { instance, condition, columns, kinds, target, bindings };
            match filter.or(unnamed).zip(filters) {
                Some((filter, filters)) => plain.with_filter(filter, filters, (after, end)),
                None => Ok(plain),
            }
        };
        scope.instances.iter().zip(named).map(of_instance).collect()
    }

    fn with_filter(
        mut self,
        filter: &'a ChangeFilter,
        filters: &Filters,
        (after, end): (Mark, Mark),
    ) -> Result<Transform<'a>> {
        if filter.condition.len() > limits::FILTER_BYTES || filter.columns.len() > limits::COLUMNS {
            let message =
                "a filter's condition is over 16 KiB, or it lists over 1,024 columns; shorten it";
            return Err(Error::limit(limits::FILTER_BYTES, message).into());
        }
        let latest = &self.instance.def.schema;
        self.bindings.resize_with(self.instance.versions.len(), Binding::default);
        let picks_rows = !filter.condition.trim().is_empty() || !filter.key.is_empty();
        self.condition = picks_rows.then_some((filter, filters.bind));
        let by_key = !filter.key.is_empty();
        if by_key && let Some(lsn) = self.instance.last_key_change(after, end) {
            let message = format!(
                "instance {} gets another key at {lsn}, so a key means another row before that; \
                 start after it, end before it, or filter by a condition",
                excerpt(&latest.instance)
            );
            let error = Error::invalid(message).with("instance", &latest.instance);
            return Err(error.with("lsn", lsn).into());
        }
        let sample = if by_key { &self.instance.version_at(end).schema } else { latest };
        if self.condition.is_some() && self.condition_for(sample).is_none() {
            (filters.bind)(filter, sample)?;
        }
        self.columns = &filter.columns;
        let unknown = self.columns.iter().find(|name| self.find_column(latest, name).is_none());
        if let Some(unknown) = unknown {
            let (instance, unknown) = (excerpt(&latest.instance), excerpt(unknown));
            let message =
                format!("instance {instance} captures no column {unknown}; list the instances");
            return Err(Error::new(Reason::UnknownColumn, message).into());
        }
        for &kind in &filter.kinds {
            match ChangeKind::try_from(kind).unwrap_or_default() {
                ChangeKind::Unspecified => {
                    let message = "a filter lists an unknown kind; list insert, update or delete";
                    return Err(Error::invalid(message).into());
                }
                ChangeKind::Upsert => self.kinds.extend([ChangeKind::Insert, ChangeKind::Update]),
                kind => self.kinds.push(kind),
            }
        }
        self.kinds.sort_unstable();
        self.kinds.dedup();
        Ok(self)
    }

    /// The versions in which to look up a name for a change of `schema`, in order of preference.
    fn nearest(&self, schema: &ChangeSchema) -> impl Iterator<Item = (&'a ChangeSchema, &Binding)> {
        let versions = &self.instance.versions;
        let own = versions.iter().rposition(|version| version.schema.id == schema.id).unwrap_or(0);
        let places = (0..=own).rev().chain(own + 1..versions.len());
        places.filter_map(|n| Some((&versions[n].schema, self.bindings.get(n)?)))
    }

    /// The condition for a change of `schema`, and the schema that it is bound to.
    fn condition_for(&self, schema: &ChangeSchema) -> Option<(&dyn Condition, &'a ChangeSchema)> {
        let (filter, bind) = self.condition?;
        let fits = |other: &ChangeSchema| filter.key.is_empty() || is_same_key(schema, other);
        self.nearest(schema).filter(|(other, _)| fits(other)).find_map(|(schema, binding)| {
            Some((binding.condition.get_or_init(|| bind(filter, schema).ok()).as_deref()?, schema))
        })
    }

    /// The ids of the columns of `schema` to return. `None` means all.
    fn columns_for(&self, schema: &ChangeSchema) -> Option<&BTreeSet<u32>> {
        let (_, binding) = self.nearest(schema).next().filter(|_| !self.columns.is_empty())?;
        let names = self.columns.iter().chain(&schema.key);
        let ids = names.filter_map(|name| self.find_column(schema, name));
        Some(binding.columns.get_or_init(|| ids.collect()))
    }

    /// The id of the column that the name `wanted` means for a change of `schema`.
    fn find_column(&self, schema: &ChangeSchema, wanted: &str) -> Option<u32> {
        self.nearest(schema).find_map(|(schema, _)| {
            let place = name::position(schema.columns.iter().map(|column| &*column.name), wanted)?;
            Some(schema.columns[place].id)
        })
    }

    /// Whether every change is returned exactly as stored.
    pub fn is_plain(&self) -> bool {
        self.condition.is_none() && self.columns.is_empty() && self.kinds.is_empty()
    }

    pub fn keeps_kind(&self, kind: ChangeKind) -> bool {
        self.kinds.is_empty() || is_event(kind) || self.kinds.contains(&kind)
    }

    /// A schema as the reader gets it.
    pub fn schema<'s>(&self, schema: &'s ChangeSchema) -> Cow<'s, ChangeSchema> {
        let Some(ids) = self.columns_for(schema) else { return Cow::Borrowed(schema) };
        let mut schema = schema.clone();
        schema.columns.retain(|column| ids.contains(&column.id));
        schema.fills.retain(|id, _| ids.contains(id));
        Cow::Owned(schema)
    }

    /// Filters and converts a change. `None` if the change is left out. The filter on kinds is not
    /// applied here, as a net range applies it only after folding.
    pub fn apply(&self, mut change: RawChange) -> Result<Option<RawChange>> {
        let own = &self.instance.version(change.schema_id)?.schema;
        let to = self.target.map_or(own, |target| &target.schema);
        if is_event(change.kind()) {
            change.schema_id = to.id;
            return Ok(Some(change));
        }
        if let Some((condition, schema)) = self.condition_for(own) {
            for side in [&mut change.before, &mut change.after] {
                let Some(row) = side else { continue };
                let row = if schema.id == own.id { row.clone() } else { reshape(row, own, schema) };
                if !condition.holds(&row)? {
                    *side = None;
                }
            }
            match (&change.before, &change.after) {
                (None, None) => return Ok(None),
                (Some(_), Some(_)) => {}
                (None, _) => change.set_kind(ChangeKind::Insert),
                (_, None) => change.set_kind(ChangeKind::Delete),
            }
        }
        if to.id != own.id || !self.columns.is_empty() {
            let (to, mut changed) = (self.schema(to), false);
            let mut bits = mask::empty(to.columns.len());
            for (n, column) in to.columns.iter().enumerate() {
                let place = own.columns.binary_search_by_key(&column.id, |column| column.id);
                if place.is_ok_and(|place| mask::is_set(&change.update_mask, place)) {
                    mask::set(&mut bits, n);
                    changed = true;
                }
            }
            if !changed && change.kind() == ChangeKind::Update {
                return Ok(None);
            }
            (change.schema_id, change.update_mask) = (to.id, bits);
            change.before = change.before.map(|row| reshape(&row, own, &to));
            change.after = change.after.map(|row| reshape(&row, own, &to));
        }
        if change.kind() != ChangeKind::Update {
            let columns = self.columns_for(to).map_or(to.columns.len(), |ids| {
                to.columns.iter().filter(|c| ids.contains(&c.id)).count()
            });
            change.update_mask = mask::full(columns);
        }
        Ok(Some(change))
    }
}
