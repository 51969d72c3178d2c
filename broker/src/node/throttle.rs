//! Rate-limits guesses at a secret.
//!
//! An address may fail ten times for one user, and after that once every six seconds. All tokens
//! count as one user. Failures from one address never lock a user out from another.
//!
//! The limit is checked again after a secret has been verified, so guesses that are sent in
//! parallel learn no more than guesses sent one by one.

use std::{
    collections::HashMap,
    net::IpAddr,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use sillage_proto::{Error, Reason, Result, excerpt, name};

const FREE_FAILURES: u32 = 10;

const PER_FAILURE: Duration = Duration::from_secs(6);

/// Past this many entries, the users of a new one share one count for their address.
const ENTRIES: usize = 1 << 16;

type Key = (IpAddr, String);

/// When the failures of each address and user will have been forgotten.
#[derive(Default)]
pub struct Throttle(Mutex<HashMap<Key, Instant>>);

fn key(debts: &HashMap<Key, Instant>, address: IpAddr, user: &str) -> Key {
    let own = (address, excerpt(&name::fold(user)));
    if debts.len() < ENTRIES || debts.contains_key(&own) { own } else { (address, String::new()) }
}

fn check(forgotten: Option<&Instant>, now: Instant) -> Result<()> {
    let debt = forgotten.map_or(Duration::ZERO, |at| at.saturating_duration_since(now));
    let wait = debt.saturating_sub(PER_FAILURE * (FREE_FAILURES - 1));
    if wait.is_zero() {
        return Ok(());
    }
    let seconds = wait.as_secs() + 1;
    let message =
        format!("too many logins from this address have failed; try again in {seconds} seconds");
    // A client that has the right secret then waits, and does not give up.
    Err(Error::new(Reason::Overloaded, message).with("retry_seconds", seconds))
}

impl Throttle {
    pub fn admit(&self, address: IpAddr, user: &str, now: Instant) -> Result<()> {
        let debts = self.0.lock();
        check(debts.get(&key(&debts, address, user)), now)
    }

    pub fn record(&self, address: IpAddr, user: &str, is_right: bool, now: Instant) -> Result<()> {
        let mut debts = self.0.lock();
        let key = key(&debts, address, user);
        check(debts.get(&key), now)?;
        if !is_right {
            tracing::warn!(from = %address, user = %excerpt(user), "a login failed");
            crate::meters::METERS.failed_logins.inc();
            let forgotten = debts.entry(key).or_insert(now);
            *forgotten = now.max(*forgotten) + PER_FAILURE;
        }
        Ok(())
    }

    pub fn forget_old(&self, now: Instant) {
        self.0.lock().retain(|_, forgotten| *forgotten > now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ten_failures_shut_out_one_user_at_one_address_for_a_while() {
        let (throttle, now) = (Throttle::default(), Instant::now());
        let [here, there] = [[10, 0, 0, 1], [10, 0, 0, 2]].map(IpAddr::from);
        (0..10).for_each(|_| throttle.record(here, "ada", false, now).unwrap());
        assert!(throttle.admit(here, "ADA", now).is_err());
        assert!(throttle.record(here, "ada", true, now).is_err());
        throttle.admit(there, "ada", now).and(throttle.admit(here, "bob", now)).unwrap();

        let later = now + PER_FAILURE;
        throttle.record(here, "ada", true, later).unwrap();
        throttle.record(here, "ada", false, later).unwrap();
        assert!(throttle.admit(here, "ada", later).is_err());
        throttle.forget_old(later + FREE_FAILURES * PER_FAILURE);
        assert!(throttle.0.lock().is_empty());
    }
}
