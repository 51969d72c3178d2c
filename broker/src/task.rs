//! Starts tasks. Their futures and closures are boxed first, as tokio compiles its whole task
//! machinery again for each type that it is given.

use futures_util::future::BoxFuture;
use tokio::{
    runtime::Handle,
    sync::oneshot,
    task::{JoinError, JoinHandle},
};

/// Runs `work` on the current runtime.
pub fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    spawn_on(&Handle::current(), work)
}

/// Runs `work` on `runtime`.
pub fn spawn_on<T: Send + 'static>(
    runtime: &Handle,
    work: impl Future<Output = T> + Send + 'static,
) -> JoinHandle<T> {
    runtime.spawn(Box::pin(work) as BoxFuture<'static, T>)
}

/// Runs `work` on a thread that may block. It fails if that panics, or the runtime stops.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, JoinError> {
    let (sender, mut result) = oneshot::channel();
    let work: Box<dyn FnOnce() + Send> = Box::new(move || drop(sender.send(work())));
    tokio::task::spawn_blocking(work).await?;
    Ok(result.try_recv().expect("the work has ended, so it has sent its result"))
}
