//! `CatalogService`: databases, and the descriptions of their tables and other objects.

use sillage_core::Command;
use sillage_proto::{Error, v1::*};
use tonic::{Request, Response};

use super::{Answer, Api, generated::catalog_service_server::CatalogService};

#[tonic::async_trait]
impl CatalogService for Api {
    async fn create_database(
        &self,
        call: Request<CreateDatabaseRequest>,
    ) -> Answer<CreateDatabaseResponse> {
        let (caller, CreateDatabaseRequest { name, if_not_exists, request_id }) =
            self.caller(call)?;
        let request = caller.request(name, request_id, Command::CreateDatabase(if_not_exists));
        let outcome = self.node.writes.submit(request).await?;
        Ok(Response::new(CreateDatabaseResponse { lsn: outcome.to_commit().lsn }))
    }

    async fn drop_database(
        &self,
        call: Request<DropDatabaseRequest>,
    ) -> Answer<DropDatabaseResponse> {
        let (caller, DropDatabaseRequest { name, if_exists, request_id }) = self.caller(call)?;
        if name.is_empty() {
            return Err(Error::invalid("no database is named; name the one to drop").into());
        }
        let request = caller.request(name, request_id, Command::DropDatabase(if_exists));
        let outcome = self.node.writes.submit(request).await?;
        Ok(Response::new(DropDatabaseResponse { lsn: outcome.to_commit().lsn }))
    }

    async fn list_databases(
        &self,
        call: Request<ListDatabasesRequest>,
    ) -> Answer<ListDatabasesResponse> {
        let (view, ..) = self.latest(call).await?;
        let databases = view.catalog.databases().map(|database| database.describe()).collect();
        Ok(Response::new(ListDatabasesResponse { databases }))
    }

    async fn list_tables(&self, call: Request<ListTablesRequest>) -> Answer<ListTablesResponse> {
        let (view, rights, call) = self.latest(call).await?;
        let database = view.catalog.database(&call.database)?;
        let tables = database.tables().filter(|table| rights.sees(table).is_ok());
        let tables = tables.map(|table| table.describe(database)).collect();
        Ok(Response::new(ListTablesResponse { tables }))
    }

    async fn get_table(&self, call: Request<GetTableRequest>) -> Answer<GetTableResponse> {
        let (view, rights, call) = self.latest(call).await?;
        let database = view.catalog.database(&call.database)?;
        let table = database.table(&call.table)?;
        rights.sees(table)?;
        Ok(Response::new(GetTableResponse { table: Some(table.describe(database)) }))
    }

    async fn list_views(&self, call: Request<ListViewsRequest>) -> Answer<ListViewsResponse> {
        let (view, rights, call) = self.latest(call).await?;
        let views = view.catalog.database(&call.database)?.views();
        let views = views.filter(|def| rights.on_view(Privilege::Select, def).is_ok());
        Ok(Response::new(ListViewsResponse { views: views.map(|def| def.view.clone()).collect() }))
    }

    async fn list_principals(
        &self,
        call: Request<ListPrincipalsRequest>,
    ) -> Answer<ListPrincipalsResponse> {
        let (view, rights, _) = self.latest(call).await?;
        let known =
            view.catalog.principals.all().filter(|def| rights.is_admin() || rights.holds(def.id));
        let principals = known.map(|def| view.catalog.describe_principal(def)).collect();
        Ok(Response::new(ListPrincipalsResponse { principals }))
    }
}
