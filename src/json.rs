//! Reading and editing objects that are held as untyped JSON, where any field may be absent.

use serde_json::Value;

/// A string field. It is empty if the field is absent or of another type.
pub fn text(field: &Value) -> &str {
    field.as_str().unwrap_or_default()
}

/// A string field, unless it is absent or empty.
pub fn non_empty(field: &Value) -> Option<&str> {
    field.as_str().filter(|text| !text.is_empty())
}

/// The members of a list that may be absent.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Removes a field, if `object` is an object and has it.
pub fn remove(object: &mut Value, key: &str) {
    if let Some(fields) = object.as_object_mut() {
        fields.remove(key);
    }
}

/// Removes the object's own fields that are `null`.
pub fn remove_nulls(object: &mut Value) {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, field| !field.is_null());
    }
}

/// Reads JSON of any depth. A list or an object that lies more than `most` levels deep is read as `null`.
pub fn parse_to_depth(json: &str, most: usize) -> serde_json::Result<Value> {
    let (mut kept, mut from) = (String::new(), 0);
    let (mut depth, mut in_string, mut escaped) = (0usize, false, false);
    for (at, byte) in json.bytes().enumerate() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_string = !in_string,
            _ if in_string => {}
            b'[' | b'{' => {
                if depth == most {
                    kept.extend([&json[from..at], "null"]);
                    from = at;
                }
                depth += 1;
            }
            b']' | b'}' => {
                if depth == most + 1 {
                    from = at + 1;
                }
                depth = depth.saturating_sub(1);
            }
            _ => {}
        }
    }
    serde_json::from_str(if kept.is_empty() {
        json
    } else {
        kept.push_str(&json[from..]);
        &kept
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_is_too_deep_is_lost() {
        let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
        let text = format!(r#"{{"a": {deep}, "b": ["[[\\\"[[", {{"c": 1}}, 2]}}"#);
        assert_eq!(parse_to_depth(&text, 2).unwrap(), json!({"a": [null], "b": ["[[\\\"[[", null, 2]}));
        assert!(parse_to_depth("[[[1", 2).is_err());
    }
}
