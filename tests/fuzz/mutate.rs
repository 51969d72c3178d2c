//! Ways to change bytes.

use fastrand::Rng;
use prost::encoding::{decode_varint, encode_varint};

/// A number at an edge of its type, or near `old`.
fn number(old: u64, random: &mut Rng) -> u64 {
    let edge = u64::MAX >> [0, 1, 2, 32, 33, 48, 56, 63][random.usize(..8)];
    match random.u8(..5) {
        0 => edge,
        1 => edge.wrapping_add(1),
        2 => random.u64(..40),
        _ => old.wrapping_add_signed(random.i64(-3..=3)),
    }
}

/// Changes up to 8 bytes in a row, and keeps the length.
pub fn overwrite(bytes: &mut [u8], random: &mut Rng) {
    if bytes.is_empty() {
        return;
    }
    // Lengths and counts come first.
    let within = if random.u8(..4) == 0 { bytes.len().min(64) } else { bytes.len() };
    let start = random.usize(..within);
    let end = bytes.len().min(start + (1 << random.u8(..4)));
    let run = &mut bytes[start..end];
    match random.u8(..4) {
        0 => run[0] ^= 1 << random.u8(..8),
        1 => run[0] = run[0].wrapping_add_signed(random.i8(-3..=3)),
        2 => run.fill([0, 0x7F, 0x80, 0xFF][random.usize(..4)]),
        _ => random.fill(run),
    }
}

/// Overwrites, cuts, drops or repeats bytes.
pub fn bytes(bytes: &mut Vec<u8>, random: &mut Rng) {
    let start = random.usize(..=bytes.len());
    let end = bytes.len().min(start + random.usize(..100));
    match random.u8(..8) {
        0 => bytes.truncate(start),
        1 => drop(bytes.drain(start..end)),
        2 => drop(bytes.splice(start..start, bytes[start..end].to_vec())),
        _ => overwrite(bytes, random),
    }
}

/// Drops, repeats or swaps items.
pub fn order<T: Clone>(items: &mut Vec<T>, random: &mut Rng) {
    let (one, other) = (random.usize(..items.len()), random.usize(..items.len()));
    match random.u8(..3) {
        0 => drop(items.remove(one)),
        1 => items.insert(other, items[one].clone()),
        _ => items.swap(one, other),
    }
}

#[derive(Clone)]
enum Field {
    Number(u64),
    Fixed(Vec<u8>),
    Nested(Vec<u8>),
}

fn fields(mut bytes: &[u8]) -> Option<Vec<(u64, Field)>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let key = decode_varint(&mut bytes).ok().filter(|key| (8..256).contains(key))?;
        let field = match key % 8 {
            0 => Field::Number(decode_varint(&mut bytes).ok()?),
            1 => Field::Fixed(bytes.split_off(..8)?.to_vec()),
            2 => {
                let length = decode_varint(&mut bytes).ok()? as usize;
                Field::Nested(bytes.split_off(..length)?.to_vec())
            }
            _ => return None,
        };
        fields.push((key, field));
    }
    Some(fields).filter(|fields| !fields.is_empty())
}

/// Changes one field of a protobuf message, at any depth, and mends the lengths around it. What is
/// no message is changed as bytes.
pub fn message(encoded: &mut Vec<u8>, random: &mut Rng) {
    let Some(mut fields) = fields(encoded).filter(|_| random.u8(..20) > 0) else {
        return bytes(encoded, random);
    };
    let place = random.usize(..fields.len());
    match (random.u8(..12), &mut fields[place]) {
        (0, _) => order(&mut fields, random),
        (1, (key, _)) => *key = random.u64(1..24) * 8 + *key % 8,
        (2, _) => fields.push((random.u64(1..10) * 8, Field::Number(number(0, random)))),
        (_, (_, Field::Number(old))) => *old = number(*old, random),
        (_, (_, Field::Fixed(old))) => overwrite(old, random),
        (_, (_, Field::Nested(old))) => message(old, random),
    }
    encoded.clear();
    for (key, field) in fields {
        encode_varint(key, encoded);
        match field {
            Field::Number(number) => encode_varint(number, encoded),
            Field::Fixed(bytes) => encoded.extend(bytes),
            Field::Nested(bytes) => {
                encode_varint(bytes.len() as u64, encoded);
                encoded.extend(bytes);
            }
        }
    }
}
