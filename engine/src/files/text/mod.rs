use super::*;
pub fn boolean(text: &str) -> Option<bool> {
    text.to_lowercase().parse().ok()
}
pub(super) fn inspect(
    _: &Place,
    _: &FileOptions,
    _: &[FileEntry],
    _: Option<Vec<FileColumn>>,
    _: &Cancellation,
) -> Result<Inspection> {
    Err(Error::unsupported("text"))
}
pub(super) fn lower(_: Arc<Scan>) -> Result<Arc<dyn Producer>> {
    Err(Error::unsupported("text"))
}
