use std::sync::Arc;
impl super::job::Job {
    pub async fn export(
        &self,
        _: crate::sql::statements::Export,
        _: &Arc<penstock_storage::Snapshot>,
    ) -> crate::Result<u64> {
        Err(crate::Error::unsupported("COPY TO"))
    }
}
