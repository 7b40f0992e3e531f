//! Relative links, and their anchors.

use penstock_harness::repository;
use percent_encoding::percent_decode_str;

use super::page::{Page, is_page};

pub(super) fn broken(page: &Page) -> Vec<(usize, String)> {
    let relative = page.links.iter().filter(|(_, target)| !target.contains(':'));
    relative.filter_map(|(line, target)| Some((*line, follow(page, target).err()?))).collect()
}

fn follow(page: &Page, target: &str) -> Result<(), String> {
    let target = percent_decode_str(target).decode_utf8_lossy();
    let (file, anchor) = target.split_once('#').unwrap_or((&target, ""));
    let path = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
    if !repository().join(&path).exists() {
        return Err(format!("The link to {target} is broken: there is no {}.", path.display()));
    }
    if anchor.is_empty() || !is_page(&path) {
        return Ok(());
    }
    let anchors = Page::read(path).anchors;
    match anchors.iter().any(|name| name == anchor) {
        true => Ok(()),
        false => Err(format!("The link to {target} is broken. Choose from {anchors:?}.")),
    }
}
