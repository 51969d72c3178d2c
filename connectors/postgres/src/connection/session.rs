//! The state in which every session starts, whatever the defaults of the server, the database, the
//! user and the URL's `options`: values print in one form, no time limit runs, and a transaction
//! can write.

use postgres_protocol::message::frontend;
use sillage_connector::join;
use sillage_proto::Result;

use super::{
    parameters::Server,
    wire::{Wire, send},
};

/// Session settings that make every value print in one form.
pub const SETTINGS: [(&str, &str); 7] = [
    ("DateStyle", "ISO,YMD"),
    ("IntervalStyle", "postgres"),
    ("TimeZone", "UTC"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("lc_monetary", "C"),
    ("standard_conforming_strings", "on"),
];
/// The limits that every release has.
const LIMITS: [(&str, &str); 3] = [
    ("statement_timeout", "0"),
    ("lock_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
];
/// Each with the release that brought it. An older one would refuse a login that names it.
const LATER_LIMITS: [(&str, u32); 2] = [("transaction_timeout", 17), ("idle_session_timeout", 14)];

#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    /// `role` follows the name in `application_name`, unless it is empty.
    Sql {
        role: &'a str,
    },
    Replication,
}

/// What `target_session_attrs` asks about.
pub struct Standing {
    pub is_standby: bool,
    /// As the session began.
    pub is_read_only: bool,
}

/// Sends the startup message.
pub async fn request(wire: &mut Wire, server: &Server, purpose: Purpose<'_>) -> Result<()> {
    // Of two switches for one setting, the later wins.
    let own = join(SETTINGS.iter().chain(&LIMITS), " ", |(name, to)| format!("-c {name}={to}"));
    let options = format!("{} {own}", server.options);
    let application = match purpose {
        Purpose::Sql { role } if !role.is_empty() => format!("{} {role}", server.application),
        _ => server.application.clone(),
    };
    let mut parameters = vec![
        ("user", &*server.user),
        ("database", &server.database),
        ("application_name", &application),
        ("client_encoding", "UTF8"),
        ("options", options.trim_start()),
    ];
    if let Purpose::Replication = purpose {
        parameters.extend([("replication", "database"), ("search_path", "pg_catalog")]);
    }
    send(&mut wire.outbox, |out| frontend::startup_message(parameters, out)).await
}

/// Takes a session from its login to where it is ready for work.
pub async fn prepare(wire: &mut Wire) -> Result<Standing> {
    let mut release = 0;
    loop {
        match wire.inbox.next().await? {
            (b'Z', _) => break,
            (b'S', body) => release = major_release(&body).unwrap_or(release),
            _ => {}
        }
    }
    let limits = LATER_LIMITS.iter().filter(|(_, since)| release >= *since);
    let statements = format!(
        "{} SELECT pg_catalog.pg_is_in_recovery(), pg_catalog.current_setting('transaction_read_only'); \
         SET default_transaction_read_only = off",
        join(limits, " ", |(name, _)| format!("SET {name} = 0;"))
    );
    send(&mut wire.outbox, |out| frontend::query(&statements, out)).await?;
    let [in_recovery, read_only] = wire.inbox.answer().await?;
    Ok(Standing { is_standby: in_recovery == "t", is_read_only: read_only == "on" })
}

/// Reads a ParameterStatus, if it is the server's version, such as "17.2 (Debian)" or "18beta1".
fn major_release(status: &[u8]) -> Option<u32> {
    let version = status.strip_prefix(b"server_version\0")?;
    str::from_utf8(version.split(|byte| !byte.is_ascii_digit()).next()?).ok()?.parse().ok()
}
