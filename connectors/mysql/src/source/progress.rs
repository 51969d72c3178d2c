//! How far the stream has come, and which of its transactions a read is sure to see.
//!
//! A transaction is in the log before it is visible, and can stay so for long, as while it waits for a
//! replica. MariaDB tells up to where its log is visible. MySQL tells how many transactions are being
//! committed, and as they become visible in the log's order, all but so many of the last are.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use sillage_proto::Result;
use sillage_source::Watermark;
use tokio::sync::Notify;

use super::{
    binlog::{cursor::split, event::xa_name},
    schema::Schema,
    server::{self, Server},
};
use crate::connection::{Cells, Wire, malformed};

/// How many transactions are remembered. No server commits more at once.
const RECENT: usize = 1 << 14;

/// What a server has said of its log at one moment.
#[derive(Clone, Default)]
pub struct Sample {
    pub offset: u64,
    /// At most so many of the last transactions before that were not visible.
    committing: usize,
    /// Nor were the commits of these XA transactions, which MariaDB's offset does not wait for.
    prepared: Vec<String>,
}

impl Sample {
    pub async fn take(server: &Server, wire: &mut Wire) -> Result<Sample> {
        if wire.is_mariadb {
            let sql = "SHOW STATUS WHERE variable_name IN ('binlog_snapshot_file', 'binlog_snapshot_position')";
            let [[_, file], [_, position]] = &wire.rows(sql).await?[..] else {
                return Err(malformed());
            };
            let mut sample =
                Sample { offset: server::offset_of(file, position)?, ..Sample::default() };
            wire.send("XA RECOVER").await?;
            while let Some(row) = wire.row().await? {
                sample.prepared.push(prepared(&row).ok_or_else(malformed)?);
            }
            return Ok(sample);
        }
        let sql = format!(
            "{}; SELECT 'owned', @@global.gtid_owned; SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'",
            server::status(wire)
        );
        let [[file, position], [_, owned], [_, anonymous]] = &wire.rows(&sql).await?[..] else {
            return Err(malformed());
        };
        let mut committing =
            owned.matches('#').count() + anonymous.parse::<usize>().map_err(|_| malformed())?;
        if committing > 0 && server.variable("binlog_order_commits") != "ON" {
            committing = usize::MAX;
        }
        Ok(Sample { offset: server::offset_of(file, position)?, committing, prepared: Vec::new() })
    }
}

/// The name that a row of `XA RECOVER` has.
fn prepared(row: &[u8]) -> Option<String> {
    let [format, length, _, data] = Cells::new(row).collect::<Option<Vec<_>>>()?[..] else {
        return None;
    };
    let number = |text| str::from_utf8(text).ok()?.parse::<u64>().ok();
    let (global, branch) = data.split_at_checked(number(length)? as usize)?;
    Some(xa_name(global, branch, number(format)?))
}

#[derive(Default)]
pub struct Progress {
    state: Mutex<State>,
    moved: Notify,
}

#[derive(Default)]
struct State {
    /// The engine has been given all before this offset.
    offset: u64,
    /// As of there, or of the transaction that starts there.
    schema: Arc<Schema>,
    /// The offsets of the last transactions, each with its name if it commits an XA transaction.
    recent: VecDeque<(u64, Option<String>)>,
    sample: Sample,
    /// Every transaction before this offset is visible.
    visible: u64,
    /// The offset of each file's end, as last heard.
    ends: Vec<u64>,
}

impl State {
    fn prove(&mut self) -> u64 {
        let Sample { offset, committing, prepared } = &self.sample;
        let mut visible = *offset;
        if *committing > 0 || !prepared.is_empty() {
            visible = visible.min(self.offset);
            let known = self.recent.partition_point(|own| own.0 < visible);
            let is_prepared = |own: &&(u64, Option<String>)| {
                own.1.as_ref().is_some_and(|own| prepared.contains(own))
            };
            let first = known
                .checked_sub(*committing)
                .filter(|_| *committing > 0)
                .map(|at| self.recent[at].0);
            visible = if *committing > 0 { first.unwrap_or(0) } else { visible };
            visible =
                self.recent.iter().find(is_prepared).map_or(visible, |own| visible.min(own.0));
        }
        self.visible = self.visible.max(visible);
        self.visible
    }
}

impl Progress {
    pub fn define(&self, schema: Arc<Schema>) {
        self.state.lock().schema = schema;
    }

    /// Notes that the stream has come to `offset`, over this transaction if any.
    pub fn advance(&self, offset: u64, transaction: Option<(u64, Option<String>)>) {
        let mut state = self.state.lock();
        state.offset = offset;
        state.recent.extend(transaction);
        if state.recent.len() > RECENT {
            state.recent.pop_front();
        }
        drop(state);
        self.moved.notify_waiters();
    }

    pub async fn reach(&self, offset: u64) {
        loop {
            let moved = self.moved.notified();
            if self.state.lock().offset >= offset {
                return;
            }
            moved.await;
        }
    }

    /// The stream's offset and its schema.
    pub fn now(&self) -> (u64, Arc<Schema>) {
        let state = self.state.lock();
        (state.offset, state.schema.clone())
    }

    /// The offset before which every transaction is visible by now.
    pub fn visible(&self, sample: Sample) -> u64 {
        let mut state = self.state.lock();
        state.sample = sample;
        state.prove()
    }

    pub fn set_ends(&self, ends: Vec<u64>) {
        self.state.lock().ends = ends;
    }

    pub fn horizon(&self) -> Watermark {
        let mut state = self.state.lock();
        Watermark { offset: state.sample.offset, next_txid: state.prove(), ..Watermark::default() }
    }

    pub fn bytes_between(&self, from: u64, to: u64) -> u64 {
        let state = self.state.lock();
        let crossed = state.ends.iter().map(|end| split(*end));
        let crossed = crossed.filter(|(file, _)| (split(from).0..split(to).0).contains(file));
        let bytes = crossed.map(|(_, size)| size).sum::<u64>() + split(to).1;
        if to > from { bytes.saturating_sub(split(from).1).max(1) } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_cannot_still_be_committing_is_visible() {
        let sample = |offset, committing| Sample { offset, committing, prepared: Vec::new() };
        let progress = Progress::default();
        assert_eq!(progress.visible(sample(10, 1)), 0);
        for start in [10, 20, 30, 40] {
            progress.advance(start + 10, Some((start, (start == 40).then(|| "x".into()))));
        }
        assert_eq!(progress.visible(sample(40, 2)), 20);
        // The stream has yet to bring the last ones, which can be the two or not.
        assert_eq!(progress.visible(sample(90, 2)), 30);
        assert_eq!(progress.visible(Sample { prepared: vec!["x".into()], ..sample(50, 0) }), 40);
        assert_eq!(progress.visible(sample(90, 0)), 90);
    }
}
