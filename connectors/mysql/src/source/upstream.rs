//! Opens a source's stream, and hands surveys and reads to their connections.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use prost::Message;
use sillage_connector::retry;
use sillage_proto::{
    Result, excerpt,
    v1::{Row, SourceSettings},
};
use sillage_source::{
    Opened, Page, Position, Range, Read, Survey, Upstream, Watermark, decode, lost,
};

use super::{
    binlog::transaction::Log,
    progress::Progress,
    read::Reader,
    resume,
    schema::{Schema, catalog},
    server::{self, Identity, Server},
    stream::{self, Detail, Prepared},
    survey::{Scope, Surveyor},
};

pub struct Mysql {
    server: Arc<Server>,
    scope: Scope,
    /// As of the stored position.
    schema: Mutex<Schema>,
    /// Those of the stream that was opened last.
    helpers: Mutex<Option<Arc<Helpers>>>,
}

struct Helpers {
    progress: Arc<Progress>,
    surveyor: tokio::sync::Mutex<Surveyor>,
    reader: Reader,
}

impl Mysql {
    pub fn new(server: Server, settings: &SourceSettings) -> Mysql {
        let scope = Scope::new(&server.endpoint.database, settings);
        Mysql {
            server: Arc::new(server),
            scope,
            schema: Mutex::default(),
            helpers: Mutex::default(),
        }
    }

    fn helpers(&self) -> Result<Arc<Helpers>> {
        self.helpers.lock().clone().ok_or_else(|| retry("the stream is not open"))
    }

    /// Why the log cannot have all changes, and after a semicolon the fix.
    async fn omission(&self) -> Result<Option<String>> {
        let problems =
            self.server.omissions(&mut self.server.connect().await?, &self.scope.databases).await?;
        Ok(problems.first().map(|problem| format!("{}; {}", problem.cause, problem.fix)))
    }

    async fn opened(&self, log: Log, schema: Schema, prepared: Vec<Prepared>) -> Result<Opened> {
        // A read must see what earlier runs have streamed.
        let (_, end) = server::end_of_log(&mut self.server.connect().await?).await?;
        let (server, progress) = (self.server.clone(), Arc::new(Progress::default()));
        let (stream, position, verdicts) =
            stream::start(server.clone(), log, schema, prepared, progress.clone());
        let surveyor =
            Surveyor::new(server.clone(), self.scope.clone(), progress.clone(), verdicts).into();
        let reader = Reader::new(server, progress.clone(), end);
        *self.helpers.lock() = Some(Arc::new(Helpers { progress, surveyor, reader }));
        let state = self.server.identity.encode_to_vec().into();
        Ok(Opened { stream: Box::new(stream), position, unproven: Vec::new(), state })
    }
}

#[async_trait]
impl Upstream for Mysql {
    fn show(&self, offset: u64) -> String {
        self.server.show(offset)
    }

    fn bytes_between(&self, from: u64, to: u64) -> u64 {
        self.helpers().map_or(0, |own| own.progress.bytes_between(from, to))
    }

    fn recall(&self, kept: BTreeMap<u32, Bytes>) -> Result<()> {
        Schema::recall(&kept, self.server.casing()).map(|schema| *self.schema.lock() = schema)
    }

    async fn start(&self) -> Result<Opened> {
        self.omission().await?.map(retry).map_or(Ok(()), Err)?;
        let (mut wire, database) = (self.server.connect().await?, &self.server.endpoint.database);
        // On a server that lacks it, a heal would drop every mirror.
        if catalog::list(&mut wire, database).await?.is_none() {
            return Err(retry(format!(
                "the server has no database {}; check the URL",
                excerpt(database)
            )));
        }
        let mut log = resume::at_end(&self.server).await?;
        while log.cursor.birth == 0 {
            log.next().await?;
        }
        let mut schema = self.schema.lock().clone();
        for table in Vec::from_iter(schema.tables().cloned()) {
            schema.doubt(
                &table.database,
                &table.name,
                "its definition may have changed during the gap",
            );
        }
        self.opened(log, schema, Vec::new()).await
    }

    async fn resume(&self, position: &Position, state: &[u8]) -> Result<Opened> {
        self.omission().await?.map(lost).map_or(Ok(()), Err)?;
        let (origin, Detail { cursor, mut prepared }) =
            (decode::<Identity>(state)?, decode(&position.detail)?);
        let log = resume::at(&self.server, &origin, cursor).await?;
        if origin.id != self.server.identity.id {
            prepared.iter_mut().for_each(|own| own.cursor.birth = 0);
        }
        let schema = self.schema.lock().clone();
        self.opened(log, schema, prepared).await
    }

    async fn survey(&self, followed: Vec<u64>) -> Result<Survey> {
        self.helpers()?.surveyor.lock().await.survey(followed).await
    }

    async fn read(&self, read: Read, range: Range) -> Result<Page> {
        self.helpers()?.reader.read(&read, &range).await
    }

    async fn scan(&self, read: Read) -> Result<(Watermark, BoxStream<'static, Result<Vec<Row>>>)> {
        self.helpers()?.reader.scan(&read).await
    }
}
