//! Access control: the rule for each command and operation, and the users, roles and grants that
//! the rules read.

pub mod authorize;
pub mod principals;
