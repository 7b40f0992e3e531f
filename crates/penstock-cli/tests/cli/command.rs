//! Runs a command that ends by itself, on files made for the purpose.

pub(crate) struct Outcome {
    pub(crate) succeeded: bool,
    pub(crate) out: String,
    pub(crate) err: String,
}

/// Runs `penstock` with `args` in a new folder that holds `files`.
pub(crate) fn penstock(args: &[&str], files: &[(&str, &[u8])]) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        std::fs::write(folder.path().join(name), content).unwrap();
    }
    let output = crate::support::penstock().args(args).current_dir(&folder).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    Outcome { succeeded: output.status.success(), out, err }
}
