//! Tests the repair of a block index that a power cut has left stale.

use sillage_storage::{
    disk::MemoryDisk,
    store::{Engines, MemoryEngines},
};

use super::*;

#[test]
fn an_index_from_two_starts_ago_is_not_trusted_for_its_last_block() {
    let root = Dir::new(Arc::new(MemoryDisk::default()), "/");
    let folder = |name| root.create_child(name).unwrap();
    let places = Places { home: folder("home"), spill: folder("spill"), filegroups: [].into() };
    let [stale, lost] = ["stale", "lost"].map(|name| MemoryEngines.index(&folder(name)).unwrap());
    let open = |index, stored| {
        let tuning = Tuning { segment_bytes: 1, ..Tuning::default() };
        ChangeTable::open(&TableContext { places: &places, index, tuning }, 1, stored).unwrap()
    };
    let mark = |index| Mark::new(Lsn::new(index, 0), 1);
    let fill = |table: ChangeTable, blocks: [&[u64]; 3]| {
        for block in blocks {
            for &index in block {
                table
                    .append(&Record { mark: mark(index), time: 0, schema: 0, payload: b"x" })
                    .unwrap();
            }
            table.sync().unwrap();
        }
        table.sync().unwrap()
    };
    fill(open(&stale, TableState::default()), [&[1], &[2, 3], &[4]]);
    // The second start finds what the first wrote, and a power cut then undoes all its own writes.
    open(&lost, TableState::default());
    let stored = fill(open(&lost, TableState::default()), [&[1, 2], &[3], &[4]]);

    let table = open(&stale, stored);
    for index in 1..=4 {
        assert_eq!(table.first_after(mark(index - 1)).unwrap(), Some((mark(index), 0)));
    }
}
