//! Every kind of operation against every kind of user, over gRPC, HTTP and SQL. No try commits, so
//! each meets the same state.

use std::collections::BTreeSet;

use prost_reflect::{DescriptorPool, DynamicMessage};
use serde_json::{Value as Json, json};
use tokio_postgres::{Config, NoTls};

use super::*;

const USERS: [&str; 9] =
    ["nobody", "reader", "inserter", "writer", "creator", "owner", "schemer", "dbowner", "root"];

const SETUP: [&str; 20] = [
    "CREATE DATABASE other",
    "CREATE SCHEMA s",
    "CREATE TABLE open_to_all (id int PRIMARY KEY)",
    "CREATE TABLE parent (id bigint PRIMARY KEY)",
    "CREATE INDEX by_v ON t (v)",
    "CREATE VIEW v AS SELECT 1 AS n",
    "CREATE TRIGGER g ON t AFTER DELETE AS PRINT 'gone'",
    "CREATE ROLE r",
    "GRANT SELECT ON open_to_all TO public",
    "GRANT SELECT ON t TO reader",
    "GRANT INSERT ON t TO inserter",
    "GRANT INSERT, UPDATE, DELETE ON t TO writer",
    "GRANT CREATE TO creator",
    "GRANT CONTROL ON t TO owner",
    "GRANT CONTROL ON v TO owner",
    "GRANT CONTROL ON SCHEMA dbo TO schemer",
    "GRANT CONTROL ON SCHEMA s TO schemer",
    "GRANT CONTROL TO dbowner",
    "GRANT sysadmin TO root",
    "INSERT INTO t VALUES (1, 'a')",
];

/// Those who control `t`, its schema, its database and everything, each with all who follow.
const OF_TABLE: &str = "owner schemer dbowner root";
const OF_SCHEMA: &str = "schemer dbowner root";
const OF_DATABASE: &str = "dbowner root";
const ROOT: &str = "root";

/// An operation, the same in SQL, and who may run it, by docs/access.md.
fn cases(user: &str) -> Vec<(Json, String, String)> {
    let key = json!({"values": [{"integerValue": 1}]});
    let row = |id| json!({"values": [{"integerValue": id}, {"textValue": "b"}]});
    let id = json!([{"name": "id", "type": {"kind": "TYPE_KIND_INT64"}}]);
    let to_parent = json!({"columns": ["id"], "parentTable": "parent"});
    let grant = |on: &str, name: &str| {
        let mut set = json!({"principal": "r", "privileges": ["PRIVILEGE_SELECT"]});
        if !on.is_empty() {
            set[on] = name.into();
        }
        json!({"setPrivileges": set})
    };
    let secret = |user: &str| json!({"setCredentials": {"user": user, "credentials": {"token": "another-long-token"}}});
    let case = |operation, sql: &str, who: &[&str]| (operation, sql.to_owned(), who.join(" "));
    vec![
        case(
            json!({"check": {"table": "t", "key": key, "exists": true}}),
            "SELECT * FROM t",
            &["reader", OF_TABLE],
        ),
        case(
            json!({"insert": {"table": "t", "rows": [row(2)]}}),
            "INSERT INTO t VALUES (2, 'b')",
            &["inserter writer", OF_TABLE],
        ),
        case(
            json!({"update": {"table": "t", "rows": [{"key": key, "values": row(1)}]}}),
            "UPDATE t SET v = 'b'",
            &["writer", OF_TABLE],
        ),
        case(json!({"upsert": {"table": "t", "rows": [row(1)]}}), "", &["writer", OF_TABLE]),
        case(
            json!({"delete": {"table": "t", "keys": [key]}}),
            "DELETE FROM t",
            &["writer", OF_TABLE],
        ),
        case(json!({"truncate": {"table": "t"}}), "TRUNCATE TABLE t", &["writer", OF_TABLE]),
        // Only a source may.
        case(json!({"cascade": {}}), "", &[]),
        case(
            json!({"createSchema": {"name": "new"}}),
            "CREATE SCHEMA new",
            &["creator", OF_DATABASE],
        ),
        case(
            json!({"createSchema": {"name": "s", "ifNotExists": true}}),
            "CREATE SCHEMA IF NOT EXISTS s",
            &USERS,
        ),
        case(json!({"dropSchema": {"name": "s"}}), "DROP SCHEMA s", &[OF_SCHEMA]),
        case(
            json!({"createTable": {"table": "new", "columns": id}}),
            "CREATE TABLE new (id int)",
            &["creator", OF_SCHEMA],
        ),
        case(
            json!({"createTable": {"table": "new", "columns": id, "foreignKeys": [to_parent]}}),
            "CREATE TABLE new (id bigint REFERENCES parent)",
            &[OF_SCHEMA],
        ),
        case(
            json!({"createTable": {"table": "t", "columns": id, "ifNotExists": true}}),
            "CREATE TABLE IF NOT EXISTS t (id int)",
            &USERS[1..],
        ),
        case(json!({"dropTable": {"table": "t"}}), "DROP TABLE t", &[OF_TABLE]),
        case(
            json!({"dropTable": {"table": "none", "ifExists": true}}),
            "DROP TABLE IF EXISTS none",
            &USERS,
        ),
        case(
            json!({"alterTable": {"table": "t", "renameTo": "new"}}),
            "ALTER TABLE t RENAME TO new",
            &[OF_TABLE],
        ),
        case(
            json!({"alterTable": {"table": "t", "addIndex": {"columns": ["v"]}}}),
            "CREATE INDEX new ON t (v)",
            &[OF_TABLE],
        ),
        case(
            json!({"alterTable": {"table": "parent", "addForeignKey": {"columns": ["id"], "parentTable": "t"}}}),
            "ALTER TABLE parent ADD FOREIGN KEY (id) REFERENCES t",
            &[OF_SCHEMA],
        ),
        case(json!({"dropIndex": {"name": "by_v"}}), "DROP INDEX by_v", &[OF_TABLE]),
        case(
            json!({"createTrigger": {"table": "t", "trigger": {"name": "new", "afterInsert": true, "body": "PRINT 'x'"}}}),
            "CREATE TRIGGER new ON t AFTER INSERT AS PRINT 'x'",
            &[OF_TABLE],
        ),
        case(json!({"dropTrigger": {"trigger": "g"}}), "DROP TRIGGER g", &[OF_TABLE]),
        case(
            json!({"createView": {"view": "new", "query": "SELECT 1 AS n"}}),
            "CREATE VIEW new AS SELECT 1 AS n",
            &["creator", OF_SCHEMA],
        ),
        case(
            json!({"createView": {"view": "v", "query": "SELECT 2 AS n", "orReplace": true}}),
            "CREATE OR REPLACE VIEW v AS SELECT 2 AS n",
            &[OF_TABLE],
        ),
        case(json!({"dropView": {"view": "v"}}), "DROP VIEW v", &[OF_TABLE]),
        case(json!({"enableDatabaseCapture": {}}), "EXEC sys.sp_cdc_enable_db", &[OF_DATABASE]),
        case(json!({"disableDatabaseCapture": {}}), "EXEC sys.sp_cdc_disable_db", &[OF_DATABASE]),
        case(
            json!({"enableCapture": {"table": "t", "instance": "new"}}),
            "EXEC sys.sp_cdc_enable_table 'dbo', 't', @role_name = NULL, @capture_instance = 'new'",
            &[OF_TABLE],
        ),
        case(
            json!({"disableCapture": {"instance": "dbo_t"}}),
            "EXEC sys.sp_cdc_disable_table 'dbo', 't', 'dbo_t'",
            &[OF_TABLE],
        ),
        case(json!({"setRetention": {"instance": "dbo_t"}}), "", &[OF_TABLE]),
        case(
            json!({"setRetention": {}}),
            "EXEC sys.sp_cdc_change_job 'cleanup', @retention = 60",
            &[OF_DATABASE],
        ),
        case(
            json!({"setCaptureJob": {"job": {"stopped": true}}}),
            "EXEC sys.sp_cdc_stop_job 'capture'",
            &[OF_DATABASE],
        ),
        case(json!({"createPrincipal": {"name": "new"}}), "CREATE ROLE new", &[ROOT]),
        case(json!({"dropPrincipal": {"name": "r"}}), "DROP ROLE r", &[ROOT]),
        case(
            json!({"setMembership": {"role": "r", "member": user}}),
            &format!("GRANT r TO {user}"),
            &[ROOT],
        ),
        case(secret(user), &format!("ALTER USER {user} TOKEN 'another-long-token'"), &USERS),
        case(secret("admin"), "ALTER USER admin TOKEN 'another-long-token'", &[ROOT]),
        case(grant("table", "t"), "GRANT SELECT ON t TO r", &[OF_TABLE]),
        case(grant("schema", "s"), "GRANT SELECT ON SCHEMA s TO r", &[OF_SCHEMA]),
        case(grant("", ""), "GRANT SELECT TO r", &[OF_DATABASE]),
    ]
}

/// Whether the operation before the failing check was allowed.
fn was_allowed(reason: &str, operation: Option<&str>) -> bool {
    let allowed = (reason, operation) == ("CHECK_FAILED", Some("1"));
    assert!(allowed || (reason, operation) == ("PERMISSION_DENIED", Some("0")), "{reason}");
    allowed
}

#[tokio::test]
async fn every_operation_is_allowed_to_the_same_users_over_grpc_http_and_sql() {
    let (cluster, _) = start(1).await;
    let (node, mut tried) = (&cluster[0], BTreeSet::new());
    let admin = add_users(node, &USERS).await;
    for statement in SETUP {
        admin.sql(statement).await.expect(statement);
    }
    let pool = DescriptorPool::decode(sillage_proto::DESCRIPTORS).unwrap();
    let descriptor = pool.get_message_by_name("sillage.v1.Operation").unwrap();
    let fails = json!({"check": {"table": "open_to_all", "key": {"values": [{"integerValue": 1}]}, "exists": true}});

    for user in USERS {
        let (client, login) =
            (client_of(node, user), format!("Authorization: Bearer {}", token(user)));
        let mut config = Config::new();
        config.host("127.0.0.1").port(node.sql_port()).user(user).password(user).dbname("main");
        let (sql, connection) = config.connect(NoTls).await.unwrap();
        tokio::spawn(connection);
        for (operation, statement, who) in cases(user) {
            let may = who.split(' ').any(|one| one == user);
            tried.extend(operation.as_object().unwrap().keys().cloned());

            let decode = |json: &Json| {
                let message = DynamicMessage::deserialize(descriptor.clone(), json).unwrap();
                message.transcode_to::<Operation>().unwrap().kind.unwrap()
            };
            let write = tx().operation(decode(&operation)).operation(decode(&fails));
            let error = client.write(write).await.expect_err("a failing check");
            let reason = error.reason.as_str_name().trim_start_matches("ERROR_REASON_");
            let at = error.facts.get("operation").map(String::as_str);
            assert_eq!(was_allowed(reason, at), may, "gRPC: {user}: {operation}: {error}");

            let body = json!({"operations": [operation, fails]}).to_string();
            let error = Http::call(node, "TableService/Write", &[&login], &body).await.json();
            let (reason, at) =
                (error["reason"].as_str().unwrap(), error["facts"]["operation"].as_str());
            assert_eq!(was_allowed(reason, at), may, "HTTP: {user}: {operation}");

            if !statement.is_empty() {
                sql.batch_execute("BEGIN").await.unwrap();
                let error = sql.batch_execute(&statement).await.err();
                let state = error.as_ref().map(|error| error.code().unwrap().code());
                assert_eq!(state, (!may).then_some("42501"), "{user}: {statement}: {error:?}");
                sql.batch_execute("ROLLBACK").await.unwrap();
            }
        }
        // No transaction can hold these, so they are asked for in forms that change nothing.
        let denied = Some(Reason::PermissionDenied).filter(|_| user != ROOT);
        let reason = |error: Error| error.reason;
        assert_eq!(client.create_database_if_not_exists("other").await.err().map(reason), denied);
        assert_eq!(
            client.drop_database("main").await.err().map(reason),
            denied.or(Some(Reason::InUse))
        );
    }
    let kinds = BTreeSet::from_iter(descriptor.fields().map(|field| field.json_name().to_owned()));
    assert_eq!(tried, kinds, "each kind of operation needs a case here");
    assert_eq!(rows(&admin, "t").await, ["1,a"]);
}
