//! Tests the LSM store against a map as its model, through flushes, compactions and failures.

mod large;
mod memory;
mod power;

use std::{
    collections::BTreeMap,
    ops::{Bound, Bound::Unbounded, ControlFlow, RangeBounds},
    path::Path,
};

use super::{layout::PIECE_BYTES, *};

type Model = BTreeMap<Vec<u8>, Vec<u8>>;

fn cache() -> Arc<Cache> {
    Arc::new(Cache::with_capacity_bytes(1 << 16))
}

/// Opens a store whose memtables are so small that a few batches fill one.
fn try_open_small(path: &Path) -> Result<Lsm> {
    Lsm::open(path.into(), 16 << 10, cache())
}

fn open_small(path: &Path) -> Lsm {
    try_open_small(path).unwrap()
}

fn contents(read: &dyn Read, span: Span<'_>) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut found = Vec::new();
    let mut keep = |key: &[u8], value: &[u8]| {
        found.push((key.to_vec(), value.to_vec()));
        ControlFlow::Continue(())
    };
    read.scan(span, &mut keep).unwrap();
    found
}

fn key(random: &mut fastrand::Rng) -> Vec<u8> {
    [vec![7; random.usize(..3) * 7], vec![random.u8(..), random.u8(..2)]].concat()
}

fn noise(length: usize, random: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = vec![0; length];
    random.fill(&mut bytes);
    bytes
}

/// A random batch, with its number under the key 00. A few keys often get values near the sizes at
/// which values are split.
fn batch(model: &mut Model, number: usize, random: &mut fastrand::Rng) -> Batch {
    let mut writes = Vec::new();
    for _ in 0..random.u8(..60) {
        writes.push((key(random), vec![random.u8(..); random.usize(..40)]));
    }
    if random.u8(..3) == 0 {
        let length = random.usize(..4) * PIECE_BYTES + random.usize(..3);
        let key = random.choice([&[7][..], &[7, 0], &[8], &[255, 1]]).unwrap();
        writes.push((key.into(), noise(length.saturating_sub(1), random)));
    }
    let mut batch = Batch::default();
    for (key, value) in writes {
        let value = Some(value).filter(|_| random.u8(..3) > 0);
        batch.set(&key, value.as_deref());
        match value {
            Some(value) => model.insert(key, value),
            None => model.remove(&key),
        };
    }
    batch.put(&[0], &[&number.to_be_bytes()]);
    model.insert(vec![0], number.to_be_bytes().into());
    batch
}

fn write(store: &Lsm, model: &mut Model, number: usize, random: &mut fastrand::Rng) {
    store.write(&batch(model, number, random)).unwrap();
}

/// The number of the batch that wrote this value of the key 00.
fn number(value: Option<Bytes>) -> u64 {
    value.map_or(0, |mut value| bytes::Buf::get_u64(&mut value))
}

fn check(read: &dyn Read, model: &Model, random: &mut fastrand::Rng) {
    for _ in 0..20 {
        let key = key(random);
        assert_eq!(read.get(&key).unwrap().as_deref(), model.get(&key).map(Vec::as_slice));
    }
    let [from, to] = [(); 2].map(|()| match (random.u8(..3), key(random)) {
        (0, key) => Bound::Included(key),
        (1, key) => Bound::Excluded(key),
        _ => Bound::Unbounded,
    });
    let span = (from.as_ref().map(Vec::as_slice), to.as_ref().map(Vec::as_slice));
    let inside =
        model.clone().into_iter().filter(|(key, _)| RangeBounds::<[u8]>::contains(&span, &key[..]));
    assert!(contents(read, span) == Vec::from_iter(inside), "{span:?}");
}

#[test]
fn snapshots_keep_their_moment_through_flushes_and_merges() {
    let (folder, random) = (tempfile::tempdir().unwrap(), &mut fastrand::Rng::with_seed(1));
    let (store, mut model, mut moments) = (open_small(folder.path()), Model::new(), Vec::new());
    for number in 0..400 {
        write(&store, &mut model, number, random);
        check(&store, &model, random);
        if number % 7 == 0 {
            moments.push((store.snapshot(), model.clone()));
        }
        let (snapshot, then) = random.choice(&moments).unwrap();
        check(&**snapshot, then, random);
        assert!(store.shared.state.lock().memtables.len() <= MOST_MEMTABLES);
    }
    let tables = || std::fs::read_dir(folder.path().join("tables")).unwrap().count();
    let held = tables();
    drop((moments, store));
    assert!(tables() < held && tables() <= MOST_L0_RUNS + 2, "{} of {held}", tables());
}

#[test]
fn a_store_that_was_not_synced_opens_with_a_prefix_of_its_batches() {
    let (folder, random) = (tempfile::tempdir().unwrap(), &mut fastrand::Rng::with_seed(2));
    let (mut models, mut synced, mut lost) = (vec![Model::new()], 0, 0);
    for _ in 0..30 {
        let store = open_small(folder.path());
        let kept = number(store.get(&[0]).unwrap());
        assert!(kept >= synced);
        lost += models.split_off(kept as usize + 1).len();
        let mut model = models[kept as usize].clone();
        assert_eq!(contents(&store, (Unbounded, Unbounded)), Vec::from_iter(model.clone()));
        for _ in 0..random.u8(1..20) {
            write(&store, &mut model, models.len(), random);
            models.push(model.clone());
        }
        let is_synced = random.u8(..4) == 0 && store.sync().is_ok();
        synced = number(store.get_synced(&[0]).unwrap());
        assert!(!is_synced || synced as usize + 1 == models.len());
    }
    assert!(lost > 0 && synced > 100);
}

#[test]
fn a_flush_that_fails_fails_every_later_write() {
    let folder = tempfile::tempdir().unwrap();
    let (store, batch) = (open_small(folder.path()), Batch::from_iter([("key", Some("value"))]));
    std::fs::remove_dir(folder.path().join("tables")).unwrap();
    store.write(&batch).unwrap();
    assert!(store.sync().unwrap_err().is_not_found());
    assert!(store.write(&batch).is_err() && store.get_synced(b"key").is_err());
}

#[test]
fn files_are_kept_when_their_list_is_lost() {
    let folder = tempfile::tempdir().unwrap();
    let store = open_small(folder.path());
    store.write(&Batch::from_iter([("key", Some("value"))])).unwrap();
    assert!(try_open_small(folder.path()).is_err(), "it is open already");
    store.sync().unwrap();
    drop(store);
    let (list, aside) = (folder.path().join("current"), folder.path().join("aside"));
    std::fs::rename(&list, &aside).unwrap();
    assert!(matches!(try_open_small(folder.path()), Err(Error::Damaged { .. })));
    std::fs::rename(&aside, &list).unwrap();
    assert_eq!(open_small(folder.path()).get(b"key").unwrap(), Some("value".into()));
}

#[test]
fn a_panic_is_called_damage_only_if_a_file_is_damaged() {
    for is_damaged in [false, true] {
        let folder = tempfile::tempdir().unwrap();
        let mut store = open_small(folder.path());
        store.write(&Batch::from_iter([("key", Some("value"))])).unwrap();
        store.sync().unwrap();
        let table = folder.path().join("tables/0");
        let mut bytes = std::fs::read(&table).unwrap();
        bytes[40] ^= u8::from(is_damaged);
        std::fs::write(&table, bytes).unwrap();

        store.spawn("planted", |_| panic!("planted")).unwrap();
        drop(store.shared.wait(|_| false));
        match (store.sync().unwrap_err(), is_damaged) {
            (Error::Damaged { path, .. }, true) => assert!(path.ends_with("tables/0")),
            (Error::Bug { what, .. }, false) => assert_eq!(what, "planted"),
            (other, _) => panic!("{other}"),
        }
    }
}

#[test]
fn a_prefetch_beside_writes_and_flushes_changes_no_lookup() {
    let (folder, random) = (tempfile::tempdir().unwrap(), &mut fastrand::Rng::with_seed(5));
    let (store, mut model) = (Arc::new(open_small(folder.path())), Model::new());
    let keys = |random: &mut fastrand::Rng| Vec::from_iter((0..200).map(|_| key(random)));
    let (held, mut own) = (Arc::downgrade(&store), random.fork());
    let beside = std::thread::spawn(move || {
        while let Some(store) = held.upgrade() {
            store.prefetch(keys(&mut own)).unwrap();
        }
    });
    for number in 0..300 {
        store.prefetch(keys(random)).unwrap();
        write(&store, &mut model, number, random);
        if number % 3 == 0 {
            store.sync().unwrap();
        }
        check(&*store, &model, random);
    }
    store.sync().unwrap();
    let (key, value) = model.iter().find(|(key, _)| key.len() > 2).unwrap();
    store.prefetch(vec![key.clone()]).unwrap();
    assert_eq!(store.shared.state.lock().prefetched.take(key), Some(Some(value.clone().into())));
    drop(store);
    beside.join().unwrap();
}
