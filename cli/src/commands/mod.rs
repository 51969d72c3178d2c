//! The commands that call a cluster. Each public module has the options of a command and its `run`
//! function. The private modules are subcommands, and parts that commands share.

pub mod backup;
pub mod capture;
mod capture_job;
pub mod changes;
pub mod cleanup;
pub mod consumer;
pub mod database;
mod describe;
pub mod export;
mod filter;
mod flow;
pub mod history;
mod instances;
pub mod jobs;
pub mod member;
mod recovery;
pub mod retention;
pub mod status;
pub mod table;
pub mod topic;
pub mod undo;

use sillage_client::{Error, Reason};

/// The command to suggest after an error. The node's own message cannot name a command, as it is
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
