//! Checks that SQL transactions are serializable.
//!
//! The model has no read sets and no validation. It runs each transaction twice, alone: on its
//! snapshot, and at its commit. A history is serializable in commit order if both runs give the
//! answers that the client got, so write skew and phantoms need no rule of their own.

use std::rc::Rc;

use sillage_proto::{Lsn, Reason};

use super::Ledger;
use crate::{
    model::{
        Database,
        sql::{Answer, Script, Snapshot},
    },
    verdict::{Checker, Checker::*, Verdict},
};

/// The promise that a wrong answer breaks, judging by the refusal that was given and the refusal
/// that was expected.
pub fn checker_for(refusals: [Option<Reason>; 2], otherwise: Checker) -> Checker {
    let of = |reason| match reason {
        Reason::ConsumerFenced => Some(Independent),
        Reason::Unauthenticated | Reason::PermissionDenied => Some(Authorized),
        _ => None,
    };
    refusals.into_iter().flatten().find_map(of).unwrap_or(otherwise)
}

/// Compares a client's answers with `due`, the answers of the script when it runs alone. `at`
/// describes that place in the order of commits.
pub fn serializable(script: &Script, at: &str, got: &[Answer], due: &[Answer]) -> Verdict {
    let Some(n) = (0..got.len().max(due.len())).find(|&n| got.get(n) != due.get(n)) else {
        return Ok(());
    };
    let refusals = [got, due].map(|answers| answers.get(n)?.clone().err());
    let what = format!("{at}, answer {} of {script}", n + 1);
    checker_for(refusals, Serializable).expects(&what, got.get(n), due.get(n))
}

/// Checks a transaction before its commit. `effects` is false if the core found nothing to commit,
/// and the model must then agree.
pub fn serializable_at_snapshot(ledger: &Ledger, script: &Script, effects: bool) -> Verdict {
    let Some(Snapshot { lsn, answers }) = &script.snapshot else { return Ok(()) };
    let (due, writes) = ledger.rehearse(*lsn, script);
    serializable(script, &format!("on the snapshot {lsn}"), answers, &due)?;
    Serializable.requires(effects || !writes, || format!("{script} has nothing to commit"))
}

/// A leader that refused every transaction would be serializable too. So a conflict needs a new
/// leader, or a commit since `snapshot` that changed a user or a table within the script's reach.
pub fn serializable_conflict(ledger: &Ledger, script: &Script, snapshot: Lsn) -> Verdict {
    let (then, now) = (ledger.at(snapshot), ledger.latest());
    let is_changed = |table: &&str| !Rc::ptr_eq(&then.tables[*table], &now.tables[*table]);
    let has_cause = ledger.reign_began > snapshot.index()
        || !Rc::ptr_eq(&then.principals, &now.principals)
        || script.statements.iter().any(|statement| match statement.table() {
            Some("teams" | "players" | "shirts") => Database::LINKED.iter().any(is_changed),
            table => table.as_ref().is_none_or(is_changed),
        });
    Serializable.requires(has_cause, || format!("{script} conflicts with nothing since {snapshot}"))
}
