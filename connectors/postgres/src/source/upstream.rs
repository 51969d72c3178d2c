//! Opens a source's stream, after checking that its WAL is still the one that the mirrors came from,
//! and hands surveys and reads to their connections.

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use prost::Message;
use sillage_connector::retry;
use sillage_proto::{
    Result, excerpt,
    v1::{JobStatus, Row},
};
use sillage_source::{
    Opened, Page, Position, Range, Read, Survey, Upgraded, Upstream, Watermark, decode, lost, moved,
};
use tokio::sync::{Mutex, watch};

use super::{
    publication::{self, Publications},
    read::{self, Reader},
    session::{Session, Site},
    slot,
    stored::{Commit, FirstState, State, show},
    stream::PgStream,
    survey::Surveyor,
    walsender::{SystemIdentity, Walsender},
};

const DATABASE: &str = "SELECT oid FROM pg_database WHERE datname = current_database()";

pub struct Postgres {
    site: Site,
    status: watch::Sender<JobStatus>,
    /// With the state of the stream that was opened last. `None` after a survey that did not end.
    surveyor: Mutex<(Option<Surveyor>, State)>,
    reader: Mutex<Reader>,
}

impl Postgres {
    pub fn new(site: Site, status: watch::Sender<JobStatus>) -> Postgres {
        Postgres { site, status, surveyor: Mutex::default(), reader: Mutex::default() }
    }

    async fn connect(&self) -> Result<(Session, Walsender, SystemIdentity, u32)> {
        let mut session = Session::connect(&self.site, "").await?;
        let mut walsender = Walsender::connect(&self.site.server).await?;
        let (system, database) = (walsender.system().await?, session.value(DATABASE, &[]).await?);
        Ok((session, walsender, system, database))
    }

    async fn opened(
        &self,
        mut stream: PgStream,
        position: Position,
        state: State,
    ) -> Result<Opened> {
        let unproven = stream.replay(&position).await?;
        let encoded = state.encode_to_vec().into();
        *self.surveyor.lock().await = (None, state);
        Ok(Opened { stream: Box::new(stream), position, unproven, state: encoded })
    }
}

/// The position in the server's present timeline. It goes back to where that began, if only idle WAL
/// lies between.
async fn carry_over(
    walsender: &mut Walsender,
    now: &SystemIdentity,
    state: &State,
    position: &Position,
) -> Result<Position> {
    if now.timeline == state.timeline {
        return Ok(position.clone());
    }
    let last = decode::<Commit>(&position.detail)?;
    match walsender
        .end_of_timeline(&state.timeline, &now.timeline)
        .await?
        .filter(|end| last.start < *end)
    {
        Some(end) => Ok(Position { offset: position.offset.min(end), ..position.clone() }),
        None => Err(lost(format!(
            "PostgreSQL has gone from timeline {} to {} without the last commits that were mirrored",
            state.timeline, now.timeline
        ))),
    }
}

#[async_trait]
impl Upstream for Postgres {
    fn show(&self, offset: u64) -> String {
        show(offset)
    }

    async fn upgrade(&self, state: Bytes) -> Result<Upgraded> {
        let (old, mut records) = (decode::<FirstState>(&state)?, Vec::new());
        if old.system.is_empty() {
            return Ok(Upgraded { state: Bytes::new(), recopies: old.recopies, records });
        }
        let mut followed = Vec::from_iter(old.tables.iter().map(|table| u64::from(table.oid)));
        followed.sort_unstable();
        let (mut surveyor, state) =
            (Surveyor::new(Session::connect(&self.site, "survey").await?), old.state());
        let now = surveyor.survey(&self.site, &state, followed).await?.tables;
        for table in old.tables {
            let now = now.iter().find(|own| own.shape.id == u64::from(table.oid));
            records.push(table.record(now));
        }
        Ok(Upgraded { state: state.encode_to_vec().into(), recopies: old.recopies, records })
    }

    async fn start(&self) -> Result<Opened> {
        let (site, (mut session, mut walsender, system, database)) =
            (&self.site, self.connect().await?);
        slot::drop_slot(&mut session, &site.name).await?;
        if site.settings.publication.is_empty() {
            publication::create_changes(&mut session, site).await?;
            publication::create_inserts(&mut session, site).await?;
            publication::mend(&mut session, site, None, true).await?;
        }
        let publications = Publications::read(&mut session, site).await?;
        let Some(changes) = &publications.changes else {
            return Err(retry(format!(
                "there is no publication {}; create it",
                excerpt(&site.settings.publication)
            )));
        };
        let inserts = publications.inserts.as_ref().map_or(0, |own| own.oid);
        let state = State {
            system: system.id,
            timeline: system.timeline,
            database,
            changes: changes.oid,
            inserts,
        };
        let offset = slot::create(&mut session, &mut walsender, &site.name, &self.status).await?;
        let stream = PgStream::start(site, session, walsender, &publications, offset).await?;
        self.opened(stream, Position { offset, detail: Bytes::new() }, state).await
    }

    async fn resume(&self, position: &Position, state: &[u8]) -> Result<Opened> {
        let (site, mut state) = (&self.site, decode::<State>(state)?);
        let (mut session, mut walsender, system, database) = self.connect().await?;
        if system.id != state.system || ![0, database].contains(&state.database) {
            return Err(moved(
                "the URL leads to another PostgreSQL cluster or database than the one that was copied",
            ));
        }
        let position = carry_over(&mut walsender, &system, &state, position).await?;
        if system.end < position.offset {
            return Err(lost(format!(
                "PostgreSQL's WAL ends at {}, before the position {}, as after a restore",
                show(system.end),
                show(position.offset)
            )));
        }
        let confirmed =
            slot::claim(&mut session, &mut walsender, &site.name, position.offset).await?;
        let mut publications = Publications::read(&mut session, site).await?;
        if state.inserts == 0 && site.settings.publication.is_empty() {
            if publications.inserts.is_none() {
                publication::create_inserts(&mut session, site).await?;
            }
            publications.inserts.take_if(|own| !own.is_decodable);
            state.inserts = publications.inserts.as_ref().map_or(0, |own| own.oid);
        } else if state.inserts != 0 {
            // Changes from before it was dropped can still be had.
            publications.inserts.get_or_insert_default();
        }
        let stream = PgStream::start(site, session, walsender, &publications, confirmed).await?;
        self.opened(stream, position, State { timeline: system.timeline, database, ..state }).await
    }

    async fn survey(&self, followed: Vec<u64>) -> Result<Survey> {
        let (kept, state) = &mut *self.surveyor.lock().await;
        let mut surveyor = match kept.take() {
            Some(surveyor) => surveyor,
            None => Surveyor::new(Session::connect(&self.site, "survey").await?),
        };
        surveyor.survey(&self.site, state, followed).await.inspect(|_| *kept = Some(surveyor))
    }

    async fn read(&self, read: Read, range: Range) -> Result<Page> {
        self.reader.lock().await.read(&self.site, &read, &range).await
    }

    async fn scan(&self, read: Read) -> Result<(Watermark, BoxStream<'static, Result<Vec<Row>>>)> {
        read::scan(&self.site, read).await
    }
}
