//! `CatalogService`.

use sillage_core::Command;
use sillage_proto::{Error, v1::*};
use tonic::{Request, Response};

use super::{Answer, Api, generated::catalog_service_server::CatalogService, request};

#[tonic::async_trait]
impl CatalogService for Api {
    async fn create_database(
        &self,
        call: Request<CreateDatabaseRequest>,
    ) -> Answer<CreateDatabaseResponse> {
        let CreateDatabaseRequest { name, if_not_exists, request_id } = call.into_inner();
        let outcome = self
            .0
            .submit(request(name, request_id, Command::CreateDatabase(if_not_exists)))
            .await?;
        Ok(Response::new(CreateDatabaseResponse { lsn: outcome.to_commit().lsn }))
    }

    async fn drop_database(
        &self,
        call: Request<DropDatabaseRequest>,
    ) -> Answer<DropDatabaseResponse> {
        let DropDatabaseRequest { name, if_exists, request_id } = call.into_inner();
        if name.is_empty() {
            return Err(Error::invalid("no database is named; name the one to drop").into());
        }
        let outcome =
            self.0.submit(request(name, request_id, Command::DropDatabase(if_exists))).await?;
        Ok(Response::new(DropDatabaseResponse { lsn: outcome.to_commit().lsn }))
    }

    async fn list_databases(
        &self,
        _: Request<ListDatabasesRequest>,
    ) -> Answer<ListDatabasesResponse> {
        let databases = self
            .0
            .latest_view()
            .await?
            .catalog
            .databases()
            .map(|database| database.describe())
            .collect();
        Ok(Response::new(ListDatabasesResponse { databases }))
    }

    async fn list_tables(&self, call: Request<ListTablesRequest>) -> Answer<ListTablesResponse> {
        let view = self.0.latest_view().await?;
        let tables = view
            .catalog
            .database(&call.get_ref().database)?
            .tables()
            .map(|table| table.describe())
            .collect();
        Ok(Response::new(ListTablesResponse { tables }))
    }

    async fn list_views(&self, _: Request<ListViewsRequest>) -> Answer<ListViewsResponse> {
        Ok(Response::new(Default::default()))
    }
    async fn list_principals(
        &self,
        _: Request<ListPrincipalsRequest>,
    ) -> Answer<ListPrincipalsResponse> {
        Ok(Response::new(Default::default()))
    }
    async fn get_table(&self, call: Request<GetTableRequest>) -> Answer<GetTableResponse> {
        let (view, call) = (self.0.latest_view().await?, call.into_inner());
        let table = view.catalog.database(&call.database)?.table(&call.table)?.describe();
        Ok(Response::new(GetTableResponse { table: Some(table) }))
    }
}
