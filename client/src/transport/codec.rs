//! A gRPC codec for requests that are already encoded. A request is encoded once, before its first
//! attempt, so a retry resends the same bytes and clones no rows.

use std::marker::PhantomData;

use bytes::{BufMut, Bytes};
use prost::Message;
use sillage_proto::limits::REQUEST_BYTES;
use tonic::{
    Status,
    codec::{Codec, Decoder, EncodeBuf, Encoder},
};

use crate::{Error, Result};

/// Encodes the merge of `layers`, which in protobuf is their concatenation. This lets a request
/// take its database from the client, and the rest from a builder that is only borrowed. Fails if
/// the result is over the size limit of a request.
pub(crate) fn encode<M: Message>(layers: &[&M]) -> Result<Bytes> {
    let bytes: usize = layers.iter().map(|layer| layer.encoded_len()).sum();
    if bytes > REQUEST_BYTES {
        let message = format!(
            "the request has {bytes} bytes, and the limit is {} MiB; send it as a streamed \
             transaction, in smaller parts",
            REQUEST_BYTES >> 20
        );
        return Err(Error::limit(REQUEST_BYTES, message));
    }
    let mut buffer = Vec::with_capacity(bytes);
    layers.iter().for_each(|layer| layer.encode_raw(&mut buffer));
    Ok(buffer.into())
}

/// Sends requests that are already encoded, and reads responses with the decoder `D`.
pub(super) struct Encoded<D>(PhantomData<D>);

impl<D> Encoded<D> {
    pub(super) fn new() -> Encoded<D> {
        Encoded(PhantomData)
    }
}

impl<D: Decoder<Item: Send, Error = Status> + Default + Send + 'static> Codec for Encoded<D> {
    type Encode = Bytes;
    type Decode = D::Item;
    type Encoder = Self;
    type Decoder = D;

    fn encoder(&mut self) -> Self {
        Encoded::new()
    }

    fn decoder(&mut self) -> D {
        D::default()
    }
}

impl<D> Encoder for Encoded<D> {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, request: Bytes, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(&request);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::WriteRequest;

    #[test]
    fn layers_decode_as_one_request() {
        let head = WriteRequest { database: "shop".into(), ..Default::default() };
        let body = WriteRequest { context: "ticket 7".into(), ..Default::default() };
        let merged = WriteRequest::decode(encode(&[&head, &body]).unwrap()).unwrap();
        assert_eq!(merged, WriteRequest { database: "shop".into(), ..body });
    }
}
