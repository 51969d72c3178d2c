//! What one X.509 certificate says, of any version. An extension that does not read never counts as
//! absent.

use std::net::IpAddr;

use ring::digest;
use rustls::pki_types::{SignatureVerificationAlgorithm, UnixTime};
use x509_cert::{
    TbsCertificate, Version,
    der::{
        self, Any, Decode, Encode,
        oid::{
            AssociatedOid,
            db::{rfc4519::CN, rfc5280::ID_KP_SERVER_AUTH, rfc5912::*},
        },
    },
    ext::pkix::{
        BasicConstraints, CertificatePolicies, ExtendedKeyUsage, KeyUsage, NameConstraints,
        SubjectAltName, name::GeneralName,
    },
    spki::AlgorithmIdentifierOwned,
};

pub type Algorithms = &'static [&'static dyn SignatureVerificationAlgorithm];

pub struct Certificate<'a> {
    pub der: &'a [u8],
    parsed: x509_cert::Certificate,
}

/// Where a certificate names a host.
#[derive(PartialEq)]
pub enum Naming {
    AlternativeName,
    CommonName,
}

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a [u8]) -> der::Result<Certificate<'a>> {
        Ok(Certificate { der, parsed: x509_cert::Certificate::from_der(der)? })
    }

    fn body(&self) -> &TbsCertificate {
        &self.parsed.tbs_certificate
    }

    /// Whether the extension is absent, or else passes `test`.
    fn allows<T>(&self, test: impl FnOnce(T) -> bool) -> bool
    where
        T: for<'b> Decode<'b> + AssociatedOid,
    {
        self.body().get::<T>().is_ok_and(|found| found.is_none_or(|(_, value)| test(value)))
    }

    pub fn subject(&self) -> String {
        self.body().subject.to_string()
    }

    pub fn issuer(&self) -> String {
        self.body().issuer.to_string()
    }

    pub fn is_self_issued(&self) -> bool {
        self.body().subject == self.body().issuer
    }

    /// Whether it is of the form that the web's rules ask of a server's certificate.
    pub fn is_web_leaf(&self) -> bool {
        self.body().version == Version::V3 && self.allows(|own: BasicConstraints| !own.ca)
    }

    /// Why it is out of date, if it is.
    pub fn untimely(&self, now: UnixTime) -> Option<String> {
        let (from, to) = (self.body().validity.not_before, self.body().validity.not_after);
        if now.as_secs() < from.to_unix_duration().as_secs() {
            return Some(format!("is not valid before {from}"));
        }
        (now.as_secs() > to.to_unix_duration().as_secs()).then(|| format!("expired at {to}"))
    }

    /// Whether it may sign a chain that has `below` more authorities under it. Version 1 cannot say,
    /// so only a trusted root is taken at its word.
    pub fn is_authority(&self, below: usize, is_trusted: bool) -> bool {
        let is_marked = match self.body().get::<BasicConstraints>() {
            Ok(Some((_, own))) => {
                own.ca && own.path_len_constraint.is_none_or(|most| below <= usize::from(most))
            }
            Ok(None) => is_trusted && self.body().version == Version::V1 && self.is_self_issued(),
            Err(_) => false,
        };
        is_marked && self.allows(|usage: KeyUsage| usage.key_cert_sign())
    }

    /// Whether it is for servers, with no condition that is not checked here.
    pub fn serves_unconditionally(&self) -> bool {
        let known = [
            BasicConstraints::OID,
            KeyUsage::OID,
            ExtendedKeyUsage::OID,
            SubjectAltName::OID,
            CertificatePolicies::OID,
        ];
        let mut extensions = self.body().extensions.iter().flatten();
        self.allows(|usage: ExtendedKeyUsage| usage.0.contains(&ID_KP_SERVER_AUTH))
            && self.allows(|_: NameConstraints| false)
            && extensions.all(|own| !own.critical || known.contains(&own.extn_id))
    }

    /// Whether `public` is its SubjectPublicKeyInfo.
    pub fn has_key(&self, public: &[u8]) -> bool {
        self.body().subject_public_key_info.to_der().is_ok_and(|own| own == public)
    }

    /// Whether its key made `signature`, by one of `algorithms`.
    pub fn verifies(
        &self,
        message: &[u8],
        signature: &[u8],
        algorithms: &[&dyn SignatureVerificationAlgorithm],
    ) -> bool {
        let key = &self.body().subject_public_key_info;
        let Some(bits) = key.subject_public_key.as_bytes() else { return false };
        (algorithms.iter())
            .filter(|algorithm| is(&key.algorithm, &algorithm.public_key_alg_id()))
            .any(|algorithm| algorithm.verify_signature(bits, message, signature).is_ok())
    }

    pub fn is_signed_by(&self, issuer: &Certificate, algorithms: Algorithms) -> bool {
        if self.body().issuer != issuer.body().subject {
            return false;
        }
        let named =
            algorithms.iter().filter(|own| is(&self.body().signature, &own.signature_alg_id()));
        let signed = self.body().to_der().ok().zip(self.parsed.signature.as_bytes());
        signed.is_some_and(|(body, signature)| {
            issuer.verifies(&body, signature, &Vec::from_iter(named.copied()))
        })
    }

    /// Looks for `host` by libpq's rule: the common name counts unless there is an alternative name
    /// of the host's kind. The error has the names that were tried.
    pub fn naming(&self, host: &str) -> Result<Naming, Vec<String>> {
        let address = host.parse::<IpAddr>().ok();
        let alternatives = self.body().get::<SubjectAltName>().map_err(|_| Vec::new())?;
        let (mut tried, mut has_own_kind) = (Vec::new(), false);
        for name in alternatives.into_iter().flat_map(|(_, names)| names.0) {
            let (text, fits) = match &name {
                GeneralName::DnsName(name) => {
                    has_own_kind |= address.is_none();
                    (name.to_string(), matches(name.as_str(), host))
                }
                GeneralName::IpAddress(octets) => {
                    has_own_kind |= address.is_some();
                    let Some(own) = ip_address(octets.as_bytes()) else { continue };
                    (own.to_string(), address == Some(own))
                }
                _ => continue,
            };
            if fits {
                return Ok(Naming::AlternativeName);
            }
            tried.push(text);
        }
        let mut attributes = self.body().subject.0.iter().flat_map(|part| part.0.iter());
        if let Some(common) = attributes.find(|own| own.oid == CN).filter(|_| !has_own_kind) {
            let name = String::from_utf8_lossy(common.value.value());
            if matches(&name, host) {
                return Ok(Naming::CommonName);
            }
            tried.push(name.into());
        }
        Err(tried)
    }

    /// Its `tls-server-end-point` of RFC 5929, if its signature has a hash that gives one.
    pub fn end_point(&self) -> Option<Vec<u8>> {
        let algorithm = match self.parsed.signature_algorithm.oid {
            MD_5_WITH_RSA_ENCRYPTION
            | SHA_1_WITH_RSA_ENCRYPTION
            | SHA_256_WITH_RSA_ENCRYPTION
            | ECDSA_WITH_SHA_256 => &digest::SHA256,
            SHA_384_WITH_RSA_ENCRYPTION | ECDSA_WITH_SHA_384 => &digest::SHA384,
            SHA_512_WITH_RSA_ENCRYPTION | ECDSA_WITH_SHA_512 => &digest::SHA512,
            _ => return None,
        };
        Some(digest::digest(algorithm, self.der).as_ref().into())
    }
}

/// rustls gives an algorithm as the contents of its identifier.
fn is(identifier: &AlgorithmIdentifierOwned, contents: &[u8]) -> bool {
    Any::encode_from(identifier).is_ok_and(|own| own.value() == contents)
}

fn ip_address(octets: &[u8]) -> Option<IpAddr> {
    let short = <[u8; 4]>::try_from(octets).map(IpAddr::from);
    short.or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from)).ok()
}

/// A leading `*` stands for exactly one label.
fn matches(pattern: &str, host: &str) -> bool {
    match (pattern.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((label, rest))) if !label.is_empty() && !domain.is_empty() => {
            domain.eq_ignore_ascii_case(rest)
        }
        _ => pattern.eq_ignore_ascii_case(host),
    }
}
