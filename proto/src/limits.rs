//! The documented limits. A request that exceeds a limit is refused with `LIMIT_EXCEEDED`.

use std::time::Duration;

const MIB: usize = 1 << 20;

/// The encoded size of one row.
pub const ROW_BYTES: usize = 64 * MIB;
/// The encoded size of one request, or of one part of a streamed transaction.
pub const REQUEST_BYTES: usize = 128 * MIB;
/// What a client must be ready to receive: one change with two images of the largest row, and the
/// schemas of its page.
pub const RESPONSE_BYTES: usize = 2 * ROW_BYTES + 16 * MIB;
/// The encoded size of a primary key, or of the key of a unique index.
pub const KEY_BYTES: usize = 4096;
/// The columns of a table.
pub const COLUMNS: usize = 1024;
/// The indexes and foreign keys of a table, together. The same limit applies separately to the
/// table's check constraints and to its triggers.
pub const INDEXES: usize = 64;
/// The digits of a decimal.
pub const DECIMAL_DIGITS: usize = 1000;
/// The characters of a name.
pub const NAME_CHARS: usize = 128;
/// The characters of a capture instance's name.
pub const INSTANCE_NAME_CHARS: usize = 100;
/// The capture instances of a table.
pub const INSTANCES_PER_TABLE: usize = 2;
/// The size of a transaction's context text.
pub const CONTEXT_BYTES: usize = 1024;
/// The size of a request id's token.
pub const REQUEST_TOKEN_BYTES: usize = 128;
/// The size of a page when the request names none.
pub const DEFAULT_PAGE_BYTES: usize = MIB;
/// The largest page that a request can ask for.
pub const PAGE_BYTES: usize = 64 * MIB;
/// The longest wait of a long poll, and the longest pause between a subscription's pages.
pub const WAIT: Duration = Duration::from_secs(300);
/// The table snapshots that a cluster holds at a time.
pub const SNAPSHOTS: usize = 256;
/// The longest time that an unread table snapshot is kept.
pub const SNAPSHOT_KEEP: Duration = Duration::from_secs(24 * 3600);
/// The partitions of a topic, the shards of a consumer, and the processes that share either.
pub const PARTITIONS: usize = 1024;
/// The members of a cluster.
pub const MEMBERS: usize = 32;
/// The transactions that share one call.
pub const WRITES_PER_CALL: usize = 256;
/// The streamed transactions that are open at a time.
pub const STREAMS: usize = 32;
/// The longest pause between the parts of a streamed transaction.
pub const STREAM_IDLE: Duration = Duration::from_secs(30);
/// The longest `max_age` or `max_hold` of a retention.
pub const RETENTION: Duration = Duration::from_secs(36_525 * 24 * 3600);
/// The least `max_bytes` of a retention.
pub const LEAST_RETAINED_BYTES: u64 = MIB as u64;
/// The longest pause between two scans of a capture job.
pub const POLLING_INTERVAL: Duration = Duration::from_secs(24 * 3600);
/// The size of the before and after images of the rows that one request, or one part of a streamed
/// transaction, changes.
pub const CHANGED_BYTES: usize = 512 * MIB;
/// The subscriptions that one node serves at a time.
pub const SUBSCRIPTIONS: usize = 10_000;
/// The size of SQL text.
pub const SQL_BYTES: usize = 64 * MIB;
/// The tokens of SQL text between two semicolons, counting whitespace.
pub const SQL_TOKENS: usize = 1_000_000;
/// How deep parentheses, subqueries and blocks nest.
pub const SQL_NESTING: usize = 128;
/// The operators in one chain, such as `a OR b OR c`, together with those of enclosing chains.
pub const SQL_CHAIN: usize = 1000;
/// The size of SQL text that is stored: a default, a check, a view, a trigger or a capture filter.
pub const STORED_SQL_BYTES: usize = 64 << 10;
/// The size of the condition of a read's filter.
pub const FILTER_BYTES: usize = 16 << 10;
/// The memory that one statement may use to sort, group or join.
pub const QUERY_BYTES: usize = 256 * MIB;
/// The most savepoints that a transaction has at once.
pub const SAVEPOINTS: usize = 100_000;
/// How deep triggers nest.
pub const TRIGGER_NESTING: usize = 32;
/// The SQL sessions that one node serves at a time.
pub const SESSIONS: usize = 500;
/// The longest pause inside a SQL transaction.
pub const TRANSACTION_IDLE: Duration = Duration::from_secs(600);
