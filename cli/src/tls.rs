//! The global TLS options. A command that calls a cluster uses the files to verify nodes and to
//! identify itself, and `serve` uses them as the node's own.

use std::path::PathBuf;

use anyhow::{Result, bail};
use sillage_client::Builder;

#[derive(clap::Args)]
pub struct Tls {
    /// Use TLS, and trust the CAs in this PEM file. For `serve`, those of the other nodes
    #[arg(long, global = true, env = "SILLAGE_TLS_CA", value_name = "FILE")]
    tls_ca: Option<String>,
    /// A certificate to show, with its chain. For `serve`, it turns TLS on for all ports
    #[arg(long, global = true, env = "SILLAGE_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<String>,
    /// That certificate's key
    #[arg(long, global = true, env = "SILLAGE_TLS_KEY", value_name = "FILE")]
    tls_key: Option<String>,
}

/// The path in an option. An empty value counts as absent.
fn path(text: &Option<String>) -> Option<PathBuf> {
    text.as_ref().filter(|text| !text.is_empty()).map(PathBuf::from)
}

impl Tls {
    pub fn ca(&self) -> Option<PathBuf> {
        path(&self.tls_ca)
    }

    /// The certificate and its key. Fails if only one of them is given.
    pub fn identity(&self) -> Result<Option<(PathBuf, PathBuf)>> {
        match (path(&self.tls_cert), path(&self.tls_key)) {
            (cert, key) if cert.is_some() == key.is_some() => Ok(cert.zip(key)),
            _ => bail!("--tls-cert and --tls-key go together; give both, or neither"),
        }
    }

    /// Adds the TLS files to a client's settings.
    pub fn apply(&self, builder: Builder) -> Result<Builder> {
        let builder = self.ca().into_iter().fold(builder, Builder::tls_ca);
        let Some((cert, key)) = self.identity()? else { return Ok(builder) };
        Ok(builder.tls_identity(cert, key))
    }
}
