//! The URL of a job's remote database, with the password kept apart so that it is never printed.
//! Only [`Address::password`] returns the password, only [`Address::web_url`] the query of a webhook,
//! and nothing returns any other secret.
//!
//! A PostgreSQL URL is read as libpq reads it: it has any number of hosts, and a `+` is no space.

use std::fmt;

use percent_encoding::percent_decode_str;
use sillage_proto::{
    Error, Result, excerpt,
    v1::{Connection, connection::Password},
};
use url::{Position, Url, form_urlencoded};

use crate::retry;

/// The options of a URL that hold its password.
const PASSWORD_OPTIONS: [&str; 2] = ["password", "token"];
/// libpq's other options that hold a secret.
const SECRET_OPTIONS: [&str; 4] =
    ["sslpassword", "oauth_client_secret", "scram_client_key", "scram_server_key"];

/// A URL and its password. `Display` and `Debug` show only the URL.
#[derive(Clone)]
pub struct Address {
    url: Url,
    /// The hosts of a PostgreSQL URL, as written. `Url` cannot hold them, so it has a stand-in.
    hosts: Option<String>,
    password: Option<String>,
    /// The names of the other secrets that the URL had.
    withheld: Vec<String>,
    /// That of a web address. It is its receiver's, and can hold any secret under any name.
    query: Option<String>,
}

fn is_web(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// Splits a PostgreSQL URL into what comes before its hosts, the hosts, and the rest.
fn around_hosts(text: &str) -> Option<(&str, &str, &str)> {
    let (scheme, rest) = text.split_once("://")?;
    ["postgres", "postgresql"].iter().find(|own| scheme.eq_ignore_ascii_case(own))?;
    let (authority, after) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let hosts = authority.rsplit('@').next()?;
    Some((&text[..text.len() - after.len() - hosts.len()], hosts, after))
}

/// Reads `host`, `host:port` or `[address]:port`, of which either part can be empty.
fn host_and_port(text: &str) -> Option<(String, String)> {
    let (host, port) = match text.strip_prefix('[') {
        Some(rest) => rest.split_once("]:").or_else(|| Some((rest.strip_suffix(']')?, "")))?,
        None => text.split_once(':').unwrap_or((text, "")),
    };
    let is_sound = (port.is_empty() || port.parse::<u16>().is_ok())
        && !host.contains(|sign: char| sign.is_control() || sign.is_whitespace());
    is_sound.then(|| (decoded(host), port.into()))
}

/// The options of a URL, as written.
fn pairs(url: &Url) -> impl Iterator<Item = &str> {
    url.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty())
}

fn name_and_value(pair: &str, is_libpq: bool) -> (String, String) {
    match pair.split_once('=').filter(|_| is_libpq) {
        Some((name, value)) => (decoded(name), decoded(value)),
        None => form_urlencoded::parse(pair.as_bytes()).into_owned().next().unwrap_or_default(),
    }
}

impl Address {
    /// Parses a URL, and moves its password or token out of it.
    pub fn parse(text: &str) -> Result<Address> {
        // The error omits the text, which may have a password that could not be located.
        let malformed = |cause: &dyn fmt::Display| {
            Error::invalid(format!(
                "the URL does not read ({cause}); write it as postgres://user@host:5432/name, with %-escapes for signs in a password"
            ))
        };
        let (text, hosts) = match around_hosts(text.trim()) {
            Some((before, hosts, after)) => {
                (format!("{before}hosts{after}"), Some(hosts.to_owned()))
            }
            None => (text.trim().into(), None),
        };
        let mut url = Url::parse(&text).map_err(|error| malformed(&error))?;
        if let Some(hosts) = &hosts {
            if hosts.split(',').any(|host| host_and_port(host).is_none()) {
                return Err(malformed(&"it has an invalid host or port"));
            }
            // Either is likely the rest of a password that has a ? or an &.
            let is_stray =
                |pair: &str| !pair.contains('=') || (url.path().is_empty() && pair.contains('@'));
            if pairs(&url).any(is_stray) {
                return Err(malformed(&"it has an option that is not name=value"));
            }
        }
        let rest = [url.path(), url.fragment().unwrap_or_default()];
        if url.fragment().is_some()
            || (!matches!(url.scheme(), "sqlite" | "iceberg") && rest[0].contains('@'))
        {
            return Err(malformed(&"it has a # or an @ after its host"));
        }
        let mut password = url.password().map(decoded);
        if password.is_some() {
            url.set_password(None).map_err(|()| malformed(&"it has no host"))?;
        }
        let (mut plain, mut withheld) = (Vec::new(), Vec::new());
        if is_web(&url) {
            let query = url.query().map(Into::into);
            url.set_query(None);
            return Ok(Address { url, hosts, password, withheld, query });
        }
        for pair in pairs(&url) {
            match name_and_value(pair, hosts.is_some()) {
                (name, value) if PASSWORD_OPTIONS.contains(&&*name) => password = Some(value),
                (name, _) if SECRET_OPTIONS.contains(&&*name) => withheld.push(name),
                _ => plain.push(pair),
            }
        }
        let query = plain.join("&");
        url.set_query(Some(&*query).filter(|query| !query.is_empty()));
        Ok(Address { url, hosts, password, withheld, query: None })
    }

    /// Parses a job's connection, and reads the password from the file or the environment variable
    /// that it names. Call this on the node that will connect, for each attempt. A password that
    /// cannot be read is a retryable error, as its file may be in the middle of a rotation.
    pub fn resolve(connection: &Connection) -> Result<Address> {
        let mut address = Address::parse(&connection.url)?;
        let read = match &connection.password {
            None => return Ok(address),
            Some(_) if address.password.is_some() => {
                return Err(Error::invalid("the URL has a password too; take that out"));
            }
            Some(Password::PasswordFile(path)) => std::fs::read_to_string(path)
                .map_err(|error| format!("the file {}: {error}", excerpt(path))),
            Some(Password::PasswordEnv(name)) => {
                std::env::var(name).map_err(|_| format!("the variable {}", excerpt(name)))
            }
        };
        let missing = |what| {
            retry(format!(
                "the node that leads cannot read the password from {what}; give every node that"
            ))
        };
        let text = read.map_err(missing)?;
        let password = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        address.password = Some(password.to_owned());
        Ok(address)
    }

    /// The URL, with no secret. For PostgreSQL, see [`Address::hosts`] and [`Address::options`].
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// Whether it is an `http://` or `https://` URL.
    pub fn is_web(&self) -> bool {
        is_web(&self.url)
    }

    /// Such a URL with its query, to be requested and never shown.
    pub fn web_url(&self) -> Url {
        let mut url = self.url.clone();
        url.set_query(self.query.as_deref());
        url
    }

    /// The hosts of a PostgreSQL URL, each with its port. Either can be empty.
    pub fn hosts(&self) -> Vec<(String, String)> {
        self.hosts.iter().flat_map(|hosts| hosts.split(',')).filter_map(host_and_port).collect()
    }

    /// The URL's options, decoded, but for the password. Any other secret has an empty value.
    pub fn options(&self) -> Vec<(String, String)> {
        let plain = pairs(&self.url).map(|pair| name_and_value(pair, self.hosts.is_some()));
        plain.chain(self.withheld.iter().map(|name| (name.clone(), String::new()))).collect()
    }

    /// The user in the URL, percent-decoded.
    pub fn user(&self) -> Option<String> {
        Some(decoded(self.url.username())).filter(|user| !user.is_empty())
    }

    /// The path of the URL, percent-decoded, such as "/shop".
    pub fn path(&self) -> String {
        decoded(self.url.path())
    }

    /// The host and the database of a server's URL. If one is missing, the error shows `example`.
    pub fn host_and_database(&self, example: &str) -> Result<(&str, String)> {
        let database =
            self.path().strip_prefix('/').filter(|name| !name.is_empty()).map(Into::into);
        let message = format!("the URL lacks a host or a database; write {example}");
        self.url.host_str().zip(database).ok_or_else(|| Error::invalid(message))
    }

    /// The password or the token, if there is one.
    pub fn password(&self) -> Option<&str> {
        self.password.as_deref()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(hosts) = &self.hosts else { return self.url.fmt(f) };
        write!(
            f,
            "{}{hosts}{}",
            &self.url[..Position::BeforeHost],
            &self.url[Position::BeforePath..]
        )
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_found_wherever_it_stands_and_never_printed() {
        for (text, shown) in [
            (
                "postgres://ada:s%2Fcret@db:5432/shop?sslmode=require",
                "postgres://ada@db:5432/shop?sslmode=require",
            ),
            ("postgres://ada:s%2Fcret@a:1,[::1]:2,b/shop", "postgres://ada@a:1,[::1]:2,b/shop"),
            (
                "postgres://ada@/shop?host=/run&password=s/cret&options=-c%20a=b&sslpassword=key",
                "postgres://ada@/shop?host=/run&options=-c%20a=b",
            ),
            ("mysql://ada@db/shop?password=s/cret", "mysql://ada@db/shop"),
            ("sillage://db:7400/main?a=b&token=s%2Fcret", "sillage://db:7400/main?a=b"),
        ] {
            let address = Address::parse(text).unwrap();
            assert_eq!((address.password(), &*address.to_string()), (Some("s/cret"), shown));
        }
        for unescaped in [
            "postgres://ada:s/cret@db/shop",
            "postgres://ada:12/cret@db/shop",
            "postgres://ada:1#cret@db/shop",
            "postgres://ada:1?cret=@db/shop",
            "postgres://ada@db/shop?password=s&cret",
        ] {
            assert!(
                !Address::parse(unescaped).unwrap_err().message.contains("cret"),
                "{unescaped}"
            );
        }
    }
}
