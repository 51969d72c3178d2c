//! The binary form of a `DECIMAL`: groups of nine digits in four bytes, out from the point, with the
//! first bit flipped, and all bits too if it is negative.

use std::fmt::Write;

/// The bytes that so many digits take.
fn bytes_of(digits: usize) -> usize {
    digits / 9 * 4 + (digits % 9).div_ceil(2)
}

pub fn size(precision: usize, scale: usize) -> Option<usize> {
    Some(bytes_of(precision.checked_sub(scale)?) + bytes_of(scale))
}

pub fn text(bytes: &[u8], precision: usize, scale: usize) -> Option<String> {
    let (whole, is_negative) = (precision.checked_sub(scale)?, *bytes.first()? < 0x80);
    let (mask, mut bytes) = (if is_negative { 0xFF } else { 0 }, bytes.iter().enumerate());
    let mut text = String::with_capacity(precision + 3);
    let nines = std::iter::repeat_n(9, whole / 9 + scale / 9);
    for digits in [whole % 9].into_iter().chain(nines).chain([scale % 9]).filter(|own| *own > 0) {
        let mut group = 0;
        for _ in 0..bytes_of(digits) {
            let (at, byte) = bytes.next()?;
            group = group << 8 | u32::from(byte ^ mask ^ if at == 0 { 0x80 } else { 0 });
        }
        (group < 10u32.pow(digits as u32)).then(|| write!(text, "{group:0digits$}"))?.ok()?;
    }
    let (before, after) = text.split_at(whole);
    let before = Some(before.trim_start_matches('0')).filter(|own| !own.is_empty()).unwrap_or("0");
    let sign = if is_negative && text.contains(|digit| digit != '0') { "-" } else { "" };
    Some([sign, before, if scale > 0 { "." } else { "" }, after].concat())
}
