//! SET and SHOW. Drivers and scripts set many things as they start. A setting is taken if it asks
//! for what is so anyway, or changes no result, and any other is refused.

use std::collections::BTreeMap;

use sillage_capture::Result;
use sillage_proto::{
    Error, Reason, excerpt, limits,
    v1::{Column, TypeKind},
};
use sillage_sql::error::instead;

use crate::{session::Runner, transactions::State};

/// Each with its first value.
const FREE: &[(&str, &str)] = &[
    ("application_name", ""),
    ("client_min_messages", "notice"),
    ("context", ""),
    ("default_transaction_read_only", "off"),
    ("extra_float_digits", "1"),
    ("nocount", "off"),
];

/// Each with the ways to write its one value.
const FIXED: &[(&str, &[&str])] = &[
    ("ansi_nulls", &["on"]),
    ("ansi_padding", &["on"]),
    ("ansi_warnings", &["on"]),
    ("arithabort", &["on"]),
    ("bytea_output", &["hex"]),
    ("client_encoding", &["UTF8", "utf-8", "unicode"]),
    ("concat_null_yields_null", &["on"]),
    ("datestyle", &["ISO, YMD", "iso", "iso, mdy", "iso, dmy"]),
    ("default_transaction_isolation", &["serializable", "repeatable read", "read committed"]),
    ("lock_timeout", &["0"]),
    ("quoted_identifier", &["on"]),
    ("search_path", &["dbo"]),
    ("server_encoding", &["UTF8"]),
    ("standard_conforming_strings", &["on"]),
    ("statement_timeout", &["0"]),
    ("timezone", &["UTC", "gmt", "etc/utc"]),
    ("transaction_isolation", &["serializable"]),
    ("xact_abort", &["on"]),
];

pub fn version() -> String {
    format!("Sillage {}", env!("CARGO_PKG_VERSION"))
}

pub struct Settings(BTreeMap<&'static str, String>);

fn unknown(name: &str) -> Error {
    Error::new(
        Reason::UnknownObject,
        format!("there is no setting {}; leave it out", excerpt(name)),
    )
}

impl Settings {
    pub fn new(context: String) -> Settings {
        Settings(
            FREE.iter()
                .map(|&(name, value)| (name, value.into()))
                .chain([("context", context)])
                .collect(),
        )
    }

    /// The context text of the session's commits.
    pub fn context(&self) -> &str {
        &self.0["context"]
    }

    pub fn is_read_only(&self) -> bool {
        ["on", "true"]
            .iter()
            .any(|yes| self.0["default_transaction_read_only"].eq_ignore_ascii_case(yes))
    }

    pub fn show(&self, name: &str) -> Result<(Column, String), Error> {
        let name = name
            .to_lowercase()
            .replace("time zone", "timezone")
            .replace(" isolation level", "_isolation");
        let fixed =
            FIXED.iter().find(|(known, _)| *known == name).map(|(_, values)| values[0].into());
        let value = self.0.get(&*name).cloned().or(fixed).ok_or_else(|| unknown(&name))?;
        Ok((Column::new(name, TypeKind::Text), value))
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), Error> {
        let is = |wanted: &str| value.eq_ignore_ascii_case(wanted);
        if value.len() > limits::CONTEXT_BYTES {
            return Err(Error::limit(
                limits::CONTEXT_BYTES,
                "a setting is over 1,024 bytes; shorten it",
            ));
        }
        if name == "all" && is("default") {
            *self = Settings::new(String::new());
        } else if let Some(&(name, first)) = FREE.iter().find(|(known, _)| *known == name) {
            self.0.insert(name, if is("default") { first } else { value }.into());
        } else {
            let (_, values) =
                FIXED.iter().find(|(known, _)| *known == name).ok_or_else(|| unknown(name))?;
            if !is("default") && !values.iter().any(|known| is(known)) {
                return Err(instead(
                    format!("SET {name} to {value}"),
                    &format!("it is always {}", values[0]),
                ));
            }
        }
        Ok(())
    }
}

impl Runner<'_> {
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        match (name, &mut self.session.state) {
            ("transaction_read_only", State::Open(open)) => open.read_only |= value == "on",
            ("transaction_read_only", _) if value == "off" => {}
            ("transaction_read_only", _) => {
                return Err(instead("READ ONLY outside a transaction", "BEGIN first").into());
            }
            _ => self.session.settings.set(name, value)?,
        }
        self.done("SET", None, None)
    }
}
