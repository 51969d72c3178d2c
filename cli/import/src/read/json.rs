//! Reads the rows of a JSON file: objects one after another, or inside one array.
//!
//! Objects are cut out of the text and parsed one at a time, so an array of any size takes no more
//! memory than its largest row. A number keeps the text that it was written as. Each key is given a
//! slot when it first appears.

use std::{collections::HashMap, fmt};

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use sillage_proto::{excerpt, limits, name};

use super::{
    record::{Record, Syntax},
    text::{Text, ends_line, piece},
};
use crate::{Error, Options, Result};

pub struct Json<'a> {
    text: Text,
    options: &'a Options,
    /// The line of the `[` that is still to be closed.
    array: Option<u64>,
    object: Vec<u8>,
    pub keys: Keys,
    rows: u64,
}

/// The keys seen so far.
#[derive(Default)]
pub struct Keys {
    pub names: Vec<String>,
    slots: HashMap<String, usize>,
    /// The last row that had each key.
    last_row: Vec<u64>,
}

impl<'a> Json<'a> {
    pub fn new(mut text: Text, options: &'a Options) -> Result<Self> {
        if !options.columns.is_empty() {
            return Err(Error::new("JSON names its own columns; leave out --columns"));
        }
        text.skip_while(|byte| byte.is_ascii_whitespace())?;
        let array = text.eat(b'[')?.then_some(text.line());
        Ok(Json { text, options, array, object: Vec::new(), keys: Keys::default(), rows: 0 })
    }

    pub fn next(&mut self, record: &mut Record) -> Result<bool> {
        if !self.find_object()? {
            return Ok(false);
        }
        let line = self.text.line();
        record.start(line);
        self.rows += 1;
        self.cut_object()?;
        let object = piece(&self.object, line)?;
        let members = serde_json::Deserializer::from_str(object).deserialize_map(Members);
        for (key, raw) in members.map_err(|error| malformed(object, line, &error))? {
            let fault = |message: String| Error::at(line, message).in_column(&key);
            let slot = self.keys.slot(&key, self.rows).map_err(fault)?;
            let raw = raw.get();
            match raw.as_bytes().first() {
                Some(b'"') => {
                    let text: String = serde_json::from_str(raw).map_err(|e| fault(cause(&e)))?;
                    let null = self.options.nulls.contains(&text);
                    record.push(slot, if null { Syntax::Null } else { Syntax::String }, &text)?;
                }
                Some(b'n') => record.push(slot, Syntax::Null, raw)?,
                Some(b'{' | b'[') => record.push(slot, Syntax::Document, raw)?,
                _ => record.push(slot, Syntax::Literal, raw)?,
            }
        }
        Ok(true)
    }

    /// Moves to the next `{`, if there is one.
    fn find_object(&mut self) -> Result<bool> {
        loop {
            let next = self.text.skip_while(|byte| byte.is_ascii_whitespace() || byte == b',')?;
            let line = self.text.line();
            match (next, self.array) {
                _ if self.options.last_line.is_some_and(|last| line > last) => return Ok(false),
                (Some(b'{'), _) => return Ok(true),
                (None, None) => return Ok(false),
                (None, Some(opened)) => {
                    let message = "the array that opens here is never closed; is the file cut off?";
                    return Err(Error::at(opened, message));
                }
                (Some(b']'), Some(_)) => {
                    self.text.advance(1);
                    self.array = None;
                }
                (Some(_), _) => {
                    self.object.clear();
                    self.text.take_until(&mut self.object, ends_line)?;
                    let found = excerpt(piece(&self.object, line)?);
                    let advice = match self.rows {
                        0 => format!("--skip {line} if it is a title, or --input-format csv"),
                        _ => format!("--last-line {} if it is a footer", line - 1),
                    };
                    let message = format!(
                        "{found} is not a JSON object; write a row as {{\"column\": value}}, or \
                         pass {advice}"
                    );
                    return Err(Error::at(line, message));
                }
            }
        }
    }

    /// Moves the text up to the matching `}` into `self.object`. Malformed JSON is cut somewhere
    /// past its fault, so that the parser can report the fault.
    fn cut_object(&mut self) -> Result<()> {
        let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
        self.object.clear();
        let last = self.text.take_until(&mut self.object, |byte| {
            match byte {
                b'\r' | b'\n' if in_string => return true,
                _ if escaped => escaped = false,
                b'\\' => escaped = in_string,
                b'"' => in_string = !in_string,
                b'{' if !in_string => depth += 1,
                b'}' if !in_string => depth -= 1,
                _ => {}
            }
            depth == 0
        })?;
        if last == Some(b'}') {
            self.object.push(b'}');
            self.text.advance(1);
        }
        Ok(())
    }
}

impl Keys {
    /// The slot of `key`, which is added if it is new. Keys that differ only in case are the same
    /// column, unless one row has both.
    fn slot(&mut self, key: &str, row: u64) -> std::result::Result<usize, String> {
        let key = key.trim();
        let known = self.slots.get(key).copied().or_else(|| {
            (0..self.names.len())
                .find(|&slot| self.last_row[slot] != row && name::matches(&self.names[slot], key))
        });
        match known {
            Some(slot) if self.last_row[slot] == row => Err("the object has this key twice".into()),
            Some(slot) => {
                self.last_row[slot] = row;
                Ok(slot)
            }
            None if key.is_empty() => Err("a key is empty; give it a name".into()),
            None if self.names.len() == limits::COLUMNS => {
                Err(format!("the rows have more than the limit of {} columns", limits::COLUMNS))
            }
            None => {
                self.slots.insert(key.to_owned(), self.names.len());
                self.names.push(key.to_owned());
                self.last_row.push(row);
                Ok(self.names.len() - 1)
            }
        }
    }
}

fn malformed(object: &str, line: u64, error: &serde_json::Error) -> Error {
    if error.is_eof() {
        return Error::at(line, "the object or a string in it is never closed");
    }
    let lines_down = error.line().saturating_sub(1);
    let text = object.lines().nth(lines_down).unwrap_or_default();
    let rest = &text[text.floor_char_boundary(error.column().saturating_sub(1))..];
    let place = match lines_down {
        0 => excerpt(rest),
        _ => format!("{} on line {}", excerpt(rest), line + lines_down as u64),
    };
    let advice = match rest.starts_with("NaN") || rest.starts_with("Infinity") {
        true => "; JSON has no such number, so write null, or put it in quotes",
        false => "",
    };
    Error::at(line, format!("the row is not valid JSON: {} at {place}{advice}", cause(error)))
}

/// The parser's message without its line and column, which count from the start of the object.
fn cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message.split(" at line ").next().unwrap_or_default().to_owned()
}

/// Reads the members of an object in order, duplicate keys included, and leaves their values
/// unparsed.
struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(
        self,
        mut map: A,
    ) -> std::result::Result<Self::Value, A::Error> {
        // One member past the limit is enough for the caller to refuse the row.
        let mut kept = Vec::new();
        while let Some(member) = map.next_entry()? {
            if kept.len() <= limits::COLUMNS {
                kept.push(member);
            }
        }
        Ok(kept)
    }
}
