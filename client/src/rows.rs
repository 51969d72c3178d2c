//! Reading tables: one row, a scan, or a snapshot. Page tokens work on any node, so each page is a
//! call of its own and fails over by itself.

use std::time::Duration;

use prost::Message;

use crate::{
    Client, Result, Streaming, names, new_request_id, required,
    transport::{Patience, encode},
    v1::*,
    wire_duration,
};

/// Which rows [`Client::scan`] reads.
#[derive(Clone, Debug)]
#[must_use]
pub struct Scan {
    request: ScanRequest,
}

impl Scan {
    /// All rows of a table.
    pub fn new(table: &str) -> Scan {
        Scan { request: ScanRequest { table: table.into(), ..Default::default() } }
    }

    /// The least primary key, inclusive, or its leading columns.
    pub fn from_key(mut self, key: Row) -> Scan {
        self.request.from_key = Some(key);
        self
    }

    /// The greatest primary key, inclusive, or its leading columns.
    pub fn to_key(mut self, key: Row) -> Scan {
        self.request.to_key = Some(key);
        self
    }

    /// Goes on after the page that had this `next_page_token`.
    pub fn page_token(mut self, token: impl Into<String>) -> Scan {
        self.request.page_token = token.into();
        self
    }

    page_limits!();
}

/// Which rows [`Client::read_snapshot`] reads.
#[derive(Clone, Debug)]
#[must_use]
pub struct SnapshotRead {
    request: ReadSnapshotRequest,
}

impl SnapshotRead {
    /// All rows of one table of the snapshot with the id `snapshot`.
    pub fn new(snapshot: &str, table: &str) -> SnapshotRead {
        let (snapshot, table) = (snapshot.into(), table.into());
        SnapshotRead { request: ReadSnapshotRequest { snapshot, table, ..Default::default() } }
    }

    /// Gives only the rows that meet a SQL condition, such as `total > 100`.
    pub fn condition(mut self, condition: impl Into<String>) -> SnapshotRead {
        self.request.condition = condition.into();
        self
    }

    /// Goes on after the page that had this `next_page_token`.
    pub fn page_token(mut self, token: impl Into<String>) -> SnapshotRead {
        self.request.page_token = token.into();
        self
    }

    page_limits!();
}

impl Client {
    /// Reads the row with a primary key. Linearizable.
    pub async fn get(&self, table: &str, key: Row) -> Result<Option<StoredRow>> {
        self.get_by_index(table, "", key).await
    }

    /// Reads the row with a key of a unique index. Linearizable.
    pub async fn get_by_index(
        &self,
        table: &str,
        index: &str,
        key: Row,
    ) -> Result<Option<StoredRow>> {
        let (database, table, index) = (self.database().into(), table.into(), index.into());
        let request = GetRequest { database, table, key: Some(key), index };
        let response: GetResponse = self.fetch("/sillage.v1.TableService/Get", &request).await?;
        Ok(response.row)
    }

    /// Reads pages of rows in key order. Each page is linearizable by itself; for many pages as of
    /// one commit, use a snapshot.
    pub fn scan(&self, scan: Scan) -> Streaming<ScanResponse> {
        let request = ScanRequest { database: self.database().into(), ..scan.request };
        Streaming::paged((self.clone(), request), |(client, mut request)| async move {
            let page: ScanResponse =
                client.fetch("/sillage.v1.TableService/Scan", &request).await?;
            request.page_token.clone_from(&page.next_page_token);
            Ok((page, (!request.page_token.is_empty()).then_some((client, request))))
        })
    }

    /// Holds tables as of one commit, until they are released or left unread for an hour.
    ///
    /// ```no_run
    /// use sillage_client::{Client, Read, SnapshotRead, v1::Start};
    ///
    /// # async fn example(client: Client) -> sillage_client::Result<()> {
    /// let snapshot = client.create_snapshot(["orders"]).await?;
    /// let mut pages = client.read_snapshot(SnapshotRead::new(&snapshot.id, "orders"));
    /// while let Some(page) = pages.try_next().await? {
    ///     println!("{} rows", page.rows.len());
    /// }
    /// let rest = client.subscribe(Read::new(["dbo_orders"], Start::snapshot(&snapshot.id))).await?;
    /// client.release_snapshot(&snapshot.id).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn create_snapshot(
        &self,
        tables: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Snapshot> {
        self.send_create_snapshot(names(tables), None).await
    }

    /// As [`Client::create_snapshot`], but kept for `keep_for` after its last read, up to a day.
    pub async fn create_snapshot_for(
        &self,
        tables: impl IntoIterator<Item = impl Into<String>>,
        keep_for: Duration,
    ) -> Result<Snapshot> {
        self.send_create_snapshot(names(tables), Some(keep_for)).await
    }

    async fn send_create_snapshot(
        &self,
        tables: Vec<String>,
        keep_for: Option<Duration>,
    ) -> Result<Snapshot> {
        let request = CreateSnapshotRequest {
            database: self.database().into(),
            tables,
            keep_for: keep_for.map(wire_duration),
            request_id: Some(new_request_id()),
        };
        let response: CreateSnapshotResponse =
            self.call("/sillage.v1.TableService/CreateSnapshot", request).await?;
        required(response.snapshot)
    }

    /// Reads the pages of one table of a snapshot, in key order.
    pub fn read_snapshot(&self, read: SnapshotRead) -> Streaming<ReadSnapshotResponse> {
        Streaming::paged((self.clone(), read.request), |(client, mut request)| async move {
            let page: ReadSnapshotResponse =
                client.fetch("/sillage.v1.TableService/ReadSnapshot", &request).await?;
            request.page_token.clone_from(&page.next_page_token);
            Ok((page, (!request.page_token.is_empty()).then_some((client, request))))
        })
    }

    /// Lets go of a snapshot. One that is already gone is no error.
    pub async fn release_snapshot(&self, id: &str) -> Result<()> {
        let request = ReleaseSnapshotRequest { snapshot: id.into() };
        let ReleaseSnapshotResponse {} =
            self.call("/sillage.v1.TableService/ReleaseSnapshot", request).await?;
        Ok(())
    }

    async fn fetch<R: Message + Default + 'static>(
        &self,
        path: &'static str,
        request: &impl Message,
    ) -> Result<R> {
        self.nodes.unary(path, encode(&[request])?, Patience::PAGE).await
    }
}
