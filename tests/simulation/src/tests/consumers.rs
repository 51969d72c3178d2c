//! Scripts in which a reader's node fails.

use sillage_core::{Command, ConsumerCommand};
use sillage_proto::{
    Lsn,
    v1::{Freshness, Start},
};

use super::script::{event, play};
use crate::{
    check::Ask,
    cluster::Crash,
    sim::SECOND,
    workload::{Side, create_consumer},
};

#[test]
fn a_consumer_made_from_now_keeps_its_start_through_a_power_cut() {
    play(async |sim| {
        sim.commit(event()).await?;
        let mut ask = Ask { from: Start::now(), ..Ask::after(sim.instance("events"), Lsn::ZERO) };
        create_consumer(sim, "new", &ask).await?;
        let written = sim.commit(event()).await?.commit.map(|commit| commit.lsn());
        sim.with(|cluster| (0..3).for_each(|n| cluster.crash(n, Crash::PowerCut, SECOND)));

        let n = sim.fresh_node(Side::Tables).await?;
        assert_eq!(sim.on(n, |_, process| process.view().consumers(""))?.len(), 1);
        let named = ConsumerCommand { name: "new".into(), ..ConsumerCommand::default() };
        let acquired = sim.commit(Command::AcquireConsumer(named)).await?;
        ask.go_on_from(&acquired.consumer.expect("it is given").position);
        let page = sim.page(&ask, Freshness::Latest).await?;
        assert!(page.changes.iter().map(|change| change.origin.lsn).eq(written));
        Ok(())
    });
}
