//! Reads a URL into libpq's connection parameters. Each option is taken out as it is understood, and
//! any that is left is refused, so none is ignored by oversight. Nothing here touches a file or the
//! network, and nothing comes from the environment.

use std::{
    collections::BTreeMap,
    fmt,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use sillage_connector::{Address, join};
use sillage_proto::{Error, Result, excerpt};

/// Options that change nothing here: GSSAPI is never used, servers no longer compress, and only an
/// encrypted key, which is refused, needs a password.
const WITHOUT_EFFECT: [&str; 5] =
    ["krbsrvname", "gsslib", "gssdelegation", "sslcompression", "sslpassword"];
const AUTHENTICATIONS: [&str; 7] =
    ["none", "password", "md5", "scram-sha-256", "gss", "sspi", "oauth"];

/// The connection parameters in a URL.
#[derive(Clone)]
pub struct Server {
    /// "postgres" by default.
    pub user: String,
    /// The user's name by default.
    pub database: String,
    /// Empty if there is none.
    pub(super) password: String,
    /// At least one.
    pub(super) hosts: Vec<Host>,
    pub(super) shuffles_hosts: bool,
    pub(super) wanted: Wanted,
    pub(super) application: String,
    /// Switches for the server's process.
    pub(super) options: String,
    /// For each address.
    pub(super) connect_timeout: Option<Duration>,
    pub(super) probes: Probes,
    pub(super) tls: Tls,
    pub(super) binding: Binding,
    /// What `require_auth` lets the server ask for.
    pub(super) authentications: Vec<&'static str>,
}

#[derive(Clone)]
pub struct Host {
    /// What a certificate must name. Empty if the URL has only `hostaddr`.
    pub name: String,
    pub port: u16,
    /// With none, the name is looked up.
    pub place: Option<Place>,
}

#[derive(Clone)]
pub enum Place {
    Tcp(SocketAddr),
    /// A path, or an abstract name after an `@`.
    Unix(String),
}

/// `target_session_attrs`.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

/// `channel_binding`.
#[derive(Clone, Copy, PartialEq)]
pub enum Binding {
    Disable,
    Prefer,
    Require,
}

/// How TCP finds that the peer is dead. Zero leaves a value to the system.
#[derive(Clone)]
pub struct Probes {
    pub keeps_alive: bool,
    pub idle: Duration,
    pub interval: Duration,
    pub count: u32,
    pub user_timeout: Duration,
}

/// `sslmode`, from the weakest to the strictest.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone, PartialEq)]
pub enum Roots {
    System,
    File(PathBuf),
}

#[derive(Clone)]
pub struct Tls {
    pub mode: Mode,
    /// With none, any certificate is taken. Always present from [`Mode::VerifyCa`] on.
    pub roots: Option<Roots>,
    /// The files of the client's certificate and key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub sends_name: bool,
    /// Whether TLS starts with no request for it.
    pub is_direct: bool,
    pub versions: Vec<&'static rustls::SupportedProtocolVersion>,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Place::Tcp(address) => address.fmt(f),
            Place::Unix(path) => path.fmt(f),
        }
    }
}

impl Server {
    /// Reads a `postgres://` URL.
    pub fn new(address: &Address) -> Result<Server> {
        use Wanted::*;
        let mut given = Given::new(address)?;
        let user = given.text("user").unwrap_or("postgres".into());
        let fallback = given.text("fallback_application_name");
        let wanted = [
            ("any", Any),
            ("read-write", ReadWrite),
            ("read-only", ReadOnly),
            ("primary", Primary),
            ("standby", Standby),
            ("prefer-standby", PreferStandby),
        ];
        let bindings = [
            ("disable", Binding::Disable),
            ("prefer", Binding::Prefer),
            ("require", Binding::Require),
        ];
        let balances = [("disable", false), ("random", true)];
        let timeout = given.number("connect_timeout")?.filter(|&seconds| seconds > 0);
        let server = Server {
            database: given.text("dbname").unwrap_or(user.clone()),
            user,
            password: address.password().unwrap_or_default().into(),
            hosts: hosts(&mut given)?,
            shuffles_hosts: given.choice("load_balance_hosts", &balances)?.unwrap_or(false),
            wanted: given.choice("target_session_attrs", &wanted)?.unwrap_or(Any),
            application: given.text("application_name").or(fallback).unwrap_or("sillage".into()),
            options: given.text("options").unwrap_or_default(),
            connect_timeout: timeout.map(|seconds| Duration::from_secs(seconds.into())),
            probes: probes(&mut given)?,
            tls: tls(&mut given)?,
            binding: given.choice("channel_binding", &bindings)?.unwrap_or(Binding::Prefer),
            authentications: authentications(&mut given)?,
        };
        given.finish().map(|()| server)
    }
}

/// The options that have not been understood yet.
struct Given(BTreeMap<String, String>);

fn bad_value(name: &str, value: &str, right: impl fmt::Display) -> Error {
    Error::invalid(format!("the URL's option {name} cannot be {}; give {right}", excerpt(value)))
}

impl Given {
    /// The parts of a URL are options too, which its query overrides.
    fn new(address: &Address) -> Result<Given> {
        let (hosts, path) = (address.hosts(), address.path());
        let parts = [
            ("host", join(&hosts, ",", |(host, _)| host.clone())),
            ("port", join(&hosts, ",", |(_, port)| port.clone())),
            ("user", address.user().unwrap_or_default()),
            ("dbname", path.strip_prefix('/').unwrap_or_default().into()),
        ];
        let mut given = BTreeMap::from(parts.map(|(name, value)| (name.to_owned(), value)));
        given.extend(address.options().into_iter().map(|(name, value)| match (&*name, &*value) {
            // JDBC's spelling, which libpq takes too.
            ("ssl", "true") => ("sslmode".into(), "require".into()),
            _ => (name, value),
        }));
        let mut texts = given.values().map(String::as_str).chain(address.password());
        if texts.any(|text| text.contains('\0')) {
            return Err(Error::invalid("the URL or its password has a NUL; take it out"));
        }
        Ok(Given(given))
    }

    fn text(&mut self, name: &str) -> Option<String> {
        self.0.remove(name).filter(|value| !value.is_empty())
    }

    fn list(&mut self, name: &str) -> Vec<String> {
        self.text(name).map(|text| text.split(',').map(Into::into).collect()).unwrap_or_default()
    }

    fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(value) = self.0.remove(name) else { return Ok(None) };
        let found = choices.iter().find(|(word, _)| *word == value).map(|&(_, choice)| choice);
        let words = || join(choices, " or ", |(word, _)| word.to_string());
        found.map(Some).ok_or_else(|| bad_value(name, &value, words()))
    }

    /// A negative number counts as zero.
    fn number(&mut self, name: &str) -> Result<Option<u32>> {
        let Some(value) = self.0.remove(name) else { return Ok(None) };
        let number: i32 =
            value.trim().parse().map_err(|_| bad_value(name, &value, "a whole number"))?;
        Ok(Some(number.max(0).unsigned_abs()))
    }

    /// Takes the options that can only agree with what is done anyway, and refuses the rest.
    fn finish(mut self) -> Result<()> {
        self.choice("gssencmode", &[("disable", ()), ("prefer", ())])?;
        self.choice("min_protocol_version", &[("3.0", ())])?;
        self.choice("max_protocol_version", &[("3.0", ()), ("3.2", ()), ("latest", ())])?;
        if let Some(encoding) = self.text("client_encoding")
            && !["utf8", "unicode", "auto"]
                .contains(&&*encoding.to_lowercase().replace(['-', '_'], ""))
        {
            return Err(bad_value("client_encoding", &encoding, "UTF8"));
        }
        let Some(name) = self.0.keys().find(|name| !WITHOUT_EFFECT.contains(&name.as_str())) else {
            return Ok(());
        };
        let fix = match name.as_str() {
            "passfile" => "give the password with --password-file",
            "service" => "write the service's options in the URL",
            _ => "take it out",
        };
        Err(Error::invalid(format!("the URL's option {} is not supported; {fix}", excerpt(name))))
    }
}

fn hosts(given: &mut Given) -> Result<Vec<Host>> {
    let (names, addresses, ports) =
        (given.list("host"), given.list("hostaddr"), given.list("port"));
    let count = names.len().max(addresses.len()).max(1);
    let fits = |list: &[String]| list.is_empty() || list.len() == count;
    if !(fits(&names) && fits(&addresses) && (fits(&ports) || ports.len() == 1)) {
        return Err(Error::invalid(
            "the URL's host, hostaddr and port are lists of different lengths; give one for each host",
        ));
    }
    let host = |index: usize| {
        let item = |list: &[String]| list.get(index).cloned().unwrap_or_default();
        let (name, address) = (item(&names), item(&addresses));
        let port = match &*if ports.len() == 1 { ports[0].clone() } else { item(&ports) } {
            "" => 5432,
            text => (text.parse().ok().filter(|&port: &u16| port > 0))
                .ok_or_else(|| bad_value("port", text, "a number from 1 to 65535"))?,
        };
        let place = if !address.is_empty() {
            let ip = address.parse::<IpAddr>();
            let ip = ip.map_err(|_| bad_value("hostaddr", &address, "an IP address"))?;
            Some(Place::Tcp((ip, port).into()))
        } else if name.is_empty() {
            let message = "the URL lacks a host; write postgres://user@host:5432/name";
            return Err(Error::invalid(message));
        } else {
            name.starts_with(['/', '@']).then(|| Place::Unix(format!("{name}/.s.PGSQL.{port}")))
        };
        Ok(Host { name, port, place })
    };
    (0..count).map(host).collect()
}

/// By default a silent peer is given up after 12 seconds. A write just before that starts the count
/// again, so the longest wait is 24.
fn probes(given: &mut Given) -> Result<Probes> {
    let mut number = |name, default| given.number(name).map(|number| number.unwrap_or(default));
    let keeps_alive = number("keepalives", 1)? != 0;
    let idle = Duration::from_secs(number("keepalives_idle", 6)?.into());
    let interval = Duration::from_secs(number("keepalives_interval", 2)?.into());
    let count = number("keepalives_count", 3)?;
    // Linux lets this limit override the count of probes, so its default has to agree with them.
    let user_timeout = match given.number("tcp_user_timeout")? {
        Some(millis) => Duration::from_millis(millis.into()),
        None if idle.is_zero() || interval.is_zero() || count == 0 => Duration::ZERO,
        None => (idle + interval * count).min(Duration::from_millis(i32::MAX as u64)),
    };
    Ok(Probes { keeps_alive, idle, interval, count, user_timeout })
}

fn tls(given: &mut Given) -> Result<Tls> {
    use Mode::*;
    let modes = [
        ("disable", Disable),
        ("allow", Allow),
        ("prefer", Prefer),
        ("require", Require),
        ("verify-ca", VerifyCa),
        ("verify-full", VerifyFull),
    ];
    let roots =
        |path: String| if path == "system" { Roots::System } else { Roots::File(path.into()) };
    let roots = given.text("sslrootcert").map(roots);
    let (mode, roots) = match (given.choice("sslmode", &modes)?, roots) {
        (None | Some(VerifyFull), Some(Roots::System)) | (Some(VerifyFull), None) => {
            (VerifyFull, Some(Roots::System))
        }
        // A public authority signs for anyone, so its signature proves nothing without the name.
        (Some(_), Some(Roots::System)) => {
            return Err(Error::invalid(
                "the URL's sslmode is too weak for sslrootcert=system; give sslmode=verify-full",
            ));
        }
        (Some(VerifyCa), None) => {
            return Err(Error::invalid(
                "sslmode=verify-ca has no authority to trust; give its file in sslrootcert, or \
                 sslmode=verify-full for a public one",
            ));
        }
        (mode, roots) => (mode.unwrap_or(Prefer), roots),
    };
    let is_direct = given.choice("sslnegotiation", &[("postgres", false), ("direct", true)])?;
    let is_direct = is_direct.unwrap_or(false);
    if is_direct && mode < Require {
        return Err(Error::invalid(
            "the URL's sslmode is too weak for sslnegotiation=direct; give sslmode=require or stricter",
        ));
    }
    let offers = given.choice("sslcertmode", &[("disable", false), ("allow", true)])?;
    let certificate = given.text("sslcert").filter(|_| offers != Some(false));
    let identity = match (certificate, given.text("sslkey")) {
        (Some(certificate), Some(key)) => Some((certificate.into(), key.into())),
        (Some(_), None) => {
            return Err(Error::invalid(
                "the URL has sslcert and no sslkey; give the key's file too",
            ));
        }
        (None, _) => None,
    };
    let sends_name = given.number("sslsni")? != Some(0);
    Ok(Tls { mode, roots, identity, sends_name, is_direct, versions: versions(given)? })
}

fn versions(given: &mut Given) -> Result<Vec<&'static rustls::SupportedProtocolVersion>> {
    let names = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
    let oldest = given.choice("ssl_min_protocol_version", &names)?.unwrap_or(2);
    let newest = given.choice("ssl_max_protocol_version", &names[2..])?.unwrap_or(3);
    if oldest > newest {
        return Err(Error::invalid(
            "the URL's ssl_min_protocol_version is above its ssl_max_protocol_version; take one out",
        ));
    }
    let spoken = [(3, &rustls::version::TLS13), (2, &rustls::version::TLS12)].into_iter();
    let allowed = spoken.filter(|(minor, _)| (oldest..=newest).contains(minor));
    Ok(allowed.map(|(_, version)| version).collect())
}

/// `require_auth` lists the methods to allow, or, each after a `!`, those to forbid.
fn authentications(given: &mut Given) -> Result<Vec<&'static str>> {
    let list = given.list("require_auth");
    let forbids = list.first().is_none_or(|first| first.starts_with('!'));
    let mut named = Vec::new();
    for item in &list {
        let method = if forbids { item.strip_prefix('!') } else { Some(item.as_str()) };
        let right = "none, password, md5 or scram-sha-256, with a ! before all or before none";
        let method = method.filter(|method| AUTHENTICATIONS.contains(method));
        named.push(method.ok_or_else(|| bad_value("require_auth", item, right))?);
    }
    Ok(AUTHENTICATIONS.into_iter().filter(|method| named.contains(method) != forbids).collect())
}
