//! A file's bytes as text.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, bail, ensure};

/// What messages call the file.
pub fn name_of(path: &Path) -> String {
    if path == Path::new("-") { "stdin".to_owned() } else { path.display().to_string() }
}

/// A file's text, with no byte order mark and with `\n` at the end of each line.
pub fn text(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    let read = match path.to_str() {
        Some("-") => std::io::stdin().read_to_end(&mut bytes),
        _ => std::fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)),
    };
    read.map_err(Into::into).and_then(|_| decode(&bytes)).with_context(|| format!("cannot read {}", name_of(path)))
}

fn decode(bytes: &[u8]) -> anyhow::Result<String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, ..] => bail!("it is UTF-32 or not text; save it as UTF-8"),
        [0x1f, 0x8b, ..] => bail!("it is compressed; run gunzip on it first"),
        [0xff, 0xfe, ..] | [_, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, ..] => utf16(u16::from_be_bytes),
        // Whatever decides a pod's place is ASCII, so a code page can only spoil comments and descriptions.
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    ensure!(!text.contains('\0'), "it is not text, or mixes encodings; save it as UTF-8");
    // Files that were joined have a mark each.
    Ok(text.replace('\u{feff}', "").replace("\r\n", "\n").replace('\r', "\n").trim_end_matches('\u{1a}').to_owned())
}
