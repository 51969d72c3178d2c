//! NATS JetStream: three servers, and one stream in files with three replicas, which syncs every
//! message. It has no transactions, so the rows of a batch are messages that are in flight together.

use std::{
    fs::{self, File},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, bail};
use async_nats::jetstream::{self, consumer, stream};
use bytes::Bytes;
use futures_util::{StreamExt, stream::ReadyChunks};
use prost::Message;
use sillage_client::v1::Row;
use sillage_harness::Port;
use tempfile::TempDir;
use xxhash_rust::xxh3::xxh3_64;

use super::{Batch, Feed, Leadership, NODES, Session, Stop, System, eventually};
use crate::{digest::Digest, options::Options, workload::take};

const STREAM: &str = "orders";
/// The messages that a consumer asks for at a time.
const PULL: usize = 5000;

pub struct JetStream {
    servers: Vec<Child>,
    /// Each server's port for clients, and then each one's for the others.
    ports: Vec<Port>,
    folder: TempDir,
}

impl JetStream {
    pub fn version(options: &Options) -> Result<String> {
        let advice = || {
            format!(
                "cannot run {}; install nats-server 2.10 or later, name it with --nats, or pass \
                 --without jetstream",
                options.nats.display()
            )
        };
        let output = Command::new(&options.nats).arg("--version").output().with_context(advice)?;
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    fn logs(&self) -> String {
        let log = |node| fs::read_to_string(self.folder.path().join(format!("{node}.log")));
        (0..NODES).flat_map(log).collect()
    }

    fn address(&self, port: usize) -> String {
        format!("127.0.0.1:{}", self.ports[port].number())
    }
}

impl System for JetStream {
    const NAME: &str = "JetStream";
    type Session = jetstream::Context;

    async fn start(options: &Options) -> Result<JetStream> {
        let ports = (0..2 * NODES).map(|_| Port::reserve()).collect();
        let mut system = JetStream { servers: Vec::new(), ports, folder: TempDir::new()? };
        let routes = (NODES..2 * NODES).map(|port| format!("nats://{}", system.address(port)));
        let routes = Vec::from_iter(routes);
        for node in 0..NODES {
            let home = system.folder.path().join(node.to_string());
            let settings = serde_json::json!({
                "server_name": node.to_string() + "n",
                "listen": system.address(node),
                "jetstream": {"store_dir": home, "sync_interval": "always"},
                "cluster": {"name": "bench", "listen": system.address(NODES + node), "routes": routes},
            });
            fs::write(home.with_extension("json"), format!("{settings:#}"))?;
            let server = Command::new(&options.nats)
                .arg("--config")
                .arg(home.with_extension("json"))
                .stdout(Stdio::null())
                .stderr(File::create(home.with_extension("log"))?)
                .spawn()?;
            system.servers.push(server);
        }
        let config =
            stream::Config { name: STREAM.into(), num_replicas: NODES, ..Default::default() };
        let create = async || Ok(system.connect(0).await?.create_stream(config.clone()).await?);
        let created = eventually("the stream exists", create).await;
        created.with_context(|| format!("JetStream did not start:\n{}", system.logs()))?;
        Ok(system)
    }

    fn pid(&self, node: usize) -> u32 {
        self.servers[node].id()
    }

    async fn stop(&mut self, _: usize, _: Stop) -> Result<()> {
        bail!("no workload stops a server of JetStream")
    }

    /// Of the stream, which tells no term.
    async fn view(&self, node: usize) -> Result<Leadership> {
        let stream = self.connect(node).await?.get_stream(STREAM).await?;
        let name = stream.cached_info().cluster.as_ref().and_then(|group| group.leader.as_ref());
        let leader = name.context("the stream has no leader")?.trim_end_matches('n').parse()?;
        Ok(Leadership { leader, term: 0 })
    }

    async fn connect(&self, node: usize) -> Result<jetstream::Context> {
        // With the default, writers that are all inside a batch could wait for each other.
        let context = jetstream::ContextBuilder::new().max_ack_inflight(1 << 20);
        Ok(context.build(async_nats::connect(self.address(node)).await?))
    }

    /// A message can be read once it is acknowledged. JetStream is not made to wait for its followers.
    async fn catch_up(&self) -> Result<()> {
        Ok(())
    }
}

impl Drop for JetStream {
    fn drop(&mut self) {
        for server in &mut self.servers {
            let _ = server.kill();
            let _ = server.wait();
        }
    }
}

impl Session for jetstream::Context {
    type Request = Vec<Bytes>;
    type Feed = ReadyChunks<consumer::pull::Stream>;

    fn prepare(rows: Vec<Row>) -> Batch<Self> {
        let request = Vec::from_iter(rows.iter().map(|row| Bytes::from(row.encode_to_vec())));
        Batch { digest: request.iter().map(|message| xxh3_64(message)).collect(), request }
    }

    async fn write(&self, messages: &Vec<Bytes>) -> Result<()> {
        let mut receipts = Vec::new();
        for message in messages {
            receipts.push(self.publish(STREAM, message.clone()).await?);
        }
        for receipt in receipts {
            receipt.await?;
        }
        Ok(())
    }

    /// Its fastest kind of consumer: one replica in memory, and no acknowledgements.
    async fn follow(&self) -> Result<Self::Feed> {
        let config = consumer::pull::Config {
            ack_policy: consumer::AckPolicy::None,
            memory_storage: true,
            ..Default::default()
        };
        // NATS picks its server at random. Any but ours adds a hop, and can miss the first pull.
        let ours = Some(self.client().server_info().server_name);
        for _ in 0..100 {
            let consumer = self.create_consumer_on_stream(config.clone(), STREAM).await?;
            if consumer.cached_info().cluster.as_ref().is_some_and(|group| group.leader == ours) {
                let messages = consumer.stream().max_messages_per_batch(PULL).messages().await?;
                return Ok(messages.ready_chunks(PULL));
            }
        }
        bail!("JetStream put no consumer on the server that was asked")
    }

    async fn read_back(&self) -> Result<Digest> {
        let messages = self.get_stream(STREAM).await?.cached_info().state.messages;
        take(&mut self.follow().await?, messages).await
    }
}

impl Feed for ReadyChunks<consumer::pull::Stream> {
    async fn next(&mut self) -> Result<Digest> {
        let messages = StreamExt::next(self).await.context("the consumer ended")?;
        messages.into_iter().map(|message| Ok(xxh3_64(&message?.payload))).collect()
    }
}
