//! Options as statements write them, in the spellings of SQream, PostgreSQL and DuckDB.

use crate::plan::files::{
    Codec, DateOrder, FileFormat, FileOptions, LineEnd, MatchBy, Secret, Spelling,
};
use crate::{Error, Result};

/// SQream's size of the files of an export that is split.
const DEFAULT_FILE_BYTES: u64 = 16 << 20;
const MAX_DELIMITER_BYTES: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

/// Each option's names, the formats that take it, and the directions: `<` reads and `>` writes.
const OPTIONS: [(&str, &str, &str); 38] = [
    ("location path", "csv json parquet", "<>"),
    ("format", "csv json parquet", "<>"),
    ("compression", "csv json parquet", "<>"),
    ("aws_id", "csv json parquet", "<>"),
    ("aws_secret", "csv json parquet", "<>"),
    ("aws_session_token", "csv json parquet", "<>"),
    ("aws_region", "csv json parquet", "<>"),
    ("aws_endpoint", "csv json parquet", "<>"),
    ("delimiter delim sep field_delimiter", "csv", "<>"),
    ("record_delimiter new_line", "csv", "<>"),
    ("quote", "csv", "<>"),
    ("escape", "csv", "<>"),
    ("null nullstr", "csv", "<>"),
    ("header", "csv", "<>"),
    ("encoding", "csv json", "<>"),
    ("force_quote", "csv", ">"),
    ("enforce_single_file", "csv json parquet", ">"),
    ("max_file_size", "csv json parquet", ">"),
    ("hive_partitioning", "csv json parquet", "<"),
    ("match_by", "csv parquet", "<"),
    ("offset", "csv json parquet", "<"),
    ("skip", "csv json parquet", "<"),
    ("limit", "csv json parquet", "<"),
    ("footer", "csv", "<"),
    ("trim", "csv", "<"),
    ("skip_empty_rows", "csv", "<"),
    ("null_padding", "csv", "<"),
    ("datetime_format dateformat", "csv json", "<"),
    ("parsers", "csv json", "<"),
    ("decimal_separator", "csv json", "<"),
    ("all_varchar all_text", "csv json", "<"),
    ("sample_size", "csv json parquet", "<"),
    ("continue_on_error ignore_errors", "csv json parquet", "<"),
    ("error_count", "csv json parquet", "<"),
    ("error_log", "csv json parquet", "<"),
    ("error_verbosity", "csv json", "<"),
    ("rejected_data", "csv json", "<"),
    ("delete_source_on_success", "csv json parquet", "<"),
];

/// The option that `name` spells, by its first name.
fn canonical(name: &str) -> Option<(&'static str, &'static str, &'static str)> {
    let has_name =
        |(names, ..): &(&str, _, _)| names.split(' ').any(|own| own.eq_ignore_ascii_case(name));
    let (names, formats, directions) = OPTIONS.into_iter().find(has_name)?;
    Some((names.split(' ').next()?, formats, directions))
}

pub fn is_secret(name: &str) -> bool {
    matches!(canonical(name), Some(("aws_secret" | "aws_session_token", ..)))
}

pub fn format_name(format: FileFormat) -> &'static str {
    match format {
        FileFormat::Csv => "csv",
        FileFormat::Parquet => "parquet",
        FileFormat::Json => "json",
    }
}

/// The compression that a name's ending tells of, and the name without that ending.
pub fn codec_of(path: &str) -> (Codec, &str) {
    match path.rsplit_once('.').map(|(stem, ending)| (stem, ending.to_ascii_lowercase())) {
        Some((stem, ending)) if ending == "gz" || ending == "gzip" => (Codec::Gzip, stem),
        Some((stem, ending)) if ending == "zst" || ending == "zstd" => (Codec::Zstd, stem),
        _ => (Codec::None, path),
    }
}

/// The format that a name's ending tells of.
pub fn format_of(path: &str) -> Option<FileFormat> {
    match codec_of(path).1.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
        "csv" | "tsv" | "psv" | "tbl" | "txt" => Some(FileFormat::Csv),
        "json" | "jsonl" | "ndjson" => Some(FileFormat::Json),
        "parquet" | "parq" | "pq" => Some(FileFormat::Parquet),
        _ => None,
    }
}

/// The delimiter that a name's ending suggests.
pub fn delimiter_of(path: &str) -> Option<&'static str> {
    match codec_of(path).1.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
        "tsv" => Some("\t"),
        "psv" | "tbl" => Some("|"),
        _ => None,
    }
}

/// `given` are names with their values as text. Without a FORMAT, the location's ending tells it,
/// and failing that it is CSV.
pub fn parse(given: &[(String, String)], direction: Direction) -> Result<FileOptions> {
    let mut named: Vec<(&str, &str)> = Vec::new();
    for (name, value) in given {
        let unknown = || Error::invalid(format!("files have no option {}", name.to_uppercase()));
        let (name, ..) = canonical(name).ok_or_else(unknown)?;
        if named.iter().any(|(known, _)| *known == name) {
            return Err(Error::invalid(format!("{} is given twice", name.to_uppercase())));
        }
        named.push((name, value));
    }
    let value = |name: &str| named.iter().find(|(own, _)| *own == name).map(|(_, value)| *value);
    let location = value("location").filter(|location| !location.is_empty());
    let location = location.ok_or_else(|| Error::invalid("the option LOCATION is needed"))?;
    let mut options = FileOptions { location: location.to_owned(), ..FileOptions::default() };
    options.format = match value("format").map(str::to_ascii_lowercase).as_deref() {
        assumed @ (None | Some("auto")) => {
            let is_for_all = |(name, _): &(&str, _)| {
                canonical(name).is_some_and(|own| own.1 == "csv json parquet")
            };
            options.is_format_assumed =
                format_of(location).is_none() && named.iter().all(is_for_all);
            let usual = if assumed.is_some() { FileFormat::Parquet } else { FileFormat::Csv };
            format_of(location).unwrap_or(usual)
        }
        Some("csv") => FileFormat::Csv,
        Some("text") => {
            options.csv.has_backslashes = true;
            FileFormat::Csv
        }
        Some("json") => FileFormat::Json,
        Some("parquet") => FileFormat::Parquet,
        Some(other) => return Err(Error::unsupported(format!("the file format {other}"))),
    };
    let (sign, doing) =
        if direction == Direction::Read { ('<', "reading") } else { ('>', "writing") };
    for (name, value) in &named {
        let (format, shown) = (format_name(options.format), name.to_uppercase());
        let applies = |(_, formats, directions): (_, &str, &str)| {
            formats.contains(format) && directions.contains(sign)
        };
        if !canonical(name).is_some_and(applies) {
            let format = format.to_uppercase();
            return Err(Error::invalid(format!("{shown} is not an option for {doing} {format}")));
        }
        set(&mut options, name, value).map_err(|expected| {
            Error::invalid(format!("{shown} cannot be '{value}': it takes {expected}"))
        })?;
    }
    let is_split = value("enforce_single_file").is_some_and(|value| boolean(value) == Ok(false));
    options.max_file_bytes = is_split.then(|| options.max_file_bytes.unwrap_or(DEFAULT_FILE_BYTES));
    check(&options, &|name| value(name).is_some()).map_err(Error::invalid)?;
    Ok(options)
}

/// What the option takes, if `value` is not that.
type Expected = &'static str;

fn set(options: &mut FileOptions, name: &str, value: &str) -> Result<(), Expected> {
    let FileOptions { csv, errors, s3, .. } = options;
    let (text, lower) = (Some(value.to_owned()), value.to_ascii_lowercase());
    match name {
        "compression" => {
            options.compression = match (lower.as_str(), options.format) {
                ("auto", _) => None,
                ("none" | "uncompressed", _) => Some(Codec::None),
                ("gzip", _) => Some(Codec::Gzip),
                ("zstd", _) => Some(Codec::Zstd),
                ("snappy", FileFormat::Parquet) => Some(Codec::Snappy),
                ("lz4", FileFormat::Parquet) => Some(Codec::Lz4),
                _ => return Err("none, gzip or zstd, and for Parquet also snappy or lz4"),
            }
        }
        "aws_id" => s3.key_id = text,
        "aws_secret" => s3.secret = text.map(Secret),
        "aws_session_token" => s3.session_token = text.map(Secret),
        "aws_region" => s3.region = text,
        "aws_endpoint" => s3.endpoint = text,
        "delimiter" => {
            let delimiter = value.replace("\\t", "\t");
            if !(1..=MAX_DELIMITER_BYTES).contains(&delimiter.len())
                || delimiter.contains(['\r', '\n'])
            {
                return Err("1 to 64 bytes without a line break");
            }
            csv.delimiter = Some(delimiter);
        }
        "record_delimiter" => {
            csv.line_end = Some(match value {
                "\n" | "\\n" => LineEnd::Lf,
                "\r\n" | "\\r\\n" => LineEnd::CrLf,
                "\r" | "\\r" => LineEnd::Cr,
                _ => return Err("\\n, \\r\\n or \\r"),
            })
        }
        "quote" => csv.quote = Some(sign(value)?),
        "escape" => csv.escape = sign(value)?,
        "null" => csv.null = text,
        "header" if lower == "match" => {
            (csv.header, options.match_by) = (Some(true), Some(MatchBy::Name))
        }
        "header" => csv.header = Some(boolean(value)?),
        "encoding" => options.encoding = encoding(&lower)?,
        "force_quote" => csv.quotes_all = value == "*" || boolean(value).map_err(|_| "*")?,
        "enforce_single_file" => _ = boolean(value)?,
        "max_file_size" => options.max_file_bytes = Some(count(value, 1)?),
        "hive_partitioning" => options.hive_partitioning = Some(boolean(value)?),
        "match_by" => {
            options.match_by = Some(match lower.as_str() {
                "name" => MatchBy::Name,
                "position" => MatchBy::Position,
                _ => return Err("'name' or 'position'"),
            })
        }
        "offset" => options.skipped_lines = count(value, 1)? - 1,
        "skip" => options.skipped_lines = count(value, 0)?,
        "limit" => options.limit = Some(count(value, 0)?),
        "footer" => csv.footer = Some(boolean(value)?),
        "trim" => csv.trims = Some(boolean(value)?),
        "skip_empty_rows" => csv.keeps_empty_rows = Some(!boolean(value)?),
        "null_padding" => csv.pads_short_rows = boolean(value)?,
        "datetime_format" => {
            let date_order = Some(date_order(value)?);
            options.spelling = Spelling {
                date_order,
                is_order_given: true,
                has_bare_clock: lower.starts_with("yyyymmdd"),
                ..options.spelling
            };
        }
        "parsers" => {
            for parser in value.split(',') {
                let (column, format) = parser.split_once('=').ok_or("'column=format, ...'")?;
                options.date_orders.push((column.trim().to_owned(), date_order(format.trim())?));
            }
        }
        "decimal_separator" if value == "." || value == "," => {
            options.spelling.has_decimal_comma = Some(value == ",")
        }
        "decimal_separator" => return Err("'.' or ','"),
        "all_varchar" => options.all_text = boolean(value)?,
        "sample_size" => options.samples_all = value == "-1" || count(value, 1).map(|_| false)?,
        "continue_on_error" => errors.continues = boolean(value)?,
        "error_count" => errors.max_bad_rows = Some(count(value, 0)?),
        "error_log" => errors.log = text,
        "error_verbosity" => errors.is_log_terse = !boolean(value)?,
        "rejected_data" => errors.rejected_data = text,
        "delete_source_on_success" => options.deletes_source = boolean(value)?,
        _ => {}
    }
    Ok(())
}

/// Whether the options go together.
fn check(options: &FileOptions, has: &dyn Fn(&str) -> bool) -> Result<(), String> {
    let FileOptions { csv, errors, s3, .. } = options;
    let records = [&errors.log, &errors.rejected_data];
    if let Some(name) = ["error_count", "error_log"].into_iter().find(|name| has(name))
        && !errors.continues
    {
        return Err(format!("{} needs CONTINUE_ON_ERROR = true", name.to_uppercase()));
    }
    // Each of these leaves rows that are then nowhere.
    let partial = ["offset", "skip", "limit", "error_log", "rejected_data", "error_count"];
    let partial = partial.into_iter().find(|name| has(name));
    if let Some(name) = partial
        .or(errors.continues.then_some("continue_on_error"))
        .or(csv.footer.and_then(|has| has.then_some("footer")))
        && options.deletes_source
    {
        return Err(format!("DELETE_SOURCE_ON_SUCCESS does not go with {}", name.to_uppercase()));
    }
    let quote = csv.quote.unwrap_or((!csv.has_backslashes).then_some(b'"'));
    let delimiter = csv.delimiter.as_deref().unwrap_or(",");
    let absolute = |path: &Option<String>| std::path::absolute(path.as_ref()?).ok();
    let problem = match () {
        _ if errors.log.is_some() && absolute(&errors.log) == absolute(&errors.rejected_data) => {
            "ERROR_LOG and REJECTED_DATA must be different files"
        }
        _ if records.into_iter().flatten().any(|path| path.contains("://")) => {
            "ERROR_LOG and REJECTED_DATA must be local files"
        }
        _ if has("offset") && has("skip") => "OFFSET and SKIP say the same; give one",
        _ if s3.key_id.is_some() != s3.secret.is_some() => "AWS_ID and AWS_SECRET go together",
        _ if quote.is_some_and(|quote| delimiter.as_bytes().contains(&quote)) => {
            "the DELIMITER must not hold the QUOTE"
        }
        _ if csv.has_backslashes && (has("quote") || has("escape") || has("force_quote")) => {
            "FORMAT text has no quotes; use FORMAT csv"
        }
        _ if csv.has_backslashes && delimiter.contains('\\') => {
            "in FORMAT text the DELIMITER must not hold a backslash"
        }
        _ if csv
            .null
            .as_ref()
            .is_some_and(|null| null.contains(delimiter) || null.contains(['\r', '\n'])) =>
        {
            "NULL must not hold the DELIMITER or a line break"
        }
        _ => return Ok(()),
    };
    Err(problem.to_owned())
}

fn boolean(value: &str) -> Result<bool, Expected> {
    super::text::boolean(value).ok_or("true or false")
}

fn count(value: &str, least: u64) -> Result<u64, Expected> {
    let expected = if least == 0 { "a whole number from 0" } else { "a whole number from 1" };
    value.trim().parse().ok().filter(|count| *count >= least).ok_or(expected)
}

fn sign(value: &str) -> Result<Option<u8>, Expected> {
    match value.as_bytes() {
        [] => Ok(None),
        [byte] if !b"\r\n ".contains(byte) && !byte.is_ascii_alphanumeric() => Ok(Some(*byte)),
        _ => Err("one ASCII sign, or '' for none"),
    }
}

fn encoding(label: &str) -> Result<Option<String>, Expected> {
    // PostgreSQL's and Python's names.
    let label =
        label.replace("latin-", "latin").replace("win12", "cp12").replace("utf-8-sig", "utf8");
    match encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()) {
        Some(encoding) => Ok((encoding != encoding_rs::UTF_8).then(|| encoding.name().to_owned())),
        None => Err("a name such as utf-8, utf-16, latin1, windows-1252 or shift_jis"),
    }
}

/// Only the order of a date's parts is taken from a format. The rest is plain from each value.
fn date_order(format: &str) -> Result<DateOrder, Expected> {
    let format = format.to_ascii_uppercase();
    if ["ISO8601", "ISO8601C", "DEFAULT"].contains(&format.as_str()) {
        return Ok(DateOrder::YearFirst);
    }
    let parts = format.replace("MON", "M").replace("%B", "M");
    let mut letters: Vec<char> = parts.chars().filter(|own| "DMY".contains(*own)).collect();
    letters.dedup();
    match letters[..] {
        ['D', 'M', 'Y', ..] => Ok(DateOrder::DayFirst),
        ['M', 'D', 'Y', ..] => Ok(DateOrder::MonthFirst),
        ['Y', 'M', 'D', ..] => Ok(DateOrder::YearFirst),
        _ => Err("ISO8601, DMY, MDY, YMD or a pattern such as DD-mon-YYYY"),
    }
}
