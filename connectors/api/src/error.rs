//! The two kinds of failure that end a job's run, and the problems that a check reports.

use sillage_proto::{Error, Reason, v1::job_report::Problem};

/// An error that stops the job until a person resumes it. The message names the step to take.
pub fn fatal(message: impl Into<String>) -> Error {
    Error::new(Reason::JobFailed, message)
}

/// A transient error, after which the node runs the job again.
pub fn retry(message: impl Into<String>) -> Error {
    Error::new(Reason::Unavailable, message)
}

/// A problem or a warning for a check's report.
pub fn problem(cause: impl Into<String>, fix: impl Into<String>) -> Problem {
    Problem { cause: cause.into(), fix: fix.into() }
}

/// Turns an error's message into a problem. A message gives its cause and, after the last
/// semicolon, the fix. A message with no semicolon gets `default_fix`.
pub fn problem_from(message: &str, default_fix: &str) -> Problem {
    let (cause, fix) = message.rsplit_once("; ").unwrap_or((message, default_fix));
    problem(cause, fix)
}
