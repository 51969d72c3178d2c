//! Packets between nodes are dropped. Each node has a network namespace, joined to a bridge by a
//! veth pair, and nftables rules in there drop what a peer sends. Clients reach every node always.

use sillage_harness::Cluster;

use crate::{
    run::{ALL, Run, others},
    sandbox::Sandbox,
};

struct Network(Sandbox);

/// From the block that is set aside for documentation.
fn address(node: usize) -> String {
    format!("192.0.2.{}", node + 1)
}

impl Network {
    fn build(&self, cluster: &mut Cluster) {
        let run = |command: &str| self.0.run(command);
        // `ip netns` keeps its names under /run.
        run("mount -t tmpfs names /run");
        run("ip link add name hub type bridge");
        run("ip address add 192.0.2.254/24 dev hub");
        run("ip link set dev hub up");
        for node in ALL {
            run(&format!("ip netns add node{node}"));
            run(&format!("ip link add name to{node} type veth peer name eth0 netns node{node}"));
            run(&format!("ip link set dev to{node} master hub up"));
            run(&format!("ip -n node{node} address add {}/24 dev eth0", address(node)));
            run(&format!("ip -n node{node} link set dev eth0 up"));
            run(&format!("ip -n node{node} link set dev lo up"));
            self.nft(node, "add table ip faults");
            self.nft(node, "add chain ip faults input { type filter hook input priority 0; }");
            cluster[node].host = address(node);
            cluster[node].prefix =
                ["ip", "netns", "exec", &format!("node{node}")].map(String::from).into();
        }
    }

    fn nft(&self, node: usize, command: &str) {
        self.0.run_words(&["ip", "netns", "exec", &format!("node{node}"), "nft", command]);
    }

    /// Drops every packet from one node to another, so the other way gets no TCP acknowledgements.
    fn drop_packets(&self, from: usize, to: usize) {
        self.nft(to, &format!("add rule ip faults input ip saddr {} drop", address(from)));
    }

    /// Drops only the connections that `from` makes to `to`. Those the other way work.
    fn drop_calls(&self, cluster: &Cluster, from: usize, to: usize) {
        let (peer, source) = (cluster[to].peer_address(), address(from));
        let port = peer.rsplit(':').next().unwrap();
        self.nft(to, &format!("add rule ip faults input ip saddr {source} tcp dport {port} drop"));
    }

    fn heal(&self) {
        ALL.into_iter().for_each(|node| self.nft(node, "flush chain ip faults input"));
    }
}

#[derive(Clone, Copy, Debug)]
enum Shape {
    /// The victim and the others drop each other's packets.
    Isolated,
    /// It can call the others, and they cannot call it.
    Deaf,
    /// They can call it, and it cannot call them.
    Mute,
    /// Its packets arrive, and none reaches it.
    OneWay,
    /// It loses one peer, and both still reach the third.
    Bridged,
    /// No node reaches another.
    Shattered,
}

#[tokio::test]
#[ignore = "needs root, iproute2 and nftables"]
async fn the_network_is_partitioned() {
    use Shape::*;
    let Some(network) = Sandbox::enter().map(Network) else { return };
    let mut run = Run::start_with(|cluster| network.build(cluster)).await;
    // Seven shapes and three kinds of round: in time each shape meets a leader and a follower.
    let shapes = [Isolated, Isolated, Deaf, Mute, Shattered, OneWay, Bridged];
    let mut next = shapes.into_iter().cycle();
    while run.goes_on(shapes.len() as u32) {
        let (victim, shape) = (run.victim().await, next.next().unwrap());
        let [near, far] = others(victim);
        println!("node {victim}: {shape:?}");
        for peer in [near, far] {
            match shape {
                Deaf => network.drop_calls(&run.cluster, peer, victim),
                Mute => network.drop_calls(&run.cluster, victim, peer),
                OneWay => network.drop_packets(peer, victim),
                Bridged if peer == near => {}
                Isolated | Bridged | Shattered => {
                    network.drop_packets(peer, victim);
                    network.drop_packets(victim, peer);
                }
            }
        }
        match shape {
            Shattered => {
                network.drop_packets(near, far);
                network.drop_packets(far, near);
                run.silence(&ALL).await;
            }
            Bridged => run.progress(&[near]).await,
            Isolated | Deaf | Mute | OneWay => {
                run.progress(&[near, far]).await;
                run.silence(&[victim]).await;
            }
        }
        run.linger(1000).await;
        network.heal();
        run.progress(&ALL).await;
    }
    run.finish().await;
}
