use std::{collections::BTreeMap, ops::Bound, ops::ControlFlow, ops::RangeBounds, path::Path};

use super::*;

type Model = BTreeMap<Vec<u8>, Vec<u8>>;

/// With buffers so small that a few batches fill one.
fn open_small(path: &Path) -> Lsm {
    Lsm::start(Tree::open(path.into(), 1 << 16).unwrap(), 16 << 10, false).unwrap()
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

/// Writes a random batch, and its number under the key 00.
fn write(store: &Lsm, model: &mut Model, number: usize, random: &mut fastrand::Rng) {
    let mut batch = Batch::default();
    for _ in 0..random.u8(..60) {
        let (key, value) = (key(random), vec![random.u8(..); random.usize(..40)]);
        let value = Some(value).filter(|_| random.u8(..3) > 0);
        batch.set(&key, value.as_deref());
        match value {
            Some(value) => model.insert(key, value),
            None => model.remove(&key),
        };
    }
    batch.put(&[0], &[&number.to_be_bytes()]);
    model.insert(vec![0], number.to_be_bytes().into());
    store.write(&batch).unwrap();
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
    assert_eq!(contents(read, span), Vec::from_iter(inside));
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
        assert!(store.shared.state.lock().view.buffers.len() <= MOST_BUFFERS);
    }
    let tables = || std::fs::read_dir(folder.path().join("tables")).unwrap().count();
    let held = tables();
    drop((moments, store));
    assert!(tables() < held && tables() <= MOST_UNMERGED_RUNS + 2, "{} of {held}", tables());
}

#[test]
fn a_store_that_was_not_synced_opens_with_a_prefix_of_its_batches() {
    let (folder, random) = (tempfile::tempdir().unwrap(), &mut fastrand::Rng::with_seed(2));
    let number =
        |value: Option<Bytes>| value.map_or(0, |mut value| bytes::Buf::get_u64(&mut value));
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
    assert!(Lsm::open(folder.path().into()).is_err(), "it is open already");
    store.sync().unwrap();
    drop(store);
    let (list, aside) = (folder.path().join("current"), folder.path().join("aside"));
    std::fs::rename(&list, &aside).unwrap();
    assert!(matches!(Lsm::open(folder.path().into()), Err(Error::Damaged { .. })));
    std::fs::rename(&aside, &list).unwrap();
    assert_eq!(open_small(folder.path()).get(b"key").unwrap(), Some("value".into()));
}
