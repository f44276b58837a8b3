//! What CSV and JSON files share: an encoding and a compression.
//!
//! Each piece is compressed by itself, since gzip's members and zstd's frames may follow each other.

use std::io::{self, Write};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use encoding_rs::{EncoderResult, Encoding, UTF_16BE, UTF_16LE};

use super::csv::CsvPrinter;
use super::json::JsonPrinter;
use super::{Format, Output, size_bytes};
use crate::files::options::{codec_of, format_name};
use crate::plan::files::{Codec, FileFormat, FileOptions};
use crate::{Error, Result};

/// Twice as fast as gzip's usual 6, for files a few hundredths larger.
const GZIP_LEVEL: u32 = 3;
const ZSTD_LEVEL: i32 = 3;

enum Printer {
    Csv(Box<CsvPrinter>),
    Json(JsonPrinter),
}

pub struct Text {
    printer: Printer,
    format: FileFormat,
    encoding: Option<&'static Encoding>,
    codec: Codec,
    /// Each file's first bytes.
    start: Vec<u8>,
}

impl Text {
    pub fn new(schema: &Schema, options: &FileOptions) -> Result<Text> {
        let encoding = options.encoding.as_ref().and_then(|it| Encoding::for_label(it.as_bytes()));
        let is_utf16 = encoding.is_some_and(|own| own == UTF_16LE || own == UTF_16BE);
        let mut start = if is_utf16 { "\u{feff}".into() } else { Vec::new() };
        let printer = match options.format {
            FileFormat::Json => Printer::Json(JsonPrinter::new(schema)),
            _ => Printer::Csv(Box::new(CsvPrinter::with(options)?)),
        };
        if let (Printer::Csv(printer), Some(true)) = (&printer, options.csv.header) {
            printer.header(schema, &mut start)?;
        }
        let codec = options.compression.unwrap_or(codec_of(&options.location).0);
        let text = Text { printer, format: options.format, encoding, codec, start: Vec::new() };
        Ok(Text { start: text.packed(start)?, ..text })
    }

    fn packed(&self, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        if let Some(encoding) = self.encoding {
            bytes = encoded(&String::from_utf8_lossy(&bytes), encoding)?;
        }
        let compressed = match self.codec {
            Codec::Gzip => {
                let level = flate2::Compression::new(GZIP_LEVEL);
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), level);
                encoder.write_all(&bytes).and_then(|()| encoder.finish())
            }
            Codec::Zstd => zstd::bulk::Compressor::new(ZSTD_LEVEL).and_then(|mut encoder| {
                encoder.include_checksum(true).and_then(|()| encoder.compress(&bytes))
            }),
            _ => Ok(bytes),
        };
        compressed.map_err(|error| Error::internal(format!("compression failed: {error}")))
    }
}

fn encoded(text: &str, encoding: &'static Encoding) -> Result<Vec<u8>> {
    // The library reads UTF-16 and does not write it.
    if encoding == UTF_16LE || encoding == UTF_16BE {
        let bytes = if encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
        return Ok(text.encode_utf16().flat_map(bytes).collect());
    }
    let (mut encoder, mut bytes, mut rest) = (encoding.new_encoder(), Vec::new(), text);
    loop {
        bytes.reserve(rest.len() + 16);
        match encoder.encode_from_utf8_to_vec_without_replacement(rest, &mut bytes, true) {
            (EncoderResult::InputEmpty, _) => return Ok(bytes),
            (EncoderResult::OutputFull, read) => rest = &rest[read..],
            (EncoderResult::Unmappable(own), _) => {
                let (number, name) = (u32::from(own), encoding.name());
                let message =
                    format!("the character {own:?} (U+{number:04X}) cannot be written in {name}");
                return Err(Error::BadValue { message });
            }
        }
    }
}

impl Format for Text {
    type Piece = Vec<u8>;
    type File = Output;

    const PIECE: (usize, usize) = (64 << 10, 2 << 20);

    fn ending(&self) -> String {
        let codec = match self.codec {
            Codec::Gzip => ".gz",
            Codec::Zstd => ".zst",
            _ => "",
        };
        format!("{}{codec}", format_name(self.format))
    }

    fn encode(&self, batches: &[RecordBatch]) -> Result<Vec<u8>> {
        let columns = batches.iter().flat_map(RecordBatch::columns);
        let mut bytes = Vec::with_capacity(columns.map(size_bytes).sum());
        for batch in batches {
            match &self.printer {
                Printer::Csv(printer) => printer.rows(batch, &mut bytes)?,
                Printer::Json(printer) => printer.rows(batch, "", "\n", &mut bytes)?,
            }
        }
        self.packed(bytes)
    }

    fn size_bytes(piece: &Vec<u8>) -> u64 {
        piece.len() as u64
    }

    fn begin(&self, mut output: Output) -> io::Result<Output> {
        output.write_all(&self.start).map(|()| output)
    }

    fn append(file: &mut Output, piece: Vec<u8>) -> io::Result<()> {
        file.write_all(&piece)
    }

    fn end(file: Output) -> io::Result<Output> {
        Ok(file)
    }
}
