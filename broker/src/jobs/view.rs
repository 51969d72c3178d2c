//! The node's [`MirrorView`], through which a source reads its mirrors, hidden ones too.

use std::sync::Arc;

use bytes::Bytes;
use sillage_connector::MirrorView;
use sillage_core::state::{Database, View};
use sillage_log::Id;
use sillage_proto::{
    Result,
    name::TableName,
    v1::{PageLimits, Row, ScanRequest},
};

use crate::node::Node;

const PAGE_BYTES: usize = 2 << 20;
const PAGE_ROWS: u32 = 8192;

pub struct NodeView {
    pub node: Arc<Node>,
    pub view: Arc<View>,
    pub database: Arc<Database>,
    pub source: Id,
}

#[tonic::async_trait]
impl MirrorView for NodeView {
    fn is_taken(&self, name: &TableName) -> bool {
        let table = self.database.find_table(name);
        table.is_some_and(|table| table.def.source != Some(self.source))
            || self.database.find_view(name).is_some()
    }

    fn captured_by(&self, instance: &str) -> Option<TableName> {
        let schema = &self.database.instance(instance).ok()?.schema;
        Some(TableName::new(&schema.table_schema, &schema.table_name))
    }

    async fn rows(&self, table: &str, keys: Vec<Row>) -> Result<Vec<Option<Row>>> {
        let table = self.database.table(table)?.clone();
        let read = move |view: &View| view.rows(&table, keys, PAGE_BYTES);
        self.node.reads.read_view(self.view.clone(), read).await
    }

    async fn scan(&self, table: &str, cursor: Bytes) -> Result<(Vec<Row>, Bytes)> {
        let request = ScanRequest {
            database: self.database.name.clone(),
            table: table.into(),
            page_token: String::from_utf8_lossy(&cursor).into(),
            limits: Some(PageLimits {
                max_rows: Some(PAGE_ROWS),
                max_bytes: Some(PAGE_BYTES as u32),
            }),
            ..ScanRequest::default()
        };
        let page = self.node.reads.read_view(self.view.clone(), |view| view.scan(request)).await?;
        let rows = page.rows.into_iter().filter_map(|stored| stored.row);
        Ok((rows.collect(), page.next_page_token.into()))
    }
}
