//! A tonic codec for prost messages. It differs from tonic's own only in decoding from a contiguous
//! slice, which is much cheaper than decoding through tonic's buffer type.

use std::marker::PhantomData;

use prost::{
    Message,
    bytes::{Buf, Bytes},
};
use tonic::{
    Status,
    codec::{BufferSettings, Codec, DecodeBuf, Decoder},
};
use tonic_prost::ProstEncoder;

/// A codec that sends messages of type `S` and receives messages of type `R`.
pub struct SliceCodec<S, R>(PhantomData<(S, R)>);

/// The decoder of a [`SliceCodec`].
#[derive(Default)]
pub struct SliceDecoder<R>(PhantomData<R>);

impl<S, R> Default for SliceCodec<S, R> {
    fn default() -> Self {
        SliceCodec(PhantomData)
    }
}

impl<S: Message + 'static, R: Message + Default + 'static> Codec for SliceCodec<S, R> {
    type Encode = S;
    type Decode = R;
    type Encoder = ProstEncoder<S>;
    type Decoder = SliceDecoder<R>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(BufferSettings::default())
    }

    fn decoder(&mut self) -> Self::Decoder {
        SliceDecoder::default()
    }
}

impl<R: Message + Default> Decoder for SliceDecoder<R> {
    type Item = R;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<R>, Status> {
        decode(&buffer.copy_to_bytes(buffer.remaining())).map(Some)
    }
}

/// A decoder that leaves a message as its bytes, for [`decode`].
#[derive(Default)]
pub struct Undecoded;

impl Decoder for Undecoded {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}

/// Decodes one message of a call.
pub fn decode<R: Message + Default>(message: &[u8]) -> Result<R, Status> {
    R::decode(message).map_err(|error| Status::internal(error.to_string()))
}
