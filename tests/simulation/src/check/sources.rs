//! Checks of what a source is told and what it has stored. They ignore the core's sequence numbers:
//! a commit's position is simply the number of the upstream transaction that it holds.

use sillage_core::{Outcome, state::View};
use sillage_log::Id;

use crate::{
    ledger::Ledger,
    model::{SOURCE, position_of},
    verdict::{Checker::*, Verdict},
};

/// The source's id and its stored position, if the view has the source.
pub fn stored_source(view: &View) -> Verdict<Option<(Id, u64)>> {
    let Some(def) = view.catalog.database("")?.jobs.get(SOURCE) else { return Ok(None) };
    Ok(Some((def.id, position_of(&view.source_progress(def.id)?.0))))
}

/// Checks the answer to a source's commit, and returns whether the commit took effect. It may fail
/// only with a retryable error, which a new run mends.
pub fn mirrored_answer(ledger: &Ledger, token: &str, outcome: Outcome) -> Verdict<bool> {
    match outcome.into_result() {
        Ok(done) => {
            let due = ledger.expected.get(token).map(|expected| expected.lsn);
            let what = format!("the commit of {token}");
            Durable.expects(&what, done.commit.map(|commit| commit.lsn()), due).map(|()| true)
        }
        Err(error) if error.is_retryable() => Ok(false),
        Err(error) => Mirrored.fails(format!("{token} was refused: {error}")),
    }
}
