//! AWS's shared files, `~/.aws/credentials` and `~/.aws/config`. The environment overrides them.

use std::{env, fs, io::ErrorKind, path::PathBuf};

use ini::{Ini, ParseOption, Properties};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use sillage_proto::{Error, Result, excerpt};

/// The settings by which a profile gets its keys from somewhere else.
const INDIRECT: [&str; 4] = ["role_arn", "credential_process", "sso_session", "sso_start_url"];

/// A section of the file that `variable` names, or else of `~/.aws/NAME`.
fn section(variable: &str, name: &str, section: &str) -> Result<Option<Properties>> {
    let named = env::var_os(variable).map(PathBuf::from);
    let Some(path) = named.clone().or_else(|| Some(env::home_dir()?.join(".aws").join(name)))
    else {
        return Ok(None);
    };
    let unusable = |cause: String| {
        Error::invalid(format!("{} {cause}; mend it, or set {variable}", path.display()))
    };
    let text = match fs::read_to_string(&path) {
        Err(error) if named.is_none() && error.kind() != ErrorKind::InvalidData => return Ok(None),
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            return Err(unusable("is not UTF-8".into()));
        }
        read => read.map_err(|error| unusable(format!("cannot be read ({error})")))?,
    };
    let lines =
        Vec::from_iter(text.trim_start_matches('\u{feff}').split(['\r', '\n']).map(str::trim));
    let options = ParseOption { enabled_escape: false, ..ParseOption::default() };
    // The parser's message can quote a secret.
    let file = Ini::load_from_str_opt(&lines.join("\n"), options)
        .map_err(|_| unusable("does not read as INI".into()))?;
    Ok(file.section(Some(section)).cloned())
}

/// Adds what the chosen profile has, and `builder` lacks.
pub fn apply(mut builder: AmazonS3Builder) -> Result<AmazonS3Builder> {
    let chosen = env::var("AWS_PROFILE").ok().filter(|name| !name.is_empty());
    let name = chosen.as_deref().unwrap_or("default");
    let in_config = if name == "default" { name.into() } else { format!("profile {name}") };
    let sections = [
        section("AWS_SHARED_CREDENTIALS_FILE", "credentials", name)?,
        section("AWS_CONFIG_FILE", "config", &in_config)?,
    ];
    let is_named = |key: &str, wanted: &str| key.eq_ignore_ascii_case(wanted);
    let get = |wanted: &str| {
        sections.iter().flatten().flatten().find(|own| is_named(own.0, wanted)).map(|own| own.1)
    };
    let has_keys = builder.get_config_value(&Key::AccessKeyId).is_some();
    let mut settings = vec![(Key::Region, "region"), (Key::Endpoint, "endpoint_url")];
    if !has_keys {
        let is_meant = chosen.is_some() || env::var_os("AWS_SHARED_CREDENTIALS_FILE").is_some();
        if INDIRECT.iter().any(|key| get(key).is_some())
            || (is_meant && get("aws_access_key_id").is_none())
        {
            return Err(Error::invalid(format!(
                "the AWS profile {} has no aws_access_key_id of its own; add one, or set the variables that \
                 `aws configure export-credentials --format env` prints",
                excerpt(name)
            )));
        }
        settings.push((Key::AccessKeyId, "aws_access_key_id"));
        settings.extend([
            (Key::SecretAccessKey, "aws_secret_access_key"),
            (Key::Token, "aws_session_token"),
        ]);
    }
    for (key, name) in settings {
        if let Some(value) = get(name).filter(|_| builder.get_config_value(&key).is_none()) {
            builder = builder.with_config(key, value);
        }
    }
    Ok(builder)
}
