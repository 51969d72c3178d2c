//! Logins, roles and privileges, over both protocols.

use std::{collections::BTreeSet, fs, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use prost::Message as _;

use super::*;

const DENIED: &str = "42501";

fn token(user: &str) -> String {
    format!("the-test-token-of-{user}")
}

fn bearer(node: &Node, user: &str) -> Caller {
    Caller::authorized(node, format!("Bearer {}", token(user)))
}

async fn log_in(node: &Node, user: &str, password: &str) -> Result<Sql, tokio_postgres::Error> {
    Sql::log_in(Config::new().port(node.sql_port()).user(user).password(password).dbname("main"))
        .await
}

/// Creates the user `eve`, who has no rights, and has the node ask for logins. Gives her session.
async fn lock(node: &Node, admin: &Sql) -> Sql {
    let (eve, root) = (token("eve"), token("admin"));
    let script = format!(
        "CREATE USER eve WITH PASSWORD 'eve-password'; ALTER USER eve WITH TOKEN '{eve}';
        ALTER USER admin WITH TOKEN '{root}'; ALTER USER admin WITH PASSWORD 'admin-password'"
    );
    admin.run(&script).await;
    log_in(node, "eve", "eve-password").await.unwrap()
}

/// A request with these fields, and defaults for the others.
macro_rules! request {
    ($message:ident { $($field:ident: $value:expr),* }) => {{
        let mut request = $message::default();
        $(request.$field = $value.into();)*
        request
    }};
}

/// Calls methods as `eve`, and keeps their names.
struct Probe<'a> {
    node: &'a Node,
    tried: BTreeSet<String>,
}

impl Probe<'_> {
    async fn call<A: Message>(&mut self, method: &str, request: impl Message) -> Result<A> {
        self.tried.insert(method.into());
        // A user of its own for each method, as failed logins are limited by user.
        let stranger = format!("Basic {}", BASE64_STANDARD.encode(format!("{method}:guess")));
        for caller in [Caller::new(self.node), Caller::authorized(self.node, stranger)] {
            let reason = caller.all::<()>(method, request.clone()).await.map_err(|e| e.reason);
            assert_eq!(reason, Err(Reason::Unauthenticated), "{method}");
        }
        Ok(bearer(self.node, "eve").all(method, request).await?.pop().expect(method))
    }

    async fn denied(&mut self, method: &str, request: impl Message) {
        let reason = self.call::<()>(method, request).await.map_err(|error| error.reason);
        assert_eq!(reason, Err(Reason::PermissionDenied), "{method}");
    }

    async fn allowed<A: Message>(&mut self, method: &str, request: impl Message) -> A {
        self.call(method, request).await.expect(method)
    }
}

fn all_methods() -> BTreeSet<String> {
    let files = prost_types::FileDescriptorSet::decode(sillage_proto::DESCRIPTORS).unwrap().file;
    let services = files.iter().flat_map(|file| &file.service);
    services.flat_map(|s| s.method.iter().map(|m| format!("{}/{}", s.name(), m.name()))).collect()
}

#[tokio::test]
async fn every_grpc_method_needs_a_login_and_gives_a_user_without_rights_nothing() {
    let (cluster, client, admin) = start_sql().await;
    let lsn = commit(&client, insert(1, "a")).await;
    admin.run("CREATE DATABASE other\nGO\nCREATE VIEW v AS SELECT * FROM t").await;
    let snapshot = client.create_snapshot(["t"]).await.unwrap().id;
    let position = client.create_consumer("c", ["dbo_t"], Start::oldest()).await.unwrap().position;
    let lease = client.acquire_consumer("c").await.unwrap().lease().to_string();
    client.add_topics(["t"], TopicSettings::default()).await.unwrap();
    let time = client.map_lsn_to_time(lsn).await.unwrap();
    lock(&cluster[0], &admin).await;
    let (dbo_t, oldest) = (|| names(["dbo_t"]), Start::oldest);
    let mut eve = Probe { node: &cluster[0], tried: BTreeSet::new() };

    /// `Service/Method` takes a `MethodRequest`.
    macro_rules! denied {
        ($service:literal: $($message:ident $fields:tt),* $(,)?) => {$(
            let method = stringify!($message).trim_end_matches("Request");
            eve.denied(&format!("{}/{method}", $service), request!($message $fields)).await;
        )*};
    }
    let truncate = Kind::Truncate(Truncate { table: "t".into() });
    let truncate = [Operation { kind: Some(truncate) }];
    let writes = vec![request!(WriteRequest { operations: truncate.clone() })];
    let answer: WriteManyResponse =
        eve.allowed("TableService/WriteMany", WriteManyRequest { writes }).await;
    let Some(write_result::Outcome::Failure(failure)) = &answer.results[0].outcome else {
        panic!("{answer:?}")
    };
    assert_eq!(failure.reason(), Reason::PermissionDenied);
    denied!("TableService":
        WriteRequest { operations: truncate.clone() },
        WriteStreamRequest { operations: truncate, commit: true },
        GetRequest { table: "t", key: row![1] },
        ScanRequest { table: "t" },
        CreateSnapshotRequest { tables: names(["t"]) },
        ReadSnapshotRequest { snapshot: &snapshot, table: "t" },
        ReleaseSnapshotRequest { snapshot: &snapshot },
    );
    denied!("ChangeService":
        ReadChangesRequest { instances: dbo_t(), from: oldest() },
        SubscribeRequest { instances: dbo_t(), from: oldest(), to: End::lsn(lsn) },
        GetBoundsRequest { instances: dbo_t() },
        UndoRequest { lsn: lsn.to_string() },
        CleanUpRequest { before_lsn: lsn.to_string(), force: true },
    );
    denied!("ConsumerService":
        CreateConsumerRequest { name: "mine", instances: dbo_t(), start: oldest() },
        AcquireConsumerRequest { name: "c" },
        PullRequest { name: "c", lease: &lease },
        CommitPositionRequest { name: "c", lease: &lease, position: position },
        ReleaseConsumerRequest { name: "c", lease: &lease },
        SeekConsumerRequest { name: "c", to: Start::now() },
        GetConsumerRequest { name: "c" },
        PauseConsumerRequest { name: "c", paused: true },
        AcceptGapRequest { name: "c" },
        DropConsumerRequest { name: "c" },
    );
    denied!("TopicService":
        AddTopicsRequest { tables: names(["t"]) },
        DropTopicsRequest { names: names(["main.dbo.t"]) },
        AcceptTopicGapRequest { name: "main.dbo.t", lsn: lsn.to_string() },
    );
    let topics: ListTopicsResponse = eve.allowed("TopicService/ListTopics", ()).await;
    assert_eq!(topics.topics, []);
    denied!("CatalogService":
        CreateDatabaseRequest { name: "mine" },
        DropDatabaseRequest { name: "other" },
        GetTableRequest { table: "t" },
    );
    denied!("ClusterService":
        AddMemberRequest { peer_address: cluster[0].peer_address() },
        RemoveMemberRequest { name: "n1" },
        TransferLeadershipRequest { name: "n1" },
    );
    for method in
        ["CheckJob", "AddJob", "AlterJob", "ListJobs", "ControlJob", "DropJob", "VerifyJob"]
    {
        eve.denied(&format!("JobService/{method}"), ()).await;
    }
    eve.denied("ClusterService/CompareReplicas", ()).await;
    eve.denied("ClusterService/Backup", ()).await;
    eve.denied("SqlService/Execute", statement("SELECT * FROM t")).await;
    let session = request!(SessionRequest { sql: "SELECT * FROM t" });
    let answer: SessionResponse = eve.allowed("SqlService/Session", session).await;
    let Some(session_response::Kind::Ready(ready)) = answer.kind else { panic!("{answer:?}") };
    assert_eq!(ready.failure.unwrap().reason(), Reason::PermissionDenied);

    let tables: ListTablesResponse = eve.allowed("CatalogService/ListTables", ()).await;
    let views: ListViewsResponse = eve.allowed("CatalogService/ListViews", ()).await;
    let instances: ListInstancesResponse = eve.allowed("ChangeService/ListInstances", ()).await;
    let consumers: ListConsumersResponse = eve.allowed("ConsumerService/ListConsumers", ()).await;
    assert_eq!((tables, views, instances, consumers), Default::default());
    let overview: GetOverviewResponse = eve.allowed("MonitorService/GetOverview", ()).await;
    assert!(overview.databases.iter().all(|one| one.instances.len() + one.consumers.len() == 0));
    let known: ListPrincipalsResponse = eve.allowed("CatalogService/ListPrincipals", ()).await;
    let known = known.principals.iter().map(|principal| &principal.name);
    assert_eq!(Vec::from_iter(known.filter(|name| *name != "public")), ["eve"]);

    eve.allowed::<()>("ClusterService/GetStatus", ()).await;
    eve.allowed::<()>("CatalogService/ListDatabases", ()).await;
    let by_time = MapTimeToLsnRequest {
        relation: TimeRelation::LargestLessThanOrEqual.into(),
        time,
        ..Default::default()
    };
    eve.allowed::<()>("ChangeService/MapTimeToLsn", by_time).await;
    let by_lsn = request!(MapLsnToTimeRequest { lsn: lsn.to_string() });
    eve.allowed::<()>("ChangeService/MapLsnToTime", by_lsn).await;

    assert_eq!(eve.tried, all_methods(), "each method needs a case here");
    assert_eq!(admin.rows("SELECT * FROM t; SELECT id FROM cdc.dbo_t_CT").await, ["1,a", "1"]);
}

#[tokio::test]
async fn every_statement_function_and_procedure_gives_a_user_without_rights_nothing() {
    let (cluster, _, admin) = start_sql().await;
    admin
        .run(
            "INSERT INTO t VALUES (1, 'a'); ALTER TABLE t ADD n int; CREATE INDEX by_v ON t (v);
            CREATE TABLE k (id int PRIMARY KEY); ALTER TABLE k ENABLE CHANGE_TRACKING;
            CREATE DATABASE other; CREATE SCHEMA s; CREATE ROLE r; CREATE VIEW v AS SELECT * FROM t;
            EXEC sys.sp_cdc_scan; CREATE TRIGGER g ON t AFTER DELETE AS DELETE FROM k",
        )
        .await;
    let eve = lock(&cluster[0], &admin).await;
    eve.run("DECLARE @lsn binary(10) = sys.fn_cdc_get_max_lsn()").await;

    let denied = "SELECT * FROM t
        SELECT count(*) FROM t WHERE 1 = 0
        SELECT (SELECT max(v) FROM t)
        SELECT * FROM v
        IF EXISTS (SELECT 1 FROM t) PRINT 'some'
        INSERT INTO t (id) VALUES (2)
        UPDATE t SET v = 'b'
        DELETE FROM t
        TRUNCATE TABLE t
        CREATE DATABASE mine
        DROP DATABASE other
        CREATE SCHEMA mine
        DROP SCHEMA s
        CREATE TABLE mine (id int)
        ALTER TABLE t ADD mine int
        ALTER TABLE t RENAME TO mine
        ALTER TABLE t ENABLE CHANGE_TRACKING
        DROP TABLE t
        CREATE INDEX mine ON t (n)
        DROP INDEX by_v
        CREATE VIEW mine AS SELECT 1 AS n
        DROP VIEW v
        CREATE TRIGGER mine ON t AFTER INSERT AS DELETE FROM t
        DROP TRIGGER g
        CREATE USER mine WITH PASSWORD 'mine'
        ALTER USER admin WITH PASSWORD 'mine'
        CREATE ROLE mine
        DROP ROLE r
        GRANT sysadmin TO eve
        ALTER ROLE r ADD MEMBER eve
        GRANT SELECT ON t TO eve
        REVOKE SELECT ON t FROM r
        SELECT * FROM cdc.dbo_t_CT
        SELECT * FROM cdc.fn_cdc_get_all_changes_dbo_t(@lsn, @lsn, 'all')
        SELECT * FROM cdc.fn_cdc_get_net_changes_dbo_t(@lsn, @lsn, 'all')
        SELECT * FROM CHANGETABLE(CHANGES k, @lsn) AS c
        SELECT sys.fn_cdc_get_min_lsn('dbo_t')
        SELECT * FROM sys.dm_cdc_log_scan_sessions
        SELECT * FROM sys.dm_cdc_errors
        EXEC sys.sp_cdc_enable_db
        EXEC sys.sp_cdc_enable_db_change_data_capture
        EXEC sys.sp_cdc_disable_db
        EXEC sys.sp_cdc_disable_db_change_data_capture
        EXEC sys.sp_cdc_enable_table 'dbo', 't', 'mine', @role_name = NULL
        EXEC sys.sp_cdc_enable_table_change_data_capture 'dbo', 't', 'mine', @role_name = NULL
        EXEC sys.sp_cdc_disable_table 'dbo', 't', 'all'
        EXEC sys.sp_cdc_disable_table_change_data_capture 'dbo', 't', 'dbo_t'
        EXEC sys.sp_cdc_get_captured_columns 'dbo_t'
        EXEC sys.sp_cdc_get_ddl_history 'dbo_t'
        EXEC sys.sp_cdc_cleanup_change_table 'dbo_t', @lsn
        EXEC sys.sp_cdc_scan
        EXEC sys.sp_cdc_help_jobs
        EXEC sys.sp_cdc_change_job 'cleanup', @retention = 1
        EXEC sys.sp_cdc_stop_job
        EXEC sys.sp_cdc_start_job";
    for statement in denied.lines() {
        eve.refused(statement, DENIED).await;
    }

    // These answer `admin`. They may refuse her, or leave out what she may not read.
    let hidden = "SELECT capture_instance FROM cdc.change_tables
        SELECT column_name FROM cdc.captured_columns
        SELECT column_name FROM cdc.index_columns
        SELECT ddl_command FROM cdc.ddl_history
        SELECT name FROM sys.tables
        SELECT sys.fn_cdc_get_column_ordinal('dbo_t', 'v')
        SELECT sys.fn_cdc_has_column_changed('dbo_t', 'v', 0x02)
        EXEC sys.sp_cdc_help_change_data_capture";
    let tells = |rows: &[SimpleQueryRow]| rows.iter().any(|row| row.get(0).is_some());
    for query in hidden.lines() {
        assert!(tells(&admin.run(query).await), "{query}");
        match eve.try_run(query).await {
            Ok(rows) => assert!(!tells(&rows), "{query}"),
            Err(error) => assert_eq!(error.code().code(), DENIED, "{query}"),
        }
    }

    let open = "SELECT sys.fn_cdc_decrement_lsn(sys.fn_cdc_increment_lsn(@lsn)) = @lsn,
        CAST(sys.fn_cdc_is_bit_set(1, 0x01) AS int),
        sys.fn_cdc_map_time_to_lsn('largest less than or equal', sys.fn_cdc_map_lsn_to_time(@lsn)) = @lsn";
    assert_eq!(eve.rows(open).await, ["t,1,t"]);
}

#[tokio::test]
async fn changes_take_select_and_the_gating_role_and_a_revoke_ends_a_subscription() {
    let (cluster, _, admin) = start_sql().await;
    let eve = lock(&cluster[0], &admin).await;
    let caller = bearer(&cluster[0], "eve");
    admin.run("EXEC sys.sp_cdc_enable_table 'dbo', 't', 'gated', @role_name = 'gate'").await;
    admin.run("INSERT INTO t VALUES (1, 'a'); EXEC sys.sp_cdc_scan; CREATE ROLE team").await;
    let subscribe = async || {
        let all = request!(SubscribeRequest { instances: names(["gated"]), from: Start::oldest() });
        let mut pages = caller.stream::<_, ()>("ChangeService/Subscribe", all).await?;
        within("the first page", pages.message()).await?;
        Result::<_>::Ok(pages)
    };
    let select = "SELECT id FROM cdc.gated_CT";

    admin.run("GRANT SELECT ON t TO eve").await;
    assert_eq!(eve.rows("SELECT id FROM cdc.dbo_t_CT").await, ["1"]);
    assert!(eve.refused(select, DENIED).await.contains("gate"));
    eve.refused("EXEC sys.sp_cdc_disable_table 'dbo', 't', 'gated'", DENIED).await;
    for (grant, revoke) in [
        ("ALTER ROLE gate ADD MEMBER eve", "ALTER ROLE gate DROP MEMBER eve"),
        ("GRANT gate TO team; GRANT team TO eve", "REVOKE SELECT ON t FROM eve"),
        ("GRANT SELECT ON t TO team", "DROP ROLE team"),
    ] {
        admin.run(grant).await;
        assert_eq!(eve.rows(select).await, ["1"], "{grant}");
        let pages = subscribe().await.unwrap();
        admin.run(revoke).await;
        let ended = within("the subscription to end", pages.try_collect::<Vec<_>>()).await;
        refused(ended.map_err(Error::from), Reason::PermissionDenied);
        refused(subscribe().await, Reason::PermissionDenied);
        eve.refused(select, DENIED).await;
    }
}

#[tokio::test]
async fn views_and_triggers_have_the_rights_of_their_makers_and_owners_manage_capture() {
    let (cluster, _, admin) = start_sql().await;
    let eve = lock(&cluster[0], &admin).await;
    admin
        .run(
            "CREATE TABLE inbox (id int); CREATE VIEW ids AS SELECT id FROM cdc.dbo_t_CT;
            GRANT INSERT ON inbox TO eve; GRANT SELECT ON ids TO eve; GRANT CREATE ON SCHEMA dbo TO eve;
            CREATE TRIGGER pass ON inbox AFTER INSERT AS INSERT INTO t SELECT id, 'a' FROM inserted",
        )
        .await;
    eve.run("INSERT INTO inbox VALUES (1)").await;
    let read = filters::request(ChangeFilter::default());
    let root = bearer(&cluster[0], "admin");
    let answer: ReadChangesResponse = root.call("ChangeService/ReadChanges", read).await.unwrap();
    assert_eq!(answer.page.unwrap().changes[0].user, "eve");
    assert_eq!(eve.rows("SELECT * FROM ids").await, ["1"]);

    let enable = "EXEC sys.sp_cdc_enable_table 'dbo', 'mine', @role_name = NULL";
    eve.run("CREATE TABLE mine (id bigint PRIMARY KEY, v text)").await;
    for reach in [
        "SELECT * FROM inbox",
        "INSERT INTO inbox VALUES (2) RETURNING id",
        "INSERT INTO mine SELECT * FROM t",
        "CREATE VIEW peek AS SELECT * FROM t; SELECT * FROM peek",
        &format!("{enable}, @filter = 'id IN (SELECT id FROM t)'"),
        "CREATE TRIGGER wipe ON mine AFTER DELETE AS DELETE FROM t\nGO\n\
         INSERT INTO mine VALUES (1, 'a'); DELETE FROM mine",
    ] {
        eve.refused(reach, DENIED).await;
    }
    eve.run(&format!("{enable}; INSERT INTO mine VALUES (2, 'b')")).await;
    admin.run("EXEC sys.sp_cdc_scan").await;
    assert_eq!(eve.rows("SELECT id FROM cdc.dbo_mine_CT").await, ["2"]);
}

#[tokio::test]
async fn a_login_needs_the_current_secret_which_is_stored_only_as_a_hash() {
    let (cluster, _, admin) = start_sql().await;
    let node = &cluster[0];
    let eve = lock(node, &admin).await;
    eve.run("ALTER USER eve WITH PASSWORD 'eve-second'").await;
    for (user, password, known) in [
        ("eve", "eve-second", true),
        ("admin", "admin-password", true),
        ("eve", "eve-password", false),
        ("admin", "eve-second", false),
        ("nobody", "eve-second", false),
    ] {
        let login = log_in(node, user, password).await.err();
        let state = login.as_ref().map(|error| error.code().unwrap().code());
        assert_eq!(state, (!known).then_some("28P01"), "{user}, {password}");
        let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")));
        let call = Caller::authorized(node, basic).execute(statement("SELECT 1")).await;
        assert_eq!(call.err().map(|e| e.reason), (!known).then_some(Reason::Unauthenticated));
    }
    admin.run("DROP USER eve").await;
    refused(bearer(node, "eve").execute(statement("SELECT 1")).await, Reason::Unauthenticated);

    for secret in ["eve-second", "admin-password", &token("")] {
        assert!(!holds(cluster.folder(), secret), "the node's data or log has {secret}");
    }
}

/// Whether a file in a folder, or below it, has this text. One that goes meanwhile has not.
fn holds(path: &Path, text: &str) -> bool {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().any(|entry| holds(&entry.path(), text)),
        Err(_) => String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).contains(text),
    }
}
