//! What Cargo knows of the crate to be prebuilt: its settings, and the blocks that it expands.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;
use tensor_kernel_abi::Architecture;
use tensor_kernel_prebuilt::{REQUESTS_VARIABLE, Request};

use crate::source::quoted;

const GPU: &str = "cuda";

/// `[package.metadata.tensor-kernel]`
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Settings {
    targets: Option<Vec<String>>,
    feature_sets: Option<Vec<Vec<String>>>,
}

pub struct Package {
    pub name: String,
    /// Tells it from a dependency of the same name.
    id: String,
    pub root: PathBuf,
    pub architectures: Vec<Architecture>,
    /// Not known unless the targets are listed.
    pub with_gpu: Option<bool>,
    /// Cargo's options for each build in which blocks are looked for.
    builds: Vec<Vec<String>>,
}

impl Package {
    pub fn find(manifest: Option<&Path>) -> Result<Self> {
        let located = json(cargo("locate-project", manifest))?;
        let manifest = Path::new(located["root"].as_str().context("Cargo found no manifest")?);
        let mut listing = cargo("metadata", Some(manifest));
        listing.args(["--no-deps", "--format-version=1"]);
        let workspace = json(listing)?;
        let mut packages = workspace["packages"].as_array().into_iter().flatten();
        let package = packages
            .find(|package| package["manifest_path"] == located["root"])
            .with_context(|| {
                format!(
                    "{} is a workspace's; run this in the folder of one crate",
                    manifest.display()
                )
            })?;

        let context = || format!("in [package.metadata.tensor-kernel] of {}", manifest.display());
        let settings = Option::<Settings>::deserialize(&package["metadata"]["tensor-kernel"]);
        let Settings { targets, feature_sets } =
            settings.with_context(context)?.unwrap_or_default();
        let has_features = package["features"].as_object().is_some_and(|all| !all.is_empty());
        let only = |set: Vec<String>| {
            vec!["--no-default-features".into(), format!("--features={}", set.join(","))]
        };
        Ok(Self {
            name: package["name"].as_str().unwrap_or_default().to_owned(),
            id: package["id"].as_str().unwrap_or_default().to_owned(),
            root: manifest.with_file_name("").canonicalize()?,
            architectures: architectures(targets.as_deref()).with_context(context)?,
            with_gpu: targets.map(|names| names.iter().any(|name| name == GPU)),
            builds: match feature_sets {
                Some(sets) => sets.into_iter().map(only).collect(),
                None if has_features => ["--no-default-features", "--features=", "--all-features"]
                    .map(|option| vec![option.to_owned()])
                    .into(),
                None => vec![Vec::new()],
            },
        })
    }

    /// Checks the crate, so that the macro shows each block. One may come several times.
    pub fn requests(&self) -> Result<Vec<Request>> {
        // The macro has Cargo watch the variable, so a new folder has every block expanded again.
        let folder = tempfile::tempdir()?;
        for options in &self.builds {
            let mut check = cargo("check", Some(&self.root.join("Cargo.toml")));
            check.args(["--all-targets", "--package", &self.id]).args(options);
            let status =
                check.env(REQUESTS_VARIABLE, folder.path()).status().context("cannot run Cargo")?;
            ensure!(
                status.success(),
                "`cargo check --all-targets {}` failed; if the crate is not meant to build with those \
                 features, list its `feature-sets` in [package.metadata.tensor-kernel]",
                options.join(" ")
            );
        }
        Ok(Request::read_all(folder.path(), &self.root)?)
    }
}

fn architectures(targets: Option<&[String]>) -> Result<Vec<Architecture>> {
    let Some(targets) = targets else {
        return Ok(Architecture::ALL.into());
    };
    let known = quoted(Architecture::ALL.map(Architecture::name));
    let found = targets.iter().filter(|name| *name != GPU).map(|name| {
        Architecture::from_name(name)
            .with_context(|| format!("the target `{name}` is not {known} or `{GPU}`"))
    });
    let found: Vec<_> = found.collect::<Result<_>>()?;
    ensure!(!found.is_empty(), "`targets` must hold one of {known}");
    Ok(found)
}

fn cargo(subcommand: &str, manifest: Option<&Path>) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    command.arg(subcommand);
    if let Some(manifest) = manifest {
        command.arg("--manifest-path").arg(manifest);
    }
    command
}

fn json(mut command: Command) -> Result<Value> {
    let output = command.stderr(Stdio::inherit()).output().context("cannot run Cargo")?;
    ensure!(output.status.success(), "Cargo could not read the crate");
    Ok(serde_json::from_slice(&output.stdout)?)
}
