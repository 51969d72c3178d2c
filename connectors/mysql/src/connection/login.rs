//! A URL's options, and the login: TLS where the server offers it, then `mysql_native_password` or
//! `caching_sha2_password`.

use std::{path::PathBuf, time::Duration};

use bytes::{BufMut, BytesMut};
use mysql_common::{
    constants::CapabilityFlags as Can,
    crypto,
    io::ParseBuf,
    packets::HandshakePacket,
    scramble::{scramble_native, scramble_sha256},
};
use sillage_connector::{Address, fatal, retry};
use sillage_proto::{Error, Result, excerpt};
use socket2::{SockRef, TcpKeepalive};
use tokio::{net::TcpStream, time::timeout};

use super::{
    error::{code, malformed, unreachable},
    packets::Packets,
    quote,
    tls::{self, Mode},
    wire::Wire,
};

const PATIENCE: Duration = Duration::from_secs(20);
const KEEPALIVE: Duration = Duration::from_secs(15);
const UTF8MB4: u8 = 45;
const UNKNOWN_DATABASE: u16 = 1049;
const NATIVE: &[u8] = b"mysql_native_password";
const SHA2: &[u8] = b"caching_sha2_password";
const NONCE_BYTES: usize = 20;

/// All that a URL says.
#[derive(Clone)]
pub struct Endpoint {
    pub database: String,
    host: String,
    port: u16,
    user: String,
    password: String,
    mode: Mode,
    root: Option<PathBuf>,
}

impl Endpoint {
    pub fn new(address: &Address) -> Result<Endpoint> {
        let (host, database) = address.host_and_database("mysql://user@host:3306/name")?;
        let (mut mode, mut root) = (None, None);
        for (name, value) in address.url().query_pairs() {
            match (&*name, Mode::named(&value)) {
                ("sslmode", named @ Some(_)) => mode = named,
                ("sslrootcert", _) => root = Some(PathBuf::from(&*value)),
                _ => {
                    return Err(Error::invalid(format!(
                        "the URL's option {} is not known; it takes sslrootcert, and sslmode as \
                         disable, prefer, require, verify-ca or verify-full",
                        excerpt(&format!("{name}={value}"))
                    )));
                }
            }
        }
        Ok(Endpoint {
            database,
            host: host.trim_matches(['[', ']']).into(),
            port: address.url().port().unwrap_or(3306),
            user: address.user().unwrap_or("root".into()),
            password: address.password().unwrap_or_default().into(),
            mode: mode.unwrap_or(if root.is_some() { Mode::VerifyFull } else { Mode::Prefer }),
            root,
        })
    }
}

pub async fn connect(endpoint: &Endpoint, database: Option<&str>) -> Result<Wire> {
    let silent = |_| retry("MySQL does not answer; check that it runs, and the URL");
    let done = timeout(PATIENCE, Box::pin(log_in(endpoint, database))).await.map_err(silent)?;
    done.map_err(|error| match database {
        Some(name) if code(&error) == UNKNOWN_DATABASE => {
            retry(format!("{}; CREATE DATABASE {};", error.message, quote(name)))
        }
        _ => error,
    })
}

async fn dial(endpoint: &Endpoint) -> std::io::Result<TcpStream> {
    let socket = TcpStream::connect((&*endpoint.host, endpoint.port)).await?;
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    Ok(socket)
}

async fn log_in(endpoint: &Endpoint, database: Option<&str>) -> Result<Wire> {
    let socket = Box::new(dial(endpoint).await.map_err(unreachable)?);
    let mut packets =
        Packets { socket, received: BytesMut::new(), sequence: 0, patience: Duration::MAX };
    let greeting = packets.read().await?;
    let greeting = ParseBuf(&greeting).parse::<HandshakePacket>(()).map_err(|_| malformed())?;
    let is_mariadb = String::from_utf8_lossy(greeting.server_version_ref()).contains("MariaDB");
    let is_secure = match (endpoint.mode, greeting.capabilities().contains(Can::CLIENT_SSL)) {
        (Mode::Disable, _) | (Mode::Prefer, false) => false,
        (_, true) => true,
        (_, false) => return Err(retry("MySQL offers no TLS; turn that on, or lower sslmode")),
    };
    let mut can = Can::CLIENT_LONG_PASSWORD
        | Can::CLIENT_FOUND_ROWS
        | Can::CLIENT_PROTOCOL_41
        | Can::CLIENT_TRANSACTIONS
        | Can::CLIENT_SECURE_CONNECTION
        | Can::CLIENT_MULTI_STATEMENTS
        | Can::CLIENT_MULTI_RESULTS
        | Can::CLIENT_PLUGIN_AUTH;
    can.set(Can::CLIENT_SSL, is_secure);
    can.set(Can::CLIENT_CONNECT_WITH_DB, database.is_some());
    let mut answer = Vec::new();
    answer.put_u32_le(can.bits());
    answer.put_u32_le(1 << 30);
    answer.put_u8(UTF8MB4);
    answer.put_bytes(0, 23);
    if is_secure {
        packets.write(&answer).await?;
        // What came in plain text must not pass for part of the session.
        packets.received.clear();
        let (mode, root) = (endpoint.mode, endpoint.root.as_deref());
        packets.socket = tls::start(packets.socket, &endpoint.host, mode, root).await?;
    }

    let plugin = if greeting.auth_plugin_name_ref() == Some(SHA2) { SHA2 } else { NATIVE };
    let (password, nonce) = (endpoint.password.as_bytes(), greeting.nonce());
    let proof = prove(plugin, &nonce, password)?;
    answer.extend([endpoint.user.as_bytes(), &[0, proof.len() as u8], &proof].concat());
    for name in database.map(str::as_bytes).into_iter().chain([plugin]) {
        answer.extend([name, &[0]].concat());
    }
    packets.write(&answer).await?;
    authenticate(&mut packets, nonce, password, is_secure).await?;
    let version = greeting.maria_db_server_version_parsed().or(greeting.server_version_parsed());
    Ok(Wire::new(packets, is_mariadb, version.unwrap_or_default()))
}

fn prove(plugin: &[u8], nonce: &[u8], password: &[u8]) -> Result<Vec<u8>> {
    let nonce = nonce.get(..NONCE_BYTES);
    match (plugin, nonce) {
        (NATIVE, Some(nonce)) => Ok(scramble_native(nonce, password).map_or(Vec::new(), Vec::from)),
        (SHA2, Some(nonce)) => Ok(scramble_sha256(nonce, password).map_or(Vec::new(), Vec::from)),
        _ => Err(fatal(format!(
            "MySQL wants a login by {}; give the user caching_sha2_password or mysql_native_password",
            excerpt(&String::from_utf8_lossy(plugin))
        ))),
    }
}

/// Answers the server until it accepts the login.
async fn authenticate(
    packets: &mut Packets,
    mut nonce: Vec<u8>,
    password: &[u8],
    is_secure: bool,
) -> Result<()> {
    const IS_CACHED: u8 = 3;
    const WANTS_PASSWORD: u8 = 4;
    const ASK_FOR_KEY: u8 = 2;
    let ended = [password, &[0]].concat();
    loop {
        let answer = match &packets.read().await?[..] {
            [0, ..] => return Ok(()),
            [0xFE, switch @ ..] => {
                let mut parts = switch.splitn(2, |byte| *byte == 0);
                let plugin = parts.next().unwrap_or_default();
                nonce = parts.next().unwrap_or_default().into();
                prove(plugin, &nonce, password)?
            }
            [1, IS_CACHED] => continue,
            [1, WANTS_PASSWORD] if is_secure => ended.clone(),
            [1, WANTS_PASSWORD] => vec![ASK_FOR_KEY],
            [1, key @ ..] => {
                let masked = ended.iter().zip(nonce.iter().take(NONCE_BYTES).cycle());
                let masked = Vec::from_iter(masked.map(|(a, b)| a ^ b));
                // It panics at a key that it cannot read, or that is too short for the password.
                let sealed = std::panic::catch_unwind(|| crypto::encrypt(&masked, key));
                sealed.map_err(|_| fatal("MySQL's RSA key cannot take the password; use TLS"))?
            }
            _ => return Err(malformed()),
        };
        packets.write(&answer).await?;
    }
}
