//! A batch as the bytes of a spool block.
//!
//! Blocks are small when memory is, so the form has no header: the schema and the number of rows stay
//! in memory. Integers are narrowed, a text is its length and its bytes, and the types that no
//! executor computes on go in Arrow's IPC form.

use std::sync::Arc;

use bytemuck::Pod;
use datafusion::arrow::array::{
    Array, ArrayRef, ArrowNativeTypeOp, AsArray, BooleanArray, GenericByteViewArray,
    PrimitiveArray, RecordBatch, make_view,
};
use datafusion::arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, BinaryViewType, ByteViewType, DataType, Decimal128Type, Float32Type,
    Float64Type, Int32Type, Int64Type, SchemaRef, StringViewType,
};
use datafusion::arrow::ipc::reader::StreamDecoder;
use datafusion::arrow::ipc::writer::StreamWriter;

use crate::{Error, Result, exec};

/// The byte that starts a column.
const ALL_VALID: u8 = 0;
const SOME_NULL: u8 = 1;
const IPC: u8 = 2;

trait Integer: ArrowNativeTypeOp + Pod + Ord + Into<i128> {}
impl<T: ArrowNativeTypeOp + Pod + Ord + Into<i128>> Integer for T {}

pub fn encode(batch: &RecordBatch, size_bytes: u64) -> Result<Vec<u8>> {
    let mut writer = Writer(Vec::with_capacity(size_bytes as usize + 64));
    batch.columns().iter().try_for_each(|array| writer.column(array))?;
    Ok(writer.0)
}

/// # Safety
///
/// `bytes` are what [`encode`] made of a batch with this schema and this many rows. Text is not
/// validated again.
pub unsafe fn decode(bytes: Vec<u8>, schema: &SchemaRef, rows: usize) -> Result<RecordBatch> {
    let mut reader = Reader { bytes: Buffer::from_vec(bytes), at: 0, rows };
    let columns = schema.fields().iter().map(|field| reader.column(field.data_type()));
    exec::batch(schema, columns.collect::<Result<_>>()?, rows)
}

struct Writer(Vec<u8>);

impl Writer {
    fn column(&mut self, array: &ArrayRef) -> Result<()> {
        let start = self.0.len();
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        self.0.push(if nulls.is_some() { SOME_NULL } else { ALL_VALID });
        nulls.into_iter().for_each(|nulls| self.bits(nulls.inner()));
        // A view's offset has 31 bits.
        let is_short = || super::size_bytes(array) <= i32::MAX as u64;
        match array.data_type() {
            DataType::Boolean => self.bits(array.as_boolean().values()),
            DataType::Int32 => self.integers(array.as_primitive::<Int32Type>().values()),
            DataType::Int64 => self.integers(array.as_primitive::<Int64Type>().values()),
            DataType::Decimal128(..) => {
                self.integers(array.as_primitive::<Decimal128Type>().values());
            }
            DataType::Float32 => self.plain(array.as_primitive::<Float32Type>().values()),
            DataType::Float64 => self.plain(array.as_primitive::<Float64Type>().values()),
            DataType::Utf8View if is_short() => self.texts(array.as_string_view()),
            DataType::BinaryView if is_short() => self.texts(array.as_binary_view()),
            _ => {
                let alone = RecordBatch::try_from_iter([("", array.clone())])?;
                let mut stream = StreamWriter::try_new(Vec::new(), alone.schema_ref())?;
                stream.write(&alone)?;
                let stream = stream.into_inner()?;
                self.0.truncate(start);
                self.0.push(IPC);
                self.plain(&[stream.len()]);
                self.plain(&stream);
            }
        }
        Ok(())
    }

    fn plain<T: Pod>(&mut self, values: &[T]) {
        self.0.extend_from_slice(bytemuck::cast_slice(values));
    }

    fn bits(&mut self, bits: &BooleanBuffer) {
        self.plain(&bits.sliced()[..bits.len().div_ceil(8)]);
    }

    /// A width, and unless it is 0, the least value and each one's distance from that.
    fn integers<T: Integer>(&mut self, values: &[T]) {
        let first = values.first().copied().unwrap_or_default();
        let (min, max) =
            values.iter().fold((first, first), |(min, max), &it| (min.min(it), max.max(it)));
        match Into::<i128>::into(max).abs_diff(min.into()) {
            ..=0xff => self.distances::<T, 1>(values, min),
            0x100..=0xffff => self.distances::<T, 2>(values, min),
            0x1_0000..=0xffff_ffff if size_of::<T>() > 4 => self.distances::<T, 4>(values, min),
            _ => {
                self.0.push(0);
                self.plain(values);
            }
        }
    }

    fn distances<T: Integer, const WIDTH: usize>(&mut self, values: &[T], min: T) {
        self.0.push(WIDTH as u8);
        self.plain(&[min]);
        let start = self.0.len();
        self.0.resize(start + WIDTH * values.len(), 0);
        for (bytes, value) in self.0[start..].as_chunks_mut::<WIDTH>().0.iter_mut().zip(values) {
            let distance = value.sub_wrapping(min).as_usize() as u32;
            bytes.copy_from_slice(&distance.to_le_bytes()[..WIDTH]);
        }
    }

    fn texts<T: ByteViewType>(&mut self, array: &GenericByteViewArray<T>) {
        self.integers(&array.lengths().collect::<Vec<u32>>());
        array.bytes_iter().for_each(|text| self.0.extend_from_slice(text));
    }
}

/// Exists only inside [`decode`], over bytes that its caller vouches for.
struct Reader {
    bytes: Buffer,
    at: usize,
    rows: usize,
}

impl Reader {
    fn column(&mut self, data_type: &DataType) -> Result<ArrayRef> {
        fn primitive<P: ArrowPrimitiveType>(
            values: Vec<P::Native>,
            nulls: Option<NullBuffer>,
            data_type: &DataType,
        ) -> ArrayRef {
            Arc::new(
                PrimitiveArray::<P>::new(values.into(), nulls).with_data_type(data_type.clone()),
            )
        }
        let nulls = match self.one() {
            ALL_VALID => None,
            SOME_NULL => Some(NullBuffer::new(self.bits())),
            _ => return self.ipc(),
        };
        Ok(match data_type {
            DataType::Boolean => Arc::new(BooleanArray::new(self.bits(), nulls)),
            DataType::Int32 => primitive::<Int32Type>(self.integers(), nulls, data_type),
            DataType::Int64 => primitive::<Int64Type>(self.integers(), nulls, data_type),
            DataType::Decimal128(..) => {
                primitive::<Decimal128Type>(self.integers(), nulls, data_type)
            }
            DataType::Float32 => primitive::<Float32Type>(self.plain(), nulls, data_type),
            DataType::Float64 => primitive::<Float64Type>(self.plain(), nulls, data_type),
            DataType::Utf8View => self.texts::<StringViewType>(nulls),
            DataType::BinaryView => self.texts::<BinaryViewType>(nulls),
            _ => return Err(Error::internal("a spooled block has an unknown column")),
        })
    }

    fn ipc(&mut self) -> Result<ArrayRef> {
        let size_bytes = self.one();
        let alone = StreamDecoder::new().decode(&mut Buffer::from(self.take(size_bytes)))?;
        let alone = alone.ok_or_else(|| Error::internal("a spooled block holds no batch"))?;
        Ok(alone.column(0).clone())
    }

    fn take(&mut self, size_bytes: usize) -> &[u8] {
        self.at += size_bytes;
        &self.bytes[self.at - size_bytes..self.at]
    }

    fn one<T: Pod>(&mut self) -> T {
        bytemuck::pod_read_unaligned(self.take(size_of::<T>()))
    }

    fn plain<T: Pod>(&mut self) -> Vec<T> {
        let bytes = self.take(size_of::<T>() * self.rows);
        bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect()
    }

    fn bits(&mut self) -> BooleanBuffer {
        BooleanBuffer::new(Buffer::from(self.take(self.rows.div_ceil(8))), 0, self.rows)
    }

    fn integers<T: Integer>(&mut self) -> Vec<T> {
        match self.one::<u8>() {
            1 => self.distances::<T, 1>(),
            2 => self.distances::<T, 2>(),
            4 => self.distances::<T, 4>(),
            _ => self.plain(),
        }
    }

    fn distances<T: Integer, const WIDTH: usize>(&mut self) -> Vec<T> {
        let min: T = self.one();
        let value = |bytes: &[u8; WIDTH]| {
            let mut distance = [0; 4];
            distance[..WIDTH].copy_from_slice(bytes);
            min.add_wrapping(T::usize_as(u32::from_le_bytes(distance) as usize))
        };
        self.take(WIDTH * self.rows).as_chunks::<WIDTH>().0.iter().map(value).collect()
    }

    fn texts<T: ByteViewType>(&mut self, nulls: Option<NullBuffer>) -> ArrayRef {
        let lengths: Vec<u32> = self.integers();
        let start = self.at;
        let view = |length: u32| {
            let offset = (self.at - start) as u32;
            make_view(self.take(length as usize), 0, offset)
        };
        let views: Vec<u128> = lengths.into_iter().map(view).collect();
        let heap = self.bytes.slice_with_length(start, self.at - start);
        // SAFETY: each view was just made from its bytes in `heap`, and those were a value of a
        // valid array of this type, as the caller of `decode` promises.
        Arc::new(unsafe {
            GenericByteViewArray::<T>::new_unchecked(views.into(), [heap].into(), nulls)
        })
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{
        Decimal128Array, Float32Array, Int32Array, Int64Array, ListArray, NullArray,
        StringViewArray,
    };

    use super::*;

    #[test]
    fn every_kind_of_column_comes_back() {
        let rows = || (0..70_i32).map(|row| (row % 7 != 3).then_some(row));
        let ends = |row: i32, span: i64| if row % 2 == 0 { -5 } else { span - 5 };
        let mut columns: Vec<ArrayRef> = vec![
            Arc::new(BooleanArray::from_iter(rows().map(|row| Some(row? % 3 == 0)))),
            Arc::new(Int32Array::from_iter_values((0..70).map(|row| i32::MIN ^ -(row % 2)))),
            Arc::new(Float32Array::from_iter(rows().map(|row| Some(1.0 / row? as f32)))),
            Arc::new(Decimal128Array::from_iter(rows().map(|row| Some(i128::from(row?) << 90)))),
            Arc::new(Decimal128Array::from_iter_values((0..70).map(|row| (1 << 100) - row))),
            Arc::new(StringViewArray::from_iter(rows().map(|row| Some("é".repeat(row? as usize))))),
            Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(
                rows().map(|row| Some([row, Some(row?)])),
            )),
            Arc::new(NullArray::new(70)),
        ];
        for span in [0, 0xff, 0x100, 0xffff, 0x1_0000, 0xffff_ffff, 0x1_0000_0000] {
            columns
                .push(Arc::new(Int64Array::from_iter_values((0..70).map(|row| ends(row, span)))));
        }
        let all = RecordBatch::try_from_iter(columns.into_iter().map(|array| ("", array))).unwrap();
        for batch in [all.slice(3, 65), all.slice(4, 2), all.slice(9, 0), all] {
            let bytes = encode(&batch, 0).unwrap();
            // SAFETY: the bytes are this batch's.
            let back = unsafe { decode(bytes, batch.schema_ref(), batch.num_rows()) }.unwrap();
            back.columns().iter().for_each(|array| array.to_data().validate_full().unwrap());
            assert_eq!(back, batch);
        }
    }
}
