//! All the ways in which a topic's record may differ from Debezium's.

use serde_json::Value as Json;

use super::cases;

const SOURCE: &str = "/value/payload/source/";
const TRANSACTION: &str = "/value/payload/transaction/";
const V: &str = "/value/payload/after/v";

/// One place where two records differ.
pub struct Difference<'a> {
    /// The type of the table's column `v`, or the name of a table of the story.
    pub of: &'a str,
    /// The row's key, and its `v` as the database prints that.
    pub id: usize,
    pub value: &'a str,
    /// Our record.
    pub record: &'a Json,
    /// As in `/value/payload/source/lsn`. Empty if Debezium has left the record out.
    pub path: &'a str,
    pub ours: Option<&'a Json>,
    pub theirs: Option<&'a Json>,
}

impl Difference<'_> {
    /// Whether it is in the value of one of these fields, which both have.
    fn is_in(&self, parent: &str, names: &[&str]) -> bool {
        let name = self.path.strip_prefix(parent);
        name.is_some_and(|name| names.contains(&name)) && self.ours.and(self.theirs).is_some()
    }

    fn texts(&self) -> Option<[&str; 2]> {
        Some([self.ours?.as_str()?, self.theirs?.as_str()?])
    }

    fn is_common(&self) -> bool {
        let (times, value) = (["ts_ms", "ts_us", "ts_ns"], &self.record["value"]["payload"]);
        let is_flagged = !self.record["headers"]["__sillage.exact"].is_null();
        let is_enum = ["enum", "set", "mood"].iter().any(|name| self.of.starts_with(name));
        self.path.starts_with("/headers/__debezium.context.")
            || self.path == "/headers/__sillage.exact"
            || self.is_in("/value/payload/", &times)
            || self.is_in(SOURCE, &["version"])
            || (value["op"] == "r" && self.is_in(SOURCE, &[&times[..], &["snapshot", "txId", "file"]].concat()))
            || (is_enum && self.path.ends_with("/fields/v/parameters"))
            // Debezium wraps or shifts what its form cannot hold.
            || (is_flagged && self.path == V)
    }
}

pub fn of_postgres(one: &Difference) -> bool {
    let Difference { of, path, .. } = *one;
    let is_known = one.id < super::differences(of).count();
    let array =
        ["alone", "with_null"].into_iter().find(|name| path.split('/').any(|own| own == *name));
    let is_near = || Some(one.ours?.as_i64()?.abs_diff(one.theirs?.as_i64()?) <= 1);
    let has_null = array == Some("with_null") || one.value == "null";
    one.is_common()
        || one.is_in(SOURCE, &["lsn", "sequence"])
        || (one.is_in(TRANSACTION, &["id"]) && one.texts().is_some_and(|[ours, theirs]| ours.split(':').next() == theirs.split(':').next()))
        || (is_known && (path.is_empty() || path.starts_with("/value/payload/after/")))
        // It does not count the rows that it has left out.
        || (["timetz", "interval"].contains(&of) && one.is_in(TRANSACTION, &["total_order", "data_collection_order"]))
        || (of.starts_with("interval") && path == V && is_near() == Some(true))
        || (of == "numeric(2,-3)" && path.ends_with("/parameters/scale"))
        || (array.is_some() && cases::has_no_arrays(of))
        || (array.is_some() && path.contains("/items/") && ["mood", "ltree", "tsvector"].contains(&of))
        || (array.is_some() && path.starts_with("/value/payload/") && cases::spoils_array(of, one.value, has_null))
}

/// With every number as a double.
fn blurred(json: Json) -> Json {
    match json {
        Json::Number(number) => format!("{:.12e}", number.as_f64().unwrap() + 0.0).into(),
        Json::Array(items) => items.into_iter().map(blurred).collect(),
        Json::Object(fields) => {
            fields.into_iter().map(|(name, own)| (name, blurred(own))).collect()
        }
        other => other,
    }
}

pub fn of_mysql(one: &Difference) -> bool {
    let Difference { of, path, value, .. } = *one;
    let json = |text| serde_json::from_str(text).map(blurred).ok();
    let is_wrong_there = match of.split('(').next().unwrap() {
        "bigint unsigned" => value.parse::<i64>().is_err(),
        "year" => value == "0000",
        "date" | "datetime" => value.starts_with("000"),
        "enum" | "set" => value.contains(['😀', '😁', '\\']),
        "json" => {
            value.contains("base64:")
                || one.texts().is_some_and(|[ours, theirs]| json(ours) == json(theirs))
        }
        _ => false,
    };
    one.is_common()
        || one.is_in(SOURCE, &["server_id", "pos", "row", "thread"])
        || (of == "float(7,2)" && path.ends_with("/fields/v/type"))
        || (path == V && is_wrong_there)
}
