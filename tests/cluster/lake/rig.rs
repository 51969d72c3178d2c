//! A database of ours, with a sync into a lake.

use std::{fs, ops::Deref, path::PathBuf};

use super::*;
use crate::sync::{rig::Synced, server::Db};

/// A cluster whose nodes have no keys to S3, and look for none.
pub async fn start_for(outside: &Outside, nodes: usize) -> Cluster {
    let mut cluster = Cluster::new(BINARY, nodes);
    let env =
        [("AWS_EC2_METADATA_DISABLED", "true".into()), ("AWS_ENDPOINT_URL", outside.server.s3())];
    cluster
        .nodes
        .iter_mut()
        .for_each(|node| node.env.extend(env.clone().map(|(name, value)| (name.into(), value))));
    cluster.found().await;
    cluster
}

pub struct Lake<'a> {
    pub sync: Synced,
    /// `None` in a catalog.
    pub folder: Option<PathBuf>,
    pub outside: Option<&'a Outside>,
}

impl Deref for Lake<'_> {
    type Target = Synced;

    fn deref(&self) -> &Synced {
        &self.sync
    }
}

pub fn millis(millis: i32) -> Option<sillage_proto::Duration> {
    Some(sillage_proto::Duration { seconds: 0, nanos: millis * 1_000_000 })
}

impl<'a> Lake<'a> {
    async fn synced(cluster: &Cluster, name: &str, url: String) -> Synced {
        cluster.client().create_database_if_not_exists(name).await.unwrap();
        let (client, ours) = (
            cluster.client().with_database(name),
            Db::wire(cluster[0].sql_port(), "admin", name).await,
        );
        Synced { name: name.into(), url, client, ours }
    }

    pub async fn in_folder(
        cluster: &Cluster,
        name: &str,
        outside: Option<&'a Outside>,
    ) -> Lake<'a> {
        let folder = cluster.folder().join(format!("{name}.lake"));
        let sync = Lake::synced(cluster, name, format!("iceberg://{}?", folder.display())).await;
        Lake { sync, folder: Some(folder), outside }
    }

    pub async fn in_catalog(cluster: &Cluster, name: &str, outside: &'a Outside) -> Lake<'a> {
        Lake {
            sync: Lake::synced(cluster, name, outside.signed_url()).await,
            folder: None,
            outside: Some(outside),
        }
    }

    /// The settings of a sync of all tables, into a namespace of the sync's name.
    pub fn all(&self) -> SyncSettings {
        let schemas = [("dbo".into(), self.name.clone())].into();
        SyncSettings { all: true, schemas, commit_every: millis(20), ..Default::default() }
    }

    pub fn folder_of(&self, table: &str) -> Option<PathBuf> {
        self.folder.as_ref().map(|folder| folder.join(&self.name).join(table))
    }

    /// How the readers name a table.
    pub fn place(&self, table: &str) -> Json {
        self.folder_of(table).map_or(json!([self.name, table]), |folder| json!(folder))
    }

    pub async fn try_metadata(&self, table: &str) -> Option<Json> {
        let Some(folder) = self.folder_of(table).map(|own| own.join("metadata")) else {
            return self
                .outside?
                .try_call("metadata", json!({"table": self.place(table)}))
                .await
                .ok();
        };
        let version = fs::read_to_string(folder.join("version-hint.text")).ok()?;
        serde_json::from_slice(&fs::read(folder.join(format!("v{version}.metadata.json"))).ok()?)
            .ok()
    }

    /// A table's snapshots, oldest first.
    pub async fn snapshots(&self, table: &str) -> Vec<Json> {
        let mut all =
            self.try_metadata(table).await.unwrap()["snapshots"].as_array().unwrap().clone();
        all.sort_by_key(|own| own["sequence-number"].as_i64());
        all
    }

    /// A table's columns, each as "id name type".
    pub async fn columns(&self, table: &str) -> Vec<String> {
        let metadata = self.try_metadata(table).await.unwrap();
        let mut schemas = metadata["schemas"].as_array().unwrap().iter();
        let fields = &schemas
            .find(|own| own["schema-id"] == metadata["current-schema-id"])
            .unwrap()["fields"];
        let show =
            |own: &Json| format!("{} {} {}", own["id"], own["name"], own["type"]).replace('"', "");
        fields.as_array().unwrap().iter().map(show).collect()
    }

    pub async fn read(
        &self,
        reader: &str,
        table: &str,
        columns: &str,
        condition: &str,
    ) -> Vec<String> {
        let columns = Vec::from_iter(columns.split(' '));
        let call = json!({"reader": reader, "table": self.place(table), "columns": columns, "condition": condition});
        lines(self.outside.unwrap().call("read", call).await)
    }

    /// Asserts that the lake verifies, and that any outside readers find these rows under a condition.
    pub async fn assert_where(
        &self,
        table: &str,
        columns: &str,
        condition: &str,
        expected: &[&str],
    ) {
        self.assert_verifies().await;
        for reader in self.outside.iter().flat_map(|_| ["pyiceberg", "duckdb"]) {
            assert_eq!(
                self.read(reader, table, columns, condition).await,
                expected,
                "{reader}: {condition}"
            );
        }
    }

    pub async fn assert_rows(&self, table: &str, columns: &str, expected: &[&str]) {
        self.assert_where(table, columns, "true", expected).await;
    }

    /// Waits until a table's folders have every file of its snapshots, and this many others.
    pub async fn until_unused(&self, table: &str, count: usize) {
        until(&format!("a sweep of {table}"), async || {
            let unused =
                self.outside.unwrap().try_call("unused", json!({"table": self.place(table)})).await;
            unused.is_ok_and(|names| names.as_array().unwrap().len() == count)
        })
        .await;
    }
}
