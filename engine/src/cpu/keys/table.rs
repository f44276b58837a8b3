//! A hash table that numbers distinct keys in the order it meets them.
//!
//! Invariant: equal hashes never stand for equal keys unless they are. The hash of an integer, or of
//! a string of a given length up to [`WORD_BYTES`], is a permutation of it. Longer strings are compared.

use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayBuilder, AsArray, BinaryViewArray, BinaryViewBuilder};
use foldhash::fast::RandomState;

use super::bits::with_keys;
use crate::cpu::data::loops::PREFETCH_ROWS;
use crate::cpu::data::{Buffer, Lane, Values, Vector, loops};

/// Open addressing with linear probing, at most half full. A slot is chosen by a hash's low bits,
/// which leaves the high ones to choose between tables.
pub struct KeyTable {
    slots: Vec<Slot>,
    keys: KeyList,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    hash: u64,
    /// The key's number plus one, or zero in an empty slot.
    entry: u32,
    /// The length of a byte string.
    key_bytes: u32,
}

const WORD_BYTES: u32 = 8;

/// Keys in the order they were added.
pub enum KeyList {
    Integers(Buffer<i64>),
    Bytes(BinaryViewBuilder),
}

/// Seeded anew in each process, so that no data set collides for ever.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

/// The keys, if they are byte strings.
pub fn byte_keys(keys: &Vector) -> Option<&BinaryViewArray> {
    if let Values::Arrow(array) = &keys.values { array.as_binary_view_opt() } else { None }
}

/// Integers that hash as the keys do: the keys themselves, unless they are byte strings.
pub fn digests(keys: Arc<Vector>) -> Arc<Vector> {
    byte_keys(&keys).map(digest_strings).map_or(keys, Arc::new)
}

fn digest_strings(strings: &BinaryViewArray) -> Vector {
    let (hasher, mut digests) = (&*HASHER, Buffer::stale(strings.len()));
    let views = strings.views();
    for (row, (digest, &view)) in digests.iter_mut().zip(views).enumerate() {
        // Once rows have been partitioned or joined, their bytes lie anywhere.
        if views.get(row + PREFETCH_ROWS).is_some_and(|&ahead| ahead as u32 > WORD_BYTES) {
            prefetch_string(strings.value(row + PREFETCH_ROWS));
        }
        // A view holds a short string itself, after its length and padded with zeros.
        *digest = match view as u32 {
            ..=WORD_BYTES => (view >> 32) as i64,
            _ => hasher.hash_one(strings.value(row)) as i64,
        };
    }
    Vector::of(digests, None)
}

/// Asks for both ends, which is all of most keys.
#[inline]
pub fn prefetch_string(bytes: &[u8]) {
    loops::prefetch(bytes);
    loops::prefetch(&bytes[bytes.len().saturating_sub(1)..]);
}

pub fn hash_keys(keys: &Vector) -> Buffer<u64> {
    let (seed, digested) = (HASHER.hash_one(0), byte_keys(keys).map(digest_strings));
    with_keys!(digested.as_ref().unwrap_or(keys), keys => loops::map(keys, move |key| permute(key.cast(), seed)))
}

/// Each step can be undone, so distinct keys have distinct results.
#[inline(always)]
fn permute(key: i64, seed: u64) -> u64 {
    let mix = |bits: u64| {
        let product = bits.wrapping_mul(0xd6e8_feb8_6659_fd93);
        product ^ product >> 32
    };
    mix(mix(key as u64 ^ seed))
}

impl KeyList {
    pub fn new(of_integers: bool) -> KeyList {
        match of_integers {
            true => KeyList::Integers(Buffer::default()),
            false => KeyList::Bytes(BinaryViewBuilder::with_capacity(0)),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            KeyList::Integers(keys) => keys.len(),
            KeyList::Bytes(keys) => keys.len(),
        }
    }

    pub fn size_bytes(&self) -> usize {
        match self {
            KeyList::Integers(keys) => keys.size_bytes(),
            KeyList::Bytes(keys) => keys.allocated_size(),
        }
    }

    pub fn finish(self) -> Vector {
        match self {
            KeyList::Integers(keys) => Vector::of(keys, None),
            KeyList::Bytes(mut keys) => Vector::of_arrow(Arc::new(keys.finish())),
        }
    }

    /// Adds each key that differs from the one before it, and returns every key's number.
    pub fn add_runs(&mut self, keys: &Vector) -> Buffer<u32> {
        let mut numbers = Buffer::stale(keys.len());
        match self {
            KeyList::Integers(list) => {
                with_keys!(keys, keys => integer_runs(list, keys, &mut numbers))
            }
            KeyList::Bytes(list) => {
                let keys = keys.arrow().as_binary_view().bytes_iter();
                for (number, key) in numbers.iter_mut().zip(keys) {
                    if list.len().checked_sub(1).is_none_or(|last| list.get_value(last) != key) {
                        list.append_value(key);
                    }
                    *number = list.len() as u32 - 1;
                }
            }
        }
        numbers
    }
}

fn integer_runs<T: Lane>(list: &mut Buffer<i64>, keys: &[T], numbers: &mut [u32]) {
    let Some(first) = keys.first() else { return };
    list.grow(1, first.cast());
    let mut last = list.len() - 1;
    list.set_len(last + 1 + keys.len());
    let entries = &mut **list;
    let mut previous = entries[last];
    for (number, key) in numbers.iter_mut().zip(keys) {
        let key = key.cast::<i64>();
        last += usize::from(key != previous);
        (entries[last], previous, *number) = (key, key, last as u32);
    }
    list.set_len(last + 1);
}

impl KeyTable {
    pub fn new(of_integers: bool, expected_keys: usize) -> KeyTable {
        let slots = vec![Slot::default(); (2 * expected_keys).next_power_of_two().max(16)];
        KeyTable { slots, keys: KeyList::new(of_integers) }
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn size_bytes(&self) -> usize {
        size_of_val(&self.slots[..]) + self.keys.size_bytes()
    }

    pub fn into_keys(self) -> KeyList {
        self.keys
    }

    /// Adds the keys that are new, and returns every key's number.
    pub fn add(&mut self, keys: &Vector) -> Buffer<u32> {
        let hashes = hash_keys(keys);
        self.reserve(hashes.len());
        let mut len = self.len();
        match &mut self.keys {
            KeyList::Integers(list) => {
                list.set_len(len + hashes.len());
                let entries = &mut **list;
                let keys: &Vector = keys;
                let numbers = with_keys!(keys, keys => add_each(&mut self.slots, &hashes, |_| 0, |row, known| {
                    known.or_else(|| {
                        entries[len] = keys[row].cast();
                        len += 1;
                        Some(len as u32 - 1)
                    })
                }));
                list.set_len(len);
                numbers
            }
            KeyList::Bytes(list) => {
                let keys = keys.arrow().as_binary_view();
                let key_bytes = |row: usize| keys.views()[row] as u32;
                add_each(&mut self.slots, &hashes, key_bytes, |row, known| match known {
                    Some(_) if key_bytes(row) <= WORD_BYTES => known,
                    Some(number) => {
                        known.filter(|_| list.get_value(number as usize) == keys.value(row))
                    }
                    None => {
                        list.append_value(keys.value(row));
                        Some(list.len() as u32 - 1)
                    }
                })
            }
        }
    }

    #[inline]
    pub fn prefetch(&self, hash: u64) {
        loops::prefetch(&self.slots[hash as usize & (self.slots.len() - 1)]);
    }

    /// The bytes of a key; none of an integer.
    #[inline]
    pub fn bytes(&self, number: u32) -> &[u8] {
        match &self.keys {
            KeyList::Integers(_) => &[],
            KeyList::Bytes(list) => list.get_value(number as usize),
        }
    }

    /// The first number with this hash that `is_wanted`.
    #[inline]
    pub fn find(&self, hash: u64, is_wanted: impl Fn(u32) -> bool) -> Option<u32> {
        let last = self.slots.len() - 1;
        let mut index = hash as usize & last;
        loop {
            let slot = self.slots[index];
            let number = slot.entry.checked_sub(1)?;
            if slot.hash == hash && is_wanted(number) {
                return Some(number);
            }
            index = (index + 1) & last;
        }
    }

    fn reserve(&mut self, more_keys: usize) {
        let needed = 2 * self.len() + more_keys + more_keys / 2;
        if needed <= self.slots.len() {
            return;
        }
        let larger = vec![Slot::default(); needed.next_power_of_two().max(2 * self.slots.len())];
        let (old, last) = (std::mem::replace(&mut self.slots, larger), self.slots.len() - 1);
        for slot in old.into_iter().filter(|slot| slot.entry != 0) {
            let mut index = slot.hash as usize & last;
            while self.slots[index].entry != 0 {
                index = (index + 1) & last;
            }
            self.slots[index] = slot;
        }
    }
}

/// Finds or makes a slot for each hash. `resolve(row, Some(number))` confirms that a row has the
/// key of that number, and `resolve(row, None)` adds the row's key and numbers it.
#[inline]
fn add_each(
    slots: &mut [Slot],
    hashes: &[u64],
    key_bytes: impl Fn(usize) -> u32,
    mut resolve: impl FnMut(usize, Option<u32>) -> Option<u32>,
) -> Buffer<u32> {
    let last = slots.len() - 1;
    let mut numbers = Buffer::stale(hashes.len());
    for (row, (&hash, result)) in hashes.iter().zip(numbers.iter_mut()).enumerate() {
        if let Some(&ahead) = hashes.get(row + PREFETCH_ROWS) {
            loops::prefetch(&slots[ahead as usize & last]);
        }
        let (mut index, key_bytes) = (hash as usize & last, key_bytes(row));
        *result = loop {
            let slot = &mut slots[index];
            if (slot.entry == 0 || slot.hash == hash && slot.key_bytes == key_bytes)
                && let Some(number) = resolve(row, slot.entry.checked_sub(1))
            {
                *slot = Slot { hash, entry: number + 1, key_bytes };
                break number;
            }
            index = (index + 1) & last;
        };
    }
    numbers
}
