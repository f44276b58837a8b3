//! The tag that names a stored column's encoding, and the dispatch on it.

use serde::{Deserialize, Serialize};

use super::dictionary::StoredDictionary;
use super::packed::StoredPacked;
use super::plain::StoredStrings;
use super::run_length::StoredRunLength;
use super::{Constant, Encoding, Plain};
use crate::page::{PageReader, PageWriter, Stream};
use crate::{Bitmap, ByteStrings, Error, Values};

/// A variant's position is its stored tag: add new ones at the end.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum StoredEncoding {
    ConstantInteger(i128),
    ConstantBytes(Stream),
    Packed(StoredPacked),
    RunLength(StoredRunLength),
    Dictionary(StoredDictionary),
    Plain(StoredStrings),
}

impl StoredEncoding {
    pub fn write(encoding: &Encoding, pages: &mut PageWriter) -> Self {
        match encoding {
            Encoding::Constant(Constant::Integer(value)) => Self::ConstantInteger(*value),
            Encoding::Constant(Constant::Bytes(entry)) => {
                Self::ConstantBytes(pages.write_text(entry.get(0)))
            }
            Encoding::Packed(packed) => Self::Packed(packed.write(pages)),
            Encoding::RunLength(runs) => Self::RunLength(runs.write(pages)),
            Encoding::Dictionary(dictionary) => Self::Dictionary(dictionary.write(pages)),
            Encoding::Plain(plain) => Self::Plain(StoredStrings::write(plain.strings(), pages)),
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::ConstantInteger(_) | Self::ConstantBytes(_) => "constant",
            Self::Packed(_) => "p4d",
            Self::RunLength(_) => "rle",
            Self::Dictionary(_) => "dict",
            Self::Plain(_) => "flat",
        }
    }

    pub fn read(&self, pages: &mut PageReader, rows: usize) -> Result<Encoding, Error> {
        Ok(match self {
            Self::ConstantInteger(value) => Encoding::Constant(Constant::Integer(*value)),
            Self::ConstantBytes(stream) => {
                let bytes = pages.read(stream)?;
                let end = u32::try_from(bytes.len()).map_err(|_| pages.malformed("constant"))?;
                let offsets = vec![0, end];
                Encoding::Constant(Constant::Bytes(ByteStrings { offsets, bytes }))
            }
            Self::Packed(packed) => Encoding::Packed(packed.read(pages, rows)?),
            Self::RunLength(runs) => Encoding::RunLength(runs.read(pages, rows)?),
            Self::Dictionary(dictionary) => Encoding::Dictionary(dictionary.read(pages, rows)?),
            Self::Plain(strings) => {
                pages.require(strings.count() == rows, "list of text lengths")?;
                Encoding::Plain(Plain(strings.read(pages)?))
            }
        })
    }

    pub fn read_dictionary(&self, pages: &mut PageReader) -> Result<Option<ByteStrings>, Error> {
        match self {
            Self::ConstantBytes(stream) => {
                Ok(Some([pages.read::<u8>(stream)?].into_iter().collect()))
            }
            Self::Dictionary(dictionary) => {
                dictionary.strings().map(|entries| entries.read(pages)).transpose()
            }
            _ => Ok(None),
        }
    }

    /// `valid` says which of `rows` are not NULL; the others' text is left empty.
    pub fn read_rows(
        &self,
        pages: &mut PageReader,
        rows: &[u32],
        valid: Option<&Bitmap>,
    ) -> Result<Values, Error> {
        Ok(match self {
            Self::ConstantInteger(value) => Values::narrowest(vec![*value; rows.len()]),
            Self::ConstantBytes(stream) => {
                let entry: Vec<u8> = pages.read(stream)?;
                let strings =
                    (0..rows.len()).map(|index| match valid.is_none_or(|valid| valid.get(index)) {
                        true => &entry[..],
                        false => &[],
                    });
                Values::Bytes(strings.collect())
            }
            Self::Packed(packed) => Values::narrowest(packed.read_rows(pages, rows)?),
            Self::RunLength(runs) => Values::narrowest(runs.read_rows(pages, rows)?),
            Self::Dictionary(dictionary) => dictionary.read_rows(pages, rows, valid)?,
            Self::Plain(strings) => Values::Bytes(strings.read_rows(pages, rows)?),
        })
    }
}
