//! Takes a new connection through TLS, startup and SCRAM to an open session.
//!
//! Until a client has proven its password, no reply depends on whether the user or the database
//! exists: the backend returns a verifier for any name, and every failed proof gets the same error.

use pgwire::{
    api::auth::sasl::scram::{ScramSecret, ScramServerAuth},
    messages::{
        PgWireFrontendMessage as Request, SslNegotiationMetaMessage as Negotiation,
        response::SslResponse,
        startup::{
            Authentication, NegotiateProtocolVersion, ParameterStatus, PasswordMessageFamily,
            Startup,
        },
    },
};
use sillage_frontend::{Verifier, postgres::SERVER_VERSION};
use sillage_proto::{Error, Reason, excerpt};

use crate::{
    Backend, Session,
    cancel::Cancelers,
    error::{coded, violation},
    reply,
    startup::{self, PROTOCOL_OPTION},
    wire::{Disconnect, Wire},
};

const MECHANISM: &str = "SCRAM-SHA-256";
const DEFAULT_DATABASE: &str = "main";

/// The settings reported to every client.
const SETTINGS: [(&str, &str); 9] = [
    ("server_version", SERVER_VERSION),
    ("server_encoding", "UTF8"),
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO, MDY"),
    ("IntervalStyle", "postgres"),
    ("TimeZone", "UTC"),
    ("integer_datetimes", "on"),
    ("standard_conforming_strings", "on"),
    ("in_hot_standby", "off"),
];

/// Returns the client's session, or `None` if the connection only carried a cancel request.
pub async fn log_in(
    wire: &mut Wire,
    backend: &dyn Backend,
    cancelers: &Cancelers,
) -> Result<Option<Box<dyn Session>>, Disconnect> {
    let mut requests = 0;
    let startup = loop {
        match wire.receive_startup().await? {
            // A client may ask for GSSAPI and then for TLS. Both are refused with the same byte.
            Request::SslNegotiation(kind) if requests < 2 && !wire.visitor.has_tls => {
                requests += 1;
                match backend.tls().filter(|_| matches!(kind, Negotiation::PostgresSsl(_))) {
                    Some(config) => {
                        wire.send(SslResponse::Accept)?;
                        wire.encrypt(config).await?;
                    }
                    None => wire.send(SslResponse::Refuse)?,
                }
            }
            Request::CancelRequest(request) => {
                cancelers.cancel(&request);
                return Ok(None);
            }
            Request::Startup(startup) => break startup,
            _ => return Err(violation("expected a startup message").into()),
        }
    };
    negotiate(wire, &startup)?;
    let parameters = startup.parameters;
    let settings = startup::settings(&parameters)?;
    let given = |name| parameters.get(name).map(String::as_str).filter(|value| !value.is_empty());
    let user = given("user").ok_or_else(|| coded("28000", "name a user, such as admin"))?;
    backend.admit(wire.visitor, user)?;
    let verifier = backend.verifier(user).await?;
    let proven = verifier.as_ref();
    if let Some(verifier) = verifier.clone() {
        authenticate(wire, backend, user, verifier).await?;
    }
    let database = given("database").unwrap_or(DEFAULT_DATABASE);
    let mut session = match backend.open(user, proven, database).await {
        // Drivers that are given no database send the user's name.
        Err(error) if error.reason == Reason::UnknownDatabase && database == user => {
            backend.open(user, proven, DEFAULT_DATABASE).await?
        }
        opened => opened?,
    };
    let configured = session.configure(&settings)?;
    wire.raise_limit(&backend.memory());
    wire.send(Authentication::Ok)?;
    let application = given("application_name").unwrap_or_default();
    let own = [
        ("session_authorization", user),
        ("application_name", application),
        ("default_transaction_read_only", if configured.is_read_only { "on" } else { "off" }),
    ];
    for (name, value) in SETTINGS.into_iter().chain(own) {
        wire.send(ParameterStatus::new(name.to_owned(), value.to_owned()))?;
    }
    for warning in &configured.warnings {
        wire.send(reply::warning(warning))?;
    }
    Ok(Some(session))
}

/// Offers protocol 3.0, with no options, to a client that asks for more.
fn negotiate(wire: &mut Wire, startup: &Startup) -> Result<(), Disconnect> {
    let names = startup.parameters.keys();
    let options: Vec<_> = names.filter(|name| name.starts_with(PROTOCOL_OPTION)).cloned().collect();
    if startup.protocol_number_minor > 0 || !options.is_empty() {
        wire.send(NegotiateProtocolVersion::new(Startup::PROTOCOL_VERSION_3_0, options))?;
    }
    Ok(())
}

/// Runs the SCRAM exchange.
async fn authenticate(
    wire: &mut Wire,
    backend: &dyn Backend,
    user: &str,
    verifier: Verifier,
) -> Result<(), Disconnect> {
    let Verifier { iterations, salt, stored_key, server_key } = verifier;
    let secret =
        ScramSecret::Verifier { salt, iterations: iterations as usize, stored_key, server_key };
    wire.send(Authentication::SASL(vec![MECHANISM.to_owned()]))?;
    let first = answer(wire).await?.into_sasl_initial_response()?;
    if first.auth_method != MECHANISM {
        return Err(violation(format!("log in with {MECHANISM}")).into());
    }
    let (challenge, exchange) = ScramServerAuth::new()
        .on_client_first_message_with_secret(&first.data.unwrap_or_default(), secret)?;
    wire.send(Authentication::SASLContinue(challenge.into()))?;
    let proof = answer(wire).await?.into_sasl_response()?;
    let signature = exchange.on_client_final_message(&proof.data);
    backend.record_attempt(wire.visitor, user, signature.is_ok())?;
    let signature = signature.map_err(|_| {
        let message = format!("password authentication failed for user {}", excerpt(user));
        Error::new(Reason::Unauthenticated, message)
    })?;
    wire.send(Authentication::SASLFinal(signature.into()))
}

async fn answer(wire: &mut Wire) -> Result<PasswordMessageFamily, Disconnect> {
    match wire.receive().await?.request {
        Request::PasswordMessageFamily(answer) => Ok(answer),
        _ => Err(violation("expected a step of the login").into()),
    }
}
