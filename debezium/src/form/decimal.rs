//! Decimals, in each of Debezium's modes.

use base64::{Engine, prelude::BASE64_STANDARD};
use bigdecimal::BigDecimal;
use serde_json::{Value as Json, json};
use sillage_proto::v1::DecimalMode;

use crate::{put, put_text, schema};

#[derive(Clone, Copy, Debug)]
pub struct Decimal {
    pub mode: DecimalMode,
    pub precision: Option<u32>,
    /// `None` if each value has its own.
    pub scale: Option<u32>,
}

impl Decimal {
    pub fn schema(self) -> Json {
        match (self.mode, self.scale) {
            (DecimalMode::String, _) => schema::of_type("string", ""),
            (DecimalMode::Double, _) => schema::of_type("double", ""),
            (_, None) => {
                let fields = [
                    schema::plain("scale", "int32", false),
                    schema::plain("value", "bytes", false),
                ];
                json!({
                    "type": "struct", "fields": fields, "optional": true,
                    "name": "io.debezium.data.VariableScaleDecimal", "version": 1, "doc": "Variable scaled decimal",
                })
            }
            (_, Some(scale)) => {
                let mut parameters = json!({"scale": scale.to_string()});
                self.precision.iter().for_each(|all| {
                    parameters["connect.decimal.precision"] = all.to_string().into()
                });
                schema::with(
                    schema::of_type("bytes", "org.apache.kafka.connect.data.Decimal"),
                    "parameters",
                    parameters,
                )
            }
        }
    }

    pub fn read(self, text: &str) -> Option<Json> {
        Some(match (self.mode, text) {
            (DecimalMode::String, "NaN") => json!("NAN"),
            (DecimalMode::String, "Infinity") => json!("POSITIVE_INFINITY"),
            (DecimalMode::String, "-Infinity") => json!("NEGATIVE_INFINITY"),
            (DecimalMode::String, _) | (DecimalMode::Double, "NaN" | "Infinity" | "-Infinity") => {
                json!(text)
            }
            (DecimalMode::Double, _) => {
                json!(text.parse::<f64>().ok().filter(|own| own.is_finite())?)
            }
            _ => {
                let mut out = Vec::new();
                self.write_precise(text, &mut out).then(|| serde_json::from_slice(&out).ok())??
            }
        })
    }

    /// Appends the precise form, unless the mode is another or that cannot hold the value. Says whether it has.
    pub fn write_precise(self, text: &str, out: &mut Vec<u8>) -> bool {
        if matches!(self.mode, DecimalMode::String | DecimalMode::Double) {
            return false;
        }
        let (whole, fraction) =
            text.split_at(text.bytes().take_while(|sign| *sign != b'.').count());
        // As Debezium does. So equal keys, such as 1.1 and 1.10, have the same bytes.
        let fraction = fraction.get(1..).unwrap_or_default().trim_end_matches('0');
        let zeros = self.scale.map_or(Some(0), |all| (all as usize).checked_sub(fraction.len()));
        let Some(value) = zeros.and_then(|zeros| unscaled(whole, fraction, zeros)) else {
            return false;
        };
        if self.scale.is_none() {
            out.extend_from_slice(b"{\"scale\":");
            put(out, &fraction.len());
            out.extend_from_slice(b",\"value\":");
        }
        put_text(out, &value);
        out.extend(self.scale.is_none().then_some(b'}'));
        true
    }
}

/// Base64 of the digits of both parts and so many zeros, as a big-endian integer in the fewest bytes.
fn unscaled(whole: &str, fraction: &str, zeros: usize) -> Option<String> {
    let unsigned = whole.strip_prefix('-').unwrap_or(whole);
    let digits = unsigned.bytes().chain(fraction.bytes()).chain(std::iter::repeat_n(b'0', zeros));
    if whole.is_empty() || !digits.clone().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let sign = if unsigned.len() < whole.len() { -1 } else { 1 };
    if unsigned.len() + fraction.len() + zeros > i128::MAX.ilog10() as usize {
        let whole = BigDecimal::parse_bytes(&Vec::from_iter(digits), 10)? * BigDecimal::from(sign);
        return Some(BASE64_STANDARD.encode(whole.into_bigint_and_scale().0.to_signed_bytes_be()));
    }
    let number = sign * digits.fold(0_i128, |all, digit| 10 * all + i128::from(digit - b'0'));
    let spare = (number ^ (number >> 127)).leading_zeros() - 1;
    Some(BASE64_STANDARD.encode(&number.to_be_bytes()[spare as usize / 8..]))
}
