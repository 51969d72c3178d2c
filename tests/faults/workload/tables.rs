//! The tables of a run, and how calls, rows and changes map to the terms of its history.

use futures_util::TryStreamExt;
use sillage_client::{
    Client, Read, Result, Scan, Transaction, row,
    v1::{self, Column, CompareOperator, Row, Start, TypeKind},
};

use crate::history::{Action, Change, Moment, Sighting, Value};

pub const CONSUMER: &str = "follower";
const INSTANCES: [&str; 2] = ["dbo_registers", "dbo_appends"];

/// `appends` has no key, so a write that takes effect twice leaves two rows. `bulk` is for volume.
pub async fn create(client: &Client) {
    let int = |name| Column::new(name, TypeKind::Int64);
    let tables = Transaction::new()
        .create_table("registers", [int("value"), int("key")], ["key"])
        .create_table("appends", [int("value")], [])
        .create_table("bulk", [int("id"), Column::new("noise", TypeKind::Text)], ["id"])
        .enable_database_capture();
    let tables =
        ["registers", "appends", "bulk"].into_iter().fold(tables, Transaction::enable_capture);
    client.write(tables).await.unwrap();
    client.create_consumer(CONSUMER, INSTANCES, Start::oldest()).await.unwrap();
}

pub fn transaction(action: Action) -> Transaction {
    let empty = Transaction::new();
    match action {
        Action::Read(_) => empty,
        Action::Write(key, value) => empty.upsert("registers", [row![value, key]]),
        Action::Swap { key, from, to } => match from {
            Some(from) => {
                empty.check_value("registers", row![key], "value", CompareOperator::Equal, from)
            }
            None => empty.check_absent("registers", row![key]),
        }
        .upsert("registers", [row![to, key]]),
        Action::Append(value) => empty.insert("appends", [row![value]]),
    }
}

/// The batch `number` of `bulk`: 256 KiB that compression hardly shrinks.
pub fn bulk(number: i64) -> Transaction {
    let noisy = |id: i64| {
        let mut noise = vec![0; 16 << 10];
        fastrand::Rng::with_seed(id as u64).fill(&mut noise);
        noise.iter_mut().for_each(|byte| *byte = b'0' + *byte % 64);
        row![id, String::from_utf8(noise).unwrap()]
    };
    Transaction::new().insert("bulk", (16 * number..16 * (number + 1)).map(noisy))
}

pub fn value(row: &Row) -> Value {
    row.values[0].as_integer().unwrap()
}

fn key(row: &Row) -> Option<i64> {
    row.values.get(1).map(|key| key.as_integer().unwrap())
}

pub fn change(change: &v1::Change) -> Change {
    let after = change.after.as_ref().expect("no client deletes");
    let (lsn, before) = (change.lsn.parse().unwrap(), change.before.as_ref().map(value));
    Change { lsn, key: key(after), before, after: value(after) }
}

async fn rows(client: &Client, table: &str) -> Result<Vec<Row>> {
    let pages: Vec<_> = client.scan(Scan::new(table)).try_collect().await?;
    Ok(pages.into_iter().flat_map(|page| page.rows).map(|stored| stored.row.unwrap()).collect())
}

/// Reads all that the history is about from the node of `client`.
pub async fn sight(client: &Client, node: usize, began: Moment) -> Result<Sighting> {
    let appends = rows(client, "appends").await?.iter().map(value).collect();
    let registers = rows(client, "registers").await?;
    let registers = registers.iter().map(|row| (key(row).unwrap(), value(row))).collect();
    let pages: Vec<_> =
        client.read_pages(Read::new(INSTANCES, Start::oldest())).try_collect().await?;
    let changes = pages.iter().flat_map(|page| &page.changes).map(change).collect();
    Ok(Sighting { node, began, appends, registers, changes })
}
