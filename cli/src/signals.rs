//! Catches SIGINT, SIGTERM and SIGHUP, for the commands that have something to clean up.

use std::io;

use futures_util::future::select_all;
use tokio::signal::unix::{SignalKind, signal};

/// The error of a command that a signal ended.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted {
    /// What a shell reports for a process that this signal killed.
    pub exit_code: u8,
}

/// From this call on, the signals no longer kill the process. The first of them completes the
/// returned future instead.
pub fn catch() -> io::Result<impl Future<Output = Interrupted>> {
    let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
    let mut signals = kinds.into_iter().map(signal).collect::<io::Result<Vec<_>>>()?;
    Ok(async move {
        let (_, index, _) = select_all(signals.iter_mut().map(|one| Box::pin(one.recv()))).await;
        Interrupted { exit_code: 128 + kinds[index].as_raw_value() as u8 }
    })
}
