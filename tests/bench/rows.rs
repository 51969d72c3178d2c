//! The rows that every system gets: orders of about 200 bytes in ten typed columns.
//!
//! A row is a function of its key and version, so a check can make it again instead of keeping it.
//! Values are drawn at random, so that they compress no better than real ones, and are in the form
//! that their type reads back as. Digits are pushed by hand, as `format!` would cost more than all
//! the rest.

use std::ops::Range;

use fastrand::Rng;
use prost::Message;
use sillage_client::{
    row,
    v1::{Column, Row, TypeKind},
};

pub const KEY: &str = "id";

const STATUSES: [&str; 6] = ["placed", "paid", "packed", "shipped", "delivered", "returned"];
const DOMAINS: [&str; 4] = ["@example.com", "@example.org", "@example.net", "@mail.example"];
const STREETS: [&str; 5] = [" Street, ", " Road, ", " Avenue, ", " Lane, ", " Square, "];

pub fn columns() -> [Column; 10] {
    [
        (KEY, TypeKind::Int64),
        ("customer", TypeKind::Int32),
        ("reference", TypeKind::Uuid),
        ("placed", TypeKind::Timestamp),
        ("status", TypeKind::Text),
        ("total", TypeKind::Decimal),
        ("weight", TypeKind::Float64),
        ("gift", TypeKind::Bool),
        ("email", TypeKind::Text),
        ("address", TypeKind::Text),
    ]
    .map(|(name, kind)| Column::new(name, kind))
}

pub fn orders(keys: Range<u64>, version: u64) -> Vec<Row> {
    keys.map(|key| order(key, version)).collect()
}

pub fn order(key: u64, version: u64) -> Row {
    let rng =
        &mut Rng::with_seed(xxhash_rust::xxh3::xxh3_64_with_seed(&key.to_le_bytes(), version));
    row![
        key.cast_signed(),
        rng.i32(1..2_000_000),
        reference(rng),
        placed(rng),
        pick(rng, &STATUSES),
        total(rng),
        f64::from(rng.u32(50..40_000)) / 1000.0,
        rng.u8(..10) == 0,
        email(rng),
        address(rng),
    ]
}

/// The size of an encoded row, over a sample.
pub fn mean_bytes() -> usize {
    let sample = orders(0..10_000, 0);
    sample.iter().map(Row::encoded_len).sum::<usize>() / sample.len()
}

fn reference(rng: &mut Rng) -> String {
    let mut bits = rng.u128(..);
    let mut text = String::with_capacity(36);
    for place in 0..36 {
        if matches!(place, 8 | 13 | 18 | 23) {
            text.push('-');
        } else {
            text.push(b"0123456789abcdef"[bits as usize & 15].into());
            bits >>= 4;
        }
    }
    text
}

fn placed(rng: &mut Rng) -> String {
    let mut text = String::with_capacity(19);
    let fields =
        [("20", 20..27), ("-", 1..13), ("-", 1..29), ("T", 0..24), (":", 0..60), (":", 0..60)];
    for (before, values) in fields {
        text.push_str(before);
        digits(&mut text, rng.u32(values), 2);
    }
    text
}

fn total(rng: &mut Rng) -> String {
    let mut text = String::with_capacity(7);
    digits(&mut text, rng.u32(1..5000), 1);
    text.push('.');
    digits(&mut text, rng.u32(..100), 2);
    text
}

fn email(rng: &mut Rng) -> String {
    let mut text = String::with_capacity(40);
    word(&mut text, rng);
    text.push('.');
    word(&mut text, rng);
    digits(&mut text, rng.u32(..100), 1);
    text.push_str(pick(rng, &DOMAINS));
    text
}

fn address(rng: &mut Rng) -> String {
    let mut text = String::with_capacity(64);
    digits(&mut text, rng.u32(1..2000), 1);
    for _ in 0..2 {
        text.push(' ');
        word(&mut text, rng);
    }
    text.push_str(pick(rng, &STREETS));
    digits(&mut text, rng.u32(..100_000), 5);
    text.push(' ');
    word(&mut text, rng);
    text
}

/// Three to five syllables.
fn word(text: &mut String, rng: &mut Rng) {
    let bytes = rng.u64(..).to_le_bytes();
    for &byte in &bytes[..rng.usize(3..6)] {
        text.push(b"bcdfghjklmnprstv"[usize::from(byte & 15)].into());
        text.push(b"aaeeiiou"[usize::from(byte >> 5)].into());
    }
}

/// Appends `number`, with leading zeros up to `width`.
fn digits(text: &mut String, number: u32, width: u32) {
    if number >= 10 || width > 1 {
        digits(text, number / 10, width.saturating_sub(1));
    }
    text.push((b'0' + (number % 10) as u8).into());
}

fn pick(rng: &mut Rng, choices: &[&'static str]) -> &'static str {
    choices[rng.usize(..choices.len())]
}
