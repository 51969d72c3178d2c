//! Prints floats as PostgreSQL does.
//!
//! PostgreSQL prints the fewest digits that are strictly nearer to the value than to any other
//! float, and of such strings the nearest. Rust also accepts digits that lie exactly halfway
//! between two floats, and breaks ties upwards. So Rust's text differs for a few values, such as
//! 1e23 and the real 175.265625.

use std::{fmt::LowerExp, str::FromStr};

/// The text of a `double precision`.
pub fn format_double(value: f64) -> String {
    format(value, 15)
}

/// The text of a `real`.
pub fn format_real(value: f32) -> String {
    format(value, 6)
}

/// The form in which a `real` is stored.
pub fn real_to_stored(value: f32) -> f64 {
    format_real(value).parse().unwrap_or(value.into())
}

/// The `real` that a stored form stands for. A cast would round twice.
pub fn real_from_stored(value: f64) -> f32 {
    format!("{value:e}").parse().unwrap_or(value as f32)
}

/// The digits of a number in scientific notation, and its exponent.
fn parts(scientific: &str) -> (String, i32) {
    let (digits, exponent) = scientific.split_once('e').unwrap_or((scientific, "0"));
    (digits.replace(['.', '-'], ""), exponent.parse().unwrap_or(0))
}

/// Prints `value`. `safe` is the number of decimal digits that always survive a round trip through
/// `F`.
fn format<F: Copy + LowerExp + FromStr + Into<f64>>(value: F, safe: i32) -> String {
    let wide: f64 = value.into();
    let sign = if wide.is_sign_negative() { "-" } else { "" };
    if !wide.is_finite() {
        return if wide.is_nan() { "NaN".into() } else { format!("{sign}Infinity") };
    }
    let (mut digits, mut exponent) = parts(&format!("{value:e}"));
    if digits.len() as i32 > safe || exponent >= safe {
        let is_inside = |(digits, exponent): &(String, i32)| {
            let scaled = digits.parse::<u128>().unwrap_or(1) * 10_u128.pow(20);
            [scaled - 1, scaled + 1].iter().all(|beside| {
                let text = format!("{beside}e{}", exponent - digits.len() as i32 - 19);
                text.parse::<F>().is_ok_and(|read| read.into() == wide.abs())
            })
        };
        let shortest = (digits.clone(), exponent);
        let mut nearest = (digits.len() - 1..17).map(|after| parts(&format!("{value:.after$e}")));
        let mut candidates = nearest.next().into_iter().chain([shortest.clone()]).chain(nearest);
        (digits, exponent) = candidates.find(is_inside).unwrap_or(shortest);
    }
    let whole = exponent.unsigned_abs() as usize + 1;
    match exponent {
        -4..0 => format!("{sign}0.{}{digits}", "0".repeat(whole - 2)),
        0.. if exponent < safe && digits.len() <= whole => format!("{sign}{digits:0<whole$}"),
        0.. if exponent < safe => format!("{sign}{}.{}", &digits[..whole], &digits[whole..]),
        _ if digits.len() == 1 => format!("{sign}{digits}e{exponent:+03}"),
        _ => format!("{sign}{}.{}e{exponent:+03}", &digits[..1], &digits[1..]),
    }
}
