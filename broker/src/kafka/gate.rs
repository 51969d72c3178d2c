//! Logs Kafka's clients in, under the rules of the other ports.

use std::{
    net::IpAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use sillage_frontend::Verifier;
use sillage_kafka::User;
use sillage_proto::{Error, Reason, Result};

use crate::{
    net::Origin,
    node::{Caller, Node},
};

pub struct Gate {
    pub node: Arc<Node>,
    pub origin: Origin,
}

impl Gate {
    fn check_tls(&self) -> Result<()> {
        self.node.tls.admit(self.origin.visitor, "set security.protocol to SASL_SSL")
    }
}

#[tonic::async_trait]
impl sillage_kafka::Gate for Gate {
    fn address(&self) -> IpAddr {
        self.origin.visitor.address
    }

    fn is_private(&self) -> bool {
        self.origin.visitor.has_tls || self.origin.is_local
    }

    async fn log_in(&self, password: Option<(&str, &str)>) -> Result<User> {
        self.check_tls()?;
        let Caller { name, login } = match password {
            Some((user, password)) => {
                let header = format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")));
                self.node.logins.log_in(Some(header.as_bytes()), &self.origin).await?
            }
            None => self.node.logins.log_in(None, &self.origin).await.map_err(|mut error| {
                if error.reason == Reason::Unauthenticated {
                    error.message = "the cluster needs a login; set sasl.mechanism to SCRAM-SHA-256, with a user and its password".into();
                }
                error
            })?,
        };
        Ok(User { name, login })
    }

    async fn verifier(&self, user: &str) -> Result<Verifier> {
        self.check_tls()?;
        self.node.logins.throttle.admit(self.origin.visitor.address, user, Instant::now())?;
        self.node.logins.verifier(user).await
    }

    async fn conclude(&self, user: &str, proven: Option<&Verifier>) -> Result<User> {
        self.node.logins.throttle.record(
            self.origin.visitor.address,
            user,
            proven.is_some(),
            Instant::now(),
        )?;
        let wrong =
            || Error::new(Reason::Unauthenticated, "the user or the password is wrong; check it");
        let Caller { name, login } =
            self.node.logins.proven(user, Some(proven.ok_or_else(wrong)?))?;
        self.origin.is_known.store(true, Relaxed);
        Ok(User { name, login })
    }
}
