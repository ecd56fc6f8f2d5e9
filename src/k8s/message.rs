//! Cutting messages short. They quote what users wrote, which can be longer than the API server will store.

/// The most bytes in an event's message, which is the limit of `events.k8s.io`.
pub const EVENT_LIMIT: usize = 1024;
/// The most bytes in a condition's message.
pub const CONDITION_LIMIT: usize = 4096;

const ELLIPSIS: &str = "...";

/// `message` in at most `limit` bytes. The middle goes, since the words after a quoted value say what is wrong with it.
pub fn cut(message: &str, limit: usize) -> String {
    if message.len() <= limit {
        return message.to_owned();
    }
    let tail = &message[message.ceil_char_boundary(message.len() - limit / 4)..];
    let head = &message[..message.floor_char_boundary(limit - tail.len() - ELLIPSIS.len())];
    [head, ELLIPSIS, tail].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_keeps_both_ends_and_whole_characters() {
        let short = cut(&format!("PriorityClass {} does not exist", "é".repeat(9000)), EVENT_LIMIT);
        assert!(short.len() <= EVENT_LIMIT && short.starts_with("PriorityClass é"), "{short}");
        assert!(short.contains("é...é") && short.ends_with("é does not exist"), "{short}");
        assert_eq!(cut(&short, EVENT_LIMIT), short);
    }
}
