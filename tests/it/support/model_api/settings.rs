//! Points each CLI at the mock and nowhere else: a made-up key, no telemetry, no updates, no slow retries.

use std::path::Path;
use std::{env, fs};

use serde_json::json;

use crate::support::programs::pinned_folders;

const KEY: &str = "made-up-key-for-the-mock";

pub fn write(cli: &str, home: &Path, server: &str) -> Vec<(String, String)> {
    let save = |file: &str, text: String| {
        let file = home.join(file);
        fs::create_dir_all(file.parent().unwrap()).and_then(|()| fs::write(file, text)).unwrap();
    };
    let inherited = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths(pinned_folders().chain(env::split_paths(&inherited))).unwrap();
    let mut variables = Vec::new();
    let mut set = |names: &[&str], value: &str| {
        variables.extend(names.iter().map(|name| (name.to_string(), value.to_owned())));
    };
    set(&["HOME"], home.to_str().unwrap());
    set(&["PATH"], path.to_str().unwrap());
    // Whatever a CLI would still fetch from elsewhere comes to the mock, which refuses it.
    set(&["HTTP_PROXY", "HTTPS_PROXY", "npm_config_registry"], server);
    set(&["NO_PROXY"], "127.0.0.1,localhost");
    match cli {
        "claude" => {
            set(&["ANTHROPIC_BASE_URL"], &format!("{server}/anthropic"));
            // A subscription's token, since only then does it report when a usage limit resets.
            set(&["CLAUDE_CODE_OAUTH_TOKEN"], KEY);
            set(&["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER"], "1");
            set(&["CLAUDE_CODE_MAX_RETRIES"], "0");
        }
        "codex" => {
            set(&["CODEX_API_KEY"], KEY);
            save(".codex/config.toml", codex(server));
        }
        "gemini" => {
            set(&["GOOGLE_GEMINI_BASE_URL"], &format!("{server}/google"));
            set(&["GEMINI_API_KEY"], KEY);
            // Starting a second Node.js with a larger heap would double the time.
            set(&["GEMINI_CLI_NO_RELAUNCH"], "true");
            let settings = json!({
                "security": {"auth": {"selectedType": "gemini-api-key"}},
                "general": {"maxAttempts": 1, "enableAutoUpdate": false, "enableAutoUpdateNotification": false},
                "privacy": {"usageStatisticsEnabled": false},
                "telemetry": {"enabled": false},
            });
            save(".gemini/settings.json", settings.to_string());
        }
        "opencode" => {
            for feature in ["AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS"] {
                set(&[&format!("OPENCODE_DISABLE_{feature}")], "1");
            }
            // Bun's last tier of compiling does not pay off in so short a run.
            set(&["BUN_JSC_useFTLJIT"], "0");
            let options = json!({"baseURL": format!("{server}/opencode/v1"), "apiKey": KEY});
            let settings = json!({
                "enabled_providers": ["anthropic"],
                "provider": {"anthropic": {"options": options, "models": {"mock": {"cost": {"input": 3, "output": 15}}}}},
                "model": "anthropic/mock",
                "share": "disabled",
            });
            save(".config/opencode/opencode.json", settings.to_string());
        }
        other => panic!("{other} is not an agent CLI"),
    }
    variables
}

/// Scratch repositories lie in the temp folder, so it is not writable: that would hide the sandbox from the tests.
fn codex(server: &str) -> String {
    format!(
        r#"model_provider = "mock"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.apps = false
features.plugins = false
sandbox_workspace_write.exclude_slash_tmp = true
sandbox_workspace_write.exclude_tmpdir_env_var = true

[model_providers.mock]
name = "Mock"
base_url = "{server}/openai/v1"
env_key = "CODEX_API_KEY"
request_max_retries = 0
stream_max_retries = 0
"#
    )
}
