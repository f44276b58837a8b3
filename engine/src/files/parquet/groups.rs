//! Row groups: where a scan's columns lie in them, and whether its conditions rule them out.

use std::ops::Range;
use std::sync::Arc;

use datafusion::parquet::arrow::ProjectionMask;

use super::footer::Footer;
use super::source::Source;
use super::{statistics, types};
use crate::files::location::Place;
use crate::files::scan::Scan;
use crate::files::{file_error, matching};
use crate::optimize::skip;
use crate::plan::{Expr, types as sql};
use crate::{Error, Result};

/// A file, and where the scan's columns are in it.
pub struct Matched {
    pub footer: Footer,
    /// Of each of `Scan::inside`, among the file's columns.
    pub places: Vec<usize>,
    pub mask: ProjectionMask,
    /// Of each of `Scan::wanted`, among the columns that `mask` reads.
    pub order: Vec<usize>,
}

#[derive(Clone)]
pub struct Group {
    pub file: Arc<Matched>,
    pub index: usize,
    /// Its rows, counted from the file's first.
    pub rows: Range<u64>,
    /// Those of them that OFFSET and LIMIT leave.
    pub wanted: Range<u64>,
}

impl Matched {
    pub fn new(footer: Footer, scan: &Scan) -> Result<Matched> {
        let (columns, options) = (&scan.inside, &scan.files.options);
        let bad = |cause| file_error(&footer.file.path, cause);
        let places = match scan.files.is_declared {
            true => matching::places(columns, &footer.names(), options),
            false => super::own_places(columns, &footer, options),
        };
        let places = places.map_err(bad)?;
        for at in &scan.wanted {
            let (column, own) = (&columns[*at], &footer.types[places[*at]]);
            if !scan.files.is_declared {
                super::wider(column, own).map_err(bad)?;
            } else if !types::is_convertible(own, &column.data_type) {
                let (name, own) = (footer.names()[places[*at]], sql::name(own));
                let wanted = sql::name(&column.data_type);
                return Err(bad(format!(
                    "its column \"{name}\" is {own}, which cannot be read as {wanted}"
                )));
            }
        }
        let wanted: Vec<usize> = scan.wanted.iter().map(|at| places[*at]).collect();
        let mut read = wanted.clone();
        read.sort_unstable();
        let order = wanted.iter().map(|own| read.partition_point(|it| it < own)).collect();
        let mask = ProjectionMask::roots(footer.arrow.parquet_schema(), wanted);
        Ok(Matched { footer, places, mask, order })
    }
}

impl Group {
    pub fn may_match(&self, scan: &Scan) -> bool {
        let (footer, all) = (&self.file.footer, &scan.files.all);
        let bounds = |value: &Expr| {
            let (before, [own, ..]) = all.split_at(skip::subject(value).as_var()?.0 as usize)
            else {
                return None;
            };
            let inside = before.iter().filter(|column| !column.is_partition).count();
            let place = *self.file.places.get(inside).filter(|_| !own.is_partition)?;
            statistics::bounds(footer, &footer.groups()[self.index], place, &own.data_type)
        };
        scan.files.conditions.iter().all(|condition| skip::may_hold(condition, &bounds))
    }

    /// Where the columns of `mask` lie in the file.
    pub fn ranges(&self, mask: &ProjectionMask) -> impl Iterator<Item = Range<u64>> {
        let columns = self.file.footer.groups()[self.index].columns().iter().enumerate();
        let read = columns.filter(|(leaf, _)| mask.leaf_included(*leaf));
        read.map(|(_, column)| column.byte_range()).map(|(start, bytes)| start..start + bytes)
    }

    pub fn bytes(&self, mask: &ProjectionMask) -> u64 {
        self.ranges(mask).map(|range| range.end - range.start).sum()
    }

    /// The bytes of the scan's columns.
    pub fn source(&self, place: &Place) -> Result<Source> {
        let Matched { footer: Footer { file, .. }, mask, .. } = &*self.file;
        Source::new(place, file, self.ranges(mask).collect())
            .map_err(|error| file_error(&file.path, error))
    }

    pub fn damaged(&self, cause: &str) -> Error {
        let cause = format!("its row group {} is damaged ({cause})", self.index + 1);
        file_error(&self.file.footer.file.path, cause)
    }
}
