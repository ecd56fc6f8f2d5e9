//! Lengths of time, in a style for each place that shows them. `api::duration` reads the ones that users write.

use chrono::TimeDelta;

/// For the command line, as kubectl shows an age: `90s`, `3m20s`, `12m`. It has two units while the larger is small.
pub fn compact(length: TimeDelta) -> String {
    let seconds = length.num_seconds().max(0);
    let pair = |(large, name): (i64, &str), (small, other): (i64, &str)| match seconds % large / small {
        rest if rest > 0 && seconds / large < 10 => format!("{}{name}{rest}{other}", seconds / large),
        _ => format!("{}{name}", seconds / large),
    };
    match seconds {
        ..120 => format!("{seconds}s"),
        120..3600 => pair((60, "m"), (1, "s")),
        3600..172_800 => pair((3600, "h"), (60, "m")),
        _ => pair((86_400, "d"), (3600, "h")),
    }
}

/// For the dashboard, in the two largest units: `45s`, `3m 20s`, `2h 5m`, `3d`.
pub fn spaced(length: TimeDelta) -> String {
    const UNITS: [(i64, &str); 4] = [(86_400, "d"), (3600, "h"), (60, "m"), (1, "s")];
    let seconds = length.num_seconds().max(0);
    let first = UNITS.iter().position(|(size, _)| seconds >= *size).unwrap_or(3);
    let (size, unit) = UNITS[first];
    match UNITS.get(first + 1).map(|(next, unit)| (seconds % size / next, unit)) {
        Some((rest @ 1.., minor)) => format!("{}{unit} {rest}{minor}", seconds / size),
        _ => format!("{}{unit}", seconds / size),
    }
}

/// For figures that are compared, in one unit: `45 s`, `3.3 min`, `2.1 h`.
pub fn decimal(seconds: f64) -> String {
    match seconds {
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.1} min", seconds / 60.0),
        ..3_600_000.0 => format!("{:.1} h", seconds / 3600.0),
        _ => format!("{:.1} days", seconds / 86_400.0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_style_rounds_in_its_own_way() {
        let lengths = [-5, 45, 60, 200, 7500, 259_200].map(TimeDelta::seconds);
        assert_eq!(lengths.map(compact), ["0s", "45s", "60s", "3m20s", "2h5m", "3d"]);
        assert_eq!(lengths.map(spaced), ["0s", "45s", "1m", "3m 20s", "2h 5m", "3d"]);
        assert_eq!([45.0, 200.0, 7500.0, 4_320_000.0].map(decimal), ["45 s", "3.3 min", "2.1 h", "50.0 days"]);
    }
}
