//! Decimals, in each of Debezium's modes.

use base64::{Engine, prelude::BASE64_STANDARD};
use bigdecimal::BigDecimal;
use serde_json::{Value as Json, json};
use sillage_proto::v1::DecimalMode;

use crate::schema;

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
                // As Debezium does. So equal keys, such as 1.1 and 1.10, have the same bytes.
                let is_trimmed = self.scale.is_none() && text.contains('.');
                let text = if is_trimmed { text.trim_end_matches('0') } else { text };
                let own = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
                let value = unscaled(
                    text,
                    self.scale.map_or(Some(0), |all| (all as usize).checked_sub(own))?,
                )?;
                if self.scale.is_some() {
                    Json::String(value)
                } else {
                    json!({"scale": own, "value": value})
                }
            }
        })
    }
}

/// Base64 of the digits of `text` and so many zeros, as a big-endian integer in the fewest bytes.
fn unscaled(text: &str, zeros: usize) -> Option<String> {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let digits =
        unsigned.bytes().filter(|digit| *digit != b'.').chain(std::iter::repeat_n(b'0', zeros));
    if !digits.clone().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let sign = if unsigned.len() < text.len() { -1 } else { 1 };
    if unsigned.len() + zeros > i128::MAX.ilog10() as usize {
        let whole = BigDecimal::parse_bytes(&Vec::from_iter(digits), 10)? * BigDecimal::from(sign);
        return Some(BASE64_STANDARD.encode(whole.into_bigint_and_scale().0.to_signed_bytes_be()));
    }
    let number = sign * digits.fold(0_i128, |all, digit| 10 * all + i128::from(digit - b'0'));
    let spare = (number ^ (number >> 127)).leading_zeros() - 1;
    Some(BASE64_STANDARD.encode(&number.to_be_bytes()[spare as usize / 8..]))
}
