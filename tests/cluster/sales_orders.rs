//! The AdventureWorks orders, from files through three nodes to two consumers. `SILLAGE_TEST_DATA`
//! names the folder of the files.

use std::{cell::Cell, collections::BTreeMap, fs, path::PathBuf, process::Command, time::Duration};

use serde_json::json;

use crate::support::*;

const HEADER: &str = "Sales.SalesOrderHeader";
const DETAIL: &str = "Sales.SalesOrderDetail";
const INSTANCES: [&str; 2] = ["Sales_SalesOrderHeader", "Sales_SalesOrderDetail"];
const TRANSACTIONS: usize = 600;

fn sample(name: &str) -> PathBuf {
    let folder = std::env::var_os("SILLAGE_TEST_DATA").expect("SILLAGE_TEST_DATA to be set");
    let path = PathBuf::from(folder).join(name);
    assert!(path.is_file(), "{} is missing", path.display());
    path
}

fn unzipped(name: &str) -> String {
    let output = Command::new("gzip").arg("-dc").arg(sample(name)).output().expect("gzip");
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

/// What a table should hold, worked out from its file and the writes alone.
struct Expected(BTreeMap<Vec<i64>, Vec<String>>);

impl Expected {
    /// These files have no quotes.
    fn parse(csv: &str, key_columns: usize) -> Expected {
        let rows = csv.lines().skip(1).map(|line| {
            let fields = line.split(',').map(|field| if field.is_empty() { "NULL" } else { field });
            let key = fields.clone().take(key_columns).map(|field| field.parse().unwrap());
            (key.collect(), fields.map(String::from).collect())
        });
        Expected(rows.collect())
    }

    #[track_caller]
    fn assert_is(&self, rows: &[String]) {
        assert_eq!(rows.len(), self.0.len());
        for (row, expected) in rows.iter().zip(self.0.values()) {
            assert_eq!(*row, expected.join(","));
        }
    }
}

struct Orders {
    header: Expected,
    detail: Expected,
    random: fastrand::Rng,
}

impl Orders {
    /// Amends, cancels or renumbers an order. Half the time it is one of the first hundred, so that
    /// keys come again within a net range.
    fn next_transaction(&mut self) -> Transaction {
        let span = if self.random.bool() { 100 } else { 30_000 };
        let from = vec![43_671 + self.random.i64(0..span)];
        let id = self.header.0.range(from..).next().unwrap().0[0];
        let lines =
            Vec::from_iter(self.detail.0.range(vec![id]..vec![id + 1]).map(|(key, _)| key[1]));
        let key = |line: i64| row![id, line];
        match self.random.u8(0..10) {
            0 => {
                self.header.0.remove(&vec![id]);
                lines.iter().for_each(|&line| drop(self.detail.0.remove(&vec![id, line])));
                tx().delete(DETAIL, lines.into_iter().map(key)).delete(HEADER, [row![id]])
            }
            1 => {
                let new = id + 100_000;
                renumber(&mut self.header, vec![id], new);
                lines.iter().for_each(|&line| renumber(&mut self.detail, vec![id, line], new));
                let lines = lines.into_iter().map(|line| (key(line), row![new]));
                let header = tx().update(HEADER, ["SalesOrderID"], [(row![id], row![new])]);
                header.update(DETAIL, ["SalesOrderID"], lines)
            }
            _ => {
                let (status, quantity) = (self.random.i64(1..=6), self.random.i64(1..50));
                let freight =
                    format!("{}.{:04}", self.random.u32(0..999), self.random.u32(0..9999));
                let header = self.header.0.get_mut(&vec![id]).unwrap();
                (header[4], header[13]) = (status.to_string(), freight.clone());
                self.detail.0.get_mut(&vec![id, lines[0]]).unwrap()[2] = quantity.to_string();
                tx().update(HEADER, ["Status", "Freight"], [(row![id], row![status, freight])])
                    .update(DETAIL, ["OrderQty"], [(key(lines[0]), row![quantity])])
            }
        }
    }
}

fn renumber(table: &mut Expected, mut key: Vec<i64>, id: i64) {
    let mut row = table.0.remove(&key).unwrap();
    (key[0], row[0]) = (id, id.to_string());
    table.0.insert(key, row);
}

/// Pulls and commits up to `end`, once that is known. After each page it lets `pace` more
/// transactions go by.
async fn consume(
    client: Client,
    mode: ReadMode,
    pace: usize,
    written: &Cell<usize>,
    end: &Cell<Lsn>,
) -> Replica {
    let name = mode.as_str_name();
    client.create_consumer(name, INSTANCES, Start::oldest()).await.unwrap();
    let mut consumer = client.acquire_consumer(name).await.unwrap();
    let pull = Pull::new().mode(mode).wait(Duration::from_millis(200));
    let mut replica = Replica::default();
    loop {
        let page = consumer.pull(&pull).await.unwrap();
        match mode {
            ReadMode::All => replica.apply(&page),
            _ => replica.apply_net(&page),
        }
        consumer.commit(&page.position).await.unwrap();
        if page.through_lsn >= end.get().to_string() {
            return replica;
        }
        let due = TRANSACTIONS.min(written.get() + pace);
        until("more writes", async || written.get() >= due).await;
    }
}

async fn move_a_due_date(cluster: &Cluster, orders: &mut Orders) {
    let update = tx().update(HEADER, ["DueDate"], [(row![43670], row!["2011-06-20"])]);
    let lsn = commit(&cluster.client(), update).await.to_string();
    orders.header.0.get_mut(&vec![43670]).unwrap()[2] = "2011-06-20".into();
    let changes = cluster.cli(["changes", INSTANCES[0], "--from", &lsn, "--format", "json"]);
    let [change] = &changes.run().await.json()[..] else { panic!("not one change") };
    let (before, after) = (&change["before"], &change["after"]);
    assert_eq!(
        json!([
            change["op"],
            change["changed"],
            before["DueDate"],
            after["DueDate"],
            after["SubTotal"]
        ]),
        json!(["update", ["DueDate"], "2011-06-12", "2011-06-20", "6122.0820"])
    );
}

#[tokio::test]
#[ignore = "needs the sample data in SILLAGE_TEST_DATA, and gzip"]
async fn two_consumers_rebuild_both_tables_though_the_leader_is_killed() {
    let (header, detail) =
        (unzipped("SalesOrderHeader.csv.gz"), unzipped("SalesOrderDetail.csv.gz"));
    let mut orders = Orders {
        header: Expected::parse(&header, 1),
        detail: Expected::parse(&detail, 2),
        random: fastrand::Rng::with_seed(43670),
    };
    assert_eq!((orders.header.0.len(), orders.detail.0.len()), (31_465, 121_317));
    let mut cluster = Cluster::start(BINARY, 3).await;
    for (table, key, csv) in
        [(HEADER, "SalesOrderID", header), (DETAIL, "SalesOrderID,SalesOrderDetailID", detail)]
    {
        let import = cluster.cli(["import", table, "-", "--create", "--capture", "--key", key]);
        import.input(csv).run().await.success();
    }
    move_a_due_date(&cluster, &mut orders).await;

    let (leader, follower) = cluster.leader_and_follower().await;
    let (written, end) = (Cell::new(0), Cell::new(Lsn::MAX));
    let fast = consume(cluster.client_from(follower), ReadMode::All, 0, &written, &end);
    let slow = consume(cluster.client_from(leader), ReadMode::Net, 25, &written, &end);
    let client = cluster.client_from(leader);
    let write = async {
        let mut last = Lsn::ZERO;
        for count in 1..=TRANSACTIONS {
            last = commit(&client, orders.next_transaction()).await;
            written.set(count);
        }
        end.set(last);
    };
    let kill = async {
        until("half of the writes", async || written.get() >= TRANSACTIONS / 2).await;
        let leader = cluster.leader().await;
        cluster[leader].kill();
        assert!(written.get() < TRANSACTIONS);
        leader
    };
    let (fast, slow, (), killed) = tokio::join!(fast, slow, write, kill);

    cluster[killed].start().await;
    for (table, expected) in [(HEADER, &orders.header), (DETAIL, &orders.detail)] {
        expected.assert_is(&fast.rows(table.trim_start_matches("Sales.")));
        expected.assert_is(&slow.rows(table.trim_start_matches("Sales.")));
        expected.assert_is(&rows(&cluster[killed].client(), table).await);
    }
    let consumers = client.list_consumers().await.unwrap();
    assert_eq!(Vec::from_iter(consumers.iter().map(|consumer| consumer.lag_changes)), [0, 0]);
}

#[tokio::test]
#[ignore = "needs the sample data in SILLAGE_TEST_DATA"]
async fn an_export_by_sql_servers_own_client_imports_as_it_is() {
    let file = sample("SalesOrderHeader-export.csv");
    let cluster = Cluster::start(BINARY, 1).await;
    let import = cluster.cli(["import", HEADER, "--create", "--key", "SalesOrderID"]).arg(&file);
    import.run().await.success();

    let table = cluster.client().get_table(HEADER).await.unwrap();
    let kind = |name| table.columns.iter().find(|c| c.name == name).unwrap().column_type().kind();
    let kinds = ["DueDate", "CurrencyRateID", "TotalDue", "rowguid"].map(kind);
    assert_eq!(kinds, [TypeKind::Timestamp, TypeKind::Int64, TypeKind::Decimal, TypeKind::Uuid]);
    let csv = fs::read_to_string(file).unwrap().replace(" 00:00:00.000", "T00:00:00");
    let expected = Expected::parse(&csv, 1);
    assert_eq!(expected.0.len(), 1000);
    expected.assert_is(&rows(&cluster.client(), HEADER).await);
}
