//! TLS, with libpq's names for how much of the server's certificate is checked.

use std::io;
use std::net::{IpAddr, TcpStream};
use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore,
    SignatureScheme, StreamOwned,
};

use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, clap::ValueEnum)]
pub enum SslMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone)]
pub struct Tls {
    pub is_required: bool,
    config: Arc<ClientConfig>,
}

impl Tls {
    pub fn new(host: &str, mode: Option<SslMode>, roots: Option<&Path>) -> Result<Option<Tls>> {
        let is_local =
            host == "localhost" || host.parse::<IpAddr>().is_ok_and(|it| it.is_loopback());
        let mode = mode.unwrap_or(if is_local && roots.is_none() {
            SslMode::Prefer
        } else {
            SslMode::VerifyFull
        });
        let trusted = match roots {
            _ if mode == SslMode::Disable => return Ok(None),
            Some(file) => Some(certificates(file)?),
            None if mode >= SslMode::VerifyCa => {
                Some(rustls_native_certs::load_native_certs().certs)
            }
            None => None,
        };
        #[expect(deprecated, reason = "it lacks only post-quantum key exchange")]
        let provider = crypto::ring::default_provider();
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Verifier { trusted, checks_name: mode == SslMode::VerifyFull, algorithms };
        let config = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        Ok(Some(Tls { is_required: mode >= SslMode::Require, config: config.into() }))
    }

    pub fn start(
        &self,
        host: &str,
        mut socket: TcpStream,
    ) -> io::Result<StreamOwned<ClientConnection, TcpStream>> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let mut connection =
            ClientConnection::new(self.config.clone(), name).map_err(io::Error::other)?;
        connection.complete_io(&mut socket).map_err(|error| {
            let is_untrusted = matches!(
                error.get_ref().and_then(|inner| inner.downcast_ref()),
                Some(rustls::Error::InvalidCertificate(
                    CertificateError::UnknownIssuer | CertificateError::Other(_)
                ))
            );
            let advice = if is_untrusted {
                "; give its issuer's certificate with --sslrootcert"
            } else {
                ""
            };
            io::Error::other(format!("TLS failed: {error}{advice}"))
        })?;
        Ok(StreamOwned::new(connection, socket))
    }
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let read = std::fs::read(file).and_then(|text| {
        let all = CertificateDer::pem_slice_iter(&text).collect::<std::result::Result<Vec<_>, _>>();
        all.ok()
            .filter(|all| !all.is_empty())
            .ok_or_else(|| io::Error::other("it holds no certificate in PEM form"))
    });
    read.map_err(|cause| Error::Input { name: file.display().to_string(), cause })
}

#[derive(Debug)]
struct Verifier {
    /// `None` takes any certificate.
    trusted: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verified<T> = std::result::Result<T, rustls::Error>;

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Verified<ServerCertVerified> {
        let Some(trusted) = &self.trusted else { return Ok(ServerCertVerified::assertion()) };
        let (parsed, mut roots) =
            (ParsedCertificate::try_from(certificate)?, RootCertStore::empty());
        roots.add_parsable_certificates(trusted.iter().cloned());
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &roots,
            intermediates,
            now,
            self.algorithms.all,
        ) {
            // `openssl req -x509` marks a self-signed certificate as an authority's, which webpki
            // refuses for a server once it has checked the dates. This very one is trusted.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(_)))
                if trusted.contains(certificate) => {}
            checked => checked?,
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
