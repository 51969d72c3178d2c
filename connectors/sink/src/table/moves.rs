//! Joins the delete and the insert that a change of a row's key is captured as, so that the target's
//! row keeps its own columns and its children.
//!
//! A statement's deletes all come before its inserts, and its rows can take each other's keys. So the
//! moves wait until the statement is complete, and are then made in an order in which each key is free.

use std::collections::HashMap;

use prost::Message;
use sillage_connector::fatal;
use sillage_proto::{Result, v1::Row};

use super::{batch::Batch, mapping::Mapping};

/// How much of one statement's rows can wait.
const ROOM_BYTES: usize = 64 << 20;

/// The halves that one statement has brought so far, for one table.
#[derive(Default)]
pub struct Moves {
    /// The rows that have left, by their encoded old keys, each with what it has become if that has come.
    left: HashMap<Vec<u8>, (Row, Option<Row>)>,
    /// The keys of `left`, in the order in which they came.
    order: Vec<Vec<u8>>,
    /// The rows that have come from outside the sync's row filter.
    entered: Vec<Row>,
    arrivals: usize,
    bytes: usize,
}

impl Moves {
    /// Whether any row has come under its new key, after which a delete belongs to another statement.
    pub fn has_arrivals(&self) -> bool {
        self.arrivals + self.entered.len() > 0
    }

    pub fn is_complete(&self) -> bool {
        self.arrivals == self.left.len()
    }

    fn count(&mut self, table: &Mapping, row: &Row) -> Result<()> {
        self.bytes += row.encoded_len() + 64;
        if self.bytes <= ROOM_BYTES {
            return Ok(());
        }
        Err(fatal(format!(
            "one statement has changed the keys of over 64 MiB of rows of {}, which is too much to \
             move in the target; run `sillage sync recopy` to have them deleted and inserted",
            table.listed
        )))
    }

    pub fn leave(&mut self, table: &Mapping, row: Row) -> Result<()> {
        self.count(table, &row)?;
        self.order.push(table.key(&row).encode_to_vec());
        self.left.insert(table.key(&row).encode_to_vec(), (row, None));
        Ok(())
    }

    pub fn arrive(&mut self, table: &Mapping, old_key: &Row, row: Row) -> Result<()> {
        self.count(table, &row)?;
        match self.left.get_mut(&old_key.encode_to_vec()) {
            Some((_, new)) => (*new, self.arrivals) = (Some(row), self.arrivals + 1),
            None => self.entered.push(row),
        }
        Ok(())
    }

    /// Adds the statement to `batch`.
    pub fn settle(mut self, table: &Mapping, batch: &mut Batch) -> Result<()> {
        for (_, (old, _)) in Vec::from_iter(self.left.extract_if(|_, own| own.1.is_none())) {
            batch.push(table, Some(old), None)?;
        }
        for first in self.order {
            // Each row of a chain takes the key of the next.
            let (mut chain, mut key) = (Vec::new(), first.clone());
            while let Some((old, Some(new))) = self.left.remove(&key) {
                key = table.key(&new).encode_to_vec();
                chain.push((old, new));
            }
            if key == first {
                // No key of a cycle is ever free, so its rows stay under their keys and swap values.
                let (mut old, new): (Vec<_>, Vec<_>) = chain.into_iter().unzip();
                let count = old.len().min(1);
                old.rotate_left(count);
                old.into_iter()
                    .zip(new)
                    .try_for_each(|(old, new)| batch.push(table, Some(old), Some(new)))?;
            } else {
                chain
                    .into_iter()
                    .rev()
                    .try_for_each(|(old, new)| batch.push_move(table, old, new))?;
            }
        }
        self.entered.into_iter().try_for_each(|row| batch.push(table, None, Some(row)))
    }
}
