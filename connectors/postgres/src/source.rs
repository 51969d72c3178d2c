//! One run of a source: its connection, its writer, and its progress as of the last commit that it
//! has queued.

use prost::Message;
use sillage_connector::{Run, Setting, Stamp, postgres::Server};
use sillage_proto::{
    Error, Result, limits,
    name::{TableName, fold},
    v1::{EnableCapture, EnableDatabaseCapture, Job, JobStatus, Origin, job, operation::Kind},
};
use tokio::sync::watch;

use crate::{
    catalog::Catalog,
    stored::{self, Commit, State, Wal, show},
    writer::Writer,
};

/// A table of the job.
#[derive(Clone)]
pub struct Wanted {
    pub name: TableName,
    pub excluded: Vec<String>,
}

pub struct Source {
    pub setting: Setting,
    pub server: Server,
    pub wanted: Vec<Wanted>,
    pub catalog: Catalog,
    pub writer: Writer,
    pub status: watch::Sender<JobStatus>,
    pub position: Wal,
    /// The last commit that the slot has sent, if it has sent any.
    pub last: Option<Commit>,
    pub state: State,
    /// Whether the next commit has to store `state`.
    pub is_dirty: bool,
    /// The mirrors that were hidden when the run began.
    pub hidden: Vec<String>,
    reveals: Vec<String>,
}

/// The tables of a job, each once.
pub fn wanted(job: &Job) -> Result<Vec<Wanted>> {
    let Some(job::Kind::Source(source)) = &job.kind else {
        return Err(Error::invalid("the job is no source; set its `source`"));
    };
    let mut all = Vec::<Wanted>::new();
    for table in &source.tables {
        let name = format!("public.{}", table.table).parse().or_else(|_| table.table.parse())?;
        let excluded = table.excluded_columns.clone();
        match all.iter_mut().find(|other| other.name == name) {
            Some(other) => other.excluded.extend(excluded),
            None => all.push(Wanted { name, excluded }),
        }
    }
    Ok(all)
}

/// The origin of a commit that holds differences from the copy at `position`.
pub fn resync(position: Wal) -> Option<Origin> {
    let time = Some(std::time::SystemTime::now().into());
    Some(Origin { position: show(position), time, resync: true })
}

impl Source {
    pub async fn open(setting: &Setting, run: &Run) -> Result<Source> {
        let progress = run.mirror.progress().await?;
        let (position, last, state) = stored::decode(&progress)?;
        if !state.system.is_empty() {
            run.status.send_modify(|status| status.position = show(position));
        }
        let server = Server::new(&setting.address)?;
        let hidden = progress.tables.iter().filter(|(_, is_hidden)| *is_hidden);
        Ok(Source {
            hidden: hidden.map(|(table, _)| table.full_name().to_string()).collect(),
            setting: setting.clone(),
            wanted: wanted(&setting.job)?,
            catalog: Catalog::connect(&server, setting).await?,
            server,
            writer: Writer::new(run.mirror.clone(), position),
            status: run.status.clone(),
            position,
            last,
            state,
            is_dirty: false,
            reveals: Vec::new(),
        })
    }

    pub fn excluded(&self, mirror: &str) -> Vec<String> {
        let wanted = self.wanted.iter().find(|wanted| wanted.name.to_string() == mirror);
        wanted.map(|wanted| wanted.excluded.clone()).unwrap_or_default()
    }

    /// Has the next commit show a mirror, and begin its capture.
    pub fn reveal(&mut self, table: usize) -> Result<()> {
        let default = |mirror: &str| {
            mirror.parse().map(|name: TableName| format!("{}_{}", name.schema, name.table))
        };
        let shape = &self.state.tables[table];
        let mut instance = default(&shape.mirror)?;
        // "a_b.c" and "a.b_c" have one default name. The one that came first keeps it.
        let is_taken = self.state.tables[..table]
            .iter()
            .any(|other| default(&other.mirror).is_ok_and(|other| fold(&other) == fold(&instance)));
        if is_taken || instance.chars().count() > limits::INSTANCE_NAME_CHARS {
            let start: String = instance.chars().take(limits::INSTANCE_NAME_CHARS - 11).collect();
            instance = format!("{start}_{}", shape.oid);
        }
        let enable = EnableCapture { table: shape.mirror.clone(), instance, ..Default::default() };
        self.writer.batch.push(Kind::EnableDatabaseCapture(EnableDatabaseCapture {}));
        self.reveals.push(enable.table.clone());
        self.writer.batch.push(Kind::EnableCapture(enable));
        (self.state.tables[table].hidden_until, self.is_dirty) = (None, true);
        Ok(())
    }

    /// Queues the open transaction, with the progress as it is now.
    pub async fn commit(&mut self, origin: Option<Origin>) -> Result<()> {
        let state = std::mem::take(&mut self.is_dirty).then(|| self.state.encode_to_vec().into());
        let position = stored::encode_position(self.position, self.last);
        let stamp = Stamp { position, state, origin, reveal: std::mem::take(&mut self.reveals) };
        self.writer.commit(self.position, stamp).await
    }

    /// Commits, and waits until that is durable. It also proves that no later run has begun.
    pub async fn commit_durably(&mut self, origin: Option<Origin>) -> Result<()> {
        self.commit(origin).await?;
        self.writer.settle().await
    }
}
