//! Ctrl-C and its kin, for the commands that have something to clean up.

use std::{fmt, io};

use futures_util::future::select_all;
use tokio::signal::unix::{SignalKind, signal};

/// A signal ended the command.
#[derive(Debug)]
pub struct Interrupted {
    /// What a shell reports for a process that this signal killed.
    pub exit_code: u8,
}

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("interrupted")
    }
}

impl std::error::Error for Interrupted {}

/// From this call on, the signals no longer kill the process. They end the returned future.
pub fn catch() -> io::Result<impl Future<Output = Interrupted>> {
    let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
    let mut signals = kinds.into_iter().map(signal).collect::<io::Result<Vec<_>>>()?;
    Ok(async move {
        let (_, place, _) = select_all(signals.iter_mut().map(|one| Box::pin(one.recv()))).await;
        Interrupted { exit_code: 128 + kinds[place].as_raw_value() as u8 }
    })
}
