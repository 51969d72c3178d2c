//! `sillage status`: the cluster as one node sees it. It works with no leader, and then says so.

use std::io::{self, Write};

use anyhow::Result;
use serde_json::{Map, Value, json};
use sillage_client::{Client, v1::Node};

use crate::output::{self, Format};

const COLUMNS: [&str; 8] =
    ["name", "role", "address", "peer_address", "applied_lsn", "captured_lsn", "version", "id"];

pub async fn run(client: &Client, format: Format) -> Result<()> {
    let status = client.status().await?;
    let nodes = status.nodes.iter().map(record);
    if format == Format::Json {
        let object = |node| Map::from_iter(COLUMNS.map(String::from).into_iter().zip(node));
        let status = json!({
            "leader": status.leader,
            "nodes": Vec::from_iter(nodes.map(object)),
            "term": status.term,
            "cluster_id": status.cluster_id,
            "answered_by": status.node,
        });
        writeln!(io::stdout(), "{status}")?;
    } else {
        output::records(format, &COLUMNS, nodes.map(Value::from))?;
    }
    if status.leader.is_none() {
        output::note(format_args!(
            "{} knows of no leader. Unless an election is under way, start more of the nodes: a \
             majority must be running.",
            status.node
        ));
    }
    Ok(())
}

fn record(node: &Node) -> Vec<Value> {
    let report = node.report.as_ref();
    vec![
        json!(node.name),
        json!(node.role().as_str_name().trim_start_matches("NODE_ROLE_").to_lowercase()),
        json!(report.map(|report| &report.address)),
        json!(node.peer_address),
        json!(report.map(|report| &report.applied_lsn)),
        json!(report.map(|report| &report.captured_lsn)),
        json!(report.map(|report| &report.version)),
        json!(node.id),
    ]
}
