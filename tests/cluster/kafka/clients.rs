//! Real clients. `Member` and each `with_…` in `programs` is a member of a group. It takes the servers, the group, the
//! topic and perhaps a login, and prints each record's partition, offset and key in one write, before it commits.

use std::{collections::BTreeSet, env, fs, path::Path, time::Duration};

use tokio::process::{Child, Command};

use super::{security::PASSWORD, *};

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/cluster/kafka/programs");
/// Names a Python that has confluent-kafka and kafka-python.
const PYTHON: &str = "SILLAGE_TEST_PYTHON";

enum Program {
    Java(Java),
    Python(&'static str),
    KafkaJs,
    Kcat,
}

macro_rules! with {
    ($($name:ident: $program:expr, $needs:literal;)*) => {$(
        mod $name {
            use super::*;

            #[tokio::test]
            #[ignore = $needs]
            async fn three_members_lose_nothing_through_a_killed_leader_and_a_killed_member() {
                Box::pin(survive($program)).await;
            }

            #[tokio::test]
            #[ignore = $needs]
            async fn a_member_logs_in_over_tls() {
                Box::pin(log_in($program)).await;
            }
        }
    )*};
}

with! {
    java: Program::Java(Java::compile("Member", include_str!("programs/Member.java")).await), "needs kcat, a JDK and Debezium";
    confluent_kafka: Program::Python("with_confluent_kafka.py"), "needs kcat and confluent-kafka";
    kafka_python: Program::Python("with_kafka_python.py"), "needs kcat and kafka-python";
    kafkajs: Program::KafkaJs, "needs kcat, and kafkajs on the NODE_PATH";
    kcat: Program::Kcat, "needs kcat";
}

impl Program {
    /// Starts a member, which appends to `out`. A login is a CA's file, a mechanism, a user and a password.
    fn spawn(&self, cluster: &Cluster, group: &str, login: &[&str], out: &Path) -> Child {
        let script = |interpreter, name| {
            let mut command = Command::new(interpreter);
            command.arg(Path::new(PROGRAMS).join(name));
            command
        };
        let servers = cluster.kafka_servers();
        let mut command = match self {
            Program::Java(java) => java.command(),
            Program::Python(name) => script(env::var(PYTHON).expect(PYTHON), *name),
            Program::KafkaJs => script("node".into(), "with_kafkajs.cjs"),
            Program::Kcat => script("bash".into(), "with_kcat.sh"),
        };
        let out = fs::File::options().create(true).append(true).open(out).unwrap();
        let log = fs::File::options()
            .create(true)
            .append(true)
            .open(cluster.folder().join("members.log"));
        command.args([&servers, group, TOPIC]).args(login).stdout(out).stderr(log.unwrap());
        command.kill_on_drop(true).spawn().unwrap()
    }
}

fn assert_running(members: &mut [Child], cluster: &Cluster) {
    let log = || fs::read_to_string(cluster.folder().join("members.log")).unwrap();
    assert!(members.iter_mut().all(|own| own.try_wait().unwrap().is_none()), "{}", log());
}

async fn survive(program: Program) {
    let (mut cluster, client, kcat) = start(3).await;
    let (mut random, out) = (fastrand::Rng::with_seed(2), cluster.folder().join("out"));
    commit(&client, some_changes(&mut random, 10)).await;
    run(&cluster, "topic add --table t --partitions 6").await;
    let mut members = Vec::from_iter((0..3).map(|_| program.spawn(&cluster, "team", &[], &out)));
    // Writes until the group has that many members, and they have committed all that was there then.
    let mut write_until = async |cluster: &Cluster, members: &mut [Child]| {
        let mut goal = None;
        until("the members to share the topic", async || {
            assert_running(members, cluster);
            let lsn = commit(&client, some_changes(&mut random, 10)).await;
            tokio::time::sleep(Duration::from_millis(50)).await;
            let group = client.get_consumer("team").await.unwrap_or_default();
            group.holders as usize == members.len()
                && *goal.get_or_insert(lsn) <= group.through_lsn.parse().unwrap()
        })
        .await;
    };
    write_until(&cluster, &mut members).await;
    // The leader is also the coordinator and, once it has been made so, the node that serves the topic.
    let leader = cluster.kafka_server_of(TOPIC).await;
    run(&cluster, &format!("member transfer {}", cluster[leader].name)).await;
    write_until(&cluster, &mut members).await;
    cluster[leader].kill();
    write_until(&cluster, &mut members).await;
    members.pop().unwrap().kill().await.unwrap();
    cluster[leader].start().await;
    write_until(&cluster, &mut members).await;
    assert!(
        cluster.cli(["consumer", "drop", "team"]).run().await.failure().contains("has members")
    );
    until("the lag to reach zero", async || {
        assert_running(&mut members, &cluster);
        client.get_consumer("team").await.unwrap().lag_changes == 0
    })
    .await;

    // A record may come again. The first time, it comes after all before it in its partition.
    let (printed, mut seen) = (fs::read_to_string(&out).unwrap(), BTreeSet::new());
    let mut firsts = Vec::from_iter(printed.lines().filter(|line| seen.insert(*line)));
    firsts.sort_by_key(|line| line.split(' ').next());
    let all = kcat.read(TOPIC).await;
    let line =
        |own: &Record| format!("{} {} {}", own.partition, own.offset, own.key.as_ref().unwrap());
    assert_eq!(firsts, Vec::from_iter(all.iter().map(line)));
    assert_eq!(fold(&all), rows(&client, "t").await);
}

async fn log_in(program: Program) {
    let (cluster, _, ca) = security::secure().await;
    let mechanisms = ["SCRAM-SHA-256", "PLAIN"];
    let out = |name| cluster.folder().join(name);
    let mut members =
        mechanisms.map(|own| program.spawn(&cluster, own, &[&ca, own, "ann", PASSWORD], &out(own)));
    until("the record", async || {
        assert_running(&mut members, &cluster);
        mechanisms.iter().all(|own| fs::read_to_string(out(own)).unwrap() == "0 0 {\"id\":1}\n")
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a JDK and Debezium"]
async fn javas_admin_client_and_producer_get_their_answers() {
    let (cluster, client, _) = start(1).await;
    commit(&client, tx().insert("t", (0..10).map(|id| row![id, "a"]))).await;
    run(&cluster, "topic add --table t --partitions 2").await;
    let java = Java::compile("Tools", include_str!("programs/Tools.java")).await;
    let output = within("Tools", java.command().args([&cluster.kafka_servers(), TOPIC]).output())
        .await
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let expected = [
        "topics: [main.dbo.t]",
        "partitions: 2",
        "records: 10",
        "first since 1970: 0",
        "cleanup: delete",
        "committed: 3",
        "groups: [moved]",
        "state: Empty",
        "groups: []",
        "produce: Sillage's topics are read-only views of tables; write to the table, or produce to another cluster",
        "create: a topic of Sillage is a view of a table; run `sillage topic add`",
    ];
    assert_eq!(Vec::from_iter(String::from_utf8_lossy(&output.stdout).lines()), expected);
}
