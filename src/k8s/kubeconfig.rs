//! The kubeconfig files: finding and merging them, and storing a user's new tokens.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use kube::config::Kubeconfig;
use serde_json::Value;

use super::connection::flatten;

/// The files in order. For each name, the first that has it counts.
pub struct Kubeconfigs(Vec<(PathBuf, Kubeconfig)>);

impl Kubeconfigs {
    /// As with kubectl, a file that is named by a flag must exist, and others are skipped if they do not.
    pub fn find(flag: Option<&Path>) -> anyhow::Result<Self> {
        let mut paths: Vec<PathBuf> = match (flag, std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty())) {
            (Some(path), _) => vec![path.to_owned()],
            (None, Some(list)) => std::env::split_paths(&list).collect(),
            (None, None) => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
        };
        paths.retain(|path| flag.is_some() || path.exists());
        let read = |path: PathBuf| {
            let file = Kubeconfig::read_from(&path).map_err(flatten);
            file.with_context(|| format!("cannot use the kubeconfig {}", path.display())).map(|file| (path, file))
        };
        paths.into_iter().map(read).collect::<anyhow::Result<_>>().map(Self)
    }

    pub fn merged(&self) -> anyhow::Result<Kubeconfig> {
        let mut files = self.0.iter().map(|(_, file)| file.clone());
        files.try_fold(Kubeconfig::default(), Kubeconfig::merge).map_err(flatten)
    }

    /// The paths, as `KUBECONFIG` would list them.
    pub fn names(&self) -> String {
        self.0.iter().map(|(path, _)| path.display().to_string()).collect::<Vec<_>>().join(":")
    }

    pub fn user(&self, name: &str) -> Option<UserEntry> {
        let (path, _) = self.0.iter().find(|(_, file)| file.auth_infos.iter().any(|user| user.name == name))?;
        Some(UserEntry { path: path.clone(), name: name.to_owned() })
    }
}

/// Where a user is defined.
pub struct UserEntry {
    pub path: PathBuf,
    name: String,
}

impl UserEntry {
    /// A setting of the user's `auth-provider`, as the file has it now.
    pub fn setting(&self, key: &str) -> Option<String> {
        self.settings(&mut self.read().ok()?)?.get(key)?.as_str().map(str::to_owned)
    }

    /// Changes settings of the user's `auth-provider`. The file is replaced in one step, so no reader sees half of it.
    pub fn store(&self, changes: &[(&str, &str)]) -> anyhow::Result<()> {
        let (path, mut file) = (self.path.canonicalize()?, self.read()?);
        let settings = self.settings(&mut file).context("its user has gone")?;
        settings.extend(changes.iter().map(|(key, value)| (key.to_string(), Value::from(*value))));
        let mut new = tempfile::NamedTempFile::new_in(path.parent().context("it is no file")?)?;
        new.write_all(serde_saphyr::to_string(&file)?.as_bytes())?;
        new.as_file().set_permissions(path.metadata()?.permissions())?;
        new.as_file().sync_all()?;
        new.persist(path)?;
        Ok(())
    }

    /// Untyped, so that fields which kube does not know, and relative paths, are written back as they were.
    fn read(&self) -> anyhow::Result<Value> {
        serde_saphyr::from_str(&std::fs::read_to_string(&self.path)?).map_err(flatten)
    }

    fn settings<'a>(&self, file: &'a mut Value) -> Option<&'a mut serde_json::Map<String, Value>> {
        let user = file.get_mut("users")?.as_array_mut()?.iter_mut().find(|user| user["name"] == *self.name)?;
        user.pointer_mut("/user/auth-provider/config")?.as_object_mut()
    }
}
