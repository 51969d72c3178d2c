//! One value of a record, and its text and JSON forms. Both are lossless: a value that no JSON
//! number holds exactly becomes a string.

use std::borrow::Cow;

use serde::{Serialize, Serializer};
use serde_json::Value as Json;
use sillage_client::v1::Value;

/// One value of a record.
#[derive(Clone, Copy, Debug)]
pub enum Cell<'a> {
    /// A value from a table.
    Value(&'a Value),
    /// A string that the command supplies, such as a column's name.
    Text(&'a str),
    /// A fact about the cluster. In the text form, the items of an array are joined by commas.
    Json(&'a Json),
}

impl<'a> Cell<'a> {
    /// NULL.
    pub const NULL: Cell<'static> = Cell::Value(&Value::NULL);

    /// The text, or `None` for NULL.
    pub(super) fn text(self) -> Option<Cow<'a, str>> {
        Some(match self {
            Cell::Value(Value { kind: None }) | Cell::Json(Json::Null) => return None,
            Cell::Value(value) => {
                value.as_text().map_or_else(|| value.to_string().into(), Cow::from)
            }
            Cell::Text(text) => text.into(),
            Cell::Json(Json::String(text)) => text.into(),
            Cell::Json(Json::Array(items)) => {
                let items = items.iter().filter_map(|item| Cell::Json(item).text());
                Vec::from_iter(items).join(",").into()
            }
            Cell::Json(other) => other.to_string().into(),
        })
    }
}

impl Serialize for Cell<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match *self {
            Cell::Text(text) => out.serialize_str(text),
            Cell::Json(json) => json.serialize(out),
            Cell::Value(value) => value.serialize(out),
        }
    }
}
