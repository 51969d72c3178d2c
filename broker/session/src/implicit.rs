//! PostgreSQL's implicit transaction, which spans a query string, or a batch up to its Sync.
//!
//! It begins at a statement that finds no transaction open, unless that is the batch's only
//! statement. BEGIN makes it an ordinary transaction, and COMMIT or ROLLBACK ends it early.
//!
//! The client never asked for this transaction, and is not prepared for a conflict. So its texts
//! are kept in a [`ReplayLog`], its results are held in the outbox, and a commit that conflicts
//! runs it all again. The retry stands only if it reproduces the results that were already sent.

use std::time::{Duration, Instant};

use sillage_sql::syntax::{Checked, Kind, Mark, Reading, Script, Statement};
use sillage_storage::fault::Result;

use crate::{
    client::Framing,
    context::Context,
    replay::ReplayLog,
    session::{Implicit, Status},
    statement,
    transaction::{self, is_conflict},
};

/// Retries go on until both this many tries and [`LEAST_TIME`] are spent.
const LEAST_TRIES: u32 = 3;
const LEAST_TIME: Duration = Duration::from_secs(10);
const LONGEST_BACKOFF_MICROS: u64 = 50_000;

/// Whether a statement cannot run inside a transaction.
fn stands_alone(kind: &Kind) -> bool {
    matches!(kind, Kind::CreateDatabase { .. } | Kind::DropDatabase { .. })
        || matches!(kind, Kind::Forget(command) if command == "DISCARD ALL")
}

fn replay_log<'a>(cx: &'a mut Context<'_>) -> Option<&'a mut ReplayLog> {
    cx.session.implicit.as_mut()?.replay.as_mut()
}

/// Gives up the chance of a retry and sends the held results, before work that cannot be replayed.
pub fn stop_recording(cx: &mut Context<'_>) -> Result<()> {
    cx.session.implicit.iter_mut().for_each(|implicit| implicit.replay = None);
    Ok(cx.outbox.release().map(drop)?)
}

/// Runs the statements of a text that is parsed as PostgreSQL would.
pub fn run(cx: &mut Context<'_>, checked: Checked) -> Result<()> {
    let (mut script, outbox) = (Script::reading(&cx.text.sql, Reading::Postgres), cx.outbox);
    if let Some(log) = replay_log(cx) {
        log.start = script.mark();
        outbox.hold(log.sent);
    }
    match &checked.only {
        Some(only)
            if cx.session.implicit.is_none()
                && (cx.text.framing == Framing::Last || stands_alone(&only.kind)) =>
        {
            statement::run(cx, only).map(drop)
        }
        Some(only) => step(cx, only, script.mark()),
        None => loop {
            let mark = script.mark();
            let Some(statement) = script.next_statement()? else { return Ok(()) };
            step(cx, &statement, mark)?;
        },
    }
}

/// Runs the statement at `start`, first beginning an implicit transaction if it needs one.
fn step(cx: &mut Context<'_>, statement: &Statement, start: Mark) -> Result<()> {
    let is_boundary = matches!(statement.kind, Kind::Begin { .. } | Kind::Commit | Kind::Rollback);
    if !is_boundary && matches!(cx.session.status, Status::Idle) {
        let log = ReplayLog::new(start, &cx.session.variables, cx.session.cluster.memory());
        cx.session.begin(None);
        cx.outbox.hold(log.sent);
        cx.session.implicit = Some(Implicit { replay: Some(log) });
    }
    if is_boundary || matches!(statement.kind, Kind::Copy { .. } | Kind::CopyOut { .. }) {
        stop_recording(cx)?;
    }
    statement::run(cx, statement).map(drop)
}

/// Ends a text whose batch continues: sends its results, and keeps the text for a retry.
pub fn record_text(cx: &mut Context<'_>) -> Result<()> {
    let (text, sent) = (cx.text, cx.outbox.release()?);
    if replay_log(cx).is_none_or(|log| log.push(text, sent)) { Ok(()) } else { stop_recording(cx) }
}

/// Commits the implicit transaction, if one is open, retrying it after a conflict.
pub fn commit(cx: &mut Context<'_>) -> Result<()> {
    if cx.session.implicit.is_none() {
        return Ok(());
    }
    cx.session.check_not_failed()?;
    let log = cx.session.implicit.take().and_then(|implicit| implicit.replay);
    let (began, mut tries) = (Instant::now(), 0);
    loop {
        let committed = transaction::commit(cx, None);
        let has_conflict = is_conflict(&committed);
        let Err(fault) = committed else { return Ok(()) };
        tries += 1;
        let may_retry = has_conflict && (tries < LEAST_TRIES || began.elapsed() < LEAST_TIME);
        let Some(log) = log.as_ref().filter(|_| may_retry) else {
            cx.outbox.retract_done();
            return Err(fault);
        };
        // Jitter keeps the transactions that lost to one commit from colliding again.
        let longest = LONGEST_BACKOFF_MICROS.min(1000 << tries.min(16));
        std::thread::sleep(Duration::from_micros(fastrand::u64(..longest)));
        let ran = replay(cx, log);
        if ran.is_err() || !cx.outbox.has_caught_up() {
            cx.session.enter(Status::Idle);
            return if cx.outbox.has_caught_up() { ran } else { Err(fault) };
        }
    }
}

/// Runs the transaction's statements again in a new transaction, which is left open.
fn replay(cx: &mut Context<'_>, log: &ReplayLog) -> Result<()> {
    cx.outbox.rewind();
    log.restore_counters(&mut cx.session.variables)?;
    cx.session.begin(None);
    let earlier = log.texts.iter().map(|(text, start)| (text, *start));
    for (text, start) in earlier.chain([(cx.text, log.start)]) {
        Context::new(cx.session, cx.outbox, text).with_parameters(|cx| {
            let mut script = Script::resume(&text.sql, start);
            while let Some(statement) = script.next_statement()? {
                let _ = statement::run(cx, &statement)?;
            }
            Ok(())
        })?;
    }
    Ok(())
}
