//! Writes to rows.
//!
//! A statement comes as a gRPC operation ([`api`]) or as SQL ([`sql`]). Either opens a
//! [`writes::TableWrites`], stores its rows through it, and hands it to
//! [`triggers::end_statement`], which runs cascades, checks foreign keys and fires triggers.
//! Capture [`filters`] are applied last, when the transaction commits. A source writes through
//! [`mirror`] and [`cascade`] instead, as a mirror has none of those constraints.

pub mod api;
pub mod cascade;
pub mod check;
pub mod defaults;
pub mod filters;
pub mod mirror;
mod references;
pub mod sql;
pub mod sweep;
pub mod triggers;
pub mod writes;

use prost::Message;
use sillage_proto::Error;
use sillage_sql::{
    Datum, Variables,
    syntax::{Kind, Script},
};
use sillage_storage::fault::Result;

use super::{host::Surroundings, txn::Txn};
use crate::{Statement, request::sql::deferred};

/// What a statement on the leader can give back. It is kept for retries.
const RESULT_BYTES: usize = 64 << 10;

/// Runs a SQL statement that commits by itself, on the leader.
pub fn run_statement(txn: &mut Txn, statement: Statement) -> Result<()> {
    let mut variables = Variables::default();
    for given in statement.variables {
        let kind = given.r#type();
        let value = Datum::from_stored(given.value.unwrap_or_default(), kind);
        variables.declare(&given.name, value, kind.into())?;
    }
    let Some(Kind::Write(write)) =
        Script::new(&statement.sql).next_statement()?.map(|first| first.kind)
    else {
        return Err(Error::invalid("the leader runs no such statement; upgrade every node").into());
    };
    let mut written =
        triggers::write(txn, &write, Surroundings::of(&variables), statement.overriding)?;
    written.notices = std::mem::take(&mut txn.draft.notices);
    if written.encoded_len() > RESULT_BYTES {
        let message = "the statement gives back over 64 KiB; return less";
        return Err(deferred(Error::limit(RESULT_BYTES, message)).into());
    }
    txn.draft.outcome.written = Some(Box::new(written));
    Ok(())
}
