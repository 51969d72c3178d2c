//! Scripts in which request ids are forgotten.

use sillage_core::{Command, Part, Request};
use sillage_proto::{
    Reason, row,
    v1::{Insert, operation::Kind},
};

use super::script::{event, play};
use crate::{
    env::MINUTE,
    workload::{requests::refusal, schema::operation, write},
};

#[test]
fn a_stream_outlives_the_request_ids_of_its_time() {
    play(async |sim| {
        let rows = vec![row!["a", 1]];
        let add = operation(Kind::Insert(Insert { table: "events".into(), rows, columns: vec![] }));
        let (whole, old) = (sim.request(write(vec![add.clone()])), sim.request(event()));
        sim.retry(&old).await?;
        let leader = sim.leader().await;
        let send = async |ordinal, operations, header: Request| {
            let operations = sillage_core::operations::encode(operations);
            let part =
                Part { stream: 1, ordinal, operations, commit: ordinal == 1, ..Part::default() };
            sim.call(leader, &Request { command: Some(Command::Part(part)), ..header }).await
        };
        assert_eq!(refusal(&send(0, vec![add], whole).await), None);

        sim.with(|cluster| cluster.nodes.iter_mut().for_each(|node| node.skew = 30 * MINUTE));
        sim.commit(write(Vec::new())).await?;
        let reply = sim.call(leader, &old).await;
        assert_eq!(refusal(&reply), Some(Reason::RequestTooOld));
        assert_eq!(send(1, Vec::new(), Request::default()).await.into_result()?.inserted, 1);
        Ok(())
    });
}
