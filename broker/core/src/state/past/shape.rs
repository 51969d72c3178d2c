//! Gives the images of any schema the columns that a history shows. Columns are matched by their ids, which
//! ascend in every image.
//!
//! A change of type needs no work: each row whose value it altered has a change with the old value. A column
//! that has been dropped is another matter. Its value is in the before images up to the drop, and in the
//! stored rows that nobody has written since. For any other row it is lost, and is never made up.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use sillage_capture::Version;
use sillage_log::{Id, Mark, TableDef, image};
use sillage_proto::{
    Reason, excerpt,
    name::{TableName, matches},
    v1::{Column, Row, TypeKind as T, job::Kind},
};
use sillage_storage::fault::Result;
use xxhash_rust::xxh3::xxh3_128;

use super::bounds::Kept;
use crate::state::{Database, Table, keys, keys::Stored, rows::shifted};

/// Which columns an image has.
#[derive(Clone, Copy)]
pub enum Layout {
    /// Those of the instance's schema with this id.
    Schema(Id),
    /// Those that the table had after this many shifts.
    Shifts(u32),
}

/// An image, and its columns.
pub type Image = (Layout, Bytes);

pub struct Shape {
    pub shown: Arc<Version>,
    /// Whether rows are known by the primary key.
    pub has_key: bool,
    /// The ids of the columns, and the places of the key, of each schema since the moment.
    schemas: BTreeMap<Id, (Vec<u32>, Vec<u32>)>,
    /// The ids of the columns after each shift, from the last that has left every shown column in place.
    layouts: BTreeMap<u32, Vec<u32>>,
    ids: Vec<u32>,
    /// For each shown column, the commit that has dropped it, if one has.
    dropped: Vec<Option<Mark>>,
    /// Whether the values of dropped columns may be shown.
    recovers: bool,
    /// The places of the columns that a mirror had retyped, so that it may have been healing at the moment.
    retyped: Vec<usize>,
}

fn ids(columns: &[Column]) -> Vec<u32> {
    columns.iter().map(|column| column.id).collect()
}

/// Replays the shifts. The columns of a new table are numbered from 1, and each later one takes the next id.
fn layouts(def: &TableDef, shown: &[u32]) -> Option<BTreeMap<u32, Vec<u32>>> {
    let added = def.shifts.iter().filter(|shift| shift.dropped.is_none()).count();
    let mut last = def.last_column.checked_sub(added as u32)?;
    let (mut now, mut all) = (Vec::from_iter(1..=last), BTreeMap::new());
    for (n, shift) in (0..).zip(&def.shifts) {
        let lost = shift.dropped.map(|place| now.get(place as usize).copied());
        if !all.is_empty() || lost.flatten().is_some_and(|id| shown.contains(&id)) {
            all.insert(n, now.clone());
        }
        last += u32::from(lost.is_none());
        match lost {
            Some(lost) => now.retain(|&id| Some(id) != lost),
            None => now.push(last),
        }
    }
    (now == ids(&def.columns)).then_some(all)
}

/// Whether a mirror's source has been told to keep a column of it out, which may be why that was dropped.
fn has_secrets(database: &Database, table: &Table) -> bool {
    let job = table.def.source.and_then(|id| database.job(id));
    let Some(Kind::Source(settings)) = job.and_then(|def| def.job.kind.as_ref()) else {
        return false;
    };
    let is_own = |name: &str| {
        name.parse().map_or(true, |own: TableName| matches(&own.table, &table.def.name))
    };
    let mut secret = settings.tables.iter().filter(|own| !own.excluded_columns.is_empty());
    // An heir, or a table that has been renamed, takes the exclusions that were given for another name.
    secret.any(|own| is_own(&own.table) || settings.all || database.table(&own.table).is_err())
}

impl Shape {
    /// For the changes after `after`. It shows the columns of that moment, or if `is_whole` today's.
    pub fn new(kept: &Kept, database: &Database, after: Mark, is_whole: bool) -> Shape {
        let (def, all) = (&kept.table.def, kept.reader.versions_at(kept.end()));
        let first = kept.reader.versions_at(after.min(kept.end())).len() - 1;
        let (since, shown) =
            (&all[first..], all[if is_whole { all.len() - 1 } else { first }].clone());
        let key_of = |columns: &[Column], places: &[u32]| {
            let sorted_as =
                |kind| if matches!(kind, T::Int16 | T::Int32) { T::Int64 } else { kind };
            let columns = places.iter().map(|&place| &columns[place as usize]);
            Vec::from_iter(
                columns.map(|column| (column.id, sorted_as(column.column_type().kind()))),
            )
        };
        let key = key_of(&def.columns, &def.primary_key);
        let has_key =
            !key.is_empty() && since.iter().all(|own| key_of(&own.schema.columns, &own.key) == key);
        let has = |version: &Version, id| {
            version.schema.columns.binary_search_by_key(&id, |own| own.id).is_ok()
        };
        let drop_of = |id| {
            all.iter().find(|own| own.since > shown.since && !has(own, id)).map(|own| own.since)
        };
        let own_ids = ids(&shown.schema.columns);
        let recovers = has_key && !has_secrets(database, &kept.table);
        let mut layouts = layouts(def, &own_ids).filter(|_| recovers).unwrap_or_default();
        layouts.insert(def.shifts.len() as u32, ids(&def.columns));
        let earlier = all[..first].iter().filter(|_| def.source.is_some() && !is_whole);
        let earlier = earlier.flat_map(|version| &version.schema.columns);
        let was_other =
            |own: &Column| earlier.clone().any(|was| was.id == own.id && was.r#type != own.r#type);
        Shape {
            has_key,
            schemas: (since.iter())
                .map(|own| (own.schema.id, (ids(&own.schema.columns), own.key.clone())))
                .collect(),
            layouts,
            dropped: own_ids.iter().map(|&id| drop_of(id)).collect(),
            ids: own_ids,
            recovers,
            retyped: (0..shown.schema.columns.len())
                .filter(|&n| was_other(&shown.schema.columns[n]))
                .collect(),
            shown,
        }
    }

    /// A stored row, with as many of the shown columns as it still has.
    pub fn of_row(&self, kept: &Kept, stored: Stored) -> Image {
        let shifts = &kept.table.def.shifts;
        let had = shifts.partition_point(|shift| shift.version <= stored.version);
        let wanted =
            self.layouts.range(had as u32..).next().map_or(shifts.len(), |(n, _)| *n as usize);
        let missed = &shifts[had..wanted];
        let image =
            if missed.is_empty() { stored.body } else { shifted(&stored.body, missed).into() };
        (Layout::Shifts(wanted as u32), image)
    }

    fn ids_of(&self, layout: Layout) -> &[u32] {
        let found = match layout {
            Layout::Schema(id) => self.schemas.get(&id).map(|(ids, _)| ids),
            Layout::Shifts(count) => self.layouts.get(&count),
        };
        found.map_or(&[], Vec::as_slice)
    }

    /// The value of each shown column, if the image has that column.
    fn values<'a>(&'a self, (layout, image): &'a Image) -> impl Iterator<Item = Option<&'a [u8]>> {
        let mut given = self.ids_of(*layout).iter().zip(image::values(image)).peekable();
        self.ids.iter().map(move |wanted| {
            while given.next_if(|(id, _)| *id < wanted).is_some() {}
            given.next_if(|(id, _)| *id == wanted).map(|(_, value)| value)
        })
    }

    /// What the row of an image is known by.
    pub fn key(&self, table: &Table, image: &Image) -> Result<Vec<u8>> {
        let mut key = table.prefix(None);
        if let (true, Layout::Schema(id)) = (self.has_key, image.0) {
            let places = self.schemas.get(&id).map_or(&[][..], |(_, key)| key);
            let row: Row = keys::decode(&image::project(&image.1, places))?;
            return Ok(table
                .sortable(key, &table.def.primary_key, row.values.iter())
                .unwrap_or_default());
        }
        // A row that a new column has reached is the same row, with that column's fill.
        let mut row = Vec::with_capacity(image.1.len());
        for ((value, id), dropped) in self.values(image).zip(&self.ids).zip(&self.dropped) {
            match (value, self.shown.schema.fills.get(id)) {
                _ if dropped.is_some() => {}
                (None, Some(fill)) => image::put(fill, &mut row),
                (value, _) => row.extend(value.unwrap_or(image::NULL)),
            }
        }
        key.extend(xxh3_128(&row).to_be_bytes());
        Ok(key)
    }

    /// An image with the shown columns. One that did not exist yet is NULL, as is a lost one that is not `used`.
    pub fn show(&self, kept: &Kept, image: Image, used: &[bool]) -> Result<Bytes> {
        let may_show_all = self.recovers || self.dropped.iter().all(Option::is_none);
        if may_show_all && self.retyped.is_empty() && self.ids_of(image.0) == self.ids {
            return Ok(image.1);
        }
        let mut shown = Vec::with_capacity(image.1.len());
        for (place, value) in self.values(&image).enumerate() {
            let (column, dropped) = (&self.shown.schema.columns[place], self.dropped[place]);
            let value = value.filter(|_| self.recovers || dropped.is_none());
            let fits = |value| {
                column
                    .admit_encoded(&column.column_type(), value)
                    .is_ok_and(|new| new.is_none_or(|new| image::encode(&new) == value))
            };
            let (least, what) = match (value, dropped) {
                (None, Some(drop)) if used[place] => (
                    drop,
                    "has been dropped since, and a value of it is lost; select the other columns",
                ),
                (Some(value), _)
                    if used[place]
                        && self.retyped.contains(&place)
                        && value != image::NULL
                        && !fits(value) =>
                {
                    (
                        self.shown.since,
                        "was being healed after a change of type; name a moment before that change, or after the heal",
                    )
                }
                _ => {
                    shown.extend(value.unwrap_or(image::NULL));
                    continue;
                }
            };
            let what = format!("had a column {}, which {what}", excerpt(&column.name));
            return Err(kept
                .refusal(Reason::LsnExpired, least.lsn(), &what)
                .with("column", &column.name)
                .into());
        }
        Ok(shown.into())
    }
}
