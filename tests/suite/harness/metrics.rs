//! One scrape of `/metrics`.

/// The text as served.
pub struct Metrics(pub String);

impl Metrics {
    /// The sum of the series with this name that have all these labels, or `None` if there is none.
    pub fn get(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let value = |line: &str| {
            let (series, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
            let has = |(key, value): &(&str, &str)| {
                ['{', ','].iter().any(|before| series.contains(&format!("{before}{key}=\"{value}\"")))
            };
            let same_name = series.is_empty() || series.starts_with('{');
            (same_name && labels.iter().all(has)).then(|| value.parse::<f64>().expect("a sample is a number"))
        };
        self.0.lines().filter_map(value).reduce(|sum, value| sum + value)
    }

    /// The same, with 0 for a series that is absent.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.get(name, labels).unwrap_or_default()
    }
}
