//! Finds a cursor's place in a server's log.
//!
//! On the server that it was made on, the place is its file and its offset, once the file's start and the
//! last event prove to be the same. Elsewhere only its GTIDs can say. Neither a file's name nor a GTID alone
//! is proof, as a restored server uses both again.

use sillage_connector::retry;
use sillage_proto::Result;
use sillage_source::lost;

use super::{
    binlog::{
        cursor::{Cursor, offset, split},
        dump::{Dump, FILE_START, Start},
        event,
        gtid::Gtids,
        transaction::Log,
    },
    server::{self, Identity, Server},
};
use crate::connection::{Wire, malformed};

const PURGED: &str = "the binlog after the position has been purged";
const OTHER: &str = "the URL leads to another server, which does not go on from the position";
const REWRITTEN: &str =
    "the binlog is no longer the one that was read, as after a restore or a reset";

async fn gtids(wire: &mut Wire, variable: &str) -> Result<Gtids> {
    let [text] = wire.values(&format!("SELECT @@global.{variable}")).await?;
    Gtids::parse(&text).ok_or_else(malformed)
}

/// The log from about now on. Transactions that are being committed may or may not be in it.
pub async fn at_end(server: &Server) -> Result<Log> {
    let mut wire = server.connect().await?;
    let (file, end) = server::end_of_log(&mut wire).await?;
    let variable = if wire.is_mariadb { "gtid_binlog_pos" } else { "gtid_executed" };
    let cursor = Cursor { gtids: gtids(&mut wire, variable).await?, ..Cursor::default() };
    if server.has_gtids {
        return by_gtids(server, wire, cursor).await;
    }
    let mut log =
        by_file(server, wire, &file, Cursor { offset: end, is_anonymous: true, ..cursor }).await?;
    log.take().ok_or_else(|| retry("the binlog has just been reset"))
}

/// Fails unless the user can read the log.
pub async fn probe(server: &Server) -> Result<()> {
    let mut wire = server.connect().await?;
    let (file, _) = server::end_of_log(&mut wire).await?;
    let mut dump =
        Dump::start(wire, Start::At(&file, FILE_START as u32), server.temp.clone()).await?;
    dump.next().await.map(drop)
}

/// The log after a cursor that was made on the server `origin`.
pub async fn at(server: &Server, origin: &Identity, cursor: Cursor) -> Result<Log> {
    let mut wire = server.connect().await?;
    let files = server::files(&mut wire).await?;
    let is_home = server.identity.id == origin.id;
    let is_same = is_home && server.identity.place == origin.place;
    let (number, _) = split(cursor.offset);
    if is_home && cursor.birth != 0 {
        let is_purged = files.first().is_some_and(|(_, end)| split(*end).0 > number);
        let file = files.iter().find(|(_, end)| split(*end).0 == number && *end >= cursor.offset);
        match file.filter(|_| is_same || cursor.last_size > 0) {
            Some((file, _)) => {
                return by_file(server, wire, file, cursor).await?.ok_or_else(|| lost(REWRITTEN));
            }
            None if is_purged && is_same => {}
            None => return Err(lost(if is_same { REWRITTEN } else { OTHER })),
        }
    }
    let cause = if is_same { PURGED } else { OTHER };
    if !server.has_gtids || cursor.is_anonymous || (cursor.gtids.is_empty() && !is_same) {
        return Err(lost(cause));
    }
    let executed = if wire.is_mariadb { "gtid_binlog_state" } else { "gtid_executed" };
    if let Some(lacking) = gtids(&mut wire, executed).await?.lacks(&cursor.gtids) {
        let [is_read_only] = wire.values("SELECT @@global.read_only").await?;
        return Err(
            match !matches!(&*is_read_only, "0" | "OFF") && server::is_replica(&mut wire).await? {
                true => retry(format!(
                    "the replica has yet to apply {}, which is mirrored already; let it catch up, or promote it",
                    lacking.text()
                )),
                false => lost(OTHER),
            },
        );
    }
    if !wire.is_mariadb && cursor.gtids.lacks(&gtids(&mut wire, "gtid_purged").await?).is_some() {
        return Err(lost(PURGED));
    }
    by_gtids(server, wire, cursor).await
}

async fn by_gtids(server: &Server, mut wire: Wire, cursor: Cursor) -> Result<Log> {
    let (_, end) = server::end_of_log(&mut wire).await?;
    let dump = Dump::start(wire, Start::After(&cursor.gtids), server.temp.clone()).await?;
    let cursor = Cursor { gtids: cursor.gtids, ..Cursor::default() };
    let mut log = Log::new(dump, cursor, end, false, server.temp.clone());
    // The first step is the start of a file, which gives the cursor an offset.
    log.next().await.map(|_| log)
}

/// `None` if the file is another than the cursor's.
async fn by_file(
    server: &Server,
    wire: Wire,
    file: &str,
    mut cursor: Cursor,
) -> Result<Option<Log>> {
    let from = split(cursor.offset).1.saturating_sub(cursor.last_size.into());
    // A dump cannot start past 4 GiB.
    let from = u32::try_from(from).unwrap_or(FILE_START as u32);
    let mut dump = Dump::start(wire, Start::At(file, from), server.temp.clone()).await?;
    let mut received = dump.next().await?;
    while received.event.kind() != event::FORMAT {
        received = dump.next().await?;
    }
    let birth = received.event.seconds().max(1);
    if cursor.birth != 0 && cursor.birth != birth {
        return Ok(None);
    }
    while dump.offset < cursor.offset {
        received = match dump.next().await {
            Err(error) if !error.is_retryable() => return Ok(None),
            received => received?,
        };
    }
    let is_same = cursor.last_size == 0 || received.hash == cursor.last_hash;
    let is_there = dump.offset == cursor.offset && offset(&dump.file, 0) == offset(file, 0);
    cursor.birth = birth;
    let is_in_file = received.event.kind() != event::STOP;
    Ok((is_same && is_there).then(|| Log::new(dump, cursor, 0, is_in_file, server.temp.clone())))
}
