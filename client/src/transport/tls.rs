//! The TLS files with which a client verifies nodes and identifies itself. They are read only when
//! the client is built.

use std::path::{Path, PathBuf};

use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use crate::{Error, Result};

#[derive(Clone, Debug, Default)]
pub(crate) struct TlsFiles {
    /// The CAs to trust. With `None`, the system's roots are trusted.
    pub ca: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl TlsFiles {
    pub fn is_set(&self) -> bool {
        self.ca.is_some() || self.identity.is_some()
    }

    pub fn config(&self, host: &str) -> Result<ClientTlsConfig> {
        let config = ClientTlsConfig::new().domain_name(host.trim_matches(['[', ']']));
        let config = match &self.ca {
            Some(ca) => config.ca_certificate(Certificate::from_pem(pem(ca, "CERTIFICATE")?)),
            None => config.with_native_roots(),
        };
        Ok(match &self.identity {
            Some((cert, key)) => config
                .identity(Identity::from_pem(pem(cert, "CERTIFICATE")?, pem(key, "PRIVATE KEY")?)),
            None => config,
        })
    }
}

/// Reads a PEM file, and checks that it has a section with this label.
fn pem(path: &Path, label: &str) -> Result<String> {
    let refused = |cause: &dyn std::fmt::Display| {
        let (path, what) = (path.display(), label.to_lowercase());
        Error::invalid(format!("cannot use {path}: {cause}; name a PEM file with a {what}"))
    };
    let text = std::fs::read_to_string(path).map_err(|error| refused(&error))?;
    if !text.contains(&format!("{label}-----")) {
        return Err(refused(&"it holds something else"));
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
