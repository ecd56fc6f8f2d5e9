//! The card of a gang's parts.

use maud::{Markup, html};

use super::frame::Frame;
use super::words::count;
use crate::scheduling::PartView;

/// Nothing for a gang without parts.
pub fn card(frame: &Frame, parts: &[PartView]) -> Markup {
    let shown = &parts[..parts.len().min(frame.rows())];
    let or_dash = |text: String| if text.is_empty() { "–".to_owned() } else { text };
    html! {
        @if !parts.is_empty() {
            section.card #parts {
                header { h2 { "Parts" } span.faint { (count(parts.len())) } }
                div.scroll { table {
                    thead { tr {
                        th { "Part" } th { "Replica" } th { "Bound" } th { "Waiting" } th { "Topology" } th { "Domains" }
                    } }
                    tbody { @for part in shown { tr {
                        th scope="row" { (part.name) }
                        td { (or_dash(part.replica.clone())) }
                        td { (count(part.bound)) @if part.min_member > 0 { ", needs " (count(part.min_member)) } }
                        td { (count(part.waiting)) }
                        td { (or_dash(part.rules.join(", "))) }
                        td.faint { (or_dash(crate::human::some_of(&part.domains))) }
                    } } }
                } }
                (frame.more("parts", shown.len(), parts.len()))
            }
        }
    }
}
