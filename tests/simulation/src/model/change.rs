//! One form for the changes that the model expects and the changes that pages deliver, so that the
//! two can be compared.

use std::{collections::BTreeMap, rc::Rc};

use sillage_log::{Mark, time, time::Micros};
use sillage_proto::{
    Lsn,
    v1::{ChangeKind, ChangeSchema, Column, Page, ReadMode},
};

use super::{Database, Field, Instance, Row, Value, pick, row_of};

/// What all changes of a commit share.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CommitInfo {
    pub lsn: Lsn,
    pub time: Micros,
    pub user: String,
    pub context: String,
    /// The commit's position at the source that made it, if a source did.
    pub upstream: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub origin: Rc<CommitInfo>,
    pub seqval: u64,
    pub instance: Rc<str>,
    /// The columns of its schema.
    pub fields: Rc<[Field]>,
    pub kind: ChangeKind,
    pub before: Option<Row>,
    pub after: Option<Row>,
    pub mask: Vec<u8>,
    /// For a schema event, the text of the statement.
    pub statement: String,
}

/// The update mask between a before and an after image. A missing image differs in every column.
pub fn mask(before: Option<&Row>, after: Option<&Row>) -> Vec<u8> {
    let columns = before.or(after).map_or(0, |row| row.len());
    let differs = |&n: &usize| before.map(|row| &row[n]) != after.map(|row| &row[n]);
    let bits: u64 = (0..columns).filter(differs).map(|n| 1 << n).sum();
    bits.to_be_bytes()[8 - columns.div_ceil(8)..].to_vec()
}

fn fields_of(schema: &ChangeSchema) -> Rc<[Field]> {
    let field = |Column { id, name, .. }: &Column| {
        let fill = schema.fills.get(id).map_or(Value::Null, Value::from);
        Field { id: *id, name: name.clone(), fill }
    };
    schema.columns.iter().map(field).collect()
}

impl Change {
    /// Decodes the changes of a page.
    pub fn all_of(page: &Page) -> Vec<Change> {
        let schemas = Vec::from_iter(page.schemas.iter().map(|schema| (schema, fields_of(schema))));
        let changes = page.changes.iter().map(|change| {
            let schema = schemas.iter().find(|(schema, _)| schema.id == change.schema_id);
            Change {
                origin: Rc::new(CommitInfo {
                    lsn: change.lsn.parse().unwrap_or_default(),
                    time: change.time.map_or(0, time::floor),
                    user: change.user.clone(),
                    context: change.context.clone(),
                    upstream: change.origin.as_ref().map(|origin| origin.position.clone()),
                }),
                seqval: change.seqval,
                instance: schema.map_or("", |(schema, _)| &schema.instance).into(),
                fields: schema.map(|(_, fields)| fields.clone()).unwrap_or_default(),
                kind: change.kind(),
                before: change.before.as_ref().map(row_of),
                after: change.after.as_ref().map(row_of),
                mask: change.update_mask.clone(),
                statement: change.statement.clone(),
            }
        });
        changes.collect()
    }

    pub fn mark(&self) -> Mark {
        Mark::new(self.origin.lsn, self.seqval)
    }

    /// Whether cleanup has removed the change from `database`.
    pub fn is_removed_in(&self, database: &Database) -> bool {
        database.cuts.get(&self.instance).is_some_and(|cut| self.origin.lsn <= *cut)
    }

    pub fn key(&self, instance: &Instance) -> Row {
        let row = self.after.as_ref().or(self.before.as_ref());
        row.map(|row| pick(row, &instance.key)).unwrap_or_default()
    }

    /// An upper bound on the change's size in a page.
    pub fn most_bytes(&self) -> usize {
        let size = |value: &Value| match value {
            Value::Text(text) => 6 + text.len(),
            Value::Bytes(bytes) => 6 + bytes.len(),
            _ => 13,
        };
        let values = self.before.iter().chain(&self.after).flat_map(|row| row.iter());
        let CommitInfo { user, context, upstream, .. } = &*self.origin;
        let upstream = upstream.as_ref().map_or(0, |position| 6 + position.len());
        let texts = user.len() + context.len() + self.statement.len();
        72 + texts + upstream + values.map(size).sum::<usize>()
    }
}

/// The net changes that `changes` of `instances` amount to.
pub fn net_of(changes: &[&Change], instances: &[Rc<Instance>], mode: ReadMode) -> Vec<Change> {
    let mut by_key: BTreeMap<_, Vec<&Change>> = BTreeMap::new();
    for instance in instances {
        for change in changes.iter().filter(|change| change.instance == instance.name) {
            by_key.entry((&instance.name, change.key(instance))).or_default().push(change);
        }
    }
    let fold = |changes: Vec<&Change>| {
        let (first, last) = (changes[0], changes[changes.len() - 1]);
        let (kind, before) = match (&first.before, &last.after) {
            (None, None) => return None,
            (Some(_), None) => (ChangeKind::Delete, last.before.clone()),
            _ if mode == ReadMode::NetWithMerge => (ChangeKind::Upsert, None),
            (None, Some(_)) => (ChangeKind::Insert, None),
            (Some(_), Some(_)) => (ChangeKind::Update, first.before.clone()),
        };
        let union = |n| changes.iter().fold(0, |all, change| all | change.mask[n]);
        let masked = mode == ReadMode::NetWithMask && kind == ChangeKind::Update;
        let mask = (0..last.mask.len()).filter(|_| masked).map(union).collect();
        Some(Change { kind, before, mask, ..last.clone() })
    };
    let mut net: Vec<_> = by_key.into_values().filter_map(fold).collect();
    net.sort_by_key(Change::mark);
    net
}
