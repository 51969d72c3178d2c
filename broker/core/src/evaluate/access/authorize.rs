//! The [`Rights`] that each command and operation requires.
//!
//! This is the one place that decides, and it runs before any lock is taken, so a caller without
//! rights cannot hold anyone up. The matches have no default arm: a new kind of command or
//! operation does not compile until it has a rule. Tables named inside SQL expressions are the
//! exception; [`SqlHost`](crate::evaluate::SqlHost) checks those as the binder finds them.

use std::sync::Arc;

use sillage_capture::Position;
use sillage_proto::{
    Error, Reason, excerpt,
    name::{self, TableName, matches},
    v1::{
        DropIndex, ForeignKey,
        Privilege::{self, Control, Create, Delete, Insert, Select, Update},
        alter_table,
        disable_capture::Target,
        operation::Kind,
        set_privileges::On,
    },
};
use sillage_storage::fault::{Fault, Result};

use crate::{
    Command, Part, TopicEdit, Write,
    evaluate::checks::{unknown_object, unknown_schema, unknown_view},
    state::{Catalog, ConsumerState, Database, Rights, Table, cells::Cells},
};

/// The table that has the index to drop. `None` if there is none, and that is no error.
pub fn table_with_index<'a>(
    database: &'a Database,
    DropIndex { name, table, if_exists, schema }: &DropIndex,
) -> Result<Option<&'a Arc<Table>>, Error> {
    let mut tables = match table.as_str() {
        "" if schema.is_empty() => database.tables().collect(),
        "" if !database.has_schema(schema) => {
            return Err(unknown_schema(database, schema));
        }
        "" => database.tables().filter(|table| matches(&table.def.schema, schema)).collect(),
        table => vec![database.table(table)?],
    };
    tables.retain(|table| {
        let mut indexes = table.def.indexes.iter();
        indexes.any(|index| index.reference.is_none() && matches(&index.name, name))
    });
    let name = excerpt(name);
    match tables[..] {
        [table] => Ok(Some(table)),
        [] if *if_exists => Ok(None),
        [] => {
            let message = format!(
                "there is no index {name}; name its schema, or describe the table to see its indexes"
            );
            Err(Error::new(Reason::UnknownIndex, message))
        }
        _ => Err(Error::invalid(format!(
            "many tables have an index {name}; name the table, with ON"
        ))),
    }
}

/// What becomes of an operation that is not refused.
pub enum Verdict {
    /// It runs. This is the table whose rows or definition it works on, if there is one.
    Run(Option<Arc<Table>>),
    /// What it asks for is so already. It is passed over, and takes no lock.
    Moot,
}

/// Decides on a command. Its operations are decided one by one, as each sees those before it.
pub fn command(
    rights: &Rights,
    (catalog, cells): (&Catalog, &dyn Cells),
    database: &str,
    command: &Command,
) -> Result<()> {
    let database = || catalog.database(database);
    let owned = |name: &str| {
        let consumer = ConsumerState::find(cells, database()?.id, name)?;
        consumer.iter().try_for_each(|consumer| rights.on_consumer(database()?, consumer))?;
        Ok::<_, Fault>(consumer)
    };
    match command {
        Command::Write(Write { stamp: Some(_), .. })
        | Command::Part(Part { stamp: Some(_), .. })
        | Command::CreateDatabase(_)
        | Command::DropDatabase(_)
        | Command::EditJob(_)
        | Command::ClaimSource(_)
        | Command::CleanUp(_)
        | Command::HoldState(_)
        | Command::SaveRoster(_)
        | Command::SaveJob(_)
        | Command::RewindTime(()) => rights.require_admin()?,
        Command::CreateSnapshot(create) => {
            for name in &create.tables {
                table(rights, database()?, name, Select)?;
            }
        }
        Command::CreateConsumer(command) | Command::SeekConsumer(command) => {
            let known = owned(&command.name)?;
            if let Some(position) = &command.position {
                let instances = instance_names(database()?, position, known.as_ref())?;
                rights.on_instances(database()?, &instances)?;
            }
        }
        Command::AcquireConsumer(command) => {
            if let Some(consumer) = owned(&command.name)? {
                rights.on_instances(database()?, &consumer.instances)?;
            }
        }
        Command::CommitPosition(command)
        | Command::PauseConsumer(command)
        | Command::AcceptGap(command)
        | Command::RenewShare(command)
        | Command::ReleaseConsumer(command)
        | Command::DropConsumer(command) => drop(owned(&command.name)?),
        Command::EditTopics(command) => topics(rights, database()?, command.edit.as_ref())?,
        Command::CommitOffsets(commit) => {
            owned(&commit.group)?;
            let mut known =
                commit.topics.iter().filter_map(|own| database().ok()?.topics.get(&own.name));
            known.try_for_each(|def| rights.on_topic(database()?, def))?;
        }
        Command::Write(_) | Command::Part(_) | Command::Statement(_) => {}
        // A SQL session sends these for a transaction that these rules have passed on its snapshot.
        Command::Prepared(_) | Command::Reserve(_) => {}
        // Only the node that holds the stream, or the snapshot, can tell whose it is.
        Command::Abort(_) | Command::ReleaseSnapshot(_) => {}
    }
    Ok(())
}

fn topics(rights: &Rights, database: &Database, edit: Option<&TopicEdit>) -> Result<(), Error> {
    let owns = |name: &String| {
        let instance =
            database.topics.get(name).and_then(|def| database.instance_by_id(def.instance));
        instance.map_or_else(
            || rights.on_database(Control, database),
            |def| rights.owns_instance(database, def),
        )
    };
    match edit {
        Some(TopicEdit::Add(add)) if !add.all => add
            .tables
            .iter()
            .try_for_each(|name| rights.on_table(Control, database.table_in_any_schema(name)?)),
        Some(TopicEdit::Drop(drop)) if !drop.all => drop.names.iter().try_for_each(owns),
        Some(TopicEdit::AcceptGap(accept)) => owns(&accept.name),
        Some(TopicEdit::Add(_) | TopicEdit::Drop(_)) => rights.on_database(Control, database),
        Some(TopicEdit::FollowRule(()) | TopicEdit::Prepare(_)) | None => rights.require_admin(),
    }
}

/// The table of this name, on which the caller has `privilege`.
pub fn table(
    rights: &Rights,
    database: &Database,
    name: &str,
    privilege: Privilege,
) -> Result<Arc<Table>, Error> {
    let table = database.table(name)?;
    rights.on_table(privilege, table).map(|()| table.clone())
}

/// The table of this name, whose definition the caller may change.
pub fn altered(rights: &Rights, database: &Database, name: &str) -> Result<Arc<Table>, Error> {
    let table = table(rights, database, name, Control)?;
    rights.may_change(&table).map(|()| table)
}

/// A child can keep its parent from being deleted, or dropped. A parent that does not exist is the
/// new table itself, or is refused later.
fn reference(rights: &Rights, database: &Database, key: &ForeignKey) -> Result<(), Error> {
    match database.find_table(&key.parent_table.parse()?) {
        Some(_) => altered(rights, database, &key.parent_table).map(drop),
        None => Ok(()),
    }
}

/// Decides on an operation.
pub fn operation(rights: &Rights, database: &Database, kind: &Kind) -> Result<Verdict, Error> {
    let on = |name, privilege| table(rights, database, name, privilege).map(Some);
    let altered = |name| altered(rights, database, name).map(Some);
    let just = |allowed: Result<(), Error>| allowed.map(|()| None);
    let is_missing = |name: &str| Ok::<_, Error>(database.find_table(&name.parse()?).is_none());
    let subject = match kind {
        Kind::Insert(insert) => on(&insert.table, Insert),
        Kind::Update(update) => on(&update.table, Update),
        Kind::Upsert(upsert) => {
            let table = table(rights, database, &upsert.table, Insert)?;
            rights.on_table(Update, &table).map(|()| Some(table))
        }
        Kind::Delete(delete) => on(&delete.table, Delete),
        Kind::Truncate(truncate) => on(&truncate.table, Delete),
        // Each of its mirrors is authorized as a step comes to it.
        Kind::Cascade(_) if rights.source.is_some() => Ok(None),
        Kind::Cascade(_) => Err(Error::new(
            Reason::PermissionDenied,
            "only a source sends a cascade; give the table a foreign key",
        )),
        Kind::Check(check) => on(&check.table, Select),

        Kind::CreateSchema(create) => match rights.on_database(Create, database) {
            Err(_) if create.if_not_exists && database.has_schema(&create.name) => {
                return Ok(Verdict::Moot);
            }
            allowed => just(allowed),
        },
        Kind::DropSchema(drop) if drop.if_exists && !database.has_schema(&drop.name) => {
            return Ok(Verdict::Moot);
        }
        Kind::DropSchema(drop) => just(rights.on_schema(Control, database, &drop.name)),
        Kind::CreateTable(create) => {
            let name: TableName = create.table.parse()?;
            if let Some(known) = database.find_table(&name).filter(|_| create.if_not_exists) {
                return rights.sees(known).map(|()| Verdict::Moot);
            }
            rights.on_schema(Create, database, &name.schema)?;
            just(create.foreign_keys.iter().try_for_each(|key| reference(rights, database, key)))
        }
        Kind::DropTable(drop) if drop.if_exists && is_missing(&drop.table)? => {
            return Ok(Verdict::Moot);
        }
        Kind::DropTable(drop) => altered(&drop.table),
        Kind::AlterTable(alter) if alter.if_exists && is_missing(&alter.table)? => {
            return Ok(Verdict::Moot);
        }
        Kind::AlterTable(alter) => {
            let table = altered(&alter.table)?;
            if let Some(alter_table::Action::AddForeignKey(key)) = &alter.action {
                reference(rights, database, key)?;
            }
            Ok(table)
        }
        Kind::DropIndex(drop) => match table_with_index(database, drop)? {
            Some(table) => altered(&table.name().to_string()),
            None => return Ok(Verdict::Moot),
        },
        Kind::CreateTrigger(create) => altered(&create.table),
        Kind::DropTrigger(drop) => {
            let named = (!drop.table.is_empty()).then(|| drop.table.parse()).transpose()?;
            let is_named = |table: &Table| match &named {
                Some(name) => database.find_table(name).is_some_and(|t| t.def.id == table.def.id),
                None => true,
            };
            match database.find_trigger(&drop.trigger.parse()?) {
                Some((table, _)) if is_named(table) => {
                    rights.on_table(Control, table).map(|()| Some(table.clone()))
                }
                _ if drop.if_exists => return Ok(Verdict::Moot),
                _ => Err(unknown_object("trigger", &drop.trigger)),
            }
        }
        Kind::CreateView(create) => {
            let name: TableName = create.view.parse()?;
            just(match database.find_view(&name).filter(|_| create.or_replace) {
                Some(old) => rights.on_view(Control, old),
                None => rights.on_schema(Create, database, &name.schema),
            })
        }
        Kind::DropView(drop) => match database.find_view(&drop.view.parse()?) {
            Some(view) => just(rights.on_view(Control, view)),
            None if drop.if_exists => return Ok(Verdict::Moot),
            None => Err(unknown_view(&drop.view.parse()?)),
        },

        Kind::EnableDatabaseCapture(_)
        | Kind::DisableDatabaseCapture(_)
        | Kind::SetCaptureJob(_) => just(rights.on_database(Control, database)),
        Kind::EnableCapture(enable) => on(&enable.table, Control),
        Kind::DisableCapture(disable) => match &disable.target {
            Some(Target::Instance(name)) => {
                just(rights.owns_instance(database, database.instance(name)?))
            }
            Some(Target::Table(name)) => on(name, Control),
            None => Err(Error::invalid("nothing to disable is named; name an instance or a table")),
        },
        Kind::SetRetention(set) => just(match set.instance.as_str() {
            "" => rights.on_database(Control, database),
            name => rights.owns_instance(database, database.instance(name)?),
        }),

        Kind::SetCredentials(set) if name::matches(&set.user, &rights.user().name) => Ok(None),
        Kind::SetCredentials(_)
        | Kind::CreatePrincipal(_)
        | Kind::DropPrincipal(_)
        | Kind::SetMembership(_) => just(rights.require_admin()),
        Kind::SetPrivileges(set) => just(match &set.on {
            None => rights.on_database(Control, database),
            Some(On::Schema(schema)) => rights.on_schema(Control, database, schema),
            Some(On::Table(name)) => match database.find_view(&name.parse()?) {
                Some(view) => rights.on_view(Control, view),
                None => on(name, Control).map(drop),
            },
        }),
    };
    subject.map(Verdict::Run)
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
