//! PostgreSQL's binary `numeric`: four 16-bit words, and then digits in base 10,000.
//!
//! The words are the count of digits, the weight (the power of 10,000 of the first digit), the
//! sign, and how many decimal places are shown. Zero digits at either end are left out.

use bytes::{BufMut, BytesMut};
use pgwire::api::Type;
use sillage_proto::{
    Error, Result,
    limits::DECIMAL_DIGITS,
    types::{Decimal, parse_nonfinite},
};

use super::{invalid, malformed};

const POSITIVE: u16 = 0;
const NEGATIVE: u16 = 0x4000;
/// NaN and the two infinities.
const SPECIAL: [(u16, &str); 3] = [(0xC000, "NaN"), (0xD000, "Infinity"), (0xF000, "-Infinity")];
/// The decimal places of one digit.
const PLACES: i64 = 4;

/// Decodes a `numeric` to text with an exponent, keeping as many decimal places as the value shows.
pub fn read(bytes: &[u8]) -> Result<String> {
    let (words, odd) = bytes.as_chunks();
    let [count, weight, sign, shown, digits @ ..] = words else {
        return Err(malformed(&Type::NUMERIC));
    };
    let [count, sign, shown] = [count, sign, shown].map(|word| u16::from_be_bytes(*word));
    let digits = digits.iter().map(|word| u16::from_be_bytes(*word));
    if let Some((_, name)) = SPECIAL.iter().find(|(special, _)| *special == sign) {
        return Ok((*name).into());
    }
    if !odd.is_empty()
        || digits.len() != usize::from(count)
        || ![POSITIVE, NEGATIVE].contains(&sign)
        || digits.clone().any(|digit| digit > 9999)
    {
        return Err(malformed(&Type::NUMERIC));
    }
    let mut text = String::from(if sign == NEGATIVE { "-0" } else { "0" });
    text.extend(digits.map(|digit| format!("{digit:04}")));
    let mut scale = (i64::from(count) - 1 - i64::from(i16::from_be_bytes(*weight))) * PLACES;
    let shown = i64::from(shown);
    if count == 0 {
        scale = shown;
    }
    if shown - scale > DECIMAL_DIGITS as i64 {
        return Err(too_long());
    }
    while scale < shown {
        text.push('0');
        scale += 1;
    }
    while scale > shown && text.len() > 2 && text.ends_with('0') {
        text.pop();
        scale -= 1;
    }
    Ok(format!("{text}e{}", -scale))
}

pub fn write(text: &str, out: &mut BytesMut) -> Result<()> {
    if let Some(special) = parse_nonfinite(text) {
        let place = if special.is_nan() { 0 } else { 1 + usize::from(special < 0.0) };
        // PostgreSQL's own bytes show 32 places for an infinity.
        let words = [0, 0, SPECIAL[place].0, if special.is_nan() { 0 } else { 32 }];
        words.into_iter().for_each(|word| out.put_u16(word));
        return Ok(());
    }
    let decimal = Decimal::parse(text).ok_or_else(|| invalid("the value is not a decimal"))?;
    let (significant, before_point) = decimal.significant();
    let weight = if significant.is_empty() { 0 } else { (before_point - 1).div_euclid(PLACES) };
    let mut places = vec![0; (-before_point).rem_euclid(PLACES) as usize];
    places.extend(significant.bytes().map(|digit| u16::from(digit - b'0')));
    let digits = places.chunks(PLACES as usize);
    out.put_i16(digits.len().try_into().map_err(|_| too_long())?);
    out.put_i16(weight.try_into().map_err(|_| too_long())?);
    out.put_u16(if decimal.negative { NEGATIVE } else { POSITIVE });
    out.put_i16(decimal.scale.max(0).try_into().map_err(|_| too_long())?);
    for digit in digits {
        out.put_u16(digit.iter().zip([1000, 100, 10, 1]).map(|(place, worth)| place * worth).sum());
    }
    Ok(())
}

fn too_long() -> Error {
    invalid(format!("a decimal holds at most {DECIMAL_DIGITS} digits"))
}
