//! The evaluator's callbacks for a statement that runs in a session rather than on the leader.

use sillage_core::{Command, Driver, Request, Reserve, System};
use sillage_storage::fault::Result;

use crate::{outbox::Outbox, system::Builtins};

pub struct SessionDriver<'a> {
    pub outbox: &'a Outbox<'a>,
    /// A request in the session's name, with no command.
    pub header: Request,
    pub system: Builtins<'a>,
}

impl Driver for SessionDriver<'_> {
    fn tick(&self) -> Result<()> {
        Ok(self.outbox.check_canceled()?)
    }

    fn random(&self) -> u128 {
        fastrand::u128(..)
    }

    fn reserve(&self, reserve: Reserve) -> Result<Option<i64>> {
        let request = Request { command: Some(Command::Reserve(reserve)), ..self.header.clone() };
        Ok(Some(self.system.cluster.submit(request)?.reserved))
    }

    fn skips_triggers(&self) -> bool {
        self.system.settings.skips_triggers()
    }

    fn system(&self) -> Option<&dyn System> {
        Some(&self.system)
    }
}
