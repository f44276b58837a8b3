//! JSON files: an object to a line, objects one after another, or one array of objects.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::source::{Block, Row, Split, line_breaks, whole_lines};
use crate::files::rejects::shown;

/// How a file's objects are told apart.
pub enum Framing {
    /// A damaged object then costs its own line alone.
    Lines,
    Brackets {
        is_in_array: bool,
    },
}

pub enum Member<'a> {
    Null,
    Text(Cow<'a, str>),
    /// A number, `true` or `false`, or an array or an object as it is written.
    Other(&'a str),
}

impl Framing {
    pub fn of(head: &[u8], skipped_lines: u64) -> Framing {
        let lines = head.trim_ascii_start().split(|byte| b"\n\r".contains(byte));
        let is_object =
            |line: &[u8]| line.starts_with(b"{") && line.trim_ascii_end().ends_with(b"}");
        let mut lines = lines.filter(|line| !line.trim_ascii().is_empty()).peekable();
        let is_whole =
            |line: &[u8]| is_object(line) && serde_json::from_slice::<&RawValue>(line).is_ok();
        let is_array =
            skipped_lines == 0 && lines.peek().is_some_and(|line| line.starts_with(b"["));
        match !is_array && lines.take(10 + skipped_lines.min(1000) as usize).any(is_whole) {
            true => Framing::Lines,
            false => Framing::Brackets { is_in_array: false },
        }
    }

    pub fn split(
        &mut self,
        bytes: &[u8],
        is_last: bool,
        line: u64,
        skipped_lines: u64,
    ) -> Result<Split, String> {
        let mut split = match self {
            Framing::Lines => lines(whole_lines(bytes, is_last), line),
            Framing::Brackets { is_in_array } => objects(bytes, is_last, line, is_in_array)?,
        };
        split.block.rows.retain(|row| row.line > skipped_lines);
        Ok(split)
    }
}

fn row(line: u64, start: usize, end: usize) -> Row {
    Row { line, bytes: start as u32..end as u32, cells: 0..0 }
}

fn lines(bytes: &[u8], mut line: u64) -> Split {
    let (mut block, mut start) = (Block::default(), 0);
    for end in memchr::memchr2_iter(b'\n', b'\r', bytes).chain([bytes.len()]) {
        if !bytes[start..end].trim_ascii().is_empty() {
            block.rows.push(row(line, start, end));
        }
        line += u64::from(end < bytes.len() && !bytes[end..].starts_with(b"\r\n"));
        start = end + 1;
    }
    Split { block, taken_bytes: bytes.len(), next_line: line }
}

fn objects(
    bytes: &[u8],
    is_last: bool,
    mut line: u64,
    is_in_array: &mut bool,
) -> Result<Split, String> {
    let (mut block, mut at) = (Block::default(), 0);
    while let Some(byte) =
        bytes.get(at).filter(|byte| is_last || at + 1 < bytes.len() || **byte != b'\r')
    {
        let mut end = at + 1;
        match byte {
            b'[' if !*is_in_array => *is_in_array = true,
            b']' if *is_in_array => *is_in_array = false,
            b',' | b' ' | b'\t' => {}
            b'\n' | b'\r' => line += u64::from(!bytes[at..].starts_with(b"\r\n")),
            b'{' => {
                match object_bytes(&bytes[at..]) {
                    Some(length) => end = at + length,
                    None if is_last => {
                        return Err(format!(
                            "line {line}: the file ends inside the object that starts here"
                        ));
                    }
                    None => break,
                }
                block.rows.push(row(line, at, end));
                line += line_breaks(&bytes[at..end]);
            }
            _ => {
                let found = String::from_utf8_lossy(&bytes[at..bytes.len().min(at + 20)]);
                let found = shown(found.lines().next().unwrap_or_default());
                return Err(format!(
                    "line {line}: a JSON object should start here, and {found} does"
                ));
            }
        }
        at = end;
    }
    if is_last && *is_in_array {
        return Err(format!("line {line}: the file ends before its array does"));
    }
    Ok(Split { block, taken_bytes: at, next_line: line })
}

/// The length of the object at the start of `bytes`, if it ends within them.
fn object_bytes(bytes: &[u8]) -> Option<usize> {
    let (mut depth, mut at) = (0_usize, 0);
    loop {
        at += memchr::memchr3(b'{', b'}', b'"', bytes.get(at..)?)? + 1;
        match bytes[at - 1] {
            b'{' => depth += 1,
            b'}' if depth == 1 => return Some(at),
            b'}' => depth -= 1,
            _ => loop {
                at += memchr::memchr2(b'"', b'\\', bytes.get(at..)?)? + 1;
                if bytes[at - 1] == b'"' {
                    break;
                }
                at += 1;
            },
        }
    }
}

/// Calls `visit` with each key and value of `object`. The error says what is wrong with it.
pub fn members<'a>(
    object: &'a str,
    visit: impl FnMut(Cow<'a, str>, Member<'a>),
) -> Result<(), String> {
    let object = object.trim_ascii_end();
    let mut parser = serde_json::Deserializer::from_str(object.strip_suffix(',').unwrap_or(object));
    parser.deserialize_map(Members(visit)).and_then(|()| parser.end()).map_err(|error| {
        let cause = error.to_string();
        let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
        format!("{} is not a JSON object: {cause}", shown(object))
    })
}

struct Members<F>(F);

impl<'a, F: FnMut(Cow<'a, str>, Member<'a>)> Visitor<'a> for Members<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<(), A::Error> {
        let text = |quoted: &'a str| match quoted.contains('\\') {
            true => serde_json::from_str::<String>(quoted)
                .map(Cow::from)
                .map_err(serde::de::Error::custom),
            false => Ok(Cow::from(&quoted[1..quoted.len() - 1])),
        };
        while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            let member = match value.get() {
                "null" => Member::Null,
                quoted if quoted.starts_with('"') => Member::Text(text(quoted)?),
                other => Member::Other(other),
            };
            self.0(text(key.get())?, member);
        }
        Ok(())
    }
}
