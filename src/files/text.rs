//! A file's bytes as text.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::api::limits::FILE;

/// What messages call the file.
pub fn name_of(path: &Path) -> String {
    if path == Path::new("-") { "stdin".to_owned() } else { path.display().to_string() }
}

/// A file's text, with no byte order mark and with `\n` at the end of each line. `-` is standard input.
pub fn text(path: &Path) -> anyhow::Result<String> {
    let read = || if path == Path::new("-") { decode(std::io::stdin()) } else { decode(File::open(path)?) };
    read().with_context(|| format!("cannot read {}", name_of(path)))
}

/// Reads UTF-8, or UTF-16 if a byte order mark says so. A byte that is not UTF-8 becomes U+FFFD: whatever decides a
/// pod's place is ASCII, so that can spoil only comments and descriptions.
fn decode(source: impl Read) -> anyhow::Result<String> {
    let mut text = String::new();
    let mut source = source.take(((FILE.most as u64) << 20) + 1);
    DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding_rs::UTF_8))
        .bom_override(true)
        .build(&mut source)
        .read_to_string(&mut text)?;
    ensure!(source.limit() > 0, "it is larger than the limit of {} MiB", FILE.most);
    ensure!(
        !text.contains('\0'),
        "it has NUL bytes, so it is compressed, binary, UTF-32, or UTF-16 with no byte order mark; save it as plain UTF-8"
    );
    // Files that were joined with `cat` have a byte order mark each, and `copy` on Windows ends them with Ctrl-Z.
    Ok(text.replace('\u{feff}', "").replace("\r\n", "\n").replace('\r', "\n").trim_end_matches('\u{1a}').to_owned())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    const CLEAN: &str = "# café\nkind: A\n";

    fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(unit).collect()
    }

    #[test]
    fn a_byte_order_mark_is_followed_and_line_endings_are_evened_out() {
        let windows = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
        let forms = [
            CLEAN.into(),
            CLEAN.replace('\n', "\r").into(),
            CLEAN.replace("kind", "\u{feff}kind").into(),
            format!("{CLEAN}\u{1a}").into(),
            windows.clone().into(),
            utf16(&windows, u16::to_le_bytes),
            utf16(&windows, u16::to_be_bytes),
        ];
        for bytes in forms {
            assert_eq!(decode(&bytes[..]).unwrap(), CLEAN, "{bytes:?}");
        }
    }

    #[test]
    fn a_stray_latin_1_byte_spoils_only_itself() {
        for bytes in [&b"# caf\xe9\nkind: A\n"[..], b"\xef\xbb\xbf# caf\xe9\nkind: A\n"] {
            assert_eq!(decode(bytes).unwrap(), "# caf\u{fffd}\nkind: A\n");
        }
    }

    #[test]
    fn what_is_not_text_in_a_known_encoding_is_refused_with_the_cause() {
        let utf32 = format!("\u{feff}{CLEAN}").chars().flat_map(|c| u32::from(c).to_le_bytes()).collect();
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
        gzip.write_all(CLEAN.as_bytes()).unwrap();
        for (bytes, cause) in [
            (utf16(CLEAN, u16::to_le_bytes), "UTF-16 with no byte order mark"),
            (utf16(CLEAN, u16::to_be_bytes), "UTF-16 with no byte order mark"),
            (utf32, "UTF-32"),
            (gzip.finish().unwrap(), "compressed"),
        ] {
            let error = decode(&bytes[..]).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
