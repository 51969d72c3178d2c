//! Row images as bytes. An image is an encoded `sillage.v1.Row`.
//!
//! The leader encodes each value canonically, so two values are equal exactly when their bytes are.
//! These functions therefore split and join images without decoding any value.

use bytes::Bytes;
use sillage_proto::EncodedRow;

/// The encoded values of an image, each with its tag and length. Any of them, concatenated, form an
/// image.
#[inline]
pub fn values(image: &[u8]) -> impl Iterator<Item = &[u8]> {
    EncodedRow::fields(image)
}

/// NULL, encoded as a value of an image.
pub const NULL: &[u8] = EncodedRow::NULL;

/// Encodes `value` as a value of an image.
pub fn encode(value: &sillage_proto::v1::Value) -> Vec<u8> {
    let mut out = Vec::new();
    put(value, &mut out);
    out
}

/// Appends `value` to an image.
pub fn put(value: &sillage_proto::v1::Value, image: &mut Vec<u8>) {
    prost::encoding::message::encode(1, value, image);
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

/// The start of an image, with its first `count` values.
pub fn head(image: &[u8], count: usize) -> &[u8] {
    &image[..values(image).take(count).map(<[u8]>::len).sum()]
}

/// Whether two images differ at any of the positions `places`.
pub fn differ(one: &[u8], other: &[u8], places: &[u32]) -> bool {
    let count = places.iter().max().map_or(0, |last| last + 1);
    let mut pairs = (0..count).zip(values(one).zip(values(other)));
    pairs.any(|(place, (one, other))| one != other && places.contains(&place))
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
        assert_eq!(head(&image, 2), row![1, Value::NULL].encode_to_vec());
        let other = row![1, 2, "x".repeat(300), 0.25].encode_to_vec();
        assert!(!differ(&image, &other, &[2, 0]) && !differ(&image, &other, &[]));
        assert!(differ(&image, &other, &[3, 0]) && differ(&image, &other, &[1]));
    }
}
