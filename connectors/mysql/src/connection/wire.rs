//! Statements and their results, on a connection that has logged in.
//!
//! Rows that are left unread are passed over before the next command. But after a call that was dropped,
//! every later one fails. Dropping the connection closes it at once, whatever is left.

use bytes::Bytes;
use sillage_connector::retry;
use sillage_proto::Result;

use super::{
    error::{code, malformed},
    packets::{Cells, Packets, Reader},
};

const QUERY: u8 = 3;
const MORE_RESULTS: u64 = 8;

pub struct Wire {
    pub packets: Packets,
    pub is_mariadb: bool,
    pub version: (u16, u16, u16),
    /// How many warnings the last statement had.
    pub warnings: u64,
    /// How many rows the statements of the last text have found or added.
    affected: u64,
    next: Next,
    is_in_call: bool,
}

/// What the server sends next.
#[derive(Clone, Copy, PartialEq)]
enum Next {
    Nothing,
    Result,
    Row,
}

fn is_end(packet: &[u8]) -> bool {
    packet.first() == Some(&0xFE) && packet.len() < 9
}

impl Wire {
    pub fn new(packets: Packets, is_mariadb: bool, version: (u16, u16, u16)) -> Wire {
        Wire {
            packets,
            is_mariadb,
            version,
            warnings: 0,
            affected: 0,
            next: Next::Nothing,
            is_in_call: false,
        }
    }

    /// Sends a command. Unless it is a query, the caller reads the packets of its answer.
    pub async fn command(&mut self, command: u8, body: &[u8]) -> Result<()> {
        while self.row().await?.is_some() {}
        (self.packets.sequence, self.affected) = (0, 0);
        (self.next, self.is_in_call) = (Next::Result, true);
        self.packets.write(&[&[command], body].concat()).await.map(|()| self.is_in_call = false)
    }

    /// Sends statements, whose rows [`Wire::row`] then gives.
    pub async fn send(&mut self, sql: &str) -> Result<()> {
        self.command(QUERY, sql.as_bytes()).await
    }

    /// The next row of any result. Read it with [`Cells`].
    pub async fn row(&mut self) -> Result<Option<Bytes>> {
        if std::mem::replace(&mut self.is_in_call, true) {
            return Err(retry("a statement for MySQL was interrupted"));
        }
        let row = self.next_row().await;
        self.is_in_call = false;
        row
    }

    async fn next_row(&mut self) -> Result<Option<Bytes>> {
        while self.next != Next::Nothing {
            let packet = self.packets.read().await;
            let packet = packet.inspect_err(|error| {
                self.next = if code(error) == 0 { self.next } else { Next::Nothing }
            })?;
            match (self.next, packet.first()) {
                (Next::Row, _) if !is_end(&packet) => return Ok(Some(packet)),
                (Next::Row, _) => self.end_rows(&packet[1..]).ok_or_else(malformed)?,
                (_, Some(0)) => self.end_statement(&packet[1..]).ok_or_else(malformed)?,
                // 0xFB would ask for a file of ours, which was not offered.
                (_, None | Some(0xFB)) => return Err(malformed()),
                _ => {
                    while !is_end(&self.packets.read().await?) {}
                    self.next = Next::Row;
                }
            }
        }
        Ok(None)
    }

    fn end_rows(&mut self, mut packet: &[u8]) -> Option<()> {
        self.warnings = packet.little(2)?;
        packet.little(2).map(|status| self.go_on(status))
    }

    fn end_statement(&mut self, mut packet: &[u8]) -> Option<()> {
        self.affected += packet.packed()?;
        let (_last_id, status) = (packet.packed()?, packet.little(2)?);
        self.warnings = packet.little(2)?;
        self.go_on(status);
        Some(())
    }

    fn go_on(&mut self, status: u64) {
        self.next = if status & MORE_RESULTS == 0 { Next::Nothing } else { Next::Result };
    }

    /// Runs statements, and returns how many rows they found or added.
    pub async fn run(&mut self, sql: &str) -> Result<u64> {
        self.send(sql).await?;
        while self.row().await?.is_some() {}
        Ok(self.affected)
    }

    /// Runs statements, and returns the values of all their rows as text. NULL is the empty string.
    pub async fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        let text = |cell: Option<&[u8]>| String::from_utf8_lossy(cell.unwrap_or_default()).into();
        let mut rows = Vec::new();
        self.send(sql).await?;
        while let Some(row) = self.row().await? {
            rows.push(Cells::new(&row).map(text).collect());
        }
        Ok(rows)
    }

    /// The first `N` values of each row.
    pub async fn rows<const N: usize>(&mut self, sql: &str) -> Result<Vec<[String; N]>> {
        let first = |mut row: Vec<String>| {
            row.truncate(N);
            row.try_into().map_err(|_| malformed())
        };
        self.query(sql).await?.into_iter().map(first).collect()
    }

    /// The same of a query that has one row.
    pub async fn values<const N: usize>(&mut self, sql: &str) -> Result<[String; N]> {
        self.rows(sql).await?.pop().ok_or_else(malformed)
    }
}
