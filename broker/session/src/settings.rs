//! SET and SHOW, and the settings that a driver sends as it connects. Each is honoured, or asks for
//! what is so anyway, or is refused. So a value is checked as it is set, and kept in one spelling.

use std::{collections::BTreeMap, time::Duration};

use sillage_proto::{
    Error, Reason, excerpt, limits,
    v1::{Column, TypeKind},
};
use sillage_sql::{
    ZONE,
    error::{bad_value, instead, misuse},
    syntax::{Reading, Scope},
};
use sillage_storage::fault::Result;

use crate::{Session, session::Runner, transactions::State};

/// What a setting takes.
enum Takes {
    Text,
    Switch,
    Milliseconds,
    /// Any of these, apart by `|`, all of which ask for what is so anyway.
    Same(&'static str),
    /// As `Same`, but it shows what it was given.
    Among(&'static str),
}

const ON: Takes = Takes::Same("on|true|yes|1");
const LEVELS: Takes = Takes::Same("serializable|repeatable read|read committed|read uncommitted");
const STYLES: &str = "iso|iso,mdy|iso,dmy|iso,ymd|mdy,iso|dmy,iso|ymd,iso";
const UTC: &str = "utc|etc/utc|gmt|etc/gmt|uct|universal|zulu|z|0|+00|+00:00|gmt+00:00|gmt-00:00";
const READ_ONLY: &str = "transaction_read_only";
const DEFAULT_READ_ONLY: &str = "default_transaction_read_only";

/// Each with its first value.
const SETTINGS: &[(&str, &str, Takes)] = &[
    ("ansi_nulls", "on", ON),
    ("ansi_padding", "on", ON),
    ("ansi_warnings", "on", ON),
    ("application_name", "", Takes::Text),
    ("arithabort", "on", ON),
    ("bytea_output", "hex", Takes::Same("hex")),
    ("client_encoding", "UTF8", Takes::Same("utf8|utf-8|unicode")),
    ("client_min_messages", "notice", Takes::Text),
    ("concat_null_yields_null", "on", ON),
    ("context", "", Takes::Text),
    // A date starts with its year, so the order decides nothing.
    ("DateStyle", "ISO, MDY", Takes::Same(STYLES)),
    ("default_transaction_isolation", "serializable", LEVELS),
    (DEFAULT_READ_ONLY, "off", Takes::Switch),
    // Above 0, each asks for the shortest exact digits.
    ("extra_float_digits", "1", Takes::Among("1|2|3")),
    ("IntervalStyle", "postgres", Takes::Same("postgres")),
    ("lock_timeout", "0", Takes::Same("0")),
    ("nocount", "off", Takes::Switch),
    ("quoted_identifier", "on", ON),
    ("search_path", "dbo", Takes::Same("dbo")),
    ("server_encoding", "UTF8", Takes::Same("utf8")),
    ("standard_conforming_strings", "on", ON),
    ("statement_timeout", "0", Takes::Milliseconds),
    ("TimeZone", "UTC", Takes::Same(UTC)),
    ("transaction_isolation", "serializable", LEVELS),
    ("xact_abort", "on", ON),
];

/// Those of PostgreSQL that change no result. They cost no caller its connection.
const TUNING: [&str; 7] = [
    "geqo",
    "idle_in_transaction_session_timeout",
    "idle_session_timeout",
    "jit",
    "lock_timeout",
    "synchronous_commit",
    "work_mem",
];

pub fn version() -> String {
    format!("Sillage {}", env!("CARGO_PKG_VERSION"))
}

/// Those that have been set.
pub type Values = BTreeMap<&'static str, String>;

#[derive(Default)]
pub struct Settings {
    /// What the caller connected with, which RESET goes back to.
    first: Values,
    current: Values,
    /// What they will be after a rollback and after a commit, once a transaction has set one.
    ends: Option<[Values; 2]>,
}

fn find(name: &str) -> Result<&'static (&'static str, &'static str, Takes), Error> {
    SETTINGS.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name)).ok_or_else(|| {
        let message = format!("there is no setting {}; leave it out", excerpt(name));
        Error::new(Reason::UnknownObject, message)
    })
}

/// Checks that SET, RESET or SHOW can name this.
pub fn check_name(name: &str) -> Result<(), Error> {
    if [READ_ONLY, "all"].contains(&name) { Ok(()) } else { find(name).map(drop) }
}

/// As in PostgreSQL, the start of a word is enough.
fn switch(name: &str, value: &str) -> Result<bool, Error> {
    let given = value.to_lowercase();
    let starts = |word: &str| !given.is_empty() && given != "o" && word.starts_with(&given);
    let words = ["on", "true", "yes", "1", "off", "false", "no", "0"];
    let place = words.into_iter().position(starts).ok_or_else(|| {
        bad_value("22023", format!("{name} cannot be {}; write on or off", excerpt(value)))
    })?;
    Ok(place < 4)
}

fn spell(is_on: bool) -> String {
    if is_on { "on" } else { "off" }.into()
}

fn milliseconds(value: &str) -> Option<u32> {
    let (digits, unit) = value.split_at(value.bytes().take_while(u8::is_ascii_digit).count());
    let units = [("", 1), ("ms", 1), ("s", 1000), ("min", 60_000), ("h", 3_600_000)];
    digits.parse::<u32>().ok()?.checked_mul(units.iter().find(|(name, _)| *name == unit.trim())?.1)
}

/// A setting's own name, and the spelling in which its value is kept.
fn read(name: &str, value: &str) -> Result<(&'static str, String), Error> {
    let (name, first, takes) = find(name)?;
    if value.len() > limits::CONTEXT_BYTES {
        return Err(Error::limit(
            limits::CONTEXT_BYTES,
            "a setting is over 1,024 bytes; shorten it",
        ));
    }
    let refusal = |advice: String| instead(format!("{name} = {}", excerpt(value)), &advice);
    let is_among = |words: &str| {
        words.split('|').any(|one| one.eq_ignore_ascii_case(&value.replace(", ", ",")))
    };
    let value = match takes {
        Takes::Text => value.into(),
        Takes::Switch => spell(switch(name, value)?),
        Takes::Milliseconds => milliseconds(value)
            .ok_or_else(|| refusal("write a whole number of ms, s, min or h".into()))?
            .to_string(),
        Takes::Same(words) if is_among(words) => (*first).into(),
        Takes::Same(_) => return Err(refusal(format!("it is always {first}"))),
        Takes::Among(words) if is_among(words) => value.into(),
        Takes::Among(words) => {
            return Err(refusal(format!("write {}", words.replace('|', " or "))));
        }
    };
    Ok((name, value))
}

impl Settings {
    pub fn new(context: String) -> Settings {
        Settings { current: [("context", context)].into(), ..Settings::default() }
    }

    /// As they were when the caller connected.
    pub fn discarded(&self) -> Settings {
        Settings { first: self.first.clone(), current: self.first.clone(), ends: None }
    }

    /// The context text of the session's commits.
    pub fn context(&self) -> &str {
        self.current.get("context").map_or("", String::as_str)
    }

    pub fn is_read_only(&self) -> bool {
        self.current.get(DEFAULT_READ_ONLY).is_some_and(|value| value == "on")
    }

    pub fn statement_timeout(&self) -> Option<Duration> {
        let time = self.current.get("statement_timeout")?.parse().ok().filter(|&time| time > 0);
        time.map(Duration::from_millis)
    }

    /// Undoes what a transaction has set, and gives what its commit would leave.
    pub fn roll_back(&mut self) -> Option<Values> {
        let [before, after] = self.ends.take()?;
        self.current = before;
        Some(after)
    }

    pub fn commit(&mut self, after: Values) {
        self.current = after;
    }

    /// Makes a change, which lasts past a rollback and past a commit as `lasts` says.
    fn change(&mut self, lasts: [bool; 2], change: impl Fn(&mut Values, &Values)) {
        if lasts != [true; 2] {
            self.ends.get_or_insert_with(|| [self.current.clone(), self.current.clone()]);
        }
        let ends = self.ends.iter_mut().flatten().zip(lasts).filter(|(_, lasts)| *lasts);
        for values in ends.map(|(values, _)| values).chain([&mut self.current]) {
            change(values, &self.first);
        }
    }
}

impl Session {
    /// Takes the settings that a driver sends as it connects, and gives a warning for each that has
    /// no effect.
    pub fn configure(&mut self, given: &[(String, String)]) -> Result<Vec<String>, Error> {
        let mut warnings = Vec::new();
        for (name, value) in given {
            let is_read_only = name.eq_ignore_ascii_case(READ_ONLY);
            if is_read_only && !switch(name, value)? {
                continue;
            }
            let (name, value) = match read(
                if is_read_only { DEFAULT_READ_ONLY } else { name },
                value,
            ) {
                // JDBC sends this unasked. libpq writes it in lower case, and only if it is asked to.
                Err(error) if name == "TimeZone" && error.reason == Reason::Unsupported => {
                    warnings.push(format!(
                        "times are in UTC; what would differ in {} is refused until SET TIME ZONE 'UTC'",
                        excerpt(value)
                    ));
                    ("TimeZone", value.clone())
                }
                Err(_) if TUNING.iter().any(|known| known.eq_ignore_ascii_case(name)) => {
                    warnings.push(format!("the setting {name} has no effect"));
                    continue;
                }
                read => read?,
            };
            self.settings.first.insert(name, value);
        }
        self.settings = self.settings.discarded();
        self.note_zone()?;
        Ok(warnings)
    }

    /// Tells the binder, on this node and on the leader, of a zone other than UTC.
    pub(crate) fn note_zone(&mut self) -> Result<(), Error> {
        match self.settings.current.get("TimeZone") {
            None => {}
            Some(zone) if zone == "UTC" => self.variables.remove(ZONE),
            Some(zone) => {
                self.variables.declare(ZONE, zone.as_str().into(), TypeKind::Text.into())?
            }
        }
        Ok(())
    }

    /// Whether a write would be refused now.
    pub fn is_read_only(&self) -> bool {
        match &self.state {
            State::Open(open) => open.read_only,
            _ => self.settings.is_read_only(),
        }
    }

    pub(crate) fn show(&self, name: &str) -> Result<(Column, String), Error> {
        if name == READ_ONLY {
            return Ok((Column::new(name, TypeKind::Text), spell(self.is_read_only())));
        }
        let (name, first, _) = find(name)?;
        let value = self.settings.current.get(name).map_or(*first, String::as_str);
        Ok((Column::new(*name, TypeKind::Text), value.into()))
    }
}

impl Runner<'_> {
    /// An absent value is DEFAULT.
    pub fn set(&mut self, name: &str, value: Option<&str>, scope: Scope) -> Result<()> {
        let session = &mut *self.session;
        let is_inside = session.is_in_transaction();
        if name == READ_ONLY {
            let wanted = value.map(|value| switch(name, value)).transpose()?;
            return Ok(session.set_read_only(wanted.unwrap_or(session.settings.is_read_only()))?);
        }
        let lasts = match scope {
            Scope::Local if is_inside => [false; 2],
            Scope::Local => {
                return Err(misuse("25P01", "SET LOCAL needs a transaction; BEGIN first").into());
            }
            // T-SQL's SET is no part of a transaction.
            Scope::Session => [!is_inside || self.reading == Reading::Script, true],
        };
        let was_read_only = session.settings.is_read_only();
        match value {
            None if name == "all" => session.settings.change(lasts, Values::clone_from),
            None => {
                let name = find(name)?.0;
                session.settings.change(lasts, |values, first| {
                    values.remove(name);
                    values.extend(first.get(name).map(|value| (name, value.clone())));
                });
            }
            Some(value) => {
                let (name, value) = read(name, value)?;
                session
                    .settings
                    .change(lasts, |values, _| drop(values.insert(name, value.clone())));
            }
        }
        // Whoever asks for that wants no write from here on, though a driver may have said BEGIN.
        if is_inside && !was_read_only && session.settings.is_read_only() {
            session.set_read_only(true)?;
        }
        Ok(())
    }
}
