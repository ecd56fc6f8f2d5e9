//! Kubernetes quantities as exact integers.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const NANO: u128 = 1_000_000_000;

/// A non-negative amount in billionths, the finest step that Kubernetes keeps.
///
/// It saturates at 10^21 whole units, far above what any node can report, so a huge request stays one that never fits.
/// That leaves the core room to add up millions of them and scale the sum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(u128);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuantityError {
    #[error("{0:?} is not a quantity such as 2, 500m or 1.5Gi")]
    Malformed(String),
    #[error("{0:?} is negative")]
    Negative(String),
}

impl Quantity {
    const MAX: u128 = 10u128.pow(30);

    /// The most that Kubernetes can count.
    pub(crate) const LARGEST: Self = Self(i64::MAX as u128 * NANO);

    /// Thousandths, rounded up: how kube-scheduler counts CPU.
    pub fn millis(self) -> i128 {
        self.0.div_ceil(NANO / 1000) as i128
    }

    /// Whole units, rounded up: how kube-scheduler counts everything else.
    pub fn units(self) -> i128 {
        self.0.div_ceil(NANO) as i128
    }

    pub fn times(self, count: u32) -> Self {
        Self(self.0.saturating_mul(count.into()).min(Self::MAX))
    }
}

impl std::ops::Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self((self.0 + other.0).min(Self::MAX))
    }
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        let malformed = || QuantityError::Malformed(text.to_owned());
        let trimmed = text.trim();
        let unsigned = trimmed.strip_prefix(['+', '-']).unwrap_or(trimmed);
        let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.contains('.') || whole.len() + fraction.len() == 0 {
            return Err(malformed());
        }
        let (binary, decimal) = scale(suffix).ok_or_else(malformed)?;
        let digits = whole.bytes().chain(fraction.bytes()).map(|digit| digit - b'0').collect();
        let nanos = evaluate(digits, binary, decimal + 9 - fraction.len() as i64);
        if trimmed.starts_with('-') && nanos > 0 {
            return Err(QuantityError::Negative(text.to_owned()));
        }
        Ok(Self(nanos))
    }
}

/// The powers of 1024 and of 10 that a suffix stands for.
fn scale(suffix: &str) -> Option<(u32, i64)> {
    if let Some(index) = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].iter().position(|known| *known == suffix) {
        return Some((index as u32 + 1, 0));
    }
    if let Some(index) = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].iter().position(|known| *known == suffix) {
        return Some((0, index as i64 * 3 - 9));
    }
    Some((0, suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into()))
}

/// `digits * 1024^binary * 10^decimal`, rounded up. It works on decimal digits, so any length is exact.
fn evaluate(mut digits: Vec<u8>, binary: u32, decimal: i64) -> u128 {
    if binary > 0 {
        let mut carry = 0u128;
        for digit in digits.iter_mut().rev() {
            carry += u128::from(*digit) << (10 * binary);
            *digit = (carry % 10) as u8;
            carry /= 10;
        }
        digits.splice(..0, carry.to_string().bytes().map(|digit| digit - b'0'));
    }
    let kept = (digits.len() as i64 + decimal.min(0)).max(0) as usize;
    let (whole, dropped) = digits.split_at(kept);
    let value = whole.iter().fold(0, |value: u128, digit| (value * 10 + u128::from(*digit)).min(Quantity::MAX));
    let value = value.saturating_mul(10u128.pow(decimal.clamp(0, 37) as u32));
    value.saturating_add(dropped.iter().any(|digit| *digit != 0).into()).min(Quantity::MAX)
}

/// A spelling that parses back to the same value.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = [(NANO << 40, "Ti"), (NANO << 30, "Gi"), (NANO << 20, "Mi"), (NANO, ""), (NANO / 1000, "m")];
        match steps.into_iter().find(|(step, _)| self.0 >= *step && self.0.is_multiple_of(*step)) {
            Some((step, suffix)) => write!(f, "{}{suffix}", self.0 / step),
            None if self.0 == 0 => write!(f, "0"),
            None => write!(f, "{}n", self.0),
        }
    }
}

/// A quantity in a custom resource, as written: `1`, `0.5` or `"500m"`.
///
/// The schema takes any value, so that a bad one is reported on its own object by [`WrittenQuantity::parse`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct WrittenQuantity(pub serde_json::Value);

impl WrittenQuantity {
    pub(crate) fn parse(&self) -> Result<Quantity, QuantityError> {
        match &self.0 {
            serde_json::Value::String(text) => text.parse(),
            other => other.to_string().parse(),
        }
    }
}

impl schemars::JsonSchema for WrittenQuantity {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "x-kubernetes-preserve-unknown-fields": true })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_exact() {
        let cases: [(&str, u128); 19] = [
            ("1", NANO),
            ("+1", NANO),
            ("-0", 0),
            ("0.5", NANO / 2),
            (".5", NANO / 2),
            ("5.", 5 * NANO),
            ("500m", NANO / 2),
            ("3u", 3000),
            ("1e3", 1000 * NANO),
            ("1E+3", 1000 * NANO),
            ("12e-3", 12_000_000),
            ("1k", 1000 * NANO),
            ("1E", 10u128.pow(27)),
            ("50E", 50 * 10u128.pow(27)),
            ("1.5Gi", (3 * NANO) << 29),
            ("1Ei", NANO << 60),
            ("0.1n", 1),
            ("1e-2000000000", 1),
            ("1.0000000000000000000000000000000000000000000000001Ki", (NANO << 10) + 1),
        ];
        for (text, nanos) in cases {
            let parsed: Quantity = text.parse().unwrap();
            assert_eq!(parsed, Quantity(nanos), "{text}");
            assert_eq!(parsed.to_string().parse(), Ok(parsed), "{text}");
        }
    }

    #[test]
    fn huge_values_saturate() {
        for text in ["1e2000000000", "99999999999999999999999999999999999999999999999Ei"] {
            let huge: Quantity = text.parse().unwrap();
            assert_eq!((huge + huge).times(u32::MAX), huge);
            assert!(huge.units() > i64::MAX.into());
        }
    }

    #[test]
    fn bad_values_are_errors_and_never_zero() {
        for text in ["", "two", "1 Gi", "1gi", "1K", "1.2.3", ".", "Gi", "1e", "1e1.5", "--1", "1Gib", "١"] {
            assert_eq!(text.parse::<Quantity>(), Err(QuantityError::Malformed(text.into())));
        }
        assert_eq!("-1".parse::<Quantity>(), Err(QuantityError::Negative("-1".into())));
    }

    #[test]
    fn counting_rounds_up() {
        let tiny: Quantity = "1100u".parse().unwrap();
        assert_eq!((tiny.millis(), tiny.units()), (2, 1));
    }
}
