//! Which names a location stands for, one part of its path at a time.

/// All folders below, and as the last part all files below.
pub const ANY_DEPTH: &str = "**";

pub fn has_wildcards(part: &str) -> bool {
    part.contains(['*', '?', '['])
}

/// What tools keep beside data: `_SUCCESS`, `_temporary`, `.part-0.crc`, and our own drafts.
pub fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || name.starts_with('_') && !name.contains('=')
}

/// One part of a path.
pub struct Part<'a> {
    text: &'a str,
    glob: Option<glob::Pattern>,
}

impl Part<'_> {
    pub fn new(text: &str) -> Part<'_> {
        let mut single = text.to_owned();
        while single.contains("**") {
            single = single.replace("**", "*");
        }
        Part { text, glob: glob::Pattern::new(&single).ok() }
    }

    pub fn matches(&self, name: &str) -> bool {
        let is_left_out = match self.text {
            "*" | ANY_DEPTH => is_hidden(name),
            text => name.starts_with('.') && !text.starts_with('.'),
        };
        name == self.text && self.text != ANY_DEPTH
            || !is_left_out && self.glob.as_ref().is_some_and(|glob| glob.matches(name))
    }

    pub fn is_any_depth(&self) -> bool {
        self.text == ANY_DEPTH
    }

    pub fn text(&self) -> &str {
        self.text
    }
}

/// The parts of a pattern. One that ends in a separator means all that its folders hold.
pub fn parts(pattern: &str, is_separator: fn(char) -> bool) -> Vec<Part<'_>> {
    let below = pattern.ends_with(is_separator).then_some(ANY_DEPTH);
    let mut parts: Vec<Part> = pattern
        .split(is_separator)
        .filter(|part| !part.is_empty())
        .chain(below)
        .map(Part::new)
        .collect();
    parts.dedup_by(|next, last| next.is_any_depth() && last.is_any_depth());
    parts
}

/// Whether the path of a file, as its `names`, is among those that `parts` stand for.
pub fn matches(parts: &[Part], names: &[&str]) -> bool {
    match (parts, names) {
        ([], []) => true,
        ([], _) | (_, []) => false,
        ([part, later @ ..], [name, below @ ..]) if part.is_any_depth() => {
            matches(later, names)
                || part.matches(name)
                    && (below.is_empty() && later.is_empty() || matches(parts, below))
        }
        ([part, later @ ..], [name, below @ ..]) => part.matches(name) && matches(later, below),
    }
}
