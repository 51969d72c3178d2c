//! Kafka's error codes, by their names there.

pub type Code = i16;

pub const UNKNOWN_SERVER_ERROR: Code = -1;
pub const NONE: Code = 0;
pub const OFFSET_OUT_OF_RANGE: Code = 1;
pub const UNKNOWN_TOPIC_OR_PARTITION: Code = 3;
pub const LEADER_NOT_AVAILABLE: Code = 5;
pub const NOT_LEADER_OR_FOLLOWER: Code = 6;
pub const OFFSET_METADATA_TOO_LARGE: Code = 12;
pub const COORDINATOR_LOAD_IN_PROGRESS: Code = 14;
pub const COORDINATOR_NOT_AVAILABLE: Code = 15;
pub const NOT_COORDINATOR: Code = 16;
pub const ILLEGAL_GENERATION: Code = 22;
pub const INCONSISTENT_GROUP_PROTOCOL: Code = 23;
pub const INVALID_GROUP_ID: Code = 24;
pub const UNKNOWN_MEMBER_ID: Code = 25;
pub const INVALID_SESSION_TIMEOUT: Code = 26;
pub const REBALANCE_IN_PROGRESS: Code = 27;
pub const TOPIC_AUTHORIZATION_FAILED: Code = 29;
pub const GROUP_AUTHORIZATION_FAILED: Code = 30;
pub const UNSUPPORTED_SASL_MECHANISM: Code = 33;
pub const UNSUPPORTED_VERSION: Code = 35;
pub const POLICY_VIOLATION: Code = 44;
pub const TRANSACTIONAL_ID_AUTHORIZATION_FAILED: Code = 53;
pub const SASL_AUTHENTICATION_FAILED: Code = 58;
pub const NON_EMPTY_GROUP: Code = 68;
pub const GROUP_ID_NOT_FOUND: Code = 69;
pub const GROUP_MAX_SIZE_REACHED: Code = 81;
pub const FENCED_INSTANCE_ID: Code = 82;

pub fn of<T>(result: &Result<T, Code>) -> Code {
    *result.as_ref().err().unwrap_or(&NONE)
}
