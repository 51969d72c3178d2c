//! What is changed, and what must hold then.

use fastrand::Rng;
use sillage_core::Folder;
use sillage_storage::{
    Error,
    fault::{Fault, Result},
    segment::{self, Format},
};

use crate::{
    frames::{file_of, new_disk, real_disk, reseal_head, reseal_raft_snapshot, reseal_segment},
    mutate,
    node::{self, Node},
    runner::{fuzz, run},
    sample::{Files, REAL_SAMPLE, SAMPLE, lay_out, upsert},
};

/// The term, the index and the length of the members, which come before an entry's message.
const ENTRY_HEAD: usize = 20;

/// Starts a node, reads all that it has, writes to it, and copies it.
fn exercise(folder: Result<Folder>) -> Result<Vec<Vec<u8>>> {
    let mut node = Node::start(folder?)?;
    let data = node.read_all()?;
    node.request(upsert(3..5, "later"))?;
    node.parts.reader.checkpoint()?;
    node.raft_snapshot()?;
    Ok(data)
}

fn open(files: &Files) -> Result<Vec<Vec<u8>>> {
    exercise(node::folder(lay_out(files, new_disk())))
}

fn restore(raft_snapshot: &[u8]) -> Result<Vec<Vec<u8>>> {
    exercise(node::restore(raft_snapshot, new_disk()))
}

/// The sample's files, after `edit` has changed one whose path ends with `ending`.
fn with_file(
    ending: &str,
    random: &mut Rng,
    edit: impl FnOnce(&str, &mut Vec<u8>, &mut Rng),
) -> Files {
    let mut files = SAMPLE.files.clone();
    let fitting = Vec::from_iter(files.iter_mut().filter(|(path, _)| path.ends_with(ending)));
    let (path, bytes) = random.choice(fitting).unwrap();
    edit(path, bytes, random);
    files
}

/// Changes a body, or now and then their order.
fn edit_bodies(bodies: &mut Vec<Vec<u8>>, random: &mut Rng, edit: fn(&mut Vec<u8>, &mut Rng)) {
    for _ in 0..random.usize(1..3) {
        let full = Vec::from_iter(bodies.iter_mut().filter(|body| !body.is_empty()));
        match random.choice(full) {
            Some(body) if random.u8(..16) > 0 => edit(body, random),
            Some(_) => mutate::order(bodies, random),
            None => {}
        }
    }
}

fn forge(ending: &str, random: &mut Rng, edit: fn(&mut Vec<u8>, &mut Rng)) -> bool {
    let files = with_file(ending, random, |_, bytes, random| {
        *bytes = reseal_segment(bytes, |bodies| edit_bodies(bodies, random, edit));
    });
    open(&files).is_ok()
}

/// A refusal must call it damage, as only that gives the remedy.
fn is_damage_or_right(found: Result<Vec<Vec<u8>>>) -> bool {
    if let Err(fault) = &found {
        assert!(matches!(fault, Fault::Storage(Error::Damaged { .. })), "{fault}");
    }
    is_refused_or_right(found)
}

fn is_refused_or_right(found: Result<Vec<Vec<u8>>>) -> bool {
    found.map(|data| assert!(data == SAMPLE.data, "wrong data was served")).is_ok()
}

#[test]
fn the_sample_reads_the_same_from_its_folder_and_its_raft_snapshot() {
    let count = |ending| SAMPLE.files.keys().filter(|path| path.ends_with(ending)).count();
    assert!(count(".log") > 2 && count(".changes") > 3 && SAMPLE.data.len() > 80);
    assert!(open(&SAMPLE.files).unwrap() == SAMPLE.data);
    assert!(restore(&SAMPLE.raft_snapshot).unwrap() == SAMPLE.data);
}

/// The index spares most blocks a read at the start, so damage can lie hidden until then.
#[test]
fn a_comparison_meets_damage_in_any_change_segment() {
    for path in SAMPLE.files.keys().filter(|path| path.ends_with(".changes")) {
        let mut files = SAMPLE.files.clone();
        files.get_mut(path).unwrap()[40] ^= 1;
        let folder = node::folder(lay_out(&files, new_disk())).unwrap();
        let compared = Node::start(folder).and_then(|node| {
            node.parts.machine.state().view().fingerprint(node.parts.reader.changes())
        });
        // What came after the checkpoint is made again from the log.
        let is_made_again = |_| open(&files).is_ok_and(|data| data == SAMPLE.data);
        assert!(
            compared.map_or_else(|fault| fault.to_string().contains(path), is_made_again),
            "{path}"
        );
    }
}

#[test]
fn segments() {
    fuzz(5000, |random| {
        let format = Format { kind: b"TEST", version: 1 };
        let bodies = Vec::from_iter((0..random.u8(1..8)).map(|n| vec![n; random.usize(..60)]));
        let mut bytes = reseal_segment(&format.header(), |empty| empty.clone_from(&bodies));
        let place = random.usize(..bodies.len());
        let offset = bodies[..place]
            .iter()
            .fold(segment::START, |at, body| segment::frame_end(at, body.len()));
        if random.bool() {
            mutate::bytes(&mut bytes, random);
        } else {
            reseal_head(&mut bytes, offset as usize, |head| mutate::overwrite(head, random));
        }
        let (file, mut found) = (file_of(&bytes), Vec::new());
        if let Ok((body, _)) = segment::read(&file, offset) {
            assert_eq!(body, bodies[place]);
        }
        if let Ok(span) = segment::read_span(&file, offset, random.u64(offset..offset + 400)) {
            assert!(span.iter().eq(&bodies[place..place + span.len()]));
        }
        let keep = |_, body| {
            found.push(Vec::from(body));
            Ok(())
        };
        let recovered = format.check(&file).and_then(|()| segment::recover(&file, keep));
        assert!(bodies.starts_with(&found));
        recovered.is_ok()
    });
}

#[test]
fn damaged_files() {
    fuzz(400, |random| {
        let ending =
            random.choice([".log", ".changes", "checkpoint", "ballot", "identity"]).unwrap();
        let last_log = SAMPLE.files.keys().rfind(|path| path.ends_with(".log")).unwrap();
        // To cut the end of the log is to tear it, and that does lose entries.
        let files = with_file(ending, random, |path, bytes, random| match path == last_log {
            true => mutate::overwrite(bytes, random),
            false => mutate::bytes(bytes, random),
        });
        is_damage_or_right(open(&files))
    });
}

/// Changes a file of the real store that has `part` in its path.
fn damage_store(part: &str, random: &mut Rng) -> bool {
    let mut files = REAL_SAMPLE.files.clone();
    let fitting = files.iter_mut().filter(|(path, bytes)| path.contains(part) && !bytes.is_empty());
    let (_, bytes) = random.choice(Vec::from_iter(fitting)).unwrap();
    let used = bytes.iter().rposition(|&byte| byte != 0).map_or(bytes.len(), |last| last + 1);
    mutate::overwrite(&mut bytes[..used], random);
    let (_temp, dir) = real_disk();
    is_damage_or_right(exercise(node::real_folder(lay_out(&files, dir))))
}

#[test]
fn damaged_store_tables() {
    fuzz(100, |random| damage_store("/tables/", random));
}

#[test]
fn damaged_store_files() {
    fuzz(150, |random| damage_store("/state/", random));
}

#[test]
fn damaged_sled_files() {
    let (rebuilt, _) = run(40, |random| damage_store("/sled/", random));
    assert!(rebuilt > 0);
}

#[test]
fn damaged_raft_snapshots() {
    fuzz(400, |random| {
        let mut raft_snapshot = SAMPLE.raft_snapshot.clone();
        if random.u8(..8) == 0 {
            raft_snapshot =
                reseal_raft_snapshot(&raft_snapshot, |pieces| mutate::order(pieces, random));
        } else {
            mutate::bytes(&mut raft_snapshot, random);
        }
        is_refused_or_right(restore(&raft_snapshot))
    });
}

#[test]
fn forged_log_records() {
    fuzz(200, |random| forge(".log", random, mutate::bytes));
}

#[test]
fn forged_log_entries() {
    fuzz(300, |random| {
        forge(".log", random, |body, random| {
            let mut entry = body.split_off(ENTRY_HEAD.min(body.len()));
            mutate::message(&mut entry, random);
            body.extend(entry);
        })
    });
}

/// The checkpoint holds the size of each segment, so a block that is to be read must keep its own.
#[test]
fn forged_change_blocks() {
    fuzz(300, |random| forge(".changes", random, |body, random| mutate::overwrite(body, random)));
}

#[test]
fn forged_checkpoints() {
    fuzz(300, |random| forge("checkpoint", random, mutate::message));
}

#[test]
fn forged_ballots() {
    fuzz(100, |random| forge("ballot", random, mutate::message));
}

#[test]
fn forged_raft_snapshots() {
    fuzz(400, |random| {
        let raft_snapshot = reseal_raft_snapshot(&SAMPLE.raft_snapshot, |pieces| {
            edit_bodies(pieces, random, mutate::message)
        });
        restore(&raft_snapshot).is_ok()
    });
}
