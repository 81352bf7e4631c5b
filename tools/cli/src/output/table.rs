//! Aligned columns, as wide as their widest cell. An unusually long cell does not widen its column.
//! It is printed whole, and pushes the rest of its own line to the right.

use std::iter::repeat_n;

use ringtap_model::text::printable;
use rustix::termios::tcgetwinsize;
use unicode_width::UnicodeWidthStr;

const GAP: &str = "  ";
/// A cell that is wider than this does not widen its column.
const MAX_WIDTH: usize = 100;
/// The same limit for a column in which most cells are that wide, such as one of long paths.
const MAX_WIDTH_AMONG_LONG_CELLS: usize = 250;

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
    let mut widths = [Widths::default(); N];
    // One buffer holds the whole table. Cells are escaped, so tabs and newlines can separate them.
    let mut table = String::new();
    let mut line_count = 0;
    let titles = columns.each_ref().map(|column| column.title.to_owned());
    for row in [titles].into_iter().chain(rows) {
        for index in (0..N).filter(|&index| !columns[index].is_hidden) {
            let cell = printable(&row[index]);
            widths[index].add(cell.width());
            table.push_str(&cell);
            table.push('\t');
        }
        table.push('\n');
        line_count += 1;
    }
    if line_count == 1 {
        return String::new();
    }
    let stored = columns.iter().zip(widths).filter(|(column, _)| !column.is_hidden);
    let mut shown = Vec::from_iter(stored.enumerate().map(|(index, (column, widths))| Shown {
        column,
        index,
        width: widths.choose(line_count - 1),
    }));
    while shown.iter().map(|it| it.width + GAP.len()).sum::<usize>() - GAP.len() > limit {
        match shown.iter().rposition(|it| it.column.is_optional) {
            Some(last) => shown.remove(last),
            None => break,
        };
    }
    replace_lines(table, |line, aligned| align(line, &shown, aligned))
}

/// What is needed of a column's cells to choose its width.
#[derive(Clone, Copy, Default)]
struct Widths {
    widest_short: usize,
    widest_long: usize,
    long_cells: usize,
}

impl Widths {
    fn add(&mut self, width: usize) {
        if width <= MAX_WIDTH {
            self.widest_short = self.widest_short.max(width);
        } else if width <= MAX_WIDTH_AMONG_LONG_CELLS {
            self.widest_long = self.widest_long.max(width);
            self.long_cells += 1;
        }
    }

    fn choose(self, row_count: usize) -> usize {
        if self.long_cells > row_count / 2 { self.widest_long } else { self.widest_short }
    }
}

/// A column that is printed.
struct Shown<'a> {
    column: &'a Column,
    /// Its place among a line's cells.
    index: usize,
    width: usize,
}

/// Replaces `aligned` with the padded cells of `line`, and a newline.
fn align(line: &str, shown: &[Shown], aligned: &mut String) {
    aligned.clear();
    let mut cells = line.split('\t').enumerate();
    for Shown { column, index, width } in shown {
        let Some((_, cell)) = cells.find(|(at, _)| at == index) else { break };
        let padding = width.saturating_sub(cell.width());
        let before = if column.is_text { 0 } else { padding };
        aligned.extend(repeat_n(' ', before));
        aligned.push_str(cell);
        aligned.extend(repeat_n(' ', padding - before));
        aligned.push_str(GAP);
    }
    aligned.truncate(aligned.trim_end().len());
    aligned.push('\n');
}

/// Replaces each line of `text` with what `convert` makes of it. It works within `text`'s own
/// buffer, because a second one would double the memory that a large table takes.
fn replace_lines(text: String, convert: impl Fn(&str, &mut String)) -> String {
    let mut converted = String::new();
    // The old lines move back by this much, so that a new line never overwrites an unread one.
    let mut shift = 0;
    let mut growth = 0;
    for line in text.split_inclusive('\n') {
        convert(line, &mut converted);
        growth += converted.len() as isize - line.len() as isize;
        shift = shift.max(growth);
    }
    let mut bytes = text.into_bytes();
    let mut read = shift as usize;
    bytes.reserve_exact(read);
    bytes.splice(..0, repeat_n(0, read));
    let mut written = 0;
    while let Some(line) = bytes[read..].split_inclusive(|&byte| byte == b'\n').next() {
        convert(str::from_utf8(line).expect("the line came from a string"), &mut converted);
        read += line.len();
        bytes[written..][..converted.len()].copy_from_slice(converted.as_bytes());
        written += converted.len();
    }
    bytes.truncate(written);
    String::from_utf8(bytes).expect("each line came from a string")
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

    fn names_and_counts(names: &[&str]) -> String {
        let columns =
            [Column::text("NAME"), Column::text("HIDDEN").only_if(false), Column::number("N")];
        render_within(columns, names.iter().map(|&name| [name, "x", "7"].map(String::from)), 80)
    }

    #[test]
    fn a_long_cell_is_whole_and_pads_no_other_line() {
        for long in ["S".repeat(101), "S".repeat(20_000)] {
            let table = names_and_counts(&["a\tb", &long, "matmul"]);
            assert_eq!(table, format!("NAME    N\na\\tb    7\n{long}  7\nmatmul  7\n"));
        }
        let long = "S".repeat(251);
        assert_eq!(names_and_counts(&[&long]), format!("NAME  N\n{long}  7\n"));
    }

    #[test]
    fn a_column_of_long_paths_stays_aligned() {
        for (lengths, width) in [([1, 1, 100], 100), ([1, 120, 250], 250)] {
            let names = lengths.map(|length| "p".repeat(length));
            let table = names_and_counts(&names.each_ref().map(String::as_str));
            assert_eq!(Vec::from_iter(table.lines().map(str::len)), [width + 3; 4]);
        }
    }

    fn peak_memory() -> usize {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        1024 * line.trim_end_matches("kB").trim().parse::<usize>().unwrap()
    }

    #[test]
    fn a_large_table_takes_little_more_memory_than_its_text() {
        let before = peak_memory();
        let columns = [(); 10].map(|()| Column::number("TEN WIDE"));
        let rows = (0..100_000).map(|row| [(); 10].map(|()| format!("{row:07}")));
        let table = render_within(columns, rows, usize::MAX);
        assert_eq!(table.lines().count(), 100_001);
        let used = peak_memory() - before;
        // The margin is for the tests that run beside this one.
        assert!(used < table.len() + (20 << 20), "{used} bytes for {}", table.len());
    }

    #[test]
    fn lines_may_grow_and_shrink_in_place() {
        let spell = |line: &str, new: &mut String| *new = "é".repeat(line.trim().parse().unwrap());
        for (text, count) in [("9\n00000000000000000000001\n", 10), ("0000001\n20\n0\n", 21)] {
            assert_eq!(replace_lines(text.into(), spell), "é".repeat(count));
        }
    }
}
