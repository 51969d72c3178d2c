//! Decides whether a server's certificate is trusted.
//!
//! webpki decides wherever the web's rules apply. The databases' own clients also take what those
//! rules forbid, and their manuals make such certificates: version 1, a root that serves as the server's
//! own, a host in the common name. For these the chain is walked here, under a stricter rule: a
//! certificate with any condition that is not checked, such as a name constraint, is refused.
//!
//! In every mode, the server must prove that it has the key of the certificate that it shows.

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::WebPkiSupportedAlgorithms,
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use sillage_proto::excerpt;

use super::certificate::{Algorithms, Certificate, Naming};

/// The most authorities in a chain.
const DEPTH: usize = 8;

#[derive(Debug)]
pub enum Authorities {
    Listed(Vec<CertificateDer<'static>>),
    /// The public ones that are compiled in.
    Bundled,
}

#[derive(Debug)]
pub struct Verifier {
    /// With none, any certificate is taken.
    pub authorities: Option<Authorities>,
    /// What the certificate must name, if anything.
    pub host: Option<String>,
    pub algorithms: WebPkiSupportedAlgorithms,
}

/// A verdict, as the user reads it after the server's name.
fn distrust(cause: impl std::fmt::Display, fix: &str) -> Error {
    Error::General(format!("certificate {cause}; {fix}"))
}

fn unknown_issuer(own: &Certificate) -> Error {
    let cause = format!("is signed by {}, which is not trusted", excerpt(&own.issuer()));
    distrust(cause, "give that authority's certificate in sslrootcert")
}

fn read<'a>(der: &'a CertificateDer) -> Result<Certificate<'a>, Error> {
    let unread = |cause| distrust(format!("does not read ({cause})"), "give the server another");
    Certificate::parse(der).map_err(unread)
}

fn readable<'a>(list: &'a [CertificateDer]) -> Vec<Certificate<'a>> {
    list.iter().filter_map(|der| Certificate::parse(der).ok()).collect()
}

/// All that a certificate is judged by.
struct Evidence<'a> {
    roots: Vec<Certificate<'a>>,
    has_bundled_roots: bool,
    intermediates: &'a [CertificateDer<'a>],
    now: UnixTime,
    algorithms: Algorithms,
}

impl Evidence<'_> {
    fn by_web_rules(&self, own: &Certificate) -> Result<(), Error> {
        let mut store = RootCertStore::empty();
        if self.has_bundled_roots {
            store.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
        }
        // webpki looks at neither the dates nor the rights of a root.
        let fit =
            |root: &&Certificate| root.untimely(self.now).is_none() && root.is_authority(0, true);
        store.add_parsable_certificates(self.roots.iter().filter(fit).map(|root| root.der.into()));
        let der = own.der.into();
        let verdict = ParsedCertificate::try_from(&der).and_then(|parsed| {
            let Evidence { intermediates, now, algorithms, .. } = *self;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &store,
                intermediates,
                now,
                algorithms,
            )
        });
        verdict.map_err(|error| match error {
            // The walk can tell which authority is missing or unfit.
            Error::InvalidCertificate(
                CertificateError::UnknownIssuer | CertificateError::BadSignature,
            ) => self.by_walking(own).err().unwrap_or_else(|| unknown_issuer(own)),
            other => distrust(format!("is refused ({other})"), "give the server another"),
        })
    }

    fn by_walking(&self, own: &Certificate) -> Result<(), Error> {
        let intermediates = readable(self.intermediates);
        let mut last = own;
        for below in 0..DEPTH {
            let trusted = self.roots.iter().map(|root| (root, true));
            // A root that only the server shows leads nowhere.
            let shown = intermediates.iter().filter(|other| !other.is_self_issued());
            let (mut found, mut objection) = (None, unknown_issuer(last));
            for (issuer, is_trusted) in trusted.chain(shown.map(|other| (other, false))) {
                if !last.is_signed_by(issuer, self.algorithms) {
                    continue;
                }
                let Some(fault) = self.fault_of_issuer(issuer, below, is_trusted) else {
                    found = Some((issuer, is_trusted));
                    break;
                };
                let cause = format!("depends on {}, which {fault}", excerpt(&issuer.subject()));
                objection = distrust(cause, "give the server another, or mend that authority");
            }
            match found.ok_or(objection)? {
                (_, true) => return Ok(()),
                (issuer, false) => last = issuer,
            }
        }
        Err(distrust("has too long a chain", "give the server another"))
    }

    fn fault_of_issuer(
        &self,
        issuer: &Certificate,
        below: usize,
        is_trusted: bool,
    ) -> Option<String> {
        if !issuer.is_authority(below, is_trusted) {
            Some("may not sign it".into())
        } else if !issuer.serves_unconditionally() {
            Some("has constraints that need a version 3 certificate with a subjectAltName".into())
        } else {
            issuer.untimely(self.now)
        }
    }
}

impl Verifier {
    fn naming(&self, own: &Certificate) -> Result<Option<Naming>, Error> {
        let Some(host) = &self.host else { return Ok(None) };
        own.naming(host).map(Some).map_err(|names| {
            let cause =
                format!("is for {}, and not for {}", excerpt(&names.join(", ")), excerpt(host));
            distrust(cause, "give one of its names as the host")
        })
    }

    /// Checks a signature of the handshake, by the first `choices` algorithms of its scheme.
    fn proof(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
        choices: usize,
    ) -> Result<HandshakeSignatureValid, Error> {
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let algorithms = Vec::from_iter(schemes.flat_map(|(_, all)| *all).take(choices).copied());
        if read(own)?.verifies(message, signed.signature(), &algorithms) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        let fix = "give the server a key of RSA with 2048 bits or more, P-256, P-384 or Ed25519";
        Err(distrust("has a key that does not verify the handshake", fix))
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (roots, has_bundled_roots) = match &self.authorities {
            None => return Ok(ServerCertVerified::assertion()),
            Some(Authorities::Listed(roots)) => (readable(roots), false),
            Some(Authorities::Bundled) => (Vec::new(), true),
        };
        let algorithms = self.algorithms.all;
        let evidence = Evidence { roots, has_bundled_roots, intermediates, now, algorithms };
        let own = read(own)?;
        if let Some(fault) = own.untimely(now) {
            return Err(distrust(fault, "renew it, or set this node's clock right"));
        }
        let is_root = own.is_self_issued() && evidence.roots.iter().any(|root| root.der == own.der);
        // webpki holds only alternative names to an authority's name constraints.
        let is_in_common_name = self.naming(&own)? == Some(Naming::CommonName);
        if own.is_web_leaf() && !is_root && !is_in_common_name {
            evidence.by_web_rules(&own)?;
        } else if !own.serves_unconditionally() {
            let cause = "is not for servers, or has conditions that cannot be checked";
            return Err(distrust(cause, "give the server another"));
        } else if !is_root {
            evidence.by_walking(&own)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.proof(message, own, signed, usize::MAX)
    }

    /// In TLS 1.3 a scheme fixes the curve too, and PKCS #1 signs no handshake.
    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        use SignatureScheme::*;
        let is_old =
            matches!(signed.scheme, RSA_PKCS1_SHA256 | RSA_PKCS1_SHA384 | RSA_PKCS1_SHA512);
        self.proof(message, own, signed, if is_old { 0 } else { 1 })
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
