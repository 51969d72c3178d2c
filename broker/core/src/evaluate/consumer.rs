//! The commands of named consumers. The node that took the call has already turned a start into a
//! position, as only change tables can.

use prost::Message;
use sillage_capture::Position;
use sillage_log::{Index, Mark};
use sillage_proto::{Error, Reason, excerpt};
use sillage_storage::fault::Result;

use super::{Evaluation, check_name, schema::taken};
use crate::{
    ConsumerCommand,
    state::{
        ConsumerState, Database,
        keys::{self, Guard},
    },
};

fn given(position: Option<Position>) -> Result<Position, Error> {
    position.ok_or_else(|| Error::invalid("no position is given; give that of a page"))
}

/// The names of the position's instances, in their order. A consumer can go on reading its own,
/// though one has been dropped.
pub fn instance_names(
    database: &Database,
    position: &Position,
    consumer: Option<&ConsumerState>,
) -> Result<Vec<String>, Error> {
    if let Some(own) = consumer.filter(|own| own.position.instances == position.instances) {
        return Ok(own.instances.clone());
    }
    let instances = database
        .instances()
        .filter(|instance| position.instances.binary_search(&instance.id).is_ok());
    let names: Vec<_> = instances.map(|instance| instance.schema.instance.clone()).collect();
    if names.len() != position.instances.len() {
        let message = "one of the capture instances has just been dropped; list the instances";
        return Err(Error::new(Reason::UnknownInstance, message));
    }
    Ok(names)
}

impl Evaluation<'_> {
    fn consumer(&mut self, name: &str) -> Result<ConsumerState> {
        let database = self.database()?;
        ConsumerState::get(self, &database, name)
    }

    fn place_hold(&mut self, resolved_at: Option<Index>) -> Result<()> {
        let database = self.database()?.id;
        self.check_guard(database, Guard::Cleanup, resolved_at.unwrap_or(Index::MAX))?;
        self.pass_guard(database, Guard::Holds);
        Ok(())
    }

    fn save_consumer(&mut self, consumer: ConsumerState) -> Result<()> {
        let consumer = ConsumerState { update_time: self.time, ..consumer };
        let key = keys::consumer(self.database()?.id, &consumer.name);
        self.draft.set_cell(key, Some(consumer.encode_to_vec().into()));
        self.draft.outcome.consumer = Some(Box::new(consumer));
        Ok(())
    }

    pub(super) fn create_consumer(&mut self, command: ConsumerCommand) -> Result<()> {
        check_name("consumer", &command.name)?;
        let (database, position) = (self.database()?, given(command.position)?);
        let instances = instance_names(&database, &position, None)?;
        let Some(known) = ConsumerState::find(self, database.id, &command.name)? else {
            self.place_hold(command.resolved_at)?;
            return self.save_consumer(ConsumerState {
                name: command.name,
                instances,
                position,
                filters: command.filters,
                owner: self.rights.user().id,
                ..Default::default()
            });
        };
        if !command.lenient {
            return Err(taken("consumer", &command.name).into());
        }
        if !command.filters.is_empty() && command.filters != known.filters {
            let message = format!(
                "consumer {} has other filters; leave them out to use those, or name another consumer",
                excerpt(&known.name)
            );
            return Err(Error::new(Reason::AlreadyExists, message).into());
        }
        if !known.is_as_asked(&instances, &[]) {
            let (name, theirs) = (excerpt(&known.name), excerpt(&known.instances.join(", ")));
            let message = format!(
                "consumer {name} reads {theirs}; name those instances, or another consumer"
            );
            return Err(Error::new(Reason::AlreadyExists, message).into());
        }
        self.draft.outcome.consumer = Some(Box::new(known));
        Ok(())
    }

    pub(super) fn acquire_consumer(&mut self, command: &ConsumerCommand) -> Result<()> {
        let consumer = self.consumer(&command.name)?;
        self.save_consumer(ConsumerState { lease: Some(Mark::end_of(self.lsn)), ..consumer })
    }

    pub(super) fn commit_position(&mut self, command: ConsumerCommand) -> Result<()> {
        let (consumer, position) = (self.consumer(&command.name)?, given(command.position)?);
        consumer.check_lease(command.lease)?;
        let is_its_own = (position.history, &position.instances)
            == (consumer.position.history, &consumer.position.instances);
        if !is_its_own || position.after.lsn() >= self.lsn {
            let message = format!(
                "the position is not one of consumer {}; commit that of a page that it pulled",
                excerpt(&consumer.name)
            );
            return Err(Error::new(Reason::PositionDiverged, message).into());
        }
        if position.is_past(&consumer.position) {
            self.save_consumer(ConsumerState { position, ..consumer })?;
            self.draft.outcome.consumer = None;
        }
        Ok(())
    }

    pub(super) fn seek_consumer(&mut self, command: ConsumerCommand) -> Result<()> {
        let (consumer, position) = (self.consumer(&command.name)?, given(command.position)?);
        let database = self.database()?;
        let instances = instance_names(&database, &position, Some(&consumer))?;
        self.place_hold(command.resolved_at)?;
        self.save_consumer(ConsumerState { instances, position, lease: None, ..consumer })
    }

    pub(super) fn pause_consumer(&mut self, command: &ConsumerCommand) -> Result<()> {
        let (consumer, database) = (self.consumer(&command.name)?, self.database()?);
        let name = sillage_proto::name::fold(&consumer.name);
        if name.strip_prefix("sync.").is_some_and(|job| database.jobs.contains_key(job)) {
            let message = "the consumer belongs to a sync; pause or resume that instead";
            return Err(Error::new(Reason::InUse, message).into());
        }
        self.save_consumer(ConsumerState { paused: command.paused, ..consumer })
    }

    pub(super) fn drop_consumer(&mut self, command: &ConsumerCommand) -> Result<()> {
        let database = self.database()?.id;
        if !command.lenient || ConsumerState::find(self, database, &command.name)?.is_some() {
            let name = self.consumer(&command.name)?.name;
            self.draft.set_cell(keys::consumer(database, &name), None);
        }
        Ok(())
    }
}
