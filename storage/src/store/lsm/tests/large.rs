//! A large value slows down only its own readers. The cost of a read is measured as the bytes that
//! it allocates, which covers each block that it loads and each value that it copies.

use std::ops::Bound::{Excluded, Included};

use super::*;

const LARGE_BYTES: usize = 8 << 20;
const LARGE_KEY: [u8; 2] = [5, 100];

fn open(path: &Path) -> Lsm {
    Lsm::open(path.into(), 4 * LARGE_BYTES, cache()).unwrap()
}

fn neighbours() -> impl Iterator<Item = [u8; 2]> {
    (90..110).step_by(2).map(|n| [5, n]).filter(|key| *key != LARGE_KEY)
}

fn put(store: &Lsm, key: &[u8], value: Option<&[u8]>) {
    store.write(&Batch::from_iter([(key, value)])).unwrap();
}

/// Flushes until the runs have been compacted.
fn compact(store: &Lsm) {
    for _ in 0..=RUNS_PER_COMPACTION {
        store.write(&Batch::from_iter([([0], Some("first")), ([9], Some("last"))])).unwrap();
        store.sync().unwrap();
    }
    drop(store.shared.wait(|state| !state.may_compact && !state.is_compacting));
}

/// The most that any read beside the large value costs.
fn worst_cost(read: &dyn Read) -> u64 {
    let cost = |work: &dyn Fn()| allocation_counter::measure(work).bytes_total;
    let first = |span: Span<'_>| read.scan(span, &mut |_, _| ControlFlow::Break(())).unwrap();
    let costs = neighbours().flat_map(|key| {
        let missing = [5, key[1] + 1];
        [
            cost(&|| assert_eq!(read.get(&key).unwrap().unwrap(), key[..])),
            cost(&|| assert_eq!(read.get(&missing).unwrap(), None)),
            cost(&|| first((Included(&key), Unbounded))),
            cost(&|| first((Excluded(&key), Included(&missing)))),
        ]
    });
    let sides = [(Unbounded, Excluded(&LARGE_KEY[..])), (Excluded(&LARGE_KEY[..]), Unbounded)];
    costs.chain(sides.map(|span| cost(&|| drop(contents(read, span))))).max().unwrap()
}

#[track_caller]
fn check_cheap(read: &dyn Read, large: Option<&[u8]>) {
    let cost = worst_cost(read);
    assert!(cost < 16 * PIECE_BYTES as u64, "a read took {cost} bytes");
    assert!(read.get(&LARGE_KEY).unwrap().as_deref() == large);
    let scanned = contents(read, (Included(&LARGE_KEY), Included(&LARGE_KEY)));
    assert!(scanned.first().map(|(_, value)| &value[..]) == large);
}

#[test]
fn no_neighbour_pays_for_a_large_value_wherever_it_lies() {
    let folder = tempfile::tempdir().unwrap();
    let (store, large) =
        (open(folder.path()), noise(LARGE_BYTES, &mut fastrand::Rng::with_seed(1)));
    let large = Some(&large[..]);
    neighbours().for_each(|key| put(&store, &key, Some(&key)));
    put(&store, &LARGE_KEY, large);
    let buffered = store.snapshot();
    check_cheap(&store, large);
    store.sync().unwrap();
    check_cheap(&store, large);
    compact(&store);
    check_cheap(&store, large);
    check_cheap(&*buffered, large);
    drop((store, buffered));
    let store = open(folder.path());
    check_cheap(&store, large);
    put(&store, &LARGE_KEY, None);
    check_cheap(&store, None);
    store.sync().unwrap();
    check_cheap(&store, None);
}

#[test]
fn values_that_an_earlier_release_stored_whole_are_cut_when_it_opens() {
    let random = &mut fastrand::Rng::with_seed(2);
    let (large, exact) = (noise(LARGE_BYTES, random), noise(PIECE_BYTES, random));
    for is_removed in [false, true] {
        let folder = tempfile::tempdir().unwrap();
        let tree = Tree::open(folder.path().into(), cache()).unwrap();
        let mut model = Model::from_iter(neighbours().map(|key| (key.into(), key.into())));
        model.extend([(LARGE_KEY.into(), large.clone()), (vec![6], exact.clone())]);
        tree.add_run(
            model.iter().map(|(key, value)| (key.into(), Some(value.into()))),
            Default::default(),
        )
        .unwrap();
        if is_removed {
            tree.add_run([(LARGE_KEY[..].into(), None)].into_iter(), Default::default()).unwrap();
            model.remove(&LARGE_KEY[..]);
        }
        let old = Snapshot { files: tree.files().unwrap(), memtables: Vec::new() };
        assert!(worst_cost(&old) > LARGE_BYTES as u64);
        drop((old, tree));

        let store = open(folder.path());
        check_cheap(&store, model.get(&LARGE_KEY[..]).map(Vec::as_slice));
        assert!(contents(&store, (Unbounded, Unbounded)) == Vec::from_iter(model));
    }
}

#[test]
fn no_piece_outlives_its_value() {
    let (folder, random) = (tempfile::tempdir().unwrap(), &mut fastrand::Rng::with_seed(3));
    let (store, mut lengths) = (open(folder.path()), BTreeMap::new());
    for round in 0..20 {
        // So many large values, and so few of them written, that a flush skips over some.
        for n in 0..if round == 0 { 150 } else { random.u8(1..5) } {
            let key = [if round == 0 { n } else { random.u8(..150) }];
            let length = random.usize(usize::from(round == 0)..4) * PIECE_BYTES;
            put(&store, &key, Some(&vec![1; length]));
            lengths.insert(key, length);
        }
        store.sync().unwrap();
        // A large value has a length beside its pieces, and an empty one has only its key.
        let expected: usize = lengths.values().map(|length| 1 + length / PIECE_BYTES).sum();
        let files = store.shared.state.lock().files.clone();
        assert_eq!(files.stored_range((Unbounded, Unbounded)).unwrap().count(), expected);
    }
}
