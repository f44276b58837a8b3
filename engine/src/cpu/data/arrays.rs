//! Vectors to and from Arrow arrays in their carrier types.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, PrimitiveArray, RecordBatch,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Field, Float32Type, Float64Type, Int32Type,
    Int64Type, Schema,
};

use super::{Buffer, Lane, Mask, Values, Vector};
use crate::plan::Class;
use crate::{Result, exec, memory};

/// The name of a packed column that was an Arrow array already.
const AS_IT_IS: &str = "array";

/// Vectors of any kind as a batch, which can be parked.
pub fn pack(vectors: &[Arc<Vector>], rows: usize) -> Result<RecordBatch> {
    let column = |vector: &Arc<Vector>| {
        let (class, name) = match vector.values {
            Values::Bool(_) => (Class::Bool, ""),
            Values::I32(_) => (Class::I32, ""),
            Values::I64(_) => (Class::I64, ""),
            Values::I128(_) => (Class::I128, ""),
            Values::Arrow(_) => (Class::Opaque, AS_IT_IS),
        };
        let array = vector.clone().to_array(class);
        (Field::new(name, array.data_type().clone(), true), array)
    };
    let (fields, arrays): (Vec<_>, _) = vectors.iter().map(column).unzip();
    exec::batch(&Arc::new(Schema::new(fields)), arrays, rows)
}

/// The vectors that were packed.
pub fn unpack(batch: &RecordBatch) -> Vec<Arc<Vector>> {
    let vector = |(array, field): (&ArrayRef, &Arc<Field>)| match field.name() == AS_IT_IS {
        true => Vector::of_arrow(array.clone()),
        false => Vector::from_carrier(array),
    };
    batch.columns().iter().zip(batch.schema_ref().fields()).map(vector).map(Arc::new).collect()
}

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
        let Values::Arrow(array) = &self.values else { return self };
        memory::compact(array).map_or(self, |array| Arc::new(Vector::of_arrow(array)))
    }

    fn null_buffer(&self) -> Option<NullBuffer> {
        self.valid.as_ref().map(|valid| NullBuffer::new(valid.to_arrow()))
    }
}
