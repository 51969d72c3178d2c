//! Turns the row changes of one commit into the changes of each capture instance. Values are
//! compared as encoded bytes, and never decoded.

use bytes::Bytes;
use prost::Message;
use sillage_log::{
    Commit, Mark, RowChange, image,
    time::{self, Micros},
};
use sillage_proto::{
    Lsn, mask,
    v1::{ChangeKind, Gap},
};
use sillage_storage::Result;

use crate::{
    catalog::Instance,
    table::{RawChange, Record},
};

/// Appends the changes of one commit to their tables, and numbers them.
pub struct Emitter {
    lsn: Lsn,
    time: Micros,
    /// The last change emitted. Its fields that describe the commit are reused.
    change: RawChange,
    payload: Vec<u8>,
    links_keys: bool,
}

impl Emitter {
    pub fn new(lsn: Lsn, commit: &Commit) -> Emitter {
        let change = RawChange {
            lsn: lsn.to_string().into(),
            time: time::to_timestamp(commit.time),
            user: commit.user.clone().into(),
            context: commit.context.clone().into(),
            origin: commit.origin.as_ref().map(|origin| origin.encode_to_vec().into()),
            ..RawChange::default()
        };
        Emitter {
            lsn,
            time: commit.time,
            change,
            payload: Vec::with_capacity(512),
            links_keys: commit.links_keys,
        }
    }

    /// The number of changes emitted so far.
    pub fn count(&self) -> u64 {
        self.change.seqval
    }

    pub fn next_mark(&self) -> Mark {
        Mark::new(self.lsn, self.count() + 1)
    }

    /// Emits the schema event for an instance's latest schema.
    pub fn alteration(&mut self, instance: &Instance, statement: String) -> Result<()> {
        self.change.statement = statement;
        self.emit(instance, ChangeKind::Schema, None, None, Vec::new())?;
        self.change.statement.clear();
        Ok(())
    }

    /// Emits a gap event.
    pub fn gap(&mut self, instance: &Instance, gap: &Gap) -> Result<()> {
        self.change.gap = Some(Box::new(gap.clone()));
        self.emit(instance, ChangeKind::Gap, None, None, Vec::new())?;
        self.change.gap = None;
        instance.table.note_gap();
        Ok(())
    }

    /// Emits the change, if any, that `row` is for `instance`.
    pub fn row(&mut self, instance: &Instance, row: &RowChange) -> Result<()> {
        let def = &instance.def;
        let captured = |whole: &Bytes| match def.projection.as_slice() {
            [] => whole.clone(),
            places => image::project(whole, places),
        };
        let mut before =
            row.before.as_ref().filter(|_| !row.omit_before.contains(&def.id)).map(captured);
        let mut after =
            row.after.as_ref().filter(|_| !row.omit_after.contains(&def.id)).map(captured);
        // An update that changes a key is logged in two halves. If the row leaves the capture
        // filter, only the first half counts, and if it enters, only the second.
        let is_second = row.arriving && after.is_none();
        if is_second || (before.is_none() && (row.leaving || after.is_none())) {
            return Ok(());
        }
        let columns = def.schema.columns.len();
        if let (Some(old), Some(new)) = (&before, &after) {
            let mut changed = mask::empty(columns);
            let pairs = image::values(old).zip(image::values(new)).enumerate();
            pairs
                .filter(|(_, (old, new))| old != new)
                .for_each(|(n, _)| mask::set(&mut changed, n));
            let moved = def.key.iter().any(|&place| mask::is_set(&changed, place as usize));
            let other = if row.leaving { new } else { old };
            let key =
                || def.key.iter().flat_map(|&place| image::project(other, &[place])).collect();
            self.change.other_key = (moved && self.links_keys).then(key);
            match (moved, row.leaving) {
                (true, true) => after = None,
                (true, false) => before = None,
                (false, false) if old != new => {
                    return self.emit(instance, ChangeKind::Update, before, after, changed);
                }
                (false, _) => return Ok(()),
            }
        }
        let kind = if after.is_some() { ChangeKind::Insert } else { ChangeKind::Delete };
        self.emit(instance, kind, before, after, mask::full(columns))
    }

    fn emit(
        &mut self,
        instance: &Instance,
        kind: ChangeKind,
        before: Option<Bytes>,
        after: Option<Bytes>,
        changed: Vec<u8>,
    ) -> Result<()> {
        let keep = |row: Bytes| {
            if !instance.def.schema.keys_only {
                return row;
            }
            let is_key = |place| instance.def.key.contains(&place);
            let values = (0..).zip(image::values(&row));
            let kept = values.map(|(n, value)| if is_key(n) { value } else { image::NULL });
            Vec::from_iter(kept).concat().into()
        };
        let (before, after) = (before.map(keep), after.map(keep));
        let change = &mut self.change;
        change.seqval += 1;
        change.schema_id = instance.def.schema.id;
        change.set_kind(kind);
        (change.before, change.after, change.update_mask) = (before, after, changed);
        change.write_payload(&mut self.payload);
        change.other_key = None;
        let mark = Mark::new(self.lsn, change.seqval);
        let (time, schema) = (self.time, change.schema_id);
        instance.table.append(&Record { mark, time, schema, payload: &self.payload })
    }
}
