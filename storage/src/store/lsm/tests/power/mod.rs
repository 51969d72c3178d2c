//! Simulates power cuts under the real store.
//!
//! The system calls of a seeded run are recorded. After each call, the folder is rebuilt as a power
//! cut might leave it. The store must then open, hold an exact prefix of the batches that includes
//! every batch reported as durable, and accept another batch.

mod disk;
mod trace;

use std::{
    collections::{HashMap, VecDeque},
    env, fs,
    hash::{BuildHasher, RandomState},
    io::Write as _,
};

use self::{
    disk::{Disk, Listing, Loss},
    trace::Call,
};
use super::*;

/// The variable that sets the number of runs. With more than one, runs are longer, and each cut is
/// torn in more ways.
const RUNS: &str = "SILLAGE_TEST_POWER_CUTS";
const SEED: &str = "SILLAGE_TRACED_SEED";
const STORE: &str = "state";

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|value| value.parse().expect(name))
}

fn is_full() -> bool {
    setting(RUNS).is_some_and(|runs| runs > 1)
}

/// The batches of a run, and the store's contents at the start and after each batch.
fn script(seed: u64) -> (Vec<Batch>, Vec<Model>) {
    let (random, mut model) = (&mut fastrand::Rng::with_seed(seed), Model::new());
    let (mut batches, mut models) = (Vec::new(), vec![Model::new()]);
    for number in 1..=if is_full() { 150 } else { 50 } {
        batches.push(batch(&mut model, number, random));
        models.push(model.clone());
    }
    (batches, models)
}

/// Writes, syncs, holds snapshots and restarts.
fn run(folder: &Path, seed: u64) {
    let random = &mut fastrand::Rng::with_seed(!seed);
    let mut promises = fs::File::create(folder.join(trace::PROMISES)).unwrap();
    let batches = script(seed).0;
    for life in batches.chunks(batches.len() * 2 / 3) {
        let store = open_small(&folder.join(trace::ROOT).join(STORE));
        let mut promise = || {
            promises.write_all(&number(store.get_synced(&[0]).unwrap()).to_be_bytes()).unwrap();
        };
        let mut snapshots = VecDeque::new();
        for batch in life {
            store.write(batch).unwrap();
            match random.u8(..6) {
                0 | 1 => store.sync().unwrap(),
                2 => store.start_sync().unwrap(),
                3 => snapshots.push_back(store.snapshot()),
                _ => drop(snapshots.pop_front_if(|_| random.u8(..3) == 0)),
            }
            promise();
        }
        store.sync().unwrap();
        promise();
        drop(store.shared.wait(|state| !state.may_compact && !state.is_compacting));
    }
}

/// The calls of a run, or `None` in the process that makes them.
fn record(seed: u64) -> Option<Vec<Call>> {
    if let Some(folder) = env::var_os(trace::FOLDER) {
        run(folder.as_ref(), setting(SEED).unwrap());
        return None;
    }
    let folder = tempfile::tempdir().unwrap();
    let folder = &folder.path().canonicalize().unwrap();
    let (calls, mut disk) = (trace::record(folder, (SEED, seed.to_string())), Disk::new());
    calls.iter().enumerate().for_each(|(number, call)| disk.apply(number, call));
    let real = disk::read_listing(&folder.join(trace::ROOT));
    assert!(disk.cut(Loss::None) == real, "the store makes a call that is not recorded");

    let removes = |folder: &str| {
        let folder = Path::new(STORE).join(folder);
        calls
            .iter()
            .any(|call| matches!(call, Call::Remove(path) if path.parent() == Some(&folder)))
    };
    assert!(removes("tables") && removes("spills"), "seed {seed} has no merge or no spill");
    Some(calls)
}

/// Opens the store in `listing`, and returns how many batches it holds.
fn recover(listing: &Listing, models: &[Model]) -> Result<u64, Box<dyn std::error::Error>> {
    // Syncs cost nothing in memory.
    let folder = tempfile::tempdir_in("/dev/shm")?;
    disk::write_listing(listing, folder.path());
    let store = try_open_small(&folder.path().join(STORE))?;
    let (kept, mut found) = (number(store.get(&[0])?), Model::new());
    store.scan((Unbounded, Unbounded), &mut |key, value| {
        found.insert(key.into(), value.into());
        ControlFlow::Continue(())
    })?;
    if models.get(kept as usize) != Some(&found) {
        return Err(format!("it is not as it was after batch {kept}").into());
    }
    store.write(&Batch::from_iter([("key", Some("value"))]))?;
    store.sync()?;
    Ok(kept)
}

/// Cuts after every call but the `ignored`. Gives how many different folders it has opened.
fn cut_everywhere(
    calls: &[Call],
    seed: u64,
    ignored: impl Fn(&Call) -> bool,
) -> Result<usize, String> {
    let (models, random) = (script(seed).1, &mut fastrand::Rng::with_seed(seed));
    let (mut disk, mut promised) = (Disk::new(), 0);
    let (hasher, mut opened) = (RandomState::new(), HashMap::new());
    for (number, call) in calls.iter().enumerate().filter(|(_, call)| !ignored(call)) {
        disk.apply(number, call);
        if let Call::Promise(batch) = call {
            promised = promised.max(*batch);
        }
        let mixes = (0..if is_full() { 8 } else { 2 }).map(|_| Loss::Random(random.u64(..)));
        for loss in [Loss::None, Loss::All, Loss::Names, Loss::Data].into_iter().chain(mixes) {
            let listing = disk.cut(loss);
            let digest = |bytes: &Vec<u8>| xxhash_rust::xxh3::xxh3_64(bytes);
            let digests = listing.iter().map(|(path, bytes)| (path, bytes.as_ref().map(digest)));
            let kept = (opened.entry(hasher.hash_one(Vec::from_iter(digests))))
                .or_insert_with(|| recover(&listing, &models).map_err(|error| error.to_string()));
            let fault = match kept {
                Ok(kept) if *kept >= promised => continue,
                Ok(kept) => &format!("it has {kept} batches of {promised} that were durable"),
                Err(error) => error,
            };
            return Err(format!("seed {seed}, after call {number}, losing {loss:?}: {fault}"));
        }
    }
    Ok(opened.len())
}

#[test]
#[ignore = "needs strace"]
fn a_power_cut_after_any_call_leaves_a_prefix_with_all_that_was_durable() {
    for seed in 0..setting(RUNS).unwrap_or(1) {
        let Some(calls) = record(seed) else { return };
        let folders = cut_everywhere(&calls, seed, |_| false).unwrap();
        println!("seed {seed}: {} calls, {folders} different folders", calls.len());
    }
}

#[test]
#[ignore = "needs strace"]
fn a_run_that_lacks_any_kind_of_sync_is_caught() {
    let Some(calls) = record(0) else { return };
    // Of the folder above, the store's, that of its tables, a table, a list of them, and its name.
    for kind in ["", "state", "state/tables", "state/tables/*", "state/v*", "state/current*"] {
        let is_of_kind = |path: &str| match kind.strip_suffix('*') {
            Some("state/current") => path == "state/current" || path.starts_with("state/.tmp"),
            Some(start) => path.starts_with(start),
            None => path == kind,
        };
        let is_dropped = |call: &Call| matches!(call, Call::Sync { path, .. } if is_of_kind(path.to_str().unwrap()));
        let fault = cut_everywhere(&calls, 0, is_dropped).expect_err(kind);
        println!("with no sync of {kind:?}: {fault}");
    }
}
