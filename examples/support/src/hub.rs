//! Downloads from the Hugging Face hub.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, io};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use tempfile::NamedTempFile;
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};

/// Where the file `name` of `model` is kept, once it has been downloaded.
pub fn fetch(model: &str, name: &str) -> Result<PathBuf> {
    let cache = dirs::cache_dir().context("there is no home folder to keep it in")?;
    let folder = cache.join("tensor-kernel-examples").join(model);
    let path = folder.join(name);
    if path.is_file() {
        return Ok(path);
    }
    let hub = env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
    let url = format!("{}/{model}/resolve/main/{name}", hub.trim_end_matches('/'));
    let body = agent().get(&url).call().with_context(|| format!("cannot get {url}"))?.into_body();

    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left")?;
    let bar = body.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
    let bar = bar.with_style(style).with_message(name.to_owned());
    // The file gets its name last, so a download that is cut off is never taken for it.
    let save = || -> io::Result<_> {
        fs::create_dir_all(&folder)?;
        let mut file = NamedTempFile::new_in(&folder)?;
        io::copy(&mut bar.wrap_read(body.into_reader()), &mut file)?;
        Ok(file.persist(&path)?)
    };
    save().with_context(|| format!("cannot copy {url} to {}", path.display()))?;
    Ok(path)
}

#[allow(deprecated, reason = "`ring` has no post-quantum secrecy, which public files do not need")]
fn agent() -> Agent {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
    let config = Agent::config_builder().timeout_connect(Some(Duration::from_secs(30)));
    config.tls_config(tls.build()).build().into()
}
