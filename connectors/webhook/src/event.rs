//! Events, and the body of a request that has some. Values are exact: one that no JSON number holds is a string.

use bytes::Bytes;
use serde_json::{Map, Value as Json, json};
use sillage_proto::{
    Timestamp,
    name::{self, TableName},
    v1::{Change, ChangeKind, Column, Row, SyncSettings, SyncTable},
};

use crate::state::{Place, Tracked};

pub struct Event {
    pub place: Place,
    pub id: String,
    pub table: String,
    pub json: Bytes,
}

fn time(time: Option<Timestamp>) -> Option<String> {
    time.map(|time| time.to_string())
}

fn text(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

/// One version of a table, as its events show it.
pub struct Shape {
    id: u64,
    table: String,
    /// The name of each column, unless it is left out.
    columns: Vec<Option<String>>,
    /// The places of the key's columns.
    key: Vec<usize>,
}

impl Shape {
    pub fn new(
        sync: &SyncSettings,
        tracked: &Tracked,
        columns: &[Column],
        key: &[String],
    ) -> Shape {
        let rules: SyncTable = sillage_sink::rules(sync, &tracked.listed).unwrap_or_default();
        let renamed = |names: &std::collections::BTreeMap<String, String>, own: &str| {
            names
                .iter()
                .find(|(ours, _)| name::matches(ours, own))
                .map_or(own, |(_, theirs)| theirs)
                .to_owned()
        };
        let table = match (&*rules.target, tracked.listed.parse::<TableName>()) {
            ("", Ok(own)) => {
                TableName::new(renamed(&sync.schemas, &own.schema), &own.table).to_string()
            }
            (target, _) => target.into(),
        };
        let is_shown = |column: &Column| {
            !tracked.excluded.contains(&column.id)
                && !rules.excluded_columns.iter().any(|own| name::matches(own, &column.name))
        };
        let key = key
            .iter()
            .filter_map(|own| columns.iter().position(|column| column.name == *own))
            .collect();
        let columns = columns
            .iter()
            .map(|column| is_shown(column).then(|| renamed(&rules.column_names, &column.name)));
        Shape { id: tracked.id, table, columns: columns.collect(), key }
    }

    fn image(&self, row: &Row, places: impl Iterator<Item = usize>) -> Map<String, Json> {
        places
            .filter_map(|place| {
                Some((self.columns.get(place)?.clone()?, json!(row.values.get(place)?)))
            })
            .collect()
    }

    fn event(
        &self,
        (place, id): (Place, String),
        op: &str,
        rows: [Option<&Row>; 2],
        rest: Json,
    ) -> Event {
        let key = rows[1]
            .or(rows[0])
            .filter(|_| !self.key.is_empty())
            .map(|row| self.image(row, self.key.iter().copied()));
        let [before, after] = rows.map(|row| row.map(|row| self.image(row, 0..row.values.len())));
        let mut json = json!({"id": id, "table": self.table, "op": op, "key": key, "before": before, "after": after, "lsn": place.lsn});
        rest.as_object().into_iter().flatten().for_each(|(name, value)| json[name] = value.clone());
        Event { place, id, table: self.table.clone(), json: json.to_string().into() }
    }

    /// The event of a row of a snapshot. Its `number` counts from 1.
    pub fn read(&self, lsn: &str, number: u64, row: &Row) -> Event {
        let id = format!("{lsn}-{}-{number}", self.id);
        self.event((Place { lsn: lsn.into(), number }, id), "read", [None, Some(row)], Json::Null)
    }

    /// The event that says that no more changes of the table will come after `lsn`.
    pub fn dropped(&self, lsn: &str) -> Event {
        let place = Place { lsn: lsn.into(), number: u64::MAX };
        self.event((place, format!("{lsn}-{}-drop", self.id)), "drop", [None, None], Json::Null)
    }

    /// `None` for an update of nothing but columns that are left out.
    pub fn change(&self, change: &Change) -> Option<Event> {
        let rows = [change.before.as_ref(), change.after.as_ref()];
        let origin = change.origin.as_ref().map(|own| {
            json!({"time": time(own.time), "position": own.position, "transaction": text(&own.transaction), "resync": own.resync})
        });
        let mut rest = json!({"time": time(change.time), "user": change.user, "context": text(&change.context), "origin": origin});
        let op = match change.kind() {
            ChangeKind::Insert => "insert",
            ChangeKind::Delete => "delete",
            ChangeKind::Update => {
                let mut shown =
                    (0..self.columns.len()).filter(|place| self.columns[*place].is_some());
                shown
                    .any(|place| sillage_proto::mask::is_set(&change.update_mask, place))
                    .then_some("update")?
            }
            ChangeKind::Gap => {
                rest["gap"] = change.gap.as_ref().map(ToString::to_string).into();
                "gap"
            }
            _ => {
                rest["columns"] = self.columns.iter().flatten().cloned().collect();
                "schema"
            }
        };
        let id = format!("{}-{}", change.lsn, change.seqval);
        Some(self.event(
            (Place { lsn: change.lsn.clone(), number: change.seqval }, id),
            op,
            rows,
            rest,
        ))
    }
}

/// The body of a request. `kind` is its `type`.
pub fn body<'a>(
    kind: &str,
    (database, sync): (&str, &str),
    events: impl Iterator<Item = &'a Bytes>,
) -> Bytes {
    let head = format!(
        "{{\"type\":\"{kind}\",\"data\":{{\"database\":{},\"sync\":{},\"changes\":[",
        json!(database),
        json!(sync)
    );
    let events = Vec::from_iter(events.map(|json| &json[..])).join(&b',');
    [head.as_bytes(), &events, b"]}}"].concat().into()
}
