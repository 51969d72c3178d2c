//! The sound data that each case starts from: the folder and the Raft snapshot of one node. Its first half
//! is in a checkpoint, and its second is only in the log.

use std::{collections::BTreeMap, sync::LazyLock};

use sillage_core::{
    Command, Folder, Write,
    replication::{Member, Members},
};
use sillage_proto::{
    row,
    v1::{operation::Kind, *},
};
use sillage_storage::Dir;

use crate::{
    frames::{contents, new_disk, real_disk},
    node::{self, Node},
};

pub static SAMPLE: LazyLock<Sample> = LazyLock::new(|| {
    let dir = new_disk();
    Sample::make(&dir, node::folder(dir.clone()).unwrap())
});

/// The same with the real stores.
pub static REAL_SAMPLE: LazyLock<Sample> = LazyLock::new(|| {
    let (_temp, dir) = real_disk();
    Sample::make(&dir, node::real_folder(dir.clone()).unwrap())
});

/// Contents, by path.
pub type Files = BTreeMap<String, Vec<u8>>;

pub struct Sample {
    pub files: Files,
    pub raft_snapshot: Vec<u8>,
    /// What [`Node::read_all`] gives.
    pub data: Vec<Vec<u8>>,
}

fn write(kinds: impl IntoIterator<Item = Kind>) -> Command {
    Command::Write(Write::new(kinds.into_iter().map(|kind| Operation { kind: Some(kind) })))
}

/// Adds or changes the rows with these ids.
pub fn upsert(ids: std::ops::Range<i64>, note: &str) -> Command {
    let rows = ids.map(|id| row![id, format!("{note} {id}"), format!("{id}.50")]).collect();
    write([Kind::Upsert(Upsert { table: "t".into(), rows, ..Default::default() })])
}

fn capture(instance: &str, columns: &[&str]) -> Kind {
    let (instance, columns) = (instance.into(), columns.iter().map(|&name| name.into()).collect());
    Kind::EnableCapture(EnableCapture {
        table: "t".into(),
        instance,
        columns,
        ..Default::default()
    })
}

fn create(table: &str) -> Kind {
    let columns = [("id", TypeKind::Int64), ("note", TypeKind::Text), ("price", TypeKind::Decimal)];
    Kind::CreateTable(CreateTable {
        table: table.into(),
        columns: columns.map(|(name, kind)| Column::new(name, kind)).into(),
        primary_key: vec!["id".into()],
        unique_indexes: vec![UniqueIndex { name: "by_note".into(), columns: vec!["note".into()] }],
        ..Default::default()
    })
}

/// Row changes of each kind: in one entry, in fragments, and behind a stopped job.
fn activity(base: i64) -> [Command; 6] {
    let job = |stopped| {
        let job = Some(CaptureJob { stopped, ..Default::default() });
        write([Kind::SetCaptureJob(SetCaptureJob { job, ..Default::default() })])
    };
    let (table, keys) = (String::from("t"), vec![row![base + 1]]);
    let delete = Delete { table: table.clone(), keys, ..Default::default() };
    let rows = vec![RowUpdate { key: Some(row![base + 2]), values: Some(row![base + 50]) }];
    let move_key = Update { table, columns: vec!["id".into()], rows, ..Default::default() };
    [
        upsert(base..base + 3, "first"),
        upsert(base..base + 12, "second"),
        job(true),
        write([Kind::Delete(delete), Kind::Update(move_key)]),
        job(false),
        upsert(base + 4..base + 6, "third"),
    ]
}

impl Sample {
    fn make(dir: &Dir, mut folder: Folder) -> Sample {
        let member = Member { id: node::ID, name: "n1".into(), address: "n1:1".into(), seat: 0 };
        folder.format(Members { cluster: 1, index: 0, list: vec![member] }, 9).unwrap();
        let mut node = Node::start(folder).unwrap();
        let run = |node: &mut Node, command| drop(node.request(command).unwrap());

        let enable = Kind::EnableDatabaseCapture(EnableDatabaseCapture {});
        run(&mut node, write([create("t"), enable.clone(), capture("whole", &[])]));
        activity(0).into_iter().for_each(|command| run(&mut node, command));
        node.parts.reader.checkpoint().unwrap();
        node.parts.machine.sync().unwrap();
        let state = read_files(dir, "").into_iter().filter(|(path, _)| path.contains("/state/"));
        let state = Files::from_iter(state);

        run(&mut node, write([capture("part", &["id", "price"]), create("other")]));
        activity(100).into_iter().for_each(|command| run(&mut node, command));
        let drop_other = DropTable { table: "other".into(), if_exists: false };
        run(&mut node, write([Kind::DropTable(drop_other)]));
        // Damage to the very last entry can pass for a torn tail, so this one changes nothing.
        run(&mut node, write([enable]));

        let (raft_snapshot, data) = (node.raft_snapshot().unwrap(), node.read_all().unwrap());
        drop(node);
        let mut files = read_files(dir, "");
        files.extend(state);
        Sample { files, raft_snapshot, data }
    }
}

fn read_files(dir: &Dir, prefix: &str) -> Files {
    let mut files = Files::new();
    for name in dir.list().unwrap() {
        let path = format!("{prefix}/{name}");
        match dir.open(&name) {
            Ok(file) => drop(files.insert(path, contents(&file))),
            Err(_) => files.extend(read_files(&dir.child(&name), &path)),
        }
    }
    files
}

/// Fills the empty folder `root` with these files.
pub fn lay_out(files: &Files, root: Dir) -> Dir {
    for (path, bytes) in files {
        let (folders, name) = path.rsplit_once('/').unwrap();
        let folders = folders.split('/').skip(1);
        let dir = folders.fold(root.clone(), |dir, name| dir.create_child(name).unwrap());
        dir.create(name).unwrap().write(0, bytes).unwrap();
    }
    root
}
