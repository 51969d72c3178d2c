//! Paged reads of a table: scans, and reads of a snapshot. A page token is valid on any node, so
//! each page is a separate call that fails over by itself.

use sillage_proto::EncodedRows;

use crate::{Client, Streaming, v1::*, wire::page_limits};

/// Describes which rows [`Client::scan`] reads.
#[derive(Clone, Debug)]
#[must_use]
pub struct Scan {
    request: ScanRequest,
}

impl Scan {
    /// Scans all rows of a table.
    pub fn new(table: &str) -> Scan {
        Scan { request: ScanRequest { table: table.into(), ..Default::default() } }
    }

    /// Starts at this primary key, inclusive. The key may have only its leading columns.
    pub fn from_key(mut self, key: Row) -> Scan {
        self.request.from_key = Some(key);
        self
    }

    /// Ends at this primary key, inclusive. The key may have only its leading columns.
    pub fn to_key(mut self, key: Row) -> Scan {
        self.request.to_key = Some(key);
        self
    }

    /// Resumes after the page whose `next_page_token` this is.
    pub fn page_token(mut self, token: impl Into<String>) -> Scan {
        self.request.page_token = token.into();
        self
    }

    page_limits!();

    pub(crate) fn pages(self, client: &Client) -> Streaming<ScanResponse> {
        let request = ScanRequest { database: client.database().into(), ..self.request };
        Streaming::paged((client.clone(), request), |(client, mut request)| async move {
            let page = client.call(&request).await?;
            request.page_token.clone_from(&page.next_page_token);
            Ok((page, (!request.page_token.is_empty()).then_some((client, request))))
        })
    }
}

/// Describes which rows [`Client::read_snapshot`] reads.
#[derive(Clone, Debug)]
#[must_use]
pub struct SnapshotRead {
    request: ReadSnapshotRequest,
}

impl SnapshotRead {
    /// Reads all rows of `table` in the snapshot whose id is `snapshot`.
    pub fn new(snapshot: &str, table: &str) -> SnapshotRead {
        let (snapshot, table) = (snapshot.into(), table.into());
        SnapshotRead { request: ReadSnapshotRequest { snapshot, table, ..Default::default() } }
    }

    /// Returns only the rows that meet a SQL condition, such as `total > 100`.
    pub fn condition(mut self, condition: impl Into<String>) -> SnapshotRead {
        self.request.condition = condition.into();
        self
    }

    /// Resumes after the page whose `next_page_token` this is.
    pub fn page_token(mut self, token: impl Into<String>) -> SnapshotRead {
        self.request.page_token = token.into();
        self
    }

    page_limits!();

    pub(crate) fn pages(self, client: &Client) -> Streaming<ReadSnapshotResponse> {
        self.pages_as(client, |page: &ReadSnapshotResponse| &page.next_page_token)
    }

    pub(crate) fn encoded_pages(self, client: &Client) -> Streaming<EncodedRows> {
        self.pages_as(client, |page: &EncodedRows| &page.next_page_token)
    }

    fn pages_as<P: prost::Message + Default + 'static>(
        self,
        client: &Client,
        token: fn(&P) -> &String,
    ) -> Streaming<P> {
        Streaming::paged((client.clone(), self.request), move |(client, mut request)| async move {
            let page = client.call_as(&request).await?;
            request.page_token.clone_from(token(&page));
            Ok((page, (!request.page_token.is_empty()).then_some((client, request))))
        })
    }
}
