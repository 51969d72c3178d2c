//! Coverage marks: the rare paths that a run can reach. A test requires the quick set of seeds to
//! reach them all, so that no change of the workload leaves a checker with nothing to check.

macro_rules! paths {
    ($($name:ident),* $(,)?) => {
        /// Something rare that happened.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[allow(missing_docs)]
        pub enum Path { $($name),* }

        impl Path {
            /// Every path.
            pub const ALL: &[Path] = &[$(Path::$name),*];
        }
    };
}

paths! {
    // Faults.
    MessageLost, MessageRepeated, MessageLate, OneWayPartition, LeaderCutOff, LeaderWokeDeposed,
    NodePaused, ThreadStalled, PowerCut, ProcessKilled, AllNodesCut, CrashInsideStep,
    CrashInsideStart, IndexesDeleted, ClockAhead, ClockBack,
    // Replication.
    Election, TailReplaced, LogTrimmed, BarrierFailed, HandOver, MemberAdded, MemberRemoved,
    DiskEmptied, GrewFromOneToThree, RaftSnapshotInstalled, RaftSnapshotNotNeeded, RaftSnapshotBrokenOff,
    CrashInsideRaftSnapshot, HashesCompared,
    // Writes.
    Commit, GroupCommit, Fragment, CutFragment, StreamCommitted, StreamSpilled, StreamAborted,
    Locked, ReplyLost, RetryOfCommitted, RequestTooOld, DuplicateKey, CheckFailed, KeyMoved,
    TimeHeldBack,
    // SQL.
    StatementOnLeader, CommittedOnSnapshot, CommittedPastOthers, CommittedInParts, ReadOnlyBehind,
    RefusedOnSnapshot, NumberReserved, LostUpdateRefused, WriteSkewRefused, PhantomRefused,
    ConflictOfLeaders,
    // Definitions.
    ColumnAdded, ColumnDropped, ColumnRenamed, DefaultChanged, DefinedOnSnapshot,
    ConflictOfDefinitions, SchemaEventRead, NetRangeReshaped, TriggerFired, TriggerNested,
    TriggerOfCascade, TriggerRaised, ForeignKeyAdded, DeleteCascaded, KeyCascaded, ParentSetNull,
    CascadeOfCascade, OrphanRefused,
    // Users and sources.
    LoginEnded, PermissionDenied, ConflictOfRights, SourceChained, SourceStreamed, SourceFenced,
    SourceBroken,
    // Change tables.
    ChangeSegment, Checkpoint, InstanceDropped, CleanupByAge, CleanupBySize, CleanupOnDemand,
    CleanupRefused, GuardCrossed, JobStopped, JobPaced,
    // Reads.
    Page, PartialPage, EmptyPage, ReadInsideStep, LocalReadBehind, RangeRepeated, NetRange,
    NetRangePaged, NetSpilled, ScanPaged, SnapshotFollowed, SnapshotLost, PastRecalled, PastReshaped, PastExpired, PositionCommitted,
    ConsumerFenced, ReadExpired, ConsumerExpired,
}
