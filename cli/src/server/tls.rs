//! The server's certificate and key.

use std::error::Error as Cause;
use std::path::Path;
use std::sync::Arc;

use pgwire::api::auth::sasl::scram::ScramServerAuth;
use pgwire::tokio::TlsAcceptor;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::error::{Error, Result};

/// Also has `scram` bind passwords' proofs to the certificate.
pub fn acceptor(
    certificate: &Path,
    key: &Path,
    scram: &mut ScramServerAuth,
) -> Result<TlsAcceptor> {
    let chain = about(certificate, || {
        let pem = std::fs::read(certificate)?;
        scram.configure_certificate(&pem)?;
        Ok(CertificateDer::pem_slice_iter(&pem).collect::<std::result::Result<Vec<_>, _>>()?)
    })?;
    about(key, || {
        #[expect(deprecated, reason = "it lacks only post-quantum key exchange")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_file(key)?)?;
        // Clients that start TLS without asking first must name the protocol.
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(Arc::new(config).into())
    })
}

fn about<T>(
    path: &Path,
    read: impl FnOnce() -> std::result::Result<T, Box<dyn Cause>>,
) -> Result<T> {
    read().map_err(|cause| Error::TlsFile { path: path.to_owned(), cause: cause.to_string() })
}
