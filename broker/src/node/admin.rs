//! Sets the first password of "admin".
//!
//! A node that was started with a password sets it if "admin" has none, and is not ready until
//! then. A node that other machines can reach stops if "admin" has no secret and it was given none.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use sillage_core::{Command, Request, Write, state::ADMIN};
use sillage_proto::{
    Result,
    v1::{Credentials, Operation, SetCredentials, operation::Kind},
};
use tokio::time::sleep;

use super::Node;
use crate::{Config, Failure, secrets};

const POLL: Duration = Duration::from_millis(20);

const LEADERS_TURN: Duration = Duration::from_secs(3);

pub async fn secure(node: Arc<Node>, config: Config, has_far_callers: bool) {
    let mut waited = Duration::ZERO;
    loop {
        let is_bare = node.reads.latest_view().await.map(|view| {
            let principals = &view.catalog.principals;
            principals.get(ADMIN).is_some_and(|admin| principals.needs_no_secret(admin))
        });
        match (is_bare, &config.admin_password) {
            (Ok(false), _) => return node.logins.awaits_secret.store(false, Ordering::Relaxed),
            (Ok(true), None) if has_far_callers && !config.insecure => {
                return node.fail(Failure::Exposed { lacks_tls: false, lacks_secret: true });
            }
            (Ok(true), None) => return,
            // Setting it twice would end the calls that logged in between, so the leader goes first.
            (Ok(true), Some(password)) if node.raft.leads() || waited > LEADERS_TURN => {
                if let Err(error) = set_password(&node, password).await
                    && !error.is_retryable()
                {
                    let message = format!("admin cannot have that password: {error}");
                    return node.fail(Failure::Usage(message));
                }
            }
            (Ok(true), _) => waited += POLL,
            (Err(_), _) => {}
        }
        sleep(POLL).await;
    }
}

async fn set_password(node: &Node, password: &str) -> Result<()> {
    let credentials = Some(Credentials { password: Some(password.into()), token: None });
    let set = Kind::SetCredentials(SetCredentials { user: "admin".into(), credentials });
    let mut operations = vec![Operation { kind: Some(set) }];
    secrets::hash_secrets(&mut operations)?;
    let request = Request::of_cluster("", Command::Write(Write::new(operations)));
    node.writes.submit(Request { user: "admin".into(), ..request }).await.map(drop)
}
