//! The server that one run of a source reads: who it is, how it is set up, and where its log ends.

use std::{collections::HashMap, path::PathBuf};

use parking_lot::Mutex;
use prost::Message;
use sillage_connector::{problem, retry};
use sillage_proto::{Result, excerpt, v1::job_report::Problem};

use super::{
    binlog::cursor::{offset, split},
    schema::{
        collations::{Collations, spelled},
        tokens::Dialect,
    },
    value::charset::Charset,
};
use crate::connection::{self, Endpoint, Wire};

/// A read that would wait for a lock soon gives up, and text comes as it is stored.
const SESSION: &str = "sql_mode = 'ALLOW_INVALID_DATES', lock_wait_timeout = 1, character_set_results = NULL; \
    SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY";
const SHOW_HIDDEN_KEYS: &str = "SET show_gipk_in_create_table_and_information_schema = 1";
const VARIABLES: &str = "SHOW GLOBAL VARIABLES WHERE variable_name IN ('version', 'log_bin', \
    'log_bin_basename', 'binlog_format', 'binlog_row_image', 'gtid_mode', 'log_slave_updates', \
    'log_replica_updates', 'sync_binlog', 'innodb_flush_log_at_trx_commit', 'binlog_order_commits', \
    'lower_case_table_names', 'max_allowed_packet', 'collation_server', 'binlog_expire_logs_seconds', \
    'innodb_native_foreign_keys')";

/// This is a stored format.
#[derive(Clone, PartialEq, Message)]
pub struct Identity {
    /// MySQL's `server_uuid`, or MariaDB's `server_id`, which many servers share.
    #[prost(string, tag = "1")]
    pub id: String,
    /// For MariaDB, its host, port and folder.
    #[prost(string, tag = "2")]
    pub place: String,
}

pub struct Server {
    pub endpoint: Endpoint,
    pub temp: PathBuf,
    pub identity: Identity,
    pub version: (u16, u16, u16),
    pub is_mariadb: bool,
    /// Whether every new transaction gets a GTID.
    pub has_gtids: bool,
    pub collations: Collations,
    variables: HashMap<String, String>,
    charsets: Mutex<HashMap<String, Charset>>,
}

async fn open(endpoint: &Endpoint) -> Result<(Wire, Identity)> {
    let mut wire = connection::open(endpoint, None, SESSION).await?;
    if !wire.is_mariadb && wire.version >= (8, 0, 30) {
        wire.run(SHOW_HIDDEN_KEYS).await?;
    }
    let sql = match wire.is_mariadb {
        true => "SELECT @@global.server_id, CONCAT_WS(':', @@hostname, @@port, @@datadir)",
        false => "SELECT @@global.server_uuid, ''",
    };
    let [id, place] = wire.values(sql).await?;
    Ok((wire, Identity { id, place }))
}

impl Server {
    pub async fn meet(endpoint: Endpoint, temp: PathBuf) -> Result<Server> {
        let (mut wire, identity) = open(&endpoint).await?;
        let variables = HashMap::<String, String>::from_iter(
            wire.rows(VARIABLES).await?.into_iter().map(Into::into),
        );
        let (is_mariadb, version) = (wire.is_mariadb, wire.version);
        let sql = match is_mariadb && version >= (10, 10, 0) {
            true => {
                "SELECT id, full_collation_name, character_set_name, is_default \
                     FROM information_schema.collation_character_set_applicability"
            }
            false => {
                "SELECT id, collation_name, character_set_name, is_default FROM information_schema.collations"
            }
        };
        let mut collations = Collations::default();
        for [id, name, charset, is_default] in wire.rows(sql).await? {
            collations.by_id.extend(id.parse().map(|id| (id, spelled(&name))));
            collations
                .defaults
                .extend((is_default == "Yes").then(|| (spelled(&charset), spelled(&name))));
        }
        let has_gtids = is_mariadb || variables.get("gtid_mode").is_some_and(|mode| mode == "ON");
        let charsets = Mutex::default();
        Ok(Server {
            endpoint,
            temp,
            identity,
            version,
            is_mariadb,
            has_gtids,
            collations,
            variables,
            charsets,
        })
    }

    /// Behind a proxy or a name, the next connection can be to another server, whose offsets mean nothing.
    pub async fn connect(&self) -> Result<Wire> {
        match open(&self.endpoint).await? {
            (wire, identity) if identity == self.identity => Ok(wire),
            _ => Err(retry("the URL now leads to another server; let it lead to one at a time")),
        }
    }

    /// A variable as the run began with it, or the empty text.
    pub fn variable(&self, name: &str) -> &str {
        self.variables.get(name).map_or("", String::as_str)
    }

    /// An offset as a file's name and a position.
    pub fn show(&self, offset: u64) -> String {
        let (name, (file, position)) =
            (self.variable("log_bin_basename").rsplit(['/', '\\']).next(), split(offset));
        format!("{}.{file:06}:{position}", name.unwrap_or_default())
    }

    pub fn casing(&self) -> u8 {
        self.variable("lower_case_table_names").parse().unwrap_or(0)
    }

    pub fn dialect(&self, sql_mode: u64) -> Dialect {
        let has_inline_references = self.is_mariadb || self.version.0 >= 9;
        Dialect { sql_mode, is_mariadb: self.is_mariadb, has_inline_references }
    }

    /// Whether its tables and its log agree after a crash.
    pub fn is_durable(&self) -> bool {
        ["sync_binlog", "innodb_flush_log_at_trx_commit"]
            .iter()
            .all(|name| self.variable(name) == "1")
    }

    pub async fn charset(&self, name: &str) -> Result<Charset> {
        if let Some(known) =
            Charset::built_in(name).or_else(|| self.charsets.lock().get(name).cloned())
        {
            return Ok(known);
        }
        let charset = Charset::ask(&mut self.connect().await?, name).await?;
        self.charsets.lock().insert(name.into(), charset.clone());
        Ok(charset)
    }

    /// What keeps changes of these databases out of the log altogether.
    pub async fn omissions(&self, wire: &mut Wire, databases: &[String]) -> Result<Vec<Problem>> {
        if self.variable("log_bin") != "ON" {
            let fix = "put log_bin and binlog_format = ROW in its configuration, and restart it";
            return Ok(vec![problem("the server keeps no binlog", fix)]);
        }
        let [_, _, only, ignored] = wire.values(status(wire)).await?;
        let lists = |list: &str, name: &str| list.split(',').any(|own| own == name);
        let is_left_out = |name: &&String| {
            if only.is_empty() { lists(&ignored, name) } else { !lists(&only, name) }
        };
        let filtered = |name: &String| {
            let cause = format!("the binlog leaves out the database {}", excerpt(name));
            problem(
                cause,
                "take binlog_do_db and binlog_ignore_db out of its configuration, and restart it",
            )
        };
        let mut problems = Vec::from_iter(databases.iter().filter(is_left_out).map(filtered));
        let logs_updates =
            ["log_slave_updates", "log_replica_updates"].map(|name| self.variable(name));
        if !logs_updates.contains(&"ON") && is_replica(wire).await? {
            let cause = "the server is a replica, and does not log what it replicates";
            problems
                .push(problem(cause, "put log_slave_updates in its configuration, and restart it"));
        }
        Ok(problems)
    }
}

/// The statement that tells where the log ends. MySQL 8.2 has renamed it.
pub fn status(wire: &Wire) -> &'static str {
    match wire.is_mariadb || wire.version < (8, 2, 0) {
        true => "SHOW MASTER STATUS",
        false => "SHOW BINARY LOG STATUS",
    }
}

pub fn offset_of(file: &str, position: &str) -> Result<u64> {
    let offset = position.parse().ok().and_then(|position| offset(file, position));
    offset.ok_or_else(|| {
        retry(format!("the binlog {} has no number below 2^24; reset it", excerpt(file)))
    })
}

/// The last file of the log, and the offset of its end.
pub async fn end_of_log(wire: &mut Wire) -> Result<(String, u64)> {
    let [file, position] = wire.values(status(wire)).await?;
    offset_of(&file, &position).map(|end| (file, end))
}

/// The same of each file, in order.
pub async fn files(wire: &mut Wire) -> Result<Vec<(String, u64)>> {
    let file = |[name, size]: [String; 2]| offset_of(&name, &size).map(|end| (name, end));
    wire.rows("SHOW BINARY LOGS").await?.into_iter().map(file).collect()
}

pub async fn is_replica(wire: &mut Wire) -> Result<bool> {
    let sql = match (wire.is_mariadb, wire.version < (8, 0, 22)) {
        // Its own statement needs one more privilege.
        (true, _) => {
            "SELECT 1 FROM information_schema.global_status WHERE variable_name = 'SLAVES_RUNNING' \
             AND variable_value > 0"
        }
        (false, true) => "SHOW SLAVE STATUS",
        (false, false) => "SHOW REPLICA STATUS",
    };
    Ok(!wire.query(sql).await?.is_empty())
}
