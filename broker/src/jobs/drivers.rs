//! The connectors that are compiled in, and the choice among them by the scheme of a job's URL.
//!
//! A scheme that no connector takes gets a stand-in driver that cannot connect. A check then
//! reports the scheme as a problem, and a stored job with such a URL can still be altered, or
//! dropped by force.

use std::convert::Infallible;

use sillage_connector::{
    Address, CheckOutcome, Connector, Driver, JobContext, OtherJob, RunContext, problem_from,
};
use sillage_proto::{
    Error, Result, excerpt,
    v1::{Job, job::Kind},
};
use sillage_sink::SyncDriver;

const CONNECTORS: &[Connector] = &[
    #[cfg(feature = "postgres")]
    sillage_postgres::CONNECTOR,
    #[cfg(feature = "mysql")]
    sillage_mysql::CONNECTOR,
    #[cfg(feature = "sqlite")]
    sillage_sqlite::CONNECTOR,
    #[cfg(feature = "sillage")]
    sillage_sillage::CONNECTOR,
    #[cfg(feature = "iceberg")]
    sillage_iceberg::FOLDER,
    #[cfg(feature = "iceberg")]
    sillage_iceberg::CATALOG,
    #[cfg(feature = "webhook")]
    sillage_webhook::CONNECTOR,
];

/// Picks a connector's source driver, or its sync driver.
type Role = fn(&Connector) -> Option<&'static dyn Driver>;

/// The driver of a job. It fails only if the job has no kind, or its URL does not parse.
pub fn of(job: &Job) -> Result<&'static dyn Driver> {
    let (role, stand_in): (Role, &'static dyn Driver) = match job.kind {
        Some(Kind::Source(_)) => (|connector| connector.source, &UnknownSource),
        Some(Kind::Sync(_)) => (|connector| connector.sync, &UNKNOWN_SYNC),
        None => return Err(Error::invalid("the job is neither a source nor a sync; set one")),
    };
    let address = Address::parse(job.connection.as_ref().map_or("", |connection| &connection.url))?;
    let scheme = address.url().scheme();
    let takes = |own: &&Connector| own.schemes.contains(&scheme) || own.aliases.contains(&scheme);
    Ok(CONNECTORS.iter().find(takes).and_then(role).unwrap_or(stand_in))
}

/// The error for a job's scheme, which lists the schemes that have a driver in this role.
fn unknown_scheme(context: &JobContext, refusal: &str, role: Role) -> Error {
    let schemes = CONNECTORS.iter().filter(|own| role(own).is_some()).flat_map(|own| own.schemes);
    let fix = match &Vec::from_iter(schemes.map(|scheme| format!("{scheme}://")))[..] {
        [] => "use a build of Sillage that has a connector for it".into(),
        [only] => format!("give a {only} URL"),
        [others @ .., last] => format!("give a {} or {last} URL", others.join(", ")),
    };
    Error::invalid(format!("{refusal} {}; {fix}", excerpt(context.address.url().scheme())))
}

/// The sync engine still does all that needs no target, such as dropping the sync's consumer.
const UNKNOWN_SYNC: SyncDriver = SyncDriver {
    is_local: false,
    memory_bytes: sillage_connector::JOB_BYTES,
    connect: |context, _| {
        Box::pin(async { Err(unknown_scheme(context, "a sync cannot write to", |own| own.sync)) })
    },
};

struct UnknownSource;

fn cannot_read(context: &JobContext) -> Error {
    unknown_scheme(context, "a source cannot read", |own| own.source)
}

#[tonic::async_trait]
impl Driver for UnknownSource {
    async fn check(&self, context: &JobContext, _: &[OtherJob]) -> Result<CheckOutcome> {
        let mut outcome = CheckOutcome::default();
        outcome.report.problems.push(problem_from(&cannot_read(context).message, ""));
        Ok(outcome)
    }

    async fn run(&self, context: &JobContext, _: &mut RunContext) -> Result<Infallible> {
        Err(cannot_read(context))
    }

    async fn remove(&self, context: &JobContext) -> Result<String> {
        let remains = "what the source has made in its database, such as a slot, may remain";
        Err(Error::invalid(format!("{remains}, as {}", cannot_read(context))))
    }
}
