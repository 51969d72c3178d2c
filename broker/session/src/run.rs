//! Runs one text. The whole text is parsed first, so a syntax error anywhere keeps all of it from
//! running. After that, the first statement that fails ends the text and fails any open
//! transaction.

use sillage_memory::Lease;
use sillage_proto::{
    Error, limits,
    v1::{Ready, TransactionState},
};
use sillage_sql::syntax::{Checked, Kind, Reading, Script};
use sillage_storage::fault::Result;

use crate::{
    client::{Client, Framing, Text},
    context::Context,
    implicit,
    outbox::Outbox,
    procedures::Procedure,
    session::{Session, Status},
    settings, statement, transaction,
};

/// Runs a text, sending its results to `client`. Returns its failure, if any, and the session's
/// status afterwards. An implicit transaction is not reported as open.
pub fn run(session: &mut Session, text: &Text, client: &dyn Client) -> Ready {
    let outbox = Outbox::new(client);
    let ran = run_text(&mut Context::new(session, &outbox, text));
    let released = outbox.release().map(drop).map_err(Into::into);
    let failure = ran.and(released).err().map(|fault| session.fail(fault).into());
    if text.framing == Framing::Last && session.implicit.is_some() {
        session.enter(Status::Idle);
    }
    let transaction = match session.status {
        _ if session.implicit.is_some() => TransactionState::Unspecified,
        Status::Idle => TransactionState::Unspecified,
        Status::Open { .. } => TransactionState::Open,
        Status::Failed(..) => TransactionState::Failed,
    };
    Ready { failure, database: session.database.clone(), transaction: transaction.into() }
}

fn run_text(cx: &mut Context<'_>) -> Result<()> {
    let lease = cx.session.cluster.memory().lease("the statement");
    let checked = check(&cx.text.sql, cx.reading, &lease, cx.outbox)?;
    cx.reading = checked.reading;
    cx.with_parameters(|cx| match checked.reading {
        Reading::Postgres => implicit::run(cx, checked),
        Reading::Script if cx.text.id.is_some() => {
            transaction::run_once(cx, |cx| run_script(cx, checked))
        }
        Reading::Script => implicit::stop_recording(cx).and_then(|()| run_script(cx, checked)),
    })?;
    match cx.text.framing {
        Framing::Script => Ok(()),
        Framing::Batched => implicit::record_text(cx),
        Framing::Last => implicit::commit(cx),
    }
}

fn run_script(cx: &mut Context<'_>, checked: Checked) -> Result<()> {
    if let Some(only) = &checked.only {
        return statement::run(cx, only).map(drop);
    }
    let mut script = Script::new(&cx.text.sql);
    while let Some(statement) = script.next_statement()? {
        if statement::run(cx, &statement)?.is_break() {
            script.leave_batch();
        }
    }
    Ok(())
}

/// Parses a whole text without running it. Also refuses unknown settings and procedures, as no
/// earlier statement of the text could create them.
pub fn check(
    sql: &str,
    wanted: Reading,
    lease: &Lease,
    outbox: &Outbox<'_>,
) -> Result<Checked, Error> {
    if sql.len() > limits::SQL_BYTES {
        return Err(Error::limit(limits::SQL_BYTES, "the text is over 64 MiB; send it in parts"));
    }
    Script::check(sql, wanted, lease, |statement| {
        outbox.check_canceled()?;
        match &statement.kind {
            Kind::Set { name, .. } | Kind::Reset(name) | Kind::Show(name) => {
                settings::check_name(name)
            }
            Kind::Execute { name, .. } => Procedure::find(name).map(drop),
            _ => Ok(()),
        }
    })
}
