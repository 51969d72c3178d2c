//! Exact decimals, as strings of digits. No conversion here goes through a float.

use crate::limits::DECIMAL_DIGITS;

/// A decimal number: `digits` times ten to the power of `-scale`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decimal {
    /// Whether the number is below zero.
    pub negative: bool,
    /// ASCII digits with no leading zero. Empty for zero.
    pub digits: String,
    /// How many places the point lies left of the last digit.
    pub scale: i64,
}

impl Decimal {
    /// Reads an optional sign, digits with an optional point, and an optional exponent.
    pub fn parse(text: &str) -> Option<Decimal> {
        let (number, exponent) = match text.split_once(['e', 'E']) {
            Some((number, exponent)) => (number, exponent.parse::<i32>().ok()?),
            None => (text, 0),
        };
        let unsigned = number.strip_prefix(['-', '+']).unwrap_or(number);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let written = || whole.chars().chain(fraction.chars());
        if written().next().is_none() || !written().all(|c| c.is_ascii_digit()) {
            return None;
        }
        let digits: String = written().skip_while(|&c| c == '0').collect();
        Some(Decimal {
            negative: number.starts_with('-') && !digits.is_empty(),
            digits,
            scale: fraction.len() as i64 - i64::from(exponent),
        })
    }

    /// A fast check that [`Decimal::fit`] would leave `text` unchanged. It is always false for a
    /// magnitude below 1, which is left to `fit`.
    pub(super) fn is_fitted(text: &str, precision: Option<u32>, scale: Option<u32>) -> bool {
        let [b'1'..=b'9', rest @ ..] = text.strip_prefix('-').unwrap_or(text).as_bytes() else {
            return false;
        };
        let whole = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let fraction = match &rest[whole..] {
            [] => 0,
            [b'.', digits @ ..] if !digits.is_empty() && digits.iter().all(u8::is_ascii_digit) => {
                digits.len()
            }
            _ => return false,
        };
        scale.is_none_or(|scale| scale as usize == fraction)
            && whole + fraction < precision.map_or(DECIMAL_DIGITS, |digits| digits as usize)
    }

    /// The digits without trailing zeros, and how many of them lie before the point.
    pub fn significant(&self) -> (&str, i64) {
        match self.digits.trim_end_matches('0') {
            "" => ("", 0),
            digits => (digits, self.digits.len() as i64 - self.scale),
        }
    }

    /// Prints the number with `scale` digits after the point, or with its own scale for `None`.
    /// Fails if that would lose a digit or exceed `precision`.
    pub(super) fn fit(&self, precision: Option<u32>, scale: Option<u32>) -> Result<String, String> {
        let (digits, before_point) = self.significant();
        let scale = scale.map_or(self.scale.max(0), i64::from);
        let precision = precision.map_or(DECIMAL_DIGITS as i64, i64::from);
        if digits.len() as i64 - before_point > scale {
            return Err(format!("it has more than {scale} digits after the point; round it first"));
        }
        if before_point.max(0) + scale > precision {
            return Err(format!("it needs more than {precision} digits"));
        }
        let mut text = String::with_capacity((before_point.max(1) + scale) as usize + 2);
        if self.negative {
            text.push('-');
        }
        for place in (before_point - 1).min(0)..before_point + scale {
            if place == before_point {
                text.push('.');
            }
            let digit = usize::try_from(place).ok().and_then(|place| digits.as_bytes().get(place));
            text.push(digit.map_or('0', |&digit| char::from(digit)));
        }
        Ok(text)
    }
}
