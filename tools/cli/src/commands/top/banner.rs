//! The diagnosis at the top of `top`'s screen.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Style;
use ratatui::text::Line;
use ratatui::widgets::Paragraph;
use ringtap_analysis::diagnosis::Diagnosis;
use ringtap_model::text::printable;

use crate::output::wrap;

const MOST_LINES: usize = 3;

pub struct Banner {
    text: String,
    is_fault: bool,
}

impl Banner {
    /// Chooses the newest running job that has a fault, or else the newest job that is running, or else the
    /// newest. A lone process that has no fault is not worth a line.
    pub fn choose(diagnoses: &[Diagnosis]) -> Option<Self> {
        let is_running = |it: &Diagnosis| {
            it.processes.iter().any(|process| matches!(process.state, "running" | "stopped"))
        };
        let chosen = diagnoses
            .iter()
            .max_by_key(|it| (is_running(it), is_running(it) && it.verdict.is_fault()))?;
        let is_fault = chosen.verdict.is_fault() || chosen.stalled_ns.is_some();
        let text = match is_fault {
            true => format!("{} {}", chosen.conclusion, chosen.explanation),
            false => chosen.conclusion.clone(),
        };
        let has_ranks = chosen.processes.iter().any(|process| process.rank.is_some());
        (is_fault || has_ranks).then(|| Self { text: printable(&text).into(), is_fault })
    }

    /// Draws it at the top of `area`, and returns the rest.
    pub fn draw(&self, frame: &mut Frame, area: Rect, alarm: Style) -> Rect {
        let mut lines = wrap(&self.text, area.width.into());
        lines.truncate(MOST_LINES.min(usize::from(area.height) / 4));
        let [banner, rest] = Layout::vertical([Length(lines.len() as u16), Fill(1)]).areas(area);
        let style = if self.is_fault { alarm } else { Style::new() };
        let lines = Vec::from_iter(lines.into_iter().map(Line::raw));
        frame.render_widget(Paragraph::new(lines).style(style), banner);
        rest
    }
}
