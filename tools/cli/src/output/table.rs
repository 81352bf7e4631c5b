//! Aligned columns, as wide as their widest cell.

use ringtap_model::text::printable;
use rustix::termios::tcgetwinsize;
use unicode_width::UnicodeWidthStr;

const GAP: &str = "  ";

pub struct Column {
    title: &'static str,
    is_text: bool,
    is_optional: bool,
    is_hidden: bool,
}

impl Column {
    /// Returns a column that is aligned to the left.
    pub const fn text(title: &'static str) -> Self {
        Self { title, is_text: true, is_optional: false, is_hidden: false }
    }

    /// Returns a column that is aligned to the right.
    pub const fn number(title: &'static str) -> Self {
        Self { title, is_text: false, is_optional: false, is_hidden: false }
    }

    /// Marks the column as one to leave out if the table is wider than the terminal.
    pub const fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }

    /// Leaves the column out unless `is_shown`.
    pub const fn only_if(self, is_shown: bool) -> Self {
        Self { is_hidden: !is_shown, ..self }
    }
}

/// Returns the table's lines, with every cell escaped. Returns an empty string if it has no rows.
pub fn render<const N: usize>(
    columns: [Column; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let width = tcgetwinsize(std::io::stdout()).map_or(0, |size| size.ws_col);
    render_within(columns, rows, if width == 0 { usize::MAX } else { width.into() })
}

fn render_within<const N: usize>(
    columns: [Column; N],
    rows: impl IntoIterator<Item = [String; N]>,
    limit: usize,
) -> String {
    let mut lines = vec![columns.each_ref().map(|column| column.title.to_owned())];
    lines.extend(rows.into_iter().map(|row| row.map(|cell| printable(&cell).into_owned())));
    if lines.len() == 1 {
        return String::new();
    }
    let width_of = |index: usize| lines.iter().map(|line| line[index].width()).max().unwrap_or(0);
    let wanted = (0..N).filter(|&index| !columns[index].is_hidden);
    let mut shown: Vec<_> = wanted.map(|index| (index, width_of(index))).collect();
    while shown.iter().map(|(_, width)| width + GAP.len()).sum::<usize>() - GAP.len() > limit {
        match shown.iter().rposition(|&(index, _)| columns[index].is_optional) {
            Some(last) => shown.remove(last),
            None => break,
        };
    }
    let align = |line: &[String; N]| {
        let cells = shown.iter().map(|&(index, width)| {
            let cell = &line[index];
            let padding = " ".repeat(width - cell.width());
            if columns[index].is_text { format!("{cell}{padding}") } else { padding + cell }
        });
        cells.collect::<Vec<_>>().join(GAP).trim_end().to_owned() + "\n"
    };
    lines.iter().map(align).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_and_escaped_text_stays_aligned_and_optional_columns_make_way() {
        let table = |limit| {
            let columns = [Column::text("A"), Column::number("B").optional(), Column::number("C")];
            let rows = [["行列", "1", "22"], ["a\n", "333", "4"]];
            render_within(columns, rows.map(|row| row.map(String::from)), limit)
        };
        assert_eq!(table(13), "A       B   C\n行列    1  22\na\\n   333   4\n");
        assert_eq!(table(12), "A      C\n行列  22\na\\n    4\n");
    }
}
