//! The way to standard output and standard error. Text from files and objects passes here, and never as escapes.

use std::borrow::Cow;
use std::fmt::Write as _;
use std::io::Write as _;

use super::output::Rendered;
use crate::api::limits;

/// The most bytes in one line of an error. It may be several messages, each with its context.
const LONGEST_LINE: usize = 6 * limits::MESSAGE.most;

pub trait Printable {
    fn harmless(&self) -> Cow<'_, str>;
}

/// Control characters are spelled as JSON and YAML spell them, so output in those formats keeps its meaning.
impl Printable for str {
    fn harmless(&self) -> Cow<'_, str> {
        let drives = |c: char| c.is_control() && !matches!(c, '\n' | '\t');
        if !self.contains(drives) {
            return self.into();
        }
        let mut text = String::with_capacity(self.len());
        for c in self.chars() {
            if drives(c) {
                let _ = write!(text, "\\u{:04x}", u32::from(c));
            } else {
                text.push(c);
            }
        }
        text.into()
    }
}

impl Printable for String {
    fn harmless(&self) -> Cow<'_, str> {
        self.as_str().harmless()
    }
}

impl Printable for Rendered {
    fn harmless(&self) -> Cow<'_, str> {
        match self {
            Self::Data(text) => text.harmless(),
            Self::Page(page) => page.text().into(),
        }
    }
}

/// Writes a command's result. A reader that has had enough, such as `head`, is not an error.
pub fn print<T: Printable + ?Sized>(text: &T) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.harmless().as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Writes an error or a warning.
pub fn complain(message: &str) {
    for line in message.harmless().lines() {
        eprintln!("{}", limits::cut(line.to_owned(), LONGEST_LINE));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_keeps_its_meaning_and_loses_its_control_characters() {
        let value = serde_json::json!({"name": "a\u{1b}[2J\u{9b}\u{7f}\r\u{85}b", "lines": "a\n\u{9b}b\n"});
        for text in [value.to_string(), serde_saphyr::to_string(&value).unwrap()] {
            let shown = text.harmless();
            assert!(!shown.contains(|c: char| c.is_control() && c != '\n'), "{shown:?}");
            assert_eq!(serde_saphyr::from_str::<serde_json::Value>(&shown).unwrap(), value);
        }
    }
}
