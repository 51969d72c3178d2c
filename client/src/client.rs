//! The [`Client`] handle and its [`Builder`]. The calls themselves are in `api`, by area.

use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::stream;
use sillage_proto::name::DEFAULT_DATABASE;

use crate::{
    Result,
    login::Login,
    transport::{Nodes, RetryDeadlines, Rpc, Timeout, TlsFiles, encode},
    v1::{ListDatabasesRequest, ListDatabasesResponse},
    wire::names,
};

/// A handle to a cluster and to one of its databases. It is cheap to clone, and any number of tasks
/// can use it at once. Clones share their connections and their choice of node.
///
/// A call is retried for as long as its error [is retryable](crate::Error::is_retryable), up to the
/// [retry deadline](Builder::retry_for). A write that still has such an error at the deadline may
/// yet take effect: see [`Transaction::request_id`](crate::Transaction::request_id).
#[derive(Clone)]
pub struct Client {
    pub(crate) nodes: Arc<Nodes>,
    database: Arc<str>,
}

/// Configures a [`Client`]. Start with [`Client::builder`].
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
    /// Sets the database that calls work in, `main` by default.
    pub fn database(self, name: impl Into<String>) -> Builder {
        Builder { database: name.into(), ..self }
    }

    /// Sets the retry deadline: how long after its first failure a call is still retried, 30
    /// seconds by default. However short the deadline is, each endpoint is tried once.
    pub fn retry_for(self, retry_for: Duration) -> Builder {
        Builder { retry_for, ..self }
    }

    /// Sets the retry deadline that applies until some node has answered this client. A short
    /// deadline reports a wrong address quickly. By default it equals [`Builder::retry_for`].
    pub fn connect_for(self, connect_for: Duration) -> Builder {
        Builder { connect_for: Some(connect_for), ..self }
    }

    /// Logs in as `user`. For a user who has no password, pass an empty one.
    pub fn password(self, user: impl Into<String>, password: impl Into<String>) -> Builder {
        let login = Login::Password { user: user.into(), password: password.into() };
        Builder { login: Some(login), ..self }
    }

    /// Logs in with a user's token instead of a password.
    pub fn token(self, token: impl Into<String>) -> Builder {
        Builder { login: Some(Login::Token(token.into())), ..self }
    }

    /// Turns on TLS, and trusts only the CAs in this PEM file.
    pub fn tls_ca(mut self, path: impl Into<PathBuf>) -> Builder {
        self.tls.ca = Some(path.into());
        self
    }

    /// Turns on TLS, and presents a client certificate to any node that asks for one. Both paths
    /// are PEM files.
    pub fn tls_identity(mut self, cert: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Builder {
        self.tls.identity = Some((cert.into(), key.into()));
        self
    }

    /// Creates the client, which does not connect until its first call. Fails if an endpoint, the
    /// login or a TLS file is malformed.
    pub fn build(self) -> Result<Client> {
        let connect_for = self.connect_for.unwrap_or(self.retry_for);
        let retry = RetryDeadlines { retry_for: self.retry_for, connect_for };
        let login = self.login.as_ref().map(Login::metadata).transpose()?;
        let nodes = Nodes::new(&self.endpoints, retry, login.as_ref(), &self.tls)?;
        Ok(Client { nodes: Arc::new(nodes), database: self.database.into() })
    }
}

impl Client {
    /// Creates a client with the default settings. See [`Client::builder`] for the form of an
    /// endpoint.
    pub fn new(endpoints: impl IntoIterator<Item = impl Into<String>>) -> Result<Client> {
        Client::builder(endpoints).build()
    }

    /// Starts configuring a client. The endpoints are tried in order, and the client stays with one
    /// for as long as it works.
    ///
    /// An endpoint is `host:port`. With the prefix `https://` it always uses TLS, by default with
    /// the system's CAs, and with `http://` it never does.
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

    /// The name of the database that this client's calls work in.
    pub fn database(&self) -> &str {
        &self.database
    }

    /// Returns a client for another database, which shares this client's connections.
    #[must_use]
    pub fn with_database(&self, name: &str) -> Client {
        Client { nodes: self.nodes.clone(), database: name.into() }
    }

    /// Makes a unary call, with retries and failover.
    pub(crate) async fn call<R: Rpc>(&self, request: &R) -> Result<R::Response> {
        self.call_as(request).await
    }

    /// The same, with the response read as another message of the same fields.
    pub(crate) async fn call_as<R: Rpc, M: prost::Message + Default + 'static>(
        &self,
        request: &R,
    ) -> Result<M> {
        self.nodes.unary(R::PATH, encode(&[request])?, R::TIMEOUT).await
    }

    /// Picks the node for a call that cannot be retried, and returns its index. The probe is a
    /// linearizable read, which is safe to retry and succeeds only on a node that has a leader.
    pub(crate) async fn working_node(&self) -> Result<usize> {
        let probe = |index| async move {
            let (path, request) = (ListDatabasesRequest::PATH, stream::iter([Bytes::new()]));
            self.nodes
                .node(index)
                .client_streaming::<ListDatabasesResponse>(path, request)
                .await
                .map(|_| index)
        };
        self.nodes.retry(Timeout::QUICK, probe).await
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
