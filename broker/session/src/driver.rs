//! A session as the driver of one statement.

use sillage_core::{Command, Driver, Request, Reserve, System, state::Rights};
use sillage_sql::{
    CHANGETABLE, Datum, Flow, Function, Handle, Relation, Scan, Sink, error::misuse, syntax::Name,
};
use sillage_storage::fault::Result;

use crate::{Client, system::Builtins};

pub struct SessionDriver<'a> {
    pub client: &'a dyn Client,
    /// A request of the session, with no command.
    pub header: Request,
    pub system: Builtins<'a>,
    /// Whether a transaction that no BEGIN has asked for keeps changes from being captured.
    pub withholds_changes: bool,
}

impl Driver for SessionDriver<'_> {
    fn tick(&self) -> Result<()> {
        Ok(self.client.check()?)
    }

    fn random(&self) -> u128 {
        fastrand::u128(..)
    }

    fn reserve(&self, reserve: Reserve) -> Result<Option<i64>> {
        let request = Request { command: Some(Command::Reserve(reserve)), ..self.header.clone() };
        Ok(Some(self.system.cluster.submit(request)?.reserved))
    }

    fn system(&self) -> Option<&dyn System> {
        Some(self)
    }
}

impl SessionDriver<'_> {
    /// Whoever writes and then reads changes expects to find those of the write.
    fn check_current(&self, name: &Name) -> Result<()> {
        if !self.withholds_changes {
            return Ok(());
        }
        let (schema, own) = (name.schema.as_deref().unwrap_or_default(), name.name.to_lowercase());
        let reads_changes = schema == CHANGETABLE
            || (schema.eq_ignore_ascii_case("cdc")
                && (own.ends_with("_ct") || own.starts_with("fn_")))
            || ["fn_cdc_get_max_lsn", "change_tracking_current_version"].contains(&&*own);
        let message = "changes are read after a write that has yet to commit, as a query string or a \
                       batch is one transaction; put COMMIT between the two";
        if reads_changes { Err(misuse("25001", message).into()) } else { Ok(()) }
    }
}

impl System for SessionDriver<'_> {
    fn relation(&self, name: &Name, rights: &Rights) -> Result<Option<Relation>> {
        self.check_current(name).and_then(|()| System::relation(&self.system, name, rights))
    }

    fn function(&self, name: &Name, rights: &Rights) -> Result<Option<Function>> {
        self.check_current(name).and_then(|()| System::function(&self.system, name, rights))
    }

    fn scan(&self, scan: &Scan<'_>, sink: &mut Sink<'_>) -> Result<Flow> {
        System::scan(&self.system, scan, sink)
    }

    fn call(&self, function: &Handle, arguments: &[Datum]) -> Result<Datum> {
        System::call(&self.system, function, arguments)
    }
}
