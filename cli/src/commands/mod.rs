//! The commands that call a cluster, one to a file. Each has its options and a `run`.

pub mod backup;
pub mod capture;
pub mod changes;
pub mod cleanup;
pub mod consumer;
pub mod database;
mod describe;
pub mod export;
mod filter;
mod flow;
pub mod history;
mod job;
pub mod jobs;
pub mod member;
pub mod retention;
pub mod status;
pub mod table;
mod way_back;

use sillage_client::{Error, Reason};

/// The command that shows what a refusal is about. A node's message cannot name it, as it is
/// written for any client.
pub fn next_step(error: &Error) -> Option<&'static str> {
    Some(match error.reason {
        Reason::UnknownDatabase => "database list",
        Reason::UnknownSchema | Reason::UnknownTable => "table list",
        Reason::UnknownInstance => "capture list",
        Reason::UnknownConsumer => "consumer list",
        Reason::ConsumerPaused => "consumer resume --help",
        Reason::UnknownMember => "member list",
        Reason::CaptureStopped => "capture job show",
        Reason::DiskFull => "status",
        _ => return None,
    })
}
