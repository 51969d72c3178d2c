//! Starts TLS on a socket. A file that the URL names must be usable: where libpq would go on without
//! it, and so with less protection, the attempt ends.

use std::{net::Ipv4Addr, path::Path, sync::Arc};

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use rustls::{
    ClientConfig,
    crypto::CryptoProvider,
    pki_types::{PrivateKeyDer, ServerName, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use sillage_connector::retry;
use sillage_proto::{Error, Result};
use sillage_tls::{Authorities, Certificate, certificates, unusable};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::TlsConnector;

use super::{
    error::{Failure, Next, broken, malformed, unreachable},
    parameters::{Mode, Roots, Tls},
    socket::Socket,
};

const PROTOCOL: &[u8] = b"postgresql";

/// Asks the server for TLS. Only one byte is read, so that nothing sent in plain text can pass for
/// part of the session.
pub async fn is_offered(socket: &mut Box<dyn Socket>) -> Result<bool> {
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    socket.write_all(&request).await.map_err(broken)?;
    match socket.read_u8().await.map_err(broken)? {
        b'S' => Ok(true),
        b'N' => Ok(false),
        b'E' => Err(unreachable("it answers the request for TLS with an error")),
        _ => Err(malformed("no answer to the request for TLS")),
    }
}

/// Gives the encrypted socket, and the hash that binds a login to it.
pub async fn start(
    socket: Box<dyn Socket>,
    tls: &Tls,
    host: &str,
) -> Result<(Box<dyn Socket>, Option<Vec<u8>>), Failure> {
    let config = config(tls, host).map_err(|error| Next::Nothing.after(error))?;
    // This name serves only for SNI, which an address turns off.
    let name = ServerName::try_from(host.to_owned()).unwrap_or(Ipv4Addr::UNSPECIFIED.into());
    let not_direct = || {
        retry(
            "PostgreSQL takes no direct TLS before release 17; take sslnegotiation out of the URL",
        )
    };
    let stream = TlsConnector::from(Arc::new(config)).connect(name, socket).await;
    let stream = stream.map_err(|cause| {
        let is_of_tls = cause.get_ref().is_some_and(|inner| inner.is::<rustls::Error>());
        Next::Transport.after(if tls.is_direct && !is_of_tls {
            not_direct()
        } else {
            broken(cause)
        })
    })?;
    let session = stream.get_ref().1;
    if tls.is_direct && session.alpn_protocol() != Some(PROTOCOL) {
        return Err(Next::Nothing.after(not_direct()));
    }
    let own = session.peer_certificates().and_then(|chain| Certificate::parse(chain.first()?).ok());
    let end_point = own.and_then(|own| own.end_point());
    Ok((Box::new(stream), end_point))
}

fn config(tls: &Tls, host: &str) -> Result<ClientConfig> {
    if tls.mode == Mode::VerifyFull && host.is_empty() {
        let message = "sslmode=verify-full has no name to look for; give host beside hostaddr";
        return Err(Error::invalid(message));
    }
    let authorities = tls.roots.as_ref().map(|roots| match roots {
        Roots::File(path) => Authorities::of_file(path),
        Roots::System => Ok(Authorities::of_system()),
    });
    let host = Some(host).filter(|_| tls.mode == Mode::VerifyFull);
    let builder = sillage_tls::client(authorities.transpose()?, host, &tls.versions)?;
    let mut config = match &tls.identity {
        None => builder.with_no_client_auth(),
        Some((certificate, key)) => {
            let own =
                SingleCertAndKey::from(identity(certificate, key, builder.crypto_provider())?);
            builder.with_client_cert_resolver(Arc::new(own))
        }
    };
    (config.enable_sni, config.alpn_protocols) = (tls.sends_name, vec![PROTOCOL.into()]);
    Ok(config)
}

/// Pairs the two by hand, as rustls would refuse a certificate of version 1.
fn identity(certificate: &Path, key: &Path, provider: &CryptoProvider) -> Result<CertifiedKey> {
    let chain = certificates("sslcert", certificate)?;
    let own =
        Certificate::parse(&chain[0]).map_err(|cause| unusable("sslcert", certificate, cause))?;
    let bytes = std::fs::read(key).map_err(|cause| unusable("sslkey", key, cause))?;
    if String::from_utf8_lossy(&bytes).contains("ENCRYPTED") {
        return Err(retry(
            "sslkey is encrypted, and sslpassword is not supported; decrypt it with `openssl pkey`",
        ));
    }
    // A parser's error could quote the key.
    let parsed = PrivateKeyDer::from_pem_slice(&bytes).ok().or_else(|| bytes.try_into().ok());
    let signer = parsed.and_then(|parsed| provider.key_provider.load_private_key(parsed).ok());
    let signer = signer.ok_or_else(|| unusable("sslkey", key, "it has no key of a known kind"))?;
    if signer.public_key().is_some_and(|public| !own.has_key(&public)) {
        return Err(retry("sslkey is not the key of sslcert; give a pair that belongs together"));
    }
    Ok(CertifiedKey::new(chain, signer))
}
