use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;

/// A Kubernetes quantity in thousandths, rounded up as the API server rounds resources.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(u64);

impl Quantity {
    pub const ZERO: Self = Self(0);

    /// `None` for anything that is not a quantity, is negative, or is above 16 petabytes.
    pub fn from_json(value: &Value) -> Option<Self> {
        match value {
            Value::String(text) => Self::parse(text),
            Value::Number(number) => Self::parse(&number.to_string()),
            _ => None,
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let text = text.strip_prefix('+').unwrap_or(text);
        let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let (number, suffix) = text.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let mut digits =
            whole.chars().chain(fraction.chars()).map(|it| it.to_digit(10).map(u128::from));
        let first = digits.next()??;
        let digits =
            digits.try_fold(first, |sum, digit| sum.checked_mul(10)?.checked_add(digit?))?;

        let position = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix);
        let (binary, decimal) = if let Some(at) = position(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
            (10 * (at + 1), 0)
        } else if let Some(at) = position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
            (0, 3 * at as i64 - 9)
        } else {
            (0, suffix.strip_prefix(['e', 'E'])?.parse::<i16>().ok()?.into())
        };
        let exponent = decimal + 3 - fraction.len() as i64;
        let scale = 10u128.checked_pow(exponent.unsigned_abs().try_into().ok()?)?;
        let scaled = digits.checked_mul(1 << binary)?;
        let millis =
            if exponent < 0 { scaled.div_ceil(scale) } else { scaled.checked_mul(scale)? };
        millis.try_into().ok().map(Self)
    }

    pub fn saturating_add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    pub fn canonical(self) -> Value {
        format!("{}m", self.0).into()
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        Self::from_json(&value)
            .ok_or_else(|| D::Error::custom(format!("{value} is not a quantity")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_amount_are_equal() {
        let spellings: [(u64, &[&str]); 4] = [
            (1000, &["1", "1000m", "+1.0", "1e0", "0.001k", "1000000u"]),
            (500, &["0.5", ".5", "500m", "5E-1"]),
            (1, &["1n", "0.0001"]),
            (1_610_612_736_000, &["1.5Gi", "1536Mi", "1610612736"]),
        ];
        for (millis, texts) in spellings {
            for text in texts {
                assert_eq!(Quantity::parse(text), Some(Quantity(millis)), "{text}");
            }
        }
    }

    #[test]
    fn other_text_is_no_quantity() {
        for text in ["", ".", "m", "1.2.3", "-1", "1 Gi", "1gb", "1e", "1e999", "99Ei", "१"] {
            assert_eq!(Quantity::parse(text), None, "{text}");
        }
    }
}
