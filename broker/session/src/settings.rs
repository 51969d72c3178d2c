//! A session's settings: SET, RESET and SHOW, and those that a driver sends as it connects.
//!
//! A setting is honoured, or accepted because it asks for what Sillage does anyway, or refused.
//! So a value is validated when it is set, and stored in a canonical spelling. A change inside a
//! transaction can be undone by its rollback or, with SET LOCAL, by its commit too.

use std::{collections::BTreeMap, time::Duration};

use sillage_frontend::postgres::SERVER_VERSION;
use sillage_proto::{Error, Reason, Result, excerpt, limits, name::DEFAULT_SCHEMA};
use sillage_sql::{
    error::{bad_value, instead},
    syntax::Script,
};

/// The values that a setting accepts.
enum Accepts {
    Text,
    Switch,
    Milliseconds,
    /// A list of schemas.
    Names,
    /// Any of these `|`-separated values, all of which ask for what Sillage does anyway.
    Same(&'static str),
    /// Like `Same`, but SHOW returns the value that was set rather than the default.
    Among(&'static str),
}

const ON: Accepts = Accepts::Same("on|true|yes|1");
const LEVELS: Accepts =
    Accepts::Same("serializable|repeatable read|read committed|read uncommitted");
const STYLES: &str = "iso|iso,mdy|iso,dmy|iso,ymd|mdy,iso|dmy,iso|ymd,iso";
const UTC: &str = "utc|etc/utc|gmt|etc/gmt|uct|universal|zulu|z|0|+00|+00:00|gmt+00:00|gmt-00:00";
/// The access mode of the open transaction, which the session holds rather than [`Settings`].
pub const READ_ONLY: &str = "transaction_read_only";
pub const SEARCH_PATH: &str = "search_path";
pub const SKIP_TRIGGERS: &str = "skip_triggers";
const ACCEPT_GAPS: &str = "accept_gaps";
const DEFAULT_READ_ONLY: &str = "default_transaction_read_only";

/// Every setting: its canonical name, its default, and the values that it accepts.
const SETTINGS: &[(&str, &str, Accepts)] = &[
    (ACCEPT_GAPS, "off", Accepts::Switch),
    ("ansi_nulls", "on", ON),
    ("ansi_padding", "on", ON),
    ("ansi_warnings", "on", ON),
    ("application_name", "", Accepts::Text),
    ("arithabort", "on", ON),
    ("bytea_output", "hex", Accepts::Same("hex")),
    ("client_encoding", "UTF8", Accepts::Same("utf8|utf-8|unicode")),
    ("client_min_messages", "notice", Accepts::Text),
    ("concat_null_yields_null", "on", ON),
    ("context", "", Accepts::Text),
    // A date starts with its year, so the order decides nothing.
    ("DateStyle", "ISO, MDY", Accepts::Same(STYLES)),
    ("default_transaction_isolation", "serializable", LEVELS),
    (DEFAULT_READ_ONLY, "off", Accepts::Switch),
    // Above 0, each asks for the shortest exact digits.
    ("extra_float_digits", "1", Accepts::Among("1|2|3")),
    ("IntervalStyle", "postgres", Accepts::Same("postgres")),
    ("lock_timeout", "0", Accepts::Same("0")),
    ("max_index_keys", "32", Accepts::Same("32")),
    ("nocount", "off", Accepts::Switch),
    ("quoted_identifier", "on", ON),
    (SEARCH_PATH, DEFAULT_SCHEMA, Accepts::Names),
    ("server_encoding", "UTF8", Accepts::Same("utf8")),
    ("server_version", SERVER_VERSION, Accepts::Same(SERVER_VERSION)),
    ("server_version_num", "160000", Accepts::Same("160000")),
    (SKIP_TRIGGERS, "off", Accepts::Switch),
    ("standard_conforming_strings", "on", ON),
    ("statement_timeout", "0", Accepts::Milliseconds),
    ("TimeZone", "UTC", Accepts::Same(UTC)),
    ("transaction_isolation", "serializable", LEVELS),
    ("xact_abort", "on", ON),
];

/// PostgreSQL's settings that change no result. At connection time they get a warning rather than
/// an error.
const TUNING: [&str; 7] = [
    "geqo",
    "idle_in_transaction_session_timeout",
    "idle_session_timeout",
    "jit",
    "lock_timeout",
    "synchronous_commit",
    "work_mem",
];

/// The settings that have been set, by canonical name. The rest have their defaults.
pub type Values = BTreeMap<&'static str, String>;

#[derive(Clone, Default)]
pub struct Settings {
    /// What the client connected with, which RESET goes back to.
    initial: Values,
    current: Values,
    /// The values after a rollback and after a commit, once a transaction has changed a setting.
    outcomes: Option<[Values; 2]>,
}

fn find(name: &str) -> Result<&'static (&'static str, &'static str, Accepts)> {
    SETTINGS.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name)).ok_or_else(|| {
        let message = format!("there is no setting {}; leave it out", excerpt(name));
        Error::new(Reason::UnknownObject, message)
    })
}

/// Checks that SET, RESET or SHOW knows this name.
pub fn check_name(name: &str) -> Result<()> {
    if [READ_ONLY, "all"].contains(&name) { Ok(()) } else { find(name).map(drop) }
}

/// Parses a boolean. As in PostgreSQL, a prefix of a word is enough.
pub fn parse_switch(name: &str, value: &str) -> Result<bool> {
    let given = value.to_lowercase();
    let starts = |word: &str| !given.is_empty() && given != "o" && word.starts_with(&given);
    let words = ["on", "true", "yes", "1", "off", "false", "no", "0"];
    let place = words.into_iter().position(starts).ok_or_else(|| {
        bad_value("22023", format!("{name} cannot be {}; write on or off", excerpt(value)))
    })?;
    Ok(place < 4)
}

pub fn spell(is_on: bool) -> String {
    if is_on { "on" } else { "off" }.into()
}

fn milliseconds(value: &str) -> Option<u32> {
    let (digits, unit) = value.split_at(value.bytes().take_while(u8::is_ascii_digit).count());
    let units = [("", 1), ("ms", 1), ("s", 1000), ("min", 60_000), ("h", 3_600_000)];
    digits.parse::<u32>().ok()?.checked_mul(units.iter().find(|(name, _)| *name == unit.trim())?.1)
}

fn schemas(list: &str) -> Result<Vec<String>> {
    if ["", "\"\""].contains(&list.trim()) { Ok(Vec::new()) } else { Script::parse_names(list) }
}

/// Validates a value. Returns the setting's canonical name and the value's canonical spelling.
fn parse(name: &str, value: &str) -> Result<(&'static str, String)> {
    let (name, default, accepts) = find(name)?;
    if value.len() > limits::CONTEXT_BYTES {
        let message = "a setting is over 1,024 bytes; shorten it";
        return Err(Error::limit(limits::CONTEXT_BYTES, message));
    }
    let refusal = |advice: String| instead(format!("{name} = {}", excerpt(value)), &advice);
    let is_among = |words: &str| {
        words.split('|').any(|one| one.eq_ignore_ascii_case(&value.replace(", ", ",")))
    };
    let value = match accepts {
        Accepts::Text => value.into(),
        Accepts::Names => schemas(value)
            .map(|_| value.into())
            .map_err(|_| refusal("write schemas with commas between them".into()))?,
        Accepts::Switch => spell(parse_switch(name, value)?),
        Accepts::Milliseconds => milliseconds(value)
            .ok_or_else(|| refusal("write a whole number of ms, s, min or h".into()))?
            .to_string(),
        Accepts::Same(words) if is_among(words) => (*default).into(),
        Accepts::Same(_) => return Err(refusal(format!("it is always {default}"))),
        Accepts::Among(words) if is_among(words) => value.into(),
        Accepts::Among(words) => {
            return Err(refusal(format!("write {}", words.replace('|', " or "))));
        }
    };
    Ok((name, value))
}

impl Settings {
    pub fn new(context: String) -> Settings {
        Settings { current: [("context", context)].into(), ..Settings::default() }
    }

    /// The settings as they were when the client connected, for DISCARD ALL.
    pub fn discarded(&self) -> Settings {
        Settings { initial: self.initial.clone(), current: self.initial.clone(), outcomes: None }
    }

    /// The context text of the session's commits.
    pub fn context(&self) -> &str {
        self.current.get("context").map_or("", String::as_str)
    }

    fn is_on(&self, name: &str) -> bool {
        self.current.get(name).is_some_and(|value| value == "on")
    }

    pub fn is_read_only(&self) -> bool {
        self.is_on(DEFAULT_READ_ONLY)
    }

    /// Whether a read of all changes goes on at a gap.
    pub fn accepts_gaps(&self) -> bool {
        self.is_on(ACCEPT_GAPS)
    }

    pub fn skips_triggers(&self) -> bool {
        self.is_on(SKIP_TRIGGERS)
    }

    pub fn has_default_path(&self) -> bool {
        self.current.get(SEARCH_PATH).is_none_or(|path| path == DEFAULT_SCHEMA)
    }

    /// The schemas of `search_path`, with `user` in place of `$user`.
    pub fn search_path(&self, user: &str) -> Vec<String> {
        let path = schemas(self.current.get(SEARCH_PATH).map_or(DEFAULT_SCHEMA, String::as_str));
        path.into_iter()
            .flatten()
            .map(|schema| if schema == "$user" { user.into() } else { schema })
            .collect()
    }

    /// The name and the current value of each setting.
    pub fn all(&self) -> impl Iterator<Item = (&'static str, &str)> {
        SETTINGS.iter().filter_map(|(name, ..)| self.get(name).ok())
    }

    /// About how much memory a copy takes.
    pub fn bytes(&self) -> usize {
        let all = self.outcomes.iter().flatten().chain([&self.initial, &self.current]);
        all.map(|values| 512 + values.values().map(String::len).sum::<usize>()).sum()
    }

    pub fn statement_timeout(&self) -> Option<Duration> {
        let time = self.current.get("statement_timeout")?.parse().ok().filter(|&time| time > 0);
        time.map(Duration::from_millis)
    }

    /// Undoes the transaction's changes, and returns the values to pass to [`Settings::commit`] if
    /// it commits.
    pub fn roll_back(&mut self) -> Option<Values> {
        let [before, after] = self.outcomes.take()?;
        self.current = before;
        Some(after)
    }

    pub fn commit(&mut self, after: Values) {
        self.current = after;
    }

    /// The time zone, if the client has named one.
    pub fn zone(&self) -> Option<&str> {
        self.current.get("TimeZone").map(String::as_str)
    }

    /// A setting's canonical name and current value.
    pub fn get(&self, name: &str) -> Result<(&'static str, &str)> {
        let (name, default, _) = find(name)?;
        Ok((name, self.current.get(name).map_or(*default, String::as_str)))
    }

    /// Applies the settings that a driver sends as it connects, which RESET then goes back to.
    /// Returns a warning for each that has no effect.
    pub fn configure(&mut self, given: &[(String, String)]) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        for (name, value) in given {
            let is_read_only = name.eq_ignore_ascii_case(READ_ONLY);
            if is_read_only && !parse_switch(name, value)? {
                continue;
            }
            let setting = if is_read_only { DEFAULT_READ_ONLY } else { name };
            let (name, value) = match parse(setting, value) {
                // JDBC sends this unasked. libpq spells it in lower case, and only on request.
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
                Ok((SKIP_TRIGGERS, _)) => {
                    return Err(instead(
                        "skip_triggers for a whole session",
                        "BEGIN, and SET LOCAL it",
                    ));
                }
                parsed => parsed?,
            };
            self.initial.insert(name, value);
        }
        *self = self.discarded();
        Ok(warnings)
    }

    /// SET or, with no value, RESET. `lasts` says whether the change outlasts a rollback, and
    /// whether it outlasts a commit.
    pub fn set(&mut self, name: &str, value: Option<&str>, lasts: [bool; 2]) -> Result<()> {
        match value {
            None if name == "all" => self.change(lasts, Values::clone_from),
            None => {
                let name = find(name)?.0;
                self.change(lasts, |values, initial| {
                    values.remove(name);
                    values.extend(initial.get(name).map(|value| (name, value.clone())));
                });
            }
            Some(value) => {
                let (name, value) = parse(name, value)?;
                self.change(lasts, |values, _| drop(values.insert(name, value.clone())));
            }
        }
        Ok(())
    }

    /// Applies `change`, which also gets the initial values, now and to each outcome in `lasts`.
    fn change(&mut self, lasts: [bool; 2], change: impl Fn(&mut Values, &Values)) {
        if lasts != [true; 2] {
            self.outcomes.get_or_insert_with(|| [self.current.clone(), self.current.clone()]);
        }
        let outcomes = self.outcomes.iter_mut().flatten().zip(lasts).filter(|(_, lasts)| *lasts);
        for values in outcomes.map(|(values, _)| values).chain([&mut self.current]) {
            change(values, &self.initial);
        }
    }
}
