//! Counts, lists and durations as people read them.

pub mod duration;

/// A list of up to this many names is always shown whole.
const SHORT_LIST: usize = 5;

/// Such as "1 pod" or "2 pods".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A short list whole. Of a longer one, the first four names and how many more there are.
pub fn some_of(names: &[String]) -> String {
    abridged(names, 4)
}

/// Like [`some_of`], with `shown` names of a long list.
pub fn abridged(names: &[String], shown: usize) -> String {
    if names.len() <= shown.max(SHORT_LIST) {
        return names.join(", ");
    }
    format!("{} and {} more", names[..shown].join(", "), names.len() - shown)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_list_of_more_than_five_is_abridged() {
        let names = ["a", "b", "c", "d", "e", "f"].map(String::from);
        assert_eq!(some_of(&names[..5]), "a, b, c, d, e");
        assert_eq!(some_of(&names), "a, b, c, d and 2 more");
        assert_eq!(abridged(&names, 5), "a, b, c, d, e and 1 more");
    }
}
