//! Charts with a labelled row for each rank or thread.

use plotters::prelude::{RGBAColor, RGBColor};
use plotters::style::text_anchor::HPos;
use ringtap_reader::Window;

use super::scale::Scale;
use super::{Canvas, DIGIT_WIDTH, Drawn, Frame, INK, MUTED, RED, WIDE, fitted, width_of};
use crate::html::Html;

const LONGEST_LABEL: u32 = 34;
const LINE_HEIGHT: i32 = 14;

#[derive(Default)]
pub struct Row {
    pub label: String,
    /// Whether its label is red, and is kept where there is no room for every label.
    pub stands_out: bool,
    /// Whether some space sets it apart from the next row.
    pub ends_group: bool,
    /// Later bars cover earlier ones.
    pub bars: Vec<Bar>,
}

pub struct Bar {
    pub span: Window,
    pub color: RGBAColor,
    /// It is drawn at least this many pixels wide.
    pub least_width: i32,
    /// It is drawn in the bar if there is room, and the bar is then set apart from the next.
    pub label: Option<(String, RGBColor)>,
}

pub fn draw(frame: Frame, rows: &[Row], row_height: u32) -> Html {
    let labels = Vec::from_iter(rows.iter().map(|row| fitted(&row.label, LONGEST_LABEL)));
    let characters = labels.iter().map(|label| width_of(label)).max().unwrap_or(0);
    let size = (WIDE, row_height * rows.len() as u32 + 1);
    frame.draw(size, characters, Scale::of_rows(rows.len()), |canvas| {
        for (place, row) in rows.iter().enumerate() {
            let space = if row.ends_group { 6 } else { 1 };
            let edges = (canvas.y(place as f64), canvas.y(place as f64 + 1.0) - space);
            row.bars.iter().try_for_each(|bar| bar.draw(canvas, edges))?;
        }
        // Where rows are lower than a line of text, only some have a label.
        let is_low = row_height < LINE_HEIGHT as u32;
        let every = if is_low { (2 * LINE_HEIGHT as u32).div_ceil(row_height) as usize } else { 1 };
        let standing_out = (0..rows.len()).filter(|&place| rows[place].stands_out);
        let mut taken = Vec::new();
        for place in standing_out.chain((0..rows.len()).step_by(every)) {
            let y = canvas.y(place as f64 + 0.5);
            if taken.iter().all(|other: &i32| (y - other).abs() >= LINE_HEIGHT) {
                let color = match rows[place].stands_out {
                    true => RED,
                    false if is_low => MUTED,
                    false => INK,
                };
                canvas.text(&labels[place], (canvas.x(0) - 8, y), HPos::Right, color)?;
                taken.push(y);
            }
        }
        Ok(())
    })
}

impl Bar {
    fn draw(&self, canvas: &Canvas, edges: (i32, i32)) -> Drawn {
        let [left, right] =
            [self.span.since_unix_ns, self.span.until_unix_ns].map(|it| canvas.x(it));
        let right = right - i32::from(self.label.is_some());
        let right = right.max(left + self.least_width.max(1));
        canvas.rectangle((left, right), edges, self.color)?;
        let room = (right - left - 6).max(0) as u32 / DIGIT_WIDTH;
        match &self.label {
            Some((text, color))
                if room >= width_of(text).min(6) && edges.1 - edges.0 >= LINE_HEIGHT =>
            {
                canvas.text(
                    &fitted(text, room),
                    (left + 4, (edges.0 + edges.1) / 2),
                    HPos::Left,
                    *color,
                )
            }
            _ => Ok(()),
        }
    }
}
