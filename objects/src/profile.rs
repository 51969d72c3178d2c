//! The settings that AWS's tools share: the `AWS_` variables, and then a *profile* in `~/.aws/credentials` and
//! `~/.aws/config`. A key's id, secret and token always come from one place.

use std::{env, fs, io::ErrorKind, path::PathBuf};

use ini::{Ini, ParseOption, Properties};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use sillage_proto::{Error, Result, excerpt};

const KEYS: [(Key, &str); 3] = [
    (Key::AccessKeyId, "aws_access_key_id"),
    (Key::SecretAccessKey, "aws_secret_access_key"),
    (Key::Token, "aws_session_token"),
];

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// A file as plain INI: without its comments, and without the settings that are nested under another.
fn flatten(text: &str) -> String {
    let mut is_nested = false;
    let one = |line: &str| {
        let plain = [" #", " ;", "\t#"]
            .iter()
            .fold(line, |line, mark| line.split(mark).next().unwrap_or(line))
            .trim();
        let is_inside = is_nested && (plain.is_empty() || line.starts_with([' ', '\t']));
        is_nested = is_inside || plain.split_once('=').is_some_and(|(_, value)| value.is_empty());
        format!("{}\n", if is_inside { "" } else { plain })
    };
    text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r')).map(one).collect()
}

/// A profile's section in the file that the variable `naming` names, or else in `~/.aws/NAME`.
fn section(naming: &str, name: &str, profile: &str) -> Result<Option<Properties>> {
    let path = variable(naming).unwrap_or(format!("~/.aws/{name}"));
    let path = path
        .strip_prefix("~/")
        .map_or(PathBuf::from(&path), |rest| env::home_dir().unwrap_or_default().join(rest));
    let unusable = |cause: String| {
        Error::invalid(format!("{} {cause}; mend it, or set {naming}", path.display()))
    };
    let text = match fs::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        // A service's home is often closed to it.
        Err(error) if error.kind() == ErrorKind::PermissionDenied && variable(naming).is_none() => {
            return Ok(None);
        }
        read => read.map_err(|error| unusable(format!("cannot be read ({error})")))?,
    };
    let options = ParseOption { enabled_escape: false, ..ParseOption::default() };
    // The parser's message can quote a secret.
    let file = Ini::load_from_str_opt(&flatten(&text), options)
        .map_err(|error| unusable(format!("does not read at line {}", error.line)))?;
    let is_it = |title: &str| {
        title.strip_prefix("profile ").unwrap_or(title).trim().trim_matches(['\'', '"']) == profile
    };
    Ok(file.iter().find(|(title, _)| title.is_some_and(is_it)).map(|own| own.1.clone()))
}

fn get<'a>(section: &'a Properties, name: &str) -> Option<&'a str> {
    section
        .iter()
        .find(|own| own.0.eq_ignore_ascii_case(name) && !own.1.is_empty())
        .map(|own| own.1)
}

/// The settings of this process. Without `needs_keys`, a profile's keys are left alone.
pub fn settings(needs_keys: bool) -> Result<AmazonS3Builder> {
    let names = env::vars_os()
        .filter_map(|(name, _)| name.into_string().ok())
        .filter(|name| name.starts_with("AWS_"));
    let mut given = Vec::<(Key, String)>::from_iter(
        names.filter_map(|name| name.to_lowercase().parse().ok().zip(variable(&name))),
    );
    let chosen = variable("AWS_PROFILE").or_else(|| variable("AWS_DEFAULT_PROFILE"));
    let name = chosen.as_deref().unwrap_or("default");
    let sections = [
        section("AWS_SHARED_CREDENTIALS_FILE", "credentials", name)?,
        section("AWS_CONFIG_FILE", "config", name)?,
    ];
    let any = |setting: &str| sections.iter().flatten().find_map(|own| get(own, setting));
    if needs_keys && given.iter().all(|own| own.0 != Key::AccessKeyId) {
        let refuse = |cause: &str| {
            let fix =
                "set the variables that `aws configure export-credentials --format env` prints";
            Err(Error::invalid(format!(
                "the AWS profile {} {cause}; choose another, or {fix}",
                excerpt(name)
            )))
        };
        let keyed = sections.iter().flatten().find(|own| get(own, KEYS[0].1).is_some());
        let is_indirect = ["credential_process", "sso_session", "sso_start_url"]
            .iter()
            .any(|own| any(own).is_some());
        match keyed {
            _ if any("role_arn").is_some() => {
                return refuse("assumes a role, which is not supported");
            }
            Some(own) => {
                given.retain(|own| KEYS.iter().all(|key| key.0 != own.0));
                given.extend(
                    KEYS.iter().filter_map(|(key, name)| Some((*key, get(own, name)?.into()))),
                );
            }
            None if is_indirect => {
                return refuse(
                    "gets its keys from a program or by single sign-on, which is not supported",
                );
            }
            None if chosen.is_none() && variable("AWS_SHARED_CREDENTIALS_FILE").is_none() => {}
            None if sections.iter().all(Option::is_none) => {
                return refuse("is in neither of the shared files");
            }
            None => return refuse("has no aws_access_key_id"),
        }
    }
    let mut builder = given
        .into_iter()
        .fold(AmazonS3Builder::new(), |builder, (key, value)| builder.with_config(key, value));
    for (key, name) in [(Key::Region, "region"), (Key::Endpoint, "endpoint_url")] {
        if let Some(value) = any(name).filter(|_| builder.get_config_value(&key).is_none()) {
            builder = builder.with_config(key, value);
        }
    }
    Ok(builder)
}

#[cfg(test)]
mod tests {
    #[test]
    fn comments_and_nested_settings_are_left_out() {
        let text = "\u{feff}[default] # me\r\ns3 =\r\n  region = nested\r\n\r\n  a = b\r\nregion = eu ; x\r\n  key = a#b\r\n";
        assert_eq!(super::flatten(text), "[default]\ns3 =\n\n\n\nregion = eu\nkey = a#b\n");
    }
}
