//! `sillage status`: shows the problems, the nodes and the flow of data, as one node sees them. It
//! works without a leader, and then reports that there is none.

use std::io::{self, Write};

use anyhow::Result;
use serde_json::{Value, json};
use sillage_client::{
    Client,
    v1::{CaptureProgress, GetStatusResponse, Node, ReplicaComparison},
};

use super::{capture_job, flow};
use crate::{
    amount,
    output::{self, Format, label},
};

/// The columns of a node. The table format omits `disk_full`, because it lists a full disk among
/// the problems.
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
    let overview = client.overview().await?;
    let status = overview.cluster.clone().unwrap_or_default();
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
                "problems": Vec::from_iter(overview.problems.iter().map(flow::problem)),
                "flow": flow::objects(&overview),
            });
            writeln!(io::stdout(), "{status}")?;
        }
        Format::Csv => print_nodes(format, &COLUMNS, &status.nodes)?,
        Format::Table => {
            flow::print_problems(&overview.problems)?;
            print_nodes(format, &COLUMNS[..COLUMNS.len() - 1], &status.nodes)?;
            flow::print(&overview)?;
        }
    }
    if format != Format::Json {
        remarks(&status).into_iter().for_each(output::note);
    }
    if format == Format::Csv {
        overview.problems.iter().map(flow::problem_text).for_each(output::note);
    }
    Ok(())
}

/// Prints these columns of each node.
pub fn print_nodes(format: Format, columns: &[&str], nodes: &[Node]) -> io::Result<()> {
    output::objects(format, columns, nodes.iter().map(|one| node(format, one)))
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
        "state": capture_job::state(&job),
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

/// Notes on what the list of nodes does not show: paced capture jobs, and the last comparison of
/// replicas.
fn remarks(status: &GetStatusResponse) -> Vec<String> {
    let mut remarks = Vec::new();
    for CaptureProgress { database, job, captured_lsn, backlog_bytes } in &status.captures {
        let (job, backlog) = (job.unwrap_or_default(), amount::size_text(*backlog_bytes));
        let place = format!("at {captured_lsn}, with a backlog of {backlog}");
        if let Some(pause) = capture_job::pause(&job).filter(|_| !job.stopped) {
            let pause = amount::duration_text(pause);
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
