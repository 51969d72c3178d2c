//! `sillage certs`: makes a CA, and certificates for a small cluster and its callers. The CA is
//! created once and never replaced, so running the command again renews a certificate without
//! breaking anyone's trust.

use std::{
    collections::BTreeSet,
    fs,
    io::Write,
    net::IpAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use jiff::{Span, Timestamp, tz::Offset};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth},
    IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use sillage_proto::{excerpt, name::shell_word};
use x509_cert::{
    Certificate, TbsCertificate,
    der::Decode,
    ext::pkix::{SubjectAltName, name::GeneralName},
};

use crate::{output, serve::PEER_NAME};

const CA_DAYS: i64 = 20 * 365;

#[derive(clap::Args)]
pub struct Args {
    /// The folder for ca.crt, ca.key, and the nodes' tls.crt and tls.key
    folder: PathBuf,
    /// The names and addresses by which callers reach the nodes, beside localhost [default: those of the
    /// tls.crt that is there]
    #[arg(long, value_name = "HOST,...", value_delimiter = ',')]
    host: Vec<String>,
    /// Make NAME.crt and NAME.key for a caller instead, for nodes with --tls-client-ca
    #[arg(long, value_name = "NAME", conflicts_with = "host")]
    client: Option<String>,
    /// How long the certificate is valid
    #[arg(long, default_value_t = 730, value_parser = clap::value_parser!(i64).range(1..=CA_DAYS))]
    days: i64,
}

fn params(name: &str, hosts: Vec<String>, days: i64) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    let day = |days| -> Result<_> {
        let date =
            Offset::UTC.to_datetime(Timestamp::now()).date().checked_add(Span::new().days(days))?;
        Ok(rcgen::date_time_ymd(date.year().into(), date.month() as u8, date.day() as u8))
    };
    // Valid from yesterday, in case a peer's clock is a little slow.
    (params.not_before, params.not_after) = (day(-1)?, day(days + 1)?);
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(params)
}

/// Replaces a file atomically, as a running node may be reading it. A key is readable only by its
/// owner.
fn save(path: &Path, text: &str) -> Result<()> {
    let mode = if path.extension().is_some_and(|kind| kind == "key") { 0o600 } else { 0o644 };
    let write = || -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(mode))?;
        file.write_all(text.as_bytes())?;
        Ok(file.persist(path)?.sync_all()?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

fn parse(path: &Path) -> Result<TbsCertificate> {
    let parse = || {
        anyhow::Ok(Certificate::from_der(&CertificateDer::from_pem_file(path)?)?.tbs_certificate)
    };
    parse().with_context(|| format!("cannot read {}; move it away", path.display()))
}

/// The DNS names and IP addresses in the certificate at `path`, or none if there is no such file.
fn hosts_of(path: &Path) -> Result<Vec<String>> {
    let names = path.exists().then(|| parse(path)).transpose()?;
    let names = names.and_then(|cert| cert.get::<SubjectAltName>().ok()?);
    let text = |name| match name {
        GeneralName::DnsName(name) => Some(name.to_string()),
        GeneralName::IpAddress(address) => {
            let bytes = address.as_bytes();
            let (four, sixteen) = (<[u8; 4]>::try_from(bytes), <[u8; 16]>::try_from(bytes));
            four.map(IpAddr::from).or(sixteen.map(IpAddr::from)).ok().map(|ip| ip.to_string())
        }
        _ => None,
    };
    Ok(names.into_iter().flat_map(|(_, names)| names.0).filter_map(text).collect())
}

/// Loads the CA in `folder`, or creates it. Fails for a CA that this command did not make.
fn authority(folder: &Path) -> Result<Issuer<'static, KeyPair>> {
    let (cert_path, key_path) = (folder.join("ca.crt"), folder.join("ca.key"));
    let is_new = !cert_path.exists() && !key_path.exists();
    let shown = key_path.display();
    let unread = || format!("cannot read {shown}; put the CA's key there, or name an empty folder");
    let key = match is_new {
        true => KeyPair::generate()?,
        false => KeyPair::from_pem(&fs::read_to_string(&key_path).with_context(unread)?)?,
    };
    // The name is derived from the key, so two CAs differ in name and it need not be read back.
    let mark = key.public_key_raw().iter().rev().take(6).map(|byte| format!("{byte:02x}"));
    let name = format!("Sillage CA {}", String::from_iter(mark));
    let mut ca = params(&name, Vec::new(), CA_DAYS)?;
    ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    ca.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    if is_new {
        save(&key_path, &key.serialize_pem())?;
    }
    if !cert_path.exists() {
        save(&cert_path, &ca.self_signed(&key)?.pem())?;
    }
    ensure!(
        parse(&cert_path)?.subject.to_string() == format!("CN={name}"),
        "{} was not made by this command with that ca.key; sign with that CA's own tools, or name an empty folder",
        cert_path.display()
    );
    Ok(Issuer::new(ca, key))
}

pub fn run(Args { folder, host, client, days }: Args) -> Result<()> {
    let (stem, mut params) = match &client {
        Some(name) => {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
            let is_reserved = ["ca", "tls"].contains(&&*name.to_lowercase());
            ensure!(
                !name.is_empty() && name.chars().all(is_plain) && !is_reserved,
                "{} cannot be the name; use letters, digits, - and _, and neither ca nor tls",
                excerpt(name)
            );
            (&**name, params(name, Vec::new(), days)?)
        }
        None => {
            let host = if host.is_empty() { hosts_of(&folder.join("tls.crt"))? } else { host };
            let given = host.iter().map(|host| host.trim().trim_matches(['[', ']']));
            let hosts =
                BTreeSet::from_iter(given.chain(["localhost", "127.0.0.1", "::1", PEER_NAME]));
            for host in &hosts {
                let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.*".contains(c);
                ensure!(
                    host.parse::<IpAddr>().is_ok()
                        || (!host.is_empty() && host.chars().all(is_plain)),
                    "{} is no host; give a name or an address, with no port",
                    excerpt(host)
                );
            }
            output::note(format_args!("For {}", Vec::from_iter(hosts.iter().copied()).join(", ")));
            ("tls", params("Sillage node", hosts.into_iter().map(String::from).collect(), days)?)
        }
    };
    params.extended_key_usages =
        if client.is_some() { vec![ClientAuth] } else { vec![ServerAuth, ClientAuth] };
    (params.is_ca, params.use_authority_key_identifier_extension) = (IsCa::ExplicitNoCa, true);
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let key = KeyPair::generate()?;
    let cert = params.signed_by(&key, &authority(&folder)?)?;
    let paths = [format!("{stem}.crt"), format!("{stem}.key"), "ca.crt".into()]
        .map(|name| folder.join(name));
    save(&paths[1], &key.serialize_pem()).and_then(|()| save(&paths[0], &cert.pem()))?;
    let [cert, key, ca] = paths.map(|path| shell_word(&path.to_string_lossy()).into_owned());
    let who = if client.is_some() { "the caller" } else { "each node" };
    output::note(format_args!(
        "Valid for {days} days. Give {who}:\n  --tls-cert {cert} --tls-key {key} --tls-ca {ca}\n\
         Every caller needs ca.crt. Keep ca.key to yourself: it is needed only to make certificates."
    ));
    Ok(())
}
