//! Vectors to and from Arrow arrays in their carrier types.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, GenericByteViewArray, PrimitiveArray,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, ByteViewType, DataType, Decimal128Type, Float32Type, Float64Type,
    Int32Type, Int64Type,
};

use super::{Buffer, Lane, Mask, Values, Vector};
use crate::plan::Class;

impl Vector {
    /// An array in the carrier of any class.
    pub fn from_carrier(array: &ArrayRef) -> Vector {
        fn lanes<P: ArrowPrimitiveType<Native: bytemuck::Pod>, T: Lane>(
            array: &ArrayRef,
        ) -> Values {
            T::wrap(Buffer::copy_of(bytemuck::cast_slice(array.as_primitive::<P>().values())))
        }
        let mut vector = Vector::of_arrow(array.clone());
        vector.values = match array.data_type() {
            DataType::Boolean => Values::Bool(Mask::from_arrow(array.as_boolean().values())),
            DataType::Int32 => lanes::<Int32Type, i32>(array),
            DataType::Int64 => lanes::<Int64Type, i64>(array),
            DataType::Decimal128(..) => lanes::<Decimal128Type, i128>(array),
            DataType::Float32 => lanes::<Float32Type, i32>(array),
            DataType::Float64 => lanes::<Float64Type, i64>(array),
            _ => return vector,
        };
        vector
    }

    /// The vector in the carrier of `class`.
    pub fn to_array(self: Arc<Self>, class: Class) -> ArrayRef {
        fn primitive<P: ArrowPrimitiveType<Native: bytemuck::Pod>, T: Lane>(
            vector: &Vector,
        ) -> PrimitiveArray<P> {
            let values = bytemuck::cast_slice(vector.lanes::<T>()).to_vec();
            PrimitiveArray::new(values.into(), vector.null_buffer())
        }
        let vector = self.into_class(class);
        match class {
            Class::Bool => {
                Arc::new(BooleanArray::new(vector.bools().to_arrow(), vector.null_buffer()))
            }
            Class::I32 => Arc::new(primitive::<Int32Type, i32>(&vector)),
            Class::I64 => Arc::new(primitive::<Int64Type, i64>(&vector)),
            Class::I128 => {
                let carrier = class.carrier(&DataType::Null);
                Arc::new(primitive::<Decimal128Type, i128>(&vector).with_data_type(carrier))
            }
            Class::F32 => Arc::new(primitive::<Float32Type, i32>(&vector)),
            Class::F64 => Arc::new(primitive::<Float64Type, i64>(&vector)),
            Class::Text | Class::Opaque => vector.arrow().clone(),
        }
    }

    /// The same values, fit to keep: text lets go of the bytes of rows that it does not have.
    pub fn detached(self: Arc<Self>) -> Arc<Vector> {
        fn compact<T: ByteViewType>(array: &GenericByteViewArray<T>) -> Option<ArrayRef> {
            let mut held_bytes = 0;
            let limit_bytes = 2 * array.total_buffer_bytes_used();
            let is_wasteful = array.data_buffers().iter().any(|buffer| {
                held_bytes += buffer.len();
                held_bytes > limit_bytes
            });
            is_wasteful.then(|| Arc::new(array.gc()) as ArrayRef)
        }
        let Values::Arrow(array) = &self.values else { return self };
        let compacted = match array.data_type() {
            DataType::Utf8View => compact(array.as_string_view()),
            DataType::BinaryView => compact(array.as_binary_view()),
            _ => None,
        };
        compacted.map_or(self, |array| Arc::new(Vector::of_arrow(array)))
    }

    fn null_buffer(&self) -> Option<NullBuffer> {
        self.valid.as_ref().map(|valid| NullBuffer::new(valid.to_arrow()))
    }
}
