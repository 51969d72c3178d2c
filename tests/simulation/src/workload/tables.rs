//! Clients of the table API: they write, get and scan rows, and copy table snapshots.

use fastrand::Rng;
use sillage_capture::SnapshotId;
use sillage_core::{
    Command, CreateSnapshot,
    state::{ADMIN, Principals},
};
use sillage_log::Mark;
use sillage_memory::Memory;
use sillage_proto::{
    Lsn,
    v1::{Freshness, GetRequest, ReadSnapshotRequest, ScanRequest, StoredRow},
};
use sillage_storage::fault::Fault;

use super::{
    Side, limits, schema::switch_passing_instance, some_instances, transactions::transaction, write,
};
use crate::{
    check::{self, PageRead},
    env::{MILLI, SECOND},
    model::{PASSING_INSTANCE, Row, pick, row_of, to_wire},
    paths::Path,
    sim::Sim,
    verdict::{Checker::*, Verdict},
};

pub async fn write_once(sim: &Sim, random: &mut Rng) -> Verdict {
    let database = sim.latest();
    let size = random.usize(1..4);
    let operations = match random.u32(..24) {
        0..3 => return sim.stream(transaction(&database, 2 + size, random)).await,
        3 => {
            let mut operations = transaction(&database, size, random);
            let on = database.instance(PASSING_INSTANCE).is_none();
            operations.insert(random.usize(..=size), switch_passing_instance(on));
            operations
        }
        // A burst, so that commits share entries and read one another's unapplied writes.
        4..7 => {
            for _ in 0..size {
                let command = write(transaction(&database, 1, random));
                sim.spawn(async |sim| sim.submit(command).await.map(drop));
            }
            transaction(&database, size, random)
        }
        _ => transaction(&database, size, random),
    };
    sim.submit(write(operations)).await.map(drop)
}

fn decode(stored: StoredRow) -> (Row, Lsn) {
    (row_of(&stored.row.unwrap_or_default()), stored.lsn.parse().unwrap_or_default())
}

pub async fn get(sim: &Sim, random: &mut Rng) -> Verdict {
    let (name, index) =
        [("accounts", ""), ("accounts", "by_code"), ("lines", ""), ("lines", "by_tag")]
            [random.usize(..4)];
    let known = sim.latest().tables[name].clone();
    let n = sim.fresh_node(Side::Tables).await?;
    let Some((row, _)) = random.choice(&known.rows) else { return Ok(()) };
    let key = pick(row, &known.key(index));
    let (table, database) = (name.to_owned(), String::new());
    let request = GetRequest { table, key: Some(to_wire(&key)), index: index.into(), database };
    sim.on(n, |ledger, process| {
        let got = process.view().get(request)?;
        let table = &ledger.at(got.lsn.parse()?).tables[name];
        let due = table.find(index, &key).map(|at| table.rows[at].clone());
        Linearizable.expects("a row", got.row.map(decode), due)?;
        check::independent(ledger, process.view())
    })
}

/// Scans a table. Each page comes from any node, and is checked as of its own LSN.
pub async fn scan(sim: &Sim, random: &mut Rng) -> Verdict {
    let name = ["accounts", "lines", "samples"][random.usize(..3)];
    let (mut page_token, mut from) = (String::new(), Row::default());
    loop {
        let view = sim.fresh_view().await?;
        let (table, limits) = (name.into(), Some(limits(random)));
        let got = view.scan(ScanRequest { table, limits, page_token, ..Default::default() })?;
        let lsn = got.lsn.parse()?;
        let table = sim.with(|cluster| cluster.ledger.at(lsn).tables[name].clone());
        let (key, mut due) = (table.key(""), table.sorted());
        due.retain(|(row, _)| pick(row, &key) >= from);
        let rest = due.split_off(got.rows.len().min(due.len()));
        Linearizable.expects_all("a scanned row", got.rows.into_iter().map(decode), due)?;
        let has_ended = got.next_page_token.is_empty();
        Linearizable.expects("the end of a scan", has_ended, rest.is_empty())?;
        let Some((next, _)) = rest.first() else { return Ok(()) };
        (page_token, from) = (got.next_page_token, pick(next, &key));
        sim.reach(Path::ScanPaged);
    }
}

/// Loads a snapshot, follows the changes after it, and compares the copy with the table.
pub async fn copy(sim: &Sim, random: &mut Rng) -> Verdict {
    let instance = some_instances(sim, false, random).remove(0);
    let create = CreateSnapshot {
        tables: vec![instance.table.to_string()],
        keep_for: 5 * SECOND,
        past: None,
    };
    let Some(at) = sim.submit_for_mark(Command::CreateSnapshot(create)).await? else {
        return Ok(());
    };
    let Some(rows) = load(sim, at.lsn(), &instance.table, random).await? else {
        sim.reach(Path::SnapshotLost);
        return Ok(());
    };
    if random.bool() {
        sim.submit(Command::ReleaseSnapshot(at)).await?;
    }
    sim.sleep(random.i64(1..800 * MILLI)).await;
    let view = sim.fresh_view().await?;
    let table: Vec<_> =
        check::rows_of(&view, &instance.table, true)?.into_iter().map(|(row, _)| row).collect();
    let mut ask =
        PageRead { to: Some(view.lsn), ..PageRead::after(vec![instance.clone()], at.lsn()) };
    let mut changes = Vec::new();
    loop {
        ask.limits = limits(random);
        let Ok(page) = sim.page(&ask, Freshness::Local).await? else { return Ok(()) };
        ask.go_on_from(&page.position);
        changes.extend(page.changes);
        if !page.wire.more {
            sim.reach(Path::SnapshotFollowed);
            let fields = sim.with(|cluster| cluster.ledger.at(at.lsn()).fields(&instance));
            return check::seamless(&instance, (&rows, fields), &changes, &table);
        }
    }
}

/// Reads a table snapshot, each page from any node that holds it. `None` if no node does.
pub async fn load(sim: &Sim, lsn: Lsn, table: &str, random: &mut Rng) -> Verdict<Option<Vec<Row>>> {
    let (mut rows, mut request) =
        (Vec::new(), ReadSnapshotRequest { table: table.into(), ..Default::default() });
    let admin = Principals::default().rights_of(ADMIN);
    sim.fresh_node(Side::Tables).await?;
    loop {
        sim.sleep(random.i64(1..200 * MILLI)).await;
        request.limits = Some(limits(random));
        let page = sim.with(|cluster| {
            let mut nodes = cluster.members();
            random.shuffle(&mut nodes);
            let mut pages = nodes.iter().filter_map(|&n| cluster.serving(n)).map(|process| {
                let id = SnapshotId {
                    history: process.changes().history(),
                    at: Mark::end_of(lsn),
                    taken: None,
                };
                process.pins().read(
                    (id, &request),
                    process.changes(),
                    (&admin, &Memory::default()),
                    cluster.env.now,
                )
            });
            pages.find_map(Result::<_, Fault>::transpose)
        });
        let Some(page) = page.transpose()? else { return Ok(None) };
        rows.extend(page.rows().map(|row| row_of(&prost::Message::decode(row).unwrap())));
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            return Ok(Some(rows));
        }
    }
}
