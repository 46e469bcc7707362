//! How long a container goes on serving once it is told to stop.

use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Lifecycle {
    pre_stop: Option<Handler>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Handler {
    sleep: Option<Sleep>,
    exec: Option<Exec>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Sleep {
    seconds: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Exec {
    command: Vec<String>,
}

impl Lifecycle {
    /// The seconds of a sleep that `preStop` begins with. Anything before one might stop the server.
    pub fn pre_stop_sleep(&self) -> Option<u32> {
        let Handler { sleep, exec } = self.pre_stop.as_ref()?;
        if let Some(sleep) = sleep {
            return sleep.seconds.try_into().ok();
        }
        let words = match &exec.as_ref()?.command[..] {
            [shell, option, script, ..] if shell.ends_with("sh") && option == "-c" => {
                let first = script.trim_start().split([';', '\n']).next()?.split("&&").next()?;
                Vec::from_iter(first.split_whitespace())
            }
            command => Vec::from_iter(command.iter().map(String::as_str)),
        };
        match words[..] {
            ["sleep" | "/bin/sleep" | "/usr/bin/sleep", time] => {
                time.trim_end_matches('s').parse().ok()
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn sleep_of(handler: Value) -> Option<u32> {
        Lifecycle::deserialize(json!({"preStop": handler})).unwrap().pre_stop_sleep()
    }

    #[test]
    fn only_a_sleep_that_comes_first_and_is_waited_for_counts() {
        assert_eq!(sleep_of(json!({"sleep": {"seconds": 7}})), Some(7));
        assert_eq!(sleep_of(json!({"exec": {"command": ["/bin/sleep", "7s"]}})), Some(7));
        assert_eq!(sleep_of(json!({"httpGet": {"port": 80}})), None);
        assert_eq!(sleep_of(json!({"sleep": {"seconds": -1}})), None);
        for (script, seconds) in [
            ("sleep 7", Some(7)),
            ("sleep 7 && nginx -s quit", Some(7)),
            ("\n sleep 7\n kill 1", Some(7)),
            ("nginx -s quit; sleep 7", None),
            ("sleep 7 & kill 1", None),
            ("sleep $SECONDS", None),
            ("", None),
        ] {
            assert_eq!(
                sleep_of(json!({"exec": {"command": ["/bin/bash", "-c", script]}})),
                seconds,
                "{script}"
            );
        }
    }
}
