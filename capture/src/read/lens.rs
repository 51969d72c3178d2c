//! How one read sees an instance's changes: through its filter and, in a net range, in one schema.
//!
//! For each change, a name in a filter means the column that had it then, or else the last that had
//! it before, or else the first that got it later. So a reader goes on across a rename or a drop, and
//! no later change of the table alters what a range gives. Where a schema lacks a column, that has
//! the value which it got when it was added, or else NULL.

use std::{borrow::Cow, cell::OnceCell, collections::BTreeSet};

use bytes::Bytes;
use sillage_log::image;
use sillage_proto::{
    Error, Reason, excerpt, limits, mask, name,
    v1::{ChangeFilter, ChangeKind, ChangeSchema, Value},
};
use sillage_storage::fault::Result;

use super::Scope;
use crate::{Version, catalog::Instance, table::RawChange};

/// A row filter that is bound to one schema.
pub trait Condition {
    /// Whether an image of that schema passes. After a change of type, a value can be of another.
    fn holds(&self, image: &[u8]) -> Result<bool>;
}

/// The filters of a read.
#[derive(Clone)]
pub struct Filters {
    /// As the caller gave them.
    pub list: Vec<ChangeFilter>,
    /// Binds a filter's condition and key.
    pub bind: Bind,
}

type Bind = fn(&ChangeFilter, &ChangeSchema) -> Result<Box<dyn Condition>>;

pub struct Lens<'a> {
    pub instance: &'a Instance,
    condition: Option<(&'a ChangeFilter, Bind)>,
    /// Empty gives all.
    columns: &'a [String],
    kinds: Vec<ChangeKind>,
    /// The one schema of a net range.
    target: Option<&'a Version>,
    /// For each version, what is worked out when a change first needs it. Empty with no filter.
    bound: Vec<Bound>,
}

#[derive(Default)]
struct Bound {
    /// `None` if the condition does not fit the version.
    condition: OnceCell<Option<Box<dyn Condition>>>,
    /// The ids of the columns to give.
    columns: OnceCell<BTreeSet<u32>>,
}

fn column_id(schema: &ChangeSchema, wanted: &str) -> Option<u32> {
    name::position(schema.columns.iter().map(|column| &*column.name), wanted)
        .map(|place| schema.columns[place].id)
}

/// An image of one schema as one of another.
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

impl<'a> Lens<'a> {
    /// One for each instance of the scope. `net_end` is the end of a net range.
    pub fn all(
        scope: &'a Scope,
        filters: Option<&'a Filters>,
        net_end: Option<sillage_log::Mark>,
    ) -> Result<Vec<Lens<'a>>> {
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
        let lens =
            |(instance, filter): (&'a std::sync::Arc<Instance>, Option<&'a ChangeFilter>)| {
                let target = net_end
                    .and_then(|end| instance.versions_at(end).last())
                    .map(|version| &**version);
                let plain = Lens {
                    instance,
                    condition: None,
                    columns: &[],
                    kinds: Vec::new(),
                    target,
                    bound: Vec::new(),
                };
                match filter.or(unnamed).zip(filters) {
                    Some((filter, filters)) => plain.through(filter, filters),
                    None => Ok(plain),
                }
            };
        scope.instances.iter().zip(named).map(lens).collect()
    }

    fn through(mut self, filter: &'a ChangeFilter, filters: &Filters) -> Result<Lens<'a>> {
        if filter.condition.len() > limits::FILTER_BYTES || filter.columns.len() > limits::COLUMNS {
            let message =
                "a filter's condition is over 16 KiB, or it lists over 1,024 columns; shorten it";
            return Err(Error::limit(limits::FILTER_BYTES, message).into());
        }
        let latest = &self.instance.def.schema;
        self.bound.resize_with(self.instance.versions.len(), Bound::default);
        let picks_rows = !filter.condition.trim().is_empty() || !filter.key.is_empty();
        self.condition = picks_rows.then_some((filter, filters.bind));
        if self.condition.is_some() && self.condition_for(latest).is_none() {
            (filters.bind)(filter, latest)?;
        }
        self.columns = &filter.columns;
        if let Some(unknown) = self
            .columns
            .iter()
            .find(|name| self.nearest(latest).all(|(schema, _)| column_id(schema, name).is_none()))
        {
            let (instance, unknown) = (excerpt(&latest.instance), excerpt(unknown));
            let message =
                format!("instance {instance} captures no column {unknown}; list the instances");
            return Err(Error::new(Reason::UnknownColumn, message).into());
        }
        for &kind in &filter.kinds {
            match ChangeKind::try_from(kind).unwrap_or_default() {
                ChangeKind::Unspecified => {
                    return Err(Error::invalid(
                        "a filter lists an unknown kind; list insert, update or delete",
                    )
                    .into());
                }
                ChangeKind::Upsert => self.kinds.extend([ChangeKind::Insert, ChangeKind::Update]),
                kind => self.kinds.push(kind),
            }
        }
        self.kinds.sort_unstable();
        self.kinds.dedup();
        Ok(self)
    }

    /// The versions in which to look a name up for a change of `schema`, in order.
    fn nearest(&self, schema: &ChangeSchema) -> impl Iterator<Item = (&'a ChangeSchema, &Bound)> {
        let versions = &self.instance.versions;
        let own = versions.iter().rposition(|version| version.schema.id == schema.id).unwrap_or(0);
        (0..=own)
            .rev()
            .chain(own + 1..versions.len())
            .filter_map(|n| Some((&versions[n].schema, self.bound.get(n)?)))
    }

    /// The condition for a change of `schema`, and the schema that it is bound to.
    fn condition_for(&self, schema: &ChangeSchema) -> Option<(&dyn Condition, &'a ChangeSchema)> {
        let (filter, bind) = self.condition?;
        self.nearest(schema).find_map(|(schema, bound)| {
            Some((bound.condition.get_or_init(|| bind(filter, schema).ok()).as_deref()?, schema))
        })
    }

    /// The ids of the columns to give of `schema`, if not all.
    fn columns_for(&self, schema: &ChangeSchema) -> Option<&BTreeSet<u32>> {
        let (_, bound) = self.nearest(schema).next().filter(|_| !self.columns.is_empty())?;
        let id =
            |name: &String| self.nearest(schema).find_map(|(schema, _)| column_id(schema, name));
        Some(
            bound
                .columns
                .get_or_init(|| self.columns.iter().chain(&schema.key).filter_map(id).collect()),
        )
    }

    /// Whether it gives every change as it is stored.
    pub fn is_plain(&self) -> bool {
        self.condition.is_none() && self.columns.is_empty() && self.kinds.is_empty()
    }

    pub fn gives(&self, kind: ChangeKind) -> bool {
        self.kinds.is_empty() || kind == ChangeKind::Schema || self.kinds.contains(&kind)
    }

    /// A schema as the reader gets it.
    pub fn schema<'s>(&self, schema: &'s ChangeSchema) -> Cow<'s, ChangeSchema> {
        let Some(ids) = self.columns_for(schema) else { return Cow::Borrowed(schema) };
        let mut schema = schema.clone();
        schema.columns.retain(|column| ids.contains(&column.id));
        schema.fills.retain(|id, _| ids.contains(id));
        Cow::Owned(schema)
    }

    /// What becomes of a change, whatever its kind. `None` if it is left out.
    pub fn pass(&self, mut change: RawChange) -> Result<Option<RawChange>> {
        let own = &self.instance.version(change.schema_id)?.schema;
        if change.kind() == ChangeKind::Schema {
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
        let to = self.target.map_or(own, |target| &target.schema);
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
