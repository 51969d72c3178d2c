//! What the body of a procedure works with: its arguments, and the session that called it.

use std::collections::BTreeMap;

use sillage_core::state::Rights;
use sillage_proto::{
    Error, Lsn, Reason,
    v1::{Operation, operation},
};
use sillage_sql::Datum;
use sillage_storage::fault::{Fault, Result};

use crate::{
    context::Context,
    system::{Builtins, Rows},
    write,
};

/// The arguments of a call by parameter name, without those that are NULL.
pub type Values = BTreeMap<&'static str, Datum>;

/// One call of a procedure.
pub struct Call<'a, 'c> {
    pub cx: &'a mut Context<'c>,
    pub values: Values,
    /// The LSN of the latest [`Call::apply`], if that committed by itself.
    pub lsn: Option<Lsn>,
}

impl Call<'_, '_> {
    pub fn text(&self, name: &str) -> Option<&str> {
        self.values.get(name)?.as_text()
    }

    /// A text argument without its trailing white space. NULL reads as empty.
    pub fn trimmed(&self, name: &str) -> String {
        self.text(name).unwrap_or_default().trim_end().to_owned()
    }

    pub fn int(&self, name: &str) -> Option<i64> {
        self.values.get(name)?.as_int()
    }

    /// Reads the catalog or the change tables, in the open transaction if there is one.
    pub fn read<T>(&mut self, read: impl FnOnce(&Builtins<'_>, &Rights) -> Result<T>) -> Result<T> {
        self.cx.with_transaction(|txn, driver, _| read(&driver.system, txn.rights()))
    }

    /// Runs one operation, and returns the empty result of a procedure that only writes.
    pub fn apply(&mut self, kind: operation::Kind) -> Result<Rows> {
        self.lsn = write::operations(self.cx, vec![Operation { kind: Some(kind) }])?;
        Ok(Rows::new())
    }
}

/// An invalid-request error with SQL Server's error number.
pub fn refusal(number: u32, message: impl Into<String>) -> Fault {
    Error::invalid(message).with("number", number).into()
}

/// Adds SQL Server's error number for the reason of a refusal, unless it has a number already.
pub fn numbered(fault: Fault, number: impl Fn(Reason) -> Option<u32>) -> Fault {
    match fault {
        Fault::Refused(error) if !error.facts.contains_key("number") => {
            match number(error.reason) {
                Some(number) => error.with("number", number).into(),
                None => error.into(),
            }
        }
        other => other,
    }
}
