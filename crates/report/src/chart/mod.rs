//! Inline SVG, drawn with `plotters`. Every chart has time from left to right, and the same marks on it.
//!
//! `plotters` escapes markup in text, but not control characters, so other people's text goes through [`fitted`].

pub mod lines;
pub mod rows;
pub mod scale;

use std::ops::Range;

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use ringtap_reader::Window;

use self::scale::{Scale, TimeScale};
use crate::html::{Html, html, shortened};

pub const INK: RGBColor = RGBColor(0x1f, 0x29, 0x37);
pub const MUTED: RGBColor = RGBColor(0x5b, 0x65, 0x73);
pub const BLUE: RGBColor = RGBColor(0x1d, 0x5f, 0xb8);
pub const PALE_BLUE: RGBColor = RGBColor(0xbf, 0xd7, 0xf5);
pub const TEAL: RGBColor = RGBColor(0x2a, 0xa8, 0x9a);
pub const SILVER: RGBColor = RGBColor(0xb4, 0xbc, 0xc8);
pub const RED: RGBColor = RGBColor(0xc6, 0x28, 0x28);
pub const PALE_RED: RGBColor = RGBColor(0xfd, 0xe7, 0xe5);
pub const AMBER: RGBColor = RGBColor(0xe8, 0x9c, 0x0c);
pub const PURPLE: RGBColor = RGBColor(0x9c, 0x27, 0xb0);
pub const GAP: RGBColor = RGBColor(0xdd, 0xe0, 0xe5);
const RULE: RGBColor = RGBColor(0xec, 0xee, 0xf2);

/// The widths of a chart that fills the page, and of one of two side by side.
pub const WIDE: u32 = 1080;
pub const HALF: u32 = 532;
/// About how wide a character is. Charts use a monospaced font of 11 pixels.
const DIGIT_WIDTH: u32 = 7;
const TOP: u32 = 22;
const BOTTOM: u32 = 24;
const RIGHT: u32 = 12;

/// A time that the diagnosis is about. Its label has only ASCII, and none of other people's text.
pub struct Episode {
    pub span: Window,
    pub label: String,
}

/// What charts of one period have in common.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub period: Window,
    /// The most important is first.
    pub episodes: &'a [Episode],
    pub gaps: &'a [Window],
    pub loss: &'a [Window],
}

type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

struct Canvas<'a, 'b> {
    root: &'a DrawingArea<SVGBackend<'b>, Shift>,
    chart: ChartContext<'a, SVGBackend<'b>, Cartesian2d<TimeScale, Scale>>,
    period: Window,
}

impl Frame<'_> {
    /// `height` is that of the plot itself, and `characters` is the room for labels to its left.
    fn draw(
        &self,
        (width, height): (u32, u32),
        characters: u32,
        scale: Scale,
        fill: impl FnOnce(&mut Canvas) -> Drawn,
    ) -> Html {
        let left = characters.max(9) * DIGIT_WIDTH + 10;
        let mut svg = String::new();
        let draw = || {
            let root = SVGBackend::with_string(&mut svg, (width, TOP + height + BOTTOM))
                .into_drawing_area();
            let chart = ChartBuilder::on(&root)
                .margin_top(TOP)
                .margin_right(RIGHT)
                .x_label_area_size(BOTTOM)
                .y_label_area_size(left)
                .build_cartesian_2d(TimeScale::new(self.period, width - left - RIGHT), scale)?;
            let mut canvas = Canvas { root: &root, chart, period: self.period };
            self.draw_background(&mut canvas)?;
            fill(&mut canvas)?;
            self.draw_marks(&canvas)?;
            root.present()
        };
        match { draw }() {
            Ok(()) => Html::trusted(svg),
            Err(error) => html!("<p>This chart could not be drawn: {}</p>", error.to_string()),
        }
    }

    /// Returns the episodes that are in the period.
    pub fn shown_episodes(&self) -> impl Iterator<Item = &Episode> {
        self.episodes.iter().filter(|episode| episode.span.overlaps(self.period))
    }

    fn draw_background(&self, canvas: &mut Canvas) -> Drawn {
        let (top, bottom) = canvas.top_and_bottom();
        for &Episode { span, .. } in self.shown_episodes() {
            canvas.bar(span, (top, bottom), PALE_RED)?;
            // The line is behind the data, because a short episode is no wider than it.
            if self.period.contains(span.since_unix_ns) {
                let x = canvas.x(span.since_unix_ns);
                canvas.rectangle((x - 1, x), (top - 7, bottom), RED.to_rgba())?;
            }
        }
        for &gap in self.gaps {
            canvas.bar(gap, (top, bottom), GAP)?;
        }
        let mut mesh = canvas.chart.configure_mesh();
        mesh.disable_x_mesh().max_light_lines(0).x_labels(30).y_labels(10);
        mesh.bold_line_style(RULE)
            .axis_style(SILVER)
            .set_all_tick_mark_size(4)
            .label_style(font(MUTED))
            .draw()
    }

    fn draw_marks(&self, canvas: &Canvas) -> Drawn {
        let (top, bottom) = canvas.top_and_bottom();
        for &loss in self.loss {
            canvas.bar(loss, (bottom - 2, bottom + 3), AMBER)?;
        }
        let mut labels = Vec::<Range<i32>>::new();
        for Episode { span, label } in self.shown_episodes() {
            canvas.bar(*span, (top - 3, top), RED)?;
            let x = canvas.x(span.since_unix_ns);
            let width = (label.len() as u32 * DIGIT_WIDTH) as i32;
            let left = x.min(canvas.x(u64::MAX) - width);
            if labels.iter().all(|other| other.end < left || left + width < other.start) {
                canvas.text(label, (left, top - 14), HPos::Left, RED)?;
                labels.push(left..left + width);
            }
        }
        Ok(())
    }
}

impl Canvas<'_, '_> {
    fn x(&self, unix_ns: u64) -> i32 {
        self.chart.backend_coord(&(unix_ns, 0.0)).0
    }

    fn y(&self, value: f64) -> i32 {
        self.chart.backend_coord(&(self.period.since_unix_ns, value)).1
    }

    fn top_and_bottom(&self) -> (i32, i32) {
        let (_, rows) = self.chart.plotting_area().get_pixel_range();
        (rows.start, rows.end)
    }

    fn rectangle(
        &self,
        (left, right): (i32, i32),
        (top, bottom): (i32, i32),
        color: RGBAColor,
    ) -> Drawn {
        self.root.draw(&Rectangle::new([(left, top), (right, bottom)], color.filled()))
    }

    /// Fills the width of `span`, or a few pixels if it is too short to see.
    fn bar(&self, span: Window, rows: (i32, i32), color: RGBColor) -> Drawn {
        let left = self.x(span.since_unix_ns);
        self.rectangle((left, self.x(span.until_unix_ns).max(left + 4)), rows, color.to_rgba())
    }

    fn text(&self, text: &str, at: (i32, i32), anchor: HPos, color: RGBColor) -> Drawn {
        self.root.draw_text(text, &font(color).pos(Pos::new(anchor, VPos::Center)), at)
    }
}

fn font(color: RGBColor) -> TextStyle<'static> {
    // `plotters` divides a font's size by 1.24.
    ("monospace", 11.0 * 1.24).into_font().color(&color)
}

/// Returns how many characters' room `text` may need. Any script but Latin can be twice as wide.
fn width_of(text: &str) -> u32 {
    text.chars().map(|character| if character.is_ascii() || character == '…' { 1 } else { 2 }).sum()
}

/// Returns other people's text in a form that is safe to draw, and that fits the room of `characters`.
fn fitted(text: &str, characters: u32) -> String {
    let mut cuts = (1..=characters as usize).rev().map(|most| shortened(text, most));
    cuts.find(|cut| width_of(cut) <= characters).unwrap_or_default()
}
