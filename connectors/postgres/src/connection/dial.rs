//! Tries the hosts of a URL in libpq's order, until one gives a session of the kind that is wanted.
//!
//! A host that is out of reach, starting, or of the wrong kind is passed over. One that refuses the
//! login ends the search, after a second try with TLS or without under `sslmode` `allow` or
//! `prefer`. The error tells of every attempt, as the first is often the one that matters.

use std::time::Duration;

use sillage_connector::{join, retry};
use sillage_proto::{Error, Reason, Result, cause_of};
use tokio::time::timeout;

use super::{
    error::{Failure, Next, unreachable},
    login,
    parameters::{Host, Mode, Place, Server, Wanted},
    session::{self, Purpose, Standing},
    socket::{self, Socket},
    tls,
    wire::Wire,
};

/// For all that is done at one address, unless the URL has `connect_timeout`.
const PATIENCE: Duration = Duration::from_secs(20);
const STANDBY: &str = "PostgreSQL is a standby";

/// Gives a session, and its host with the address that answered.
pub async fn dial(server: &Server, purpose: Purpose<'_>) -> Result<(Wire, Host)> {
    if server.wanted != Wanted::PreferStandby {
        return search(server, purpose, server.wanted).await.map_err(|failure| failure.error);
    }
    let found = match search(server, purpose, Wanted::Standby).await {
        Err(Failure { next: Next::Host, .. }) => search(server, purpose, Wanted::Any).await,
        found => found,
    };
    found.map_err(|failure| failure.error)
}

async fn search(
    server: &Server,
    purpose: Purpose<'_>,
    wanted: Wanted,
) -> Result<(Wire, Host), Failure> {
    let mut failures = Vec::new();
    for host in in_order(server, server.hosts.clone()) {
        let places = socket::places(server, &host).await.unwrap_or_else(|error| {
            failures.push((host.name.clone(), error));
            Vec::new()
        });
        for place in in_order(server, places) {
            let attempt = Attempt { server, purpose, host: &host, place: &place };
            let done = timeout(server.connect_timeout.unwrap_or(PATIENCE), attempt.run(wanted));
            match done.await.unwrap_or_else(|_| Err(unreachable("it does not answer").into())) {
                Ok(wire) => return Ok((wire, Host { place: Some(place), ..host })),
                Err(Failure { error, next }) => {
                    failures.push((place.to_string(), error));
                    if next != Next::Host {
                        return Err(Next::Nothing.after(summary(failures)));
                    }
                }
            }
        }
    }
    let saw_standby = failures.iter().any(|(_, error)| cause_of(&error.message) == STANDBY);
    let mut error = summary(failures);
    if saw_standby && wanted == Wanted::Primary {
        error.message = format!(
            "only standbys answer ({}); promote one, or add the primary to the URL",
            cause_of(&error.message)
        );
    }
    error.reason = Reason::Unavailable;
    Err(Next::Host.after(error))
}

fn in_order<T>(server: &Server, mut items: Vec<T>) -> Vec<T> {
    if server.shuffles_hosts {
        fastrand::shuffle(&mut items);
    }
    items
}

/// The last error, after the causes of the others. Each comes with where it happened.
fn summary(mut failures: Vec<(String, Error)>) -> Error {
    let Some((place, mut last)) = failures.pop() else { return unreachable("it has no address") };
    if !failures.is_empty() {
        let cause =
            |(place, error): &(String, Error)| format!("at {place} {}", cause_of(&error.message));
        last.message = format!("{}, and at {place} {}", join(&failures, ", ", cause), last.message);
    }
    last
}

/// All that is tried at one address.
struct Attempt<'a> {
    server: &'a Server,
    purpose: Purpose<'a>,
    host: &'a Host,
    place: &'a Place,
}

impl Attempt<'_> {
    async fn run(&self, wanted: Wanted) -> Result<Wire, Failure> {
        let mut wire = self.log_in().await?;
        let Standing { is_standby, is_read_only } = session::prepare(&mut wire).await?;
        let misfit = match wanted {
            Wanted::Primary | Wanted::ReadWrite if is_standby => STANDBY,
            Wanted::ReadWrite if is_read_only => "PostgreSQL is read-only",
            Wanted::ReadOnly if !is_read_only => "PostgreSQL is not read-only",
            Wanted::Standby if !is_standby => "PostgreSQL is not a standby",
            _ => return Ok(wire),
        };
        wire.close().await;
        Err(retry(format!("{misfit}; give a host that fits the URL's target_session_attrs")).into())
    }

    /// Logs in with TLS or without, in the order of `sslmode`.
    async fn log_in(&self) -> Result<Wire, Failure> {
        let mode = match self.place {
            Place::Tcp(_) => self.server.tls.mode,
            Place::Unix(_) => Mode::Disable,
        };
        let (first, second, how) = match mode {
            Mode::Disable => return self.in_plain().await,
            Mode::Allow => match self.in_plain().await {
                Err(Failure { error, next: Next::Transport }) => {
                    (error, self.require_tls().await, "with")
                }
                done => return done,
            },
            Mode::Prefer => {
                let mut socket = socket::open(self.server, self.place).await?;
                if !tls::is_offered(&mut socket).await? {
                    return self.over(socket, None).await;
                }
                match self.over_tls(socket).await {
                    Err(Failure { error, next: Next::Transport }) => {
                        (error, self.in_plain().await, "without")
                    }
                    done => return done,
                }
            }
            _ => return self.require_tls().await,
        };
        second.map_err(|mut failure| {
            let message = &mut failure.error.message;
            if *message != first.message {
                *message = format!("{}, and {how} TLS {message}", cause_of(&first.message));
            }
            failure
        })
    }

    async fn in_plain(&self) -> Result<Wire, Failure> {
        self.over(socket::open(self.server, self.place).await?, None).await
    }

    async fn require_tls(&self) -> Result<Wire, Failure> {
        let mut socket = socket::open(self.server, self.place).await?;
        if !self.server.tls.is_direct && !tls::is_offered(&mut socket).await? {
            let message = "PostgreSQL offers no TLS; set ssl = on there, or change sslmode";
            return Err(Next::Nothing.after(retry(message)));
        }
        self.over_tls(socket).await
    }

    async fn over_tls(&self, socket: Box<dyn Socket>) -> Result<Wire, Failure> {
        let (socket, end_point) = tls::start(socket, &self.server.tls, &self.host.name).await?;
        self.over(socket, end_point).await
    }

    async fn over(
        &self,
        socket: Box<dyn Socket>,
        end_point: Option<Vec<u8>>,
    ) -> Result<Wire, Failure> {
        let mut wire = Wire::new(socket);
        // A server that has hung up, as over a client certificate, has said why: read that first.
        let sent = session::request(&mut wire, self.server, self.purpose).await;
        login::log_in(&mut wire, self.server, end_point).await?;
        Ok(sent.map(|()| wire)?)
    }
}
