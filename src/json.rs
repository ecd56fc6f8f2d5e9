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
