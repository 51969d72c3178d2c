//! The client and its settings. Clones share their connections, and their choice of node.

use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::stream;
use prost::Message;
use sillage_proto::name::DEFAULT_DATABASE;

use crate::{
    Result,
    login::Login,
    names,
    transport::{Nodes, Patience, Retry, TlsFiles, encode},
    v1::{
        GetOverviewRequest, GetOverviewResponse, GetStatusRequest, GetStatusResponse,
        ListDatabasesResponse,
    },
};

/// A handle to a cluster, and to one of its databases. It is cheap to clone, and any number of
/// tasks can use it at once.
///
/// A call is retried while it fails with an error that [is retryable](crate::Error::is_retryable).
/// If a write still fails so when the retry deadline has passed, it may yet take effect: see
/// [`Transaction::request_id`](crate::Transaction::request_id).
#[derive(Clone)]
pub struct Client {
    pub(crate) nodes: Arc<Nodes>,
    database: Arc<str>,
}

/// The settings of a [`Client`].
///
/// ```
/// # use std::time::Duration;
/// let client = sillage_client::Client::builder(["db1:7400", "db2:7400", "db3:7400"])
///     .database("shop")
///     .retry_for(Duration::from_secs(60))
///     .build()?;
/// # Ok::<(), sillage_client::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    endpoints: Vec<String>,
    database: String,
    retry_for: Duration,
    connect_for: Option<Duration>,
    login: Option<Login>,
    tls: TlsFiles,
}

impl Builder {
    /// The database that calls are about, `main` by default.
    pub fn database(self, name: impl Into<String>) -> Builder {
        Builder { database: name.into(), ..self }
    }

    /// The retry deadline: how long after its first failure a call is still tried again, 30 seconds
    /// by default. However short it is, each endpoint gets one try.
    pub fn retry_for(self, retry_for: Duration) -> Builder {
        Builder { retry_for, ..self }
    }

    /// The retry deadline as long as no node has ever answered this client. A short one reports a
    /// wrong address quickly. By default it is the same as [`Builder::retry_for`].
    pub fn connect_for(self, connect_for: Duration) -> Builder {
        Builder { connect_for: Some(connect_for), ..self }
    }

    /// Logs in as a user. The password is empty for one who has none.
    pub fn password(self, user: impl Into<String>, password: impl Into<String>) -> Builder {
        let login = Login::Password { user: user.into(), password: password.into() };
        Builder { login: Some(login), ..self }
    }

    /// Logs in as the user who has this token, instead of by a password.
    pub fn token(self, token: impl Into<String>) -> Builder {
        Builder { login: Some(Login::Token(token.into())), ..self }
    }

    /// Uses TLS, and trusts the CAs in this PEM file and no others.
    pub fn tls_ca(mut self, path: impl Into<PathBuf>) -> Builder {
        self.tls.ca = Some(path.into());
        self
    }

    /// Uses TLS, and shows the certificate in this PEM file to a node that asks for one.
    pub fn tls_identity(mut self, cert: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Builder {
        self.tls.identity = Some((cert.into(), key.into()));
        self
    }

    /// Makes the client, which connects at its first call. Fails if an endpoint, the login or a
    /// file for TLS is malformed.
    pub fn build(self) -> Result<Client> {
        let connect_for = self.connect_for.unwrap_or(self.retry_for);
        let retry = Retry { retry_for: self.retry_for, connect_for };
        let login = self.login.as_ref().map(Login::metadata).transpose()?;
        let nodes = Nodes::new(&self.endpoints, retry, login.as_ref(), &self.tls)?;
        Ok(Client { nodes: Arc::new(nodes), database: self.database.into() })
    }
}

impl Client {
    /// A client with the default settings. See [`Client::builder`].
    pub fn new(endpoints: impl IntoIterator<Item = impl Into<String>>) -> Result<Client> {
        Client::builder(endpoints).build()
    }

    /// Starts the settings of a client. An endpoint is `host:port`. With `https://` before it, it
    /// always uses TLS, by default with the system's CAs, and with `http://` never.
    /// They are tried in order, and the client stays with one for as long as it works.
    pub fn builder(endpoints: impl IntoIterator<Item = impl Into<String>>) -> Builder {
        Builder {
            endpoints: names(endpoints),
            database: DEFAULT_DATABASE.to_owned(),
            retry_for: Duration::from_secs(30),
            connect_for: None,
            login: None,
            tls: TlsFiles::default(),
        }
    }

    /// The database that calls are about.
    pub fn database(&self) -> &str {
        &self.database
    }

    /// A client for another database, on the same connections.
    #[must_use]
    pub fn with_database(&self, name: &str) -> Client {
        Client { nodes: self.nodes.clone(), database: name.into() }
    }

    /// Describes the cluster as one node sees it. It needs no leader and no majority.
    pub async fn status(&self) -> Result<GetStatusResponse> {
        self.call("/sillage.v1.ClusterService/GetStatus", GetStatusRequest {}).await
    }

    /// The status, with each instance, consumer and job that the user may see, and what is failing.
    pub async fn overview(&self) -> Result<GetOverviewResponse> {
        self.call("/sillage.v1.MonitorService/GetOverview", GetOverviewRequest {}).await
    }

    /// Makes a call that a healthy node answers at once.
    pub(crate) async fn call<R: Message + Default + 'static>(
        &self,
        path: &'static str,
        request: impl Message,
    ) -> Result<R> {
        self.nodes.unary(path, encode(&[&request])?, Patience::QUICK).await
    }

    /// The place of a node for a call that cannot be retried. A linearizable read finds one that
    /// has a leader, while a retry still costs nothing.
    pub(crate) async fn working_node(&self) -> Result<usize> {
        let probe = |place| async move {
            let request = stream::iter([Bytes::new()]);
            let path = "/sillage.v1.CatalogService/ListDatabases";
            self.nodes.node(place).send::<ListDatabasesResponse>(path, request).await.map(|_| place)
        };
        self.nodes.retry(Patience::QUICK, probe).await
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("endpoints", &self.nodes.addresses())
            .field("database", &self.database)
            .finish()
    }
}
