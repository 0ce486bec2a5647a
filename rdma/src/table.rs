//! Tables of numbers that users write: maps, task graphs and loads.
//!
//! Cells are separated by commas, semicolons, tabs, bars or spaces. Title lines may come first.
//! A header names the columns, in any order and among others; with none they are taken in order.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::Read;
use std::path::Path;

use csv::StringRecord;

use crate::error::error;
use crate::{Error, Result};

/// The longest file: 25 million rows of a task graph.
const MAX_BYTES: u64 = 512 << 20;
/// How many lines, other than empty ones and comments, may come before the header.
const MAX_TITLES: usize = 100;
/// In the order in which they are tried. A comma may also be a decimal mark.
const SEPARATORS: [u8; 5] = *b";\t|, ";

/// The columns of one kind of table.
#[derive(Clone, Copy, Debug)]
pub struct Columns {
    /// Each column's name, then the other names that a header may give it.
    pub names: &'static [&'static [&'static str]],
    /// How many of them, from the first, a table must have.
    pub required: usize,
}

/// The text of a table, and what to call it in errors.
#[derive(Clone, Debug)]
pub struct Table {
    name: String,
    text: String,
}

/// One row of a [`Table`]. Its columns are numbered as in [`Columns::names`].
#[derive(Debug)]
pub struct Row<'a> {
    /// Where it starts in the file, counting from 1.
    pub line: usize,
    format: &'a Format,
    cells: &'a StringRecord,
    /// The positions at which a point is known to be a decimal mark.
    decimal_points: &'a BTreeSet<usize>,
}

#[derive(Debug)]
struct Format {
    columns: Columns,
    separator: u8,
    /// Where each column is, if the table has it.
    positions: Vec<Option<usize>>,
    width: usize,
    header: Option<StringRecord>,
}

impl Table {
    /// Reads a file.
    pub fn open(path: &Path) -> Result<Table> {
        let (name, mut bytes) = (path.display(), Vec::new());
        let read = std::fs::File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
        match read {
            Err(cause) => Err(error!(Invalid, "cannot read {name}: {cause}")),
            Ok(length) if length as u64 > MAX_BYTES => {
                Err(error!(Invalid, "{name} is longer than the limit of {} MiB", MAX_BYTES >> 20))
            }
            Ok(_) => Ok(Table::new(name, &String::from_utf8_lossy(&bytes))),
        }
    }

    /// A table that is already in memory.
    pub fn new(name: impl Display, text: &str) -> Table {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        Table { name: name.to_string(), text }
    }

    /// An error about the table as a whole.
    pub fn refuse(&self, cause: impl Display) -> Error {
        error!(Invalid, "{}: {cause}", self.name)
    }

    /// An error about one line.
    pub fn refuse_line(&self, line: usize, cause: impl Display) -> Error {
        self.refuse(format_args!("line {line}: {cause}"))
    }

    /// Gives `visit` each row that is not empty. Its errors gain the file's name and the line.
    pub fn for_each_row(
        &self,
        columns: Columns,
        mut visit: impl FnMut(&Row) -> Result<()>,
    ) -> Result<()> {
        if self.text.contains('\0') {
            return Err(self.refuse("this is not UTF-8 text: save it as CSV in UTF-8"));
        }
        let (format, skipped) = self.format(columns)?;
        let lines = self.text.split('\n').enumerate();
        // Comments go first, since they may hold quotes and separators.
        let kept = lines.map(|(index, line)| if index < skipped { "" } else { uncommented(line) });
        let body: String = kept.flat_map(|line| [line, "\n"]).collect();
        let decimal_points = &match format.separator {
            b';' => decimal_points(&body),
            _ => BTreeSet::new(),
        };

        let (mut reader, mut cells) = (reader(&body, format.separator), StringRecord::new());
        while reader.read_record(&mut cells).map_err(|cause| self.refuse(cause))? {
            let (start, end) = (cells.position().map_or(0, |at| at.byte()), reader.position());
            let raw = body[start as usize..end.byte() as usize].trim_start_matches('\n');
            let line = end.line() as usize - raw.matches('\n').count();
            if raw.matches('"').count() % 2 == 1 && raw.lines().count() > 1 {
                return Err(self.refuse_line(line, "a quotation mark is never closed"));
            }
            tidy(&mut cells, format.separator);
            if width(&cells) > 0 && format.header.as_ref() != Some(&cells) {
                let row = Row { line, format: &format, cells: &cells, decimal_points };
                let outcome = row.check_width().and_then(|()| visit(&row));
                outcome.map_err(|cause| self.refuse_line(line, cause))?;
            }
        }
        Ok(())
    }

    /// How the table is laid out, and how many lines come before its rows.
    fn format(&self, columns: Columns) -> Result<(Format, usize)> {
        let lines = self.text.split('\n').map(uncommented).enumerate();
        let lines = lines.filter(|(_, line)| line.contains(char::is_alphanumeric)).take(MAX_TITLES);
        // A title may read like a header, so the last such line counts.
        let (mut header, mut title, mut first_row) = (None, None, None);
        for (index, line) in lines {
            let readings = SEPARATORS.map(|separator| (separator, split(line, separator)));
            let mut readings: Vec<_> = readings.into_iter().filter(|it| it.1.len() > 1).collect();
            if readings.is_empty() {
                readings.push((b',', split(line, b',')));
            }
            let (separator, cells) = readings[0].clone();
            let filled = cells.iter().filter(|cell| !cell.is_empty()).count();
            let numbers = cells.iter().filter(|cell| is_numeric(cell)).count();
            let is_prose = separator == b' ' && 2 * numbers <= filled;
            let is_row = cells.get(0).is_some_and(is_numeric)
                || (numbers > 0 && filled >= columns.required.max(3) && !is_prose);
            let names_all = |(_, cells): &(u8, StringRecord)| {
                columns.find(cells)[..columns.required].iter().all(|found| !found.is_empty())
            };
            if is_row {
                first_row.get_or_insert((index, separator, width(&cells)));
                if header.is_some() || (numbers == filled && numbers >= columns.required.max(2)) {
                    break;
                }
            } else if let Some(reading) = readings.into_iter().find(names_all) {
                header = Some((index, reading));
            } else if first_row.is_none() {
                title = Some(index);
            }
        }
        if let Some((index, (separator, cells))) = header {
            let found = columns.find(&cells);
            if let Some(twice) = found.iter().position(|found| found.len() > 1) {
                let cause =
                    format!("two columns could be `{}`: rename one", columns.names[twice][0]);
                return Err(self.refuse_line(index + 1, cause));
            }
            let positions = found.iter().map(|found| found.first().copied()).collect();
            let (width, header) = (cells.len(), Some(cells));
            return Ok((Format { columns, separator, positions, width, header }, index + 1));
        }
        let expected = format!("write a header that names {}", columns.list(columns.required));
        let Some((index, separator, width)) = first_row else {
            return Err(match title {
                Some(index) => self.refuse_line(index + 1, expected),
                None => self.refuse("the file is empty"),
            });
        };
        // A header in other words, or in a comment, is taken in order unless it says otherwise.
        let above = (1..).zip(self.text.split('\n')).take(index);
        if let Some((line, text)) = above.filter(|it| it.1.contains(char::is_alphabetic)).last()
            && let cells = split(text.trim_start_matches('#'), separator)
            && self::width(&cells) == width
            && (0..).zip(columns.find(&cells)).any(|(own, found)| found.iter().any(|&at| at != own))
        {
            return Err(self.refuse_line(line, expected));
        }
        let width = width.clamp(columns.required, columns.names.len());
        let positions = (0..columns.names.len()).map(|at| (at < width).then_some(at)).collect();
        Ok((Format { columns, separator, positions, width, header: None }, index))
    }
}

impl Columns {
    /// The cells of a header that name each column: by their whole text, or else by its first word.
    fn find(self, header: &StringRecord) -> Vec<Vec<usize>> {
        let named = |name: &str, ends: &[char]| {
            let start = |at: usize| header[at].split(ends).next().unwrap_or_default();
            (0..header.len()).filter(|&at| start(at).eq_ignore_ascii_case(name)).collect::<Vec<_>>()
        };
        let find = |names: &[&str]| {
            let mut ways = [&[][..], &[' ', '_', '(', '[']].into_iter();
            ways.find_map(|ends| names.iter().map(|it| named(it, ends)).find(|it| !it.is_empty()))
        };
        self.names.iter().map(|names| find(names).unwrap_or_default()).collect()
    }

    fn list(self, count: usize) -> String {
        self.names[..count].iter().map(|names| names[0]).collect::<Vec<_>>().join(",")
    }
}

impl Row<'_> {
    /// Whether the table has this column.
    pub fn has(&self, column: usize) -> bool {
        self.format.positions[column].is_some()
    }

    /// How many cells it has, up to the last that is filled.
    pub fn width(&self) -> usize {
        width(self.cells)
    }

    /// A finite number.
    pub fn real(&self, column: usize) -> Result<f64> {
        let cell = self.cell(column);
        if cell.is_empty() {
            return Err(error!(Invalid, "`{}` is missing", self.format.columns.names[column][0]));
        }
        // Files with semicolons come from places where 1.024 may be a thousand and 24.
        let is_settled =
            self.format.positions[column].is_some_and(|at| self.decimal_points.contains(&at));
        let is_in_doubt = self.format.separator == b';' && !is_settled;
        let marks: &[char] = if is_in_doubt { &['.', ','] } else { &[','] };
        if let Some((before, after)) = cell.trim_start_matches('-').split_once(marks)
            && matches!(before.as_bytes(), [b'1'..=b'9', rest @ ..] if rest.len() < 3)
            && after.len() == 3
        {
            let cure = "may hold a thousands separator: remove it, or add a 0 after the decimals";
            return Err(self.refuse(column, cure));
        }
        let number = cell.replacen(',', ".", 1).parse().ok().filter(|it: &f64| it.is_finite());
        number.ok_or_else(|| self.refuse(column, "is not a plain number, such as 4096 or 0.5"))
    }

    /// A whole number from 0 to `most`, which may be written as `4096.0` or `1e6`.
    pub fn whole<T: Copy + Display + Into<u64> + TryFrom<u64>>(
        &self,
        column: usize,
        most: T,
    ) -> Result<T> {
        let number = match self.cell(column).parse::<u64>() {
            Ok(number) => Some(number),
            Err(_) => Some(self.real(column)?)
                .filter(|real| real.fract() == 0.0 && (0.0..u64::MAX as f64).contains(real))
                .map(|real| real as u64),
        };
        let number = number.filter(|&it| it <= most.into()).and_then(|it| it.try_into().ok());
        number.ok_or_else(|| self.refuse(column, format!("is not a whole number from 0 to {most}")))
    }

    /// An error that quotes a cell. `complaint` follows the quotation.
    pub fn refuse(&self, column: usize, complaint: impl Display) -> Error {
        let shown: String = self.cell(column).escape_debug().take(40).collect();
        error!(Invalid, "{} `{shown}` {complaint}", self.format.columns.names[column][0])
    }

    fn cell(&self, column: usize) -> &str {
        self.format.positions[column].and_then(|at| self.cells.get(at)).unwrap_or_default()
    }

    fn check_width(&self) -> Result<()> {
        let Format { width: expected, columns, header, .. } = self.format;
        let found = self.width();
        match header {
            _ if found <= *expected => Ok(()),
            Some(_) => Err(error!(Invalid, "{found} cells, where the header has {expected}")),
            None => Err(error!(
                Invalid,
                "{found} cells: write only {}, or name the columns in a header",
                columns.list(*expected)
            )),
        }
    }
}

fn reader(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    let mut builder = csv::ReaderBuilder::new();
    builder.has_headers(false).flexible(true).delimiter(separator).from_reader(text.as_bytes())
}

/// Among semicolons, the positions of cells such as `1.5`, whose point cannot mark thousands.
fn decimal_points(body: &str) -> BTreeSet<usize> {
    let settles = |cell: &str| {
        cell.split_once('.').is_some_and(|(_, after)| after.len() != 3)
            && cell.parse::<f64>().is_ok()
    };
    let mut positions = BTreeSet::new();
    for cells in reader(body, b';').records().flatten() {
        positions.extend((0..cells.len()).filter(|&at| settles(cells[at].trim())));
    }
    positions
}

fn split(line: &str, separator: u8) -> StringRecord {
    let mut cells = reader(line, separator).records().flatten().next().unwrap_or_default();
    tidy(&mut cells, separator);
    cells
}

/// Trims the cells. Spaces separate them in runs.
fn tidy(cells: &mut StringRecord, separator: u8) {
    let is_padding = |it: char| it.is_whitespace() || it == '"';
    if cells.as_slice().contains(is_padding) || separator == b' ' {
        let trimmed = cells.iter().map(|cell| cell.trim_matches(is_padding));
        *cells = trimmed.filter(|cell| separator != b' ' || !cell.is_empty()).collect();
    }
}

/// The line up to a `#` that starts a word outside quotes, unless a spreadsheet wrote it.
fn uncommented(line: &str) -> &str {
    const ERRORS: [&str; 7] = ["#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"];
    let mut is_quoted = false;
    let starts_comment = |&(at, byte): &(usize, u8)| {
        is_quoted ^= byte == b'"';
        byte == b'#'
            && !is_quoted
            && (at == 0 || line.as_bytes()[at - 1].is_ascii_whitespace())
            && !ERRORS.iter().any(|error| line[at..].starts_with(error))
    };
    line.bytes().enumerate().find(starts_comment).map_or(line, |(at, _)| &line[..at])
}

/// How many cells there are, up to the last that is filled.
fn width(cells: &StringRecord) -> usize {
    (0..cells.len()).rfind(|&at| !cells[at].is_empty()).map_or(0, |at| at + 1)
}

fn is_numeric(cell: &str) -> bool {
    cell.replace(',', ".").parse::<f64>().is_ok()
}
