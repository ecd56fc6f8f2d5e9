//! CSV in which what users wrote stays text: a spreadsheet must never take a name for a formula.

use csv::{QuoteStyle, WriterBuilder};

/// What begins a formula. Some spreadsheets take the full-width forms too.
const FORMULA: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

pub enum Cell {
    Text(String),
    /// Absent for an empty cell.
    Number(Option<f64>),
}

pub struct Sheet {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Cell>>,
}

/// All text is quoted, so a reader that also splits at tabs or semicolons keeps a cell whole.
pub fn render(sheet: Sheet) -> anyhow::Result<String> {
    let mut writer = WriterBuilder::new().quote_style(QuoteStyle::NonNumeric).from_writer(Vec::new());
    writer.write_record(sheet.columns.into_iter().map(as_text))?;
    for row in sheet.rows {
        writer.write_record(row.into_iter().map(|cell| match cell {
            Cell::Text(text) => as_text(text),
            Cell::Number(number) => number.map(|it| ((it * 1e6).round() / 1e6).to_string()).unwrap_or_default(),
        }))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// An apostrophe goes before what could be a number, or a formula once a spreadsheet has trimmed it.
fn as_text(text: String) -> String {
    let is_blank = |c: char| c.is_whitespace() || c.is_control() || matches!(c, '\u{200b}'..='\u{200f}' | '\u{feff}');
    let is_risky = text.starts_with(['\t', '\r', '\n']) || text.trim_start_matches(is_blank).starts_with(FORMULA);
    let is_number = text.parse::<f64>().is_ok_and(|_| text.contains(|c: char| c.is_ascii_digit()));
    if is_risky || is_number { format!("'{text}") } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_text_that_could_be_a_formula_or_a_number_is_marked() {
        for text in ["007", "12e3", "108000000000000000001"] {
            assert_eq!(as_text(text.to_owned()), format!("'{text}"));
        }
        for text in ["=1+1", "+1", "-1", "@SUM(A1)", "  =1", "\t=1", "\r\n@a", "\tb", "\u{a0}\u{feff}-2", "＝1"] {
            assert_eq!(as_text(text.to_owned()), format!("'{text}"));
        }
        for text in ["", "ada", "a=b", "ada@example.com", " 1"] {
            assert_eq!(as_text(text.to_owned()), text);
        }
    }

    #[test]
    fn numbers_stay_numbers_and_headings_are_text_too() {
        let row = vec![Cell::Number(Some(-5.0)), Cell::Text("a;=\"b\"".into())];
        let sheet = Sheet { columns: vec!["priority".into(), "=x".into()], rows: vec![row] };
        assert_eq!(render(sheet).unwrap(), "\"priority\",\"'=x\"\n-5,\"a;=\"\"b\"\"\"\n");
    }
}
