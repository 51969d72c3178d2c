//! gRPC health checks and reflection.
//!
//! The service "liveness" is healthy while the process runs, so an orchestrator restarts nothing
//! when the majority is lost. The empty service name is readiness: it is healthy while the node is
//! caught up with a leader.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::time::{sleep, timeout};
use tonic::service::Routes;
use tonic_health::{
    ServingStatus::{NotServing, Serving},
    server::HealthReporter,
};

use crate::{Failure, node::Node};

const READY_CHECK: Duration = Duration::from_millis(500);
const UNREADY_CHECK: Duration = Duration::from_millis(50);
/// A node that takes longer than this to catch up is not ready.
const CAUGHT_UP: Duration = Duration::from_secs(30);

pub async fn routes(node: Option<Arc<Node>>) -> Result<Routes, Failure> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_service_status("", NotServing).await;
    reporter.set_service_status("liveness", Serving).await;
    if let Some(node) = node {
        crate::task::spawn(report(node, reporter));
    }
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(sillage_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
    };
    Ok(Routes::new(health)
        .add_service(reflection().build_v1().map_err(Failure::internal)?)
        .add_service(reflection().build_v1alpha().map_err(Failure::internal)?))
}

async fn report(node: Arc<Node>, reporter: HealthReporter) {
    let watch = async {
        let mut was_ready = false;
        loop {
            let is_ready =
                timeout(CAUGHT_UP, node.reads.keep_up()).await.is_ok_and(|view| view.is_ok())
                    && !node.logins.awaits_secret.load(Relaxed);
            node.is_ready.store(is_ready, Relaxed);
            if is_ready != std::mem::replace(&mut was_ready, is_ready) {
                reporter.set_service_status("", if is_ready { Serving } else { NotServing }).await;
                let state = if is_ready { "ready" } else { "not ready" };
                tracing::info!("{state} for calls at {}", node.raft.profile.api_address);
            }
            sleep(if is_ready { READY_CHECK } else { UNREADY_CHECK }).await;
        }
    };
    tokio::select! {
        () = watch => {}
        () = node.raft.retired() => { node.is_ready.store(false, Relaxed); reporter.set_service_status("", NotServing).await; }
    }
}
