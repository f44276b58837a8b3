//! What all files share: the header that names the format's version, and how metadata is
//! serialised.
//!
//! Metadata is postcard, which stores fields in order and an enum's variant by its position.
//! So a type that derives `Serialize` in this crate only ever grows by a variant at the end.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Damage, Error};

/// The newest format that this build reads, and the one it writes.
pub const FORMAT_VERSION: u32 = 3;

pub(crate) const HEADER_BYTES: usize = 20;
const MAGIC: &[u8; 8] = b"PENSTOCK";

#[derive(Clone, Copy)]
pub(crate) enum FileKind {
    Catalog,
    Chunk,
}

impl FileKind {
    pub fn header(self) -> Vec<u8> {
        self.header_of_version(FORMAT_VERSION)
    }

    fn header_of_version(self, version: u32) -> Vec<u8> {
        let kind = match self {
            Self::Catalog => b"CTLG",
            Self::Chunk => b"CHNK",
        };
        let mut header = [&MAGIC[..], &version.to_le_bytes(), kind].concat();
        header.extend(crc32fast::hash(&header).to_le_bytes());
        header
    }

    /// Checks the start of a file. The version comes before all else, since a newer format may
    /// have changed everything after it.
    pub fn check_header(self, file: &[u8], path: &Path) -> Result<(), Error> {
        let version = file
            .strip_prefix(MAGIC)
            .and_then(|rest| rest.first_chunk())
            .map(|&bytes| u32::from_le_bytes(bytes));
        match version {
            Some(version) if version > FORMAT_VERSION => {
                Err(Error::NewerFormat { path: path.to_owned(), version })
            }
            Some(version) if file.starts_with(&self.header_of_version(version)) => Ok(()),
            _ => Err(Error::damaged(path, 0, Damage::Header)),
        }
    }
}

/// Appends `value` to `out`.
pub(crate) fn serialize(value: &impl Serialize, out: Vec<u8>) -> Vec<u8> {
    postcard::to_extend(value, out).expect("a Vec accepts any derived type")
}

/// The value that is exactly `bytes`.
pub(crate) fn deserialize<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => Some(value),
        _ => None,
    }
}

/// For a long `Vec<u8>`. Postcard stores it as it would a sequence, but copies it in one go.
pub(crate) mod bytes {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(bytes)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        <&[u8]>::deserialize(deserializer).map(<[u8]>::to_vec)
    }
}
