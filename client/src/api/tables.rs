//! The calls that work on tables: their definitions, reads, snapshots, writes and SQL.

use std::{borrow::Borrow, time::Duration};

use crate::{
    Client, Commit, Result, Scan, Session, SnapshotRead, Sql, SqlPart, StatementResult, Streaming,
    Transaction, WriteStream, new_request_id, sql,
    v1::*,
    wire::{names, required, wire_duration},
    write::encode_write,
};

/// # Reading tables
impl Client {
    /// Lists the tables, sorted by schema and name.
    pub async fn list_tables(&self) -> Result<Vec<Table>> {
        Ok(self.call(&ListTablesRequest { database: self.database().into() }).await?.tables)
    }

    /// Returns the definition of a table, which is named as `table` or `schema.table`.
    pub async fn get_table(&self, table: &str) -> Result<Table> {
        let request = GetTableRequest { database: self.database().into(), table: table.into() };
        required(self.call(&request).await?.table)
    }

    /// Lists the views, sorted by schema and name.
    pub async fn list_views(&self) -> Result<Vec<View>> {
        Ok(self.call(&ListViewsRequest { database: self.database().into() }).await?.views)
    }

    /// Reads the row whose primary key is `key`, if there is one. The read is linearizable.
    pub async fn get(&self, table: &str, key: Row) -> Result<Option<StoredRow>> {
        self.get_by_index(table, "", key).await
    }

    /// Reads the row that has `key` in a unique index, if there is one. The read is linearizable.
    pub async fn get_by_index(
        &self,
        table: &str,
        index: &str,
        key: Row,
    ) -> Result<Option<StoredRow>> {
        let (database, table, index) = (self.database().into(), table.into(), index.into());
        Ok(self.call(&GetRequest { database, table, key: Some(key), index }).await?.row)
    }

    /// Reads rows in key order, a page at a time. Each page is a separate linearizable read. To
    /// read many pages as of one commit, use [`Client::create_snapshot`].
    pub fn scan(&self, scan: Scan) -> Streaming<ScanResponse> {
        scan.pages(self)
    }

    /// Takes a snapshot of some tables as of one commit. The cluster keeps the snapshot until it is
    /// [released](Client::release_snapshot), or has not been read for an hour.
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
    /// let after = Read::new(["dbo_orders"], Start::snapshot(&snapshot.id));
    /// let rest = client.subscribe(after).await?;
    /// client.release_snapshot(&snapshot.id).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn create_snapshot(
        &self,
        tables: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Snapshot> {
        self.send_create_snapshot(names(tables), None, None).await
    }

    /// Like [`Client::create_snapshot`], but the snapshot is kept for `keep_for` after its last
    /// read, which can be up to a day.
    pub async fn create_snapshot_for(
        &self,
        tables: impl IntoIterator<Item = impl Into<String>>,
        keep_for: Duration,
    ) -> Result<Snapshot> {
        self.send_create_snapshot(names(tables), Some(keep_for), None).await
    }

    /// Like [`Client::create_snapshot`], but shows captured tables as they were at an LSN or a time. For mirrors,
    /// a time is their source's.
    pub async fn create_snapshot_at(
        &self,
        tables: impl IntoIterator<Item = impl Into<String>>,
        at: create_snapshot_request::At,
    ) -> Result<Snapshot> {
        self.send_create_snapshot(names(tables), None, Some(at)).await
    }

    async fn send_create_snapshot(
        &self,
        tables: Vec<String>,
        keep_for: Option<Duration>,
        at: Option<create_snapshot_request::At>,
    ) -> Result<Snapshot> {
        let request = CreateSnapshotRequest {
            database: self.database().into(),
            tables,
            keep_for: keep_for.map(wire_duration),
            at,
            request_id: Some(new_request_id()),
        };
        required(self.call(&request).await?.snapshot)
    }

    /// Reads one table of a snapshot in key order, a page at a time.
    pub fn read_snapshot(&self, read: SnapshotRead) -> Streaming<ReadSnapshotResponse> {
        read.pages(self)
    }

    /// As [`Client::read_snapshot`], but leaves each row encoded, which saves a copy of every value.
    pub fn read_snapshot_encoded(
        &self,
        read: SnapshotRead,
    ) -> Streaming<sillage_proto::EncodedRows> {
        read.encoded_pages(self)
    }

    /// Releases a snapshot. It is not an error if the snapshot is already gone.
    pub async fn release_snapshot(&self, id: &str) -> Result<()> {
        self.call(&ReleaseSnapshotRequest { snapshot: id.into() }).await.map(drop)
    }
}

/// # Writing
impl Client {
    /// Commits a transaction of up to 128 MiB, passed by value or by reference. Small transactions
    /// that are written concurrently through a client and its clones are batched into one RPC.
    pub async fn write(&self, transaction: impl Borrow<Transaction>) -> Result<Commit> {
        let request = encode_write(self, transaction.borrow())?;
        drop(transaction);
        Commit::from_wire(self.nodes.write(request).await?)
    }

    /// Starts a streamed transaction, which can be of any size. `first` is its first part, which
    /// may have no operations, and supplies the context and request id of the whole transaction.
    ///
    /// The client does not keep the parts, so it cannot retry. After
    /// [`Reason::TransactionAborted`](crate::Reason::TransactionAborted) or a
    /// [retryable](crate::Error::is_retryable) error, send all the parts again with the same
    /// request id, and the transaction takes effect exactly once.
    ///
    /// ```no_run
    /// use sillage_client::{Client, Commit, Reason, Result, Transaction, new_request_id, row};
    ///
    /// async fn load(client: &Client, first: &Transaction) -> Result<Commit> {
    ///     let mut stream = client.write_stream(first).await?;
    ///     for start in (0..10_000_000).step_by(50_000) {
    ///         let rows = (start..start + 50_000).map(|id| row![id]);
    ///         stream.send(Transaction::new().insert("numbers", rows)).await?;
    ///     }
    ///     stream.commit().await
    /// }
    ///
    /// # async fn example(client: Client) -> Result<()> {
    /// let first = Transaction::new().request_id(new_request_id());
    /// let commit = match load(&client, &first).await {
    ///     Err(error) if error.is_retryable() || error.reason == Reason::TransactionAborted => {
    ///         load(&client, &first).await?
    ///     }
    ///     result => result?,
    /// };
    /// # Ok(())
    /// # }
    /// ```
    pub async fn write_stream(&self, first: impl Borrow<Transaction>) -> Result<WriteStream> {
        WriteStream::open(self, first.borrow()).await
    }
}

/// # SQL
impl Client {
    /// Runs SQL text in a session of its own, and returns the result of each statement. Execution
    /// stops at the first statement that fails, and the statements before it keep their effect.
    /// There is no timeout.
    ///
    /// Text without a [request id](Sql::request_id) is sent only once. If it fails with a
    /// [retryable](crate::Error::is_retryable) error, any part of it may have run.
    ///
    /// ```no_run
    /// # async fn example(client: sillage_client::Client) -> sillage_client::Result<()> {
    /// for row in &client.sql("SELECT id, total FROM orders").await?[0].rows {
    ///     println!("{} {}", row.values[0], row.values[1]);
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub async fn sql(&self, sql: impl Into<Sql>) -> Result<Vec<StatementResult>> {
        sql::collect(self, sql.into()).await
    }

    /// Like [`Client::sql`], but streams the results, and returns when the first part has arrived.
    /// Text with a request id is retried until then. Dropping the stream ends the call.
    pub async fn sql_stream(&self, sql: impl Into<Sql>) -> Result<Streaming<SqlPart>> {
        sql::open_stream(self, sql.into()).await
    }

    /// Opens a SQL session in the client's database.
    pub async fn session(&self) -> Result<Session> {
        Session::open(self).await
    }
}
