//! The login options: a user with a password, or a token. An option on the command line overrides
//! the environment, and an empty value counts as absent.

use anyhow::{Result, bail};
use clap::ArgMatches;
use sillage_client::{Builder, Error, Reason};

/// The user for a password that is given without `--user`.
const DEFAULT_USER: &str = "admin";

#[derive(clap::Args)]
pub struct Login {
    /// The user to log in as [default: admin]
    #[arg(long, global = true, env = "SILLAGE_USER", value_name = "NAME")]
    user: Option<String>,
    /// The user's password. Prefer the variable, as others on this machine can see options
    #[arg(long, global = true, env = "SILLAGE_PASSWORD", hide_env_values = true)]
    #[arg(allow_hyphen_values = true)]
    password: Option<String>,
    /// A token to log in with, instead of a user and a password
    #[arg(long, global = true, env = "SILLAGE_TOKEN", hide_env_values = true)]
    #[arg(allow_hyphen_values = true)]
    pub token: Option<String>,
}

impl Login {
    /// The user and the password, if there is a password.
    pub fn user_and_password(&self) -> Option<(String, String)> {
        let user = self.user.as_deref().filter(|user| !user.is_empty()).unwrap_or(DEFAULT_USER);
        Some((user.into(), self.password.clone().filter(|password| !password.is_empty())?))
    }

    /// Adds the login to a client's settings. `matches` tells where each value came from.
    pub fn apply(self, builder: Builder, matches: &ArgMatches) -> Result<Builder> {
        let [user, password, token] =
            [self.user, self.password, self.token].map(|text| text.filter(|text| !text.is_empty()));
        let source = |value: &Option<String>, id| value.as_ref().and(matches.value_source(id));
        let by_password = source(&user, "user").max(source(&password, "password"));
        let by_token = source(&token, "token");
        Ok(match token {
            Some(_) if by_token == by_password => bail!(
                "there is both a token and a user or password; give --token (SILLAGE_TOKEN), or \
                 --user and --password (SILLAGE_USER, SILLAGE_PASSWORD)"
            ),
            Some(token) if by_token > by_password => builder.token(token),
            _ if by_password.is_none() => builder,
            _ => builder
                .password(user.as_deref().unwrap_or(DEFAULT_USER), password.unwrap_or_default()),
        })
    }
}

/// Advice on how to log in, if `error` is a failure to authenticate.
pub fn advice(error: &Error) -> Option<&'static str> {
    match error.facts.get("needs").map(String::as_str) {
        _ if error.reason != Reason::Unauthenticated => None,
        Some("certificate") => Some("Pass it with --tls-cert and --tls-key."),
        Some(_) => None,
        None => Some("To log in, pass --user NAME and set SILLAGE_PASSWORD, or set SILLAGE_TOKEN."),
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};
    use sillage_client::Client;

    use super::*;

    /// A default stands in for SILLAGE_TOKEN: it too ranks below an option.
    fn login(options: &str, ambient_token: &'static str) -> Result<String> {
        let command = Login::augment_args(Command::new("sillage").no_binary_name(true))
            .mut_args(|arg| arg.env(None))
            .mut_arg("token", |arg| arg.default_value(ambient_token));
        let matches = command.get_matches_from(options.split_whitespace());
        let builder = Login::from_arg_matches(&matches)?.apply(Client::builder(["a:1"]), &matches);
        Ok(format!("{:?}", builder?))
    }

    #[test]
    fn the_nearer_login_wins_and_a_tie_is_refused() {
        for (options, ambient_token, expected) in [
            ("", "", "login: None"),
            ("", "t", "Token"),
            ("--user ada", "t", "user: \"ada\""),
            ("--password p", "", "user: \"admin\""),
        ] {
            assert!(login(options, ambient_token).unwrap().contains(expected), "{options}");
        }
        assert!(login("--user ada --token t", "").is_err());
    }
}
