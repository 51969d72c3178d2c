//! What the API port serves beside gRPC: JSON, probes, the console's files, and who may ask for them.

use serde_json::json;

use sillage_harness::Node;

use crate::support::*;

#[tokio::test]
async fn unary_calls_work_as_json_and_values_stay_exact() {
    let (cluster, client) = start(1).await;
    let call = async |method, body: &str| Http::call(&cluster[0], method, &[], body).await;
    let values = json!([{"integerValue": i64::MAX.to_string()}, {"textValue": "é\"<b>\u{0}"}]);
    let write = json!({"operations": [{"insert": {"table": "t", "rows": [{"values": values}]}}]});
    let written = call("TableService/Write", &format!("\u{feff}{write}\r\n")).await.json();
    assert_eq!(rows(&client, "t").await, [line(&row![i64::MAX, "é\"<b>\u{0}"])]);

    let read = r#"{"instances": ["dbo_t"], "from": {"oldest": {}}, "limits": {"max_rows": 5}}"#;
    let page = call("ChangeService/ReadChanges", read).await.json()["page"].take();
    assert_eq!(page["changes"][0]["lsn"], written["commit"]["lsn"]);
    assert_eq!((&page["changes"][0]["after"]["values"], &page["more"]), (&values, &json!(false)));
    assert_eq!(call("ClusterService/GetStatus", "").await.json()["leader"], "n1");

    let unknown = call("ChangeService/GetBounds", r#"{"instances": ["x"]}"#).await;
    assert_eq!(unknown.json()["facts"], json!({"instance": "x"}));
    assert_eq!(unknown.refusal(), (404, "UNKNOWN_INSTANCE".into()));
    for (method, body, status, reason) in [
        ("TableService/Write", &*write.to_string(), 409, "DUPLICATE_KEY"),
        ("TableService/Get", r#"{"tabel": "t"}"#, 400, "INVALID_REQUEST"),
        ("TableService/Get", "{} {}", 400, "INVALID_REQUEST"),
        ("TableService/Get", &"[".repeat(100_000), 400, "INVALID_REQUEST"),
        ("TableService/Nothing", "{}", 404, "UNKNOWN_OBJECT"),
        ("ChangeService/Subscribe", "{}", 501, "UNSUPPORTED"),
    ] {
        assert_eq!(call(method, body).await.refusal(), (status, reason.into()), "{method}");
    }
}

#[tokio::test]
async fn json_past_its_limit_is_refused_and_grpc_still_gives_it() {
    let (cluster, client) = start(1).await;
    commit(&client, insert(1, &"x".repeat(9 * MIB))).await;
    let answer = Http::call(&cluster[0], "TableService/Scan", &[], r#"{"table": "t"}"#).await;
    assert_eq!(answer.refusal(), (400, "LIMIT_EXCEEDED".into()));
    assert_eq!(rows(&client, "t").await.len(), 1);
}

#[tokio::test]
async fn another_site_cannot_drive_a_node() {
    let mut cluster = Cluster::new(BINARY, 1);
    cluster[0].flag("--allow-host", "proxy.test").start().await;
    let (node, create) = (&cluster[0], "CatalogService/CreateDatabase");
    let body = r#"{"name": "theirs"}"#;
    for header in ["Origin: http://other.test", "Origin: null", "Host: other.test"] {
        assert_eq!(Http::call(node, create, &[header], body).await.status, 403, "{header}");
        assert_eq!(Http::get(node, "/metrics", &[header]).await.status, 403, "{header}");
    }
    // What a form can send, and gRPC's type over HTTP/1.1.
    for kind in ["Content-Type: text/plain", "Content-Type: application/grpc"] {
        let line = format!("POST /sillage.v1.{create}");
        assert_eq!(Http::send(node, &line, &[kind], body).await.status, 400, "{kind}");
    }
    assert_eq!(cluster.client().list_databases().await.unwrap().len(), 1);

    let own = format!("Origin: http://{}", node.endpoint());
    assert_eq!(Http::call(node, create, &[&own], body).await.status, 200);
    let page = Http::get(node, "/", &["Host: proxy.test"]).await;
    assert_eq!(page.status, 200);
    assert!(page.head.contains("content-security-policy: default-src 'none';"), "{}", page.head);
    assert_eq!(Http::get(node, "/console/../Cargo.toml", &[]).await.status, 404);
}

#[tokio::test]
async fn liveness_needs_no_majority_and_readiness_does() {
    let mut cluster = Cluster::start(BINARY, 3).await;
    let status = async |node: &Node, path| Http::get(node, path, &[]).await.status;
    assert_eq!(status(&cluster[0], "/readyz").await, 200);
    (1..3).for_each(|node| cluster[node].kill());
    until("not ready", async || status(&cluster[0], "/readyz").await == 503).await;
    assert_eq!(status(&cluster[0], "/livez").await, 200);
}
