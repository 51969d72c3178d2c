//! Checks of names and sizes, and the errors, that many kinds of operation share.

use std::time::Duration;

pub use sillage_proto::name::check_name;
use sillage_proto::{Error, Reason, excerpt, limits, name::TableName};
use sillage_storage::fault::{Fault, Result};

use crate::state::Database;

pub fn with_fact(fault: Fault, name: &str, value: impl std::fmt::Display) -> Fault {
    match fault {
        Fault::Refused(error) => error.with(name, value).into(),
        storage => storage,
    }
}

/// Starts the message of a refusal with what it is about.
pub fn about(subject: &str, mut fault: Fault) -> Fault {
    if let Fault::Refused(error) = &mut fault {
        error.message = format!("{subject}: {}", error.message);
    }
    fault
}

/// Checks the size of SQL that is to be stored.
pub fn check_stored(what: &str, sql: &str) -> Result<(), Error> {
    if sql.len() > limits::STORED_SQL_BYTES {
        let message = format!("the {what} is over 64 KiB; shorten it");
        return Err(Error::limit(limits::STORED_SQL_BYTES, message));
    }
    Ok(())
}

pub fn unknown_object(what: &str, name: &str) -> Error {
    let message = format!("there is no {what} {}; check the name", excerpt(name));
    Error::new(Reason::UnknownObject, message)
}

pub fn unknown_view(name: &TableName) -> Error {
    let message = format!("there is no view {}; list the views", excerpt(&name.to_string()));
    Error::new(Reason::UnknownObject, message).with("sqlstate", "42P01")
}

pub fn taken(what: &str, name: &str) -> Error {
    let message = format!(
        "there is already a {what} named {}; choose another name, or drop it first",
        excerpt(name)
    );
    let sqlstate = match what {
        "table" | "view" | "index" => "42P07",
        "schema" => "42P06",
        "database" => "42P04",
        "column" => "42701",
        _ => "42710",
    };
    Error::new(Reason::AlreadyExists, message).with("sqlstate", sqlstate)
}

pub fn unknown_schema(database: &Database, name: &str) -> Error {
    let message = format!(
        "database {} has no schema {}; check the name, or create it",
        excerpt(&database.name),
        excerpt(name)
    );
    Error::new(Reason::UnknownSchema, message)
}

pub fn check_duration(
    name: &str,
    given: Option<sillage_proto::Duration>,
    least: Duration,
    most: Duration,
    range: &str,
) -> Result<(), Error> {
    match given.map(Duration::try_from) {
        Some(Ok(given)) if given > most => {
            Err(Error::limit(most.as_secs(), format!("`{name}` is too long; set it {range}")))
        }
        Some(given) if given.as_ref().ok().is_none_or(|given| *given < least) => {
            Err(Error::invalid(format!("`{name}` is too short; set it {range}")))
        }
        _ => Ok(()),
    }
}
