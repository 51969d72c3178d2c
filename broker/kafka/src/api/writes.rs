//! Refuses the requests of producers, with a code that no client retries, and a message where there is room for one.

use sillage_proto::{Error, Result};

use crate::{
    code,
    wire::{Reader, Writer},
};

const READ_ONLY: &str = "Sillage's topics are read-only views of tables; write to the table, or produce to another cluster";

pub fn produce(request: &mut Reader, out: &mut Writer) -> Result<()> {
    let (_transaction, acks, _timeout) =
        (request.nullable_string()?, request.i16()?, request.i32()?);
    let sent = request.partitions(Reader::bytes)?;
    // Such a producer takes no answer, and learns of an error only from a closed connection.
    if acks == 0 {
        return Err(Error::invalid(READ_ONLY));
    }
    out.partitions(&sent, |out, _, _| {
        out.i16(code::POLICY_VIOLATION).i64(-1).i64(-1).since(5, |out| out.i64(-1));
        out.since(8, |out| out.i32(0).string(READ_ONLY))
    });
    out.throttle_since(0);
    Ok(())
}

/// An idempotent producer gets an id, so that it goes on to be told why it cannot produce.
pub fn init_producer_id(out: &mut Writer) {
    out.throttle_since(0).i16(code::NONE).i64(0).i16(0);
}

pub fn create_topics(request: &mut Reader, out: &mut Writer) -> Result<()> {
    let names: Vec<_> = request.array(|topic| {
        let (name, _partitions, _replicas) = (topic.string()?, topic.i32()?, topic.i16()?);
        topic.array::<_, ()>(|placed| {
            placed.i32().and_then(|_| placed.array(|broker| broker.i32().map(drop)))
        })?;
        topic
            .array::<_, ()>(|setting| setting.string().and_then(|_| setting.string()).map(drop))?;
        Ok(name)
    })?;
    let refusal = "a topic of Sillage is a view of a table; run `sillage topic add`";
    out.throttle_since(0)
        .array(names, |out, name| out.string(&name).i16(code::POLICY_VIOLATION).string(refusal));
    Ok(())
}
