//! Files as a relation, and the options under which files are read and written.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use super::{Expr, Facts, types};
use crate::table::Unsigned;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Files {
    pub options: Arc<FileOptions>,
    /// In the order in which they are read.
    pub entries: Vec<FileEntry>,
    /// A bound, on which the plan's ranges for sums and counts rest.
    pub max_rows: u64,
    pub estimated_rows: u64,
    /// The relation's columns, whether or not they are read.
    pub all: Arc<[FileColumn]>,
    /// Where each output column is in `all`.
    pub columns: Vec<usize>,
    /// Rows that fail one of these need not be read. Their columns are numbered as in `all`.
    pub conditions: Vec<Expr>,
    /// Whether the user gave the columns. Otherwise they are those that the files have.
    pub is_declared: bool,
    /// Whether what is known of the columns comes from the start of the files alone.
    pub is_sampled: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileEntry {
    /// A local path, or an `s3://` address.
    pub path: String,
    pub size_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileColumn {
    pub name: String,
    #[serde(with = "types::as_text")]
    pub data_type: DataType,
    pub max_chars: Option<u32>,
    pub nullable: bool,
    pub unsigned: Option<Unsigned>,
    /// Its values are in the names of the files' folders, as `name=value`.
    pub is_partition: bool,
    /// What Parquet's footers say. The reader checks each value against it.
    pub facts: Option<Facts>,
    /// A guess.
    pub distinct: Option<u64>,
    /// The longest text that was seen or is expected. Only a guess.
    pub longest_bytes: u32,
    pub spelling: Spelling,
}

impl FileColumn {
    pub fn new(name: impl Into<String>, data_type: DataType) -> FileColumn {
        FileColumn {
            name: name.into(),
            data_type,
            max_chars: None,
            nullable: true,
            unsigned: None,
            is_partition: false,
            facts: None,
            distinct: None,
            longest_bytes: 0,
            spelling: Spelling::default(),
        }
    }
}

/// How a column of a text file writes what can be read in two ways. `None` is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spelling {
    pub date_order: Option<DateOrder>,
    pub has_decimal_comma: Option<bool>,
    /// Whether an option said so, and not the values.
    pub is_order_given: bool,
    /// Whether ten digits are `YYYYMMDDhh`, and not a count of seconds.
    pub has_bare_clock: bool,
    /// Whether numbers are as SQL writes them, and no word stands for NULL.
    pub is_plain: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(clippy::enum_variant_names, reason = "`Day` alone would name a part, and not an order")]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
    YearFirst,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileFormat {
    #[default]
    Csv,
    Parquet,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ClientFormat {
    /// PostgreSQL's text, or CSV.
    Text,
    /// The caller turns it into batches, or makes it of them.
    Binary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Codec {
    None,
    Gzip,
    Zstd,
    /// For Parquet alone, as is `Lz4`.
    Snappy,
    Lz4,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LineEnd {
    Lf,
    CrLf,
    Cr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MatchBy {
    Name,
    Position,
}

/// `docs/files.md` says what each means. One that is `None` is left to the file, or to a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FileOptions {
    pub format: FileFormat,
    /// Nothing but the endings of the files that are found can tell the format.
    pub is_format_assumed: bool,
    /// As the user wrote it: a file, a folder or a glob.
    pub location: String,
    /// For STDIN and STDOUT, which are not files on the server.
    pub client: Option<ClientFormat>,
    pub s3: S3Access,
    pub compression: Option<Codec>,
    pub hive_partitioning: Option<bool>,
    pub match_by: Option<MatchBy>,
    /// The statement lists the columns, which in SQream and PostgreSQL gives the fields' order.
    pub has_column_list: bool,
    /// Lines to pass over in each text file, or rows in each Parquet file.
    pub skipped_lines: u64,
    pub limit: Option<u64>,
    pub csv: CsvOptions,
    /// A label that `encoding_rs` knows. `None` is UTF-8.
    pub encoding: Option<String>,
    pub spelling: Spelling,
    pub date_orders: Vec<(String, DateOrder)>,
    pub all_text: bool,
    pub samples_all: bool,
    pub errors: ErrorOptions,
    pub deletes_source: bool,
    /// An export is split into files of about this size.
    pub max_file_bytes: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CsvOptions {
    pub delimiter: Option<String>,
    pub line_end: Option<LineEnd>,
    /// `Some(None)` turns quoting off.
    pub quote: Option<Option<u8>>,
    /// Within quotes, it comes before a quote or itself. Without it a quote is doubled.
    pub escape: Option<u8>,
    /// PostgreSQL's text format: tabs, no quotes, and escapes such as `\t`.
    pub has_backslashes: bool,
    pub null: Option<String>,
    /// The statement has PostgreSQL's form, in which NULL is written as nothing.
    pub is_postgres: bool,
    pub header: Option<bool>,
    pub footer: Option<bool>,
    pub trims: Option<bool>,
    pub keeps_empty_rows: Option<bool>,
    pub pads_short_rows: bool,
    pub quotes_all: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ErrorOptions {
    pub continues: bool,
    pub max_bad_rows: Option<u64>,
    pub log: Option<String>,
    /// The log holds the bad lines alone, with no reasons.
    pub is_log_terse: bool,
    pub rejected_data: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct S3Access {
    pub key_id: Option<String>,
    pub secret: Option<Secret>,
    pub session_token: Option<Secret>,
    pub region: Option<String>,
    pub endpoint: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}
