//! Row images as bytes. An image is an encoded `sillage.v1.Row`.
//!
//! The leader encodes each value canonically, so two values are equal exactly when their bytes are.
//! These functions therefore split and join images without decoding any value.

use bytes::Bytes;
use prost::encoding::decode_varint;

/// The encoded values of an image, each with its tag and length. Any of them, concatenated, form an
/// image.
pub fn values(mut image: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let mut body = image.get(1..)?;
        let length = decode_varint(&mut body).ok()? as usize;
        image.split_off(..(image.len() - body.len()).checked_add(length)?)
    })
}

/// NULL, encoded as a value of an image.
pub const NULL: &[u8] = &[0x0A, 0];

/// Encodes `value` as a value of an image.
pub fn encode(value: &sillage_proto::v1::Value) -> Vec<u8> {
    let mut out = Vec::new();
    prost::encoding::message::encode(1, value, &mut out);
    out
}

/// Appends to `out` the values of `image` at the positions `places`.
pub fn pick(image: &[u8], places: &[u32], out: &mut Vec<u8>) {
    let (mut rest, mut next) = (values(image), 0);
    for &place in places {
        if place < next {
            (rest, next) = (values(image), 0);
        }
        out.extend_from_slice(rest.nth((place - next) as usize).unwrap_or_default());
        next = place + 1;
    }
}

/// A new image of the values at the positions `places`.
pub fn project(image: &[u8], places: &[u32]) -> Bytes {
    let mut out = Vec::new();
    pick(image, places, &mut out);
    out.into()
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use sillage_proto::{row, v1::Value};

    use super::*;

    #[test]
    fn picked_values_are_a_row() {
        let long = "x".repeat(300);
        let image = row![1, Value::NULL, long.as_str(), 0.5].encode_to_vec();
        assert_eq!(values(&image).count(), 4);
        assert_eq!(project(&image, &[2, 3, 1]), row![long, 0.5, Value::NULL].encode_to_vec());
    }
}
