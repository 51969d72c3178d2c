//! Extracts the settings from a startup message: its parameters, and those inside the parameter
//! `options`, which is where libpq puts `PGOPTIONS`.

use std::collections::BTreeMap;

use sillage_proto::{Result, excerpt};

use crate::{error::unsupported, value::is_utf8_name};

pub const PROTOCOL_OPTION: &str = "_pq_.";

/// The settings to pass to the session, in which a later one overrides an earlier.
/// `client_encoding` and `replication` concern the protocol, and are checked here instead.
pub fn settings(parameters: &BTreeMap<String, String>) -> Result<Vec<(String, String)>> {
    let mut given = options(parameters.get("options").map_or("", String::as_str))?;
    given.extend(parameters.clone().into_iter().filter(|(name, _)| {
        !["user", "database", "options"].contains(&name.as_str())
            && !name.starts_with(PROTOCOL_OPTION)
    }));
    let mut settings = Vec::new();
    for (name, value) in given {
        let is_off = ["false", "off", "no", "0"].iter().any(|off| off.eq_ignore_ascii_case(&value));
        match name.to_ascii_lowercase().as_str() {
            "client_encoding" if is_utf8_name(&value) => {}
            "client_encoding" => {
                let message =
                    format!("client_encoding {} is not served; use UTF8", excerpt(&value));
                return Err(unsupported(message));
            }
            "replication" if is_off => {}
            "replication" => {
                return Err(unsupported("replication is not served; connect without it"));
            }
            _ => settings.push((name, value)),
        }
    }
    Ok(settings)
}

/// Reads `-c name=value`, `-cname=value` and `--name=value`.
fn options(text: &str) -> Result<Vec<(String, String)>> {
    let (mut words, mut settings) = (words(text).into_iter(), Vec::new());
    while let Some(word) = words.next() {
        let setting = match word.as_str() {
            "-c" => words.next(),
            _ => word.strip_prefix("--").or(word.strip_prefix("-c")).map(String::from),
        };
        let Some((name, value)) = setting.as_deref().and_then(|it| it.split_once('=')) else {
            let message =
                format!("the option {} is not served; write -c name=value", excerpt(&word));
            return Err(unsupported(message));
        };
        settings.push((name.to_lowercase().replace('-', "_"), value.to_owned()));
    }
    Ok(settings)
}

/// Splits at white space. A backslash escapes the next character.
fn words(text: &str) -> Vec<String> {
    let (mut words, mut characters) = (vec![String::new()], text.chars());
    while let Some(character) = characters.next() {
        let last = words.len() - 1;
        match character {
            '\\' => words[last].extend(characters.next()),
            _ if character.is_ascii_whitespace() => words.push(String::new()),
            _ => words[last].push(character),
        }
    }
    words.retain(|word| !word.is_empty());
    words
}
