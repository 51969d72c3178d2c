//! The wire format of Raft messages. It is Sillage's own type, so that raft-rs's protobuf library
//! never parses network input, and so that a peer cannot send the kinds that raft-rs means for
//! local use.

use bytes::Bytes;
use prost::Enumeration;
use raft::prelude::{Entry, EntryType, MessageType};
use sillage_log::Index;

use super::{LogEntry, NodeId, Term};

/// A message from one node to another. The link that carries it identifies the two nodes.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Message {
    #[prost(enumeration = "Kind", tag = "1")]
    pub(super) kind: i32,
    #[prost(uint64, tag = "2")]
    pub(super) term: Term,
    #[prost(uint64, tag = "3")]
    pub(super) log_term: Term,
    #[prost(uint64, tag = "4")]
    pub(super) index: Index,
    #[prost(message, repeated, tag = "5")]
    entries: Vec<LogEntry>,
    #[prost(uint64, tag = "6")]
    pub(super) commit: Index,
    #[prost(uint64, tag = "7")]
    commit_term: Term,
    #[prost(bool, tag = "8")]
    reject: bool,
    #[prost(uint64, tag = "9")]
    reject_hint: Index,
    #[prost(bytes = "bytes", tag = "10")]
    context: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub(super) enum Kind {
    Unknown = 0,
    Append = 1,
    AppendReply = 2,
    Heartbeat = 3,
    HeartbeatReply = 4,
    PreVote = 5,
    PreVoteReply = 6,
    Vote = 7,
    VoteReply = 8,
    ReadIndex = 9,
    ReadIndexReply = 10,
    TimeoutNow = 11,
    /// An empty append at the start of the leader's log, sent in place of raft-rs's snapshot
    /// message. A node whose log does not match there needs a Raft snapshot.
    LogStart = 12,
}

const KINDS: [(Kind, MessageType); 11] = [
    (Kind::Append, MessageType::MsgAppend),
    (Kind::AppendReply, MessageType::MsgAppendResponse),
    (Kind::Heartbeat, MessageType::MsgHeartbeat),
    (Kind::HeartbeatReply, MessageType::MsgHeartbeatResponse),
    (Kind::PreVote, MessageType::MsgRequestPreVote),
    (Kind::PreVoteReply, MessageType::MsgRequestPreVoteResponse),
    (Kind::Vote, MessageType::MsgRequestVote),
    (Kind::VoteReply, MessageType::MsgRequestVoteResponse),
    (Kind::ReadIndex, MessageType::MsgReadIndex),
    (Kind::ReadIndexReply, MessageType::MsgReadIndexResp),
    (Kind::TimeoutNow, MessageType::MsgTimeoutNow),
];

impl Message {
    /// Roughly how many bytes the message takes in a queue.
    pub fn weight(&self) -> usize {
        self.entries.iter().fold(128, |sum, entry| sum + 128 + entry.data.len())
    }

    /// The context of a `ReadIndex`.
    pub(super) fn read_context(&self) -> &[u8] {
        self.entries.first().map_or(&[], |entry| &entry.data)
    }

    pub(super) fn from_raft(mut raft: raft::prelude::Message) -> Option<Message> {
        if raft.msg_type == MessageType::MsgSnapshot {
            let start = raft.get_snapshot().get_metadata();
            let (kind, index, log_term) = (Kind::LogStart.into(), start.index, start.term);
            let (term, commit) = (raft.term, index);
            return Some(Message { kind, term, log_term, index, commit, ..Message::default() });
        }
        Some(Message {
            kind: KINDS.iter().find(|(_, other)| *other == raft.msg_type)?.0.into(),
            term: raft.term,
            log_term: raft.log_term,
            index: raft.index,
            entries: raft.take_entries().into_iter().map(LogEntry::from).collect(),
            commit: raft.commit,
            commit_term: raft.commit_term,
            reject: raft.reject,
            reject_hint: raft.reject_hint,
            context: raft.context,
        })
    }

    /// `None` if the message is of an unknown kind, or would break an assertion of raft-rs.
    pub(super) fn into_raft(self, from: NodeId, to: NodeId) -> Option<raft::prelude::Message> {
        let kind = if self.kind() == Kind::LogStart { Kind::Append } else { self.kind() };
        let follows = |(n, entry): (u64, &LogEntry)| self.index.checked_add(n) == Some(entry.index);
        let sound = match kind {
            Kind::ReadIndex => self.entries.len() == 1 && self.term == 0,
            Kind::Append => self.term > 0 && (1..).zip(&self.entries).all(follows),
            _ => self.term > 0,
        };
        Some(raft::prelude::Message {
            msg_type: KINDS.iter().find(|(other, _)| sound && *other == kind)?.1,
            from,
            to,
            term: self.term,
            log_term: self.log_term,
            index: self.index,
            entries: self.entries.into_iter().map(Entry::from).collect(),
            commit: self.commit,
            commit_term: self.commit_term,
            reject: self.reject,
            reject_hint: self.reject_hint,
            context: self.context,
            ..Default::default()
        })
    }
}

impl From<Entry> for LogEntry {
    fn from(entry: Entry) -> LogEntry {
        LogEntry { term: entry.term, index: entry.index, members: entry.context, data: entry.data }
    }
}

impl From<LogEntry> for Entry {
    fn from(LogEntry { term, index, members, data }: LogEntry) -> Entry {
        let entry_type =
            if members.is_empty() { EntryType::EntryNormal } else { EntryType::EntryConfChange };
        Entry { entry_type, term, index, context: members, data, ..Entry::default() }
    }
}
