//! `\copy`, which is COPY with a file on the terminal's machine.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};

use bytes::Bytes;
use penstock::Piece;

use super::link::{Input, Lines};
use super::progress::Progress;
use super::session::{Session, report_written};
use crate::error::{Error, Result};

const USAGE: &str =
    "write \\copy TABLE FROM 'file' [options], or \\copy TABLE | (query) TO 'file' [options]";
const READ_BYTES: usize = 256 << 10;

/// `arguments` are those of COPY.
pub fn run(session: &mut Session, arguments: &str) -> Result<()> {
    let (subject, is_load, path, options) = parts(arguments).ok_or(Error::refusal(USAGE))?;
    let sql =
        format!("COPY {subject} {} {options}", if is_load { "FROM STDIN" } else { "TO STDOUT" });
    let unusable = |cause: io::Error| Error::refusal(format!("cannot use {path}: {cause}"));
    let input = is_load.then(|| File::open(&path).map(pieces_of)).transpose().map_err(unusable)?;
    let progress = Progress::start(&session.link, &session.aside);
    // A statement that is refused leaves the file as it was.
    let answer = session.link.query_with(&sql, input)?;
    let Some(lines) = answer.lines else {
        progress.hide();
        return Ok(report_written(answer.written.filter(|_| session.is_typed))?);
    };
    match write(lines, File::create(&path).map_err(unusable)?) {
        Err(Error::Output(cause)) => Err(unusable(cause)),
        other => other,
    }
}

pub fn write(mut lines: Lines, out: impl Write) -> Result<()> {
    let mut out = io::BufWriter::new(out);
    lines.try_for_each(|line| Ok::<_, Error>(out.write_all(&line?)?))?;
    Ok(out.flush()?)
}

fn pieces_of(file: File) -> Input {
    let mut file = BufReader::with_capacity(READ_BYTES, file);
    Box::new(std::iter::from_fn(move || {
        let piece = file.fill_buf().map(Bytes::copy_from_slice);
        file.consume(piece.as_ref().map_or(0, Bytes::len));
        Some(piece).filter(|piece| !piece.as_ref().is_ok_and(Bytes::is_empty))
    }))
}

/// What is copied, whether it is loaded, the file, and the options.
fn parts(arguments: &str) -> Option<(&str, bool, String, &str)> {
    let (pieces, mut depth) = (penstock::pieces(arguments), 0);
    let mut rest = pieces.into_iter().filter(|(piece, _)| *piece != Piece::Space);
    let (_, direction) = rest.find(|(_, span)| {
        let text = &arguments[span.clone()];
        depth += i32::from(text == "(") - i32::from(text == ")");
        depth == 0 && ["from", "to"].iter().any(|word| word.eq_ignore_ascii_case(text))
    })?;
    let (_, file) = rest.next()?;
    let path = arguments[file.clone()].strip_prefix('\'')?.strip_suffix('\'')?.replace("''", "'");
    let is_load = arguments[direction.clone()].eq_ignore_ascii_case("from");
    Some((&arguments[..direction.start], is_load, path, &arguments[file.end..]))
}
