//! The kinds of job that there are.

use sillage_connector::Driver;
use sillage_proto::{
    Error, Result,
    v1::{Job, job::Kind},
};

pub fn of(job: &Job) -> Result<&'static dyn Driver> {
    match job.kind {
        Some(Kind::Source(_)) => Ok(&sillage_postgres::Postgres),
        Some(Kind::Sync(_)) => Ok(&sillage_sink::Sync),
        None => Err(Error::invalid("the job is neither a source nor a sync; set one")),
    }
}
