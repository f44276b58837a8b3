//! Memory for vectors, recycled within each thread so that a batch neither allocates nor clears it.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;

/// A run of plain values.
pub struct Buffer<T> {
    cells: Vec<Cell>,
    len: usize,
    values: PhantomData<T>,
}

/// Aligned for every value that a buffer holds.
type Cell = u128;

/// Spare buffers have 2 to the power of 0 up to this many cells, which is 256 KiB.
const LARGEST_SPARE: usize = 14;
const SPARES_PER_SIZE: usize = 16;

thread_local! {
    static SPARES: RefCell<[Vec<Vec<Cell>>; LARGEST_SPARE + 1]> =
        const { RefCell::new([const { Vec::new() }; LARGEST_SPARE + 1]) };
}

fn allocate(size_bytes: usize) -> Vec<Cell> {
    let cells = size_bytes.div_ceil(size_of::<Cell>());
    let size = cells.next_power_of_two().ilog2() as usize;
    if size > LARGEST_SPARE {
        return vec![0; cells];
    }
    SPARES.with_borrow_mut(|spares| spares[size].pop()).unwrap_or_else(|| vec![0; 1 << size])
}

fn recycle(cells: Vec<Cell>) {
    if cells.len().is_power_of_two() {
        // A thread that is ending has no spares left, and the memory is simply freed.
        let _ = SPARES.try_with(|spares| {
            if let Some(spares) = spares.borrow_mut().get_mut(cells.len().ilog2() as usize)
                && spares.len() < SPARES_PER_SIZE
            {
                spares.push(cells);
            }
        });
    }
}

impl<T: Pod> Buffer<T> {
    /// Holds whatever its last user left, for the caller to overwrite.
    #[inline]
    pub fn stale(len: usize) -> Buffer<T> {
        Buffer { cells: allocate(len * size_of::<T>()), len, values: PhantomData }
    }

    #[inline]
    pub fn filled(len: usize, value: T) -> Buffer<T> {
        let mut buffer = Buffer::stale(len);
        buffer.fill(value);
        buffer
    }

    pub fn copy_of(values: &[T]) -> Buffer<T> {
        let mut buffer = Buffer::stale(values.len());
        buffer.copy_from_slice(values);
        buffer
    }

    /// The memory that it takes.
    pub fn size_bytes(&self) -> usize {
        size_of_val(&self.cells[..])
    }

    /// Changes the length. New values are stale.
    pub fn set_len(&mut self, len: usize) {
        if len * size_of::<T>() > size_of_val(&self.cells[..]) {
            let mut larger = Buffer::stale(len.max(2 * self.len));
            larger[..self.len].copy_from_slice(self);
            *self = larger;
        }
        self.len = len;
    }

    /// Appends `value` until there are at least `len`.
    pub fn grow(&mut self, len: usize, value: T) {
        let old_len = self.len;
        if len > old_len {
            self.set_len(len);
            self[old_len..].fill(value);
        }
    }

    /// The same bits as another type of the same size.
    pub fn cast<U: Pod>(mut self) -> Buffer<U> {
        const { assert!(size_of::<T>() == size_of::<U>()) };
        Buffer { cells: std::mem::take(&mut self.cells), len: self.len, values: PhantomData }
    }
}

impl<T> Default for Buffer<T> {
    fn default() -> Buffer<T> {
        Buffer { cells: Vec::new(), len: 0, values: PhantomData }
    }
}

impl<T: Pod> Clone for Buffer<T> {
    fn clone(&self) -> Buffer<T> {
        Buffer::copy_of(self)
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        recycle(std::mem::take(&mut self.cells));
    }
}

impl<T: Pod> Deref for Buffer<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &bytemuck::cast_slice(&self.cells)[..self.len]
    }
}

impl<T: Pod> DerefMut for Buffer<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut bytemuck::cast_slice_mut(&mut self.cells)[..self.len]
    }
}
