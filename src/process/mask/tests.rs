use super::*;

fn masker(variables: &[(&str, &str)]) -> Masker {
    Masker::new(variables.iter().map(|(name, value)| (name.to_string(), value.to_string())))
}

#[test]
fn values_of_secret_looking_variables_are_masked() {
    for name in ["GH_TOKEN", "SERVICE_API_KEY", "PGPASSWORD", "npm_config__authToken", "AWS_ACCESS_KEY_ID", "MYSQL_PWD"]
    {
        assert_eq!(masker(&[(name, "made-up-value\n")]).mask("is made-up-value."), "is [masked].", "{name}");
    }
    assert_eq!(masker(&[("AWS_SECRET_ACCESS_KEY", "/Madeup+Value/Xy")]).mask("/Madeup+Value/Xy"), MASK);
}

#[test]
fn paths_names_and_short_values_are_no_secrets() {
    for (name, value) in [
        ("DB_PASSWORD", "eleven-long"),
        ("SSH_AUTH_SOCK", "/tmp/ssh-Xy/agent.1"),
        ("SIGNING_KEY_FILE", "keys/signing.pem"),
        ("SIGNING_KEY", "/tmp/Keys/signing.pem"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/nowhere/account.json"),
        ("GIT_CONFIG_KEY_0", "remote.origin.pushurl"),
        ("GIT_AUTHOR_NAME", "A Rather Long Name"),
        ("PWD", "/Nowhere/Project"),
        ("TOKEN_URL", "https://example.com/token"),
        ("KEYBOARD_LAYOUT", "international-dvorak"),
        ("MAX_TOKENS", "100000000000"),
    ] {
        assert!(matches!(masker(&[(name, value)]).mask(value), Cow::Borrowed(_)), "{name}");
    }
}

#[test]
fn a_password_in_a_url_is_masked_under_any_name() {
    let url = "postgres://app:made-up-password@db:5432/app";
    assert_eq!(masker(&[("DATABASE_URL", url)]).mask(url), "postgres://app:[masked]@db:5432/app");
}

#[test]
fn json_stays_json() {
    let key = "-----BEGIN KEY-----\nfirst-long-line-of-it\nsecond-long-line-of-it\n-----END KEY-----";
    let account = "{\n  \"type\": \"service_account\",\n  \"private_key\": \"made-up-inner-value\"\n}";
    let masker = masker(&[("A_TOKEN", r#"quote"and-slash\"#), ("DEPLOY_KEY", key), ("CLOUD_CREDENTIALS", account)]);
    let report = |texts: [&str; 4]| serde_json::json!({ "type": "service_account", "z": texts });
    let leaky = report([r#"quote"and-slash\"#, key, "a second-long-line-of-it", "made-up-inner-value"]);
    assert_eq!(masker.mask(&format!("{leaky:#}")), format!("{:#}", report([MASK, MASK, "a [masked]", MASK])));
}

#[test]
fn overlapping_secrets_leave_no_rest() {
    let masker = masker(&[("A_TOKEN", "first-half-shared"), ("B_TOKEN", "shared-second-half")]);
    assert_eq!(masker.mask("<first-half-shared-second-half>"), "<[masked]>");
}

#[test]
fn a_sha_and_spared_texts_stay_whole() {
    let sha = "0123456789abcdef0123456789abcdef01234567";
    let short = masker(&[("A_KEY", &sha[..12])]);
    assert_eq!(short.mask(&format!("{sha} {}", &sha[..12])), format!("{sha} [masked]"));
    assert_eq!(masker(&[("OLD_TOKEN", sha)]).mask(sha), MASK);

    let branch = "sk-proj-rename-the-old-export-code";
    let masker = masker(&[("A_KEY", "payments-service"), ("B_KEY", "made-up-value")]);
    let masker = masker.sparing(["/src/payments-service", branch]);
    assert_eq!(
        masker.mask(&format!("payments-service {branch} made-up-value")),
        format!("payments-service {branch} {MASK}")
    );
}

#[test]
fn token_shapes_need_no_variable() {
    let body = "aB3".repeat(14);
    for prefix in ["ghp_", "github_pat_", "glpat-", "sk-ant-api03-", "sk-", "xoxb-", "AKIA", "eyJhbGciOi.eyJ"] {
        for before in ["", "key=", "\\n", "\x1b[1m", "%3D"] {
            assert_eq!(Masker::default().mask(&format!("{before}{prefix}{body}.")), format!("{before}{MASK}."));
        }
    }
    let plain = format!("task-{body} ghp_short ASIA sk-learn-is-a-library-with-a-long-name");
    assert_eq!(Masker::default().mask(&plain), plain);
}
