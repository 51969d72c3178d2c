//! The response to a pull, read so that its changes stay encoded.

use bytes::{Buf, BufMut, Bytes};
use prost::{
    DecodeError, Message,
    encoding::{self, DecodeContext, WireType},
};

use crate::v1::Page;

/// The tag of `Page.changes`.
const CHANGES: u32 = 1;

#[derive(Message)]
pub(crate) struct EncodedPull {
    #[prost(message, optional, tag = "1")]
    pub page: Option<EncodedPage>,
}

#[derive(Debug, Default)]
pub(crate) struct EncodedPage {
    pub changes: Vec<Bytes>,
    /// With no changes.
    pub rest: Page,
}

impl Message for EncodedPage {
    fn encode_raw(&self, out: &mut impl BufMut) {
        encoding::bytes::encode_repeated(CHANGES, &self.changes, out);
        self.rest.encode_raw(out);
    }

    fn encoded_len(&self) -> usize {
        encoding::bytes::encoded_len_repeated(CHANGES, &self.changes) + self.rest.encoded_len()
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        bytes: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        match tag {
            CHANGES => {
                encoding::bytes::merge_repeated(wire_type, &mut self.changes, bytes, context)
            }
            _ => self.rest.merge_field(tag, wire_type, bytes, context),
        }
    }

    fn clear(&mut self) {
        *self = EncodedPage::default();
    }
}
