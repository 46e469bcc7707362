//! On kind a test reaches only the API server. The native cluster holds it to the same, so that one which needs more
//! fails on both.

/// Moves this test's thread, and the programs that it starts, out of the native cluster's network.
pub fn leave_unless_on_host(test: &str) {
    let is_on_host = ["::on_host_", "::faults::", "::upgrade::"].iter().any(|it| test.contains(it));
    #[cfg(target_os = "linux")]
    if let Some(path) = std::env::var_os("CLUSTER_OUTSIDE").filter(|_| !is_on_host) {
        use std::os::fd::AsFd;
        let namespace = std::fs::File::open(path).unwrap();
        rustix::thread::move_into_link_name_space(namespace.as_fd(), None).unwrap();
    }
}
