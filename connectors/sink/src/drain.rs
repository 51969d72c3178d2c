//! The last changes of a table that was dropped here while the sync was behind. They go to the
//! target before the sync parts with that table, or a transaction would arrive there in half.

use sillage_client::Pull;
use sillage_proto::{
    Error, Lsn, Reason, Result,
    v1::{End, Table},
};

use crate::{again, consumer_name, session::Session, state::Known, stop, target::BATCH_BYTES};

impl Session<'_> {
    /// Follows up to the drop, if a table of the target is no longer among `ours`.
    pub async fn drain_dropped(&mut self, ours: &[Table]) -> Result<()> {
        let is_gone = |known: &&Known| ours.iter().all(|table| table.id != known.id);
        let gone = self.state.tables.iter().filter(is_gone).map(|known| known.instance.clone());
        let gone = Vec::from_iter(gone);
        if gone.is_empty() {
            return Ok(());
        }
        self.follow_to_drop(gone).await.or_else(|error| self.check_drained(error))
    }

    /// The consumer is not moved by a seek, which could put it on an instance that has taken a name.
    async fn follow_to_drop(&mut self, gone: Vec<String>) -> Result<()> {
        let consumer = self.client().get_consumer(&consumer_name(self.setting)).await?;
        if consumer.through_lsn.parse::<Lsn>()? > self.position
            || gone.iter().any(|instance| !consumer.instances.contains(instance))
        {
            // It no longer holds what the target may lack. The error for these says if there was any.
            return self.client().bounds(gone).await.map(drop);
        }
        self.acquire().await?;
        let pull = Pull::new().max_bytes(BATCH_BYTES as u32);
        let written = pull.clone().to(End::lsn(self.position));
        while self.consumer()?.pull(&written).await?.more {}
        let mut page = self.consumer()?.pull(&pull).await?;
        self.bind().await?;
        while page.more || !page.changes.is_empty() || page.capture_stopped {
            if self.step(page, &pull).await? {
                return Err(again("the database's capture job is stopped; start it"));
            }
            page = self.consumer()?.pull(&pull).await?;
        }
        Ok(())
    }

    /// Passes if `error` says that the consumer is at the drop, with nothing left unread.
    fn check_drained(&self, error: Error) -> Result<()> {
        use Reason::*;
        match (error.reason, error.fact::<Lsn>("last_lsn")) {
            (UnknownInstance, Some(last)) if last > self.position => Err(stop(format!(
                "changes that the target lacks are no longer kept ({}); run `sillage sync recopy`",
                error.message
            ))),
            (UnknownInstance | UnknownConsumer | PositionDiverged | LsnExpired, _) => Ok(()),
            _ => Err(error),
        }
    }
}
