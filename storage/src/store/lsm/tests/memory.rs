//! Old snapshots cost disk and not memory.

use std::collections::HashMap;

use super::*;

const MEMTABLE_BYTES: usize = 16 << 10;

#[test]
fn five_hundred_idle_snapshots_keep_three_memtables_and_the_filters_of_the_newest_files() {
    let (folder, random) = (tempfile::tempdir().unwrap(), &mut fastrand::Rng::with_seed(4));
    let store = Lsm::open(folder.path().into(), MEMTABLE_BYTES, cache()).unwrap();
    let (mut model, mut moments) = (Model::new(), Vec::new());
    let (mut memtables, mut files) = (HashMap::new(), HashMap::new());
    for _ in 0..500 {
        let writes = Vec::from_iter((0..20).map(|_| (vec![random.u8(..60)], noise(150, random))));
        store.write(&writes.iter().map(|(key, value)| (key, Some(value))).collect()).unwrap();
        model.extend(writes);
        moments.push((store.snapshot(), model.clone()));

        let state = store.shared.state.lock();
        memtables
            .extend(state.memtables.iter().map(|held| (Arc::as_ptr(held), Arc::downgrade(held))));
        files.extend(state.files.iter().map(|held| (Arc::as_ptr(held), Arc::downgrade(held))));
        let in_memory =
            memtables.values().filter_map(Weak::upgrade).filter(|held| held.length() > 0);
        assert!(in_memory.count() <= MOST_MEMTABLES + 1);
    }
    store.sync().unwrap();
    let tables = Vec::from_iter(files.values().filter_map(Weak::upgrade).map(|file| file.table()));
    let with_filters = tables.iter().filter(|table| table.pinned_filter_size() > 0).count();
    assert!(memtables.len() > 90 && tables.len() > 90, "{} {}", memtables.len(), tables.len());
    assert!(with_filters <= 2 * MOST_L0_RUNS, "{with_filters} of {}", tables.len());

    for (snapshot, then) in moments {
        let key = [random.u8(..60)];
        assert_eq!(snapshot.get(&key).unwrap().as_deref(), then.get(&key[..]).map(Vec::as_slice));
        assert!(contents(&*snapshot, (Unbounded, Unbounded)) == Vec::from_iter(then));
    }
    drop((tables, store));
    let count = |name| std::fs::read_dir(folder.path().join(name)).unwrap().count();
    assert_eq!(count("spills"), 0);
    assert!(count("tables") <= MOST_L0_RUNS + 2);
}

#[test]
fn a_scan_goes_on_though_its_memtable_is_spilled_under_it() {
    let folder = tempfile::tempdir().unwrap();
    let store = Lsm::open(folder.path().into(), 1 << 20, cache()).unwrap();
    let fill = |value: u8| {
        let keys = (0..2000u16).map(u16::to_be_bytes);
        store.write(&keys.map(|key| (key, Some([value]))).collect()).unwrap();
    };
    fill(0);
    let (memtable, mut seen) = (store.shared.state.lock().memtables[0].clone(), 0u16);
    let mut visit = |key: &[u8], value: &[u8]| {
        assert_eq!((key, value), (&seen.to_be_bytes()[..], &[0][..]));
        seen += 1;
        if seen % 300 == 0 {
            fill(1);
            store.sync().unwrap();
        }
        ControlFlow::Continue(())
    };
    store.scan((Unbounded, Unbounded), &mut visit).unwrap();
    assert_eq!((seen, memtable.length()), (2000, 0));
}
