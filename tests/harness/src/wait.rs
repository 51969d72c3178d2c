//! Waiting with a deadline. The deadline is generous: it only tells a hang from a busy machine, and
//! is no measure of speed.

use std::time::Duration;

use tokio::time::{sleep, timeout};

/// How long a test waits for any one thing.
pub const PATIENCE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(20);

/// Awaits `work`. Panics with `what` if it outlasts [`PATIENCE`].
pub async fn within<T>(what: &str, work: impl Future<Output = T>) -> T {
    timeout(PATIENCE, work).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// Polls until `probe` finds something.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    within(what, async {
        loop {
            match probe().await {
                Some(found) => return found,
                None => sleep(POLL).await,
            }
        }
    })
    .await
}

/// Polls until `holds` is true.
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(what, async || holds().await.then_some(())).await;
}
