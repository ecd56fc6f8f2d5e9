//! Naming the field at which a decoder failed. The decoders serve the watches too, and keep no path.

use serde_json::{Deserializer, Error, Value};

/// `json` is on one line. It is parsed again up to the fault, and so fails inside the same field.
pub fn describe(json: &str, error: &Error) -> String {
    let whole = error.to_string();
    let message = whole.rsplit_once(" at line ").map_or(&*whole, |(message, _)| message);
    let before = json.get(..error.column()).unwrap_or_default();
    let before = match before.strip_suffix(['"', '}', ']', '{', '[']) {
        Some(rest) => rest,
        None => before.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "+-.".contains(c)),
    };
    let cut = serde_path_to_error::deserialize::<_, Value>(&mut Deserializer::from_str(before)).err();
    let path = cut.map(|error| error.path().to_string()).unwrap_or_default();
    match path.trim_end_matches(['?', '.']) {
        "" => message.to_owned(),
        path => format!("{path}: {message}"),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_value_of_any_type_is_found() {
        for bad in [r#""text""#, "-1", "1.5", "true", "null", "[1]", "[]", r#"{"x":1}"#, "{}"] {
            let json = format!(r#"{{"a":[{{"b":1}},{{"b":2,"c":{bad},"d":3}}]}}"#);
            let error = serde_json::from_str::<BTreeMap<String, Vec<BTreeMap<String, u8>>>>(&json).unwrap_err();
            let said = describe(&json, &error);
            assert!(said.starts_with("a[1].c: invalid") && !said.contains("line"), "{bad}: {said}");
        }
    }
}
