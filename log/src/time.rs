//! Time as the log and the rest of a node keep it, and conversions from and to the API's
//! timestamps.

use std::time::Duration;

use sillage_proto::Timestamp;

/// Microseconds: a duration, or a time since the start of 1970 in UTC.
pub type Micros = i64;

/// Converts a time to the API's form.
pub fn to_timestamp(time: Micros) -> Timestamp {
    Timestamp {
        seconds: time.div_euclid(1_000_000),
        nanos: time.rem_euclid(1_000_000) as i32 * 1000,
    }
}

/// The last microsecond at or before `time`.
pub fn floor(time: Timestamp) -> Micros {
    time.seconds.saturating_mul(1_000_000).saturating_add(i64::from(time.nanos).div_euclid(1000))
}

/// The first microsecond at or after `time`.
pub fn ceil(time: Timestamp) -> Micros {
    floor(time).saturating_add(i64::from(time.nanos % 1000 != 0))
}

/// `duration` in microseconds, saturating.
pub const fn span(duration: Duration) -> Micros {
    let micros = duration.as_micros();
    if micros > i64::MAX as u128 { i64::MAX } else { micros as i64 }
}
