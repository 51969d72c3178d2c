//! Merges the settings of `serve`. A flag overrides an environment variable, which overrides the
//! TOML file. The flag `--foo-bar` is the variable `SILLAGE_FOO_BAR` and the key `foo-bar`.
//!
//! Variables and keys are appended to the command line as flags before clap parses it, so all three
//! are validated alike.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    ffi::OsString,
    fs,
    path::Path,
};

use anyhow::{Context, Result, bail};
use clap::{Arg, ArgMatches, Command, parser::ValueSource};
use sillage_proto::excerpt;
use toml::Value;

/// The global options that also apply to `serve`.
const SHARED: [&str; 6] = ["tls-ca", "tls-cert", "tls-key", "user", "password", "token"];

/// Groups of mutually exclusive settings. A setting from an origin of higher precedence replaces
/// the others of its group.
const EXCLUSIVE: [&[&str]; 2] =
    [&["initial-cluster", "join"], &["admin-password", "admin-password-file"]];

/// Parses the command line, with the merged settings if the command is `serve`. A usage error exits
/// the process as clap does, unless a variable or the file caused it.
pub fn matches(command: Command) -> Result<ArgMatches> {
    let mut words = Vec::from_iter(env::args_os());
    let typed = command.clone().ignore_errors(true).try_get_matches_from(&words).ok();
    let typed = typed.as_ref().and_then(|typed| typed.subcommand_matches("serve"));
    let (Some(typed), Some(serve)) = (typed, command.find_subcommand("serve")) else {
        return Ok(command.get_matches_from(words));
    };
    let shared =
        command.get_arguments().filter(|arg| SHARED.contains(&arg.get_long().unwrap_or_default()));
    let args = serve.get_arguments().chain(shared).filter_map(|arg| Some((arg.get_long()?, arg)));
    let args = BTreeMap::from_iter(args);

    let path = typed.get_raw("config").and_then(|mut paths| paths.next()).map(OsString::from);
    let path = path.or_else(|| variable("config").1);
    let mut file =
        path.as_ref().map(|path| read(path.as_ref(), &args)).transpose()?.unwrap_or_default();
    let (mut origins, keys) = (Vec::new(), BTreeSet::from_iter(file.keys().cloned()));
    // The precedence of a setting's origin: 0 for the file, 1 for a variable, 2 for a flag.
    let rank = |name: &str| {
        let source = args.get(name).and_then(|arg| typed.value_source(arg.get_id().as_str()));
        let is_typed = source == Some(ValueSource::CommandLine);
        let ways = [keys.contains(name), variable(name).1.is_some(), is_typed];
        ways.iter().rposition(|is_given| *is_given)
    };
    for (&name, arg) in &args {
        let mut rivals =
            EXCLUSIVE.iter().filter(|rivals| rivals.contains(&name)).flat_map(|rivals| *rivals);
        if rank(name) == Some(2) || rivals.any(|rival| rank(rival) > rank(name)) {
            continue;
        }
        let (origin, values) = match (variable(name), file.remove(name)) {
            // Clap reads this one itself.
            ((_, Some(_)), _) if arg.get_env().is_some() => continue,
            ((origin, Some(value)), _) => (origin, vec![value]),
            (_, Some(values)) => (format!("`{name}` in the --config file"), values),
            _ => continue,
        };
        for value in values {
            words.extend(flag(name, arg, value).with_context(|| origin.clone())?);
        }
        origins.push((format!("--{name}"), origin));
    }
    command.try_get_matches_from(words).or_else(|error| {
        let text = error.to_string();
        let first = text.split("\n\n").next().unwrap_or_default();
        let named =
            origins.iter().filter(|(flag, _)| first.split([' ', '\'']).any(|word| word == flag));
        let notes =
            String::from_iter(named.map(|(flag, origin)| format!("\n{flag} was set by {origin}")));
        if notes.is_empty() || !error.use_stderr() {
            error.exit();
        }
        bail!("{}{notes}", first.trim_start_matches("error: "))
    })
}

/// The name of a setting's variable, and its value. An empty value counts as unset.
fn variable(name: &str) -> (String, Option<OsString>) {
    let variable = format!("SILLAGE_{}", name.to_uppercase().replace('-', "_"));
    let value = env::var_os(&variable).filter(|value| !value.is_empty());
    (variable, value)
}

/// A setting as a command-line flag, or `None` for a switch that is off.
fn flag(name: &str, arg: &Arg, value: OsString) -> Result<Option<OsString>> {
    let mut flag = OsString::from(format!("--{name}"));
    if arg.get_action().takes_values() {
        let is_path =
            arg.get_value_names().is_some_and(|names| names[0] == "DIR" || names[0] == "FILE");
        if is_path && value.as_encoded_bytes().starts_with(b"~/") {
            bail!("only a shell knows ~; write the whole path");
        }
        flag.extend(["=".into(), value]);
        return Ok(Some(flag));
    }
    match &*value.to_string_lossy().trim().to_lowercase() {
        "true" | "1" | "yes" | "on" => Ok(Some(flag)),
        "false" | "0" | "no" | "off" => Ok(None),
        _ => bail!("it is a switch; set it to true or false"),
    }
}

/// Reads the TOML file into the values of each flag.
fn read(path: &Path, args: &BTreeMap<&str, &Arg>) -> Result<BTreeMap<String, Vec<OsString>>> {
    let place = path.display();
    let text =
        fs::read_to_string(path).with_context(|| format!("cannot read {place} as UTF-8 text"))?;
    // The parser's own message would show the line, which may hold a password.
    let table: toml::Table = text.parse().or_else(|error: toml::de::Error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        let line = before.filter(|&byte| byte == b'\n').count() + 1;
        bail!("line {line} of {place} is not TOML: {}; write key = \"value\"", error.message())
    })?;
    let mut settings = BTreeMap::new();
    for (key, value) in table {
        let (name, key) = (key.replace('_', "-"), excerpt(&key));
        if !args.contains_key(&*name) || name == "config" {
            bail!(
                "{place} has the unknown key {key}; the keys are the flags of `sillage serve --help`"
            );
        }
        let text = |value| match value {
            Value::String(text) => Ok(text.into()),
            Value::Integer(number) => Ok(number.to_string().into()),
            Value::Boolean(switch) => Ok(switch.to_string().into()),
            _ => bail!(
                "{key} in {place} has a {}; give it text, as its flag takes",
                value.type_str()
            ),
        };
        let values = if let Value::Array(values) = value { values } else { vec![value] };
        if settings.insert(name, values.into_iter().map(text).collect::<Result<_>>()?).is_some() {
            bail!("{place} has {key} twice, with - and with _; keep one");
        }
    }
    Ok(settings)
}
