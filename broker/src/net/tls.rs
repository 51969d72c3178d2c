//! A node's TLS certificates, which are reloaded without a restart. A new connection has the files
//! read again if the last read was over a second ago. If the new files do not work, the last good
//! ones stay in use.
//!
//! Peers authenticate each other by a CA and by one DNS name that all peer certificates carry. So a
//! peer's address can change, and a client certificate from the same CA does not open the peer
//! port.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use parking_lot::Mutex;
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};
use sillage_frontend::Visitor;
use sillage_proto::{Error, Reason, excerpt};

use x509_cert::{Certificate, der::Decode};

use crate::Failure;

const FRESH_FOR: Duration = Duration::from_secs(1);

/// The PEM files of a node.
#[derive(Clone, Default)]
pub struct TlsFiles {
    /// The certificate and the key of the API and SQL ports, which then need TLS.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// The CAs of the certificates that nodes show to callers.
    pub ca: Option<PathBuf>,
    /// If set, each caller must show a certificate of one of these CAs.
    pub client_ca: Option<PathBuf>,
    /// The certificate and the key for peers, which then need mutual TLS.
    pub peer_identity: Option<(PathBuf, PathBuf)>,
    /// The CAs of peers. `None` trusts the certificates in the node's own file.
    pub peer_ca: Option<PathBuf>,
    /// The DNS name that every peer's certificate has.
    pub peer_name: String,
}

/// The rustls configurations built from the files. A port without TLS has `None`.
#[derive(Default)]
pub struct Configs {
    pub api: Option<Arc<ServerConfig>>,
    pub sql: Option<Arc<ServerConfig>>,
    pub from_peers: Option<Arc<ServerConfig>>,
    pub to_peers: Option<Arc<ClientConfig>>,
    /// Why peers would refuse this node's certificate.
    pub peer_problem: Option<String>,
    /// When the first of the node's own certificates expires.
    pub expires: Option<SystemTime>,
}

/// A node's TLS settings, with its current certificates.
pub struct Tls {
    /// Whether a peer without TLS is accepted with no check of its owner.
    pub is_insecure: bool,
    files: TlsFiles,
    pub peer_name: ServerName<'static>,
    state: Mutex<Loaded>,
}

/// The configurations in use, and the latest read of the files.
struct Loaded {
    configs: Arc<Configs>,
    contents: Vec<Option<Vec<u8>>>,
    /// Whether `contents` failed to load. The load is retried, as a certificate may be not yet
    /// valid.
    is_refused: bool,
    read_at: Instant,
}

impl Tls {
    pub fn open(files: TlsFiles, is_insecure: bool) -> Result<Tls, Failure> {
        let peer_name = ServerName::try_from(files.peer_name.clone()).map_err(|_| {
            let name = excerpt(&files.peer_name);
            Failure::Usage(format!("{name} is no DNS name; correct --peer-tls-name"))
        })?;
        let contents = files.contents();
        let configs = Arc::new(files.load(&peer_name).map_err(Failure::Usage)?);
        let state =
            Mutex::new(Loaded { configs, contents, is_refused: false, read_at: Instant::now() });
        Ok(Tls { is_insecure, files, peer_name, state })
    }

    /// The configurations to use now, reloaded first if the files have changed.
    pub fn current(&self) -> Arc<Configs> {
        let mut state = self.state.lock();
        if state.read_at.elapsed() >= FRESH_FOR {
            state.read_at = Instant::now();
            let contents = self.files.contents();
            let is_new = std::mem::replace(&mut state.contents, contents) != state.contents;
            if is_new || state.is_refused {
                let had_peers = state.configs.peer_problem.is_none();
                let loaded = self.files.load(&self.peer_name).and_then(|configs| {
                    configs.peer_problem.clone().filter(|_| had_peers).map_or(Ok(configs), Err)
                });
                state.is_refused = loaded.is_err();
                match loaded {
                    Ok(configs) => {
                        tracing::info!("took the new certificates");
                        state.configs = Arc::new(configs);
                    }
                    Err(problem) if is_new => {
                        tracing::warn!("the old certificates stay in use: {problem}")
                    }
                    Err(_) => {}
                }
            }
        }
        state.configs.clone()
    }

    /// Checks that a client uses TLS and has a certificate, where the API and SQL ports require
    /// them. `how` is the advice for a client without TLS.
    pub fn admit(&self, visitor: Visitor, how: &str) -> Result<(), Error> {
        let (needs, message) = if self.files.identity.is_some() && !visitor.has_tls {
            ("tls", format!("this node takes only TLS; {how}"))
        } else if self.files.client_ca.is_some() && !visitor.has_certificate {
            (
                "certificate",
                "this node asks callers for a certificate; give one, with its key".into(),
            )
        } else {
            return Ok(());
        };
        Err(Error::new(Reason::Unauthenticated, message).with("needs", needs))
    }
}

impl TlsFiles {
    fn contents(&self) -> Vec<Option<Vec<u8>>> {
        let pairs = self.identity.iter().chain(&self.peer_identity);
        let paths = pairs.flat_map(|(cert, key)| [cert, key]);
        let paths = paths.chain(&self.client_ca).chain(&self.peer_ca);
        paths.map(|path| std::fs::read(path).ok()).collect()
    }

    fn load(&self, peer_name: &ServerName) -> Result<Configs, String> {
        let own = self.identity.iter().chain(&self.peer_identity);
        let ends = own.map(|(cert, _)| expiry(cert)).collect::<Result<Vec<_>, _>>()?;
        let mut configs = Configs { expires: ends.into_iter().min(), ..Configs::default() };
        if let Some(identity) = &self.identity {
            // A caller with no certificate is told so after the handshake, and probes need none.
            let callers = match &self.client_ca {
                Some(ca) => (WebPkiClientVerifier::builder_with_provider(roots(ca)?, provider())
                    .allow_unauthenticated())
                .build()
                .map_err(unusable(ca))?,
                None => WebPkiClientVerifier::no_client_auth(),
            };
            configs.sql = Some(server(identity, callers.clone(), &[])?);
            configs.api = Some(server(identity, callers, &["h2", "http/1.1"])?);
        }
        if let Some(identity @ (cert, key)) = &self.peer_identity {
            let ca = self.peer_ca.as_ref().unwrap_or(cert);
            let (roots, chain) = (roots(ca)?, certificates(cert)?);
            let clients = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider())
                .build()
                .map_err(unusable(ca))?;
            let servers = WebPkiServerVerifier::builder_with_provider(roots, provider())
                .build()
                .map_err(unusable(ca))?;
            let (own, rest, now) = (&chain[0], &chain[1..], UnixTime::now());
            let as_server = servers.verify_server_cert(own, rest, peer_name, &[], now).err();
            configs.peer_problem =
                as_server.or(clients.verify_client_cert(own, rest, now).err()).map(|cause| {
                    format!(
                        "peers would refuse {}: {cause}; it must be of the CA in --tls-ca, be no CA \
                         itself, be for both servers and clients, and have the DNS name {}, as those of `sillage \
                         certs` do",
                        cert.display(),
                        self.peer_name
                    )
                });
            configs.from_peers = Some(server(identity, clients, &["h2"])?);
            let client = ClientConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()
                .map_err(|cause| cause.to_string())?
                .with_webpki_verifier(servers);
            let mut client =
                client.with_client_auth_cert(chain, private_key(key)?).map_err(unusable(key))?;
            client.alpn_protocols = vec!["h2".into()];
            configs.to_peers = Some(Arc::new(client));
        }
        Ok(configs)
    }
}

#[expect(deprecated, reason = "the other provider needs cmake to build")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

fn server(
    (cert, key): &(PathBuf, PathBuf),
    callers: Arc<dyn ClientCertVerifier>,
    protocols: &[&str],
) -> Result<Arc<ServerConfig>, String> {
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|cause| cause.to_string())?
        .with_client_cert_verifier(callers);
    let mut config =
        config.with_single_cert(certificates(cert)?, private_key(key)?).map_err(|cause| {
            let (cert, key) = (cert.display(), key.display());
            format!(
                "{cert} and {key} do not work together: {cause}; name a certificate and its own key"
            )
        })?;
    config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().into()).collect();
    Ok(Arc::new(config))
}

fn unusable<E: Display>(path: &Path) -> impl Fn(E) -> String {
    move |cause| {
        format!("cannot use {}: {cause}; name a PEM file, as `sillage certs` makes", path.display())
    }
}

fn pem(path: &Path) -> Result<Vec<u8>, String> {
    let text = std::fs::read_to_string(path).map_err(unusable(path))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// The certificates in a PEM file, of which there is at least one.
fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&pem(path)?).collect();
    let all = Some(all.map_err(unusable(path))?).filter(|all| !all.is_empty());
    all.ok_or("it holds no certificate").map_err(unusable(path))
}

fn expiry(path: &Path) -> Result<SystemTime, String> {
    let cert = Certificate::from_der(&certificates(path)?[0]).map_err(unusable(path))?;
    let end = cert.tbs_certificate.validity.not_after;
    match end.to_system_time() {
        end if end > SystemTime::now() => Ok(end),
        _ => Err(format!("{} expired at {end}; renew it, as by `sillage certs`", path.display())),
    }
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, String> {
    let key = PrivateKeyDer::from_pem_slice(&pem(path)?);
    key.or(Err("it holds no private key, or an encrypted one")).map_err(unusable(path))
}

fn roots(path: &Path) -> Result<Arc<RootCertStore>, String> {
    let mut roots = RootCertStore::empty();
    certificates(path)?.into_iter().try_for_each(|cert| roots.add(cert)).map_err(unusable(path))?;
    Ok(Arc::new(roots))
}
