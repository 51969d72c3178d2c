//! Runs several DDL statements that must not be left half done. They are first stored in a row of the state
//! table, and whichever run finds that row runs them all again.

use sillage_connector::fatal;
use sillage_proto::Result;
use sillage_sink::STATE_TABLE;

use super::session::Connection;
use crate::connection::{code, string};

/// The foreign key to drop does not exist.
const DONE_ALREADY: u16 = 1091;

/// SQL for the row's key. `uid` is the job's, as a string literal.
fn key(uid: &str) -> String {
    format!("CONCAT({uid}, ' ddl')")
}

pub async fn run(db: &mut Connection, uid: &str, statements: &[String]) -> Result<()> {
    let (key, list) = (key(uid), string(&serde_json::Value::from(statements).to_string()));
    db.run(&format!("REPLACE INTO {STATE_TABLE} VALUES ({key}, '', '', {list})")).await?;
    finish(db, uid).await
}

/// A statement that is refused does not keep the later ones from running.
pub async fn finish(db: &mut Connection, uid: &str) -> Result<()> {
    let row = format!("FROM {STATE_TABLE} WHERE job = {}", key(uid));
    let Some(list) = db.query(&format!("SELECT state {row}")).await?.concat().pop() else {
        return Ok(());
    };
    let mut refusal = None;
    for statement in serde_json::from_str::<Vec<String>>(&list).unwrap_or_default() {
        match db.run_ddl(&statement).await {
            Err(error) if error.is_retryable() => return Err(error),
            Err(error) if code(&error) != DONE_ALREADY => {
                refusal =
                    Some(fatal(format!("{statement} has failed ({error}); run that by hand")));
            }
            _ => {}
        }
    }
    db.run(&format!("DELETE {row}")).await?;
    refusal.map_or(Ok(()), Err)
}
