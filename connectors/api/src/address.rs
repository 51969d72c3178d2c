//! The URL of a job's remote database, with the password kept apart so that it is never printed.
//! Only [`Address::password`] returns the password.

use std::fmt;

use percent_encoding::percent_decode_str;
use sillage_proto::{
    Error, Result, excerpt,
    v1::{Connection, connection::Password},
};
use url::Url;

use crate::fatal;

/// The options of a URL that hold a secret.
const SECRET_OPTIONS: [&str; 2] = ["password", "token"];

/// A URL and its password. `Display` and `Debug` show only the URL.
#[derive(Clone)]
pub struct Address {
    url: Url,
    password: Option<String>,
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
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
        let mut url = Url::parse(text.trim()).map_err(|error| malformed(&error))?;
        let rest = [url.path(), url.fragment().unwrap_or_default()];
        if url.fragment().is_some() || (url.scheme() != "sqlite" && rest[0].contains('@')) {
            return Err(malformed(&"it has a # or an @ after its host"));
        }
        let mut password = url.password().map(decoded);
        if password.is_some() {
            url.set_password(None).map_err(|()| malformed(&"it has no host"))?;
        }
        let (secret, plain): (Vec<_>, Vec<_>) =
            url.query_pairs().into_owned().partition(|(name, _)| SECRET_OPTIONS.contains(&&**name));
        if let Some((_, given)) = secret.into_iter().next() {
            password = Some(given);
            url.set_query(None);
            if !plain.is_empty() {
                url.query_pairs_mut().extend_pairs(plain);
            }
        }
        Ok(Address { url, password })
    }

    /// Parses a job's connection, and reads the password from the file or the environment variable
    /// that it names. Call this on the node that will connect.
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
            fatal(format!(
                "the node that leads cannot read the password from {what}; give every node that"
            ))
        };
        let text = read.map_err(missing)?;
        let password = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        address.password = Some(password.to_owned());
        Ok(address)
    }

    /// The URL, with no password.
    pub fn url(&self) -> &Url {
        &self.url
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
        self.url.fmt(f)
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
        ] {
            assert!(
                !Address::parse(unescaped).unwrap_err().message.contains("cret"),
                "{unescaped}"
            );
        }
    }
}
