//! `MonitorService`.

use sillage_proto::v1::*;
use tonic::{Request, Response};

use super::{Answer, Api, generated::monitor_service_server::MonitorService};

#[tonic::async_trait]
impl MonitorService for Api {
    async fn get_overview(&self, call: Request<GetOverviewRequest>) -> Answer<GetOverviewResponse> {
        let (caller, _) = self.caller(call)?;
        Ok(Response::new(self.monitor.overview(&caller).await?))
    }
}
