//! Creates and drops databases.

use sillage_log::{Action, DatabaseDef, MAIN, SchemaDef, TopicRule};
use sillage_proto::{Error, Reason, Result};

use super::capture;
use crate::evaluate::{
    checks::{check_name, taken},
    counters,
    txn::Txn,
};

pub fn create(txn: &mut Txn, may_exist: bool) -> Result<()> {
    check_name("database", txn.database)?;
    if txn.draft.catalog.database(txn.database).is_ok() {
        return if may_exist { Ok(()) } else { Err(taken("database", txn.database)) };
    }
    let def = DatabaseDef { id: counters::new_id(txn)?, name: txn.database.to_owned() };
    txn.draft.effect(Action::CreateDatabase(def));
    Ok(())
}

pub fn remove(txn: &mut Txn, may_be_missing: bool) -> Result<()> {
    let database = match txn.database() {
        Err(_) if may_be_missing => return Ok(()),
        database => database?,
    };
    if database.id == MAIN {
        let message = "the database \"main\" always exists; drop its tables instead";
        return Err(Error::new(Reason::InUse, message));
    }
    if let Some(def) = database.jobs.values().next() {
        let message = format!(
            "the database has the source or sync {}; drop that first",
            sillage_proto::excerpt(&def.job.name)
        );
        return Err(Error::new(Reason::InUse, message));
    }
    capture::disable_database(txn)?;
    database.topics.values().for_each(|def| txn.draft.effect(Action::DropTopic(def.id)));
    if database.topic_rule.is_some() {
        let rule = TopicRule { database: database.id, ..TopicRule::default() };
        txn.draft.effect(Action::SetTopicRule(Box::new(rule)));
    }
    database.tables().for_each(|table| txn.draft.effect(Action::DropTable(table.def.id)));
    database.views().for_each(|view| txn.draft.effect(Action::DropView(view.id)));
    for name in database.schemas.keys() {
        txn.draft
            .effect(Action::DropSchema(SchemaDef { database: database.id, name: name.clone() }));
    }
    txn.draft.effect(Action::DropDatabase(database.id));
    Ok(())
}
