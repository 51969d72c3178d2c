//! A session as the driver of one statement.

use sillage_capture::Result;
use sillage_core::{Command, Driver, Request, Reserve, System};

use crate::{Client, system::Builtins};

pub struct SessionDriver<'a> {
    pub client: &'a dyn Client,
    /// A request of the session, with no command.
    pub header: Request,
    pub system: Builtins<'a>,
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
        Some(&self.system)
    }
}
