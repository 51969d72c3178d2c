//! Starts TLS on a socket, and trusts the server as far as the URL's `sslmode` says.

use std::{path::Path, sync::Arc};

use rustls::pki_types::ServerName;
use sillage_proto::Result;
use sillage_tls::{Authorities, distrusted};
use tokio_rustls::TlsConnector;

use super::{error::unreachable, packets::Socket};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Mode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl Mode {
    pub fn named(name: &str) -> Option<Mode> {
        Some(match name {
            "disable" => Mode::Disable,
            "prefer" => Mode::Prefer,
            "require" => Mode::Require,
            "verify-ca" => Mode::VerifyCa,
            "verify-full" => Mode::VerifyFull,
            _ => return None,
        })
    }
}

pub async fn start(
    socket: Box<dyn Socket>,
    host: &str,
    mode: Mode,
    root: Option<&Path>,
) -> Result<Box<dyn Socket>> {
    let listed = root.map(Authorities::of_file).transpose()?;
    let authorities = listed.or_else(|| (mode >= Mode::VerifyCa).then(Authorities::of_system));
    let named = Some(host).filter(|_| mode == Mode::VerifyFull);
    let config = sillage_tls::client(authorities, named, rustls::DEFAULT_VERSIONS)?;
    let name = ServerName::try_from(host.to_owned()).map_err(unreachable)?;
    let stream = TlsConnector::from(Arc::new(config.with_no_client_auth())).connect(name, socket);
    let failed = |cause| distrusted("MySQL", &cause).unwrap_or_else(|| unreachable(cause));
    Ok(Box::new(stream.await.map_err(failed)?))
}
