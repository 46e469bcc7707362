//! Tells the values that look like secrets. Log shippers copy a pod's annotations, so those are kept out of them.
//! A wrong yes only costs a new pod.

/// Anywhere in a name.
const PARTS: [&str; 15] = [
    "secret",
    "passw",
    "passphrase",
    "passcode",
    "token",
    "key",
    "credential",
    "private",
    "authoriz",
    "bearer",
    "cookie",
    "signature",
    "licen",
    "webhook",
    "connection",
];
/// At the end of one of a name's words, since `author` and `passive` are none.
const ENDINGS: [&str; 12] =
    ["pass", "pw", "pwd", "auth", "cred", "creds", "dsn", "salt", "jwt", "psk", "otp", "hmac"];

/// `label` says what `text` is: its variable's name, or the argument before it.
pub(super) fn looks_secret(label: &str, text: &str) -> bool {
    // An argument such as `--token=x` has its own value, and says nothing of the next.
    (!label.contains('=') && is_secret_name(label))
        || text.contains("PRIVATE KEY")
        || text.split_whitespace().any(|word| sets_a_secret(word) || has_credentials(word))
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let mut words = name.split(|it: char| !it.is_ascii_alphabetic());
    words.any(|word| {
        PARTS.iter().any(|it| word.len() >= it.len() && word.contains(it))
            || ENDINGS.iter().any(|it| word.ends_with(it))
    })
}

/// As `--password`, `-Ddb.password=x`, `?token=x` and `"secret":` do.
fn sets_a_secret(word: &str) -> bool {
    match word.rsplit_once(['=', ':']) {
        Some((name, _)) => is_secret_name(name),
        None => word.starts_with('-') && is_secret_name(word),
    }
}

/// As `https://user@host` and `user:password@host` have. An image's digest is none.
fn has_credentials(word: &str) -> bool {
    word.rsplit_once('@')
        .is_some_and(|(user, host)| user.contains(':') && !host.starts_with("sha256:"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_shows_in_its_name_its_flag_or_its_text() {
        let secrets = [
            ("DB_PASSWORD", "x"),
            ("PGPASS", "x"),
            ("MYSQL_PWD", "x"),
            ("apiKey", "x"),
            ("GITHUB_TOKEN", "x"),
            ("BASIC_AUTH_1", "x"),
            ("SENTRY_DSN", "x"),
            ("--password", "x"),
            ("", "--password=x"),
            ("", "--set=db.secret=a:b"),
            ("-c", "mysql --password x <schema.sql"),
            ("JAVA_OPTS", "-Xmx1g -Ddb.password=x"),
            ("DATABASE_URL", "postgres://app:x@db/shop"),
            ("DATABASE", "app:x@tcp(db)/shop"),
            ("DATABASE", "Server=db;Password=x;User=app"),
            ("", "--feed=https://example.com/?token=x"),
            ("SETTINGS", r#"{"secret": "x"}"#),
            ("PEM", "-----BEGIN PRIVATE KEY-----"),
        ];
        for (label, text) in secrets {
            assert!(looks_secret(label, text), "{label} {text}");
        }
        let others = [
            ("GIT_SHA", "1a2b3c"),
            ("GIT_AUTHOR", "someone@example.com"),
            ("MASCOT", "monkey"),
            ("--password=x", "--level=info"),
            ("--image", "example.com/app:v1@sha256:1"),
            ("API_URL", "https://api.example.com:8443/v1"),
        ];
        for (label, text) in others {
            assert!(!looks_secret(label, text), "{label} {text}");
        }
    }
}
