//! Creates and drops triggers. [`rows::triggers`](crate::evaluate::rows::triggers) runs them.

use sillage_log::TriggerDef;
use sillage_proto::{
    Error, limits,
    name::{TableName, matches},
    v1::{CreateTrigger, DropTrigger},
};
use sillage_storage::fault::Result;

use super::define;
use crate::{
    evaluate::{
        checks::{check_name, check_stored, taken},
        rows::triggers,
        txn::Txn,
    },
    state::Table,
};

pub fn create(txn: &mut Txn, table: &Table, create: CreateTrigger) -> Result<()> {
    let (database, trigger) = (txn.database()?, create.trigger.unwrap_or_default());
    check_name("trigger", &trigger.name)?;
    check_stored("trigger", &trigger.body)?;
    if !(trigger.after_insert || trigger.after_update || trigger.after_delete)
        || trigger.body.trim().is_empty()
    {
        let message = "the trigger never runs, or has no body; name a write, and its statements";
        return Err(Error::invalid(message).into());
    }
    let mut def = table.next_version();
    let place = match database.find_trigger(&TableName::new(&def.schema, &trigger.name)) {
        Some((known, place)) if create.or_replace && known.def.id == def.id => place,
        Some(_) => return Err(taken("trigger", &trigger.name).into()),
        None if def.triggers.len() >= limits::INDEXES => {
            return Err(
                Error::limit(limits::INDEXES, "a table has up to 64 triggers; join some").into()
            );
        }
        None => {
            def.triggers.push(TriggerDef::default());
            def.triggers.len() - 1
        }
    };
    def.triggers[place] = TriggerDef { trigger, owner: txn.rights.user().id };
    let table = define::table(txn, def)?;
    triggers::check_body(txn, &table, &table.parsed()?.triggers[place])
}

pub fn remove(txn: &mut Txn, table: &Table, drop: &DropTrigger) -> Result<()> {
    let (name, mut def) = (drop.trigger.parse::<TableName>()?, table.next_version());
    def.triggers.retain(|def| !matches(&def.trigger.name, &name.table));
    define::table(txn, def).map(|_| ())
}
