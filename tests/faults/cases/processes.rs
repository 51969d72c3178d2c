//! Nodes are killed and frozen.

use crate::run::{ALL, Run, others};

#[tokio::test]
async fn one_node_is_killed() {
    let mut run = Run::start().await;
    while run.goes_on(4) {
        let victim = run.victim().await;
        run.linger(500).await;
        run.cluster[victim].kill();
        // Half of the time it is back before the others have missed it.
        if run.random.bool() {
            run.progress(&others(victim)).await;
        }
        run.cluster[victim].spawn();
        run.progress(&ALL).await;
    }
    run.finish().await;
}

#[tokio::test]
async fn all_nodes_are_killed() {
    let mut run = Run::start().await;
    while run.goes_on(3) {
        run.linger(500).await;
        run.cluster.kill_all();
        if run.random.bool() {
            // Again, while they recover.
            ALL.into_iter().for_each(|node| run.cluster[node].spawn());
            run.linger(600).await;
            run.cluster.kill_all();
        }
        // Any two must have all that was acknowledged.
        let late = run.random.usize(..3);
        others(late).into_iter().for_each(|node| run.cluster[node].spawn());
        run.progress(&others(late)).await;
        run.cluster[late].spawn();
        run.progress(&ALL).await;
    }
    run.finish().await;
}

#[tokio::test]
async fn nodes_are_frozen() {
    let mut run = Run::start().await;
    while run.goes_on(3) {
        let victim = run.victim().await;
        run.linger(500).await;
        run.cluster[victim].pause();
        run.progress(&others(victim)).await;
        // It wakes with calls from before and after it was replaced, and with one peer frozen.
        let next = others(victim)[run.random.usize(..2)];
        run.cluster[next].pause();
        run.cluster[victim].resume();
        run.progress(&others(next)).await;
        run.cluster[next].resume();
        run.progress(&ALL).await;
    }
    run.finish().await;
}
