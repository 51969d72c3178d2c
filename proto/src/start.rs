//! Constructors for [`Start`] and [`End`], the two ends of a range of changes.

use crate::{
    Lsn, Timestamp,
    v1::{End, Start, end, start},
};

impl From<start::At> for Start {
    fn from(at: start::At) -> Start {
        Start { at: Some(at) }
    }
}

impl Start {
    /// At the oldest change that is kept.
    pub fn oldest() -> Start {
        start::At::Oldest(start::Oldest {}).into()
    }

    /// After everything that is committed so far.
    pub fn now() -> Start {
        start::At::Now(start::Now {}).into()
    }

    /// At an LSN, inclusive.
    pub fn lsn(lsn: Lsn) -> Start {
        start::At::Lsn(lsn.to_string()).into()
    }

    /// Just after an LSN.
    pub fn after_lsn(lsn: Lsn) -> Start {
        start::At::AfterLsn(lsn.to_string()).into()
    }

    /// At the first commit at or after a time.
    pub fn time(time: impl Into<Timestamp>) -> Start {
        start::At::Time(time.into()).into()
    }

    /// At the first transaction that its source committed at or after a time.
    pub fn source_time(time: impl Into<Timestamp>) -> Start {
        start::At::SourceTime(time.into()).into()
    }

    /// After the position of a page.
    pub fn position(position: impl Into<String>) -> Start {
        start::At::Position(position.into()).into()
    }

    /// Just after the snapshot with this id.
    pub fn snapshot(id: impl Into<String>) -> Start {
        start::At::Snapshot(id.into()).into()
    }
}

impl End {
    /// At an LSN, inclusive.
    pub fn lsn(lsn: Lsn) -> End {
        End { at: Some(end::At::Lsn(lsn.to_string())) }
    }

    /// At the last commit at or before a time.
    pub fn time(time: impl Into<Timestamp>) -> End {
        End { at: Some(end::At::Time(time.into())) }
    }

    /// Just before the first transaction that its source committed after a time.
    pub fn source_time(time: impl Into<Timestamp>) -> End {
        End { at: Some(end::At::SourceTime(time.into())) }
    }
}
