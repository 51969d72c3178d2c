//! PostgreSQL's implicit transaction: that of a query string, or of a batch up to its Sync.
//!
//! It begins at a statement that finds no transaction open, unless that is the only one. BEGIN makes
//! it an ordinary transaction, and COMMIT or ROLLBACK ends it early. Its caller never asked for it,
//! and is not ready for a conflict. So its texts are kept, and after a conflict it is run again, if
//! that takes back nothing which the caller has been told.

use std::time::{Duration, Instant};

use prost::Message;
use sillage_memory::Lease;
use sillage_proto::v1::ColumnType;
use sillage_sql::{
    Datum,
    syntax::{Checked, Kind, Mark, Reading, Script, Statement},
};
use sillage_storage::fault::Result;

use crate::{
    Framing, Text,
    outbox::Digest,
    session::Runner,
    transactions::{State, is_conflict},
};

/// How much of a batch's texts and parameters is kept, if the node's memory allows.
const KEPT_BYTES: usize = 16 << 20;
/// It is run again until it has had both this many tries and this much time.
const PATIENCE: (u32, Duration) = (3, Duration::from_secs(10));
const LONGEST_PAUSE_MICROS: u64 = 50_000;
/// What its statements can read, and also change.
const COUNTERS: [&str; 2] = ["@@identity", "@@rowcount"];

pub struct Implicit {
    /// `None` once it cannot be run again.
    record: Option<Record>,
}

struct Record {
    /// Its texts before the running one, each with where it starts in that.
    texts: Vec<(Text, Mark)>,
    bytes: usize,
    lease: Lease,
    /// Where it starts in the running text.
    start: Mark,
    sent: Digest,
    /// As they were at its start.
    counters: [Option<(Datum, ColumnType)>; 2],
}

/// Whether a statement can be part of no transaction.
fn stands_alone(kind: &Kind) -> bool {
    matches!(kind, Kind::CreateDatabase { .. } | Kind::DropDatabase { .. })
        || matches!(kind, Kind::Forget(command) if command == "DISCARD ALL")
}

impl Runner<'_> {
    fn record(&mut self) -> Option<&mut Record> {
        self.session.implicit.as_mut()?.record.as_mut()
    }

    /// Lets the results go, as what comes next cannot be run again.
    pub fn stop_recording(&mut self) -> Result<()> {
        self.session.implicit.iter_mut().for_each(|implicit| implicit.record = None);
        Ok(self.outbox.release().map(drop)?)
    }

    /// Runs a text in the PostgreSQL reading.
    pub fn run_postgres(&mut self, checked: Checked) -> Result<()> {
        let (mut script, outbox) =
            (Script::reading(&self.text.sql, Reading::Postgres), self.outbox);
        if let Some(record) = self.record() {
            record.start = script.mark();
            outbox.hold(record.sent);
        }
        match &checked.only {
            Some(only)
                if self.session.implicit.is_none()
                    && (self.text.framing == Framing::Last || stands_alone(&only.kind)) =>
            {
                self.statement(only).map(drop)
            }
            Some(only) => self.step(only, script.mark()),
            None => loop {
                let mark = script.mark();
                let Some(statement) = script.next_statement()? else { return Ok(()) };
                self.step(&statement, mark)?;
            },
        }
    }

    fn step(&mut self, statement: &Statement, start: Mark) -> Result<()> {
        let is_boundary =
            matches!(statement.kind, Kind::Begin { .. } | Kind::Commit | Kind::Rollback);
        if !is_boundary && matches!(self.session.state, State::Idle) {
            let counters = COUNTERS.map(|name| self.session.variables.get(name));
            let (lease, sent) =
                (self.session.cluster.memory().lease("the batch"), Digest::default());
            let record = Record { texts: Vec::new(), bytes: 0, lease, start, sent, counters };
            self.begin(None);
            self.outbox.hold(record.sent);
            self.session.implicit = Some(Implicit { record: Some(record) });
        }
        if is_boundary || matches!(statement.kind, Kind::Copy { .. }) {
            self.stop_recording()?;
        }
        self.statement(statement).map(drop)
    }

    /// Keeps a text that more of its batch will follow.
    pub fn keep_text(&mut self) -> Result<()> {
        let (text, sent) = (self.text, self.outbox.release()?);
        let Some(record) = self.record() else { return Ok(()) };
        let parameters =
            text.parameters.iter().map(|value| size_of_val(value) + value.encoded_len());
        record.bytes += size_of::<(Text, Mark)>() + text.sql.len() + parameters.sum::<usize>();
        if record.bytes > KEPT_BYTES || record.lease.cover(record.bytes).is_err() {
            return self.stop_recording();
        }
        record.sent = sent;
        record.texts.push((text.clone(), record.start));
        Ok(())
    }

    /// Commits the implicit transaction, if one is open.
    pub fn commit_implicit(&mut self) -> Result<()> {
        if self.session.implicit.is_none() {
            return Ok(());
        }
        self.session.check_not_failed()?;
        let record = self.session.implicit.take().and_then(|implicit| implicit.record);
        let (began, mut tries) = (Instant::now(), 0);
        loop {
            let committed = self.commit(None);
            let is_contended = is_conflict(&committed);
            let Err(lost) = committed else { return Ok(()) };
            tries += 1;
            let has_patience = tries < PATIENCE.0 || began.elapsed() < PATIENCE.1;
            let Some(record) = record.as_ref().filter(|_| is_contended && has_patience) else {
                self.outbox.retract();
                return Err(lost);
            };
            // At random, so that those who lost to one commit do not meet again.
            let longest = LONGEST_PAUSE_MICROS.min(1000 << tries.min(16));
            std::thread::sleep(Duration::from_micros(fastrand::u64(..longest)));
            let ran = self.run_again(record);
            if ran.is_err() || !self.outbox.has_caught_up() {
                self.session.enter(State::Idle);
                return if self.outbox.has_caught_up() { ran } else { Err(lost) };
            }
        }
    }

    fn run_again(&mut self, record: &Record) -> Result<()> {
        self.outbox.rewind();
        for (name, (value, of)) in COUNTERS
            .iter()
            .zip(record.counters.clone())
            .filter_map(|(name, old)| Some((name, old?)))
        {
            self.session.variables.declare(name, value, of)?;
        }
        self.begin(None);
        let earlier = record.texts.iter().map(|(text, start)| (text, *start));
        for (text, start) in earlier.chain([(self.text, record.start)]) {
            Runner::new(self.session, self.outbox, text).with_parameters(|runner| {
                let mut script = Script::resume(&text.sql, start);
                while let Some(statement) = script.next_statement()? {
                    let _ = runner.statement(&statement)?;
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}
