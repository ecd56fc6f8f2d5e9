//! What Kubernetes accepts as a name, and as the key or the value of a label.

/// Whether this is a DNS label (RFC 1123).
pub fn is_dns_label(name: &str) -> bool {
    name.len() <= 63 && is_word(name)
}

/// Whether this is a DNS subdomain as Kubernetes has it, which is what most objects may be named.
pub fn is_object_name(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(is_word)
}

/// An empty value does not count.
pub fn is_label_value(value: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    let is_inner = |c: char| is_edge(c) || "-_.".contains(c);
    value.len() <= 63 && value.chars().all(is_inner) && value.starts_with(is_edge) && value.ends_with(is_edge)
}

pub fn is_label_key(key: &str) -> bool {
    match key.split_once('/') {
        Some((prefix, name)) => is_object_name(prefix) && is_label_value(name),
        None => is_label_value(key),
    }
}

fn is_word(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    !name.is_empty() && name.bytes().all(allowed) && !name.starts_with('-') && !name.ends_with('-')
}
