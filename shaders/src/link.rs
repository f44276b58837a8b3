//! The linker: adds to generated text the hand-written items that it uses, and no others.
//!
//! An item is a paragraph of a `.wgsl` file that starts in the first column. WGSL cannot pass a
//! binding to a function, so a block that works on one is a template: it is copied for each, with
//! the binding's name for `SELF`. A name that nothing declares is an error when the text is parsed.

use std::collections::HashMap;

use crate::tree::Symbol;
use crate::{Program, print};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Block {
    Pipeline,
    PrefixSum,
    Merge,
    RadixSurvey,
    RadixGather,
    RadixCount,
    RadixScatter,
    ExactResult,
    Slots,
    Memory,
    MemoryAtomic,
    MemorySplit,
    Unpack,
    Bitmap,
    HashTable,
    Accumulate,
    ExactSum,
    MemoryPair,
    Ranges,
    Search,
    Text,
    TextPair,
    TextPrint,
    TextRead,
}

/// The blocks that are not templates.
const LIBRARY: [&str; 9] = [
    include_str!("../wgsl/blocks/reading.wgsl"),
    include_str!("../wgsl/blocks/exact_term.wgsl"),
    include_str!("../wgsl/blocks/float_arithmetic.wgsl"),
    include_str!("../wgsl/blocks/utf8.wgsl"),
    include_str!("../wgsl/blocks/status.wgsl"),
    include_str!("../wgsl/blocks/integer.wgsl"),
    include_str!("../wgsl/blocks/wide.wgsl"),
    include_str!("../wgsl/blocks/date.wgsl"),
    include_str!("../wgsl/blocks/float.wgsl"),
];

impl Block {
    fn text(self) -> &'static str {
        match self {
            Block::Pipeline => include_str!("../wgsl/kernels/pipeline.wgsl"),
            Block::PrefixSum => include_str!("../wgsl/kernels/prefix_sum.wgsl"),
            Block::Merge => include_str!("../wgsl/kernels/merge.wgsl"),
            Block::RadixSurvey => include_str!("../wgsl/kernels/radix_survey.wgsl"),
            Block::RadixGather => include_str!("../wgsl/kernels/radix_gather.wgsl"),
            Block::RadixCount => include_str!("../wgsl/kernels/radix_count.wgsl"),
            Block::RadixScatter => include_str!("../wgsl/kernels/radix_scatter.wgsl"),
            Block::ExactResult => include_str!("../wgsl/kernels/exact_result.wgsl"),
            Block::ExactSum => include_str!("../wgsl/blocks/exact_sum.wgsl"),
            Block::MemoryPair => include_str!("../wgsl/blocks/memory_pair.wgsl"),
            Block::Slots => include_str!("../wgsl/blocks/slots.wgsl"),
            Block::Memory => include_str!("../wgsl/blocks/memory.wgsl"),
            Block::MemoryAtomic => include_str!("../wgsl/blocks/memory_atomic.wgsl"),
            Block::MemorySplit => include_str!("../wgsl/blocks/memory_split.wgsl"),
            Block::Unpack => include_str!("../wgsl/blocks/unpack.wgsl"),
            Block::Bitmap => include_str!("../wgsl/blocks/bitmap.wgsl"),
            Block::HashTable => include_str!("../wgsl/blocks/hash_table.wgsl"),
            Block::Accumulate => include_str!("../wgsl/blocks/accumulate.wgsl"),
            Block::Text => include_str!("../wgsl/blocks/text.wgsl"),
            Block::TextPair => include_str!("../wgsl/blocks/text_pair.wgsl"),
            Block::TextPrint => include_str!("../wgsl/blocks/text_print.wgsl"),
            Block::TextRead => include_str!("../wgsl/blocks/text_read.wgsl"),
            Block::Ranges => include_str!("../wgsl/blocks/ranges.wgsl"),
            Block::Search => include_str!("../wgsl/blocks/search.wgsl"),
        }
    }
}

/// One copy of a template.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Instance {
    pub block: Block,
    pub owner: Symbol,
    /// What stands for the template's other placeholders.
    pub names: Vec<(&'static str, Symbol)>,
    pub numbers: Vec<(&'static str, u32)>,
}

impl Instance {
    pub fn new(block: Block, owner: &Symbol) -> Instance {
        Instance { block, owner: owner.clone(), names: Vec::new(), numbers: Vec::new() }
    }

    fn text(&self) -> String {
        let mut values = vec![("SELF", self.owner.to_string())];
        values.extend(self.names.iter().map(|(key, name)| (*key, name.to_string())));
        values.extend(self.numbers.iter().map(|(key, number)| (*key, format!("{number}u"))));
        let replace = |piece: &str| {
            let stem = piece.split(|c| !is_word(c) || c == '_').next().unwrap_or(piece);
            match values.iter().find(|(key, _)| *key == stem) {
                Some((_, value)) => format!("{value}{}", &piece[stem.len()..]),
                None => piece.to_owned(),
            }
        };
        self.block.text().split_inclusive(|c| !is_word(c)).map(replace).collect()
    }
}

pub(crate) fn link(program: &Program) -> String {
    let generated = print::program(program);
    let mut texts = vec![print::shared_declarations(), program.entry.text().to_owned()];
    texts.extend(program.instances.iter().map(Instance::text));
    texts.extend(LIBRARY.map(str::to_owned));
    let items: Vec<&str> = texts.iter().flat_map(|text| paragraphs(text)).collect();
    let mut unused: HashMap<&str, usize> = HashMap::new();
    for (index, item) in items.iter().enumerate() {
        unused.extend(declared_names(item).map(|name| (name, index)));
    }

    let mut used = vec![false; items.len()];
    let mut wanted: Vec<&str> = mentioned_names(&generated).chain(["main"]).collect();
    while let Some(name) = wanted.pop() {
        if let Some(index) = unused.remove(name) {
            used[index] = true;
            wanted.extend(mentioned_names(items[index]));
        }
    }
    let mut source = generated + "\n// Linked blocks.\n";
    for (item, _) in items.iter().zip(used).filter(|(_, used)| *used) {
        source.extend(["\n", item.trim_end(), "\n"]);
    }
    source
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn paragraphs(text: &str) -> Vec<&str> {
    let (mut found, mut start, mut at, mut after_blank) = (Vec::new(), 0, 0, false);
    for line in text.split_inclusive('\n') {
        if after_blank && !line.starts_with(char::is_whitespace) {
            found.push(&text[start..at]);
            start = at;
        }
        after_blank = line.trim().is_empty();
        at += line.len();
    }
    found.push(&text[start..]);
    found
}

fn declared_names(item: &str) -> impl Iterator<Item = &str> {
    item.lines().filter(|line| !line.starts_with([' ', '/'])).filter_map(|line| {
        let keywords = ["fn ", "const ", "struct ", "alias "];
        let rest = keywords.iter().find_map(|keyword| line.strip_prefix(keyword));
        let rest = rest.or_else(|| Some(line.split_once("var<")?.1.split_once("> ")?.1))?;
        rest.split(|c| !is_word(c)).next()
    })
}

fn mentioned_names(text: &str) -> impl Iterator<Item = &str> {
    let code = text.lines().filter_map(|line| line.split("//").next());
    code.flat_map(|line| line.split(|c| !is_word(c))).filter(|word| !word.is_empty())
}
