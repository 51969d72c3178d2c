//! What a source adds to a change, as every format shows it: a commit's origin, and a gap.

use serde_json::{Value, json};
use sillage_client::v1::{ChangeSchema, Gap, GapEvent, Origin, Page};

use super::{note, time, unless_empty};

/// The fields of an origin that a table and CSV have as columns, each after `source_`.
pub const ORIGIN_FIELDS: [&str; 4] = ["time", "position", "transaction", "resync"];

/// Whether the schema's table mirrors another database's.
pub fn is_mirrored(schema: &ChangeSchema) -> bool {
    let mut types = schema.columns.iter().map(|column| &column.source_type);
    types.any(|name| !name.is_empty() && !name.starts_with("sql:"))
}

pub fn origin(origin: &Origin) -> Value {
    json!({
        "time": unless_empty(&time(origin.time)),
        "position": origin.position,
        "transaction": unless_empty(&origin.transaction),
        "resync": origin.resync,
    })
}

pub fn gap(gap: &Gap) -> Value {
    json!({
        "cause": gap.cause,
        "from_position": unless_empty(&gap.from_position),
        "to_position": unless_empty(&gap.to_position),
        "from_time": unless_empty(&time(gap.from_time)),
        "to_time": unless_empty(&time(gap.to_time)),
    })
}

/// Tells of each gap event of a page on stderr, as a program that reads stdout may pass over it.
pub fn note_gaps(page: &Page) {
    for change in page.changes.iter().filter(|change| change.gap.is_some()) {
        let schema = page.schemas.iter().find(|schema| schema.id == change.schema_id);
        let instance = schema.map(|schema| schema.instance.clone()).unwrap_or_default();
        let event = GapEvent { instance, lsn: change.lsn.clone(), gap: change.gap.clone() };
        note(format_args!("There is {event}."));
    }
}
