use std::process::Command;

#[test]
fn the_default_crate_pulls_in_neither_tokio_nor_serde() {
    let output = Command::new(env!("CARGO"))
        .args(["tree", "--offline", "--package=penstock", "--edges=no-dev", "--prefix=none"])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    let tree = String::from_utf8_lossy(&output.stdout);
    assert!(tree.contains("\nquanta "), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(
        !tree.lines().any(|name| name.starts_with("tokio") || name.starts_with("serde")),
        "{tree}"
    );
}
