//! Learns the labels of an `ENUM` or a `SET` that the catalog does not show in full. The log has only a
//! label's number, so the first row that has such a label is looked for in the table.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use sillage_proto::Result;
use tokio::time::Instant;

use super::mapped::Mapped;
use crate::{
    connection::{code, qualified, quote},
    source::{
        binlog::rows::{Cell, Rows},
        schema::{
            catalog::is_shown_as,
            table::{Base, Label, Table},
        },
        server::Server,
    },
};

/// How long a label that no row has is not looked for again.
const PAUSE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Labels {
    /// When each label was not found, by its table's id, its column's place and its index.
    missing: HashMap<(u64, usize, usize), Instant>,
}

impl Labels {
    /// The table with the labels that these rows need, if any has been learnt.
    pub async fn learn(
        &mut self,
        server: &Server,
        mapped: &Mapped,
        mut rows: Rows,
    ) -> Result<Option<Table>> {
        let (mut images, mut wanted) = (Default::default(), BTreeSet::new());
        while !rows.is_done() && rows.next(&mapped.columns, &mut images).is_some() {
            for (&at, image) in
                mapped.unsure.iter().flat_map(|at| images.iter().map(move |own| (at, own)))
            {
                let Some(Cell::Value(range)) = image.get(at) else { continue };
                let members =
                    mapped.columns[at].members(&rows.bytes[range.clone()]).into_iter().flatten();
                let labels = &mapped.table.columns[at].labels;
                wanted.extend(
                    members
                        .filter(|n| labels.get(*n).is_some_and(|own| own.is_unsure))
                        .map(|n| (at, n)),
                );
            }
        }
        self.missing.retain(|_, at| at.elapsed() < PAUSE);
        wanted.retain(|&(at, n)| !self.missing.contains_key(&(mapped.table.id, at, n)));
        let mut learnt = None::<Table>;
        for (at, n) in wanted {
            match look_up(server, &mapped.table, at, n).await? {
                Some(text) => {
                    let table = learnt.get_or_insert_with(|| (*mapped.table).clone());
                    table.columns[at].labels[n] = Label { text, is_unsure: false };
                }
                None => drop(self.missing.insert((mapped.table.id, at, n), Instant::now())),
            }
        }
        Ok(learnt)
    }
}

async fn look_up(server: &Server, table: &Table, at: usize, n: usize) -> Result<Option<String>> {
    let (column, name) = (&table.columns[at], quote(&table.columns[at].name));
    let text =
        if column.is_binary() { name.clone() } else { format!("CONVERT({name} USING utf8mb4)") };
    let (has_it, place) = match column.base() {
        Base::Enum => (format!("{name} + 0 = {}", n + 1), "0".into()),
        _ => {
            let bits = format!("CAST({name} AS UNSIGNED)");
            (format!("{bits} >> {n} & 1"), format!("BIT_COUNT({bits} & ((1 << {n}) - 1))"))
        }
    };
    let from = qualified(&table.database, &table.name);
    let found = match server
        .connect()
        .await?
        .rows(&format!("SELECT {text}, {place} FROM {from} WHERE {has_it} LIMIT 1"))
        .await
    {
        Err(error) if code(&error) != 0 => None,
        found => found?.pop(),
    };
    let label = found.and_then(|[text, place]| match column.base() {
        Base::Enum => Some(text),
        _ => text.split(',').nth(place.parse().ok()?).map(Into::into),
    });
    // The column may have been altered since.
    Ok(label.filter(|text| is_shown_as(text, &column.labels[n])))
}
