//! Lists of texts that travel among a kernel's constants.

/// For each text its first byte, counted from the table's start, and its length. Then the bytes.
#[derive(Debug)]
pub struct TextTable {
    pub(crate) count: u32,
    pub(crate) words: Vec<u32>,
}

impl TextTable {
    pub fn new<'a>(texts: impl IntoIterator<Item = &'a str>) -> TextTable {
        let texts: Vec<&str> = texts.into_iter().collect();
        let mut words = vec![0; 2 * texts.len()];
        for (index, text) in texts.iter().enumerate() {
            (words[2 * index], words[2 * index + 1]) = (4 * words.len() as u32, text.len() as u32);
            words.extend(words_of(text));
        }
        // An empty table still has a place to read.
        words.extend([0, 0]);
        TextTable { count: texts.len() as u32, words }
    }
}

pub(crate) fn words_of(text: &str) -> impl Iterator<Item = u32> {
    let word = |bytes: &[u8]| bytes.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
    text.as_bytes().chunks(4).map(word)
}
