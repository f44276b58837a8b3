//! Hashes, and `format`.

use std::sync::LazyLock;

use datafusion::common::ScalarValue;

use super::{Row, bad_value, text_value};
use crate::{Error, Result};

/// SQream's: the reflected Jones polynomial, from a register of 1, with no final inversion.
pub fn crc64(row: &Row) -> Result<ScalarValue> {
    static TABLE: LazyLock<[u64; 256]> = LazyLock::new(|| {
        let shift = |register: u64, _| register >> 1 ^ ((register & 1) * 0x95AC_9329_AC4B_C9B5);
        std::array::from_fn(|byte| (0..8).fold(byte as u64, shift))
    });
    let step = |register: u64, byte| TABLE[usize::from(register as u8 ^ byte)] ^ register >> 8;
    Ok((row.text(0).bytes().fold(1, step) as i64).into())
}

/// Of a TEXT or a BYTEA.
fn bytes<'r>(row: &'r Row) -> &'r [u8] {
    if let ScalarValue::BinaryView(Some(bytes)) = &row.args[0] {
        bytes
    } else {
        row.text(0).as_bytes()
    }
}

pub fn md5(row: &Row) -> Result<ScalarValue> {
    text_value(format!("{:x}", md5::compute(bytes(row))))
}

pub fn byte_count(row: &Row) -> Result<ScalarValue> {
    Ok((bytes(row).len() as i32).into())
}

/// `(template, text, ...)`, with `%s`, `%L` for a quoted literal, and `%%`.
pub fn format(row: &Row) -> Result<ScalarValue> {
    if row.args[0].is_null() {
        return Ok(ScalarValue::Null);
    }
    let (mut template, mut values) = (row.text(0).chars(), 1..row.args.len());
    let mut next_value = || values.next().ok_or_else(|| bad_value("format has too few arguments"));
    let mut made = String::new();
    while let Some(next) = template.next() {
        match (next == '%').then(|| template.next()) {
            None | Some(Some('%')) => made.push(next),
            Some(Some('s')) => made += row.text(next_value()?),
            Some(Some('L')) => match next_value()? {
                at if row.args[at].is_null() => made += "NULL",
                at => {
                    let escaped = row.text(at).replace('\'', "''").replace('\\', "\\\\");
                    made +=
                        &format!("{}'{escaped}'", if escaped.contains('\\') { "E" } else { "" });
                }
            },
            Some(_) => return Err(Error::unsupported("format with anything but %s, %L and %%")),
        }
    }
    text_value(made)
}
