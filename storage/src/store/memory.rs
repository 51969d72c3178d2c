//! In-memory stores and indexes, for tests. Each is a map with a journal of its batches on the
//! [`Dir`]'s disk, so a simulated power cut loses unsynced batches, as it would in a real engine.

use std::{
    collections::BTreeMap,
    ops::{Bound, RangeBounds},
    sync::Arc,
};

use bytes::Bytes;
use parking_lot::Mutex;

use super::{Batch, Engines, Index, Read, Span, Store, Visitor};
use crate::{
    Dir, Result,
    segment::{self, Format, Writer},
};

const FORMAT: Format = Format { kind: b"TWIN", version: 1 };
const JOURNAL: &str = "journal";
const DRAFT: &str = "journal.new";

type Map = BTreeMap<Bytes, Bytes>;

/// Opens in-memory stores and indexes. They start no threads.
pub struct MemoryEngines;

impl Engines for MemoryEngines {
    fn store(&self, dir: &Dir) -> Result<Arc<dyn Store>> {
        Ok(MemoryStore::open(dir)?)
    }

    fn scratch(&self, parent: &Dir) -> Result<Arc<dyn Store>> {
        Ok(MemoryStore::new(Map::new(), Writer::create(parent.create_unnamed()?, FORMAT)))
    }

    fn index(&self, dir: &Dir) -> Result<Arc<dyn Index>> {
        Ok(MemoryStore::open(dir)?)
    }
}

struct MemoryStore {
    map: Mutex<Arc<Map>>,
    synced: Mutex<Arc<Map>>,
    journal: Mutex<Writer>,
}

impl MemoryStore {
    fn new(map: Map, journal: Writer) -> Arc<MemoryStore> {
        let map = Arc::new(map);
        Arc::new(MemoryStore {
            synced: Mutex::new(map.clone()),
            map: Mutex::new(map),
            journal: Mutex::new(journal),
        })
    }

    fn open(dir: &Dir) -> Result<Arc<MemoryStore>> {
        let mut map = Map::new();
        if dir.list()?.iter().all(|name| name != JOURNAL) {
            let mut journal = Writer::create(dir.create(DRAFT)?, FORMAT);
            journal.sync()?;
            dir.rename(DRAFT, JOURNAL)?;
            return Ok(MemoryStore::new(map, journal));
        }
        let file = dir.open(JOURNAL)?;
        let end = segment::recover(&file, |_, batch| {
            apply(&mut map, &Batch { bytes: batch.into() });
            Ok(())
        })?;
        Ok(MemoryStore::new(map, Writer::cut(file, end)?))
    }

    fn map(&self) -> Arc<Map> {
        self.map.lock().clone()
    }
}

fn apply(map: &mut Map, batch: &Batch) {
    for write in batch.writes() {
        match write.value {
            Some(value) => map.insert(write.key.to_vec().into(), value.to_vec().into()),
            None => map.remove(write.key),
        };
    }
}

/// As `BTreeMap::range`, but a reversed span is empty, as it is in the real engines.
fn range<'a>(map: &'a Map, span: Span<'a>) -> impl Iterator<Item = (&'a Bytes, &'a Bytes)> {
    let from = map.range::<[u8], _>((span.0, Bound::Unbounded));
    from.take_while(move |(key, _)| RangeBounds::<[u8]>::contains(&span, &key[..]))
}

impl Read for Map {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(BTreeMap::get(self, key).cloned())
    }

    fn scan(&self, span: Span<'_>, visit: &mut Visitor<'_>) -> Result<()> {
        let _ = range(self, span).try_for_each(|(key, value)| visit(key, value));
        Ok(())
    }
}

impl Read for MemoryStore {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        Read::get(&*self.map(), key)
    }

    fn scan(&self, span: Span<'_>, visit: &mut Visitor<'_>) -> Result<()> {
        self.map().scan(span, visit)
    }
}

impl Store for MemoryStore {
    fn write(&self, batch: &Batch) -> Result<()> {
        let mut journal = self.journal.lock();
        journal.append(&[&batch.bytes]);
        journal.flush()?;
        apply(Arc::make_mut(&mut self.map.lock()), batch);
        Ok(())
    }

    fn start_sync(&self) -> Result<()> {
        self.sync()
    }

    fn sync(&self) -> Result<()> {
        self.journal.lock().sync().map(|()| *self.synced.lock() = self.map())
    }

    fn get_synced(&self, key: &[u8]) -> Result<Option<Bytes>> {
        Read::get(&**self.synced.lock(), key)
    }

    fn snapshot(&self) -> Arc<dyn Read> {
        self.map()
    }
}

impl Index for MemoryStore {
    fn insert(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.write(&Batch::from_iter([(key, Some(value))]))
    }

    fn clear(&self, span: Span<'_>) -> Result<()> {
        let batch: Batch = range(&self.map(), span).map(|(key, _)| (key, None::<Bytes>)).collect();
        if batch.bytes.is_empty() { Ok(()) } else { self.write(&batch) }
    }

    fn first(&self, span: Span<'_>) -> Result<Option<Vec<u8>>> {
        Ok(range(&self.map(), span).next().map(|(_, value)| value.to_vec()))
    }

    fn last(&self, span: Span<'_>) -> Result<Option<Vec<u8>>> {
        Ok(range(&self.map(), span).last().map(|(_, value)| value.to_vec()))
    }
}
