//! Lays the summary and the tables out in the room that there is.

use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span, Text};

use super::tables::{self, Table};
use super::watch::Watch;

const GAP: &str = "  ";
/// A longer name gives way before any other column does.
const NAME_WIDTH: usize = 16;
/// With fewer lines than this, they all go to the channels.
const FULL_HEIGHT: usize = 12;

/// Everything, for a pipe or a file.
pub(super) fn as_text(watch: &Watch) -> String {
    let lines = lay_out(watch, usize::MAX, usize::MAX, &mut 0).lines;
    lines
        .iter()
        .map(|line| line.to_string().trim_end().to_owned() + "\n")
        .collect()
}

/// `scroll` is the first channel to show, and is brought into range.
pub(super) fn lay_out(
    watch: &Watch,
    width: usize,
    height: usize,
    scroll: &mut usize,
) -> Text<'static> {
    let [headline, segments, credit] = tables::summary(watch);
    let mut lines = vec![match &watch.failure {
        None => Line::from(headline).bold(),
        Some(error) => {
            let (address, seconds) = (&watch.address, watch.latest.at.elapsed().as_secs());
            Line::from(format!("No answer for {seconds} s from {address}: {error}"))
                .red()
                .bold()
        }
    }];
    let channels = tables::channels(watch);
    if height >= FULL_HEIGHT {
        let links = tables::links(watch);
        // Three lines of summary, and a blank, a caption and the titles for each table.
        let room = height - 9;
        let link_room = (room / 3).max(room.saturating_sub(channels.rows.len()));
        lines.extend([segments.into(), credit.into(), Line::default()]);
        lines.extend(table(&links, width, link_room, &mut 0));
        lines.push(Line::default());
    }
    let room = height.saturating_sub(lines.len() + 2);
    lines.extend(table(&channels, width, room, scroll));
    if watch.failure.is_some() {
        lines[1..]
            .iter_mut()
            .for_each(|line| line.style = line.style.dim());
    }
    lines.into()
}

/// A caption, the titles, and at most `room` rows.
fn table(table: &Table, width: usize, room: usize, first: &mut usize) -> Vec<Line<'static>> {
    *first = (*first).min(table.rows.len().saturating_sub(room));
    let rows = &table.rows[*first..][..room.min(table.rows.len())];
    let mut caption = match table.rows.len() {
        all if all == rows.len() || rows.is_empty() => format!("{}: {all}", table.title),
        all => format!(
            "{}: {} to {} of {all}",
            table.title,
            *first + 1,
            *first + rows.len()
        ),
    };
    if table.omitted > 0.0 {
        caption += &format!(", and {} more that count only in the totals", table.omitted);
    }
    let mut lines = vec![Line::from(caption).bold()];
    if rows.is_empty() {
        return lines;
    }

    let widths = widths(table, width);
    let line = |cells: &mut dyn Iterator<Item = &str>| {
        let shown = cells
            .zip(table.columns)
            .zip(&widths)
            .filter(|(_, width)| **width > 0);
        let cells = shown.map(|((cell, column), width)| fit(cell, *width, column.is_text));
        Line::from(Vec::from_iter(cells).join(GAP))
    };
    lines.push(line(&mut table.columns.iter().map(|column| column.title)).reversed());
    lines.extend(rows.iter().map(|row| {
        let style = if row.is_troubled {
            Style::new().red()
        } else {
            Style::new()
        };
        line(&mut row.cells.iter().map(String::as_str)).style(style)
    }));
    lines
}

/// Each column's width, or 0 for one that is empty or does not fit. The first takes what is left.
fn widths(table: &Table, room: usize) -> Vec<usize> {
    let needed = |index: usize| {
        let cells = table.rows.iter().map(|row| width_of(&row.cells[index]));
        match cells.max().unwrap_or(0) {
            0 => 0,
            widest => widest.max(table.columns[index].title.len()),
        }
    };
    let mut widths = Vec::from_iter((0..table.columns.len()).map(needed));
    let name = widths[0];
    let others = |widths: &[usize]| -> usize {
        widths[1..]
            .iter()
            .filter(|width| **width > 0)
            .map(|width| width + GAP.len())
            .sum()
    };
    let mut expendable =
        Vec::from_iter((0..widths.len()).filter(|&index| table.columns[index].rank > 0));
    expendable.sort_by_key(|&index| table.columns[index].rank);
    while name.min(NAME_WIDTH) + others(&widths) > room
        && let Some(index) = expendable.pop()
    {
        widths[index] = 0;
    }
    widths[0] = name.min(room.saturating_sub(others(&widths)).max(NAME_WIDTH / 2));
    widths
}

fn width_of(text: &str) -> usize {
    Span::raw(text).width()
}

/// Text that is too long loses its middle, since names tend to differ at their ends.
fn fit(text: &str, width: usize, is_text: bool) -> String {
    let mut text = text.to_owned();
    if width_of(&text) > width {
        let cuts = || text.char_indices().map(|(at, _)| at);
        let heads = cuts().map(|at| &text[..at]);
        let head = heads
            .take_while(|head| width_of(head) <= (width - 1) / 2)
            .last();
        let tails = cuts().rev().map(|at| &text[at..]);
        let tail = tails.take_while(|tail| width_of(tail) <= width / 2).last();
        text = format!("{}…{}", head.unwrap_or(""), tail.unwrap_or(""));
    }
    let padding = " ".repeat(width.saturating_sub(width_of(&text)));
    if is_text {
        text + &padding
    } else {
        padding + &text
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;
    use crate::top::sample::Sample;
    use crate::top::sample::tests::page;

    /// Thirty channels with long names in wide letters. The last is stalled.
    fn watch() -> Watch {
        let labels =
            |n| format!(r#"link="1",channel="注文注文注文注文注文注文-{n:02}",direction="in""#);
        let mut series = r#"ringweir_link_up{link="1",peer="[::1]:7000"} 1"#.to_owned();
        for n in 0..30 {
            series += &format!("\nringweir_channel_credit_segments{{{}}} {n}", labels(n));
        }
        series += &format!(
            "\nringweir_channel_stalled{{{},cause=\"peer_silent\"}} 1",
            labels(29)
        );
        Watch::new(
            "here:1".into(),
            Sample::parse(&page(&series), Instant::now()).unwrap(),
        )
    }

    #[test]
    fn the_stalled_channel_and_its_cause_show_on_any_terminal_that_has_room_for_a_row() {
        let watch = watch();
        for width in [0, 1, 10, 24, 40, 80, 200] {
            for height in [0, 1, 3, 4, 11, 12, 24, 60] {
                let screen = lay_out(&watch, width, height, &mut 0);
                if width < 24 || height < 4 {
                    continue;
                }
                assert!(screen.height() <= height, "{screen}");
                let mut lines = screen
                    .lines
                    .iter()
                    .skip_while(|line| !line.to_string().starts_with("CHANNEL"));
                assert!(lines.clone().all(|line| line.width() <= width), "{screen}");
                assert!(
                    lines.nth(1).unwrap().to_string().contains("-29"),
                    "{screen}"
                );
                assert!(screen.to_string().contains("peer silent"), "{screen}");
            }
        }
    }

    #[test]
    fn scrolling_stops_at_the_last_channel() {
        let mut scroll = 1000;
        let screen = lay_out(&watch(), 80, 8, &mut scroll).to_string();
        assert_eq!(scroll, 25);
        assert!(screen.contains("Channels: 26 to 30 of 30"), "{screen}");
    }
}
