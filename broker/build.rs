//! Generates the gRPC servers of the API, and both sides of the peers' own service.

use std::{error::Error, fs};

use tonic_prost_build::manual::{Builder, Method, Service};

/// These answer with a page that is already encoded.
const PAGE_RESPONSES: [&str; 3] = ["ReadChangesResponse", "SubscribeResponse", "PullResponse"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../proto/sillage");
    println!("cargo::rerun-if-changed=console");
    let mut files = Vec::new();
    for entry in fs::read_dir("../proto/sillage/v1")? {
        files.extend(
            Some(entry?.path()).filter(|path| path.extension().is_some_and(|e| e == "proto")),
        );
    }
    files.sort();
    let mut api = tonic_prost_build::configure()
        .build_client(false)
        .codec_path("::sillage_proto::codec::SliceCodec")
        .extern_path(".sillage.v1", "::sillage_proto::v1");
    for response in PAGE_RESPONSES {
        api = api.extern_path(format!(".sillage.v1.{response}"), "crate::service::RawPage");
    }
    api = api.extern_path(".sillage.v1.ReadSnapshotResponse", "::sillage_proto::EncodedRows");
    // These leave their operations encoded.
    for (request, raw) in [
        ("WriteRequest", "RawWrite"),
        ("WriteStreamRequest", "RawWrite"),
        ("WriteManyRequest", "RawWrites"),
    ] {
        api = api
            .extern_path(format!(".sillage.v1.{request}"), format!("crate::service::table::{raw}"));
    }
    api.compile_fds(protox::compile(files, ["../proto"])?)?;

    let method = |name: &str, route: &str, input: &str, output: &str| {
        let path = |message| format!("crate::peer::wire::{message}");
        let builder =
            Method::builder().name(name).route_name(route).codec_path("tonic_prost::ProstCodec");
        builder.input_type(path(input)).output_type(path(output))
    };
    let peer = Service::builder()
        .name("Peer")
        .package("sillage.peer.v1")
        .method(method("hello", "Hello", "Nothing", "Greeting").build())
        .method(method("raft", "Raft", "Envelope", "Nothing").client_streaming().build())
        .method(method("call", "Call", "Call", "Reply").build())
        // The route keeps the name that nodes of earlier releases call.
        .method(method("raft_snapshot", "Image", "Call", "Reply").server_streaming().build())
        .build();
    Builder::new().compile(&[peer]);
    Ok(())
}
