//! A set of distinct texts in byte order, so that codes group, join and sort as the texts do.

use datafusion::arrow::array::{Array, StringViewArray};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Vec<String>", into = "Vec<String>")]
pub struct Dictionary {
    entries: StringViewArray,
}

impl Dictionary {
    /// The dictionary of `texts`, which may repeat and come in any order.
    pub fn of<'a>(texts: impl IntoIterator<Item = &'a str>) -> Dictionary {
        let mut texts: Vec<&str> = texts.into_iter().collect();
        texts.sort_unstable();
        texts.dedup();
        Dictionary { entries: StringViewArray::from_iter_values(texts) }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn size_bytes(&self) -> usize {
        self.entries.get_buffer_memory_size()
    }

    pub fn entries(&self) -> &StringViewArray {
        &self.entries
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().flatten()
    }

    /// The code of `text`, or else the code of the first entry after it.
    pub fn search(&self, text: &str) -> Result<usize, usize> {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            match self.entries.value(middle).cmp(text) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Equal => return Ok(middle),
                std::cmp::Ordering::Greater => high = middle,
            }
        }
        Err(low)
    }
}

impl PartialEq for Dictionary {
    fn eq(&self, other: &Dictionary) -> bool {
        self.len() == other.len() && self.iter().eq(other.iter())
    }
}

// Lets `Arc<Dictionary>` compare by address first.
impl Eq for Dictionary {}

impl From<Vec<String>> for Dictionary {
    fn from(texts: Vec<String>) -> Dictionary {
        Dictionary::of(texts.iter().map(String::as_str))
    }
}

impl From<Dictionary> for Vec<String> {
    fn from(dictionary: Dictionary) -> Vec<String> {
        dictionary.iter().map(str::to_owned).collect()
    }
}
