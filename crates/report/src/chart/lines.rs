//! Charts of lines. Each column is a step, and a column with no figure is a break in the line.

use plotters::prelude::*;
use ringtap_reader::Window;

use super::scale::Scale;
use super::{BLUE, Canvas, Drawn, Frame, PALE_BLUE, PURPLE};
use crate::figures::grid::Grid;
use crate::html::Html;

const HEIGHT: u32 = 116;

/// One value for each column.
pub type Points = Vec<Option<f64>>;

pub struct Lines {
    pub columns: Grid,
    /// The last is drawn on top.
    pub lines: Vec<(Points, RGBColor)>,
    /// The lower and the upper edge of a band behind the lines.
    pub band: Option<[Points; 2]>,
    /// When there were readings that no axis has room for, which are NaN and the infinities.
    pub non_finite: Vec<Window>,
}

impl Lines {
    pub fn new(columns: Grid, lines: Vec<(Points, RGBColor)>) -> Self {
        Self { columns, lines, band: None, non_finite: Vec::new() }
    }

    /// Returns the lowest and the highest value, or `None` if there is none.
    pub fn extremes(&self) -> Option<(f64, f64)> {
        let all = self.lines.iter().map(|(points, _)| points).chain(self.band.iter().flatten());
        let values = all.flatten().flatten().copied();
        values.clone().reduce(f64::min).zip(values.reduce(f64::max))
    }

    pub fn draw(&self, frame: Frame, width: u32, scale: Scale) -> Html {
        frame.draw((width, HEIGHT), scale.longest_label(), scale, |canvas| self.fill(canvas))
    }

    fn fill(&self, canvas: &mut Canvas) -> Drawn {
        let (top, bottom) = canvas.top_and_bottom();
        for &span in &self.non_finite {
            canvas.bar(span, (top, bottom), RGBColor(0xf1, 0xdd, 0xf5))?;
            canvas.bar(span, (top, top + 6), PURPLE)?;
        }
        if let Some([lower, upper]) = &self.band {
            for (lower, upper) in
                self.steps(canvas, lower).into_iter().zip(self.steps(canvas, upper))
            {
                let outline = Vec::from_iter(upper.into_iter().chain(lower.into_iter().rev()));
                canvas.root.draw(&Polygon::new(outline.clone(), PALE_BLUE.filled()))?;
                // Without an edge, a dip in one narrow column would be too faint to see.
                canvas.root.draw(&PathElement::new(outline, BLUE.mix(0.35)))?;
            }
        }
        for (points, color) in &self.lines {
            for mut path in self.steps(canvas, points) {
                // A lone reading in a narrow column would be a speck.
                if let [(left, _), (right, _)] = &mut path[..] {
                    *right = (*right).max(*left + 5);
                }
                canvas.root.draw(&PathElement::new(path, color.stroke_width(2)))?;
            }
        }
        Ok(())
    }

    /// Returns the pixels of each unbroken part of a line.
    fn steps(&self, canvas: &Canvas, points: &Points) -> Vec<Vec<(i32, i32)>> {
        let mut paths = vec![Vec::new()];
        for (column, point) in points.iter().enumerate() {
            let span = self.columns.span(column);
            match (point, paths.last_mut()) {
                (&Some(value), Some(path)) => {
                    let [left, right] =
                        [span.since_unix_ns, span.until_unix_ns].map(|it| canvas.x(it));
                    path.extend([(left, canvas.y(value)), (right.max(left + 1), canvas.y(value))]);
                }
                _ => paths.push(Vec::new()),
            }
        }
        paths.retain(|path| !path.is_empty());
        paths
    }
}
