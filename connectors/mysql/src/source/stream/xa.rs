//! XA transactions, whose rows are logged when they are prepared, and count only when they are committed.
//!
//! The position says where each one that is prepared lies in the log. So a later run reads it from there.

use std::collections::HashMap;

use prost::Message;
use sillage_proto::Result;

use crate::source::{
    binlog::{
        cursor::Cursor,
        transaction::{Step, Transaction, Xa},
    },
    resume,
    server::Server,
};

/// This is a stored format.
#[derive(Clone, PartialEq, Message)]
pub struct Prepared {
    #[prost(string, tag = "1")]
    pub name: String,
    /// The place before it.
    #[prost(message, required, tag = "2")]
    pub cursor: Cursor,
}

pub struct Waiting {
    pub prepared: Vec<Prepared>,
    /// Those of them that this run has read.
    held: HashMap<String, Box<Transaction>>,
}

impl Waiting {
    pub fn new(prepared: Vec<Prepared>) -> Waiting {
        Waiting { prepared, held: HashMap::new() }
    }

    pub fn hold(&mut self, name: String, cursor: Cursor, mut transaction: Box<Transaction>) {
        self.forget(&name);
        transaction.events.detach();
        self.prepared.push(Prepared { name: name.clone(), cursor });
        self.held.insert(name, transaction);
    }

    pub fn forget(&mut self, name: &str) {
        self.prepared.retain(|own| own.name != name);
        self.held.remove(name);
    }

    /// The rows of one that commits at `offset`. `None` if they are from before the source, or are purged.
    pub async fn take(
        &mut self,
        server: &Server,
        name: &str,
        offset: u64,
    ) -> Result<Option<Box<Transaction>>> {
        let prepared = self.prepared.extract_if(.., |own| own.name == name).next();
        let (None, Some(Prepared { cursor, .. })) = (self.held.get(name), prepared) else {
            return Ok(self.held.remove(name));
        };
        let search = async {
            let mut log = resume::at(server, &server.identity, cursor).await?;
            while log.cursor.offset < offset {
                if let Step::Transaction(found) = log.next().await?
                    && matches!(&found.xa, Some(Xa::Prepare(own)) if own == name)
                {
                    return Ok(Some(found));
                }
            }
            Ok(None)
        };
        search
            .await
            .or_else(|error| if sillage_source::is_lost(&error) { Ok(None) } else { Err(error) })
    }
}
