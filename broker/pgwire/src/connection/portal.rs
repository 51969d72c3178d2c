//! A portal: a prepared statement bound to parameters, with the rows that the client has yet to
//! read.
//!
//! A portal has one result set and one command tag, however many statements its text holds. They
//! are those of the first statement that returns rows; if none does, the tag is the last
//! statement's. Rows are sent only if their columns match those that were described to the client.

use std::{collections::VecDeque, sync::Arc};

use pgwire::messages::data::DataRow;
use sillage_proto::{
    Error, Result,
    v1::{
        Column, Parameter,
        sql_result::{Done, Kind},
    },
};

use super::statement::Statement;
use crate::{error::unsupported, reply, types::Formats};

pub enum Stage {
    Bound(Vec<Parameter>),
    Running,
    /// The text has ended, with this failure if any. The client is told after the unread rows.
    Ended(Option<Error>),
    /// The client has been told of the end.
    Completed,
}

pub struct Portal {
    pub statement: Arc<Statement>,
    pub formats: Formats,
    pub stage: Stage,
    /// The command tag to send at the end.
    pub done: Option<Done>,
    /// How many of the text's statements have begun to give rows.
    pub results: usize,
    /// Whether `done` is that of the first result, and so is final.
    settled: bool,
    unread: VecDeque<DataRow>,
    unread_bytes: usize,
}

impl Portal {
    pub fn new(statement: Arc<Statement>, parameters: Vec<Parameter>, formats: Formats) -> Portal {
        Portal {
            statement,
            formats,
            stage: Stage::Bound(parameters),
            done: None,
            results: 0,
            settled: false,
            unread: VecDeque::new(),
            unread_bytes: 0,
        }
    }

    /// Takes in one result of the running text.
    pub fn push(&mut self, result: Kind) -> Result<()> {
        let described = self.statement.columns.as_deref();
        match result {
            Kind::Columns(given) => {
                self.results += 1;
                if self.results == 1 && !described.is_some_and(|c| same(c, &given.columns)) {
                    // Drivers know this error by its first words or its routine, and prepare anew.
                    let message = "cached plan must not change result type; prepare it again";
                    let error = unsupported(message).with("routine", "RevalidateCachedQuery");
                    return Err(self.statement.stale.get_or_init(|| error).clone());
                }
            }
            Kind::Rows(rows) if !self.settled => {
                for row in rows.rows {
                    let row = reply::row(row, described.unwrap_or_default(), &self.formats)?;
                    self.unread_bytes += bytes(&row);
                    self.unread.push_back(row);
                }
            }
            Kind::Done(done) if !self.settled => {
                self.done = Some(done);
                self.settled = self.results > 0;
            }
            Kind::Rows(_) | Kind::Done(_) | Kind::Notice(_) => {}
        }
        Ok(())
    }

    pub fn next_row(&mut self) -> Option<DataRow> {
        self.unread.pop_front().inspect(|row| self.unread_bytes -= bytes(row))
    }

    pub fn unread_bytes(&self) -> usize {
        self.unread_bytes
    }

    /// Discards the unread rows. The client gets `error` in their place.
    pub fn fail(&mut self, error: Error) {
        (self.unread, self.unread_bytes) = (VecDeque::new(), 0);
        self.stage = Stage::Ended(Some(error));
    }
}

fn bytes(row: &DataRow) -> usize {
    size_of::<DataRow>() + row.data.capacity()
}

fn same(described: &[Column], given: &[Column]) -> bool {
    let alike = |(a, b): (&Column, &Column)| {
        a.name == b.name && a.column_type().kind() == b.column_type().kind()
    };
    described.len() == given.len() && described.iter().zip(given).all(alike)
}
