//! Programs that come from the system's packages.

use std::env;
use std::path::PathBuf;

/// The program that `setting` names in the environment, or else the first of `names` on PATH.
pub fn installed(names: &[&str], setting: &str, package: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut on_path = names.iter().flat_map(|name| env::split_paths(&path).map(move |dir| dir.join(name)));
    let found = env::var_os(setting).map(PathBuf::from).or_else(|| on_path.find(|file| file.is_file()));
    found.unwrap_or_else(|| panic!("{} is not on PATH: run `apt-get install {package}`, or set {setting}", names[0]))
}
