//! A node's disk fills. Each data folder is on a small tmpfs, beside a file that takes up room.

use std::{
    fs::{self, File},
    io::{ErrorKind, Write},
    path::PathBuf,
};

use sillage_client::{
    Pull, Reason,
    v1::{CleanUpRequest, Start, change_service_client::ChangeServiceClient},
};
use sillage_harness::{eventually, until};

use crate::{
    history::Outcome,
    run::{ALL, Run, others},
    sandbox::Sandbox,
    workload::tables,
};

const MIB: u64 = 1 << 20;

struct Disks {
    run: Run,
    batches: i64,
}

impl Disks {
    async fn start(sandbox: &Sandbox) -> Disks {
        let run = Run::start_with(|cluster| {
            for node in &mut cluster.nodes {
                fs::create_dir(&node.data).unwrap();
                let place = node.data.to_str().unwrap();
                sandbox.run_words(&["mount", "-t", "tmpfs", "-o", "size=512m", "data", place]);
                node.data.push("data");
                node.flag("--disk-reserve", "32MiB");
            }
        });
        Disks { run: run.await, batches: 0 }
    }

    fn ballast(&self, node: usize) -> PathBuf {
        self.run.cluster[node].data.with_file_name("ballast")
    }

    /// Has one file grow until a node's disk has only `spare` bytes free.
    fn fill(&self, node: usize, spare: u64) {
        let mut file = File::options().create(true).append(true).open(self.ballast(node)).unwrap();
        let zeros = vec![0; MIB as usize];
        while rustix::fs::fstatvfs(&file).map(|disk| disk.f_bavail * disk.f_frsize).unwrap() > spare
        {
            match file.write_all(&zeros) {
                Err(error) if error.kind() == ErrorKind::StorageFull => return,
                written => written.unwrap(),
            }
        }
    }

    /// Takes the last byte. The node is frozen meanwhile, so it cannot see that coming.
    fn fill_at_once(&mut self, node: usize) {
        self.fill(node, 24 * MIB);
        self.run.cluster[node].pause();
        self.fill(node, 0);
        self.run.cluster[node].resume();
    }

    /// Writes one batch of bulk rows, and says whether there was room.
    async fn write_bulk(&mut self) -> bool {
        self.batches += 1;
        let written = self.run.cluster.client().write(tables::bulk(self.batches)).await;
        written.map_err(|error| assert_eq!(error.reason, Reason::DiskFull, "{error}")).is_ok()
    }

    /// Every node refuses rows, and still serves reads, consumers and cleanup.
    async fn expect_full(&mut self) {
        let run = &mut self.run;
        run.await_calls(&ALL, "a refusal", |call| call.outcome == Outcome::Refused).await;
        run.await_calls(&ALL, "a read", |call| matches!(call.outcome, Outcome::Found(_))).await;
        for node in ALL {
            until("a node to give its data", async || run.sight(node).await.is_ok()).await;
        }
        let client = run.cluster.client();
        client.create_consumer("late", ["dbo_appends"], Start::oldest()).await.unwrap();
        let mut late = client.acquire_consumer("late").await.unwrap();
        let page = late.pull(Pull::new()).await.unwrap();
        assert!(!page.changes.is_empty());
        late.commit(&page.position).await.unwrap();
        client.drop_consumer("late").await.unwrap();

        let request = CleanUpRequest {
            instances: vec!["dbo_bulk".into()],
            before_lsn: client.bounds(["dbo_bulk"]).await.unwrap().frontier_lsn.to_string(),
            ..Default::default()
        };
        let mut changes = ChangeServiceClient::new(run.cluster[0].channel());
        eventually("a cleanup", async || match changes.clean_up(request.clone()).await {
            Err(status) if status.code() == tonic::Code::Unavailable => None,
            done => Some(done.unwrap()),
        })
        .await;
        let instances = client.list_instances().await.unwrap();
        let bulk = instances.iter().find(|one| one.schema.as_ref().unwrap().instance == "dbo_bulk");
        assert!(bulk.unwrap().changes <= 16, "cleanup left more than the last batch");
    }

    /// Gives the room back, and waits until writes go on and the node holds its reserve again.
    async fn free(&mut self, node: usize) {
        fs::remove_file(self.ballast(node)).unwrap();
        self.run.progress(&ALL).await;
        until("the reserve to be taken back", async || {
            let status = self.run.cluster.client().status().await.unwrap();
            status.nodes.iter().all(|node| node.report.as_ref().is_some_and(|it| !it.disk_full))
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs root, to mount a tmpfs"]
async fn writes_fill_a_disk() {
    let Some(sandbox) = Sandbox::enter() else { return };
    let mut disks = Disks::start(&sandbox).await;
    // The rows of `bulk` stay, so only so many rounds have room.
    while disks.run.goes_on(2) && disks.batches < 400 {
        let victim = disks.run.victim().await;
        let spare = disks.run.random.u64(24..40) * MIB;
        disks.fill(victim, spare);
        while disks.write_bulk().await {}
        disks.expect_full().await;
        disks.free(victim).await;
    }
    disks.run.finish().await;
}

#[tokio::test]
#[ignore = "needs root, to mount a tmpfs"]
async fn another_file_fills_a_disk() {
    let Some(sandbox) = Sandbox::enter() else { return };
    let mut disks = Disks::start(&sandbox).await;
    while disks.run.goes_on(2) {
        let victim = disks.run.victim().await;
        until("room for two batches", async || {
            disks.write_bulk().await && disks.write_bulk().await
        })
        .await;
        disks.fill_at_once(victim);
        disks.expect_full().await;
        // It must also come back from a crash on that disk.
        disks.run.cluster[victim].kill();
        disks.run.cluster[victim].start().await;
        disks.expect_full().await;
        disks.free(victim).await;
    }
    disks.run.finish().await;
}

/// With no room at all a node cannot work. It must say so, and lose nothing.
#[tokio::test]
#[ignore = "needs root, to mount a tmpfs"]
async fn another_file_takes_the_reserve_too() {
    let Some(sandbox) = Sandbox::enter() else { return };
    let mut disks = Disks::start(&sandbox).await;
    while disks.run.goes_on(2) {
        let victim = disks.run.victim().await;
        until("the node to give up", async || {
            disks.fill(victim, 0);
            !disks.run.cluster[victim].is_running()
        })
        .await;
        let words = disks.run.last_words(victim).await;
        assert!(words.contains("No space left on device"), "{words}");
        disks.run.progress(&others(victim)).await;
        fs::remove_file(disks.ballast(victim)).unwrap();
        disks.run.cluster[victim].start().await;
        disks.run.progress(&ALL).await;
    }
    disks.run.finish().await;
}
