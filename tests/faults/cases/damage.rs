//! A node's files are not what it wrote: bytes are flipped, the log is torn, or a sync fails.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    process::Stdio,
};

use sillage_client::v1::Seat;
use sillage_harness::{eventually, until, within};

use crate::{
    run::{ALL, Run, others},
    workload::tables,
};

const REMEDY: &str = "move this node's data folder aside";

/// Kinds of file, each by a part of its path.
const TARGETS: [&str; 9] = [
    ".log",
    ".changes",
    "/checkpoint",
    "/ballot",
    "/identity",
    "/current",
    "/tables/",
    "/state/",
    "/sled/",
];

/// The files under `data` that hold something and have `part` in their path, in order.
fn files(data: &Path, part: &str) -> Vec<PathBuf> {
    let (mut folders, mut found) = (vec![data.to_owned()], Vec::new());
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                folders.push(path);
            } else if path.to_str().unwrap()[data.as_os_str().len()..].contains(part)
                && path.metadata().unwrap().len() > 0
            {
                found.push(path);
            }
        }
    }
    found.sort();
    found
}

/// Changes one byte, but none of the zeros with which a store pads its files.
fn flip(path: &Path, random: &mut fastrand::Rng) -> usize {
    let bytes = fs::read(path).unwrap();
    let offset = random.usize(..=bytes.iter().rposition(|&byte| byte != 0).unwrap_or(0));
    let file = File::options().write(true).open(path).unwrap();
    file.write_all_at(&[bytes[offset] ^ random.u8(1..)], offset as u64).unwrap();
    offset
}

/// The id of the voter `node`, once the cluster has three voters and no other member.
async fn voter_id(run: &Run, node: usize) -> String {
    eventually("three voters", async || {
        let members = run.cluster[node].impatient_client().status().await.ok()?.nodes;
        let is_whole = members.len() == 3 && members.iter().all(|one| one.seat() == Seat::Voter);
        is_whole.then(|| members[node].id.clone())
    })
    .await
}

/// Reads all that `node` has until that has worked or the node has stopped, and says if it runs.
async fn survives_reading(run: &mut Run, node: usize) -> bool {
    until("the node to serve all its data, or stop", async || {
        !run.cluster[node].is_running()
            || (run.sight(node).await.is_ok() && run.replicas_are_equal(node).await)
    })
    .await;
    run.cluster[node].is_running()
}

#[tokio::test]
async fn bytes_are_flipped() {
    let mut run = Run::start().await;
    // Enough for several segments, and for the store to write tables.
    for batch in 0..104 {
        run.cluster.client().write(tables::bulk(batch)).await.unwrap();
    }
    let mut targets = TARGETS.into_iter().cycle();
    // A node keeps damage that it has not met, so a later refusal may name any of it.
    let mut flipped: [Vec<PathBuf>; 3] = Default::default();
    while run.goes_on(TARGETS.len() as u32) {
        let (victim, target) = (run.victim().await, targets.next().unwrap());
        let (id, data) = (voter_id(&run, victim).await, run.cluster[victim].data.clone());
        if run.random.bool() {
            run.cluster[victim].kill();
        } else {
            run.cluster[victim].stop().await;
        }
        let path = run.random.choice(files(&data, target)).expect(target);
        print!("byte {} of {}: ", flip(&path, &mut run.random), path.display());
        flipped[victim].push(path);
        run.cluster[victim].spawn();
        if survives_reading(&mut run, victim).await {
            println!("harmless");
        } else {
            let words = run.last_words(victim).await;
            println!("{words}");
            let is_named = flipped[victim].drain(..).any(|path| words.contains(name(&path)));
            assert!(is_named && words.contains(REMEDY), "no file or no remedy in: {words}");
            run.progress(&others(victim)).await;
            fs::remove_dir_all(&data).unwrap();
            run.cluster[victim].start().await;
            assert_ne!(voter_id(&run, victim).await, id);
        }
        run.progress(&ALL).await;
    }
    run.finish().await;
}

/// What a refusal must name: the file, or for a store its folder.
fn name(path: &Path) -> &str {
    let store = path.ancestors().find(|up| up.ends_with("state") || up.ends_with("sled"));
    store.unwrap_or(path).to_str().unwrap()
}

#[tokio::test]
async fn the_log_is_torn() {
    let mut run = Run::start().await;
    while run.goes_on(3) {
        let victim = run.victim().await;
        let id = voter_id(&run, victim).await;
        run.cluster[victim].kill();
        // What a power cut can leave of a write that was never synced: zeros, or any bytes.
        let mut tail = vec![0; run.random.usize(1..5000)];
        let zeros = run.random.usize(..tail.len()) * run.random.usize(..2);
        run.random.fill(&mut tail[zeros..]);
        let last = files(&run.cluster[victim].data, ".log").pop().unwrap();
        File::options().append(true).open(last).unwrap().write_all(&tail).unwrap();
        run.cluster[victim].start().await;
        assert_eq!(voter_id(&run, victim).await, id);
        run.progress(&ALL).await;
    }
    run.finish().await;
}

/// Each thread has only its next sync fail, so a node that tried again would get away with it.
#[tokio::test]
#[ignore = "needs strace, and the right to trace a running process"]
async fn a_sync_fails() {
    let mut run = Run::start().await;
    while run.goes_on(2) {
        let victim = run.victim().await;
        let mut strace = tokio::process::Command::new("strace")
            .args(["--follow-forks", "--quiet=all", "--trace=fsync,fdatasync"])
            .args(["--inject=fsync,fdatasync:error=EIO:when=1", "--output=/dev/null"])
            .arg(format!("--attach={}", run.cluster[victim].pid()))
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .expect("strace");
        let traced = within("the node to exit", strace.wait()).await.unwrap();
        assert!(traced.success(), "strace could not trace the node");
        let words = run.last_words(victim).await;
        let data = run.cluster[victim].data.to_str().unwrap();
        assert!(words.contains(data) && words.contains("Input/output error"), "{words}");
        run.progress(&others(victim)).await;
        run.cluster[victim].start().await;
        run.progress(&ALL).await;
    }
    run.finish().await;
}
