//! Forward authentication: the checks themselves, and real proxies making them.

mod checks;
mod proxies;
