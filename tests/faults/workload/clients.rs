//! The three kinds of client.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use fastrand::Rng;
use sillage_client::{Client, Pull, Reason, Result, Transaction, new_request_id, row};
use tokio::time::{sleep, timeout};

use super::{Record, tables};
use crate::history::{Action, Key, Moment, Outcome, Value};

const REGISTERS: Key = 3;
/// After this long, fresh registers take over: the search is quadratic in the calls of one.
const REGISTER_LIFE: Moment = 4000;
const CALL_TIMEOUT: Duration = Duration::from_secs(5);

/// Makes one attempt. Any error that a fault does not explain is a panic.
async fn attempt(limit: Duration, call: impl Future<Output = Result<Outcome>>) -> Outcome {
    match timeout(limit, call).await {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(error)) if error.reason == Reason::CheckFailed => Outcome::Mismatch,
        Ok(Err(error)) if error.reason == Reason::DiskFull => Outcome::Refused,
        Ok(Err(error)) if !error.is_retryable() => panic!("{:?}: {error}", error.reason),
        Ok(Err(_)) | Err(_) => Outcome::Unknown,
    }
}

async fn write(client: &Client, transaction: &Transaction) -> Result<Outcome> {
    Ok(Outcome::Committed(client.write(transaction).await?.lsn))
}

async fn rest(random: &mut Rng, outcome: Outcome) {
    let most = if outcome == Outcome::Unknown { 200 } else { 30 };
    sleep(Duration::from_millis(random.u64(..most))).await;
}

/// Reads, writes and swaps through one node, and never retries.
pub async fn use_registers(record: Arc<Record>, node: usize, client: Client, mut random: Rng) {
    let mut last_seen = HashMap::new();
    while !record.writers_stop.load(SeqCst) {
        let began = record.now();
        let key = (began / REGISTER_LIFE) as Key * REGISTERS + random.i64(0..REGISTERS);
        let action = match random.u8(..4) {
            0 => Action::Write(key, began as Value),
            1 => {
                let from = last_seen.get(&key).copied().flatten();
                Action::Swap { key, from, to: began as Value }
            }
            _ => Action::Read(key),
        };
        let call = async {
            if action != Action::Read(key) {
                return write(&client, &tables::transaction(action)).await;
            }
            let stored = client.get("registers", row![key]).await?;
            Ok(Outcome::Found(stored.map(|stored| tables::value(&stored.row.unwrap()))))
        };
        let outcome = attempt(CALL_TIMEOUT, call).await;
        record.note(node, began, action, outcome);
        match outcome {
            Outcome::Found(value) => last_seen.insert(key, value),
            Outcome::Committed(_) => last_seen.insert(key, action.value()),
            _ => None,
        };
        rest(&mut random, outcome).await;
    }
}

/// Sends each value to node after node, with one request id, until it has an answer. It gives up on
/// some attempts at once, and sends some values again after their answer.
pub async fn append(record: Arc<Record>, nodes: Vec<Client>, mut random: Rng) {
    while !record.writers_stop.load(SeqCst) {
        let began = record.now();
        let action = Action::Append(began as Value);
        let transaction = tables::transaction(action).request_id(new_request_id());
        loop {
            let node = random.usize(..nodes.len());
            let limit = if random.u8(..8) == 0 { Duration::from_millis(1) } else { CALL_TIMEOUT };
            let outcome = attempt(limit, write(&nodes[node], &transaction)).await;
            // An earlier attempt that is still on its way may yet get through, so a refusal
            // says nothing of the value, and it is sent until it commits.
            let is_done = matches!(outcome, Outcome::Committed(_));
            if is_done {
                record.note(node, began, action, outcome);
            }
            rest(&mut random, outcome).await;
            if is_done && random.u8(..8) > 0 {
                break;
            }
        }
    }
}

/// Pulls and commits. Now and then it forgets its place, and takes the one that the cluster stored.
pub async fn consume(record: Arc<Record>, client: Client, mut random: Rng) {
    let mut held = client.acquire_consumer(tables::CONSUMER).await.unwrap();
    loop {
        let is_last_round = record.consumer_stops.load(SeqCst);
        let page = held.pull(Pull::new().max_rows(random.u32(1..500))).await.unwrap();
        record.history.lock().consumed.extend(page.changes.iter().map(tables::change));
        held.commit(&page.position).await.unwrap();
        if random.u8(..10) == 0 {
            held = client.acquire_consumer(tables::CONSUMER).await.unwrap();
        }
        if !page.more {
            if is_last_round {
                return;
            }
            sleep(Duration::from_millis(50)).await;
        }
    }
}
