//! Pages of a snapshot of the past. Every node that has the pin works out the same rows in the same order,
//! so any of them can serve the next page.

use prost::Message;
use sillage_capture::{Limits, token::Token};
use sillage_log::Id;
use sillage_proto::{EncodedRows, Error, v1::ReadSnapshotRequest};
use sillage_sql::Flow;
use sillage_storage::fault::Result;

use super::History;
use crate::state::view::{PageFill, snapshot_test};

/// Where the next page starts.
#[derive(Clone, PartialEq, Message)]
struct PageToken {
    #[prost(uint32, tag = "1")]
    table: Id,
    #[prost(bytes = "vec", tag = "2")]
    key: Vec<u8>,
    /// How many rows with that key earlier pages have had. Only equal rows share one.
    #[prost(uint64, tag = "3")]
    passed: u64,
}

impl Token for PageToken {
    const LETTER: char = 'H';
    const WHAT: &'static str = "the token of a page of this snapshot";
}

pub fn page(history: &History, request: &ReadSnapshotRequest) -> Result<EncodedRows> {
    let (schema, table, all) = (history.schema(), history.kept.table.def.id, history.everything());
    let start = match request.page_token.as_str() {
        "" => PageToken { table, key: all.0.clone(), passed: 0 },
        token => PageToken::from_token(token)?,
    };
    if start.table != table || !start.key.starts_with(&all.0) {
        return Err(
            Error::invalid("the page token is of another table; start again with none").into()
        );
    }
    let test = snapshot_test(request, &history.kept.table.def.name, &schema.columns)?;
    let (events, used) = (history.events(&all, &|| Ok(()))?, vec![true; schema.columns.len()]);
    let mut fill = PageFill::new(Limits::new(request.limits)?, schema.columns.len());
    let (mut rows, mut at) = (EncodedRows::default(), PageToken { passed: 0, ..start.clone() });
    let span = (start.key.clone(), all.1);
    let _ = history.versions(&events, &span, &used, &|| Ok(()), &mut |version| {
        if version.key != at.key {
            at.passed = 0;
            version.key.clone_into(&mut at.key);
        }
        if at.key != start.key || at.passed >= start.passed {
            if !fill.admit(&version.image) {
                rows.next_page_token = at.to_token();
                return Ok(Flow::Break(()));
            } else if test(&version.image)? {
                rows.push(&version.image);
            }
        }
        at.passed += 1;
        Ok(Flow::Continue(()))
    })?;
    Ok(rows)
}
