//! Gaps, changes of key and source times, from a log that is written by hand to pages.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use sillage_log::{
    Action, Alteration, CaptureSwitch, Cleanup, Commit, Cut, Entry, GapDef, Id, Index, InstanceDef,
    Log, MAIN, Mark, RowChange, Rows, time,
};
use sillage_proto::{
    Error, Lsn, Reason, Timestamp, row,
    v1::{
        ChangeFilter, ChangeKind, ChangeSchema, Column, End, Gap, Origin, Page, ReadMode, Start,
        TypeKind,
    },
};
use sillage_storage::{
    Dir,
    disk::MemoryDisk,
    fault::{self, Fault},
    store::{Engines, MemoryEngines},
};

use super::*;

/// The tables of the instances "a" and "b". Each has the columns `id` and `v`.
const A: Id = 10;
const B: Id = 20;

#[derive(Default)]
struct Entries(Vec<Bytes>);

impl Log for Entries {
    fn data(&self, index: Index) -> sillage_storage::Result<Bytes> {
        Ok(self.0[index as usize - 1].clone())
    }

    fn damaged(&self, _: Index, what: &str) -> sillage_storage::Error {
        panic!("{what}")
    }
}

struct Rig {
    log: Entries,
    places: Places,
    reader: LogReader,
    /// The commit time of the next commit, in seconds.
    now: i64,
}

fn open(places: &Places) -> LogReader {
    let tuning = Tuning { block_bytes: 500, ..Tuning::default() };
    LogReader::open(places.clone(), MemoryEngines.index(&places.spill).unwrap(), tuning).unwrap()
}

fn at(seconds: i64) -> Timestamp {
    Timestamp { seconds, nanos: 0 }
}

fn instance(table: Id, version: Id, key: &[u32]) -> InstanceDef {
    let column = |(id, name)| Column { id, ..Column::new(name, TypeKind::Int64) };
    let columns = Vec::from([(1, "id"), (2, "v")].map(column));
    let schema = ChangeSchema {
        id: table + 2 + version,
        instance: if table == A { "a" } else { "b" }.into(),
        key: key.iter().map(|&place| columns[place as usize].name.clone()).collect(),
        columns,
        ..ChangeSchema::default()
    };
    let (id, key) = (table + 1, key.into());
    InstanceDef { id, database: MAIN, table, schema, key, ..InstanceDef::default() }
}

fn alter(version: Id, key: &[u32]) -> Action {
    let instance = instance(A, version, key);
    Action::AlterInstance(Box::new(Alteration { instance, statement: String::new() }))
}

fn insert(table: Id, id: i64) -> Action {
    let after = Some(row![id, 0].encode_to_vec().into());
    let changes = vec![RowChange { after, ..RowChange::default() }];
    Action::Rows(Rows { table, changes, ..Rows::default() })
}

fn gap(table: Id) -> Action {
    let gap = Gap { from_position: "0/1".into(), ..Gap::default() };
    Action::NoteGap(Box::new(GapDef { table, gap }))
}

fn cleanup(through: Lsn) -> Action {
    let cuts = vec![Cut { table: A + 1, through: Mark::end_of(through), is_floor: false }];
    Action::CleanUp(Cleanup { database: MAIN, cuts, ..Cleanup::default() })
}

fn query(from: Start) -> Query {
    let selection = Selection { database: String::new(), instances: vec!["a".into(), "b".into()] };
    let (limits, mode) = (Limits::new(None).unwrap(), ReadMode::All);
    Query { selection, from, to: None, mode, limits, filters: None, gap_stop: None, shards: None }
}

/// A filter whose condition, if it has one, no row meets.
fn filters(filter: ChangeFilter) -> Option<Filters> {
    struct Never;
    impl Condition for Never {
        fn holds(&self, _: &[u8]) -> fault::Result<bool> {
            Ok(false)
        }
    }
    Some(Filters { list: vec![filter], bind: |_, _| Ok(Box::new(Never)) })
}

/// An insert is its `id`, and an event is its kind.
fn words(page: &Page) -> String {
    let each = page.changes.iter().map(|change| match &change.after {
        Some(row) => row.values[0].to_string(),
        None => change.kind().as_str_name().trim_start_matches("CHANGE_KIND_").to_lowercase(),
    });
    Vec::from_iter(each).join(" ")
}

impl Rig {
    fn new() -> Rig {
        let root = Dir::new(Arc::new(MemoryDisk::default()), "/");
        let [home, spill] = ["home", "spill"].map(|name| root.create_child(name).unwrap());
        LogReader::format(&home, 1).unwrap();
        let places = Places { home, spill, filegroups: [].into() };
        let mut rig = Rig { log: Entries::default(), reader: open(&places), places, now: 10_000 };
        let enable = Action::SetCapture(CaptureSwitch { database: MAIN, timeline: Some(2) });
        let create = |table| Action::CreateInstance(Box::new(instance(table, 0, &[0])));
        rig.commit([enable, create(A), create(B)]);
        rig
    }

    fn commit<const N: usize>(&mut self, actions: [Action; N]) -> Lsn {
        self.commit_from(None, actions)
    }

    fn commit_from<const N: usize>(&mut self, origin: Option<Origin>, actions: [Action; N]) -> Lsn {
        let commit = Commit {
            time: time::floor(at(self.now)),
            database: Some(MAIN),
            effects: actions.map(Into::into).into(),
            origin: origin.map(Box::new),
            ..Commit::default()
        };
        self.log.0.push(Entry { commits: vec![commit], ..Entry::default() }.encode_to_vec().into());
        let index = self.log.0.len() as Index;
        self.reader.step(&self.log, index, 0).unwrap();
        Lsn::new(index, 0)
    }

    /// Inserts a row that the source committed at `id` seconds.
    fn mirror(&mut self, table: Id, id: i64) -> Lsn {
        let origin = Origin { time: Some(at(id)), ..Origin::default() };
        self.commit_from(Some(origin), [insert(table, id)])
    }

    fn resync(&mut self, action: Action) -> Lsn {
        let origin = Origin { time: Some(at(self.now)), resync: true, ..Origin::default() };
        self.commit_from(Some(origin), [action])
    }

    fn restart(&mut self) {
        self.reader.checkpoint().unwrap();
        self.reader = open(&self.places);
    }

    fn page(&self, query: &Query) -> Result<Page, Error> {
        match self.reader.changes().pull(query, time::floor(at(self.now))) {
            Ok(page) => Ok(Page::decode(&page.bytes[..]).unwrap()),
            Err(Fault::Refused(error)) => Err(error),
            Err(Fault::Storage(error)) => panic!("{error}"),
        }
    }

    fn read(&self, query: &Query) -> String {
        words(&self.page(query).unwrap())
    }

    fn between(&self, from: i64, to: i64) -> String {
        let to = Some(End::source_time(at(to)));
        self.read(&Query { to, ..query(Start::source_time(at(from))) })
    }
}

#[test]
fn a_gap_passes_every_filter_and_each_shows_in_a_net_range() {
    let mut rig = Rig::new();
    rig.commit([insert(A, 1), gap(A)]);
    rig.commit([gap(A), gap(99), insert(A, 2)]);
    rig.commit([alter(1, &[0])]);
    let all = query(Start::oldest());
    let page = rig.page(&all).unwrap();
    assert_eq!(words(&page), "1 gap gap 2 schema");
    let has_gap = Vec::from_iter(page.changes.iter().map(|change| change.gap.is_some()));
    assert_eq!(has_gap, [false, true, true, false, false]);

    let net = rig.page(&Query { mode: ReadMode::Net, ..all.clone() }).unwrap();
    assert_eq!((words(&net), net.schemas.len()), (words(&page), 1));
    for filter in [
        ChangeFilter { kinds: vec![ChangeKind::Delete.into()], ..ChangeFilter::default() },
        ChangeFilter { condition: "no".into(), columns: vec!["v".into()], ..Default::default() },
    ] {
        for mode in [ReadMode::All, ReadMode::NetWithMerge] {
            let filtered = Query { filters: filters(filter.clone()), mode, ..all.clone() };
            assert_eq!(rig.read(&filtered), "gap gap schema");
        }
    }
}

#[test]
fn a_consumer_stops_before_each_gaps_commit_until_it_is_accepted() {
    let mut rig = Rig::new();
    let before = rig.commit([insert(B, 1)]);
    let first = rig.commit([insert(B, 2), gap(A), gap(B)]);
    rig.commit([insert(A, 3)]);
    let second = rig.commit([gap(B)]);
    rig.restart();
    let pull = |from, accepted| {
        let gap_stop = Some(GapStop { consumer: "c".into(), accepted: Mark::end_of(accepted) });
        Query { gap_stop, ..query(from) }
    };
    let page = rig.page(&pull(Start::oldest(), Lsn::ZERO)).unwrap();
    assert_eq!((&*words(&page), page.more), ("1", true));
    let error = rig.page(&pull(Start::position(&page.position), Lsn::ZERO)).unwrap_err();
    assert_eq!((error.reason, error.fact("lsn")), (Reason::GapNotAccepted, Some(first)));
    assert_eq!([&error.facts["instance"], &error.facts["from_position"]], ["a", "0/1"]);

    let page = rig.page(&pull(Start::position(&page.position), first)).unwrap();
    assert_eq!(words(&page), "2 gap gap 3");
    let error = rig.page(&pull(Start::position(&page.position), first)).unwrap_err();
    assert_eq!(error.fact("lsn"), Some(second));
    assert_eq!(rig.read(&pull(Start::position(&page.position), second)), "gap");

    let fresh = pull(Start::oldest(), Lsn::ZERO);
    assert!(!rig.page(&Query { to: Some(End::lsn(before)), ..fresh.clone() }).unwrap().more);
    assert_eq!(rig.read(&Query { mode: ReadMode::Net, ..fresh.clone() }), "1 2 gap gap 3 gap");

    rig.commit([cleanup(first)]);
    let kept = rig.reader.changes().gaps(&fresh.selection, Lsn::MAX).unwrap();
    assert_eq!(Vec::from_iter(kept.iter().map(|event| &event.instance)), ["b", "b"]);
}

#[test]
fn neither_a_net_range_nor_a_key_spans_a_change_of_key() {
    let mut rig = Rig::new();
    let start = rig.commit([insert(A, 1), alter(1, &[0])]);
    let moved = rig.commit([alter(2, &[1])]);
    let middle = rig.commit([insert(A, 2)]);
    let back = rig.commit([alter(3, &[]), alter(4, &[1])]);
    let lost = rig.commit([alter(5, &[])]);
    rig.commit([insert(A, 3)]);
    let range = |from, to| Query { to: Some(End::lsn(to)), ..query(Start::lsn(from)) };
    let net = |from, to| Query { mode: ReadMode::Net, ..range(from, to) };
    let key = ChangeFilter { instance: "a".into(), key: vec![1.into()], ..Default::default() };
    let by_key = |from, to| Query { filters: filters(key.clone()), ..range(from, to) };

    assert_eq!(rig.read(&net(start, start)), "1 schema");
    assert_eq!(rig.read(&net(middle, middle)), "2");
    assert_eq!(rig.read(&by_key(start, start)), "schema");
    for (from, to, lsn) in [(start, middle, moved), (middle, back, back), (start, lost, lost)] {
        let error = rig.page(&net(from, to)).unwrap_err();
        assert_eq!((error.reason, error.fact("lsn")), (Reason::NetUnsupported, Some(lsn)));
        assert_eq!(rig.page(&by_key(from, to)).unwrap_err().fact("lsn"), Some(lsn));
    }
    let keyless = Query { mode: ReadMode::Net, ..query(Start::after_lsn(lost)) };
    assert!(rig.page(&keyless).unwrap_err().message.contains("has no key"));
}

#[test]
fn a_range_of_source_times_is_what_a_scan_would_find() {
    let (mut rig, mut times) = (Rig::new(), Vec::new());
    for n in 0..300 {
        // Up to 4 seconds out of order, with runs of resyncs whose own times are far ahead.
        times.push(100 + n + n * n % 5);
        rig.mirror(if n % 7 < 5 { A } else { B }, times[n as usize]);
        (0..20).filter(|_| n % 50 == 9).for_each(|_| _ = rig.resync(insert(A, -1)));
    }
    let first = |time| times.iter().position(|&at| at >= time).unwrap_or(times.len());
    for from in 95..410 {
        let expected = times[first(from)..first(from + 9)].iter().map(ToString::to_string);
        let found = rig.between(from, from + 8);
        let found = found.split_whitespace().filter(|&id| id != "-1");
        assert_eq!(Vec::from_iter(found), Vec::from_iter(expected), "from {from}");
    }
}

#[test]
fn a_range_of_source_times_has_the_gaps_that_can_lie_in_it() {
    let mut rig = Rig::new();
    rig.mirror(A, 100);
    rig.now = 200;
    rig.resync(gap(A));
    rig.resync(insert(A, -1));
    rig.now = 1000;
    let open = Query { to: Some(End::source_time(at(160))), ..query(Start::oldest()) };
    let is_closed = |rig: &Rig| rig.reader.changes().read(&open, i64::MAX).ok().unwrap().last;
    assert!(!is_closed(&rig));
    rig.mirror(A, 300);
    assert!(is_closed(&rig));
    assert_eq!(rig.between(150, 160), "gap -1");
    assert_eq!(rig.between(201, 300), "300");
    assert_eq!(rig.between(301, 400), "");

    let error = |from| rig.page(&query(Start::source_time(at(from)))).unwrap_err().reason;
    assert_eq!(error(1001), Reason::LsnInFuture);
}

#[test]
fn a_source_time_that_cleanup_may_have_passed_has_expired() {
    let mut rig = Rig::new();
    rig.mirror(A, 50);
    assert_eq!(rig.read(&query(Start::source_time(at(100)))), "");
    let removed = rig.mirror(A, 100);
    rig.mirror(A, 110);
    rig.mirror(A, 120);
    rig.commit([cleanup(removed)]);
    let error = rig.page(&query(Start::source_time(at(100)))).unwrap_err();
    assert_eq!(error.reason, Reason::LsnExpired);
    assert_eq!(rig.between(116, 120), "120");
}
