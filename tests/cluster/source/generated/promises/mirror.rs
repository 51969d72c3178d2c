//! All that a user can read of a mirror.

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use sillage_client::Event;

use crate::support::{Client, Column, Read, Row, Scan, Start};

pub struct Mirror {
    /// Without its schema.
    pub name: String,
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
    /// The changes of its instance.
    pub events: Vec<Event>,
}

impl Mirror {
    pub async fn read_all(client: &Client, schema: &str) -> Result<Vec<Mirror>> {
        let instances = client.list_instances().await?;
        let mut mirrors = Vec::new();
        for table in client.list_tables().await?.into_iter().filter(|own| own.schema == schema) {
            let mut schemas = instances.iter().filter_map(|instance| instance.schema.as_ref());
            let schema = schemas.find(|schema| schema.table_name == table.name);
            let schema = schema.with_context(|| format!("{} is not captured", table.name))?;
            let read = Read::new([&schema.instance], Start::oldest());
            let events = client.read_pages(read).changes().try_collect().await?;
            let scan = Scan::new(&table.full_name().to_string());
            let pages: Vec<_> = client.scan(scan).try_collect().await?;
            let rows = pages.into_iter().flat_map(|page| page.rows).filter_map(|stored| stored.row);
            let (name, columns) = (table.name, table.columns);
            mirrors.push(Mirror { name, columns, rows: rows.collect(), events });
        }
        Ok(mirrors)
    }

    /// Whether any value has this text, now or in the past.
    pub fn mentions(&self, text: &str) -> bool {
        let changes = self.events.iter().map(|event| &event.change);
        let images = changes.flat_map(|change| change.before.iter().chain(&change.after));
        let mut values = self.rows.iter().chain(images).flat_map(|row| &row.values);
        values.any(|value| value.as_text().is_some_and(|own| own.contains(text)))
    }
}
