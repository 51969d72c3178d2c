//! The state of binding that does not depend on the position in the syntax tree: the host, the
//! parameters' types, and the budget that bounds a plan's size.

use sillage_memory::Lease;
use sillage_proto::{Error, limits, v1::TypeKind};

use super::zone::ZoneCheck;
use crate::{Host, Owner, Result, When};

/// The most nodes that a plan may have. The limit on a statement's text does not bound that, as
/// views and some operators bind the same text many times.
const MAX_PARTS: usize = limits::SQL_TOKENS;
/// The memory that is reserved for each node.
const PART_BYTES: usize = 128;

/// What the binder shares with the functions below it.
pub struct Context<'a> {
    pub host: &'a dyn Host,
    /// The owner of the view that is being bound, if any.
    pub definer: Option<Owner>,
    /// The `FOR SYSTEM_TIME` of that view, which holds for all its tables.
    pub when: Option<When>,
    /// The types of `$1`, `$2`... so far. `None` unless the statement is being described.
    pub parameters: Option<Vec<TypeKind>>,
    pub zone: ZoneCheck,
    /// How much of the budget has been spent.
    pub parts: usize,
    lease: Lease,
}

impl<'a> Context<'a> {
    pub fn new(host: &'a dyn Host, parameters: Option<Vec<TypeKind>>) -> Context<'a> {
        let (zone, lease) = (ZoneCheck::new(host), host.memory().lease("the statement"));
        Context { host, definer: None, when: None, parameters, zone, parts: 0, lease }
    }

    /// Charges `parts` nodes, or as much work, to the budget, and lets the host cancel.
    pub fn spend(&mut self, parts: usize) -> Result<()> {
        self.parts += parts;
        if self.parts > MAX_PARTS {
            let message = "the statement is too large once its views are written out; split it";
            return Err(Error::limit(MAX_PARTS, message).with("sqlstate", "54001").into());
        }
        self.lease.cover(self.parts * PART_BYTES)?;
        self.host.tick()
    }
}
