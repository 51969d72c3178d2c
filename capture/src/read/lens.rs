//! How one read sees an instance's changes: through its filter and, in a net range, in one schema.
//!
//! Columns are followed by id. A filter's names are looked up in the newest schema that has them
//! all, so a reader goes on across a rename or a drop. Where a schema lacks a column, that has the
//! value which it got when it was added, or else NULL.

use std::{borrow::Cow, collections::BTreeSet};

use bytes::Bytes;
use sillage_proto::{
    Error, Reason, excerpt, limits, mask, name,
    v1::{ChangeFilter, ChangeKind, ChangeSchema, Value},
};

use super::Scope;
use crate::{Result, Version, catalog::Instance, log::image, table::RawChange};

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
    /// Binds a condition.
    pub bind: fn(&str, &ChangeSchema) -> Result<Box<dyn Condition>>,
}

pub struct Lens<'a> {
    pub instance: &'a Instance,
    condition: Option<(Box<dyn Condition>, &'a ChangeSchema)>,
    /// The ids of the columns to give, if not all.
    columns: Option<BTreeSet<u32>>,
    kinds: Vec<ChangeKind>,
    /// The one schema of a net range.
    target: Option<&'a Version>,
}

/// The result for the newest version that has one, or else why the newest has none.
fn newest<'a, T>(
    instance: &'a Instance,
    bind: impl Fn(&'a ChangeSchema) -> Result<T>,
) -> Result<T> {
    let earlier = instance.versions.iter().rev().skip(1);
    bind(&instance.def.schema).or_else(|error| {
        earlier.map(|version| bind(&version.schema)).find(Result::is_ok).unwrap_or(Err(error))
    })
}

fn column_ids(schema: &ChangeSchema, names: &[String]) -> Result<BTreeSet<u32>> {
    let id = |wanted: &String| {
        let place = name::position(schema.columns.iter().map(|column| &*column.name), wanted);
        place.map(|place| schema.columns[place].id).ok_or_else(|| {
            let (instance, wanted) = (excerpt(&schema.instance), excerpt(wanted));
            let message =
                format!("instance {instance} captures no column {wanted}; list the instances");
            Error::new(Reason::UnknownColumn, message).into()
        })
    };
    names.iter().chain(&schema.key).map(id).collect()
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
        filters: Option<&Filters>,
        net_end: Option<crate::Mark>,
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
        let lens = |(instance, filter): (&'a std::sync::Arc<Instance>, Option<&ChangeFilter>)| {
            let target =
                net_end.and_then(|end| instance.versions_at(end).last()).map(|version| &**version);
            let plain =
                Lens { instance, condition: None, columns: None, kinds: Vec::new(), target };
            match filter.or(unnamed).zip(filters) {
                Some((filter, filters)) => plain.through(filter, filters),
                None => Ok(plain),
            }
        };
        scope.instances.iter().zip(named).map(lens).collect()
    }

    fn through(mut self, filter: &ChangeFilter, filters: &Filters) -> Result<Lens<'a>> {
        if filter.condition.len() > limits::FILTER_BYTES || filter.columns.len() > limits::COLUMNS {
            let message =
                "a filter's condition is over 16 KiB, or it lists over 1,024 columns; shorten it";
            return Err(Error::limit(limits::FILTER_BYTES, message).into());
        }
        if !filter.condition.trim().is_empty() {
            let bind = |schema| Ok(((filters.bind)(&filter.condition, schema)?, schema));
            self.condition = Some(newest(self.instance, bind)?);
        }
        if !filter.columns.is_empty() {
            self.columns =
                Some(newest(self.instance, |schema| column_ids(schema, &filter.columns))?);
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

    /// Whether it gives every change as it is stored.
    pub fn is_plain(&self) -> bool {
        self.condition.is_none() && self.columns.is_none() && self.kinds.is_empty()
    }

    pub fn gives(&self, kind: ChangeKind) -> bool {
        self.kinds.is_empty() || kind == ChangeKind::Schema || self.kinds.contains(&kind)
    }

    /// A schema as the reader gets it.
    pub fn schema<'s>(&self, schema: &'s ChangeSchema) -> Cow<'s, ChangeSchema> {
        let Some(ids) = &self.columns else { return Cow::Borrowed(schema) };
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
        if let Some((condition, schema)) = &self.condition {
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
        if to.id != own.id || self.columns.is_some() {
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
            let columns = to
                .columns
                .iter()
                .filter(|c| self.columns.as_ref().is_none_or(|ids| ids.contains(&c.id)));
            change.update_mask = mask::full(columns.count());
        }
        Ok(Some(change))
    }
}
