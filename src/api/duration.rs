//! Go durations, such as `90s`, `1m30s` and `1.5h`, and days, as in `2d12h`.

use std::time::Duration;

use chrono::TimeDelta;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DurationError {
    #[error("{0:?} is not a duration such as 90s, 1m30s or 1.5h")]
    Malformed(String),
    #[error("{0:?} is not above zero")]
    NotPositive(String),
    #[error("{0:?} is longer than 292 years")]
    TooLong(String),
}

/// Reads a duration above zero.
pub fn parse(text: &str) -> Result<Duration, DurationError> {
    let malformed = || DurationError::Malformed(text.to_owned());
    let in_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = match text.strip_prefix(['+', '-']).unwrap_or(text) {
        "" => return Err(malformed()),
        "0" => "",
        unsigned => unsigned,
    };
    let mut nanos = 0u128;
    while !rest.is_empty() {
        let (number, tail) = rest.split_at(rest.find(|c| !in_number(c)).unwrap_or(rest.len()));
        let (unit, tail) = tail.split_at(tail.find(in_number).unwrap_or(tail.len()));
        nanos = nanos.saturating_add(term(number, unit).ok_or_else(malformed)?);
        rest = tail;
    }
    if nanos == 0 || text.starts_with('-') {
        return Err(DurationError::NotPositive(text.to_owned()));
    }
    let nanos = i64::try_from(nanos).map_err(|_| DurationError::TooLong(text.to_owned()))?;
    Ok(Duration::from_nanos(nanos.unsigned_abs()))
}

/// The same, for adding to a time.
pub fn parse_delta(text: &str) -> Result<TimeDelta, DurationError> {
    Ok(TimeDelta::from_std(parse(text)?).expect("a Go duration is at most 292 years"))
}

fn term(number: &str, unit: &str) -> Option<u128> {
    let unit: u128 = match unit {
        "ns" => 1,
        "us" | "µs" | "μs" => 1_000,
        "ms" => 1_000_000,
        "s" => 1_000_000_000,
        "m" => 60_000_000_000,
        "h" => 3_600_000_000_000,
        "d" => 86_400_000_000_000,
        _ => return None,
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || whole.len() + fraction.len() == 0 {
        return None;
    }
    let digit = |byte: u8| u128::from(byte - b'0');
    let whole = whole.bytes().fold(0u128, |sum, byte| sum.saturating_mul(10).saturating_add(digit(byte)));
    let fraction = fraction.bytes().rev().fold(0, |sum, byte| (sum + digit(byte) * unit) / 10);
    Some(whole.saturating_mul(unit).saturating_add(fraction))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn go_spellings_are_read() {
        for (text, millis) in [("90s", 90_000), ("1m30s", 90_000), ("1.5h", 5_400_000), ("+.5s", 500), ("2000µs", 2)] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn a_day_is_24_hours() {
        assert_eq!([parse("2d12h"), parse("2.5d")], [parse("60h"), parse("60h")]);
    }

    #[test]
    fn errors_name_the_cause() {
        for text in ["", "soon", "5", "1w", "s", "1.2.3s", "1m 30s", "-"] {
            assert_eq!(parse(text), Err(DurationError::Malformed(text.into())));
        }
        for text in ["0", "0s", "-5s"] {
            assert_eq!(parse(text), Err(DurationError::NotPositive(text.into())));
        }
        let long = "9".repeat(60) + "h";
        assert_eq!(parse(&long), Err(DurationError::TooLong(long)));
    }
}
