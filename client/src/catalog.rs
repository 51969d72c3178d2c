//! Databases, and the definitions of tables and views, which transactions make.

use crate::{Client, Lsn, Result, new_request_id, required, v1::*};

impl Client {
    /// Creates a database, and gives the LSN of the commit.
    pub async fn create_database(&self, name: &str) -> Result<Lsn> {
        self.send_create_database(name, false).await
    }

    /// As [`Client::create_database`], but does nothing if it exists.
    pub async fn create_database_if_not_exists(&self, name: &str) -> Result<Lsn> {
        self.send_create_database(name, true).await
    }

    async fn send_create_database(&self, name: &str, if_not_exists: bool) -> Result<Lsn> {
        let request_id = Some(new_request_id());
        let request = CreateDatabaseRequest { name: name.into(), if_not_exists, request_id };
        let response: CreateDatabaseResponse =
            self.call("/sillage.v1.CatalogService/CreateDatabase", request).await?;
        response.lsn.parse()
    }

    /// Drops a database with its tables, changes and consumers, and gives the LSN of the commit.
    pub async fn drop_database(&self, name: &str) -> Result<Lsn> {
        self.send_drop_database(name, false).await
    }

    /// As [`Client::drop_database`], but does nothing if it does not exist.
    pub async fn drop_database_if_exists(&self, name: &str) -> Result<Lsn> {
        self.send_drop_database(name, true).await
    }

    async fn send_drop_database(&self, name: &str, if_exists: bool) -> Result<Lsn> {
        let request_id = Some(new_request_id());
        let request = DropDatabaseRequest { name: name.into(), if_exists, request_id };
        let response: DropDatabaseResponse =
            self.call("/sillage.v1.CatalogService/DropDatabase", request).await?;
        response.lsn.parse()
    }

    /// Lists the databases by name.
    pub async fn list_databases(&self) -> Result<Vec<Database>> {
        let response: ListDatabasesResponse =
            self.call("/sillage.v1.CatalogService/ListDatabases", ListDatabasesRequest {}).await?;
        Ok(response.databases)
    }

    /// Lists the tables by schema and name.
    pub async fn list_tables(&self) -> Result<Vec<Table>> {
        let request = ListTablesRequest { database: self.database().into() };
        let response: ListTablesResponse =
            self.call("/sillage.v1.CatalogService/ListTables", request).await?;
        Ok(response.tables)
    }

    /// Describes a table, named as `table` or `schema.table`.
    pub async fn get_table(&self, table: &str) -> Result<Table> {
        let request = GetTableRequest { database: self.database().into(), table: table.into() };
        let response: GetTableResponse =
            self.call("/sillage.v1.CatalogService/GetTable", request).await?;
        required(response.table)
    }

    /// Lists the views by schema and name.
    pub async fn list_views(&self) -> Result<Vec<View>> {
        let request = ListViewsRequest { database: self.database().into() };
        let response: ListViewsResponse =
            self.call("/sillage.v1.CatalogService/ListViews", request).await?;
        Ok(response.views)
    }
}
