//! What every request has at hand: the node, the user, and the checks of that user's rights.

use std::{net::IpAddr, sync::Arc};

use sillage_core::{
    Command, Outcome, Request,
    state::{ConsumerState, Database, Rights, View},
};
use sillage_log::TopicDef;
use sillage_memory::Lease;
use sillage_proto::{Error, Reason, Result, name};
use sillage_storage::fault::Fault;

use super::ahead::ReadAhead;
use crate::{
    code::{self, Code},
    group::Coordinator,
    host::{Host, User},
};

/// A node's Kafka port, apart from its connections.
pub struct Server {
    pub(crate) host: Arc<dyn Host>,
    pub(crate) groups: Coordinator,
    pub(super) ahead: Arc<ReadAhead>,
}

impl Server {
    /// It coordinates no group yet.
    pub fn new(host: Arc<dyn Host>) -> Server {
        Server { groups: Coordinator::new(host.clone()), host, ahead: Arc::default() }
    }

    /// Ends the members of groups that have timed out, and frees what was read ahead in vain. It never returns.
    pub async fn keep_time(&self) {
        tokio::join!(self.groups.keep_time(), self.ahead.keep_tidy());
    }
}

/// One request.
pub struct Call<'a> {
    pub server: &'a Server,
    pub user: &'a User,
    /// The client's `client.id`.
    pub client: String,
    pub address: IpAddr,
    /// Covers the request, and a response of about its size.
    pub lease: Lease,
}

/// The cluster's state, and what the user may do there.
#[derive(Clone)]
pub struct Access {
    pub view: Arc<View>,
    pub rights: Rights,
}

impl Access {
    /// A topic that the user may read.
    pub fn topic(&self, name: &str) -> Result<(&Database, &TopicDef), Code> {
        let (database, def) =
            self.view.catalog.topic(name).ok_or(code::UNKNOWN_TOPIC_OR_PARTITION)?;
        self.rights.on_topic(database, def).map_err(|_| code::TOPIC_AUTHORIZATION_FAILED)?;
        Ok((database, def))
    }

    /// The consumers that hold a group's offsets, each with its database.
    pub fn consumers(&self, group: &str) -> Result<Vec<(&Database, ConsumerState)>, Code> {
        name::check_name("group", group).map_err(|_| code::INVALID_GROUP_ID)?;
        let mut found = Vec::new();
        for database in self.view.catalog.databases() {
            match self.view.consumer(&database.name, group) {
                Ok(own) if own.is_group() && own.name == group => {
                    self.rights
                        .on_consumer(database, &own)
                        .map_err(|_| code::GROUP_AUTHORIZATION_FAILED)?;
                    found.push((&**database, own));
                }
                // Its commits would be refused, so it had better not begin.
                Ok(_) if !database.topics.is_empty() => return Err(code::INVALID_GROUP_ID),
                Ok(_) | Err(Fault::Refused(_)) => {}
                Err(Fault::Storage(_)) => return Err(code::NOT_COORDINATOR),
            }
        }
        Ok(found)
    }

    /// Checks that the user may take part in a group whose first member was `owner`'s.
    pub fn check_owner(&self, owner: u32) -> Result<(), Code> {
        if self.rights.is_admin() || self.rights.holds(owner) {
            Ok(())
        } else {
            Err(code::GROUP_AUTHORIZATION_FAILED)
        }
    }
}

impl Call<'_> {
    /// Fails, and so ends the connection, if the login is no longer valid.
    pub fn access(&self, view: Arc<View>) -> Result<Access> {
        Ok(Access { rights: view.catalog.principals.rights(self.user.login)?, view })
    }

    /// As of all that is committed. `None` if this node cannot learn that.
    pub async fn latest(&self) -> Result<Option<Access>> {
        self.server.host.latest().await.ok().map(|view| self.access(view)).transpose()
    }

    /// As of what this node has.
    pub async fn current(&self) -> Result<Access> {
        self.access(self.server.host.current().await?)
    }

    pub async fn submit(&self, database: &str, command: Command) -> Result<Outcome> {
        let (user, login) = (self.user.name.clone(), Some(self.user.login));
        self.server
            .host
            .submit(Request { user, login, ..Request::of_cluster(database, command) })
            .await
    }

    /// Runs a read of the disk off the threads that serve calls.
    pub async fn blocking<T: Send + 'static>(
        &self,
        read: impl FnOnce(&dyn Host) -> T + Send + 'static,
    ) -> Result<T> {
        let host = self.server.host.clone();
        let read = tokio::task::spawn_blocking(move || read(&*host));
        read.await.map_err(|error| Error::new(Reason::Internal, error.to_string()))
    }
}
