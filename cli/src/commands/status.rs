//! `sillage status`: the cluster as one node sees it. It works with no leader, and then says so.

use std::io::{self, Write};

use anyhow::Result;
use serde_json::{Value, json};
use sillage_client::{
    Client,
    v1::{CaptureProgress, GetStatusResponse, Node, ReplicaComparison},
};

use super::{job, way_back};
use crate::{
    amount,
    output::{self, Format},
};

/// A table leaves out the last, as a note tells of a full disk.
const COLUMNS: [&str; 11] = [
    "name",
    "role",
    "address",
    "peer_address",
    "applied_lsn",
    "captured_lsn",
    "version",
    "id",
    "seat",
    "log_size",
    "disk_full",
];

pub async fn run(client: &Client, format: Format) -> Result<()> {
    let status = client.status().await?;
    match format {
        Format::Json => {
            let status = json!({
                "leader": status.leader,
                "nodes": Vec::from_iter(status.nodes.iter().map(|one| node(format, one))),
                "term": status.term,
                "cluster_id": status.cluster_id,
                "answered_by": status.node,
                "captures": Vec::from_iter(status.captures.iter().map(capture)),
                "comparison": status.comparison.as_ref().map(comparison),
            });
            writeln!(io::stdout(), "{status}")?;
        }
        Format::Csv => print_nodes(format, &COLUMNS, &status.nodes)?,
        Format::Table => print_nodes(format, &COLUMNS[..COLUMNS.len() - 1], &status.nodes)?,
    }
    if format != Format::Json {
        remarks(&status).into_iter().for_each(output::note);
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

/// Prints these columns of each node.
pub fn print_nodes(format: Format, columns: &[&str], nodes: &[Node]) -> io::Result<()> {
    let record = |node: Value| columns.iter().map(|column| node[column].clone()).collect();
    output::records(format, columns, nodes.iter().map(|one| record(node(format, one))))
}

fn node(format: Format, node: &Node) -> Value {
    let report = node.report.as_ref();
    json!({
        "name": node.name,
        "role": label(node.role().as_str_name()),
        "address": report.map(|report| &report.address),
        "peer_address": node.peer_address,
        "applied_lsn": report.map(|report| &report.applied_lsn),
        "captured_lsn": report.map(|report| &report.captured_lsn),
        "version": report.map(|report| &report.version),
        "id": node.id,
        "seat": label(node.seat().as_str_name()),
        "log_size": report.map(|report| amount::size_cell(format, report.log_bytes)),
        "disk_full": report.map(|report| report.disk_full),
    })
}

fn capture(capture: &CaptureProgress) -> Value {
    let job = capture.job.unwrap_or_default();
    json!({
        "database": capture.database,
        "state": job::state(&job),
        "polling_interval": amount::duration_cell(Format::Json, job.polling_interval),
        "max_transactions": job.max_transactions,
        "captured_lsn": capture.captured_lsn,
        "backlog": capture.backlog_bytes,
    })
}

/// A comparison of replicas as a JSON object.
pub fn comparison(comparison: &ReplicaComparison) -> Value {
    json!({
        "verdict": label(comparison.verdict().as_str_name()),
        "lsn": comparison.lsn,
        "time": output::time(comparison.time),
        "problems": comparison.problems,
    })
}

/// What the list of nodes leaves out.
fn remarks(status: &GetStatusResponse) -> Vec<String> {
    let is_full = |node: &&Node| node.report.as_ref().is_some_and(|report| report.disk_full);
    let mut remarks = Vec::from_iter(status.nodes.iter().filter(is_full).map(|node| {
        format!(
            "The disk of {} is full. While a voter's is, writes are refused: give it room, or \
             remove changes with `sillage cleanup` or `sillage retention set`.",
            node.name
        )
    }));
    for CaptureProgress { database, job, captured_lsn, backlog_bytes } in &status.captures {
        let (job, backlog) = (job.unwrap_or_default(), amount::size_text(*backlog_bytes));
        let place = format!("at {captured_lsn}, with a backlog of {backlog}");
        if job.stopped {
            remarks.push(format!(
                "The capture job of {database} is stopped {place}. The log grows until you run \
                 `sillage capture job start --database {}`.",
                way_back::word(database)
            ));
        } else if let Some(pause) = job::pause(&job).map(amount::duration_text) {
            remarks
                .push(format!("The capture job of {database} scans every {pause}. It is {place}."));
        }
    }
    if let Some(last) = &status.comparison {
        let (time, verdict) = (output::time(last.time), label(last.verdict().as_str_name()));
        remarks.push(format!("Members last compared at {time}, as of {}: {verdict}.", last.lsn));
        remarks.extend(last.problems.iter().map(|problem| format!("  {problem}")));
    }
    remarks
}

/// `leader` for `NODE_ROLE_LEADER`.
fn label(enum_value: &str) -> String {
    enum_value.rsplit('_').next().unwrap_or_default().to_lowercase()
}
