//! Reaching a bucket: whose keys go where, the runtime that waits for it, and what its errors say.

use std::io;
use std::sync::LazyLock;
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::{ClientOptions, RetryConfig};
use tokio::runtime::Runtime;

use crate::plan::files::{S3Access, Secret};

/// Sockets are served apart from the threads that compute.
static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    // An error means that the program which embeds us has chosen a provider already.
    #[allow(
        deprecated,
        reason = "it lacks only post-quantum key exchange, and pgwire builds it anyway"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(2).thread_name("penstock-s3").enable_all().build()
});

pub fn runtime() -> io::Result<&'static Runtime> {
    RUNTIME.as_ref().map_err(|error| io::Error::other(format!("no threads: {error}")))
}

/// Blocks until `work` is done, while another thread takes over this one's tasks.
pub fn wait<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> io::Result<T> {
    let task = runtime()?.spawn(work);
    let joined = tokio::task::block_in_place(|| pollster::block_on(task));
    joined.map_err(|_| io::Error::other("the request could not be made"))
}

/// `given`, completed from the `environment`. Its keys go only where it says itself, since
/// whoever writes a statement may own the endpoint that it names.
pub fn resolved(given: &S3Access, environment: impl Fn(&str) -> Option<String>) -> S3Access {
    let first = |names: &[&str]| {
        names.iter().find_map(|name| environment(name).filter(|value| !value.is_empty()))
    };
    let mut access = given.clone();
    if given.key_id.is_none()
        && given.endpoint.is_none()
        && let Some((id, secret)) =
            first(&["AWS_ACCESS_KEY_ID"]).zip(first(&["AWS_SECRET_ACCESS_KEY"]))
    {
        (access.key_id, access.secret) = (Some(id), Some(Secret(secret)));
        access.session_token = first(&["AWS_SESSION_TOKEN"]).map(Secret);
    }
    access.region = access.region.or_else(|| first(&["AWS_REGION", "AWS_DEFAULT_REGION"]));
    access.endpoint =
        access.endpoint.or_else(|| first(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]));
    access
}

/// An error never repeats what was given, which may be a secret in the wrong place.
pub fn connect(bucket: &str, access: &S3Access) -> Result<AmazonS3, String> {
    runtime().map_err(|error| error.to_string())?;
    let is_name = |name: &str, signs: &str| {
        name.starts_with(|own: char| own.is_ascii_alphanumeric())
            && name.chars().all(|own| own.is_ascii_alphanumeric() || signs.contains(own))
    };
    let region = access.region.as_deref().unwrap_or("us-east-1");
    if !is_name(bucket, "-._") {
        return Err("an S3 location is s3://bucket/path, with keys in AWS_ID and AWS_SECRET".into());
    }
    // It becomes part of a host's name.
    if !is_name(region, "-_") {
        return Err("AWS_REGION takes a name such as eu-west-1".into());
    }
    let secrets = [&access.secret, &access.session_token].into_iter().flatten().map(|own| &own.0);
    if secrets.chain(&access.key_id).any(|key| !key.chars().all(|own| own.is_ascii_graphic())) {
        return Err("an S3 key holds a space, a line break or a character that is not ASCII".into());
    }
    let mut client = ClientOptions::new()
        .with_timeout_disabled()
        .with_connect_timeout(Duration::from_secs(3))
        .with_read_timeout(Duration::from_secs(60));
    let mut builder = AmazonS3Builder::new().with_bucket_name(bucket).with_region(region);
    if let Some(endpoint) = &access.endpoint {
        let is_plain = |url: &reqwest::Url| {
            matches!(url.scheme(), "http" | "https")
                && url.username().is_empty()
                && url.password().or(url.query()).or(url.fragment()).is_none()
        };
        let url = reqwest::Url::parse(endpoint).ok().filter(is_plain);
        let url = url.ok_or("AWS_ENDPOINT takes an address such as https://host:9000")?;
        let is_http = url.scheme() == "http";
        client = client.with_allow_http(is_http).with_no_system_certificates(is_http);
        builder = builder.with_endpoint(url.as_str());
    }
    // Given no keys at all, the library would ask the cloud's metadata address for some.
    builder = builder
        .with_skip_signature(access.key_id.is_none())
        .with_access_key_id(access.key_id.clone().unwrap_or_default())
        .with_secret_access_key(access.secret.as_ref().map_or("", |secret| &secret.0));
    if let Some(token) = &access.session_token {
        builder = builder.with_token(&token.0);
    }
    let retry =
        RetryConfig { max_retries: 4, retry_timeout: Duration::from_secs(5), ..Default::default() };
    let builder = builder.with_client_options(client).with_retry(retry);
    builder.with_disable_bulk_delete(true).build().map_err(|error| error.to_string())
}

/// Of a refusal only the code is kept: its body may repeat the request, session token included.
pub fn explained(error: &object_store::Error, access: &S3Access) -> io::Error {
    let text = error.to_string();
    let between = |start: &str, end: &str| Some(text.split_once(start)?.1.split_once(end)?.0);
    let is_word =
        |code: &&str| code.len() < 64 && code.chars().all(|own| own.is_ascii_alphabetic());
    let (code, status) =
        (between("<Code>", "</Code>").filter(is_word), between("status code: ", ":"));
    let endpoint = access.endpoint.as_deref().unwrap_or("S3");
    let is_refusal = status.is_some_and(|own| own.starts_with("401") || own.starts_with("403"));
    let message = match (code.or(status), is_refusal) {
        (Some(answer), true) => {
            let advice = match access.key_id {
                Some(_) => "check AWS_ID, AWS_SECRET and what they may do",
                None => "the request had no keys, so give AWS_ID and AWS_SECRET",
            };
            format!("{endpoint} refused access ({answer}); {advice}")
        }
        (Some("NoSuchBucket"), _) => format!("{endpoint} has no such bucket"),
        (Some("AuthorizationHeaderMalformed"), _) => {
            "the bucket is in another region; set AWS_REGION".to_owned()
        }
        (Some(answer), _) => format!("{endpoint} answered {answer}"),
        _ if text.contains("redirect without LOCATION") => {
            "the bucket is in another region; set AWS_REGION".to_owned()
        }
        _ if text.contains("Server returned") => format!("{endpoint} answered with an error"),
        _ => {
            let causes =
                std::iter::successors(Some(error as &dyn std::error::Error), |own| own.source());
            let root = causes.last().map(ToString::to_string).unwrap_or_default();
            format!("the request to {endpoint} failed: {root}")
        }
    };
    let secrets = [&access.secret, &access.session_token].into_iter().flatten();
    // A very short one would be found in ordinary words.
    let secrets = secrets.filter(|secret| secret.0.len() >= 8);
    let message = secrets.fold(message, |message, secret| message.replace(&secret.0, "***"));
    let kind = if is_refusal { io::ErrorKind::PermissionDenied } else { io::ErrorKind::Other };
    io::Error::new(kind, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_of_the_environment_never_go_to_an_endpoint_that_a_statement_names() {
        let environment = |name: &str| Some(name.to_owned());
        let own = resolved(&S3Access::default(), environment);
        assert_eq!(own.key_id.as_deref(), Some("AWS_ACCESS_KEY_ID"));
        assert_eq!(own.endpoint.as_deref(), Some("AWS_ENDPOINT_URL_S3"));

        let named = S3Access { endpoint: Some("http://127.0.0.1".into()), ..S3Access::default() };
        let access = resolved(&named, environment);
        assert_eq!(access, S3Access { region: Some("AWS_REGION".into()), ..named });

        let keys = S3Access { key_id: Some("id".into()), ..S3Access::default() };
        assert_eq!(resolved(&keys, environment).session_token, None);
    }
}
