//! The `source` of an envelope, which has other fields for each of Debezium's connectors.

use serde_json::{Value as Json, json};
use sillage_proto::{Lsn, Timestamp, v1::Origin};

use crate::{put, put_text};

/// The connector whose records a table's are to look like.
#[derive(Clone, Copy, PartialEq)]
pub enum Upstream {
    /// None. The fields are PostgreSQL's, and then the change's place in Sillage.
    Sillage,
    /// PostgreSQL's.
    Postgres,
    /// MySQL's.
    Mysql,
}

/// The names that the records of a table carry.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    /// Whose records they are to look like.
    pub upstream: Upstream,
    /// Debezium's `topic.prefix`.
    pub prefix: &'a str,
    /// The topic, after which the schemas are named.
    pub topic: &'a str,
    /// The database. For MySQL the table's schema stands in its place.
    pub database: &'a str,
}

/// What the changes of one commit share.
#[derive(Clone, Copy)]
pub struct Commit<'a> {
    /// Its LSN.
    pub lsn: Lsn,
    /// When the record was made.
    pub time: Timestamp,
    /// When the change was made, unless `origin` says so.
    pub commit_time: Timestamp,
    /// Its transaction in the other database.
    pub origin: Option<&'a Origin>,
    /// Whether it stands for the initial rows.
    pub is_snapshot: bool,
}

/// What a field of `source` holds.
#[derive(Clone, Copy)]
enum Holds {
    Version,
    Connector,
    Prefix,
    /// The time, in units of so many nanoseconds.
    Time(i64),
    Snapshot,
    Database,
    Schema,
    Table,
    Sequence,
    TxId,
    Lsn,
    Gtid,
    File,
    Position,
    CommitLsn,
    /// The change's number in its commit, less this.
    Number(u64),
    Zero,
    Null,
}

/// A name, its type in a schema, whether it is optional there, and what it holds.
type Field = (&'static str, &'static str, bool, Holds);

const COMMON: [Field; 9] = [
    ("version", "string", false, Holds::Version),
    ("connector", "string", false, Holds::Connector),
    ("name", "string", false, Holds::Prefix),
    ("ts_ms", "int64", false, Holds::Time(1_000_000)),
    ("snapshot", "string", true, Holds::Snapshot),
    ("db", "string", false, Holds::Database),
    ("sequence", "string", true, Holds::Sequence),
    ("ts_us", "int64", true, Holds::Time(1000)),
    ("ts_ns", "int64", true, Holds::Time(1)),
];
const POSTGRES: [Field; 5] = [
    ("schema", "string", false, Holds::Schema),
    ("table", "string", false, Holds::Table),
    ("txId", "int64", true, Holds::TxId),
    ("lsn", "int64", true, Holds::Lsn),
    ("xmin", "int64", true, Holds::Null),
];
const REPLICATION_ORIGIN: [Field; 2] =
    [("origin", "string", true, Holds::Null), ("origin_lsn", "int64", true, Holds::Null)];
const SILLAGE: [Field; 2] = [
    ("commit_lsn", "string", true, Holds::CommitLsn),
    ("event_serial_no", "int64", true, Holds::Number(0)),
];
const MYSQL: [Field; 8] = [
    ("table", "string", true, Holds::Table),
    ("server_id", "int64", false, Holds::Zero),
    ("gtid", "string", true, Holds::Gtid),
    ("file", "string", false, Holds::File),
    ("pos", "int64", false, Holds::Position),
    ("row", "int32", false, Holds::Number(1)),
    ("thread", "int64", true, Holds::Null),
    ("query", "string", true, Holds::Null),
];

impl Upstream {
    fn name(self) -> &'static str {
        match self {
            Upstream::Sillage => "sillage",
            Upstream::Postgres => "postgresql",
            Upstream::Mysql => "mysql",
        }
    }

    fn fields(self) -> impl Iterator<Item = &'static Field> {
        let own: [&'static [Field]; 3] = match self {
            Upstream::Sillage => [&COMMON, &POSTGRES, &SILLAGE],
            Upstream::Postgres => [&COMMON, &POSTGRES, &REPLICATION_ORIGIN],
            Upstream::Mysql => [&COMMON, &MYSQL, &[]],
        };
        own.into_iter().flatten()
    }

    pub(crate) fn source_schema(self) -> Json {
        let field = |&(name, of, is_optional, holds): &Field| match holds {
            Holds::Snapshot => json!({
                "type": of, "optional": is_optional, "name": "io.debezium.data.Enum", "version": 1,
                "parameters": {"allowed": "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental"},
                "default": "false", "field": name,
            }),
            _ => json!({"type": of, "optional": is_optional, "field": name}),
        };
        json!({
            "type": "struct", "fields": Vec::from_iter(self.fields().map(field)), "optional": false,
            "name": format!("io.debezium.connector.{}.Source", self.name()), "version": 1, "field": "source",
        })
    }
}

/// Nanoseconds since 1970, in units of `unit`.
pub fn count(time: Timestamp, unit: i64) -> i64 {
    time.seconds.saturating_mul(1_000_000_000 / unit).saturating_add(i64::from(time.nanos) / unit)
}

/// PostgreSQL's position, such as `0/16B3748`, as the number that Debezium gives.
fn wal_offset(position: &str) -> Option<u64> {
    let (high, low) = position.split_once('/')?;
    let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
    Some(half(high)? << 32 | half(low)?)
}

impl Commit<'_> {
    /// The id of its transaction. A resync and the initial rows have none.
    pub(crate) fn transaction(&self, upstream: Upstream) -> Option<String> {
        let Some(origin) = self.origin else {
            return (!self.is_snapshot).then(|| self.lsn.to_string());
        };
        let id = match (upstream, wal_offset(&origin.position), origin.position.rsplit_once(':')) {
            (_, Some(lsn), _) => format!("{}:{lsn}", origin.transaction),
            (Upstream::Mysql, _, Some((file, position)))
                if origin.transaction == origin.position =>
            {
                format!("file={file},pos={position}")
            }
            _ => origin.transaction.clone(),
        };
        Some(id).filter(|_| !origin.resync)
    }
}

/// The `source` of one table's changes.
pub struct Source {
    pub upstream: Upstream,
    prefix: String,
    database: String,
    schema: String,
    table: String,
}

/// That of one commit, in two parts, between which each change's number goes.
#[derive(Default)]
pub struct Rendered {
    head: Vec<u8>,
    /// What to take from the number, and the rest.
    tail: Option<(u64, Vec<u8>)>,
}

impl Rendered {
    pub fn write(&self, seqval: u64, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.head);
        if let Some((less, tail)) = &self.tail {
            put(out, &seqval.saturating_sub(*less));
            out.extend_from_slice(tail);
        }
    }
}

impl Source {
    pub fn new(subject: Subject, schema: &str, table: &str) -> Source {
        let Subject { upstream, prefix, database, .. } = subject;
        let database = if upstream == Upstream::Mysql { schema } else { database };
        Source {
            upstream,
            prefix: prefix.into(),
            database: database.into(),
            schema: schema.into(),
            table: table.into(),
        }
    }

    pub fn render(&self, commit: &Commit) -> Rendered {
        let (position, transaction) =
            commit.origin.map_or(("", ""), |own| (&own.position, &own.transaction));
        let (file, place) = position.rsplit_once(':').unwrap_or_default();
        let time = commit.origin.and_then(|own| own.time).unwrap_or(commit.commit_time);
        let is_resync =
            self.upstream != Upstream::Sillage && commit.origin.is_some_and(|own| own.resync);
        let (mut rendered, mut out) = (Rendered::default(), Vec::with_capacity(384));
        for (n, &(name, _, _, holds)) in self.upstream.fields().enumerate() {
            [if n == 0 { "{\"" } else { ",\"" }, name, "\":"]
                .iter()
                .for_each(|part| out.extend(part.as_bytes()));
            match holds {
                Holds::Version => put_text(&mut out, env!("CARGO_PKG_VERSION")),
                Holds::Connector => put_text(&mut out, self.upstream.name()),
                Holds::Prefix => put_text(&mut out, &self.prefix),
                Holds::Time(unit) => put(&mut out, &count(time, unit)),
                Holds::Snapshot if commit.is_snapshot => put_text(&mut out, "true"),
                Holds::Snapshot => {
                    put_text(&mut out, if is_resync { "incremental" } else { "false" })
                }
                Holds::Database => put_text(&mut out, &self.database),
                Holds::Schema => put_text(&mut out, &self.schema),
                Holds::Table => put_text(&mut out, &self.table),
                Holds::Sequence => {
                    put(&mut out, &wal_offset(position).map(|lsn| format!("[null,\"{lsn}\"]")))
                }
                Holds::TxId => put(&mut out, &transaction.parse::<u64>().ok()),
                Holds::Lsn => put(&mut out, &wal_offset(position)),
                Holds::Gtid => put(
                    &mut out,
                    &Some(transaction).filter(|own| !own.is_empty() && *own != position),
                ),
                Holds::File => put_text(&mut out, file),
                Holds::Position => put(&mut out, &place.parse::<u64>().unwrap_or(0)),
                Holds::CommitLsn => put_text(&mut out, &commit.lsn.to_string()),
                Holds::Number(less) => {
                    (rendered.head, rendered.tail) =
                        (std::mem::take(&mut out), Some((less, Vec::new())))
                }
                Holds::Zero => out.push(b'0'),
                Holds::Null => out.extend(b"null"),
            }
        }
        out.push(b'}');
        *rendered.tail.as_mut().map_or(&mut rendered.head, |(_, tail)| tail) = out;
        rendered
    }
}
