//! Answers the server's request for authentication. No form of the password is sent by a method that
//! `require_auth` or `channel_binding` forbids, and a server that starts SCRAM must finish it, which
//! proves that it knows the password too.

use bytes::{Buf, Bytes};
use postgres_protocol::{
    authentication::{
        md5_hash,
        sasl::{ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256},
    },
    message::frontend,
};
use sillage_connector::retry;
use sillage_proto::Result;

use super::{
    error::{Failure, Next, malformed},
    parameters::{Binding, Server},
    wire::{Wire, send},
};

// The codes of the server's Authentication messages.
const OK: u32 = 0;
const CLEARTEXT: u32 = 3;
const MD5: u32 = 5;
const SASL: u32 = 10;
const SASL_CONTINUE: u32 = 11;
const SASL_FINAL: u32 = 12;

/// Logs in, once the startup message is sent. `end_point` is the hash of the server's certificate,
/// if there is TLS.
pub async fn log_in(
    wire: &mut Wire,
    server: &Server,
    end_point: Option<Vec<u8>>,
) -> Result<(), Failure> {
    let (code, body) = request(wire).await?;
    let offers = |name: &str| {
        code == SASL && body.split(|&byte| byte == 0).any(|own| own == name.as_bytes())
    };
    let end_point = end_point.filter(|_| server.binding != Binding::Disable);
    let binds = end_point.is_some() && offers(SCRAM_SHA_256_PLUS);
    let method = match code {
        OK => Some("none"),
        CLEARTEXT => Some("password"),
        MD5 => Some("md5"),
        _ => (binds || offers(SCRAM_SHA_256)).then_some("scram-sha-256"),
    };
    if let Some(objection) = objection(server, method, binds) {
        return Err(Next::Nothing.after(retry(objection)));
    }
    let password = server.password.as_bytes();
    match code {
        OK => return Ok(()),
        CLEARTEXT => {
            send(&mut wire.outbox, |out| frontend::password_message(password, out)).await?
        }
        MD5 => {
            let salt = *body.first_chunk().ok_or_else(|| malformed("no salt"))?;
            let hash = md5_hash(server.user.as_bytes(), password, salt);
            send(&mut wire.outbox, |out| frontend::password_message(hash.as_bytes(), out)).await?;
        }
        _ => {
            let (mechanism, binding) = match end_point {
                Some(hash) if binds => {
                    (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(hash))
                }
                // This lets a server see that its offer to bind was removed on the way.
                Some(_) => (SCRAM_SHA_256, ChannelBinding::unrequested()),
                None => (SCRAM_SHA_256, ChannelBinding::unsupported()),
            };
            scram(wire, mechanism, ScramSha256::new(password, binding)).await?;
        }
    }
    expect(wire, OK).await?;
    Ok(())
}

/// Why we do not log in as the server asks, if we do not.
fn objection(server: &Server, method: Option<&str>, binds: bool) -> Option<String> {
    let fix = "give the user scram-sha-256 in pg_hba.conf";
    Some(match method {
        None => format!("PostgreSQL asks for a login by neither password nor certificate; {fix}"),
        Some(method) if !server.authentications.contains(&method) => format!(
            "PostgreSQL asks for the authentication \"{method}\", which require_auth forbids; \
             change that option, or pg_hba.conf"
        ),
        Some(_) if server.binding == Binding::Require && !binds => format!(
            "channel_binding=require needs SCRAM over TLS, which this login is not; turn on TLS, \
             and {fix}"
        ),
        Some(method) if method != "none" && server.password.is_empty() => {
            "PostgreSQL asks for a password, and there is none; give it in the URL, with \
             --password-file or with --password-env"
                .into()
        }
        Some(_) => return None,
    })
}

async fn scram(wire: &mut Wire, mechanism: &str, mut exchange: ScramSha256) -> Result<()> {
    let unproven = |cause| malformed(format!("no proof that it knows the password ({cause})"));
    let first = exchange.message();
    send(&mut wire.outbox, |out| frontend::sasl_initial_response(mechanism, first, out)).await?;
    exchange.update(&expect(wire, SASL_CONTINUE).await?).map_err(unproven)?;
    send(&mut wire.outbox, |out| frontend::sasl_response(exchange.message(), out)).await?;
    exchange.finish(&expect(wire, SASL_FINAL).await?).map_err(unproven)
}

/// The code of the next Authentication message, and the rest of it.
async fn request(wire: &mut Wire) -> Result<(u32, Bytes)> {
    loop {
        let (tag, mut body) = wire.inbox.next().await?;
        match (tag, body.try_get_u32()) {
            (b'R', Ok(code)) => return Ok((code, body)),
            (b'N', _) => {}
            _ => return Err(malformed("no request for a login")),
        }
    }
}

async fn expect(wire: &mut Wire, expected: u32) -> Result<Bytes> {
    let (code, body) = request(wire).await?;
    if code == expected { Ok(body) } else { Err(malformed("a step of the login out of turn")) }
}
