//! Shows that the checks bite: a sound history passes, and each forgery of it breaks its promise.

use sillage_client::Lsn;

use super::broken_promises;
use crate::history::{Action::*, Call, Change, History, Outcome::*, Sighting};

/// The write of 2 gets no answer and takes effect late. That of 9 gets none and never does.
fn sound() -> History {
    let lsn = |index| Lsn::new(index, 0);
    let script = [
        (Write(0, 1), Committed(lsn(1))),
        (Write(0, 2), Unknown),
        (Read(0), Found(Some(1))),
        (Append(3), Committed(lsn(2))),
        (Read(0), Found(Some(2))),
        (Swap { key: 0, from: Some(1), to: 4 }, Mismatch),
        (Swap { key: 0, from: Some(2), to: 5 }, Committed(lsn(4))),
        (Append(6), Committed(lsn(5))),
        (Write(0, 9), Unknown),
        (Read(0), Found(Some(5))),
    ];
    let call = |(n, (action, outcome)): (u64, _)| Call {
        node: 0,
        action,
        outcome,
        began: 2 * n,
        ended: 2 * n + 1,
    };
    let changes = [
        (Some(0), None, 1),
        (None, None, 3),
        (Some(0), Some(1), 2),
        (Some(0), Some(2), 5),
        (None, None, 6),
    ];
    let change = |(index, (key, before, after))| Change { lsn: lsn(index), key, before, after };
    let changes = Vec::from_iter((1..).zip(changes).map(change));
    let sighting = |node| Sighting {
        node,
        began: 100,
        appends: vec![3, 6],
        registers: vec![(0, 5)],
        changes: changes.clone(),
    };
    let (calls, sightings) =
        ((1..).zip(script).map(call).collect(), (0..3).map(sighting).collect());
    History { calls, sightings, consumed: changes }
}

#[test]
fn a_sound_history_passes() {
    assert_eq!(broken_promises(&sound()), []);
}

#[test]
fn each_forgery_breaks_its_promise() {
    type Forgery = fn(&mut History);
    let forgeries: [(&str, Forgery); 20] = [
        ("Durable", |h| _ = h.sightings[1].appends.pop()),
        ("Durable", |h| _ = h.sightings[1].changes.pop()),
        ("Durable", |h| h.sightings[0].registers[0].1 = 2),
        ("Durable", |h| h.calls[3].outcome = Committed(Lsn::new(7, 0))),
        ("Once", |h| h.sightings[0].appends.push(3)),
        ("Once", |h| h.sightings[2].changes.push(Change { lsn: Lsn::new(6, 0), ..h.consumed[4] })),
        ("Once", |h| h.sightings[0].appends.push(77)),
        ("Once", |h| h.calls[1].outcome = Refused),
        ("Ordered", |h| h.sightings[0].changes.swap(1, 2)),
        ("Ordered", |h| h.sightings.iter_mut().for_each(|seen| seen.changes.swap(1, 2))),
        ("Ordered", |h| (h.calls[7].began, h.calls[7].ended) = (0, 1)),
        ("Seamless", |h| h.sightings[1].changes[3].before = Some(1)),
        ("Seamless", |h| h.sightings[1].registers.push((1, 9))),
        ("Seamless", |h| _ = h.sightings[1].appends.remove(0)),
        ("Resumable", |h| _ = h.consumed.remove(2)),
        ("Resumable", |h| h.consumed.insert(2, h.consumed[1])),
        ("Linearizable", |h| h.calls[9].outcome = Found(Some(2))),
        ("Linearizable", |h| h.calls[9].outcome = Found(Some(9))),
        ("Linearizable", |h| h.calls[5].action = Swap { key: 0, from: Some(2), to: 4 }),
        ("Linearizable", |h| h.calls[6].action = Swap { key: 0, from: Some(1), to: 5 }),
    ];
    for (number, (promise, forge)) in forgeries.into_iter().enumerate() {
        let mut history = sound();
        forge(&mut history);
        let broken = broken_promises(&history);
        assert!(broken.iter().any(|(name, _)| *name == promise), "forgery {number}: {broken:?}");
    }
}
