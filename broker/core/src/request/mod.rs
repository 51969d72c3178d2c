//! What the leader is asked to do, and what it answers.
//!
//! Both cross the network when a follower forwards a call, perhaps between two releases during an
//! upgrade, and an [`Outcome`](crate::Outcome) is stored for retries. So a protobuf tag keeps its
//! meaning for ever.

pub(crate) mod jobs;
pub(crate) mod sql;
pub(crate) mod topics;

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::{Message, Oneof};
use sillage_capture::Position;
use sillage_log::{Cleanup, Id, Index, Mark, time::Micros};
use sillage_proto::{Error, Result, limits, v1};

use crate::{
    Prepared, Reserve, Statement,
    state::{Login, Milestone},
};

/// Anything that changes replicated state.
#[derive(Clone, PartialEq, Message)]
pub struct Request {
    /// Who asks.
    #[prost(string, tag = "1")]
    pub user: String,
    /// Makes it take effect once.
    #[prost(message, optional, tag = "2")]
    pub id: Option<v1::RequestId>,
    /// The database, as the caller named it.
    #[prost(string, tag = "3")]
    pub database: String,
    /// The caller's context text.
    #[prost(string, tag = "4")]
    pub context: String,
    /// Whose rights it has. With none, it can only be an empty write, or go on with a stream.
    #[prost(message, optional, tag = "5")]
    pub login: Option<Login>,
    /// What to do.
    #[prost(
        oneof = "Command",
        tags = "8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35"
    )]
    pub command: Option<Command>,
}

/// What a request does.
#[derive(Clone, PartialEq, Oneof)]
pub enum Command {
    /// Runs a transaction.
    #[prost(message, tag = "8")]
    Write(Write),
    /// Runs one part of a streamed transaction.
    #[prost(message, tag = "9")]
    Part(Part),
    /// Ends the streamed transaction with this number, with nothing written.
    #[prost(fixed64, tag = "10")]
    Abort(u64),
    /// Creates the database. True if it may exist.
    #[prost(bool, tag = "11")]
    CreateDatabase(bool),
    /// Drops the database. True if it may be missing.
    #[prost(bool, tag = "12")]
    DropDatabase(bool),
    /// Holds tables as of this commit.
    #[prost(message, tag = "13")]
    CreateSnapshot(CreateSnapshot),
    /// Lets go of the snapshot at this mark.
    #[prost(message, tag = "14")]
    ReleaseSnapshot(Mark),
    /// Creates a consumer.
    #[prost(message, tag = "15")]
    CreateConsumer(ConsumerCommand),
    /// Takes a consumer over.
    #[prost(message, tag = "16")]
    AcquireConsumer(ConsumerCommand),
    /// Moves a consumer forward, for its holder.
    #[prost(message, tag = "17")]
    CommitPosition(ConsumerCommand),
    /// Moves a consumer anywhere.
    #[prost(message, tag = "18")]
    SeekConsumer(ConsumerCommand),
    /// Drops a consumer.
    #[prost(message, tag = "19")]
    DropConsumer(ConsumerCommand),
    /// Removes old changes.
    #[prost(message, tag = "20")]
    CleanUp(CleanUp),
    /// Holds the whole state as of this commit, unread for up to this long, to compare replicas.
    #[prost(int64, tag = "21")]
    HoldState(Micros),
    /// Runs one SQL statement as a transaction.
    #[prost(message, tag = "22")]
    Statement(Statement),
    /// Commits a transaction that was worked out on a snapshot, if what it read still holds.
    #[prost(message, boxed, tag = "23")]
    Prepared(Box<Prepared>),
    /// Takes numbers for such a transaction.
    #[prost(message, tag = "24")]
    Reserve(Reserve),
    /// Changes a source or a sync.
    #[prost(message, boxed, tag = "25")]
    EditJob(Box<crate::JobEdit>),
    /// Begins a run of this source, and shuts out any earlier one.
    #[prost(uint32, tag = "26")]
    ClaimSource(u32),
    /// Pauses or resumes a consumer.
    #[prost(message, tag = "27")]
    PauseConsumer(ConsumerCommand),
    /// Sets commit time back to the leader's clock, as a wrong clock has left it in the future.
    /// Every member must know [`REWIND_LEVEL`](sillage_log::REWIND_LEVEL).
    #[prost(message, tag = "28")]
    RewindTime(()),
    /// Lets a consumer read past a gap. A gap exists only once every member knows
    /// [`HEALING_LEVEL`](sillage_log::HEALING_LEVEL), so each knows this too.
    #[prost(message, tag = "29")]
    AcceptGap(ConsumerCommand),
    /// Changes topics. For this command and those after it, every member must know
    /// [`TOPIC_LEVEL`](sillage_log::TOPIC_LEVEL).
    #[prost(message, boxed, tag = "30")]
    EditTopics(Box<topics::TopicCommand>),
    /// Stores offsets of a Kafka group.
    #[prost(message, boxed, tag = "31")]
    CommitOffsets(Box<topics::OffsetCommit>),
    /// Stores the roster of a Kafka group, unless one of a later generation is stored.
    #[prost(message, boxed, tag = "32")]
    SaveRoster(Box<crate::state::Roster>),
    /// Renews the lease of a holder of shards. If it is idle, it also takes or gives up shards.
    #[prost(message, tag = "33")]
    RenewShare(ConsumerCommand),
    /// Ends a lease.
    #[prost(message, tag = "34")]
    ReleaseConsumer(ConsumerCommand),
    /// Stores the state of a job that has no other place for it.
    #[prost(message, boxed, tag = "35")]
    SaveJob(Box<crate::Stamp>),
}

/// A transaction.
#[derive(Clone, PartialEq, Message)]
pub struct Write {
    /// In order, and [encoded](crate::operations).
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub operations: Vec<Bytes>,
    /// Set if a source makes it.
    #[prost(message, optional, boxed, tag = "2")]
    pub stamp: Option<Box<crate::Stamp>>,
}

impl Write {
    /// A caller's transaction.
    pub fn new(operations: impl IntoIterator<Item = v1::Operation>) -> Write {
        Write { operations: crate::operations::encode(operations), stamp: None }
    }
}

/// One part of a streamed transaction. The next is sent only once this one is answered.
#[derive(Clone, PartialEq, Message)]
pub struct Part {
    /// Random, and the same for all parts of one stream.
    #[prost(fixed64, tag = "1")]
    pub stream: u64,
    /// Counts the parts, from 0.
    #[prost(uint64, tag = "2")]
    pub ordinal: u64,
    /// As those of a [`Write`].
    #[prost(bytes = "bytes", repeated, tag = "3")]
    pub operations: Vec<Bytes>,
    /// Whether it is the last.
    #[prost(bool, tag = "4")]
    pub commit: bool,
    /// In place of operations, a part of a transaction that was worked out on a snapshot.
    #[prost(message, optional, boxed, tag = "5")]
    pub prepared: Option<Box<Prepared>>,
    /// Set if a source makes it. What it stores counts in the last part only.
    #[prost(message, optional, boxed, tag = "6")]
    pub stamp: Option<Box<crate::Stamp>>,
}

/// Asks for a snapshot.
#[derive(Clone, PartialEq, Message)]
pub struct CreateSnapshot {
    /// The tables, by name.
    #[prost(string, repeated, tag = "1")]
    pub tables: Vec<String>,
    /// How long it is kept unread.
    #[prost(int64, tag = "2")]
    pub keep_for: Micros,
    /// As [`SnapshotDef::past`](sillage_log::SnapshotDef::past).
    #[prost(message, optional, tag = "3")]
    pub past: Option<Mark>,
}

/// Names a consumer, with whatever its command needs.
#[derive(Clone, PartialEq, Message)]
pub struct ConsumerCommand {
    /// The consumer.
    #[prost(string, tag = "1")]
    pub name: String,
    /// Where to start, or move to. It names the instances by id. For a gap to accept, where the
    /// consumer was when that was its next gap. For a holder of shards, that of its last page.
    #[prost(message, optional, tag = "2")]
    pub position: Option<Position>,
    /// The holder's lease.
    #[prost(message, optional, tag = "3")]
    pub lease: Option<Mark>,
    /// Whether it is no error that a consumer to create exists, or one to drop does not.
    #[prost(bool, tag = "4")]
    pub lenient: bool,
    /// How far the log had been read when a start was turned into `position`. If cleanup has run
    /// since, the answer is LOCKED: work the position out again.
    #[prost(uint64, optional, tag = "5")]
    pub resolved_at: Option<Index>,
    /// For a new consumer, what its pulls leave out.
    #[prost(message, repeated, tag = "6")]
    pub filters: Vec<v1::ChangeFilter>,
    /// Whether to pause, and not to resume.
    #[prost(bool, tag = "7")]
    pub paused: bool,
    /// For a consumer to create, whether it reads on at every gap. Every member must then know
    /// [`HEALING_LEVEL`](sillage_log::HEALING_LEVEL).
    #[prost(bool, tag = "8")]
    pub accept_gaps: bool,
    /// The end of the commit of the gap to accept. `None` if the consumer had none.
    #[prost(message, optional, tag = "9")]
    pub gap: Option<Mark>,
    /// For a consumer to create, how many shards it has, or 0.
    #[prost(uint32, tag = "10")]
    pub shards: u32,
    /// And how long their holders may be silent.
    #[prost(int64, tag = "11")]
    pub holder_timeout: Micros,
}

/// Asks for a cleanup that has been worked out.
#[derive(Clone, PartialEq, Message)]
pub struct CleanUp {
    /// What to remove.
    #[prost(message, required, tag = "1")]
    pub cleanup: Cleanup,
    /// The entry as of which it heeds holds and retention. If those have changed since, or another
    /// cleanup has run, the answer is LOCKED: work it out again.
    #[prost(uint64, tag = "2")]
    pub rules_at: Index,
    /// The new floor of each topic whose instance has a cut, by the topic's id.
    #[prost(btree_map = "uint32, message", tag = "3")]
    pub floors: BTreeMap<Id, Milestone>,
}

impl Command {
    /// Whether it was worked out from a state that may be out of date by the time it is sent again.
    pub fn is_precomputed(&self) -> bool {
        matches!(
            self,
            Command::CleanUp(_)
                | Command::CreateConsumer(_)
                | Command::SeekConsumer(_)
                | Command::AcceptGap(_)
        ) || matches!(self, Command::EditTopics(own) if matches!(own.edit, Some(topics::TopicEdit::Prepare(_))))
    }

    /// Whether running it twice is the same as running it once, so that it needs no request id.
    pub fn is_idempotent(&self) -> bool {
        matches!(
            self,
            Command::CommitPosition(_)
                | Command::ReleaseSnapshot(_)
                | Command::CleanUp(_)
                | Command::RewindTime(())
                | Command::CommitOffsets(_)
                | Command::SaveRoster(_)
                | Command::RenewShare(_)
                | Command::ReleaseConsumer(_)
        )
    }
}

impl Request {
    /// One that the cluster makes of its own accord, as "admin".
    pub fn of_cluster(database: &str, command: Command) -> Request {
        let (login, database) = (Some(Login::CLUSTER), database.to_owned());
        Request { login, database, command: Some(command), ..Request::default() }
    }

    /// Checks what can be checked without any state.
    pub fn validate(&self) -> Result<()> {
        if self.context.len() > limits::CONTEXT_BYTES {
            let message = "the context text is over 1,024 bytes; shorten it";
            return Err(Error::limit(limits::CONTEXT_BYTES, message));
        }
        match &self.id {
            Some(id) if id.token.len() > limits::REQUEST_TOKEN_BYTES => {
                let message = "the request id's token is over 128 bytes; use a UUID";
                Err(Error::limit(limits::REQUEST_TOKEN_BYTES, message))
            }
            Some(id) if id.token.is_empty() || id.first_sent.is_none() => Err(Error::invalid(
                "a request id needs both `token` and `first_sent`; set them, or send no id",
            )),
            _ => Ok(()),
        }
    }
}
