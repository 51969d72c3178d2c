//! A client of etcd. A row is a put whose value is the row as Sillage's API encodes it. Values are
//! hashed as they come and never decoded, which is less work than Sillage's client does.
//!
//! A failed call goes on at the next member. etcd has no request ids, so a retried put can take
//! effect twice, and a watch passes over all but the first.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use prost::Message;
use sillage_client::v1::Row;
use tokio::time::{Instant, sleep, timeout};
use tonic::{
    Status, Streaming,
    transport::{Channel, Endpoint},
};
use xxhash_rust::xxh3::xxh3_64;

use super::wire::{self, *};
use crate::{
    digest::Digest,
    system::{Batch, Feed, PATIENCE, Session},
};

/// Keys are this byte and the row's key, big-endian.
const PREFIX: u8 = b'o';
/// A follower forwards a put to a dead leader and then waits for seconds. Giving up early shows how
/// soon etcd can take writes again, not how long it lets a client wait.
const EAGER_ATTEMPT: Duration = Duration::from_millis(50);
const PATIENT_ATTEMPT: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_millis(2);

/// Has the HTTP/2 windows and the frame size of Sillage's client.
pub fn channel(url: &str) -> Result<Channel> {
    Ok(Endpoint::from_shared(url.to_owned())?
        .tcp_nodelay(true)
        .initial_stream_window_size(4 << 20)
        .initial_connection_window_size(1 << 30)
        .max_frame_size(256 << 10)
        .connect_lazy())
}

#[derive(Clone)]
pub struct EtcdSession {
    channels: Arc<[Channel]>,
    current: Arc<AtomicUsize>,
    attempt: Duration,
}

pub enum Write {
    Put(PutRequest),
    Txn(TxnRequest),
}

impl EtcdSession {
    pub async fn connect(urls: &[String], first: usize) -> Result<EtcdSession> {
        let channels: Arc<[_]> = urls.iter().map(|url| channel(url)).collect::<Result<_>>()?;
        wire::status(&channels[first]).await?;
        Ok(EtcdSession { channels, current: Arc::new(first.into()), attempt: PATIENT_ATTEMPT })
    }

    async fn retry<'a, T, F: Future<Output = Result<T, Status>>>(
        &'a self,
        call: impl Fn(&'a Channel) -> F,
    ) -> Result<T> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let member = self.current.load(Relaxed);
            let status = match timeout(self.attempt, call(&self.channels[member])).await {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(status)) => status,
                Err(_) => Status::deadline_exceeded("no answer in time"),
            };
            ensure!(Instant::now() < deadline, "etcd keeps failing: {status}");
            let next = (member + 1) % self.channels.len();
            let _ = self.current.compare_exchange(member, next, Relaxed, Relaxed);
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn watch(&self, start_revision: i64) -> Result<Streaming<WatchResponse>> {
        let create = || WatchCreateRequest {
            key: vec![PREFIX],
            range_end: vec![PREFIX + 1],
            start_revision,
        };
        self.retry(|channel| wire::watch(channel, create())).await
    }
}

impl Session for EtcdSession {
    type Request = Write;
    type Feed = Watch;

    fn prepare(rows: Vec<Row>) -> Batch<Self> {
        let puts = Vec::from_iter(rows.iter().map(|row| {
            let id = row.values[0].as_integer().expect("a row starts with its key");
            let key = [PREFIX].into_iter().chain(id.to_be_bytes()).collect();
            PutRequest { key, value: row.encode_to_vec().into() }
        }));
        let digest = puts.iter().map(|put| xxh3_64(&put.value)).collect();
        let request = match <[_; 1]>::try_from(puts) {
            Ok([put]) => Write::Put(put),
            Err(puts) => {
                let success = puts.into_iter().map(|put| RequestOp { request_put: Some(put) });
                Write::Txn(TxnRequest { success: success.collect() })
            }
        };
        Batch { request, digest }
    }

    async fn write(&self, request: &Write) -> Result<()> {
        match request {
            Write::Put(put) => self.retry(|channel| wire::put(channel, put.clone())).await,
            Write::Txn(txn) => self.retry(|channel| wire::txn(channel, txn.clone())).await,
        }
    }

    fn eager(self) -> Self {
        EtcdSession { attempt: EAGER_ATTEMPT, ..self }
    }

    async fn follow(&self) -> Result<Watch> {
        Ok(Watch { session: self.clone(), responses: self.watch(1).await?, next_revision: 1 })
    }

    /// By ranges, as a watch is slow to catch up on many small revisions.
    async fn read_back(&self) -> Result<Digest> {
        let (mut digest, mut key) = (Digest::default(), vec![PREFIX]);
        loop {
            let range =
                || RangeRequest { key: key.clone(), range_end: vec![PREFIX + 1], limit: 100_000 };
            let page = self.retry(|channel| wire::range(channel, range())).await?;
            digest += page.kvs.iter().map(|kv| xxh3_64(&kv.value)).collect();
            if !page.more {
                return Ok(digest);
            }
            key = [&page.kvs.last().context("an empty page has more")?.key[..], &[0]].concat();
        }
    }
}

pub struct Watch {
    session: EtcdSession,
    responses: Streaming<WatchResponse>,
    next_revision: i64,
}

impl Feed for Watch {
    async fn next(&mut self) -> Result<Digest> {
        let events = loop {
            match self.responses.message().await {
                Ok(Some(response)) if response.canceled => bail!("etcd canceled the watch"),
                Ok(Some(response)) => break response.events,
                Ok(None) | Err(_) => {
                    self.responses = self.session.watch(self.next_revision).await?
                }
            }
        };
        if let Some(last) = events.last() {
            self.next_revision = last.kv.mod_revision + 1;
        }
        let firsts = events.iter().filter(|event| event.kv.version == 1);
        Ok(firsts.map(|event| xxh3_64(&event.kv.value)).collect())
    }
}
